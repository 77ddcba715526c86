"""A few members of a larger finite space."""

from collections.abc import Sequence

from bellmesh.core.arrays import Array
from bellmesh.core.spaces.base import Encoded
from bellmesh.core.spaces.finite import Discrete, Finite


class Members(Finite):
    """Some members of a `whole` space, numbered in the order given. They keep their labels and parts."""

    def __init__(self, whole: Finite, encoded: Array) -> None:
        self.whole, self.encoded, self.size = whole, encoded, len(encoded)

    def __str__(self) -> str:
        return f"{self.size:,} members of {self.whole}"

    @property
    def parts(self) -> tuple[Discrete, ...]:
        return self.whole.parts

    def label(self, encoded: Encoded) -> str:
        return self.whole.label(self.encoded[encoded])

    def labels(self) -> Sequence[str]:
        return [self.whole.label(one) for one in self.encoded]

    def item(self, encoded: Encoded) -> object:
        return self.whole.item(self.encoded[encoded])

    def values(self, encoded: Array) -> Array:
        return self.whole.values(self.encoded[encoded])
