"""Functions of the features that stand in for a `Table`: linear ones, and small networks."""

import json
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ...core.arrays import Floats, unsigned
from ...core.errors import Divergence, InputError
from ...core.options import in_range
from ...core.spaces import Space
from ...core.user_code import target_of
from ..learner import Task, Transition
from ..parts.table import Stepping, Table
from ..state import Averaged, Derived, Scratch, Summed, part
from .features import Features, Featuring
from .scaling import CALIBRATION_STEPS

_MOST_WEIGHTS = 2**26
_STEP_SIZES = {"linear": 0.3, "network": 0.05}
_HALVING = 50_000.0
_DIVERGED = (
    "the values diverged. The likely cause is too large a step_size; or learning off-policy, as q-learning does, with "
    "features that generalise widely; or a discount of 1 where episodes need not end."
)


def values_for(task: Task, featuring: Featuring, stepping: Stepping, columns: int, initial: float = 0.0) -> Any:
    """A table or a function with `columns` outputs for each observation."""
    if (kind := featuring.kind(task.observations)) == "table":
        return Table.of(task, stepping, (task.shape[0], columns), initial)
    features = featuring.build(task.observations, task.lanes)
    return function_of(features, columns, Pace.of(task, stepping, kind, initial), task.seed)


def from_recipe(recipe: Mapping[str, Any], code: Any, observations: Space, columns: int) -> Any:
    """A function that is only evaluated, to be loaded with stored weights."""
    featuring = Featuring(
        recipe["features"] or target_of(code), recipe["resolution"], recipe["tilings"], tuple(recipe["hidden"])
    )
    return function_of(
        featuring.build(observations, 1), columns, Pace(np.zeros(2), np.ones(1), 0.0, 0.0, np.inf, 0.0), 0
    )


def function_of(features: Features, columns: int, pace: "Pace", seed: int) -> Any:
    values, hidden = np.zeros((len(features.index), columns)), json.loads(features.recipe.tobytes())["hidden"]
    for units in hidden:
        in_range("hidden", units, 1, 4096)
    widths = np.array([features.size, *hidden, columns], np.int64)
    if (size := int(widths[:-1] @ widths[1:] + widths[2:].sum())) > _MOST_WEIGHTS:
        raise InputError(f"These features would need {size:,} weights; the limit is {_MOST_WEIGHTS:,}.")
    if not hidden:
        return Linear(features, pace, np.zeros(size), values)
    rng = np.random.default_rng([seed, columns])
    layers = [rng.normal(0, 2 / math.sqrt(widths[0]), widths[0] * widths[1])]
    for inputs, outputs in zip(widths[1:-1], widths[2:], strict=True):
        layers.append(rng.normal(0, 1 / math.sqrt(inputs), (inputs + 1) * outputs))
    layers[-1][:] = 0
    kept = np.zeros((len(values), widths[1:].sum()))
    return Network(features, pace, np.concatenate(layers), values, widths, kept, np.zeros(kept.shape[1]))


@part
class Pace(NamedTuple):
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
    def of(cls, task: Task, stepping: Stepping, kind: Any, initial: float = 0.0) -> "Pace":
        step_size = (
            _STEP_SIZES["network" if kind == "network" else "linear"]
            if stepping.step_size is None
            else stepping.step_size
        )
        in_range("step_size", step_size, 1e-12, 1e6)
        in_range("step_halving", halving := stepping.step_halving or _HALVING, 1)
        slowing = 0.0 if stepping.step_size or stepping.memory else 3 / halving / task.workers
        horizon = 1 / max(1e-4, 1 - task.objective.discount)
        return cls(
            np.zeros(2), np.array([float(kind != "network")]), float(step_size), slowing, horizon, float(initial)
        )

    @classmethod
    def fixed(cls, task: Task, step_size: float = 1.0) -> "Pace":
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


class _Approximates:
    """What the two kinds of function share. Each has `evaluate(row, weights)` and `nudge(row, column, change)`."""

    def locate(self: Any, lane: int, observation: Any) -> int:
        row = self.features.row(lane, observation)
        self.evaluate(row, self.weights)
        return row  # type: ignore[no-any-return]

    def recall(self: Any, lane: int, observation: Any) -> int:
        row = self.features.spare_row(lane, observation)
        self.evaluate(row, self.weights)
        return row  # type: ignore[no-any-return]

    def longest_round(self: Any, task: Task) -> int:
        """Workers' weights drift apart, so they are averaged often."""
        return 2**12 if task.workers > 1 else 2**20

    def note(self: Any, step: Transition) -> None:
        self.features.scaler.note(step.state)
        self.pace.note(step.reward)

    def unfamiliarity(self: Any, row: int, column: int) -> float:
        """A pseudo-count's 1 / sqrt(visits), which this visit then lowers."""
        short = min(1.0, max(0.0, 1 - self.values[row, column]))
        self.update(row, column, self.values[row, column] + short**3)
        return float(short)

    def update(self: Any, row: int, column: int, target: float) -> None:
        if self.features.scaler.is_ready() and self.pace.unit[0] > 0:
            self.nudge(row, column, self.pace.step(target) * (target - self.values[row, column]))


@part(defaults=_Approximates)
class Linear(NamedTuple):
    features: Features
    pace: Pace
    weights: Averaged
    """By feature, then column."""
    values: Scratch

    def evaluate(self, row: int, weights: Floats) -> None:
        index, value, columns = self.features.index[row], self.features.value[row], self.values.shape[1]
        for column in range(columns):
            total = self.pace.initial
            for i in range(len(index)):
                total += weights[unsigned(index[i] * columns + column)] * value[i]
            self.values[row, column] = total

    def nudge(self, row: int, column: int, change: float) -> None:
        """Make the smallest change to the weights that moves an output by `change`."""
        index, value, length = self.features.index[row], self.features.value[row], 1e-12
        for i in range(len(index)):
            length += value[i] * value[i]
        for i in range(len(index)):
            self.weights[unsigned(index[i] * self.values.shape[1] + column)] += change / length * value[i]


@part(defaults=_Approximates, fastmath=True)
class Network(NamedTuple):
    """Layers of x / sqrt(1 + x^2), then a linear one.

    A layer has a row of weights for each input and then one of biases. The first layer's is its constant feature.
    """

    features: Features
    pace: Pace
    weights: Averaged
    values: Scratch
    widths: Scratch
    units: Scratch
    slopes: Scratch
    """Of one output, by each unit's input."""

    def evaluate(self, row: int, weights: Floats) -> None:
        inputs, units, last = self.features.value[row], self.units[row], len(self.widths) - 1
        at = first = 0
        for layer in range(1, last + 1):
            width = self.widths[layer]
            out = units[first : first + width]
            out[:] = 0.0
            for i in range(len(inputs) + (layer > 1)):
                x, line = inputs[i] if i < len(inputs) else 1.0, weights[at : at + width]
                for j in range(width):
                    out[j] += x * line[j]
                at += width
            for j in range(width if layer < last else 0):
                out[j] /= math.sqrt(1 + out[j] * out[j])
            inputs, first = out, first + width
        for column in range(len(inputs)):
            self.values[row, column] = self.pace.initial + self.pace.unit[0] * inputs[column]

    def nudge(self, row: int, column: int, change: float) -> None:
        """Step along the output's gradient, by as much as moves it by `change` to first order."""
        self.descend(row, change / self.pace.unit[0] / self.backpropagate(row, column))

    def backpropagate(self, row: int, column: int) -> float:
        """Fill in `slopes`, and return the squared length of the gradient."""
        units, slopes, end, at = self.units[row], self.slopes, len(self.slopes), len(self.weights)
        slopes[end - self.widths[-1] :] = 0.0
        slopes[end - self.widths[-1] + column] = 1.0
        length, above = 0.0, 1.0
        for layer in range(len(self.widths) - 1, 1, -1):
            width, inputs = self.widths[layer], self.widths[layer - 1]
            end, at, size, below = end - width, at - (inputs + 1) * width, 1.0, 0.0
            for i in range(inputs):
                x, total = units[unsigned(end - inputs + i)], 0.0
                for j in range(width):
                    total += self.weights[unsigned(at + i * width + j)] * slopes[unsigned(end + j)]
                total *= (1 - x * x) * math.sqrt(max(0.0, 1 - x * x))
                slopes[unsigned(end - inputs + i)], size, below = total, size + x * x, below + total * total
            length, above = length + size * above, below
        for x in self.features.value[row]:
            length += x * x * above
        return length

    def descend(self, row: int, by: float) -> None:
        """Add `by` times the gradient in `slopes` to the weights."""
        inputs, at, first = self.features.value[row], 0, 0
        for layer in range(1, len(self.widths)):
            width = self.widths[layer]
            slopes = self.slopes[first : first + width]
            for i in range(len(inputs) + (layer > 1)):
                x, line = by * (inputs[i] if i < len(inputs) else 1.0), self.weights[at : at + width]
                for j in range(width):
                    line[j] += x * slopes[j]
                at += width
            inputs, first = self.units[row, first : first + width], first + width
