"""Evaluating a function of features at many observations, from Python."""

from typing import TYPE_CHECKING

import numpy as np

from bellmesh.agents.functions.features import Features
from bellmesh.agents.functions.function import Function
from bellmesh.core.arrays import Array, Floats
from bellmesh.core.jit.intrinsics import read
from bellmesh.core.jit.kernels import kernel

if TYPE_CHECKING:
    from scipy import sparse


def outputs(function: Function, observations: Array) -> Floats:
    """Return the function's outputs at encoded observations, with shape (observations, columns)."""
    found = np.empty((len(observations), function.values.shape[1]))
    _evaluate(function, observations, found)
    return found


def feature_matrix(function: Function, observations: Array) -> sparse.csr_array:
    """Return the features of encoded observations, as a sparse matrix of shape (observations, features.size)."""
    from scipy import sparse

    count, width = len(observations), function.features.active.shape[1]
    index, value = np.empty((count, width), np.int64), np.empty((count, width))
    _list_features(function.features, observations, index, value)
    return sparse.csr_array(
        (value.ravel(), index.ravel(), np.arange(count + 1) * width), (count, function.features.size)
    )


@kernel
def _evaluate(function: Function, observations: Array, found: Floats) -> None:
    for i in range(len(found)):
        row = function.recall(0, read(observations, i))
        for column in range(found.shape[1]):
            found[i, column] = function.values[row, column]


@kernel
def _list_features(features: Features, observations: Array, index: Array, value: Floats) -> None:
    for i in range(len(index)):
        row = features.spare_row(0, read(observations, i))
        for j in range(index.shape[1]):
            index[i, j], value[i, j] = features.active[row, j], features.value[row, j]
