"""A small multilayer perceptron."""

import math
from typing import NamedTuple

from bellmesh.agents.functions.features import Features
from bellmesh.agents.functions.function import Function
from bellmesh.agents.functions.step_size import FunctionStepSize
from bellmesh.agents.state import Averaged, Scratch, part
from bellmesh.core.arrays import Floats, unsigned

# Left alone, the output layer takes nearly all of each step, and the hidden ones hardly learn.
_HIDDEN_RATE = 30.0


@part(defaults=Function, fastmath=True)
class Network(NamedTuple):
    """A `Function` with fully connected hidden layers and a linear output layer:

        h[0] = phi(s),  h[k] = g(b[k] + h[k - 1] W[k]),  g(z) = z / sqrt(1 + z^2)
        f(s, column) = initial + unit * (b[column] + h[last] . w[column])

    It learns from one step at a time, with no replay buffer and no target network. `FunctionStepSize` has `initial` and
    `unit`.
    """

    features: Features
    step_size: FunctionStepSize
    weights: Averaged
    """The layers end to end. A hidden layer has a row of biases, then a row of weights for each input. Each output then
    has its bias and its weights.
    """
    values: Scratch
    """Shape (3 * lanes, columns): the outputs for each row of `features`."""
    widths: Scratch
    """The number of features, of units in each hidden layer, and of outputs."""
    units: Scratch
    """Shape (3 * lanes, hidden units): the activations h for each row, layer after layer."""
    slopes: Scratch
    """Shape (hidden units,): the derivative of one output by each unit's z."""

    def evaluate(self, row: int, weights: Floats) -> None:
        """Run the forward pass, which fills in a row of `units` and of `values`."""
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

    def move_output(self, row: int, column: int, change: float) -> None:
        """Move an output by `change`, to first order: weights += change * D grad / (grad . D grad).

        D is diagonal, with `_HIDDEN_RATE` for the hidden layers' weights and 1 for the output layer's.
        """
        self.descend(row, column, change / self.step_size.unit[0] / self.backpropagate(row, column))

    def output_at(self, column: int) -> int:
        """Return the place in `weights` of an output's bias."""
        return int(len(self.weights) - (self.widths[-1] - column) * (self.widths[-2] + 1))

    def backpropagate(self, row: int, column: int) -> float:
        """Fill in `slopes` for one output, and return grad . D grad. The gradient here leaves out `unit`."""
        units, slopes, end, at = self.units[row], self.slopes, len(self.slopes), self.output_at(0)
        length, above, output = 0.0, 1.0, self.output_at(column) + 1
        for layer in range(len(self.widths) - 2, 0, -1):
            width, next_width = self.widths[layer], self.widths[layer + 1]
            slope, out, size, below = slopes[end - width : end], units[end - width : end], 1.0, 0.0
            if end == len(slopes):
                for i in range(width):
                    slope[i] = self.weights[unsigned(output + i)]
            else:
                at -= (width + 1) * next_width
                for i in range(width):
                    total = 0.0
                    for j in range(next_width):
                        total += self.weights[unsigned(at + (i + 1) * next_width + j)] * slopes[unsigned(end + j)]
                    slope[i] = total
            for i in range(width):
                gain = abs(1 - out[i] * out[i])
                slope[i] *= gain * math.sqrt(gain)
                size, below = size + out[i] * out[i], below + slope[i] * slope[i]
            length, above, end = length + size * above, _HIDDEN_RATE * below, end - width
        for x in self.features.value[row]:
            length += x * x * above
        return length + above

    def descend(self, row: int, column: int, by: float) -> None:
        """Add `by` * D grad to the weights, from the `slopes` that `backpropagate` left."""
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
