"""A run is a sequence of rounds: send the merged state, let each worker learn, and merge in worker order."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..agents import state
from ..core.arrays import Arrays, prefixed, under
from ..core.errors import BellmeshError
from .crew import Crew
from .interrupts import Interruption, uninterrupted
from .job import Job
from .worker import totals

_CHECKPOINT_SECONDS = 2.0
_CHECKPOINT_SHARE = 0.02
_STOP_SECONDS = 3.0


@dataclass
class Progress:
    """The whole state of a run between two rounds."""

    learner: Any
    own: list[Arrays | None]
    curve: list[dict[str, float]] = field(default_factory=list)
    """The running totals after each round."""

    @property
    def steps(self) -> int:
        return int(self.curve[-1]["steps"]) if self.curve else 0

    @property
    def seconds(self) -> float:
        return self.curve[-1]["seconds"] if self.curve else 0.0

    def columns(self) -> Arrays:
        return {name: np.array([row[name] for row in self.curve]) for name in (self.curve or [{}])[0]}

    def arrays(self) -> Arrays:
        found = prefixed("shared.", state.shared(self.learner)) | prefixed("curve.", self.columns())
        for index, own in enumerate(self.own):
            found |= prefixed(f"worker{index}.", own or {})
        return found

    @classmethod
    def of(cls, job: Job, arrays: Arrays | None = None) -> "Progress":
        """From saved `arrays`, or else at the beginning."""
        arrays = arrays or {}
        columns = {name: column.tolist() for name, column in under("curve.", arrays).items()}
        return cls(
            state.load(job.build(), under("shared.", arrays)),
            [under(f"worker{index}.", arrays) or None for index in range(job.task.workers)],
            [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)],
        )


class Coordinator:
    def __init__(self, job: Job, crew: Crew, progress: Progress, save: Callable[[Arrays], None] | None = None) -> None:
        self._job, self._crew, self._save = job, crew, save
        self.progress = progress
        self._saved_steps = progress.steps
        self._next_save = 0.0

    def run(self, steps: int, after_round: Callable[[Progress], bool]) -> None:
        """Run until `steps` in all, or until `after_round` returns true.

        The checkpoint stays at the last whole round if the lanes can be restored, so that a longer run can
        take up from there as if it had never stopped.
        """
        job, progress = self._job, self.progress
        self._merged(job.build(), self._crew.prepare(progress.own))
        workers, restorable = job.task.workers, job.description.restorable
        self._began = time.perf_counter() - progress.seconds
        self._next_save = time.perf_counter() + _CHECKPOINT_SECONDS
        with uninterrupted() as interruption:
            whole = True
            try:
                while (left := steps - progress.steps) > 0 and not interruption:
                    quotas = [job.next_round(progress.steps)] * workers
                    if left < sum(quotas):
                        quotas = [left // workers + (index < left % workers) for index in range(workers)]
                        if restorable:
                            self._checkpoint()
                            whole = False
                    self._round(quotas, interruption)
                    if interruption or after_round(progress):
                        break
                    if whole and time.perf_counter() >= self._next_save:
                        self._checkpoint()
            except (BellmeshError, KeyboardInterrupt):
                if whole:
                    self._checkpoint()
                raise
            if whole:
                self._checkpoint()

    def _round(self, quotas: list[int], interruption: Interruption) -> None:
        def poll() -> None:
            if interruption:
                self._crew.stop()
                interruption.raise_after(_STOP_SECONDS)

        progress = self.progress
        shared = state.shared(progress.learner)
        reports, changes = self._crew.run(len(progress.curve), quotas, shared, progress.own, poll)
        each = [totals(report.own) for report in reports]
        row = {name: sum(one[name] for one in each) for name in each[0]}
        error = next((report.error for report in reports if report.error), None)
        is_whole = not error and row["steps"] == progress.steps + sum(quotas)
        # Part of a round is worth keeping only if its steps cannot be taken again.
        if is_whole or (not self._job.description.restorable and row["steps"] > progress.steps):
            progress.learner = self._merged(progress.learner, changes)
            progress.own = [report.own for report in reports]
            progress.curve.append(row | {"seconds": time.perf_counter() - self._began})
        if error and not interruption:
            raise error

    def _merged(self, learner: Any, changes: list[Arrays]) -> Any:
        if self._job.task.workers == 1:
            learner = state.load(learner, changes[0])
        else:
            learner = state.merge(learner, changes)
            learner.rebuild()
        learner.settle()
        return learner

    def _checkpoint(self) -> None:
        if self._save and self.progress.steps > self._saved_steps:
            began = time.perf_counter()
            save, self._save = self._save, None  # If it fails, it is not tried again on the way out.
            save(self.progress.arrays())
            self._save, self._saved_steps, now = save, self.progress.steps, time.perf_counter()
            self._next_save = now + max(_CHECKPOINT_SECONDS, (now - began) / _CHECKPOINT_SHARE)
