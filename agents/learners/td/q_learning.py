"""Q-learning (Watkins, 1989) and double Q-learning (van Hasselt, 2010)."""

from typing import NamedTuple

import numpy as np

from bellmesh.agents.contract import Choice, Estimate, Explorer, Legal, Needs, Task, Transition, ValueFunction, learner
from bellmesh.agents.functions.building import value_function
from bellmesh.agents.functions.features import FeatureOptions
from bellmesh.agents.functions.step_size import Stepping
from bellmesh.agents.functions.table import Table
from bellmesh.agents.learners import estimates
from bellmesh.agents.parts.exploring import Exploring
from bellmesh.agents.parts.selection import best_action, best_value
from bellmesh.agents.state import Scratch
from bellmesh.core.spaces import Encoded
from bellmesh.core.streams import Stream


@learner(needs=Needs(continuous_observations=True))
class QLearning(NamedTuple):
    """Learns the optimal action values, whatever policy it follows.

        Q(s, a) <- Q(s, a) + alpha (r + gamma max_b Q(s', b) - Q(s, a))

    The maximum is over the legal actions. With features there is no replay buffer and no target network, so the values
    can diverge, which is reported as an error.
    """

    q: ValueFunction
    """Q: a table of shape (S, A), or a function with A outputs."""
    explore: Explorer

    @classmethod
    def build(cls, task: Task, exploring: Exploring, stepping: Stepping, feature_options: FeatureOptions) -> QLearning:
        """`exploring` sets how it acts, `stepping` the step size, and `feature_options` the table or function."""
        q = value_function(task, feature_options, stepping, task.choices, exploring.optimism)
        return cls(q, exploring.rule(task, feature_options=feature_options))

    def act(self, lane: int, state: Encoded, legal: Legal, rng: Stream) -> Choice:
        return self.explore.choose(state, self.q.values[self.q.locate(lane, state)], legal, rng)

    def learn(self, lane: int, step: Transition, rng: Stream) -> None:
        self.q.note(step)
        row = self.q.locate(lane, step.state)
        future = best_value(self.q.values[self.q.locate(lane, step.next_state)], step.next_legal)
        self.q.update(row, step.action, step.target(future))
        self.explore.observe(step)

    def estimate(self, task: Task) -> Estimate:
        return estimates.estimate_from_q(self.q, task)


@learner
class DoubleQ(NamedTuple):
    """Q-learning without its upward bias under noise: one table picks the best action and the other values it.

    At each step a fair coin says which table is Q1, the one to be updated:

        Q1(s, a) <- Q1(s, a) + alpha (r + gamma Q2(s', argmax_b Q1(s', b)) - Q1(s, a))

    It explores on the mean of the two tables, as in the paper. Its result leaves a table out of that mean wherever the
    table has never been updated.
    """

    q: Table
    """Both tables, of shape (2 S, A). Rows 2s and 2s + 1 are their values of state s."""
    mean: Scratch
    """The two tables' mean in the state being acted in, of shape (A,)."""
    explore: Explorer

    @classmethod
    def build(cls, task: Task, exploring: Exploring, stepping: Stepping) -> DoubleQ:
        """`exploring` sets the behaviour policy, and `stepping` the step size."""
        states, actions = task.shape
        q = Table.of(task, stepping, (2 * states, actions), exploring.optimism)
        return cls(q, np.zeros(actions), exploring.rule(task))

    def act(self, lane: int, state: int, legal: Legal, rng: Stream) -> Choice:
        for action in range(len(legal)):
            self.mean[action] = (self.q.values[2 * state, action] + self.q.values[2 * state + 1, action]) / 2
        return self.explore.choose(state, self.mean, legal, rng)

    def learn(self, lane: int, step: Transition, rng: Stream) -> None:
        side = rng.below(2)
        chosen = best_action(self.q.values[2 * step.next_state + side], step.next_legal)
        future = self.q.values[2 * step.next_state + 1 - side, chosen]
        self.q.update(2 * step.state + side, step.action, step.target(future))
        self.explore.observe(step)

    def estimate(self, task: Task) -> Estimate:
        values, visits = (array.reshape(-1, 2, array.shape[1]) for array in (self.q.values, self.q.visits))
        mean = (values * (visits > 0)).sum(axis=1) / np.maximum(1, (visits > 0).sum(axis=1))
        return Estimate.greedy(mean, visits.sum(axis=1))
