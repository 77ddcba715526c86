"""Bayesian Q-learning (Dearden, Friedman and Russell, 1998)."""

import math
from typing import Any, Literal, NamedTuple

import numpy as np

from bellmesh.agents.contract import Estimate, Needs, Task, Transition, Uncertainty, learner
from bellmesh.agents.functions.table import Stepping
from bellmesh.agents.learners.bayesian import credible
from bellmesh.agents.learners.bayesian.gaussians import Gaussians
from bellmesh.agents.parts.exploring import Exploring
from bellmesh.agents.parts.selection import best_action
from bellmesh.agents.state import Scratch
from bellmesh.core.jit.kernels import kernel
from bellmesh.core.streams import Stream


@learner(needs=Needs(longest_round=2**22))
class BayesianQ(NamedTuple):
    """Keeps a normal belief about each action value, and acts on a draw or on the value of perfect information."""

    q: Gaussians
    scores: Scratch
    explore: Any
    draws: bool

    @classmethod
    def build(
        cls, task: Task, stepping: Stepping, choose: Literal["thompson", "information"] = "thompson"
    ) -> "BayesianQ":
        rule = Exploring(epsilon=0.0).rule(task)
        return cls(Gaussians.of(task, stepping, task.choices), np.zeros(task.choices), rule, choose == "thompson")

    def act(self, lane: int, state: int, legal: Any, rng: Stream) -> tuple[int, float]:
        mean = self.q.mean.values[state]
        best, second, common = best_action(mean, legal), -np.inf, np.inf
        for action in range(len(legal)):
            # Doubt that all the actions inherit alike has no bearing on which is best.
            common = min(common, self.q.inherited.values[state, action] if legal[action] else np.inf)
            second = max(second, mean[action] if legal[action] and action != best else -np.inf)
        for action in range(len(legal)):
            deviation = math.sqrt(max(1e-300, self.q.variance(state, action) - common))
            lead = abs(mean[action] - (second if action == best else mean[best]))
            self.scores[action] = mean[action] + deviation * (rng.normal() if self.draws else _gain(lead / deviation))
        action, chance = self.explore.choose(state, self.scores, legal, rng)
        return action, math.nan if self.draws else chance

    def learn(self, lane: int, step: Transition, rng: Stream) -> None:
        mean = self.q.mean.values[step.next_state]
        for action in range(len(step.next_legal)):
            self.scores[action] = mean[action] + math.sqrt(max(0.0, self.q.variance(step.next_state, action)))
        self.q.update(step, step.action, best_action(mean, step.next_legal), best_action(self.scores, step.next_legal))

    def estimate(self, task: Task) -> Estimate:
        return Estimate.greedy(self.q.mean.values, self.q.mean.visits)

    def uncertainty(self, task: Task) -> Uncertainty:
        return credible.from_gaussians(self.q.mean.values, self.q.deviations(), self.q.mean.visits > 0, task.seed)


@kernel
def _gain(lead: float) -> float:
    """The mean amount by which a standard normal number passes `lead`: what learning the truth would be worth."""
    return (
        0.0
        if lead > 8
        else math.exp(-lead * lead / 2) / math.sqrt(2 * math.pi) - lead * math.erfc(lead / math.sqrt(2)) / 2
    )
