"""The model that a log estimates, and how uncertain it leaves the value of any policy.

Given a policy's values v, the Dirichlet posterior over a pair's logged outcomes matters only through the mean of y =
reward + discount * v(next state). That mean is taken as normal, with each reward kept together with its next state. So
a draw from the posterior is the estimated model with normal noise added to its rewards. This is a first-order
approximation, since v is held fixed.

Shapes use S for the log's states, K for the estimated model's pairs, and D for the distinct logged outcomes.
"""

import dataclasses
from dataclasses import dataclass

import numpy as np

from bellmesh.agents.planning import planner
from bellmesh.agents.planning.problem import Problem
from bellmesh.core.arrays import Floats, Ints, sums
from bellmesh.core.objective import Objective
from bellmesh.envs.files.log_csv import Log, compact
from bellmesh.envs.models.mdp import MDP
from bellmesh.envs.tables.model import Model

# A pair's variance is shrunk toward the log's pooled variance, which counts as this many steps.
_PRIOR_STEPS = 2.0
# Without a discount, a loop in a thin log could trap the estimate for ever. So each logged pair gets this
# pseudo-count of a move to the extra state.
_LEAK = 0.01


@dataclass(frozen=True)
class Evidence:
    """The maximum-likelihood model of a log, and the sums from which its standard errors follow.

    The model has one extra state, S, whose only pair behaves like a row of the log taken at random. A pair that the log
    lacks pays the log's mean reward and leads there.
    """

    model: Model
    objective: Objective
    visits: Floats
    """Shape (K,). How many logged steps took each pair."""
    pair: Ints
    """Shape (D,), as are the next four. The pair of each distinct outcome."""
    target: Ints
    """Its next state, or S + 1 if it ends the episode."""
    times: Floats
    """How many steps had it."""
    paid: Floats
    """The sum of their rewards."""
    squares: Floats
    """The sum of their squared rewards."""
    least_reward: float
    greatest_reward: float

    @classmethod
    def of(cls, log: Log, objective: Objective, wanted: Ints, actions: int) -> Evidence:
        """Estimate the model. It has the logged pairs and those `wanted`, given as `state * actions + action`."""
        states = log.states.size
        pairs = log.state.astype(np.int64) * actions + log.action
        keys = pairs * (states + 2) + np.where(log.terminal, states + 1, log.next_state)
        outcome, count = compact(keys, states * actions * (states + 2))
        distinct = np.empty(count, np.int64)
        distinct[outcome] = keys
        times, paid, squares = (sums(outcome, weights, count) for weights in (None, log.reward, log.reward**2))
        key, target = np.divmod(distinct, states + 2)
        every = np.union1d(key, np.append(wanted, states * actions))
        pair = np.searchsorted(every, key)
        visits, mean = sums(pair, times, len(every)), paid.sum() / times.sum()
        reward = np.divide(np.bincount(pair, paid, len(every)), visits, out=np.full(len(every), mean), where=visits > 0)
        leak = np.where(visits[:-1] > 0, _LEAK * (objective.kind != "discounted"), 1.0)
        anywhere = np.bincount(target, times, states + 2)
        owner = np.concatenate([pair, np.arange(len(leak)), np.full(states + 2, len(leak))])
        after = np.concatenate([target, np.full(len(leak), states), np.arange(states + 2)])
        weight = np.concatenate([times, leak, anywhere])
        owner, after, weight = (array[weight > 0] for array in (owner, after, weight))
        model = MDP.from_transitions(
            *(
                every[owner] // actions,
                every[owner] % actions,
                after % (states + 1),
                weight / np.bincount(owner, weight)[owner],
            ),
            reward[owner],
            terminal=after > states,
            states=states + 1,
            actions=actions,
            name=log.name,
            start=np.bincount(log.starts, minlength=states + 1) / len(log.starts),
        )
        return cls(
            model=model,
            objective=objective,
            visits=visits,
            pair=pair,
            target=target,
            times=times,
            paid=paid,
            squares=squares,
            least_reward=float(log.reward.min()),
            greatest_reward=float(log.reward.max()),
        )

    def standard_errors(self, values: Floats) -> Floats:
        """Shape (K,). The posterior standard deviation of each pair's mean y, given `values` of shape (S + 1,).

        For a pair with n visits, whose y have the sum of squared deviations SS, its square is:

            (SS + 2 * pooled) / (n - 1 + 2) / n,    where pooled = sum SS / sum (n - 1) over the logged pairs

        If no pair was logged twice, `pooled` is the squared range of the rewards. A pair that the log lacks gets 0.
        """
        ahead = self.objective.discount * np.append(values, 0.0)[self.target]
        count = np.maximum(1, self.visits)
        ahead -= (np.bincount(self.pair, self.paid + self.times * ahead, len(count)) / count)[self.pair]
        scatter = np.maximum(
            0, np.bincount(self.pair, self.squares + 2 * ahead * self.paid + self.times * ahead**2, len(count))
        )
        freedom = np.maximum(0, self.visits - 1)
        pooled = scatter.sum() / freedom.sum() if freedom.any() else (self.greatest_reward - self.least_reward) ** 2
        variance = (scatter + _PRIOR_STEPS * pooled) / (freedom + _PRIOR_STEPS) / count
        return np.where(self.visits > 0, np.sqrt(variance), 0.0)

    def following(self, weights: Floats) -> RewardProcess:
        """The estimated model under the policy that takes each pair with the probability in `weights`."""
        return RewardProcess(self, weights, self.mixed(weights))

    def mixed(self, weights: Floats) -> Model:
        """The model in which each state has one action, the mixture of its pairs."""
        problem, states = Problem.of(self.model).following(weights), self.model.states.size
        ends = problem.next_state == states
        return dataclasses.replace(
            self.model,
            first_pair=np.arange(states + 1),
            action=np.zeros(states, np.int32),
            reward=problem.reward,
            first_outcome=problem.first_outcome,
            next_state=np.where(ends, 0, problem.next_state),
            probability=problem.probability,
            terminal=ends if ends.any() else None,
            outcome_reward=None,
        )


@dataclass(frozen=True)
class RewardProcess:
    """The Markov reward process of a policy on the estimated model. Its values are linear in the rewards."""

    evidence: Evidence
    weights: Floats
    """Shape (K,). The policy's probability of each pair."""
    model: Model

    def evaluate(self, rewards: Floats, share: float = 1e-7) -> planner.Plan:
        """The policy's values if the pairs paid `rewards`, to within `share` of any state's largest expected reward."""
        own = sums(self.evidence.model.pair_state, self.weights * rewards, self.model.states.size)
        tolerance = share * float(np.abs(own).max()) + 1e-290
        return planner.plan(dataclasses.replace(self.model, reward=own), self.evidence.objective, tolerance=tolerance)

    def q_values(self) -> Floats:
        """Shape (K,). The value of taking each pair once and then following the policy."""
        model = self.evidence.model
        return Problem.of(model).q_values(
            np.append(self.evaluate(model.reward).values, 0.0), self.evidence.objective.discount
        )
