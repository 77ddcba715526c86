"""SARSA (Rummery and Niranjan, 1994) and expected SARSA (van Seijen and others, 2009)."""

from typing import Annotated, NamedTuple

import numpy as np

from bellmesh.agents.contract import (
    Choice,
    EligibilityTraces,
    Estimate,
    Explorer,
    Legal,
    Needs,
    Task,
    Transition,
    ValueFunction,
    learner,
)
from bellmesh.agents.functions.building import value_function
from bellmesh.agents.functions.features import FeatureOptions
from bellmesh.agents.functions.step_size import Stepping
from bellmesh.agents.functions.traces import traces_for
from bellmesh.agents.learners import estimates
from bellmesh.agents.parts.exploring import Exploring
from bellmesh.agents.state import Added, Kept
from bellmesh.core.arrays import signed, small
from bellmesh.core.jit.intrinsics import read, write
from bellmesh.core.spaces import Encoded
from bellmesh.core.streams import Stream


@learner(needs=Needs(continuous_observations=True))
class Sarsa(NamedTuple):
    """Learns the values of the policy that it follows, which become optimal as its exploration decays.

    With a' the next action taken:

        Q(s, a) <- Q(s, a) + alpha (r + gamma Q(s', a') - Q(s, a))

    With `trace` above 0 this is SARSA(lambda): a table has replacing traces, and a function learns from truncated
    lambda-returns.

    The update comes later than in the textbook: each lane keeps its last step until the next one is complete, so that
    a' is the action really taken. A truncated episode has no a', so its last target is that of expected SARSA.
    """

    q: ValueFunction
    """Q: a table of shape (S, A), or a function with A outputs."""
    explore: Explorer
    traces: EligibilityTraces
    waiting: Kept
    """Whether each lane has a step that awaits its next action. That step is in the `last_` arrays, by lane."""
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
    ) -> Sarsa:
        """`exploring` sets how it acts, `stepping` the step size, and `feature_options` the table or function.

        `trace` is lambda: by default 0 for a table, and 0.9 with features.
        """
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

    def act(self, lane: int, state: Encoded, legal: Legal, rng: Stream) -> Choice:
        return self.explore.choose(state, self.q.values[self.q.locate(lane, state)], legal, rng)

    def learn(self, lane: int, step: Transition, rng: Stream) -> None:
        self.q.note(step)
        lane = signed(small(lane))  # The compiler then knows that it is not negative.
        if self.waiting[lane]:
            discount = self.last_discount[lane]
            target = self.last_reward[lane] + discount * self.q.values[self.q.locate(lane, step.state), step.action]
            self.traces.update(
                self.q, lane, read(self.last_state, lane), read(self.last_action, lane), target, discount
            )
        write(self.last_state, lane, step.state)
        self.last_action[lane], self.last_reward[lane], self.last_discount[lane] = (
            step.action,
            step.reward,
            step.discount,
        )
        self.waiting[lane] = goes_on = not (step.terminated | step.truncated)
        if not goes_on:  # No next action will come, so a truncated episode uses its expectation.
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
    """SARSA with less noise: it moves toward the mean value of the next action rather than a sample.

    With pi the behaviour policy, exploration included:

        Q(s, a) <- Q(s, a) + alpha (r + gamma sum_b pi(b | s') Q(s', b) - Q(s, a))

    It is always on-policy, and has no traces.
    """

    q: ValueFunction
    """Q: a table of shape (S, A), or a function with A outputs."""
    explore: Explorer

    @classmethod
    def build(
        cls, task: Task, exploring: Exploring, stepping: Stepping, feature_options: FeatureOptions
    ) -> ExpectedSarsa:
        """`exploring` sets how it acts, `stepping` the step size, and `feature_options` the table or function."""
        q = value_function(task, feature_options, stepping, task.choices, exploring.optimism)
        return cls(q, exploring.rule(task, on_policy=True, feature_options=feature_options))

    def act(self, lane: int, state: Encoded, legal: Legal, rng: Stream) -> Choice:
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
