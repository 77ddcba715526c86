"""Bayesian Q-learning (Dearden, Friedman and Russell, 1998)."""

import math
from typing import Literal, NamedTuple

import numpy as np

from bellmesh.agents.contract import Estimate, Explorer, Legal, Needs, Task, Transition, Uncertainty, learner
from bellmesh.agents.functions.step_size import Stepping
from bellmesh.agents.learners.bayesian import credible
from bellmesh.agents.learners.bayesian.normal_values import NormalValues
from bellmesh.agents.parts.exploring import Exploring
from bellmesh.agents.parts.selection import best_action
from bellmesh.agents.state import Scratch
from bellmesh.core.jit.kernels import kernel
from bellmesh.core.streams import Stream


@learner(needs=Needs(longest_round=2**22))
class BayesianQ(NamedTuple):
    """Keeps a normal belief about each action value, and acts on a draw or on the value of perfect information.

    `NormalValues` has the update of the posterior N(m, Var), with the greedy action of s' as `best`, and that with the
    greatest m + sqrt(Var) as `optimistic`. It takes the action with the highest score:

        thompson:     m(s, a) + sd z,    z drawn from N(0, 1)
        information:  m(s, a) + sd E[max(0, z - gap / sd)]

    `gap` is the distance from m(s, a) to the best mean of the other actions. sd^2 is Var(s, a), less the inherited
    variance that all the actions share.

    The paper keeps a Normal-Gamma posterior over each return, updated by moments or mixtures. Its moment update grows
    sure too soon, which the inherited variance is here to prevent.
    """

    q: NormalValues
    """The posteriors, in tables of shape (S, A)."""
    scores: Scratch
    """Working space of shape (A,)."""
    explore: Explorer
    """A greedy rule, which breaks ties at random."""
    draws: bool
    """Whether it chooses by Thompson sampling."""

    @classmethod
    def build(
        cls, task: Task, stepping: Stepping, choose: Literal["thompson", "information"] = "thompson"
    ) -> BayesianQ:
        """`stepping` sets the step size. `choose` is Thompson sampling, or the myopic value of perfect information."""
        rule = Exploring(epsilon=0.0).rule(task)
        return cls(NormalValues.of(task, stepping, task.choices), np.zeros(task.choices), rule, choose == "thompson")

    def act(self, lane: int, state: int, legal: Legal, rng: Stream) -> tuple[int, float]:
        mean = self.q.mean.values[state]
        best, second, common = best_action(mean, legal), -np.inf, np.inf
        for action in range(len(legal)):
            # Uncertainty that all the actions inherit alike has no bearing on which is best.
            common = min(common, self.q.inherited.values[state, action] if legal[action] else np.inf)
            second = max(second, mean[action] if legal[action] and action != best else -np.inf)
        for action in range(len(legal)):
            deviation = math.sqrt(max(1e-300, self.q.variance(state, action) - common))
            gap = abs(mean[action] - (second if action == best else mean[best]))
            self.scores[action] = mean[action] + deviation * (
                rng.normal() if self.draws else _normal_loss(gap / deviation)
            )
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
def _normal_loss(gap: float) -> float:
    """E[max(0, z - gap)] for a standard normal z: the standard normal loss function."""
    return (
        0.0 if gap > 8 else math.exp(-gap * gap / 2) / math.sqrt(2 * math.pi) - gap * math.erfc(gap / math.sqrt(2)) / 2
    )
