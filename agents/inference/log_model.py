"""What a log says about any policy's value.

Given a policy's values, the Dirichlet posterior over a pair's logged outcomes matters only through the mean of
reward plus next value. That mean is taken as normal, with its rewards and next states kept together, so a draw from
the posterior is the estimated model with its rewards disturbed.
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
from bellmesh.envs.models.model import Model

# A pair's noise is guessed to be as large as is usual in the log, and that guess is worth this many steps.
_NOISE_STRENGTH = 2.0
# Without a discount, a loop in a thin log could trap the estimate for ever. Each pair gets this weight of a way out.
_LEAK = 0.01


@dataclass(frozen=True)
class Evidence:
    """A pair that the log lacks goes to an extra last state, which behaves like a row of the log taken at random."""

    model: Model
    objective: Objective
    visits: Floats
    pair: Ints
    target: Ints
    times: Floats
    paid: Floats
    squares: Floats
    """These five are by distinct outcome. A target past the last state is the end."""
    least: float
    most: float

    @classmethod
    def of(cls, log: Log, objective: Objective, wanted: Ints, actions: int) -> "Evidence":
        """`wanted` lists other pairs to have, as `state * actions + action`."""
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
            model,
            objective,
            visits,
            pair,
            target,
            times,
            paid,
            squares,
            float(log.reward.min()),
            float(log.reward.max()),
        )

    def doubt(self, values: Floats) -> Floats:
        """The posterior standard deviation of each pair's reward plus next value. It is 0 for a pair not seen."""
        ahead = self.objective.discount * np.append(values, 0.0)[self.target]
        count = np.maximum(1, self.visits)
        ahead -= (np.bincount(self.pair, self.paid + self.times * ahead, len(count)) / count)[self.pair]
        scatter = np.maximum(
            0, np.bincount(self.pair, self.squares + 2 * ahead * self.paid + self.times * ahead**2, len(count))
        )
        freedom = np.maximum(0, self.visits - 1)
        usual = scatter.sum() / freedom.sum() if freedom.any() else (self.most - self.least) ** 2
        variance = (scatter + _NOISE_STRENGTH * usual) / (freedom + _NOISE_STRENGTH) / count
        return np.where(self.visits > 0, np.sqrt(variance), 0.0)

    def following(self, weights: Floats) -> "LogChain":
        return LogChain(self, weights, self.mixed(weights))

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
class LogChain:
    """A policy on the estimated model. Its values are linear in the rewards."""

    evidence: Evidence
    weights: Floats
    model: Model

    def worth(self, rewards: Floats, share: float = 1e-7) -> planner.Plan:
        """With these rewards for the pairs, to within a `share` of the largest."""
        own = sums(self.evidence.model.pair_state, self.weights * rewards, self.model.states.size)
        tolerance = share * float(np.abs(own).max()) + 1e-290
        return planner.plan(dataclasses.replace(self.model, reward=own), self.evidence.objective, tolerance=tolerance)

    def q_values(self) -> Floats:
        model = self.evidence.model
        return Problem.of(model).q_values(
            np.append(self.worth(model.reward).values, 0.0), self.evidence.objective.discount
        )
