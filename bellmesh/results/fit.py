"""The result of `fit`."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import BinaryIO

from bellmesh.agents.contract import Policy
from bellmesh.agents.policies.named import NamedPolicy, NamedTable
from bellmesh.core.intervals import Interval
from bellmesh.results.base import HIDDEN, OPTIONAL
from bellmesh.results.tables import Tables


@dataclass(frozen=True, kw_only=True)
class Fit(Tables):
    """A policy that a log supports, with its value and the states that need more data.

    Where it falls back on a mixture of actions, `policy` has the likeliest, and `policy.csv` has them all.
    """

    steps: int
    value: Interval
    """From the log's first states. NaN if most of the policy's steps would be outside the log."""
    against: Interval | None = field(default=None, metadata=OPTIONAL)
    difference: Interval | None = field(default=None, metadata=OPTIONAL)
    changed: list[str]
    """The states in which it leaves the fallback."""
    unsupported: list[str]
    """The states in which the policy, or the one that it is set against, takes an action that has too little data."""
    needs_data: list[str]
    """Those, and the states whose best action is still in doubt, most visited first."""
    named: Callable[[], NamedTable] = field(repr=False, metadata=HIDDEN)
    parts: Mapping[str, list[str]] = field(repr=False, metadata=HIDDEN)

    state_parts: list[str] | None = field(default=None, metadata=OPTIONAL)
    """The log's columns for the state, if there are several."""

    @functools.cached_property
    def controller(self) -> Policy:
        return NamedPolicy(*self.spaces, self.named())

    def _write_policy(self, file: BinaryIO) -> None:
        import polars as pl

        from bellmesh.envs.files.csv_output import guarded, write_csv

        named = self.named()
        rows = [
            (*self.parts[state], action, p) for state, entry in named.chances.items() for action, p in entry.items()
        ]
        *texts, probability = zip(*rows, strict=True)
        names = (*named.columns.state, named.columns.action)
        found = {
            guarded(pl.Series([name]))[0]: guarded(pl.Series(cells, dtype=pl.String))
            for name, cells in zip(names, texts, strict=True)
        }
        write_csv(file, found | ({"probability": list(probability)} if min(probability) < 1 else {}))
