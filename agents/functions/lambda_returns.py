"""Eligibility traces for any function, in the forward view (van Seijen, 2016)."""

import math
from typing import Annotated, Any, NamedTuple

import numpy as np

from bellmesh.agents.contract import Task
from bellmesh.agents.state import Added, Kept, part
from bellmesh.core.jit.intrinsics import read, write

_FAINTEST = 0.02
_LONGEST = 200


@part
class LambdaReturns(NamedTuple):
    """Each lane keeps its last few steps in a ring, and learns the oldest from its lambda-return so far.

    A step then costs one update however long the trace is, and is stable for any step size up to 1.
    """

    observation: Kept
    column: Kept
    goal: Kept
    weight: Kept
    """How much of the next error each goal takes."""
    ring: Kept
    """Each lane's oldest place, and how many are filled."""
    last_discount: Annotated[Kept, Added(2)]
    """Of each lane's last step, by which the weights have yet to fade."""
    trace: float

    @classmethod
    def of(cls, task: Task, trace: float) -> "LambdaReturns":
        fading = trace * task.objective.discount
        length = _LONGEST if fading == 1 else min(_LONGEST, math.ceil(math.log(_FAINTEST) / math.log(fading)) + 1)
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
        self.ring[lane, 1] = 0

    def update(self, function: Any, lane: int, observation: Any, column: int, target: float, discount: float) -> None:
        goal, weight, ring = self.goal[lane], self.weight[lane], self.ring[lane]
        error = target - function.values[function.locate(lane, observation), column]
        fading, self.last_discount[lane] = self.trace * self.last_discount[lane], discount
        for i in range(len(goal)):
            weight[i] *= fading
            goal[i] += weight[i] * error
        new = (ring[0] + ring[1]) % len(goal)
        write(self.observation, lane * len(goal) + new, observation)
        self.column[lane, new], goal[new], weight[new] = column, target, 1.0
        ring[1] += 1
        if ring[1] == len(goal):
            self.learn_oldest(function, lane)

    def finish(self, function: Any, lane: int) -> None:
        while self.ring[lane, 1]:
            self.learn_oldest(function, lane)

    def learn_oldest(self, function: Any, lane: int) -> None:
        oldest, length = self.ring[lane, 0], self.goal.shape[1]
        row = function.recall(lane, read(self.observation, lane * length + oldest))
        function.update(row, self.column[lane, oldest], self.goal[lane, oldest])
        self.ring[lane, 0] = (oldest + 1) % length
        self.ring[lane, 1] -= 1
