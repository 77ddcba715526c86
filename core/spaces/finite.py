"""Finite spaces, whose members have indices and names."""

import abc
import dataclasses
import functools
import itertools
import math
import numbers
import re
from collections.abc import Iterable, Mapping, Sequence, Sized
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bellmesh.core.arrays import Array, Flags, Floats
from bellmesh.core.errors import InputError, some, unknown
from bellmesh.core.spaces.base import Encoded, Space
from bellmesh.core.spaces.labels import WHOLE, checked_part_names, in_part_order, label_of, loosely, parts_class

MAX_INDEX = 2**31 - 1


class Finite(Space):
    """A space of whole numbers. Its members are numbered from 0, with the last part changing fastest."""

    size: int

    @property
    @abc.abstractmethod
    def parts(self) -> tuple[Discrete, ...]:
        """A discrete space for each of the numbers in a value."""

    @property
    def is_indexed(self) -> bool:
        """Whether a member is encoded as an index. With too many for that, it is encoded as its value."""
        return self.size <= MAX_INDEX

    @property
    def dimensions(self) -> int:
        return len(self.parts)

    @property
    def part_names(self) -> tuple[str, ...]:
        return tuple(part.title for part in self.parts if part.title)

    @property
    def outputs(self) -> int:
        return self.size

    @property
    def flags(self) -> int:
        return self.size

    @property
    def summary(self) -> str:
        return str(self.size)

    def bounds(self) -> tuple[Floats, Floats]:
        low, high = np.array([(part.start, part.start + part.size - 1) for part in self.parts], float).T
        return low, high

    def array(self, lanes: int) -> Array:
        return np.zeros(lanes if self.is_indexed else (lanes, self.dimensions), np.int64)

    def sample(self, rng: np.random.Generator, legal: Flags | None = None) -> Encoded:
        if not self.is_indexed:
            return np.array([part.start + rng.integers(part.size) for part in self.parts])
        return int(rng.choice(self.size if legal is None else np.flatnonzero(legal)))

    def repeated(self, times: int) -> Tuple:
        """Named parts are told apart by their age: stock[t-1], then stock[t]."""
        ages = [f"[t-{age}]" if age else "[t]" for age in reversed(range(times))]
        return Tuple([part.called(part.title and part.title + age) for age in ages for part in self.parts])

    @abc.abstractmethod
    def label(self, encoded: Encoded) -> str:
        """What results and files call a member."""

    @abc.abstractmethod
    def labels(self) -> Sequence[str]:
        """Those of all the members, in order."""

    def find(self, member: object) -> int | None:
        """The index of a name, value or item. Spaces within a tuple, and 3.0 for 3, make no difference."""
        text = member if type(member) is str else label_of(in_part_order(member, self.part_names))
        found = self._indices.get(text)
        return self._indices.get(loosely(text)) if found is None else found

    def index(self, member: object, kind: str) -> int:
        """As `find`, but a missing member is an error, which calls it a `kind` and suggests the nearest."""
        if (found := self.find(member)) is None:
            raise unknown(kind, label_of(member), map(self.label, range(min(self.size, 10_000))))
        return found

    def encode(self, member: object, kind: str) -> Encoded:
        return self.index(member, kind)

    @functools.cached_property
    def has_numbers(self) -> bool:
        """Whether any label is a whole number, which could then be mistaken for an index."""
        return any(re.fullmatch(WHOLE, label) for label in self.labels())

    @functools.cached_property
    def _indices(self) -> dict[str, int]:
        exact = {label: index for index, label in enumerate(self.labels())}
        loose = {
            loosely(label): index
            for label, index in exact.items()
            if label[:1] == "(" or not label.isascii() or label != label.strip()
        }
        return loose | exact


@dataclass(frozen=True)
class Discrete(Finite):
    """The integers from `start` to `start + size - 1`, each with a name if `names` are given."""

    size: int
    start: int = 0
    names: Sequence[str] | None = None
    items: Sequence[object] | None = field(default=None, compare=False)
    """The Python objects that the names stand for."""
    title: str | None = field(default=None, compare=False)
    """What the number is, such as "stock"."""

    def __post_init__(self) -> None:
        if not all(isinstance(number, numbers.Integral) for number in (self.size, self.start)):
            raise InputError(f"A discrete space needs a whole size and start, not {self.size}, {self.start}.")
        if not 1 <= self.size <= MAX_INDEX or not -MAX_INDEX <= self.start <= MAX_INDEX + 1 - self.size:
            raise InputError(f"A discrete space needs at least one value, all within 32 bits, not {self}.")
        if self.names is not None and len(self.names) != self.size:
            raise InputError(f"A space of {self.size} values cannot have {len(self.names)} names.")

    @classmethod
    def of(cls, members: Discrete | int | Iterable[object]) -> Discrete:
        """From a size, a `range`, or a list of names. Names that count up in ones are taken as those numbers."""
        if isinstance(members, Discrete):
            return members
        if isinstance(members, int | np.integer):
            return cls(int(members))
        if isinstance(members, range) and members.step == 1:
            return cls(members.stop - members.start, members.start)
        if isinstance(members, str) or not isinstance(members, Iterable):
            raise InputError(
                f"A discrete space is a Discrete, a size, a range or a list of names, not {members!r:.80}."
            )
        names = tuple(str(member).strip() for member in members)
        if "" in names or len(set(names)) < len(names):
            raise InputError(
                f"A space needs distinct names, none of them blank, not {names}. Write 0:5, a,b or stock=0:59,day=0:6."
            )
        first = int(names[0]) if names and re.fullmatch(r"-?\d{1,9}", names[0]) else None
        if first is not None and names == tuple(str(first + i) for i in range(len(names))):
            return cls(len(names), first)
        return cls(len(names), names=names)

    def called(self, title: str | None) -> Discrete:
        """The same space under another `title`."""
        return dataclasses.replace(self, title=title)

    def __str__(self) -> str:
        return f"Discrete({self.size}, start={self.start})" if self.start else f"Discrete({self.size})"

    def __reduce__(self) -> tuple[object, ...]:
        """A worker has no use for `items`, and may be unable to load them."""
        return Discrete, (self.size, self.start, self.names, None, self.title)

    @property
    def parts(self) -> tuple[Discrete, ...]:
        return (self,)

    @property
    def offset(self) -> int:
        return int(self.start)

    def label(self, encoded: Encoded) -> str:
        return str(self.start + encoded) if self.names is None else self.names[int(encoded)]

    def labels(self) -> Sequence[str]:
        return self.names or [str(value) for value in range(self.start, self.start + self.size)]

    def find(self, member: object) -> int | None:
        if self.names is not None:
            return super().find(member)
        if type(member) is not int:
            text = loosely(label_of(in_part_order(member, self.part_names)))
            if len(text) > 12 or not re.fullmatch(WHOLE, text):
                return None
            member = int(text)
        return member - self.offset if self.start <= member < self.start + self.size else None

    @functools.cached_property
    def has_numbers(self) -> bool:
        return self.names is None or super().has_numbers

    def item(self, encoded: Encoded) -> Any:
        """A number, a tuple of numbers, or else its name."""
        return self.offset + int(encoded) if self.names is None else self._items[int(encoded)]

    def values(self, encoded: Array) -> Array:
        return encoded + self.start

    @functools.cached_property
    def _items(self) -> Sequence[object]:
        names = self.labels()
        if self.items is None and all(re.fullmatch(WHOLE, name) for name in names):
            return list(map(int, names))
        if self.items is None and all(re.fullmatch(rf"\({WHOLE}(, ?{WHOLE})+\)", name) for name in names):
            return [tuple(map(int, name[1:-1].split(","))) for name in names]
        return self.items or names


type Part = Discrete | int | Iterable[object]


class Tuple(Finite):
    """Several whole numbers, of any product: `Tuple(stock=range(60), day=["mon", "tue"])`.

    Each part is whatever `Discrete.of` takes. A list of parts has no names, and a dict allows any.
    """

    def __init__(self, listed: Iterable[Part] | Mapping[str, Part] = (), /, **named: Part) -> None:
        if listed and named:
            raise InputError("Give a name to every part of a tuple space, or to none.")
        if isinstance(given := named or listed, Mapping):
            parts = [Discrete.of(given[name]).called(name) for name in checked_part_names([*given], len(given))]
        else:
            parts = list(map(Discrete.of, given)) if isinstance(given, Iterable) else []
        if not parts:
            raise InputError("A tuple space needs a list of one or more discrete parts.")
        if len({part.title for part in parts} - {None}) < len(parts):
            parts = [part.called(None) for part in parts]
        self._parts = tuple(parts)
        self.size = math.prod(int(part.size) for part in parts)

    def __str__(self) -> str:
        return f"Tuple({', '.join(map(str, self.parts))})"

    def __repr__(self) -> str:
        return f"Tuple({list(self.parts)})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Tuple) and self.parts == other.parts

    def __hash__(self) -> int:
        return hash(self.parts)

    def __reduce__(self) -> tuple[object, ...]:
        return Tuple, (self.parts,)

    @property
    def parts(self) -> tuple[Discrete, ...]:
        return self._parts

    def value_array(self, lanes: int) -> Array:
        return np.zeros((lanes, self.dimensions), np.int64)

    def values(self, encoded: Array) -> Array:
        if not self.is_indexed:
            return encoded
        offsets = np.unravel_index(encoded, [part.size for part in self.parts])
        return np.stack([offset + part.start for offset, part in zip(offsets, self.parts, strict=True)], axis=-1)

    def label(self, encoded: Encoded) -> str:
        return f"({', '.join(map(Discrete.label, self.parts, self._offsets(encoded), strict=True))})"

    def labels(self) -> Sequence[str]:
        if not self.is_indexed:
            raise InputError(f"{self} has {self.size:,} members, which are too many to list.")
        return [f"({', '.join(names)})" for names in itertools.product(*(part.labels() for part in self.parts))]

    @functools.cached_property
    def has_numbers(self) -> bool:
        return False

    def item(self, encoded: Encoded) -> tuple[Any, ...]:
        return self._item_class(map(Discrete.item, self.parts, self._offsets(encoded), strict=True))

    def find(self, member: object) -> int | None:
        """Past `MAX_INDEX` members, the index is a Python integer of any size."""
        member = in_part_order(member, self.part_names)
        if isinstance(member, str):
            if self._has_commas:
                return super().find(member)
            text = member.strip()
            member = text[1:-1].split(",") if text[:1] + text[-1:] == "()" else ()
        if not isinstance(member, Sized) or not isinstance(member, Iterable) or len(member) != self.dimensions:
            return None
        index = 0
        for part, piece in zip(self.parts, member, strict=True):
            if (offset := _offset_in(part, piece)) is None:
                return None
            index = index * int(part.size) + offset
        return index

    def index(self, member: object, kind: str) -> int:
        """The error names the part at fault, if the member is a tuple or a dict."""
        if (found := self.find(member)) is not None:
            return found
        if self.part_names and isinstance(member, Mapping) and set(member) != set(self.part_names):
            raise InputError(f"The {kind} {member!r:.200} must have just the parts {', '.join(self.part_names)}.")
        if isinstance(pieces := in_part_order(member, self.part_names), tuple) and self.part_names:
            for part, piece in zip(self.parts, pieces, strict=False) if len(pieces) == self.dimensions else ():
                if _offset_in(part, piece) is None:
                    allowed = some(part.names) if part.names else f"{part.start} to {part.start + part.size - 1}"
                    raise InputError(f"Unknown {kind} {label_of(pieces)!r}: its {part.title} can be {allowed}.")
        return super().index(member, kind)

    def encode(self, member: object, kind: str) -> Encoded:
        index = self.index(member, kind)
        return index if self.is_indexed else np.add(self._offsets(index), [part.start for part in self.parts])

    @functools.cached_property
    def _has_commas(self) -> bool:
        """Whether a label cannot be split into its parts."""
        return self.is_indexed and any("," in name for part in self.parts for name in part.names or ())

    @functools.cached_property
    def _item_class(self) -> type[tuple[Any, ...]]:
        return parts_class(self.part_names) if self.part_names else tuple

    def _offsets(self, encoded: Encoded) -> list[int]:
        """A member's index within each part."""
        if isinstance(encoded, np.ndarray) and encoded.ndim:
            return [value - part.offset for part, value in zip(self.parts, encoded.tolist(), strict=True)]
        index, offsets = int(encoded), []
        for part in reversed(self.parts):
            index, offset = divmod(index, int(part.size))
            offsets.append(offset)
        return offsets[::-1]


def _offset_in(part: Discrete, piece: object) -> int | None:
    """One part of a tuple as its index. A number may be a name's position, which is how a simulator gives it."""
    if (offset := part.find(piece)) is not None:
        return offset
    if isinstance(piece, str):
        return part.find(piece.strip().strip("'"))
    if isinstance(piece, int | np.integer) and not part.has_numbers and 0 <= piece < part.size:
        return int(piece)
    return None


def indexed(space: Space) -> Finite | None:
    """The space itself if its members are encoded as indices, and None if they are vectors."""
    return space if isinstance(space, Finite) and space.is_indexed else None


def require_indexed(space: Space, purpose: str) -> Finite:
    """As `indexed`, for what cannot go on otherwise. The error begins with `purpose`, as in "A belief"."""
    if (found := indexed(space)) is None:
        raise InputError(f"{purpose} needs a discrete space of at most {MAX_INDEX:,} members, not {space}.")
    return found
