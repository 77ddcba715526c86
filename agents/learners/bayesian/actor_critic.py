"""Bayesian actor-critic (Ghavamzadeh and Engel, 2007)."""

import dataclasses
from typing import NamedTuple

import numpy as np

from bellmesh.agents.contract import Choice, Estimate, Explorer, Legal, Needs, Task, Transition, Uncertainty, learner
from bellmesh.agents.functions.step_size import Stepping
from bellmesh.agents.learners.bayesian import credible
from bellmesh.agents.learners.bayesian.normal_values import NormalValues
from bellmesh.agents.parts.exploring import Exploring
from bellmesh.agents.state import Derived, Summed
from bellmesh.core.arrays import Floats
from bellmesh.core.options import in_range
from bellmesh.core.streams import Stream

_LOWEST_PREFERENCE = -12.0
_RETAINED = 0.8


@learner(needs=Needs(longest_round=2**16))
class BayesianActorCritic(NamedTuple):
    """Keeps a normal posterior over the gradient of a softmax policy, and follows it as far as it is sure.

    The advantages are a Gaussian process in the policy's score function, observed through the critic's TD errors delta.
    For a softmax over a table, that is a normal posterior for each pair's advantage, and the gradient is linear in
    those. With n the pair's count of errors, theta the preferences and pi their softmax, after each round:

        E[Adv(s, a)] =  sum delta / (n + 1)
        g(s, a)      =  Adv(s, a) - sum_b pi(b | s) Adv(s, b)
        theta(s, a)  <- theta(s, a) + step clip(E[g] / sd[g], -1, 1)

    The paper has a GPTD critic with a Fisher kernel, and follows the posterior mean of the plain gradient. Here the
    critic is a table, and g is the natural gradient, over its standard deviation. The sums of errors are multiplied by
    0.8 after each round, since the policy has changed. No preference falls more than 12 below the best, and a share of
    the actions, 0.3 at first, is random, so that every action goes on being tried.
    """

    critic: NormalValues
    """The posteriors of the states' values, in tables of shape (S, 1)."""
    preferences: Derived
    """theta, of shape (S, A)."""
    errors: Summed
    """The count, the sum and the sum of squares of each pair's TD errors, of shape (S, A, 3)."""
    tries: Summed
    """Each pair's visits, which do not fade, of shape (S, A)."""
    explore: Explorer
    step: float

    @classmethod
    def build(cls, task: Task, stepping: Stepping, step: float = 0.5) -> BayesianActorCritic:
        """`stepping` sets the critic's step size. `step` is the most that a preference moves in a round."""
        in_range("step", step, 0)
        rule = Exploring(temperature=1.0, epsilon=0.3, decay=100).rule(task)
        arrays = np.zeros(task.shape), np.zeros((*task.shape, 3)), np.zeros(task.shape)
        return cls(NormalValues.of(task, stepping, 1), *arrays, rule, float(step))

    def act(self, lane: int, state: int, legal: Legal, rng: Stream) -> Choice:
        return self.explore.choose(state, self.preferences[state], legal, rng)

    def learn(self, lane: int, step: Transition, rng: Stream) -> None:
        values = self.critic.mean.values
        error = step.target(values[step.next_state, 0]) - values[step.state, 0]
        if not step.imposed:
            self.critic.update(step, 0, 0, 0)
        sums = self.errors[step.state, step.action]
        sums[0], sums[1], sums[2] = sums[0] + 1, sums[1] + error, sums[2] + error * error
        self.tries[step.state, step.action] += 1
        self.explore.observe(step)

    def settle(self) -> None:
        """Update the preferences after a round."""
        mean, variance = self.advantages()
        mean, variance = _centred(self.policy(), mean, variance)
        moved = self.preferences + self.step * np.clip(mean / np.sqrt(variance + 1e-300), -1, 1) * (self.tries > 0)
        best = np.where(self.tries > 0, moved, _LOWEST_PREFERENCE).max(axis=1, keepdims=True)
        self.preferences[:] = np.where(self.tries > 0, np.maximum(_LOWEST_PREFERENCE, moved - best), 0.0)
        self.errors[:] *= _RETAINED

    def policy(self) -> Floats:
        """pi, over the actions that have been tried."""
        odds: Floats = np.exp(self.preferences) * (self.tries > 0)
        odds /= np.maximum(1e-300, odds.sum(axis=1, keepdims=True))
        return odds

    def advantages(self) -> tuple[Floats, Floats]:
        """The advantages' means and variances. The prior is one error of 0, as noisy as the others in its state."""
        count, total, squares = np.moveaxis(self.errors, 2, 0)
        usual = squares.sum(axis=1, keepdims=True) / np.maximum(1e-300, count.sum(axis=1, keepdims=True))
        mean = total / (count + 1)
        return mean, (usual + np.maximum(0, squares - mean * total)) / (count + 1) ** 2

    def gradient(self) -> tuple[Floats, Floats]:
        """The mean and standard deviation of the gradient by each preference, with states weighted as visited."""
        policy, count = self.policy(), self.errors[:, :, 0]
        mean, variance = _centred(policy, *self.advantages())
        weight = policy * count.sum(axis=1, keepdims=True) / max(1e-300, count.sum())
        return weight * mean, weight * np.sqrt(variance)

    def estimate(self, task: Task) -> Estimate:
        critic, found = self.critic.mean, Estimate.greedy(self.preferences, self.tries)
        q = np.where(self.tries > 0, critic.values + self.advantages()[0], np.nan)
        greedy_values = np.asarray(Estimate.greedy(q, self.tries).values)
        values = np.where(critic.visits[:, 0] > 0, critic.values[:, 0], greedy_values)
        by_pair = dict(zip(("gradient", "gradient_sd"), self.gradient(), strict=True))
        return dataclasses.replace(found, values=values, q=q, details=by_pair)

    def uncertainty(self, task: Task) -> Uncertainty:
        mean, variance = self.advantages()
        chances = credible.from_gaussians(mean, np.sqrt(variance), self.tries > 0, task.seed).probability_best
        values, margin = np.asarray(self.estimate(task).values), credible.Z_95 * self.critic.deviations()[:, 0]
        return Uncertainty(values - margin, values + margin, chances)


def _centred(policy: Floats, mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
    """The mean and variance of X(a) - sum_b pi(b) X(b) in each state, for independent normal X."""
    spread = variance * (1 - 2 * policy) + (policy**2 * variance).sum(axis=1, keepdims=True)
    return mean - (policy * mean).sum(axis=1, keepdims=True), np.maximum(0, spread)
