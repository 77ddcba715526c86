"""Pooling several workers' changes into one, with no knowledge of the learner."""

from collections.abc import Sequence

import numpy as np

from bellmesh.core.arrays import Array, Arrays, Ints, read_only
from bellmesh.core.jit.kernels import kernel


def pooled(changes: Sequence[Arrays]) -> Arrays:
    """Combine several workers' changes into one that a part's `merge` can take in their place.

    A pair of arrays `NAME.index` and `NAME.by` is sparse: a rising index of shape (n,), and rows of shape (n, columns).
    Rows with the same index are added. All other arrays are joined end to end.
    """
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
    """Return the sum of two sparse arrays, as its index and its rows."""
    most = len(index) + len(other_index)
    both, total = np.empty(most, index.dtype), np.empty((most, by.shape[1]), by.dtype)
    count = _interleave(read_only(index), read_only(by), read_only(other_index), read_only(other_by), both, total)
    return both[:count], total[:count]


@kernel
def _interleave(index: Ints, by: Array, other_index: Ints, other_by: Array, both: Ints, total: Array) -> int:
    """Merge two sparse arrays into `both` and `total`, as in a merge sort, and return the number of rows."""
    i = j = count = 0
    while i < len(index) or j < len(other_index):
        from_first = j == len(other_index) or (i < len(index) and index[i] <= other_index[j])
        from_other = i == len(index) or (j < len(other_index) and other_index[j] <= index[i])
        both[count] = index[i] if from_first else other_index[j]
        for column in range(by.shape[1]):
            total[count, column] = (by[i, column] if from_first else 0) + (other_by[j, column] if from_other else 0)
        i, j, count = i + from_first, j + from_other, count + 1
    return count
