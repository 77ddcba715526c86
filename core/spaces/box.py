"""Continuous spaces."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from bellmesh.core.arrays import Array, Flags, Floats
from bellmesh.core.errors import InputError
from bellmesh.core.spaces.base import Encoded, Space
from bellmesh.core.spaces.labels import checked_part_names, in_part_order


@dataclass(frozen=True, eq=False)
class Box(Space):
    """Real vectors between two bounds, which may be infinite. `names` says what each dimension is."""

    low: Floats
    high: Floats
    names: Sequence[str] | None = None

    is_continuous: ClassVar[bool] = True

    def __post_init__(self) -> None:
        for name in ("low", "high"):
            object.__setattr__(self, name, np.array(getattr(self, name), dtype=np.float64).ravel())
        if not self.low.size or self.low.shape != self.high.shape or not (self.low <= self.high).all():
            raise InputError("A box needs as many lower bounds as upper ones, and none above its upper one.")
        if self.names is not None:
            object.__setattr__(self, "names", checked_part_names(self.names, self.low.size))

    def __str__(self) -> str:
        return f"Box({self.low.tolist()}, {self.high.tolist()})"

    @property
    def dimensions(self) -> int:
        return self.low.size

    @property
    def part_names(self) -> tuple[str, ...]:
        return tuple(self.names or ())

    @property
    def outputs(self) -> int:
        return self.dimensions

    @property
    def summary(self) -> str:
        return f"{self.dimensions} continuous"

    def bounds(self) -> tuple[Floats, Floats]:
        return self.low, self.high

    def array(self, lanes: int) -> Array:
        return np.zeros((lanes, self.dimensions))

    def encode(self, member: object, kind: str) -> Floats:
        try:
            vector = np.asarray(in_part_order(member, self.part_names), float).ravel()
        except TypeError, ValueError:
            vector = np.zeros(0)
        if vector.size != self.dimensions or not np.isfinite(vector).all():
            raise InputError(f"Each {kind} must be {self.dimensions} finite numbers, not {member!r:.80}.")
        return vector

    def item(self, encoded: Encoded) -> Floats:
        return np.array(encoded, float)

    def clip(self, encoded: Array) -> Array:
        return np.asarray(encoded.clip(self.low, self.high))

    def sample(self, rng: np.random.Generator, legal: Flags | None = None) -> Floats:
        return self.clip(rng.normal(size=self.dimensions))

    def repeated(self, times: int) -> Box:
        return Box(np.tile(self.low, times), np.tile(self.high, times))
