"""A CSV file as people save it: read its named columns as names, numbers or flags."""

import contextlib
import csv
import functools
import itertools
import mmap
from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np
import polars as pl

from bellmesh.core.arrays import Flags, Floats, Ints, read_only
from bellmesh.core.errors import InputError
from bellmesh.core.files import read_bytes
from bellmesh.core.jit.kernels import kernel
from bellmesh.envs.files.csv_output import unguarded
from bellmesh.envs.files.header import Columns, MissingColumn, find_header, records
from bellmesh.envs.files.numerals import UnclearNumber, parse_numbers

_HEAD_BYTES = 200_000
_SPILL = "\0spill"
_TRUE = ("1", "1.0", "1,0", "true", "t", "yes", "y", "x", "wahr", "vrai", "verdadero", "vero", "ja", "oui")
_FALSE = ("", "0", "0.0", "0,0", "false", "f", "no", "n", "falsch", "faux", "falso", "nein", "non")


class Sheet:
    """The wanted columns of a CSV file, with errors that name the line. Rows that are wholly blank are dropped.

    Raises `MissingColumn` if a `required` column is absent. `numeric` names the columns that should hold numbers; where
    those are written plainly, they are parsed as the file is read, which is faster.
    """

    def __init__(self, path: Path, required: Columns, optional: Columns, numeric: Collection[str] = ()) -> None:
        self.name, self._path, self._required = path.name, path, required
        head = read_bytes(path, _HEAD_BYTES)
        self._ending = "\n" if b"\n" in head or b"\r" not in head else "\r"
        try:
            self._header = find_header(self.name, head.decode("utf-8-sig", "replace"), required, optional)
        except InputError:
            self._text()  # Not being text would be the real cause.
            raise
        self.headings = {name: self._header.cells[place].strip() for name, place in self._header.places.items()}
        self._records: Ints | None = None
        cells = None
        if self._header.separator != ";":  # With semicolons, 1.200 may not mean what it seems to.
            with contextlib.suppress(InputError):  # Then every cell is read as text, and any real fault is raised.
                cells = self._cells(numeric)
        self._frame = self._cells(()) if cells is None else cells
        if (spilt := _is_filled(self._frame.drop_in_place(_SPILL))).any():
            count, separator = len(self._header.cells), self._header.separator
            raise self.error(
                spilt.arg_true()[0], f"there are more cells than the header's {count}. Quote any with {separator!r}"
            )
        full = (column for column in self._frame if column.dtype.is_float() and not column.null_count())
        if next(full, None) is None:
            filled = functools.reduce(pl.Series.__or__, map(_is_filled, self._frame))
            self._frame, self._records = self._frame.filter(filled), filled.arg_true().to_numpy()
        if not len(self):
            raise InputError(f"{self.name} has a header but no rows.")

    def __len__(self) -> int:
        return len(self._frame)

    def __contains__(self, column: str) -> bool:
        return column in self.headings

    def has_optional(self, column: str) -> bool:
        """Whether the file has this column, and need not have had it."""
        return column in self and column not in self._required

    def where(self, row: int) -> str:
        """The file's name and a row's line, to begin a message."""
        return f"{self.name}, line {self.line(row)}"

    def line(self, row: int) -> int:
        """The line of the file on which a row begins, counted from 1."""
        reader = records(self._text(), self._header.separator, self._header.lines)
        for _ in itertools.islice(reader, row if self._records is None else int(self._records[row])):
            pass
        return int(self._header.lines + reader.line_num + 1)

    def error(self, row: int, problem: str) -> InputError:
        """The error for a problem in a row. It gives the line, and the row's state and action."""
        named = ((key, self.text(key)[int(row)]) for key in ("state", "action") if key in self)
        context = ", ".join(f"{key} {name!r}" for key, name in named if name)
        return InputError(f"{self.where(int(row))}: {context}{': ' * bool(context)}{problem}.")

    def one_of(self, first: str, second: str) -> str:
        """Whichever of two columns the file has. It must have exactly one."""
        if (first in self) == (second in self):
            kind = InputError if first in self else MissingColumn
            raise kind(f"{self.name} needs a column called {first} or one called {second}, and not both.")
        return first if first in self else second

    def require(self, column: str, missing: Flags) -> None:
        """Refuse the first row in which a column is `missing`."""
        if missing.any():
            raise self.error(int(missing.argmax()), f"the {self.headings[column]} is blank")

    def text(self, column: str) -> pl.Series:
        """The cells as they were typed, trimmed."""
        cells = self._frame[column]
        if cells.dtype != pl.String:
            cells = self._cells(())[column]
            cells = cells if self._records is None else cells.gather(self._records)
        return cells.fill_null("").str.strip_chars()

    def names(self, *columns: str) -> tuple[list[Ints], pl.Series]:
        """Each cell's index, or -1 if it is blank, among the columns' distinct names in order of first appearance."""
        indices, typed = _factorise(self._frame.select(columns))
        if not typed.str.contains(r"^[\s']|\s$|^$|[^\x00-\x7f]").any():
            return indices, typed
        clean = unguarded(typed.str.strip_chars().str.normalize("NFC"))
        (index,), names = _factorise(clean.replace("", None).to_frame())
        return [np.append(index, np.int32(-1))[raw] for raw in indices], names

    def numbers(self, *columns: str, blank: Mapping[str, float] | None = None) -> list[Floats]:
        """The columns as numbers, which share one decimal mark.

        A blank cell is refused unless `blank` has a value for its column.
        """
        try:
            parsed = parse_numbers([self._frame[column] for column in columns], self._header.separator)
        except UnclearNumber as unclear:
            column, row, problem = unclear.args
            raise self.error(row, f"the {self.headings[column]} {self.text(column)[row]!r} {problem}") from None
        for column, numbers in zip(columns, parsed, strict=True):
            if numbers.null_count() and column not in (blank or {}):
                self.require(column, numbers.is_null().to_numpy())
        return [numbers.fill_null((blank or {}).get(numbers.name, 0.0)).to_numpy() for numbers in parsed]

    def flags(self, column: str) -> Flags:
        """A column as booleans. It takes the usual words of several languages, and a blank is false."""
        (index,), typed = _factorise(self._frame.select(column))
        words = typed.str.strip_chars().str.to_lowercase().extend_constant("", 1)
        if not (known := words.is_in(_TRUE + _FALSE).to_numpy()).all():
            row = int(known[index].argmin())
            raise self.error(row, f"the {self.headings[column]} {self.text(column)[row]!r} is neither true nor false")
        return words.is_in(_TRUE).to_numpy()[index]

    def _text(self) -> str:
        data = read_bytes(self._path)
        try:
            return data.decode("utf-8-sig")
        except UnicodeDecodeError as error:
            line = data.count(self._ending.encode(), 0, error.start) + 1
            raise InputError(f'{self.name}, line {line}: the file is not UTF-8 text. Save it as "CSV UTF-8".') from None

    def _cells(self, numeric: Collection[str]) -> pl.DataFrame:
        """The wanted columns under the header, and one more for any cell beyond its width."""
        header, width = self._header, len(self._header.cells)
        names = {place: name for name, place in header.places.items()} | {width: _SPILL}
        schema = {
            names.get(i, f"\0{i}"): pl.Float64 if names.get(i) in numeric else pl.String for i in range(width + 1)
        }
        try:
            if self._is_loosely_quoted:
                rows = records(self._text(), header.separator, header.lines)
                cells = [[*(row + [""] * width)[:width], "".join(row[width:])] for row in rows]
                return pl.DataFrame(
                    cells, list(schema), schema_overrides=dict.fromkeys(schema, pl.String), orient="row"
                ).select(names.values())
            return pl.read_csv(
                self._path,
                has_header=False,
                separator=header.separator,
                schema=schema,
                skip_lines=header.lines,
                eol_char=self._ending,
                truncate_ragged_lines=True,
                raise_if_empty=False,
                missing_columns="insert",
                extra_columns="ignore",
                glob=False,
            ).select(names.values())
        except (pl.exceptions.PolarsError, csv.Error) as error:
            if not numeric:
                self._text()
            raise InputError(f"{self.name} cannot be read as CSV: {str(error).splitlines()[0][:100]}") from None

    @functools.cached_property
    def _is_loosely_quoted(self) -> bool:
        """Whether there is a space before an opening quote or a quote within a bare name. Polars takes neither."""
        with self._path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            if data.find(b'"') < 0:
                return False
        edge = f"{self._header.separator}\r\n"
        return not pl.Series([self._text()]).str.contains(f'^(?:(?:"(?:[^"]|"")*"|[^"{edge}]*)(?:[{edge}]|$))*$').item()


def _is_filled(cells: pl.Series) -> pl.Series:
    if cells.dtype != pl.String or cells.null_count() == len(cells):
        return cells.is_not_null()
    return cells.str.strip_chars().fill_null("") != ""


def _factorise(columns: pl.DataFrame) -> tuple[list[Ints], pl.Series]:
    """Each cell's index, or -1 for a null, among the distinct cells in order of first appearance."""
    # Rows come in runs that share a state or an action, and comparing neighbours is much cheaper than hashing.
    runs = columns[:, 0].rle().struct.unnest()
    cells = pl.concat([runs["value"], *columns.get_columns()[1:]])
    codes = read_only((cells.cast(pl.Categorical(pl.Categories.random())).to_physical() + 1).fill_null(0).to_numpy())
    rank, index = np.full(int(codes.max()) + 1, -1, np.int32), np.empty(len(codes), np.int32)
    first = np.empty(len(rank), np.uint32)
    names = cells.gather(first[: _rank(codes, rank, first, index)])
    others = np.split(index[len(runs) :], columns.width - 1) if columns.width > 1 else []
    return [np.repeat(index[: len(runs)], runs["len"].to_numpy()), *others], names


@kernel
def _rank(codes: Ints, rank: Ints, first: Ints, index: Ints) -> int:
    """Number the codes above 0 as they appear, noting the `first` row of each. Returns how many there are."""
    count = 0
    for row, code in enumerate(codes):
        if code > 0 and rank[code] < 0:
            rank[code], first[count] = count, row
            count += 1
        index[row] = rank[code]
    return count
