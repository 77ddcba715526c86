"""The time that a learner may spend on planning when actions have a deadline."""

from typing import NamedTuple

import numpy as np

from bellmesh.agents.contract import Task
from bellmesh.agents.state import Scratch, part
from bellmesh.core.jit.intrinsics import now

# The rest of an action's time is left for acting, and for the last piece of planning to finish.
_PLANNING_SHARE = 0.4


@part
class Budget(NamedTuple):
    """The time for planning after one step. Without a deadline it never runs out and never reads the clock."""

    until: Scratch
    """Shape (1,): the time on the monotonic clock at which planning must stop."""
    seconds: float
    """The time allowed, or 0 for no limit."""

    @classmethod
    def of(cls, task: Task) -> Budget:
        """Allow a share of the task's deadline, divided among the lanes."""
        return cls(np.zeros(1), _PLANNING_SHARE * (task.deadline or 0.0) / task.lanes)

    def start(self) -> None:
        """Start the clock for one step's planning."""
        if self.seconds:
            self.until[0] = now() + self.seconds

    def lasts(self) -> bool:
        """Whether any time is left."""
        return self.seconds == 0 or bool(now() < self.until[0])
