"""Direct utility estimation, or every-visit Monte Carlo prediction (Widrow and Hoff, 1960)."""

from typing import Annotated, Any, NamedTuple

import numpy as np

from bellmesh.agents.contract import Estimate, Needs, Task, Transition, learner
from bellmesh.agents.functions.features import FeatureOptions
from bellmesh.agents.functions.table import Stepping, Table
from bellmesh.agents.learners.passive.td import TD
from bellmesh.agents.state import Added, Kept
from bellmesh.core.jit.intrinsics import read
from bellmesh.core.streams import Stream

_KEPT_STEPS = 2**17


@learner(needs=Needs(passive=True))
class DirectUtility(NamedTuple):
    """Averages the returns that followed each state.

    An episode that is cut off, or outgrows its lane's memory, has no whole return. The missing part is taken
    from a TD estimate, which is used for nothing else.
    """

    mean: Table
    tail: TD
    states: Kept
    rewards: Kept
    discounts: Annotated[Kept, Added(2)]
    length: Kept

    @classmethod
    def build(cls, task: Task, memory: float | None = None) -> "DirectUtility":
        shape = task.lanes, min(1024, max(16, _KEPT_STEPS // task.lanes))
        mean = Table.of(task, Stepping(step_halving=1, memory=memory), (task.shape[0], 1))
        tail = TD.build(task, Stepping(memory=memory), FeatureOptions())
        steps = np.zeros(shape, np.int32), np.zeros(shape), np.full(shape, task.objective.discount)
        return cls(mean, tail, *steps, np.zeros(task.lanes, np.int64))

    def begin(self, lane: int) -> None:
        self.length[lane] = 0

    def act(self, lane: int, state: int, legal: Any, rng: Stream) -> Any:
        return self.tail.act(lane, state, legal, rng)

    def learn(self, lane: int, step: Transition, rng: Stream) -> None:
        self.tail.learn(lane, step, rng)
        length = read(self.length, lane)
        self.states[lane, length], self.rewards[lane, length] = step.state, step.reward
        self.discounts[lane, length] = step.discount
        self.length[lane] = length + 1
        if step.terminated | step.truncated | (length + 1 == self.states.shape[1]):
            total = 0.0 if step.terminated else self.tail.v.values[step.next_state, 0]
            for i in range(length, -1, -1):
                total = self.rewards[lane, i] + self.discounts[lane, i] * total
                self.mean.update(read(self.states[lane], i), 0, total)
            self.length[lane] = 0

    def estimate(self, task: Task) -> Estimate:
        return Estimate.passive(self.mean.values, self.mean.visits)
