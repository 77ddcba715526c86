"""A small multilayer network."""

import math
from typing import NamedTuple

from bellmesh.agents.functions.features import Features
from bellmesh.agents.functions.step_size import Approximates, FunctionStepSize
from bellmesh.agents.state import Averaged, Scratch, part
from bellmesh.core.arrays import Floats, unsigned

# Left alone, the output layer takes nearly all of each step, and the hidden ones hardly learn.
_HIDDEN_RATE = 30.0


@part(defaults=Approximates, fastmath=True)
class Network(NamedTuple):
    """Layers of x / sqrt(1 + x^2), then a linear one.

    A hidden layer has a row of biases, then a row of weights for each input. An output has its bias, then its weights.
    """

    features: Features
    step_size: FunctionStepSize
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
            self.values[row, column], at = self.step_size.initial + self.step_size.unit[0] * total, at + 1 + len(inputs)

    def nudge(self, row: int, column: int, change: float) -> None:
        """Move an output by `change`, to first order, along its gradient stretched in the hidden layers."""
        self.descend(row, column, change / self.step_size.unit[0] / self.backpropagate(row, column))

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
