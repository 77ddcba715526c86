"""Finite spaces as people type them."""

import re

from bellmesh.core.spaces.finite import Discrete, Finite, Tuple
from bellmesh.core.spaces.labels import checked_part_names


def parse_space(text: str) -> Finite:
    """`0:5` is the numbers 0 to 5, `a,b` are names, and `stock=0:59,day=mon|tue` has a part for each name."""
    if "=" not in text:
        return _part(text, ",")
    pieces = [piece.partition("=") for piece in text.split(",")]
    parts = [_part(members, "|") for _, _, members in pieces]
    titles = checked_part_names([title.strip() for title, _, _ in pieces], len(parts))
    return parts[0].called(titles[0]) if len(parts) == 1 else Tuple(dict(zip(titles, parts, strict=True)))


def _part(text: str, separator: str) -> Discrete:
    if span := re.fullmatch(r"\s*(-?\d{1,12})\s*:\s*(-?\d{1,12})\s*", text):
        return Discrete(int(span[2]) - int(span[1]) + 1, int(span[1]))
    return Discrete.of(text.split(separator))
