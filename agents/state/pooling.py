"""Pooling several workers' changes into one, with no knowledge of the learner."""

from collections.abc import Sequence

import numpy as np

from bellmesh.core.arrays import Array, Arrays, Ints, read_only
from bellmesh.core.jit.kernels import kernel


def pooled(changes: Sequence[Arrays]) -> Arrays:
    """The rows of `NAME.by` are summed where the rising `NAME.index` agree. Other arrays are joined end to end."""
    total = dict(changes[0])
    for one in changes[1:]:
        for name in one:
            stem, _, last = name.rpartition(".")
            if last == "index" and (by := f"{stem}.by") in one:
                total[name], total[by] = _added(total[name], total[by], one[name], one[by])
            elif last != "by" or f"{stem}.index" not in one:
                total[name] = np.concatenate([total[name], one[name]])
    return total


def _added(index: Ints, by: Array, other_index: Ints, other_by: Array) -> tuple[Ints, Array]:
    most = len(index) + len(other_index)
    both, total = np.empty(most, index.dtype), np.empty((most, by.shape[1]), by.dtype)
    count = _interleave(read_only(index), read_only(by), read_only(other_index), read_only(other_by), both, total)
    return both[:count], total[:count]


@kernel
def _interleave(index: Ints, by: Array, other_index: Ints, other_by: Array, both: Ints, total: Array) -> int:
    i = j = count = 0
    while i < len(index) or j < len(other_index):
        mine = j == len(other_index) or (i < len(index) and index[i] <= other_index[j])
        theirs = i == len(index) or (j < len(other_index) and other_index[j] <= index[i])
        both[count] = index[i] if mine else other_index[j]
        for column in range(by.shape[1]):
            total[count, column] = (by[i, column] if mine else 0) + (other_by[j, column] if theirs else 0)
        i, j, count = i + mine, j + theirs, count + 1
    return count
