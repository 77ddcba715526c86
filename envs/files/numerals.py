"""Numbers as people type them: 0,8 and 80%, 1/3, 1.234,50 €, (5)."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from bellmesh.core.arrays import Floats

_EXPONENT = r"([eE][+-]?\d+)?"
_WITH_POINT = rf"^(\d+\.?\d*|\.\d+|[1-9]\d{{0,2}}(,\d{{3}})+(\.\d*)?){_EXPONENT}$"
_WITH_COMMA = rf"^(\d+,?\d*|,\d+|[1-9]\d{{0,2}}(\.\d{{3}})+(,\d*)?){_EXPONENT}$"
_MOST_ROUNDING = 0.005


class UnclearNumber(Exception):
    """A cell is not a number, or could be either of two. The arguments are the column, the row and the problem."""


def parse_numbers(columns: Sequence[pl.Series], separator: str) -> list[pl.Series]:
    """Columns of text as numbers, with null where a cell is blank.

    Only a cell such as 1,234 could have either decimal mark. It follows the cells that leave no doubt.
    """
    plain = [column.cast(pl.Float64, strict=False) for column in columns]
    if separator != ";" and all(a.null_count() == b.null_count() for a, b in zip(plain, columns, strict=True)):
        return plain
    readings = [_readings(column) for column in columns]
    point, comma = pl.col("point"), pl.col("comma")
    has_point = any(one.select((point.is_not_null() & comma.is_null()).any()).item() for one in readings)
    has_comma = any(one.select((comma.is_not_null() & point.is_null()).any()).item() for one in readings)
    parsed = []
    for column, one in zip(columns, readings, strict=True):
        doubtful = one.select(point != comma).to_series().fill_null(False)
        if not has_point and not has_comma and separator != ";":
            doubtful &= column.str.contains(",", literal=True).fill_null(False)
        if has_point == has_comma and doubtful.any():
            row = doubtful.arg_true()[0]
            meanings = f"{one['point'][row]:g} or {one['comma'][row]:g}"
            raise UnclearNumber(
                column.name, row, f"could be {meanings}. Drop the thousands separator, or add a decimal place"
            )
        numbers = one.select(pl.coalesce(comma, point) if has_comma else pl.coalesce(point, comma)).to_series()
        if (wrong := numbers.is_null() & ~one["blank"]).any():
            raise UnclearNumber(column.name, wrong.arg_true()[0], "is not a number")
        parsed.append(numbers.alias(column.name))
    return parsed


def rounding_of(typed: pl.Series) -> Floats:
    """How far each typed probability may be from the one that was meant.

    One decimal place is taken as exact, two as rounded, and more as rounded or cut short.
    """
    places = typed.str.extract(r"[.,](\d+)").str.len_chars().fill_null(0) + 2 * typed.str.contains("%").cast(pl.UInt32)
    exact = (places < 2) | typed.str.contains("[eE/]")
    rounding = (0.1 ** places.cast(pl.Float64)).clip(upper_bound=0.999 * _MOST_ROUNDING)
    return np.where(exact.to_numpy(), 0.0, rounding.to_numpy())


def _readings(column: pl.Series) -> pl.DataFrame:
    """Each cell's value if the decimal mark is a point, and if it is a comma; null where it cannot be."""
    text = pl.col(column.name).fill_null("").str.strip_chars()
    bare = (
        text.str.replace_all(r"(\d)[\s'\u2019](\d{3})", "$1$2")
        .str.replace_all(r"^'|\p{Sc}", "")
        .str.replace_all(r"[\u2212\u2013]", "-")
        .str.replace(r"^\s*\((.*)\)\s*$", "-$1")
    )
    parts = bare.str.extract_groups(
        r"^\s*(?<sign>[+-]?)\s*(?<digits>[\d.,eE+-]+)\s*(?:(?<percent>%)|/\s*(?<under>\d+))?\s*$"
    )
    cells = column.to_frame().select(parts.alias("parts"), blank=text == "").unnest("parts")
    digits = pl.col("digits")
    sign = pl.when(pl.col("sign") == "-").then(-1.0).otherwise(1.0)
    under = (
        pl.when(pl.col("percent").is_not_null()).then(100.0).otherwise(pl.col("under").cast(pl.Float64).fill_null(1.0))
    )

    def reading(form: str, grouping: str) -> pl.Expr:
        number = digits.str.replace_all(grouping, "", literal=True).str.replace(",", ".", literal=True)
        return pl.when(digits.str.contains(form)).then(sign * number.cast(pl.Float64, strict=False) / under)

    return cells.select("blank", point=reading(_WITH_POINT, ","), comma=reading(_WITH_COMMA, "."))
