"""Refusing names that differ only as a slip in typing would make them differ."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from ...core.arrays import Ints
from .sheet import Sheet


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
    """A slip would otherwise split one state or action in two, and nothing else need show it.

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
