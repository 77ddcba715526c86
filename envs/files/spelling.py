"""Finding names that are probably typing errors for each other."""

import itertools
import re
from collections.abc import Sequence

import numpy as np
import polars as pl

from bellmesh.core.arrays import Ints
from bellmesh.envs.files.sheet import Sheet
from bellmesh.envs.tables.model import Model

_MOST_COMPARED = 10_000


def look_alikes(names: pl.Series) -> list[int]:
    """The indices of the first two names that differ only in letter case, spacing or a final stop, if any do."""
    if not names.str.contains(r"[A-Z]|[^ -~]|  |\.0*$").any():
        return []
    loose = (
        names.str.normalize("NFKC")
        .str.to_lowercase()
        .str.replace_all(r"\p{Cf}", "")
        .str.replace_all(r"\s+", " ")
        .str.strip_chars_end(". ")
        .str.replace(r"^(-?\d+)\.0+$", "$1")
    )
    repeats = (~loose.is_first_distinct()).arg_true()
    return (loose == loose[repeats[0]]).arg_true()[:2].to_list() if len(repeats) else []


def require_distinct(
    sheet: Sheet, columns: Sequence[str], cells: Sequence[Ints], names: pl.Series, way_out: str
) -> None:
    """Refuse two names that look alike. A typing error would otherwise split a state or action in two, unseen.

    `cells` holds each column's indices into `names`, and `way_out` is how to say that the names are meant to differ.
    """
    if not (alike := look_alikes(names)):
        return

    def first_use(index: int) -> tuple[int, str, str]:
        uses = ((np.flatnonzero(own == index), column) for column, own in zip(columns, cells, strict=True))
        return min((int(rows[0]), column, names[index]) for rows, column in uses if len(rows))

    (first, _, usual), (row, column, name) = sorted(map(first_use, alike))
    raise sheet.error(
        row,
        f"the {sheet.headings[column]} {name!r} is also written {usual!r}, on line {sheet.line(first)}. "
        f"Use one spelling or, if they are meant to differ, {way_out}",
    )


def likely_slips(model: Model) -> tuple[str, ...]:
    """A note for each state or action that has the rows of just one pair, and is a letter away from another's name.

    Such a state must also be one that nothing leads to. The name may be meant, so it is not refused.
    """
    entered = np.bincount(model.next_state, minlength=model.states.size) > 0
    lone_states = (np.diff(model.first_pair) == 1) & ~entered
    lone_actions = np.bincount(model.action, minlength=model.actions.size) == 1
    notes = []
    for kind, space, is_lone in (("state", model.states, lone_states), ("action", model.actions, lone_actions)):
        if space.names and is_lone.any() and space.size <= _MOST_COMPARED:
            usual = {key: name for name in itertools.compress(space.names, ~is_lone) for key in _near(name)}
            for name in itertools.compress(space.names, is_lone):
                if other := next((usual[key] for key in _near(name) if key in usual), None):
                    notes.append(f"The {kind} {name!r} is used in only one place. Is it a slip for {other!r}?")
    return tuple(notes[:5])


def _near(name: str) -> list[str]:
    """A name, and each form of it with a letter dropped. Short or numbered names have none.

    Two words share one of these if they differ by a letter that is dropped, added, changed or swapped.
    """
    if len(name) < 4 or re.search(r"\d|\b[^\W_]\b|_[^\W_]\b", name):
        return []
    return [name, *(name[:i] + name[i + 1 :] for i in range(len(name)))]
