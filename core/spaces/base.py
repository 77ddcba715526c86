"""What every space offers, so that other code need not ask which kind it has.

A member of a space has three forms:

| form | who uses it | `Discrete(3, start=-1)` | `Tuple` | `Box` |
| --- | --- | --- | --- | --- |
| *value* | an environment | -1 | (12, 3) | a vector |
| *item* | a user's function | -1, or its name | (12, 3), with its parts' names | a vector |
| *encoded* | a learner | the index 0 | an index; past `MAX_INDEX` members, its value | a vector |
"""

import abc
from typing import Any, ClassVar

import numpy as np

from bellmesh.core.arrays import Array, Flags, Floats

type Encoded = int | Array
"""A member as a learner sees it: an index, or a vector."""


class Space(abc.ABC):
    """A set of observations or of actions."""

    is_continuous: ClassVar[bool] = False

    @property
    @abc.abstractmethod
    def dimensions(self) -> int:
        """How many numbers make up a value."""

    @property
    @abc.abstractmethod
    def part_names(self) -> tuple[str, ...]:
        """What each of those numbers is called, or nothing if they have no names."""

    @property
    @abc.abstractmethod
    def outputs(self) -> int:
        """How many outputs a function needs to choose a member: one for each member, or for each dimension."""

    @property
    @abc.abstractmethod
    def summary(self) -> str:
        """Its size in words that go before a noun, as in "12 actions" or "3 continuous observations"."""

    @property
    def flags(self) -> int:
        """The length of a mask of legal actions. It is 0 where members cannot be listed."""
        return 0

    @property
    def offset(self) -> int:
        """What to add to an index to give the number that the user knows it by."""
        return 0

    @abc.abstractmethod
    def bounds(self) -> tuple[Floats, Floats]:
        """The lowest and the highest value in each dimension."""

    @abc.abstractmethod
    def array(self, lanes: int) -> Array:
        """Room for an encoded member in each lane."""

    def value_array(self, lanes: int) -> Array:
        """Room for a value in each lane."""
        return self.array(lanes)

    def values(self, encoded: Array) -> Array:
        """The values of an array of encoded members."""
        return encoded

    @abc.abstractmethod
    def encode(self, member: object, kind: str) -> Encoded:
        """From a value, an item or a name. An error calls it a `kind`, such as "action"."""

    @abc.abstractmethod
    def item(self, encoded: Encoded) -> Any:
        """A member as a user's function sees it."""

    def clip(self, encoded: Array) -> Array:
        """The nearest members to encoded ones, which only a continuous space's can miss."""
        return encoded

    @abc.abstractmethod
    def sample(self, rng: np.random.Generator, legal: Flags | None = None) -> Encoded:
        """An encoded member at random."""

    @abc.abstractmethod
    def repeated(self, times: int) -> Space:
        """The space of that many members in a row."""
