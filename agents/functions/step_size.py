"""What all functions of features share: how they are asked, how fast they learn, and when they have diverged."""

import math
from typing import Any, NamedTuple

import numpy as np

from bellmesh.agents.contract import FREQUENT_MERGES, Task, Traits, Transition
from bellmesh.agents.functions.bases import OneHot
from bellmesh.agents.functions.scaling import CALIBRATION_STEPS
from bellmesh.agents.functions.table import Stepping
from bellmesh.agents.state import Derived, Summed, part
from bellmesh.core.errors import Divergence
from bellmesh.core.options import in_range

_STEP_SIZE = 0.3
_HALVING = 50_000.0
_DIVERGED = (
    "the values diverged. The likely cause is too large a step_size; or learning off-policy, as q-learning does, with "
    "features that generalise widely; or a discount of 1 where episodes need not end."
)


@part
class FunctionStepSize(NamedTuple):
    """What is known of the rewards, and so how far to move, what a value of 1 should mean, and what is absurd."""

    rewards: Summed
    """Their count, and the sum of their squares."""
    unit: Derived
    """The size of a typical value, or 0 until that is known."""
    step_size: float
    slowing: float
    horizon: float
    initial: float

    @classmethod
    def of(cls, task: Task, stepping: Stepping, kind: Any, initial: float = 0.0) -> "FunctionStepSize":
        step_size = _STEP_SIZE if stepping.step_size is None else stepping.step_size
        in_range("step_size", step_size, 1e-12, 1e6)
        in_range("step_halving", halving := stepping.step_halving or _HALVING, 1)
        slowing = 0.0 if stepping.step_size or stepping.memory else 3 / halving / task.workers
        horizon = 1 / max(1e-4, 1 - task.objective.discount)
        return cls(
            np.zeros(2), np.array([float(kind != "network")]), float(step_size), slowing, horizon, float(initial)
        )

    @classmethod
    def fixed(cls, task: Task, step_size: float = 1.0) -> "FunctionStepSize":
        """For outputs that are not values, and are about 1 in size."""
        return cls(np.zeros(2), np.ones(1), float(step_size), 3 / _HALVING / task.workers, np.inf, 0.0)

    def note(self, reward: float) -> None:
        self.rewards[0] += 1
        self.rewards[1] += reward * reward

    def step(self, target: float) -> float:
        """The share of its error by which an output should move."""
        if not target * target <= (10 * self.horizon) ** 2 * (self.rewards[1] + self.initial**2 + 1e-30):
            raise Divergence(_DIVERGED)
        return self.step_size / math.sqrt(1 + self.slowing * self.rewards[0])

    def settle(self) -> None:
        count, squares = self.rewards
        if self.unit[0] == 0 and count >= CALIBRATION_STEPS and squares > 0:
            self.unit[0] = math.sqrt(squares / count) * min(self.horizon, 100) ** 0.5


class Approximates:
    """What the two kinds of function share. Each has `evaluate(row, weights)` and `nudge(row, column, change)`."""

    def locate(self: Any, lane: int, observation: Any) -> int:
        row = self.features.row(lane, observation)
        self.evaluate(row, self.weights)
        return row  # type: ignore[no-any-return]

    def recall(self: Any, lane: int, observation: Any) -> int:
        row = self.features.spare_row(lane, observation)
        self.evaluate(row, self.weights)
        return row  # type: ignore[no-any-return]

    def traits(self: Any, task: Task) -> Traits:
        tabular = isinstance(self.features.basis, OneHot)
        return Traits(tabular, longest_round=FREQUENT_MERGES if task.workers > 1 else 2**20)

    def note(self: Any, step: Transition) -> None:
        self.features.scaler.note(step.state)
        self.step_size.note(step.reward)

    def unfamiliarity(self: Any, row: int, column: int) -> float:
        """A pseudo-count's 1 / sqrt(visits), which this visit then lowers."""
        short = min(1.0, max(0.0, 1 - self.values[row, column]))
        self.update(row, column, self.values[row, column] + short**3)
        return float(short)

    def update(self: Any, row: int, column: int, target: float) -> None:
        if self.features.scaler.is_ready() and self.step_size.unit[0] > 0:
            self.nudge(row, column, self.step_size.step(target) * (target - self.values[row, column]))
