"""The limits within which a planning learner works: the time that it has, and the rewards that it has seen."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bellmesh.agents.contract import Task
from bellmesh.agents.state import Derived, Scratch, part
from bellmesh.core.arrays import Arrays
from bellmesh.core.jit.intrinsics import now

# The rest of an action's time is left for acting, and for the last piece of planning to finish.
_PLANNING_SHARE = 0.4


@part
class Budget(NamedTuple):
    """The time for planning after one step. Without a deadline it never runs out and never reads the clock."""

    until: Scratch
    seconds: float

    @classmethod
    def of(cls, task: Task) -> "Budget":
        return cls(np.zeros(1), _PLANNING_SHARE * (task.deadline or 0.0) / task.lanes)

    def start(self) -> None:
        if self.seconds:
            self.until[0] = now() + self.seconds

    def lasts(self) -> bool:
        return self.seconds == 0 or bool(now() < self.until[0])


@part
class RewardRange(NamedTuple):
    seen: Derived

    @classmethod
    def empty(cls) -> "RewardRange":
        return cls(np.array([np.inf, -np.inf]))

    def note(self, reward: float) -> None:
        self.seen[0], self.seen[1] = min(self.seen[0], reward), max(self.seen[1], reward)

    def spread(self) -> float:
        """Until two rewards differ, any positive number serves."""
        return float(self.seen[1] - self.seen[0]) if self.seen[1] > self.seen[0] else 1.0

    def size(self) -> float:
        """The range, taking in 0."""
        return float(max(self.seen[1], 0.0) - min(self.seen[0], 0.0)) or 1.0

    def hoped(self) -> float:
        """A reward better than any seen, since the best may be yet to come."""
        return (float(self.seen[1]) if self.seen[1] > -np.inf else 0.0) + self.spread()

    def change(self, base: Arrays) -> Arrays:
        return {"seen": self.seen[None].copy()}

    def merge(self, changes: Sequence[Arrays]) -> "RewardRange":
        low, high = np.concatenate([one["seen"] for one in changes]).T
        self.seen[:] = low.min(), high.max()
        return self
