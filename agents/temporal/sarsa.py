"""SARSA (Rummery and Niranjan, 1994) and expected SARSA (van Seijen and others, 2009)."""

from typing import Any, NamedTuple

import numpy as np

from ...core.intrinsics import read
from ...core.streams import Stream
from ..learner import Estimate, Task, Transition, learner, target
from ..parts.exploration import Exploring
from ..parts.table import Stepping, Table
from ..parts.traces import traces_for
from ..state import Kept


@learner
class Sarsa(NamedTuple):
    """Learns the values of the policy that it follows, which become optimal as its exploration decays.

    A step is learned once the next action is known, so each lane keeps its last step until then.
    """

    q: Table
    explore: Any
    traces: Any
    waiting: Kept
    last_state: Kept
    last_action: Kept
    last_reward: Kept
    discount: float

    @classmethod
    def build(cls, task: Task, exploring: Exploring, stepping: Stepping, trace: float = 0.0) -> "Sarsa":
        q = Table.of(task, stepping, task.shape, exploring.optimism)
        return cls(
            q,
            exploring.rule(task, on_policy=True),
            traces_for(task, trace, q.values.size),
            waiting=np.zeros(task.lanes, bool),
            last_state=np.zeros(task.lanes, np.int64),
            last_action=np.zeros(task.lanes, np.int64),
            last_reward=np.zeros(task.lanes),
            discount=task.objective.discount,
        )

    def begin(self, lane: int) -> None:
        self.waiting[lane] = False
        self.traces.clear(lane)

    def act(self, lane: int, state: int, legal: Any, rng: Stream) -> Any:
        return self.explore.choose(state, self.q.values[state], legal, rng)

    def learn(self, lane: int, step: Transition, rng: Stream) -> None:
        if self.waiting[lane]:
            goal = self.last_reward[lane] + self.discount * self.q.values[step.state, step.action]
            self.traces.update(self.q, lane, read(self.last_state, lane), read(self.last_action, lane), goal)
        self.last_state[lane], self.last_action[lane], self.last_reward[lane] = step.state, step.action, step.reward
        self.waiting[lane] = not (step.terminated | step.truncated)
        if not self.waiting[lane]:  # No action follows, so a cut-off is valued by the one that would have.
            future = self.explore.expected(step.next_state, self.q.values[step.next_state], step.next_legal)
            self.traces.update(self.q, lane, step.state, step.action, target(step, self.discount, future))
        self.explore.observe(step)

    def estimate(self, task: Task) -> Estimate:
        return Estimate.greedy(self.q.values, self.q.visits)


@learner
class ExpectedSarsa(NamedTuple):
    """SARSA with less noise: it moves toward the mean value of the next action rather than a sample."""

    q: Table
    explore: Any
    discount: float

    @classmethod
    def build(cls, task: Task, exploring: Exploring, stepping: Stepping) -> "ExpectedSarsa":
        q = Table.of(task, stepping, task.shape, exploring.optimism)
        return cls(q, exploring.rule(task, on_policy=True), task.objective.discount)

    def act(self, lane: int, state: int, legal: Any, rng: Stream) -> Any:
        return self.explore.choose(state, self.q.values[state], legal, rng)

    def learn(self, lane: int, step: Transition, rng: Stream) -> None:
        future = self.explore.expected(step.next_state, self.q.values[step.next_state], step.next_legal)
        self.q.update(step.state, step.action, target(step, self.discount, future))
        self.explore.observe(step)

    def estimate(self, task: Task) -> Estimate:
        return Estimate.greedy(self.q.values, self.q.visits)
