"""Telling whether what was learned for one space, by position, means the same in another."""

from typing import Any

import numpy as np

from bellmesh.core.arrays import Ints
from bellmesh.core.errors import InputError, some
from bellmesh.core.spaces import Discrete, Finite, Space, Tuple
from bellmesh.core.spaces.box import Box


def record_of(space: Space) -> list[dict[str, Any]] | None:
    """A space as JSON, with all its names. A box has only those of its dimensions, if any."""
    if not isinstance(space, Finite):
        return [{"title": name} for name in space.part_names] or None
    return [
        {
            "title": part.title,
            "size": int(part.size),
            "start": int(part.start),
            "names": part.names and list(part.names),
        }
        for part in space.parts
    ]


def space_in(record: list[dict[str, Any]]) -> Space:
    """The space of a record. That of a box has no bounds, and serves only to compare names."""
    if "size" not in record[0]:
        return Box(np.full(len(record), -np.inf), np.full(len(record), np.inf), [one["title"] for one in record])
    parts = [
        Discrete(one["size"], one["start"], one["names"] and tuple(one["names"]), title=one["title"]) for one in record
    ]
    return parts[0] if len(parts) == 1 else Tuple(parts)


def places(own: Finite, given: Finite, kind: str) -> Ints:
    """Where each member of `own` is in `given`, by name. Raises if one is missing."""
    require_same_parts(own, given, kind)
    if in_same_order(own, given):
        return np.arange(own.size)
    return np.array([given.index(label, f"{kind} in the policy:") for label in own.labels()], np.int64)


def in_same_order(own: Finite, given: Finite) -> bool:
    """Whether each index has the same name in both.

    A space that only numbers its members from 0 agrees with any list of names that are not numbers.
    """
    if own.size != given.size:
        return False
    if len(own.parts) == len(given.parts) > 1:
        return all(map(in_same_order, own.parts, given.parts, strict=True))
    if own == given or any(_is_numbered(a) and _is_worded(b) for a, b in ((own, given), (given, own))):
        return True
    return all(given.find(label) == index for index, label in enumerate(own.labels()))


def require_same_parts(own: Space, given: Space, kind: str) -> None:
    """Raise if a named part has moved. The label (3, 5) does not say which number is which."""
    mine, theirs = own.part_names, given.part_names
    if any(title in theirs and theirs.index(title) != place for place, title in enumerate(mine)):
        raise InputError(
            f"It was learned with the parts of each {kind} as ({', '.join(mine)}), and here they are "
            f"({', '.join(theirs)}). List them in that order."
        )


def require_same_order(own: Space, given: Space, kind: str) -> None:
    """Raise unless each position means the same in both spaces."""
    require_same_parts(own, given, kind)
    if isinstance(own, Finite) and isinstance(given, Finite) and not in_same_order(own, given):
        raise InputError(
            f"It was learned with the {kind}s {_listed(own)}, and here they are {_listed(given)}. "
            "List them with those names, in that order."
        )


def _is_numbered(space: Finite) -> bool:
    return isinstance(space, Discrete) and space.names is None and space.start == 0


def _is_worded(space: Finite) -> bool:
    return not isinstance(space, Discrete) or (space.names is not None and not space.has_numbers)


def _listed(space: Finite) -> str:
    return " by ".join(
        f"[{some(part.names, 12)}]" if part.names else f"{part.start}:{part.start + part.size - 1}"
        for part in space.parts
    )
