"""Choosing headings for the state's parts in an exported log, so that the other columns are read as before."""

import csv
import io
import itertools
from collections.abc import Sequence

import polars as pl

from bellmesh.core.errors import InputError
from bellmesh.envs.files.csv_output import guarded
from bellmesh.envs.files.header import find_header, same_heading
from bellmesh.envs.files.model_csv import PAYMENT

_PREFIXES = ("action", "suggestion")
"""Readers, such as the report, take all the columns that start with one of these as one vector."""


def part_headings(names: Sequence[str], taken: Sequence[str]) -> list[str]:
    """A heading for each part of the state, and then one for each part of the next state.

    They are `stock` and `next_stock`, as `fit --state stock` expects. If any would be mistaken for a heading in `taken`
    or for another part's, they all take the form `state_stock`, or failing that `part0_stock`.
    """
    for prefix in ("", "state_"):
        if _are_unmistakable(headings := _with_next([prefix + name for name in names]), taken):
            return headings
    return _with_next([f"part{i}_{name}" for i, name in enumerate(names)])


def _with_next(headings: list[str]) -> list[str]:
    """These and their `next_` twins, guarded against being run as formulas."""
    return guarded(pl.Series([*headings, *(f"next_{heading}" for heading in headings)])).to_list()


def _are_unmistakable(headings: list[str], taken: Sequence[str]) -> bool:
    pairs = itertools.chain(itertools.product(headings, taken), itertools.combinations(headings, 2))
    if any(itertools.starmap(same_heading, pairs)) or any(heading.startswith(_PREFIXES) for heading in headings):
        return False
    # A log has a reward or a cost. Its reader must not find the other among the parts, or a likely misspelling of it.
    csv.writer(line := io.StringIO()).writerow([*taken, *headings])
    try:
        return len(find_header("The log", line.getvalue(), {}, PAYMENT).places) == 1
    except InputError:
        return False
