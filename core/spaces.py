"""The sets that observations and actions come from.

An environment speaks in *values*, such as -1 or (12, 3, 0). A learner sees a finite space as *indices* from
0, and a box as flat vectors.
"""

import abc
import functools
import itertools
import math
import numbers
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from .arrays import Array, Floats, Ints
from .errors import InputError, unknown

MAX_INDEX = 2**31 - 1
_WHOLE = r"(?:0|-?[1-9][0-9]*)"


class _Named(abc.ABC):
    """Finding a finite space's members by what people call them."""

    @abc.abstractmethod
    def labels(self) -> Sequence[str]: ...

    def find(self, member: Any) -> int | None:
        """The index of a name or value. Spaces within a tuple, and 3.0 for 3, make no difference."""
        text = _text(member)
        found = self._indices.get(text)
        return self._indices.get(_loosely(text)) if found is None else found

    def index(self, member: Any, kind: str) -> int:
        if (found := self.find(member)) is None:
            raise unknown(kind, _text(member), itertools.islice(self.labels(), 10_000))
        return found

    @functools.cached_property
    def has_numbers(self) -> bool:
        return any(re.fullmatch(_WHOLE, label) for label in self.labels())

    @functools.cached_property
    def _indices(self) -> dict[str, int]:
        exact = {label: index for index, label in enumerate(self.labels())}
        loose = {
            _loosely(label): index
            for label, index in exact.items()
            if label[:1] == "(" or not label.isascii() or label != label.strip()
        }
        return loose | exact


def _text(member: Any) -> str:
    member = member.item() if isinstance(member, np.generic) else member
    return (
        f"({', '.join(map(_text, member))})"
        if type(member) is tuple and len(member) > 1 and str not in map(type, member)
        else str(member)
    )


def _loosely(text: str) -> str:
    text = {"True": "1", "False": "0"}.get(text, unicodedata.normalize("NFC", text.strip()))
    if text[:1] == "(":
        return re.sub(r"[\s']|(?<=\d)\.0+\b", "", text)
    return re.sub(rf"^({_WHOLE})\.0+$", r"\1", text)


@dataclass(frozen=True)
class Discrete(_Named):
    """The integers from `start` to `start + size - 1`, each with a name if `names` are given."""

    size: int
    start: int = 0
    names: Sequence[str] | None = None
    items: Sequence[Any] | None = field(default=None, compare=False)
    """The Python objects that the names stand for."""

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

    def item(self, index: int) -> Any:
        """A member as a user's function sees it: a number, a tuple of numbers, or else its name."""
        return self.start + index if self.names is None else self._items[index]

    @functools.cached_property
    def _items(self) -> Sequence[Any]:
        names = self.labels()
        if self.items is None and all(re.fullmatch(_WHOLE, name) for name in names):
            return list(map(int, names))
        if self.items is None and all(re.fullmatch(rf"\({_WHOLE}(, ?{_WHOLE})+\)", name) for name in names):
            return [tuple(map(int, name[1:-1].split(","))) for name in names]
        return self.items or names

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker has no use for `items`, and may be unable to load them."""
        return Discrete, (self.size, self.start, self.names)

    def values(self, indices: Ints) -> Ints:
        return indices + self.start


@dataclass(frozen=True)
class Tuple(_Named):
    """Several discrete parts, numbered with the last part changing fastest."""

    parts: tuple[Discrete, ...]
    titles: tuple[str, ...] = field(default=(), compare=False, repr=False)
    """What the parts are called, where that is known."""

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
        return f"({', '.join(part.label(offset) for part, offset in self._offsets(index))})"

    def labels(self) -> Sequence[str]:
        return [f"({', '.join(names)})" for names in itertools.product(*(p.labels() for p in self.parts))]

    def item(self, index: int) -> Any:
        return tuple(part.item(offset) for part, offset in self._offsets(index))

    def _offsets(self, index: int) -> list[tuple[Discrete, int]]:
        offsets = []
        for part in reversed(self.parts):
            index, offset = divmod(index, part.size)
            offsets.append((part, offset))
        return offsets[::-1]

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
