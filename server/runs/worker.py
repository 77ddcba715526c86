"""A worker: one learner and its lanes, run a round at a time."""

import threading
import time
from dataclasses import dataclass

import numpy as np

from bellmesh.agents import state
from bellmesh.agents.loop import EPISODES, MISSES, REGRET, REWARD, STEPS, LoopState, drive
from bellmesh.core.arrays import Arrays, apart, prefixed, under
from bellmesh.core.errors import BellmeshError, ConnectionLost, WorkerLost
from bellmesh.core.streams import Use, spawn
from bellmesh.envs.environment import Environment, Session
from bellmesh.server.runs.job import Job

MOST_DIRECT = 8
"""The changes of more workers than this are pooled on their way to the coordinator."""
_SLICE_SECONDS = 0.05
_RETRY_WAITS = (0.0, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 6.4)


@dataclass(frozen=True)
class RoundReport:
    """What a worker returns from a round."""

    change: Arrays | None
    """What was learned, or None if it is held for a tree of merges. A lone worker sends its shared arrays whole."""
    own: Arrays
    """The state that the worker does not share, from which any worker can run its next round: the learner's `Kept`
    arrays, the loop's arrays and any snapshot of the environment.
    """
    error: BellmeshError | None = None
    """The error that cut the round short, if any. The steps before it are sound."""


def totals(saved: Arrays) -> dict[str, float]:
    """Return a worker's running totals, from the state in its `RoundReport.own`."""
    tally, earned = saved["loop.tally"].tolist(), saved["loop.earned"].tolist()
    counts = {"steps": tally[STEPS], "episodes": tally[EPISODES], "deadline_misses": tally[MISSES]}
    return counts | {"total_reward": earned[REWARD], "regret": earned[REGRET]}


def _steps_in(saved: Arrays) -> int:
    return int(saved["loop.tally"][STEPS])


class Worker:
    """A copy of the learner with its own lanes of the environment. `index` chooses its random streams.

    The coordinator holds all its state between rounds, so a lost worker can be replaced. That state is passed as
    `saved`: the worker's last `RoundReport.own`, or None at the beginning.
    """

    def __init__(self, job: Job, env: Environment, index: int) -> None:
        self._job, self._env, self._index = job, env, index
        self._learner = apart(job.build())
        self._session: Session | None = None
        self._loop_state: LoopState | None = None
        self._round: int | None = None
        self._slice = job.task.lanes
        self._held: Arrays | None = None
        self._stopping = threading.Event()

    def prepare(self, saved: Arrays | None) -> Arrays:
        """Connect and compile, without taking a step. Returns an empty change, for compiling the merge."""
        self._open(saved)
        self._interact(0, 0)
        return self._change(state.shared(self._learner))

    def run(self, number: int, steps: int, shared: Arrays, saved: Arrays | None) -> RoundReport:
        """Take `steps` steps as round `number`, from the learner's `shared` arrays and the worker's `saved` state.

        Asking twice gives the same answer if lanes can be restored. After a lost connection it reconnects, with growing
        waits, and then repeats the round if lanes can be restored, or else goes on with new episodes.
        """
        is_current, self._round = self._round == number, None
        waits = iter(_RETRY_WAITS)
        self._learner = state.load(self._learner, shared)
        goal = steps + (_steps_in(saved) if saved else 0)
        resume, reached = saved, 0
        error: BellmeshError | None = None
        while True:
            try:
                if not is_current:
                    self._resume(resume)
                self._advance(goal)
                snapshot = self._snapshot()
                self._round = number + 1
                break
            except ConnectionLost as lost:
                self.close()
                if self._job.description.restorable:
                    self._learner = state.load(self._learner, shared)
                elif self._loop_state is not None:
                    resume = self._state({})
                    if _steps_in(resume) > reached:
                        reached, waits = _steps_in(resume), iter(_RETRY_WAITS)
                is_current, wait = False, next(waits, None)
                if wait is not None and not self._stopping.wait(wait):
                    continue
                error = lost
            except BellmeshError as fault:
                error = fault
            if error and self._loop_state is None:
                raise error
            snapshot = {}
            break
        self._held = self._change(shared)
        return RoundReport(
            self.hand_over() if self._job.task.workers <= MOST_DIRECT else None, self._state(snapshot), error
        )

    def hand_over(self) -> Arrays:
        """Return the last round's change, and stop holding it."""
        if (change := self._held) is None:
            raise WorkerLost("A worker was replaced before its change was collected.")
        self._held = None
        return change

    def pulse(self) -> int:
        """Return the steps taken so far. Another thread calls this to see that the worker is making progress."""
        return 0 if self._loop_state is None else int(self._loop_state.tally[STEPS])

    def stop(self) -> None:
        """Ask, from another thread, for the round to end early."""
        self._stopping.set()

    def close(self) -> None:
        """Close the environment's session, if one is open."""
        session, self._session = self._session, None
        if session:
            session.close()

    def _open(self, saved: Arrays | None) -> None:
        """Open a session of the environment, with this worker's seeds."""
        job = self._job
        # Lanes that cannot be restored get new seeds, so that they do not repeat their first episodes.
        done = _steps_in(saved) if saved and not job.description.restorable else 0
        self._session = self._env.open(spawn(job.seed, Use.ENVIRONMENT, job.task.lanes, self._index, done))
        if self._loop_state is None:
            self._loop_state = apart(self._new_loop_state(self._session))

    def _new_loop_state(self, session: Session) -> LoopState:
        return self._job.loop_state(session, spawn(self._job.seed, Use.LEARNER, self._job.task.lanes, self._index))

    def _resume(self, saved: Arrays | None) -> None:
        """Return to a saved state, or with none to the beginning."""
        if self._session is None or (saved is None and self._loop_state is not None and self._loop_state.tally.any()):
            self.close()
            self._open(saved)
        assert self._session
        self._loop_state = apart(self._new_loop_state(self._session))
        if saved is None:
            fresh = self._job.build() if state.kept(self._learner) else None
            self._learner = state.load(self._learner, state.kept(fresh) if fresh else {})
        else:
            self._learner = state.load(self._learner, under("kept.", saved))
            for name, array in self._loop_state.arrays().items():
                np.copyto(array, saved[f"loop.{name}"])
        if saved is not None and "snapshot" in saved:
            with self._session.faults(self._loop_state.tally):
                self._session.restore(saved["snapshot"].tobytes())
        else:
            self._session.batch.lanes[:] = np.arange(self._job.task.lanes)
            self._interact(0, self._job.task.lanes)

    def _advance(self, goal: int) -> None:
        """Run until `goal` steps in all, in slices so that a request to stop is seen. Slicing changes no result."""
        assert self._loop_state is not None
        lanes = self._job.task.lanes
        while (left := goal - int(self._loop_state.tally[STEPS])) and not self._stopping.is_set():
            began = time.perf_counter()
            if self._interact(min(left, self._slice), 0):
                self._learner = state.grown(self._learner, lanes)
            elif left >= self._slice:
                rate = min(8.0, _SLICE_SECONDS / (time.perf_counter() - began))
                self._slice = lanes * max(1, int(self._slice * rate / lanes))

    def _interact(self, steps: int, restarts: int) -> int:
        """Restart `restarts` lanes and take `steps` steps. The result is not 0 if the learner must grow to go on."""
        assert self._session and self._loop_state is not None
        with self._job.blame(self._learner):
            return drive(self._session, self._learner, self._loop_state, steps, restarts)

    def _snapshot(self) -> Arrays:
        """Return the environment's state, or nothing if it cannot be restored."""
        assert self._session and self._loop_state is not None
        if not self._job.description.restorable:
            return {}
        with self._session.faults(self._loop_state.tally):
            return {"snapshot": np.frombuffer(self._session.snapshot(), np.uint8)}

    def _state(self, snapshot: Arrays) -> Arrays:
        """Return a copy of the state that this worker does not share, as `RoundReport.own` has it."""
        assert self._loop_state is not None
        arrays = prefixed("kept.", state.kept(self._learner)) | prefixed("loop.", self._loop_state.arrays())
        return {name: array.copy() for name, array in arrays.items()} | snapshot

    def _change(self, base: Arrays) -> Arrays:
        """Return what has been learned since the shared arrays were `base`."""
        return state.shared(self._learner) if self._job.task.workers == 1 else state.change(self._learner, base)
