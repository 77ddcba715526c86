"""Trials for comparing agents: independent seeds of several jobs, run in turn with as little rebuilt as possible."""

import dataclasses
import threading
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from bellmesh.agents import state
from bellmesh.agents.contract import Learner, checked_estimate, rms_error
from bellmesh.agents.loop import REGRET, REWARD, STEPS, LoopState, attributing_faults, interact
from bellmesh.core.arrays import Array, Floats, Ints, Seeds, apart
from bellmesh.core.errors import BellmeshError
from bellmesh.core.jit.kernels import holding_gil, kernel, specialised
from bellmesh.envs.environment import Batch, Engine, Environment, Session
from bellmesh.server.runs.job import Job

MEASURES = "total_reward", "regret", "rms_error"
_ERROR = 2
# A request to stop is seen, and progress shown, at least this often.
_LONGEST_CALL = 2**22


class Trials:
    """Runs seeds of any of `jobs` on one environment, each with one lane.

    `marks` are the rising step counts at which a seed is measured. `truth` has each state's true value, against which a
    passive learner's error is measured.
    """

    def __init__(self, jobs: Sequence[Job], env: Environment, marks: Ints, truth: Floats | None) -> None:
        self._jobs, self._env, self._marks, self._truth = jobs, env, np.array(marks), truth
        self._runner: _Runner | None = None
        self._stopping, self._finished = threading.Event(), 0

    def prepare(self, job: int) -> None:
        """Connect and compile for the job at this position, unless that is already done."""
        if self._runner is None or self._runner.job is not self._jobs[job]:
            self.close()
            self._runner = _Runner(self._jobs[job], self._env, self._marks, self._truth)

    def run(self, job: int, env_seeds: Seeds, learner_seeds: Seeds) -> tuple[Floats, dict[int, str]]:
        """Run a trial for each pair of seeds. After `stop`, only the trials that finished are returned.

        Returns an array of shape (trials, `MEASURES`, marks), with NaN where nothing was measured, and the error
        message of each trial that failed, by its position.
        """
        self.prepare(job)
        assert self._runner
        table = np.full((len(env_seeds), len(MEASURES), len(self._marks)), np.nan)
        failures: dict[int, str] = {}
        for i in range(len(table)):
            try:
                if not self._runner.trial(env_seeds[i : i + 1], learner_seeds[i : i + 1], table[i], self._stopping):
                    return table[:i], failures
            except BellmeshError as error:
                failures[i] = str(error)
            self._finished += 1
        return table, failures

    def pulse(self) -> tuple[int, int] | int:
        """Return a value that changes as work is done, or 0 before any. Another thread calls this."""
        steps = int(self._runner.loop_state.tally[STEPS]) if self._runner else 0
        return (self._finished, steps) if self._finished or steps else 0

    def stop(self) -> None:
        """Ask, from another thread, for `run` to end early."""
        self._stopping.set()

    def close(self) -> None:
        """Close the environment's session, if one is open."""
        runner, self._runner = self._runner, None
        if runner and runner.session:
            runner.session.close()


class _Runner:
    """One job's learner and lane, reused from seed to seed.

    A trial begins by copying back what their arrays first held. They are built anew only if the last trial failed or
    grew the learner, if the learner starts at random, or if the session holds more than its arrays.
    """

    loop_state: LoopState
    _learner: Learner
    _counters: Seeds | None
    _initial_arrays: list[tuple[Array, Array]]
    _run: Callable[..., bool]

    def __init__(self, job: Job, env: Environment, marks: Ints, truth: Floats | None) -> None:
        self.job, self._env, self._marks, self._truth = job, env, marks, truth
        self.session: Session | None = None
        self._room, self._needs_rebuild = 1, False
        first, second = (state.shared(self._learner_for(seed)) for seed in (0, 1))
        self._starts_at_random = any(not np.array_equal(first[name], second[name], equal_nan=True) for name in first)
        self._assemble(np.zeros(1, np.uint64), 0)
        # Python is needed at the end of each round if the learner settles, and at each mark if it is passive.
        self._rounds = set(_round_ends(job, int(marks[-1]))) if state.hooks(self._learner, "settle") else set()
        stops = {*self._rounds, *range(_LONGEST_CALL, marks[-1], _LONGEST_CALL), int(marks[-1])}
        self._mark_at = {} if truth is None else {mark: i for i, mark in enumerate(marks.tolist())}
        self._stops = sorted(stops | self._mark_at.keys())

    def trial(self, env_seed: Seeds, learner_seed: Seeds, table: Floats, stopping: threading.Event) -> bool:
        """Fill in one seed's `table`, of shape (`MEASURES`, marks), and return whether it finished."""
        if self._needs_rebuild or self._starts_at_random or self._counters is None:
            self._assemble(env_seed, int(learner_seed[0]))
        else:
            for array, initial in self._initial_arrays:
                array[...] = initial
            self._counters[0] = env_seed[0]
        session, loop_state, restarts, self._needs_rebuild = self.session, self.loop_state, 1, True
        assert session
        loop_state.counters[0], has_grown = learner_seed[0], False
        try:
            for stop in self._stops:
                if stopping.is_set():
                    return False
                while self._run(
                    session.engine, session.batch, self._learner, loop_state, restarts, stop, self._marks, table
                ):
                    self._room = max(self._room, int(loop_state.tally[STEPS]))
                    self._learner, restarts, has_grown = state.grown(self._learner, 1), 0, True
                restarts = 0
                if stop in self._rounds:
                    state.call(self._learner, "settle")
                if self._truth is not None and stop in self._mark_at:
                    table[_ERROR, self._mark_at[stop]] = rms_error(
                        checked_estimate(self._learner, self.job.task), self._truth
                    )
        except Exception:
            with self.job.blame(self._learner), attributing_faults(session, loop_state):
                raise
        if not self.job.agent.is_built_in:
            self.job.require_numbers(self._learner)
        self._needs_rebuild = has_grown
        return True

    def _learner_for(self, seed: int) -> Learner:
        return self.job.agent.build(dataclasses.replace(self.job.task, seed=seed))

    def _assemble(self, env_seed: Seeds, seed: int) -> None:
        """Open a session and build a learner for these seeds, and record their arrays' initial contents."""
        before, self.session = self.session, None
        if before and self._needs_rebuild:
            before.close()
        session = self.session = self._env.reopen(None if self._needs_rebuild else before, env_seed)
        self._learner = apart(state.grown(self._learner_for(seed), self._room))
        self.loop_state, self._counters = apart(self.job.loop_state(session, env_seed)), session.counters
        parts = session.engine, session.batch, self._learner, self.loop_state
        if self._counters is not None:
            self._initial_arrays = [
                (array, array.copy()) for array in {id(one): one for one in _writable(parts)}.values()
            ]
        if before is None:
            function = holding_gil(_run) if session.needs_gil else _run
            self._run = specialised(function, *parts, 0, 0, self._marks, np.zeros((1, 1)))


def _writable(node: object) -> Iterator[Array]:
    """Yield every writable array in nested tuples."""
    if isinstance(node, tuple):
        for child in node:
            yield from _writable(child)
    elif isinstance(node, np.ndarray) and node.flags.writeable:
        yield node


def _round_ends(job: Job, steps: int) -> Iterator[int]:
    """Yield the step counts at which training would end its rounds."""
    done = 0
    while done < steps:
        yield (done := min(steps, done + job.next_round(done)))


@kernel
def _run(
    engine: Engine,
    batch: Batch,
    learner: Learner,
    loop_state: LoopState,
    restarts: int,
    stop: int,
    marks: Ints,
    table: Floats,
) -> bool:
    """Go on to step `stop`, noting the totals at the marks on the way. Returns true if the learner has to grow."""
    for i in range(len(marks)):
        if loop_state.tally[STEPS] < min(marks[i], stop):
            if interact(engine, batch, learner, loop_state, min(marks[i], stop) - loop_state.tally[STEPS], restarts):
                return True
            restarts = 0
            if marks[i] <= stop:
                table[REWARD, i], table[REGRET, i] = loop_state.earned[REWARD], loop_state.earned[REGRET]
    return False
