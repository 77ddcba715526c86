"""Filters whose view is the last few observations."""

from typing import NamedTuple

import numpy as np

from bellmesh.agents.contract import Filter
from bellmesh.agents.state import Kept, Scratch, part
from bellmesh.core.arrays import Array, signed
from bellmesh.core.jit.intrinsics import checksum
from bellmesh.core.options import in_range
from bellmesh.core.spaces import Encoded, Finite, Space, Tuple, indexed


def history_filter(length: int, observations: Space, actions: Space, rows: int) -> tuple[Filter, Space]:
    """Build a filter of the last `length` observations, with that many rows, and return it with the space of its views.

    Where observations are indices, each comes with any discrete action that led to it. Vectors come alone.
    """
    in_range("history", length, 1, 64, whole=True)
    if not (states := indexed(observations)):
        stacked = observations.repeated(length)
        return _Vectors(stacked.array(rows)), stacked
    taken = [part.called(part.title or "action") for part in actions.parts] if isinstance(actions, Finite) else []
    step = Tuple([*taken, *states.parts])
    if (histories := step.repeated(length)).is_indexed:
        return _Indices(histories.array(rows), states.size, step.size, length), histories
    starts, sizes = np.array([(one.start, one.size) for one in step.parts], np.int64).T.copy()
    return _Parts(histories.array(rows), starts, sizes, states.size, step.size), histories


@part
class _Indices(NamedTuple):
    """The last observations, each with any discrete action that led to it, as the digits of one index, oldest first.

    An episode's first observation fills every place, with the first action.
    """

    views: Kept
    observations: int
    """The number of observations."""
    size: int
    """The number of values of a digit: observations, times actions if they are discrete."""
    length: int

    def start(self, row: int, observation: int) -> None:
        self.views[row] = 0
        for _ in range(self.length):
            self.advance(row, row, 0, observation)

    def advance(self, row: int, source: int, action: Encoded, observation: int) -> None:
        latest = observation + (signed(checksum(action)) * self.observations if self.size > self.observations else 0)
        self.views[row] = self.views[source] % self.size ** (self.length - 1) * self.size + latest


@part
class _Parts(NamedTuple):
    """The histories of `_Indices` where they are too many to index: a view has the value of each of their parts."""

    views: Kept
    starts: Scratch
    sizes: Scratch
    """The lowest value, and the number of values, of each part of one step."""
    observations: int
    size: int

    def start(self, row: int, observation: int) -> None:
        for _ in range(self.views.shape[1] // len(self.sizes)):
            self.advance(row, row, 0, observation)

    def advance(self, row: int, source: int, action: Encoded, observation: int) -> None:
        latest = observation + (signed(checksum(action)) * self.observations if self.size > self.observations else 0)
        older = self.views.shape[1] - len(self.sizes)
        for i in range(older):
            self.views[row, i] = self.views[source, i + len(self.sizes)]
        for i in range(len(self.sizes) - 1, -1, -1):
            self.views[row, older + i] = self.starts[i] + latest % self.sizes[i]
            latest //= self.sizes[i]


@part
class _Vectors(NamedTuple):
    """The last observations end to end, oldest first. An episode's first observation fills every place."""

    views: Kept

    def start(self, row: int, observation: Array) -> None:
        for i in range(self.views.shape[1]):
            self.views[row, i] = observation[i % len(observation)]

    def advance(self, row: int, source: int, action: Encoded, observation: Array) -> None:
        older = self.views.shape[1] - len(observation)
        for i in range(self.views.shape[1]):
            self.views[row, i] = self.views[source, i + len(observation)] if i < older else observation[i - older]
