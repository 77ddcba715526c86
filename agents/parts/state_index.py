"""Numbering the states of a huge space as they are first seen, so that a table needs rows only for those."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bellmesh.agents.contract import Task, Traits
from bellmesh.agents.state import Derived, Scratch, Summed, part
from bellmesh.core.arrays import Array, Arrays, Ints, signed
from bellmesh.core.jit.intrinsics import member, same_row, write
from bellmesh.core.jit.kernels import kernel
from bellmesh.core.spaces import Encoded, Space

_SCATTER = np.uint64(0x9E3779B97F4A7C15)
_SEEN, _TOO_EARLY, _NO_ROOM = range(3)


@part
class Key(NamedTuple):
    """An encoded observation as a row of whole numbers, whether it is an index or a vector."""

    given: Scratch
    numbers: Scratch
    """The same memory, flat."""

    @classmethod
    def of(cls, observations: Space) -> Key:
        room = observations.array(1)
        return cls(room[:], room.reshape(-1))

    def slot(self, observation: Encoded, keys: Ints, slots: Ints) -> int:
        """Find an observation by linear probing: the slot that holds its row of `keys`, or else a free one, with 0."""
        write(self.given, 0, observation)
        mixed, mask = np.uint64(0), len(slots) - 1
        for number in self.numbers:
            mixed = np.multiply(np.add(mixed ^ (mixed >> np.uint64(29)), np.uint64(number & 0xFFFFFFFF)), _SCATTER)
        slot = signed(mixed >> np.uint64(32)) & mask
        while slots[slot] and not same_row(keys, slots[slot], self.numbers):
            slot = (slot + 1) & mask
        return slot


@part
class StateIndex(NamedTuple):
    """A hash table from observations to rows 1, 2, 3, ... Row 0 is shared by the states that have none.

    Several workers must agree on the rows. So each only lists the states that are new to it, the merge numbers them in
    the workers' order, and they have their rows from the next round on. A lone worker uses a new row at once.
    """

    key: Key
    keys: Derived
    """The observation of each row."""
    slots: Derived
    """At most half full."""
    used: Derived
    """The last row that is listed, and the last that all the workers have agreed on."""
    tally: Summed
    """The steps _SEEN, and those whose state had no row: because it was _TOO_EARLY, or there was _NO_ROOM."""
    is_alone: bool

    @classmethod
    def of(cls, observations: Space, most: int, workers: int) -> StateIndex:
        key, slots = Key.of(observations), np.zeros(2 << most.bit_length(), np.int32)
        keys = np.zeros((most + 1, len(key.numbers)), np.int64)
        return cls(key, keys, slots, np.zeros(2, np.int64), np.zeros(3), workers == 1)

    def row(self, observation: Encoded) -> int:
        """The observation's row, or 0. A new one is listed if there is room."""
        slot = self.key.slot(observation, self.keys, self.slots)
        if self.slots[slot] == 0 and self.used[0] + 1 < len(self.keys):
            self.used[0] += 1
            self.slots[slot] = self.used[0]
            write(self.keys, self.used[0], self.key.numbers)
        return signed(self.slots[slot]) if self.is_alone or self.slots[slot] <= self.used[1] else 0

    def note(self, row: int) -> None:
        """Note a step from a row."""
        self.tally[_SEEN] += 1
        if row == 0:
            self.tally[_TOO_EARLY if self.used[0] + 1 < len(self.keys) else _NO_ROOM] += 1

    def listed(self) -> Array:
        """In Python: the encoded observations of rows 1, 2, 3, ..."""
        return self.keys[1 : self.used[0] + 1].reshape(-1, *self.key.given.shape[1:])

    def shares_without_rows(self) -> tuple[float, float]:
        """In Python: the shares of the steps whose state had no row yet, and for whose state there was no room."""
        seen = max(1.0, self.tally[_SEEN])
        return self.tally[_TOO_EARLY] / seen, self.tally[_NO_ROOM] / seen

    def add_all(self, observations: Array) -> None:
        """In Python: list those that are new, in order."""
        _add_all(self, np.array(observations, np.int64).reshape(-1, *self.key.given.shape[1:]))

    def change(self, base: Arrays) -> Arrays:
        return {"new": self.keys[base["used"][0] + 1 : self.used[0] + 1].copy()}

    def merge(self, changes: Sequence[Arrays]) -> StateIndex:
        for one in changes:
            self.add_all(one["new"])
        self.used[1] = self.used[0]
        return self

    def traits(self, task: Task) -> Traits:
        return Traits(
            tabular=False, longest_round=2**24 if self.is_alone else 2**16, waits_for_merges=not self.is_alone
        )


@kernel
def _add_all(index: StateIndex, observations: Array) -> None:
    for i in range(len(observations)):
        index.row(member(observations, i))
