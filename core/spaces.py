"""The sets that observations and actions come from.

An environment speaks in *values*, such as -1 or (12, 3, 0). A learner sees a finite space as *indices* from
0, and a box as flat vectors.
"""

import itertools
import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from .arrays import Array, Floats, Ints
from .errors import InputError

MAX_INDEX = 2**31 - 1


@dataclass(frozen=True)
class Discrete:
    """The integers from `start` to `start + size - 1`, each with a name if `names` are given."""

    size: int
    start: int = 0
    names: Sequence[str] | None = None

    def __post_init__(self) -> None:
        if not all(isinstance(number, numbers.Integral) for number in (self.size, self.start)):
            raise InputError(f"A discrete space needs a whole size and start, not {self.size}, {self.start}.")
        if not 1 <= self.size <= MAX_INDEX or not -MAX_INDEX <= self.start <= MAX_INDEX + 1 - self.size:
            raise InputError(f"A discrete space needs at least one value, all within 32 bits, not {self}.")
        if self.names is not None and len(self.names) != self.size:
            raise InputError(f"A space of {self.size} values cannot have {len(self.names)} names.")

    def __str__(self) -> str:
        return f"Discrete({self.size}, start={self.start})" if self.start else f"Discrete({self.size})"

    @property
    def parts(self) -> tuple["Discrete", ...]:
        return (self,)

    def label(self, index: int) -> str:
        return str(self.start + index) if self.names is None else self.names[index]

    def labels(self) -> Sequence[str]:
        return self.names or [str(value) for value in range(self.start, self.start + self.size)]

    def value(self, index: int) -> Any:
        return self.start + index

    def values(self, indices: Ints) -> Ints:
        return indices + self.start


@dataclass(frozen=True)
class Tuple:
    """Several discrete parts, numbered with the last part changing fastest."""

    parts: tuple[Discrete, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "parts", tuple(self.parts))
        if not self.parts or not all(isinstance(part, Discrete) for part in self.parts):
            raise InputError("A tuple space needs one or more discrete parts.")
        if self.size > MAX_INDEX:
            raise InputError(f"{self} has {self.size:,} values; the limit is {MAX_INDEX:,}.")

    def __str__(self) -> str:
        return f"Tuple({', '.join(map(str, self.parts))})"

    @property
    def size(self) -> int:
        return math.prod(int(part.size) for part in self.parts)

    def label(self, index: int) -> str:
        names = (part.label(v - part.start) for part, v in zip(self.parts, self.value(index), strict=True))
        return f"({', '.join(names)})"

    def labels(self) -> Sequence[str]:
        return [f"({', '.join(names)})" for names in itertools.product(*(p.labels() for p in self.parts))]

    def value(self, index: int) -> Any:
        return tuple(self.values(np.array([index]))[0].tolist())

    def values(self, indices: Ints) -> Ints:
        offsets = np.unravel_index(indices, [part.size for part in self.parts])
        return np.stack([offset + part.start for offset, part in zip(offsets, self.parts, strict=True)], axis=-1)


@dataclass(frozen=True, eq=False)
class Box:
    """Real vectors between two bounds, which may be infinite."""

    low: Floats
    high: Floats

    def __post_init__(self) -> None:
        for name in ("low", "high"):
            object.__setattr__(self, name, np.array(getattr(self, name), dtype=np.float64).ravel())
        if not self.low.size or self.low.shape != self.high.shape or not (self.low <= self.high).all():
            raise InputError("A box needs as many lower bounds as upper ones, and none above its upper one.")

    def __str__(self) -> str:
        return f"Box({self.low.tolist()}, {self.high.tolist()})"

    def values(self, vectors: Floats) -> Floats:
        return vectors


Finite: TypeAlias = Discrete | Tuple
Space: TypeAlias = Discrete | Tuple | Box


def index_array(space: Space, lanes: int) -> Array:
    """Room for what a learner sees in each lane."""
    return np.zeros((lanes, space.low.size)) if isinstance(space, Box) else np.zeros(lanes, np.int64)


def value_array(space: Space, lanes: int) -> Array:
    """Room for what an environment says in each lane."""
    if isinstance(space, Tuple):
        return np.zeros((lanes, len(space.parts)), np.int64)
    return index_array(space, lanes)


def start_of(space: Space) -> int:
    """What to add to an index to give the number that the user knows it by."""
    return int(space.start) if isinstance(space, Discrete) else 0
