"""The text by which members of spaces, and their parts, are known."""

import functools
import operator
import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from bellmesh.core.errors import InputError

WHOLE = r"(?:0|-?[1-9][0-9]*)"


class Parts(tuple[Any, ...]):
    """A member of a space with named parts. It is a plain tuple in every way, and has `state.stock` too."""

    __slots__ = ()
    part_names: ClassVar[tuple[str, ...]] = ()

    def __reduce__(self) -> tuple[object, ...]:
        return _parts, (self.part_names, tuple(self))


@functools.cache
def parts_class(names: tuple[str, ...]) -> type[Parts]:
    """The class of the members whose parts have these names."""
    getters = {name: property(operator.itemgetter(i)) for i, name in enumerate(names) if not name.startswith("__")}
    return type("Parts", (Parts,), getters | {"__slots__": (), "part_names": names})


def _parts(names: tuple[str, ...], values: tuple[object, ...]) -> Parts:
    return parts_class(names)(values)


def checked_part_names(names: Sequence[str], count: int) -> tuple[str, ...]:
    """The names of `count` parts, which must be distinct and not blank."""
    names = (names,) if isinstance(names, str) else tuple(names)
    if len(names) != count or len({*names}) < count or not all(isinstance(one, str) and one.strip() for one in names):
        raise InputError(f"A space of {count} parts needs {count} distinct names, none of them blank, not {names}.")
    return names


def in_part_order(member: object, names: tuple[str, ...]) -> object:
    """A dict from the names of parts as a tuple, or as its one value. Anything else stays as it is."""
    if not (names and isinstance(member, Mapping) and member.keys() == {*names}):
        return member
    return tuple(member[name] for name in names) if len(names) > 1 else member[names[0]]


def label_of(member: object) -> str:
    """A name or value as text, with no trace of NumPy's types."""
    member = member.tolist() if isinstance(member, np.generic | np.ndarray) else member
    is_plain = type(member) in (tuple, list) or isinstance(member, Parts)
    if is_plain and isinstance(member, Sequence) and len(member) > 1 and str not in map(type, member):
        return f"({', '.join(map(label_of, member))})"
    return str(member)


def loosely(text: str) -> str:
    """A label less what makes no difference to it: spaces and quotes within a tuple, and the .0 of 3.0."""
    text = {"True": "1", "False": "0"}.get(text, unicodedata.normalize("NFC", text.strip()))
    if text[:1] == "(":
        return re.sub(r"[\s']|(?<=\d)\.0+\b", "", text)
    return re.sub(rf"^({WHOLE})\.0+$", r"\1", text)
