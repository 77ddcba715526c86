"""A sparse table written by assignments with wildcards, of which the last one wins."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bellmesh.core.arrays import Array, Floats, Ints
from bellmesh.core.errors import InputError

ANY = -1
MAX_CELLS = 200_000_000


class _Layer(NamedTuple):
    """The last assignment to each key, among those with wildcards in the same places."""

    fixed: list[int]
    keys: Ints
    record: Ints


class Assignments:
    """A table that is filled by `assign` and `assign_block`, and can be read after `finish`.

    An index of `ANY` is a wildcard. Memory is proportional to the assignments and to the cells that end up non-zero,
    never to the size of the table.
    """

    def __init__(self, name: str, shape: Sequence[int]) -> None:
        if math.prod(shape) >= 2**63:
            raise InputError(f"{name} has too many cells to number.")
        self._name, self.shape = name, tuple(shape)
        self._single: list[tuple[float, ...]] = []
        self._blocks: list[Floats] = []
        self._written = 0

    def assign(self, cell: Sequence[int], value: float, token: int) -> None:
        """Set a cell, or all the cells under a shorter prefix. `token` says where in the file this was written."""
        self._single.append((*cell, *[ANY] * (len(self.shape) - len(cell)), value, token))

    def assign_block(
        self, prefix: Sequence[int], places: Sequence[Ints], values: Floats | float, token: Ints | int
    ) -> None:
        """Clear all the cells under `prefix`, then set those at `places`."""
        self.assign(prefix, 0.0, -1)
        self._flush()
        self._written += len(places[0])
        self._check(self._written)
        self._blocks.append(np.column_stack(np.broadcast_arrays(*prefix, *places, values, token)).astype(float))

    def finish(self) -> None:
        """Index the assignments for reading. Each is a *record*, with an entry in `values` and `tokens`."""
        self._flush()
        records = np.concatenate([np.zeros((0, len(self.shape) + 2)), *self._blocks])
        self._cells = records[:, :-2].astype(np.int64)
        # The extra last entry answers for cells that were never assigned, whose record is -1.
        self.values, self.tokens = np.append(records[:, -2], 0.0), np.append(records[:, -1], -1).astype(np.int64)
        pattern = (self._cells != ANY) @ (1 << np.arange(len(self.shape)))
        self._layers = []
        for bits in np.unique(pattern):
            fixed, latest_first = (
                [axis for axis in range(len(self.shape)) if bits >> axis & 1],
                np.flatnonzero(pattern == bits)[::-1],
            )
            keys, first = np.unique(self._key(self._cells[latest_first].T, fixed), return_index=True)
            self._layers.append(_Layer(fixed, keys, latest_first[first]))

    def varies_along(self, axis: int) -> bool:
        """Whether any assignment gives an index on this axis, and not a wildcard."""
        return any(axis in layer.fixed for layer in self._layers)

    def records(self, *cells: Ints) -> Ints:
        """The last assignment that covers each cell. Given fewer indices, the last that covers a whole row."""
        latest = np.full(len(cells[0]), -1)
        for fixed, keys, record in self._layers:
            if max(fixed, default=0) < len(cells):
                wanted = self._key(cells, fixed)
                at = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
                latest = np.maximum(latest, np.where(keys[at] == wanted, record[at], -1))
        return latest

    def nonzero(self) -> tuple[list[Ints], Ints]:
        """The cells that end up non-zero, in order, and the assignment that set each."""
        found = np.concatenate([np.zeros(0, np.int64), *self._candidates()])
        cells: list[Ints] = list(np.unravel_index(np.unique(found), self.shape))
        record = self.records(*cells)
        kept = self.values[record] != 0
        return [index[kept] for index in cells], record[kept]

    def _candidates(self) -> Iterator[Ints]:
        """The flat indices of the cells that some non-zero assignment covers, with wildcards expanded."""
        total, last = 0, len(self.shape) - 1
        for fixed, _, record in self._layers:
            record = record[self.values[record] != 0]
            rows = np.vstack([self._cells[record].T, record])
            for axis in range(last + 1):
                if axis == last:  # A row that was overwritten whole is dropped before it is made dense.
                    rows = rows[:, self.records(*rows[:last]) <= rows[-1]]
                if axis not in fixed:
                    self._check(total + rows.shape[1] * self.shape[axis])
                    rows = np.repeat(rows, self.shape[axis], axis=1)
                    rows[axis] = np.arange(rows.shape[1]) % self.shape[axis]
            total += rows.shape[1]
            yield self._key(rows, list(range(last + 1)))

    def _key(self, cells: Sequence[Ints] | Array, fixed: list[int]) -> Ints:
        key: Ints = np.zeros(len(cells[0]), np.int64)
        for axis in fixed:
            key = key * self.shape[axis] + cells[axis]
        return key

    def _flush(self) -> None:
        if self._single:
            self._blocks.append(np.array(self._single, float))
            self._single = []

    def _check(self, cells: int) -> None:
        if cells > MAX_CELLS:
            raise InputError(f"{self._name} would have {cells:,} non-zero entries; the limit is {MAX_CELLS:,}.")
