"""Step sizes: the `Stepping` options, and the schedules that they give a table and a function of features."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bellmesh.agents.contract import Code, Task
from bellmesh.agents.functions.scaling import CALIBRATION_STEPS
from bellmesh.agents.state import Derived, Summed, part
from bellmesh.core.errors import Divergence
from bellmesh.core.jit.kernels import kernel
from bellmesh.core.options import in_range

_FUNCTION_STEP_SIZE = 0.3
_FUNCTION_HALVING = 50_000.0
_DIVERGED = (
    "the values diverged. The likely cause is too large a step_size; or learning off-policy, as q-learning does, with "
    "features that generalise widely; or a discount of 1 where episodes need not end."
)


@dataclass(frozen=True)
class Stepping:
    """The options that set the step size, alpha. A learner takes them by having a parameter of this type in `build`.

    By default alpha falls as experience grows. With h for `step_halving` and one worker:

        table:     alpha = h / (h + n - 1)          at an entry's n-th visit
        function:  alpha = 0.3 / sqrt(1 + 3 t / h)  after t steps
    """

    step_size: float | None = None
    """A constant alpha, in place of the falling one. A table's is at most 1."""
    step_halving: float | None = None
    """The h above: alpha halves after this many visits, or steps. By default it is min(100, 1 / (1 - discount)) for a
    table, where 1 gives the sample mean, and 50,000 for a function.
    """

    memory: float | None = None
    """For a world that changes: a table's alpha stays at or above 1 / memory, so that an entry rests on about this many
    recent visits. A function's alpha does not fall at all.
    """

    def halving(self, task: Task) -> float:
        """Return a table's h: `step_halving`, or its default for the task's discount."""
        halving = 1 / max(0.01, 1 - task.objective.discount) if self.step_halving is None else float(self.step_halving)
        in_range("step_halving", halving, 1)
        return halving

    def schedule(self, task: Task) -> TableStepSize:
        """Check the options, and return the step sizes of a table."""
        if self.step_size is not None:
            in_range("step_size", self.step_size, 1e-12, 1)
            return TableStepSize(0.0, 1.0, float(self.step_size))
        halving = self.halving(task)
        if self.memory is not None:
            in_range("memory", self.memory, 1)
        return TableStepSize(halving * task.workers, (halving - 1) * task.workers, 1 / (self.memory or np.inf))


@kernel
class TableStepSize(NamedTuple):
    """The step size of a table's entry, as a function of its visits: max(floor, scale / (offset + visits)).

    With W workers, scale = h W and offset = (h - 1) W, since `Table` counts each visit W times. A constant step size is
    a `floor` with a `scale` of 0.
    """

    scale: float
    offset: float
    floor: float

    def at(self, visits: float) -> float:
        """Return the step size of the visit that brings an entry's count to `visits`."""
        return max(self.floor, self.scale / (self.offset + visits))

    def over(self, before: float, visits: float, stride: float) -> tuple[float, float]:
        """Return sum(alpha) and 1 - prod(1 - alpha) over a run of visits.

        The second is the share of the old value that they replace.

        The count starts at `before`, and each visit adds `stride`. Neighbouring visits are lumped together while their
        step sizes differ by under a tenth.
        """
        total, remaining, done = 0.0, 1.0, 0.0
        while done < visits:
            lump = min(visits - done, max(1.0, np.floor(0.1 * (self.offset + before) / stride + 0.1 * done)))
            size = self.at(before + stride * (done + (lump + 1) / 2))
            total += lump * size
            remaining *= (1 - size) ** int(lump)
            done += lump
        return total, 1 - remaining


@part
class FunctionStepSize(NamedTuple):
    """The step size of a function of features, with the reward statistics that scale its outputs and detect divergence.

        alpha = step_size / sqrt(1 + decay_rate * t)  after t steps

    Alpha is the share of its error by which an output moves, whatever the length of the feature vector.
    """

    rewards: Summed
    """Shape (2,): the number of rewards seen, which is t, and the sum of their squares."""
    unit: Derived
    """Shape (1,): the size of a typical value, which multiplies a network's outputs. It is 0 until `settle` has
    estimated it, and nothing is learned until then. A linear function's is always 1.
    """
    step_size: float
    decay_rate: float
    horizon: float
    """The effective horizon, 1 / (1 - discount), up to 10,000. Infinity turns off the test for divergence."""
    initial: float
    """The value with which every output starts."""

    @classmethod
    def of(cls, task: Task, stepping: Stepping, kind: str | Code, initial: float = 0.0) -> FunctionStepSize:
        """Build the step size for outputs that are values. `kind` is the kind of features."""
        step_size = _FUNCTION_STEP_SIZE if stepping.step_size is None else stepping.step_size
        in_range("step_size", step_size, 1e-12, 1e6)
        in_range("step_halving", halving := stepping.step_halving or _FUNCTION_HALVING, 1)
        decay_rate = 0.0 if stepping.step_size or stepping.memory else 3 / halving / task.workers
        horizon = 1 / max(1e-4, 1 - task.objective.discount)
        return cls(
            np.zeros(2), np.array([float(kind != "network")]), float(step_size), decay_rate, horizon, float(initial)
        )

    @classmethod
    def fixed(cls, task: Task, step_size: float = 1.0) -> FunctionStepSize:
        """Build the step size for outputs of a fixed scale, about 1, that are not values. It still falls over time."""
        return cls(np.zeros(2), np.ones(1), float(step_size), 3 / _FUNCTION_HALVING / task.workers, np.inf, 0.0)

    def note(self, reward: float) -> None:
        """Count a step and its reward."""
        self.rewards[0] += 1
        self.rewards[1] += reward * reward

    def step(self, target: float) -> float:
        """Return alpha, or raise `Divergence` if |target| > 10 horizon sqrt(sum of squared rewards + initial^2)."""
        if not target * target <= (10 * self.horizon) ** 2 * (self.rewards[1] + self.initial**2 + 1e-30):
            raise Divergence(_DIVERGED)
        return self.step_size / math.sqrt(1 + self.decay_rate * self.rewards[0])

    def settle(self) -> None:
        """Once enough rewards are seen, fix `unit` at their root mean square times sqrt(min(horizon, 100))."""
        count, squares = self.rewards
        if self.unit[0] == 0 and count >= CALIBRATION_STEPS and squares > 0:
            self.unit[0] = math.sqrt(squares / count) * min(self.horizon, 100) ** 0.5
