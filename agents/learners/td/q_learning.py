"""Q-learning (Watkins, 1989) and double Q-learning (van Hasselt, 2010)."""

from typing import Any, NamedTuple

import numpy as np

from bellmesh.agents.contract import Estimate, Needs, Task, Transition, learner
from bellmesh.agents.functions.features import FeatureOptions
from bellmesh.agents.functions.linear import value_function
from bellmesh.agents.functions.table import Stepping, Table
from bellmesh.agents.learners import estimates
from bellmesh.agents.parts.exploring import Exploring
from bellmesh.agents.parts.selection import best_action, best_value
from bellmesh.agents.state import Scratch
from bellmesh.core.streams import Stream


@learner(needs=Needs(continuous_observations=True))
class QLearning(NamedTuple):
    """Learns the optimal action values, whatever policy it follows."""

    q: Any
    explore: Any

    @classmethod
    def build(
        cls, task: Task, exploring: Exploring, stepping: Stepping, feature_options: FeatureOptions
    ) -> "QLearning":
        q = value_function(task, feature_options, stepping, task.choices, exploring.optimism)
        return cls(q, exploring.rule(task, feature_options=feature_options))

    def act(self, lane: int, state: Any, legal: Any, rng: Stream) -> Any:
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
    """Q-learning without its upward bias under noise: one table picks the best action and the other values it."""

    q: Table
    """Rows 2s and 2s + 1 are the two tables' values of state s."""
    mean: Scratch
    explore: Any

    @classmethod
    def build(cls, task: Task, exploring: Exploring, stepping: Stepping) -> "DoubleQ":
        states, actions = task.shape
        q = Table.of(task, stepping, (2 * states, actions), exploring.optimism)
        return cls(q, np.zeros(actions), exploring.rule(task))

    def act(self, lane: int, state: int, legal: Any, rng: Stream) -> Any:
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
