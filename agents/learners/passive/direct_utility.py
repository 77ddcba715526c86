"""Direct utility estimation, or every-visit Monte Carlo prediction (Widrow and Hoff, 1960)."""

from typing import Annotated, NamedTuple

import numpy as np

from bellmesh.agents.contract import Choice, Estimate, Legal, Needs, Task, Transition, learner
from bellmesh.agents.functions.features import FeatureOptions
from bellmesh.agents.functions.step_size import Stepping
from bellmesh.agents.functions.table import Table
from bellmesh.agents.learners.passive.td import TD
from bellmesh.agents.state import Added, Kept
from bellmesh.core.arrays import unsigned
from bellmesh.core.jit.intrinsics import read
from bellmesh.core.streams import Stream

_KEPT_STEPS = 2**17


@learner(needs=Needs(passive=True))
class DirectUtility(NamedTuple):
    """Averages the returns that followed each state.

    When an episode ends, it goes back through the steps, with n(s) the visits to s so far:

        G    <- r + gamma G
        V(s) <- V(s) + (G - V(s)) / n(s)

    The textbook's method needs whole episodes. One that is truncated, or that fills its lane's buffer of K steps, has
    no whole return, so G then starts from a TD estimate of the last state's value. That estimate is used for nothing
    else. K is from 16 to 1024, and smaller with more lanes.
    """

    mean: Table
    """V, of shape (S, 1)."""
    tail: TD
    """The TD learner that values what lies beyond the buffer. It also holds the policy."""
    states: Kept
    """The buffered steps' states, of shape (L, K). `rewards` and `discounts` are alike."""
    rewards: Kept
    discounts: Annotated[Kept, Added(2)]
    length: Kept
    """The number of steps in each lane's buffer."""

    @classmethod
    def build(cls, task: Task, memory: float | None = None) -> DirectUtility:
        """`memory` is about how many recent visits each estimate rests on, for a world that changes."""
        shape = task.lanes, min(1024, max(16, _KEPT_STEPS // task.lanes))
        mean = Table.of(task, Stepping(step_halving=1, memory=memory), (task.shape[0], 1))
        tail = TD.build(task, Stepping(memory=memory), FeatureOptions())
        steps = np.zeros(shape, np.int32), np.zeros(shape), np.full(shape, task.objective.discount)
        return cls(mean, tail, *steps, np.zeros(task.lanes, np.int64))

    def begin(self, lane: int) -> None:
        self.length[lane] = 0

    def act(self, lane: int, state: int, legal: Legal, rng: Stream) -> Choice:
        return self.tail.act(lane, state, legal, rng)

    def learn(self, lane: int, step: Transition, rng: Stream) -> None:
        self.tail.learn(lane, step, rng)
        length = read(self.length, lane)
        states, rewards, discounts = self.states[lane], self.rewards[lane], self.discounts[lane]
        states[length], rewards[length], discounts[length] = step.state, step.reward, step.discount
        self.length[lane] = length + 1
        if step.terminated | step.truncated | (length + 1 == self.states.shape[1]):
            total = 0.0 if step.terminated else self.tail.v.values[step.next_state, 0]
            for i in range(length, -1, -1):
                total = rewards[unsigned(i)] + discounts[unsigned(i)] * total
                self.mean.update(read(states, unsigned(i)), 0, total)
            self.length[lane] = 0

    def estimate(self, task: Task) -> Estimate:
        return Estimate.passive(self.mean.values, self.mean.visits)
