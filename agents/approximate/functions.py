"""Functions of the features that stand in for a `Table`: linear ones, and small networks."""

import itertools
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
_STEP_SIZE = 0.3
_HALVING = 50_000.0
_FIRST_SPREAD = 3.0
# Left alone, the output layer takes nearly all of each step, and the hidden ones hardly learn.
_HIDDEN_RATE = 30.0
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
    values, hidden = np.zeros((len(features.active), columns)), json.loads(features.recipe.tobytes())["hidden"]
    for units in hidden:
        in_range("hidden", units, 1, 4096)
    widths = np.array([features.size, *hidden, columns], np.int64)
    if (size := int((widths[:-1] + bool(hidden)) @ widths[1:])) > _MOST_WEIGHTS:
        raise InputError(f"These features would need {size:,} weights; the limit is {_MOST_WEIGHTS:,}.")
    if not hidden:
        return Linear(features, pace, np.zeros(size), values)
    rng = np.random.default_rng([seed, columns])
    spreads = [_FIRST_SPREAD, *[1.0] * (len(hidden) - 1), 0.0]
    layers = [
        rng.normal(0, spread / math.sqrt(inputs), (inputs + 1) * outputs)
        for spread, (inputs, outputs) in zip(spreads, itertools.pairwise(widths), strict=True)
    ]
    kept = np.zeros((len(values), widths[1:-1].sum()))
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
        step_size = _STEP_SIZE if stepping.step_size is None else stepping.step_size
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
        index, value, columns = self.features.active[row], self.features.value[row], self.values.shape[1]
        for column in range(columns):
            total = self.pace.initial
            for i in range(len(index)):
                total += weights[unsigned(index[i] * columns + column)] * value[i]
            self.values[row, column] = total

    def nudge(self, row: int, column: int, change: float) -> None:
        """Make the smallest change to the weights that moves an output by `change`."""
        index, value, length = self.features.active[row], self.features.value[row], 1e-12
        for i in range(len(index)):
            length += value[i] * value[i]
        for i in range(len(index)):
            self.weights[unsigned(index[i] * self.values.shape[1] + column)] += change / length * value[i]


@part(defaults=_Approximates, fastmath=True)
class Network(NamedTuple):
    """Layers of x / sqrt(1 + x^2), then a linear one.

    A hidden layer has a row of biases, then a row of weights for each input. An output has its bias, then its weights.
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
        inputs, units, at, first = self.features.value[row], self.units[row], 0, 0
        for layer in range(1, len(self.widths) - 1):
            width = self.widths[layer]
            out = units[first : first + width]
            for j in range(width):
                out[j] = weights[unsigned(at + j)]
            for x in inputs:
                at += width
                for j in range(width):
                    out[j] += x * weights[unsigned(at + j)]
            for j in range(width):
                out[j] /= math.sqrt(1 + out[j] * out[j])
            inputs, first, at = out, first + width, at + width
        for column in range(self.values.shape[1]):
            total = weights[unsigned(at)]
            for i in range(len(inputs)):
                total += inputs[i] * weights[unsigned(at + 1 + i)]
            self.values[row, column], at = self.pace.initial + self.pace.unit[0] * total, at + 1 + len(inputs)

    def nudge(self, row: int, column: int, change: float) -> None:
        """Move an output by `change`, to first order, along its gradient stretched in the hidden layers."""
        self.descend(row, column, change / self.pace.unit[0] / self.backpropagate(row, column))

    def output_at(self, column: int) -> int:
        return int(len(self.weights) - (self.widths[-1] - column) * (self.widths[-2] + 1))

    def backpropagate(self, row: int, column: int) -> float:
        """Fill in `slopes`, and return the gradient's product with its stretched self."""
        units, slopes, end, at = self.units[row], self.slopes, len(self.slopes), self.output_at(0)
        length, above, output = 0.0, 1.0, self.output_at(column) + 1
        for layer in range(len(self.widths) - 2, 0, -1):
            width, wider = self.widths[layer], self.widths[layer + 1]
            own, out, size, below = slopes[end - width : end], units[end - width : end], 1.0, 0.0
            if end == len(slopes):
                for i in range(width):
                    own[i] = self.weights[unsigned(output + i)]
            else:
                at -= (width + 1) * wider
                for i in range(width):
                    total = 0.0
                    for j in range(wider):
                        total += self.weights[unsigned(at + (i + 1) * wider + j)] * slopes[unsigned(end + j)]
                    own[i] = total
            for i in range(width):
                flat = abs(1 - out[i] * out[i])
                own[i] *= flat * math.sqrt(flat)
                size, below = size + out[i] * out[i], below + own[i] * own[i]
            length, above, end = length + size * above, _HIDDEN_RATE * below, end - width
        for x in self.features.value[row]:
            length += x * x * above
        return length + above

    def descend(self, row: int, column: int, by: float) -> None:
        """Add `by` times the gradient in `slopes` to the weights."""
        inputs, weights, at, first = self.features.value[row], self.weights, 0, 0
        for layer in range(1, len(self.widths) - 1):
            width = self.widths[layer]
            slopes = self.slopes[first : first + width]
            for i in range(len(inputs) + 1):
                x = _HIDDEN_RATE * by * (inputs[i - 1] if i else 1.0)
                for j in range(width):
                    weights[unsigned(at + j)] += x * slopes[j]
                at += width
            inputs, first = self.units[row, first : first + width], first + width
        at = self.output_at(column)
        weights[at] += by
        for i in range(len(inputs)):
            weights[unsigned(at + 1 + i)] += by * inputs[i]
