"""Finding a CSV file's header, under any title, and the wanted columns in it."""

import csv
import difflib
import io
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

from bellmesh.core.errors import InputError, some

_SEPARATORS = ",;\t|"
_SEARCHED_LINES = 100

Columns = Mapping[str, Sequence[str]]
"""For each column that is wanted, the other headings that it may have."""


class MissingColumn(InputError):
    """A CSV file lacks a column that is required."""


class Header(NamedTuple):
    """Where a file's header is, and what it holds."""

    separator: str
    lines: int
    """The lines of the file up to the header's end."""
    cells: list[str]
    places: dict[str, int]
    """Where each wanted column is, if it is there."""


class Records(Protocol):
    """A reader from the `csv` module, which does not publish its class."""

    @property
    def line_num(self) -> int: ...
    def __iter__(self) -> Iterator[list[str]]: ...


def records(text: str, separator: str, skip: int = 0) -> Records:
    """The records of CSV text, after its first `skip` lines."""
    lines = itertools.islice(io.StringIO(text, newline=None), skip, None)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def find_header(name: str, text: str, required: Columns, optional: Columns) -> Header:
    """The first record that has every required column, under any separator. Raises `MissingColumn` if none has."""
    wanted = [{_key(heading) for heading in (column, *others)} for column, others in required.items()]
    nearest: tuple[int, list[str]] = (-1, [])
    for separator in _SEPARATORS:
        reader = records(text, separator)
        try:
            for cells in itertools.islice(reader, _SEARCHED_LINES):
                found = sum(bool(keys & set(map(_key, cells))) for keys in wanted)
                if found == len(wanted):
                    return Header(separator, reader.line_num, cells, _places(name, cells, {**required, **optional}))
                nearest = max(nearest, (found, cells), key=lambda candidate: candidate[0])
        except csv.Error:
            continue
    have = set(map(_key, nearest[1]))
    missing = [column for column, keys in zip(required, wanted, strict=True) if not keys & have]
    seen = f" The nearest to a header has: {some((repr(cell[:40]) for cell in nearest[1]), 12)}." * (nearest[0] > 0)
    raise MissingColumn(f"{name} has no column called {' or '.join(missing)}.{seen}")


def same_heading(one: str, other: str) -> bool:
    """Whether two headings name the same column."""
    return _key(one) == _key(other)


def _key(heading: str) -> str:
    """A heading without what makes no difference to it: letter case, spacing, punctuation and a unit in brackets."""
    return re.sub(r"\(.*\)\s*$|\[.*\]\s*$|[\W_]", "", heading.casefold())


def _places(name: str, headings: list[str], wanted: Columns) -> dict[str, int]:
    """The position of each wanted column that is there. A repeated or misspelt heading is refused."""
    keys, places = list(map(_key, headings)), {}
    for column, others in wanted.items():
        for heading in (column, *others):
            if matches := [place for place, key in enumerate(keys) if key == _key(heading)]:
                if len(matches) > 1:
                    raise InputError(f"{name} has {len(matches)} columns called {heading}. Keep one.")
                places[column] = matches[0]
                break
    # A misspelt optional column would otherwise be ignored as an extra one, and change the result.
    spare = {key: headings[place].strip() for place, key in enumerate(keys) if place not in places.values()}
    for column in wanted.keys() - places.keys():
        if close := difflib.get_close_matches(_key(column), spare, 1, 0.85):
            raise InputError(f"{name} has a column {spare[close[0]]!r}. Call it {column}, or something unlike that.")
    return places
