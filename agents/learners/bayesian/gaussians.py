"""Normal beliefs about values that are learned from temporal differences."""

import math
from typing import NamedTuple

import numpy as np

from bellmesh.agents.contract import Task, Transition
from bellmesh.agents.functions.table import Stepping, Table
from bellmesh.agents.parts.budget import RewardRange
from bellmesh.agents.state import part
from bellmesh.core.arrays import Floats
from bellmesh.core.jit.kernels import kernel


@part
class Gaussians(NamedTuple):
    """A belief's variance is its targets' scatter over their effective number, plus the doubt that they inherited.

    Passing doubt back along with value (O'Donoghue and others, 2018) keeps it from growing sure of targets that were
    themselves guesses. With step sizes of 1 / n and no future, it is the posterior of a normal mean.
    """

    mean: Table
    scatter: Table
    inherited: Table
    rewards: RewardRange
    horizon: float

    @classmethod
    def of(cls, task: Task, stepping: Stepping, columns: int) -> "Gaussians":
        tables = (Table.of(task, stepping, (task.shape[0], columns)) for _ in range(3))
        return cls(*tables, RewardRange.empty(), 1 / max(0.01, 1 - task.objective.discount))  # type: ignore[call-arg,arg-type]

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

    def update(self, step: Transition, column: int, best: int, hopeful: int) -> None:
        """Take the mean from the next state's `best` column, and the doubt from its most `hopeful`."""
        self.rewards.note(step.reward)
        ahead = step.discount
        goal = step.reward + ahead * self.mean.values[step.next_state, best]
        error = goal - self.mean.values[step.state, column]
        self.inherited.update(step.state, column, ahead**2 * self.variance(step.next_state, hopeful))
        self.mean.update(step.state, column, goal)
        self.scatter.update(step.state, column, error * (goal - self.mean.values[step.state, column]))

    def deviations(self) -> Floats:
        found = np.empty(self.mean.values.shape)
        _deviations(self, found)
        return found


@kernel
def _deviations(beliefs: Gaussians, found: Floats) -> None:
    for state in range(len(found)):
        for column in range(found.shape[1]):
            found[state, column] = math.sqrt(max(0.0, beliefs.variance(state, column)))
