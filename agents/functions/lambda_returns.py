"""Eligibility traces for a function of features, in the forward view (van Seijen, 2016)."""

import math
from typing import Annotated, NamedTuple

import numpy as np

from bellmesh.agents.contract import Task
from bellmesh.agents.functions.function import Function
from bellmesh.agents.state import Added, Kept, part
from bellmesh.core.jit.intrinsics import read, write
from bellmesh.core.spaces import Encoded

_SMALLEST_WEIGHT = 0.02
_LONGEST = 200


@part
class LambdaReturns(NamedTuple):
    """`EligibilityTraces` that delay each update by K steps, and then make it toward the truncated lambda-return:

        G[t] = target[t] + sum over 0 < k < K of (lambda gamma)^k * delta[t + k]

    Here delta is the TD error as it was when its step was taken, and gamma is each step's own discount. K is the least
    with (lambda gamma)^(K - 1) <= 0.02, up to 200. A step costs one update however long the trace is, and is stable for
    any step size up to 1. Each lane keeps its waiting steps in a ring buffer.
    """

    observation: Kept
    """The encoded observation of each waiting step, in lanes * K rows."""
    column: Kept
    """Shape (lanes, K): the output that each step updates."""
    goal: Kept
    """Shape (lanes, K): each step's G so far."""
    weight: Kept
    """Shape (lanes, K): the weight that the latest TD error had in each G."""
    ring: Kept
    """Shape (lanes, 2): the place of the oldest waiting step, and how many are waiting."""
    last_discount: Annotated[Kept, Added(2)]
    """Shape (lanes,): the discount of the last step, by which the weights have yet to decay."""
    trace: float
    """Lambda."""

    @classmethod
    def of(cls, task: Task, trace: float) -> LambdaReturns:
        """Build empty buffers. Both `trace` and the task's discount must be above 0."""
        decay = trace * task.objective.discount
        length = _LONGEST if decay == 1 else min(_LONGEST, math.ceil(math.log(_SMALLEST_WEIGHT) / math.log(decay)) + 1)
        shape, observations = (task.lanes, length), task.observations.array(task.lanes * length)
        return cls(
            observations,
            np.zeros(shape, int),
            np.zeros(shape),
            np.zeros(shape),
            np.zeros((task.lanes, 2), int),
            np.full(task.lanes, task.objective.discount),
            trace,
        )

    def clear(self, lane: int) -> None:
        """Drop a lane's waiting steps."""
        self.ring[lane, 1] = 0

    def update(
        self, function: Function, lane: int, observation: Encoded, column: int, target: float, discount: float
    ) -> None:
        """Add this step's TD error to the waiting returns, queue the step, and learn the oldest if K are waiting."""
        goal, weight, ring = self.goal[lane], self.weight[lane], self.ring[lane]
        error = target - function.values[function.locate(lane, observation), column]
        decay, self.last_discount[lane] = self.trace * self.last_discount[lane], discount
        for i in range(len(goal)):
            weight[i] *= decay
            goal[i] += weight[i] * error
        new = (ring[0] + ring[1]) % len(goal)
        write(self.observation, lane * len(goal) + new, observation)
        self.column[lane, new], goal[new], weight[new] = column, target, 1.0
        ring[1] += 1
        if ring[1] == len(goal):
            self.learn_oldest(function, lane)

    def finish(self, function: Function, lane: int) -> None:
        """Learn all of a lane's waiting steps, since its episode is over."""
        while self.ring[lane, 1]:
            self.learn_oldest(function, lane)

    def learn_oldest(self, function: Function, lane: int) -> None:
        """Move the oldest waiting step's output toward its G, and remove the step."""
        oldest, length = self.ring[lane, 0], self.goal.shape[1]
        row = function.recall(lane, read(self.observation, lane * length + oldest))
        function.update(row, self.column[lane, oldest], self.goal[lane, oldest])
        self.ring[lane, 0] = (oldest + 1) % length
        self.ring[lane, 1] -= 1
