"""Filters whose view is the last few observations."""

from typing import NamedTuple

import numpy as np

from bellmesh.agents.contract import Filter
from bellmesh.agents.state import Kept, part
from bellmesh.core.arrays import Array, signed
from bellmesh.core.errors import InputError
from bellmesh.core.jit.intrinsics import checksum
from bellmesh.core.options import in_range
from bellmesh.core.spaces import MAX_INDEX, Encoded, Finite, Space, Tuple, indexed


def history_filter(length: int, observations: Space, actions: Space, rows: int) -> tuple[Filter, Space]:
    """A filter with that many rows, and the space of its views."""
    in_range("history", length, 1, 64, whole=True)
    if not (states := indexed(observations)):
        stacked = observations.repeated(length)
        return _Vectors(stacked.array(rows)), stacked
    taken = [part.called(part.title or "action") for part in actions.parts] if isinstance(actions, Finite) else []
    step = Tuple([*taken, *states.parts])
    if step.size**length > MAX_INDEX:
        raise InputError(f"A history of {length} has {step.size**length:,} values; the limit is {MAX_INDEX:,}.")
    return _Indices(np.zeros(rows, np.int64), states.size, step.size, length), step.repeated(length)


@part
class _Indices(NamedTuple):
    """The last observations, oldest first, each with any discrete action that led to it.

    An episode's first observation fills every place, with the first action.
    """

    views: Kept
    observations: int
    size: int
    length: int

    def start(self, row: int, observation: int) -> None:
        self.views[row] = 0
        for _ in range(self.length):
            self.advance(row, row, 0, observation)

    def advance(self, row: int, source: int, action: Encoded, observation: int) -> None:
        latest = observation + (signed(checksum(action)) * self.observations if self.size > self.observations else 0)
        self.views[row] = self.views[source] % self.size ** (self.length - 1) * self.size + latest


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
