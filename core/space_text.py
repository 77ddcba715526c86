"""Finite spaces as people type them."""

import re
from typing import Any

from .errors import InputError
from .spaces import Discrete, Finite, Tuple


def parse_space(text: str) -> Finite:
    """`0:5` is the numbers 0 to 5, `a,b` are names, and `stock=0:59,day=mon|tue` has a part for each name."""
    if "=" not in text:
        return _part(text, ",")
    parts = tuple(_part(part.partition("=")[2], "|") for part in text.split(","))
    titles = tuple(part.partition("=")[0].strip() for part in text.split(","))
    return parts[0] if len(parts) == 1 else Tuple(parts, titles)


def space_of_members(members: Any) -> Discrete:
    names = tuple(str(member).strip() for member in members)
    if "" in names or len(set(names)) < len(names):
        raise InputError(
            f"A space needs distinct names, none of them blank, not {names}. Write 0:5, a,b or stock=0:59,day=0:6."
        )
    if (
        names
        and re.fullmatch(r"-?\d{1,9}", names[0])
        and names == tuple(str(int(names[0]) + i) for i in range(len(names)))
    ):
        return Discrete(len(names), int(names[0]))
    return Discrete(len(names), names=names)


def _part(text: str, separator: str) -> Discrete:
    if span := re.fullmatch(r"\s*(-?\d{1,12})\s*:\s*(-?\d{1,12})\s*", text):
        return Discrete(int(span[2]) - int(span[1]) + 1, int(span[1]))
    return space_of_members(text.split(separator))
