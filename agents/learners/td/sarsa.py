"""SARSA (Rummery and Niranjan, 1994) and expected SARSA (van Seijen and others, 2009)."""

from typing import Annotated, Any, NamedTuple

import numpy as np

from bellmesh.agents.contract import Estimate, Needs, Task, Transition, learner
from bellmesh.agents.functions.features import FeatureOptions
from bellmesh.agents.functions.linear import value_function
from bellmesh.agents.functions.table import Stepping
from bellmesh.agents.functions.traces import traces_for
from bellmesh.agents.learners import estimates
from bellmesh.agents.parts.exploring import Exploring
from bellmesh.agents.state import Added, Kept
from bellmesh.core.jit.intrinsics import read, write
from bellmesh.core.streams import Stream


@learner(needs=Needs(continuous_observations=True))
class Sarsa(NamedTuple):
    """Learns the values of the policy that it follows, which become optimal as its exploration decays.

    A step is learned once the next action is known, so each lane keeps its last step until then.
    """

    q: Any
    explore: Any
    traces: Any
    waiting: Kept
    last_state: Kept
    last_action: Kept
    last_reward: Kept
    last_discount: Annotated[Kept, Added(2)]

    @classmethod
    def build(
        cls,
        task: Task,
        exploring: Exploring,
        stepping: Stepping,
        feature_options: FeatureOptions,
        trace: float | None = None,
    ) -> "Sarsa":
        q = value_function(task, feature_options, stepping, task.choices, exploring.optimism)
        return cls(
            q,
            exploring.rule(task, on_policy=True, feature_options=feature_options),
            traces_for(task, trace, q),
            waiting=np.zeros(task.lanes, bool),
            last_state=task.observations.array(task.lanes),
            last_action=np.zeros(task.lanes, np.int64),
            last_reward=np.zeros(task.lanes),
            last_discount=np.full(task.lanes, task.objective.discount),
        )

    def begin(self, lane: int) -> None:
        self.waiting[lane] = False
        self.traces.clear(lane)

    def act(self, lane: int, state: Any, legal: Any, rng: Stream) -> Any:
        return self.explore.choose(state, self.q.values[self.q.locate(lane, state)], legal, rng)

    def learn(self, lane: int, step: Transition, rng: Stream) -> None:
        self.q.note(step)
        if self.waiting[lane]:
            discount = self.last_discount[lane]
            goal = self.last_reward[lane] + discount * self.q.values[self.q.locate(lane, step.state), step.action]
            self.traces.update(self.q, lane, read(self.last_state, lane), read(self.last_action, lane), goal, discount)
        write(self.last_state, lane, step.state)
        self.last_action[lane], self.last_reward[lane], self.last_discount[lane] = (
            step.action,
            step.reward,
            step.discount,
        )
        self.waiting[lane] = not (step.terminated | step.truncated)
        if not self.waiting[lane]:  # No action follows, so a cut-off is valued by the one that would have.
            future = self.explore.expected(
                step.next_state, self.q.values[self.q.locate(lane, step.next_state)], step.next_legal
            )
            self.traces.update(self.q, lane, step.state, step.action, step.target(future), step.discount)
            self.traces.finish(self.q, lane)
        self.explore.observe(step)

    def estimate(self, task: Task) -> Estimate:
        return estimates.estimate_from_q(self.q, task)


@learner(needs=Needs(continuous_observations=True))
class ExpectedSarsa(NamedTuple):
    """SARSA with less noise: it moves toward the mean value of the next action rather than a sample."""

    q: Any
    explore: Any

    @classmethod
    def build(
        cls, task: Task, exploring: Exploring, stepping: Stepping, feature_options: FeatureOptions
    ) -> "ExpectedSarsa":
        q = value_function(task, feature_options, stepping, task.choices, exploring.optimism)
        return cls(q, exploring.rule(task, on_policy=True, feature_options=feature_options))

    def act(self, lane: int, state: Any, legal: Any, rng: Stream) -> Any:
        return self.explore.choose(state, self.q.values[self.q.locate(lane, state)], legal, rng)

    def learn(self, lane: int, step: Transition, rng: Stream) -> None:
        self.q.note(step)
        row = self.q.locate(lane, step.state)
        future = self.explore.expected(
            step.next_state, self.q.values[self.q.locate(lane, step.next_state)], step.next_legal
        )
        self.q.update(row, step.action, step.target(future))
        self.explore.observe(step)

    def estimate(self, task: Task) -> Estimate:
        return estimates.estimate_from_q(self.q, task)
