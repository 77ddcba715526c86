"""Writing tables that people will open in a spreadsheet."""

from collections.abc import Mapping
from typing import Any, BinaryIO

import polars as pl

from bellmesh.core.arrays import Ints
from bellmesh.core.spaces import Discrete, Finite

# A spreadsheet runs a cell that starts like this, unless it is a plain number. An apostrophe keeps it text.
_FORMULA = r"^'*[=+\-@\t\r]"
_NUMBER = r"^'*[+-](\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"


def _is_risky(names: pl.Series) -> pl.Series:
    return names.str.contains(_FORMULA) & ~names.str.contains(_NUMBER)


def guarded(names: pl.Series) -> pl.Series:
    return ("'" + names).zip_with(_is_risky(names), names)


def unguarded(names: pl.Series) -> pl.Series:
    return names.str.strip_prefix("'").zip_with(_is_risky(names), names)


def names_of(space: Finite, indices: Ints) -> pl.Series:
    """A column of names, blank where the index is -1."""
    at = pl.Series(indices).replace(-1, None)
    if isinstance(space, Discrete) and space.names is None:
        return at.cast(pl.Int64) + space.start
    return guarded(pl.Series(list(space.labels()), dtype=pl.String)).gather(at)


def write_csv(file: BinaryIO, columns: Mapping[str, Any], separator: str = ",") -> None:
    """NaN is left blank. Text must already be `guarded`."""
    frame = pl.DataFrame(dict(columns)).fill_nan(None)
    # Excel reads UTF-8 as such only after a byte-order mark, which other programs do not expect.
    accented = any(column.str.contains(r"[^\x00-\x7f]").any() for column in frame if column.dtype == pl.String)
    frame.write_csv(file, include_bom=accented, separator=separator)
