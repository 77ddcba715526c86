"""Independent normal posteriors over values, learned from temporal differences."""

import math
from typing import NamedTuple

import numpy as np

from bellmesh.agents.contract import Task, Transition
from bellmesh.agents.functions.step_size import Stepping
from bellmesh.agents.functions.table import Table
from bellmesh.agents.parts.reward_range import RewardRange
from bellmesh.agents.state import part
from bellmesh.core.arrays import Floats
from bellmesh.core.jit.kernels import kernel


@part
class NormalValues(NamedTuple):
    """A normal posterior N(m, Var) for each entry of a table of values.

    With y = r + gamma m(s', best), n the entry's visits, and `range` that of the rewards seen and 0:

        m   <- m + alpha (y - m)
        d   <- d + alpha ((y - old m) (y - new m) - d)
        u   <- u + alpha (gamma^2 Var(s', optimistic) - u)
        Var =  (d + range^2 / n) / n_eff + u

    d is the variance of the targets, and n_eff the effective number of them that m averages. u is the uncertainty that
    the targets inherit from the next state, as in the uncertainty Bellman equation (O'Donoghue and others, 2018). It
    keeps an entry from growing sure of targets that were themselves guesses. With step sizes of 1 / n and no future,
    this is the posterior of a normal mean.
    """

    mean: Table
    """m, of shape (S, columns). So are the other tables."""
    scatter: Table
    """d."""
    inherited: Table
    """u."""
    rewards: RewardRange
    horizon: float
    """The effective horizon, at most 100. An unvisited entry's standard deviation is this times `range`."""

    @classmethod
    def of(cls, task: Task, stepping: Stepping, columns: int) -> NormalValues:
        mean, scatter, inherited = (Table.of(task, stepping, (task.shape[0], columns)) for _ in range(3))
        return cls(mean, scatter, inherited, RewardRange.empty(), 1 / max(0.01, 1 - task.objective.discount))

    def variance(self, state: int, column: int) -> float:
        visits, size = self.mean.visits[state, column], self.rewards.size()
        if visits == 0:
            return (size * self.horizon) ** 2
        # Step sizes of h / (h + n - 1) leave an average of about n (2h - 1) / h^2 targets.
        step = self.mean.step_size.at(visits * self.mean.workers)
        share = step / (2 - min(1.0, 1 / (step * visits)))
        return float(
            (self.scatter.values[state, column] + size**2 / visits) * share + self.inherited.values[state, column]
        )

    def update(self, step: Transition, column: int, best: int, optimistic: int) -> None:
        """Learn a step for `column`, with the next state's mean from `best` and its variance from `optimistic`."""
        self.rewards.note(step.reward)
        target = step.reward + step.discount * self.mean.values[step.next_state, best]
        error = target - self.mean.values[step.state, column]
        self.inherited.update(step.state, column, step.discount**2 * self.variance(step.next_state, optimistic))
        self.mean.update(step.state, column, target)
        self.scatter.update(step.state, column, error * (target - self.mean.values[step.state, column]))

    def deviations(self) -> Floats:
        """The standard deviation of every entry."""
        found = np.empty(self.mean.values.shape)
        _deviations(self, found)
        return found


@kernel
def _deviations(beliefs: NormalValues, found: Floats) -> None:
    for state in range(len(found)):
        for column in range(found.shape[1]):
            found[state, column] = math.sqrt(max(0.0, beliefs.variance(state, column)))
