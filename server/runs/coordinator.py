"""A run is a sequence of rounds: send the merged state, let each worker learn, and merge in worker order."""

import functools
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from bellmesh.agents import state
from bellmesh.agents.contract import Learner, blaming
from bellmesh.agents.loop import LOOP_SAVED
from bellmesh.core.archives import Archive, require
from bellmesh.core.arrays import Arrays, prefixed, under
from bellmesh.core.errors import Divergence
from bellmesh.server.interrupts import Interruption, uninterrupted
from bellmesh.server.runs.folder import Checkpoints
from bellmesh.server.runs.job import Job
from bellmesh.server.runs.worker import totals
from bellmesh.server.runs.worker_group import WorkerGroup

_CURVE = "steps", "episodes", "deadline_misses", "total_reward", "regret", "seconds"


@dataclass
class Progress:
    """The whole state of a run between two rounds."""

    learner: Learner
    own: list[Arrays | None]
    """What belongs to each worker: its kept arrays, its loop and its lanes. None before its first round."""
    curve: list[dict[str, float]] = field(default_factory=list)
    """The running totals after each round."""

    @property
    def steps(self) -> int:
        return int(self.curve[-1]["steps"]) if self.curve else 0

    @property
    def seconds(self) -> float:
        return self.curve[-1]["seconds"] if self.curve else 0.0

    def columns(self) -> Arrays:
        """The curve as an array for each total."""
        return {name: np.array([row[name] for row in self.curve]) for name in (self.curve or [{}])[0]}

    def arrays(self) -> Arrays:
        """The contents of a checkpoint."""
        found = prefixed("shared.", state.shared(self.learner)) | prefixed("curve.", self.columns())
        for index, own in enumerate(self.own):
            found |= prefixed(f"worker{index}.", own or {})
        return found

    @classmethod
    def of(cls, job: Job, arrays: Archive | None = None) -> Progress:
        """From saved `arrays`, or else at the beginning."""
        if arrays is None:
            return cls(job.build(), [None] * job.task.workers)
        own = [under(f"worker{index}.", arrays) for index in range(job.task.workers)]
        added = prefixed("kept.", state.added_since(job.build(), arrays.format))
        for index, one in enumerate(own):
            one |= added
            require(one, (*(f"loop.{name}" for name in LOOP_SAVED), *["snapshot"] * job.description.restorable))
            if index == 0 or one.keys() != own[0].keys():
                state.restore(job.build(), under("kept.", one), state.kept)
        columns = {name: column.tolist() for name, column in curve_in(arrays).items()}
        return cls(
            state.restore(job.build(), under("shared.", arrays), state.shared),
            list(own),
            [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)],
        )


def curve_in(arrays: Arrays) -> Arrays:
    """The running totals in a checkpoint."""
    require(arrays, (f"curve.{name}" for name in _CURVE))
    return under("curve.", arrays)


class Coordinator:
    """Runs a job's rounds on a group of workers, keeps `progress` up to date, and has `save` write checkpoints."""

    def __init__(
        self, job: Job, group: WorkerGroup, progress: Progress, save: Callable[[Arrays], None] | None = None
    ) -> None:
        self._job, self._group, self._save = job, group, save
        self.progress = progress

    def run(self, steps: int, after_round: Callable[[Progress], bool]) -> None:
        """Run until `steps` in all, or until `after_round` returns true.

        The checkpoint stays at the last whole round if the lanes can be restored, so that a longer run can
        take up from there as if it had never stopped.
        """
        job, progress = self._job, self.progress
        self._merged(job.build(), self._group.prepare(progress.own))
        workers, restorable = job.task.workers, job.description.restorable
        self._began = time.perf_counter() - progress.seconds
        save = self._save
        with uninterrupted() as interruption, Checkpoints(save and (lambda: save(progress.arrays()))) as checkpoints:
            while (left := steps - progress.steps) > 0 and not interruption:
                quotas = [job.next_round(progress.steps)] * workers
                if left < sum(quotas):
                    quotas = [left // workers + (index < left % workers) for index in range(workers)]
                    if restorable:
                        checkpoints.finish()
                self._round(quotas, interruption, checkpoints)
                if interruption or after_round(progress):
                    break

    def _round(self, quotas: list[int], interruption: Interruption, checkpoints: Checkpoints) -> None:
        """Have each worker take its quota of steps, and merge what they learned."""
        poll = functools.partial(interruption.pass_to, self._group.stop)
        progress = self.progress
        shared = state.shared(progress.learner)
        reports, changes = self._group.run(len(progress.curve), quotas, shared, progress.own, poll)
        each = [totals(report.own) for report in reports]
        row = {name: sum(one[name] for one in each) for name in each[0]}
        error = next((report.error for report in reports if report.error), None)
        is_whole = not error and row["steps"] == progress.steps + sum(quotas)
        # Part of a round is worth keeping only if its steps cannot be taken again.
        if is_whole or (
            not self._job.description.restorable and not isinstance(error, Divergence) and row["steps"] > progress.steps
        ):
            progress.learner = self._merged(progress.learner, changes)
            if not self._job.agent.is_built_in:  # Ours are looked over only at the end, which costs less.
                try:
                    self._job.require_numbers(progress.learner)
                except Divergence:
                    checkpoints.discard()
                    raise
            progress.own = [report.own for report in reports]
            progress.curve.append(row | {"seconds": time.perf_counter() - self._began})
            checkpoints.changed()
        if isinstance(error, Divergence) and self._save and progress.steps:
            raise Divergence(f"{error} The folder keeps the last good checkpoint.")
        if error and not interruption:
            raise error

    def _merged(self, learner: Learner, changes: list[Arrays]) -> Learner:
        """The learner after a round. A lone worker's change is its whole state."""
        is_alone = self._job.task.workers == 1
        learner = state.load(learner, changes[0]) if is_alone else state.merge(learner, changes)
        with blaming(self._job.agent.name):
            if not is_alone:
                state.call(learner, "rebuild")
            state.call(learner, "settle")
        return learner
