"""The least-squares TD equations, as sums over steps, which LSTD, LSPI and the Gaussian-process learners share."""

from typing import NamedTuple

import numpy as np

from bellmesh.agents.contract import Estimate, Task, Transition
from bellmesh.agents.functions.bases import OneHot
from bellmesh.agents.functions.building import function_of
from bellmesh.agents.functions.features import FeatureOptions
from bellmesh.agents.functions.function import Function
from bellmesh.agents.functions.step_size import FunctionStepSize
from bellmesh.agents.state import Summed, part
from bellmesh.core.arrays import Floats, unsigned
from bellmesh.core.errors import InputError
from bellmesh.core.jit.kernels import kernel

MOST_WEIGHTS = 4096
_RIDGE = 1e-9


@part
class Equations(NamedTuple):
    """The linear system A w = b, whose solution is the fixed point of TD for a linear function with W weights.

    With phi the features of a step's state, or state and action, and phi' those of the next:

        A = sum phi (phi - gamma phi')^T        b = sum phi r

    These are plain sums, so workers' equations merge exactly. They are laid out by output and then by feature, which is
    the transpose of `Linear.weights`.
    """

    matrix: Summed
    """A, of shape (W, W)."""
    vector: Summed
    """b, of shape (W,)."""
    activity: Summed
    """The sum of each feature's square, of shape (W,). For a table that is the number of visits."""

    @classmethod
    def of(cls, function: Function) -> Equations:
        size = len(function.weights)
        return cls(np.zeros((size, size)), np.zeros(size), np.zeros(size))

    def add(self, function: Function, step: Transition, row: int, column: int, next_row: int, next_column: int) -> None:
        """Add a step. phi is the features in `row` for the output `column`, and phi' likewise.

        Steps are left out until the features' input scale is fixed, since the features change meaning until then.
        """
        if function.features.scaler.is_ready():
            add_outer(self.matrix, function, row, column, row, column, 1.0)
            if not step.terminated:
                add_outer(self.matrix, function, row, column, next_row, next_column, -step.discount)
            add_scaled(self.vector, function, row, column, step.reward)
            index, value = function.features.active[row], function.features.value[row]
            for i in range(len(index)):
                self.activity[column * function.features.size + index[i]] += value[i] ** 2

    def solve(self, function: Function, ridge: float = _RIDGE) -> None:
        """Set the function's weights to the solution. Those of features that were never active are 0.

        Each diagonal entry is first raised by `ridge` times about its feature's activity, in case A is singular.
        """
        from scipy import linalg, sparse

        used = np.flatnonzero(self.activity)
        weights, matrix = np.zeros(len(self.vector)), self.matrix[np.ix_(used, used)]
        matrix[np.diag_indices(len(used))] += ridge * (self.activity[used] + 1e-3 * self.activity.mean())
        if np.count_nonzero(matrix) < 0.02 * matrix.size:
            weights[used] = sparse.linalg.spsolve(sparse.csc_array(matrix), self.vector[used])
        elif len(used):
            weights[used] = linalg.lu_solve(linalg.lu_factor(matrix), self.vector[used])
        set_weights(function, weights)

    def fade(self, share: float) -> None:
        """Multiply all the sums by `share`, so that older steps count for less."""
        for array in (self.matrix, self.vector, self.activity):
            array *= share

    def estimate(self, found: Estimate, function: Function) -> Estimate:
        """The estimate `found`, without the entries of a table that were never visited."""
        if not is_table(function):
            return found
        visits = self.activity.reshape(-1, function.features.size).T
        if found.q is not None:
            return Estimate.greedy(found.q, visits)
        assert found.values is not None
        return Estimate.passive(found.values, visits)


def linear_for(task: Task, feature_options: FeatureOptions, columns: int, budget: int) -> Function:
    """A linear function with `columns` outputs. For vectors the default is a Fourier basis of about `budget` terms."""
    usual = "fourier" if 2**task.observations.dimensions <= budget else "linear"
    features = feature_options.build(task.observations, task.lanes, usual, budget)
    if feature_options.features == "network" or features.size * columns > MOST_WEIGHTS:
        raise InputError(
            f"Least squares needs linear features, with at most {MOST_WEIGHTS:,} weights; these have "
            f"{features.size * columns:,}. Lower the resolution, or use features=linear, or a learner such as sarsa."
        )
    return function_of(features, columns, FunctionStepSize.fixed(task), task.seed)


def is_table(function: Function) -> bool:
    """Whether the function has one feature for each state."""
    return isinstance(function.features.basis, OneHot)


def set_weights(function: Function, by_column: Floats) -> None:
    """Set the weights from a vector in the layout of `Equations`."""
    function.weights[:] = by_column.reshape(-1, function.features.size).T.ravel()


@kernel(fastmath=True)
def add_outer(
    matrix: Floats, function: Function, row: int, column: int, other: int, other_column: int, scale: float
) -> None:
    """matrix += scale phi psi^T, where phi is given by `row` and `column`, and psi by `other` and `other_column`."""
    features = function.features
    for i in range(features.active.shape[1]):
        line = matrix[unsigned(column * features.size + features.active[row, i])]
        add_scaled(line, function, other, other_column, scale * features.value[row, i])


@kernel(fastmath=True)
def add_scaled(vector: Floats, function: Function, row: int, column: int, scale: float) -> None:
    """vector += scale phi, where phi is the features in `row` for the output `column`."""
    index, value, size = function.features.active[row], function.features.value[row], function.features.size
    block = vector[column * size : (column + 1) * size]
    if len(index) == size:
        for j in range(size):
            block[j] += scale * value[j]
    else:
        for j in range(len(index)):
            block[index[j]] += scale * value[j]
