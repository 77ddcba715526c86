"""Writing tables that people will open in a spreadsheet."""

from collections.abc import Mapping
from typing import BinaryIO

import numpy as np
import polars as pl

from bellmesh.core.arrays import Ints
from bellmesh.core.spaces import Discrete, Finite, Space
from bellmesh.envs.files.header import same_heading

# A spreadsheet runs a cell that starts like this, unless it is a plain number. An apostrophe keeps it text.
_FORMULA = r"^'*[=+\-@\t\r]"
_NUMBER = r"^'*[+-](\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_RESERVED = ("state", "action", "step", "probability", "prob", "value", "cost", "reward", "low", "high")
"""The headings of other columns in result files, which a part's column must not take."""


def _is_risky(names: pl.Series) -> pl.Series:
    return names.str.contains(_FORMULA) & ~names.str.contains(_NUMBER)


def guarded(names: pl.Series) -> pl.Series:
    """The names, with an apostrophe before any that a spreadsheet would run as a formula."""
    return ("'" + names).zip_with(_is_risky(names), names)


def unguarded(names: pl.Series) -> pl.Series:
    """The names as they were before `guarded`."""
    return names.str.strip_prefix("'").zip_with(_is_risky(names), names)


def names_of(space: Finite, indices: Ints) -> pl.Series:
    """A column with the label of each member, blank where the index is -1. The work is proportional to its length.

    For a tuple space that is too large to index, `indices` holds values, with shape (members, parts).
    """
    if isinstance(space, Discrete):
        return _part_columns(space, indices, guard=True)[0]
    # A tuple's label begins with a bracket, so it needs no guard.
    parts = [pl.lit(part) for part in _part_columns(space, indices, guard=False)]
    return pl.select(pl.lit("(") + pl.concat_str(parts, separator=", ") + pl.lit(")")).to_series().alias("")


def part_headings(space: Space, heading: str) -> list[str]:
    """The heading of the column for each named part of a space, whose whole members go under `heading`.

    It is the part's own name, unless a reader would take that for `heading` or for another column of a result file.
    Then it is prefixed, as in `state.cost`. Like any cell, it is `guarded`.
    """
    headings = [
        f"{heading}.{name}" if any(same_heading(name, taken) for taken in (heading, *_RESERVED)) else name
        for name in space.part_names
    ]
    return guarded(pl.Series(headings, dtype=pl.String)).to_list()


def member_columns(space: Finite, encoded: Ints, heading: str) -> dict[str, pl.Series]:
    """The column `heading`, as from `names_of`, and then one for each named part, under its `part_headings`."""
    columns = {heading: names_of(space, encoded)}
    if space.part_names:
        columns.update(zip(part_headings(space, heading), _part_columns(space, encoded, guard=True), strict=True))
    return {name: column.alias(name) for name, column in columns.items()}


def _part_columns(space: Finite, encoded: Ints, guard: bool) -> list[pl.Series]:
    """For each part of the space, its number or its name in each member, or null where the index is -1."""
    encoded = np.asarray(encoded, np.int64)
    if isinstance(space, Discrete):
        return [_part_column(space, encoded, guard)]
    if space.is_indexed:
        offsets = np.where(encoded < 0, -1, np.unravel_index(encoded.clip(0), [part.size for part in space.parts]))
    else:
        offsets = (encoded.reshape(-1, space.dimensions) - [part.start for part in space.parts]).T
    return [_part_column(part, own, guard) for part, own in zip(space.parts, offsets, strict=True)]


def _part_column(part: Discrete, offsets: Ints, guard: bool) -> pl.Series:
    at = pl.Series(offsets).replace(-1, None)
    if part.names is None:
        return at + part.offset
    is_few = len(at) < part.size
    listed = [None if offset is None else part.names[offset] for offset in at.to_list()] if is_few else list(part.names)
    names = pl.Series(listed, dtype=pl.String)
    names = guarded(names) if guard else names
    return names if is_few else names.gather(at)


def write_csv(file: BinaryIO, columns: Mapping[str, object], separator: str = ",") -> None:
    """Write columns under their headings. NaN is left blank, and text must already be `guarded`."""
    frame = pl.DataFrame(dict(columns)).fill_nan(None)
    # Excel reads UTF-8 as such only after a byte-order mark, which other programs do not expect.
    accented = any(column.str.contains(r"[^\x00-\x7f]").any() for column in frame if column.dtype == pl.String)
    frame.write_csv(file, include_bom=accented, separator=separator)
