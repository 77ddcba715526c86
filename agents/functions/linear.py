"""Linear function approximation."""

from typing import NamedTuple

from bellmesh.agents.functions.features import Features
from bellmesh.agents.functions.function import Function
from bellmesh.agents.functions.step_size import FunctionStepSize
from bellmesh.agents.state import Averaged, Scratch, part
from bellmesh.core.arrays import Floats, unsigned


@part(defaults=Function)
class Linear(NamedTuple):
    """A `Function` that is linear in the features phi(s), with separate weights for each output:

        f(s, column) = initial + w[:, column] . phi(s)

    Its step is the normalised least-mean-squares one, so the step size does not depend on the scale of the features.
    """

    features: Features
    step_size: FunctionStepSize
    weights: Averaged
    """Shape (features.size, columns), flattened."""
    values: Scratch
    """Shape (3 * lanes, columns): the outputs for each row of `features`."""

    def evaluate(self, row: int, weights: Floats) -> None:
        """Fill in a row of `values`, summing over the active features only."""
        index, value, columns = self.features.active[row], self.features.value[row], self.values.shape[1]
        for column in range(columns):
            total = self.step_size.initial
            for i in range(len(index)):
                total += weights[unsigned(index[i] * columns + column)] * value[i]
            self.values[row, column] = total

    def move_output(self, row: int, column: int, change: float) -> None:
        """Make the smallest change to the weights that moves an output by `change`: w += change * phi / |phi|^2."""
        index, value, squared_norm = self.features.active[row], self.features.value[row], 1e-12
        for i in range(len(index)):
            squared_norm += value[i] * value[i]
        for i in range(len(index)):
            self.weights[unsigned(index[i] * self.values.shape[1] + column)] += change / squared_norm * value[i]
