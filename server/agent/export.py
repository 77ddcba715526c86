"""Writing a served agent's journal as a CSV log, with a row for each decision, which `fit` can read."""

from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np
import polars as pl

from bellmesh.core.archives import read_settings
from bellmesh.core.arrays import Array
from bellmesh.core.errors import InputError
from bellmesh.core.spaces import Discrete, Finite, Space
from bellmesh.core.terminal import escaped
from bellmesh.envs.files.csv_output import guarded
from bellmesh.server.agent import journal
from bellmesh.server.agent.dispatcher import Dispatcher
from bellmesh.server.agent.episodes import Member, Record
from bellmesh.server.agent.part_headings import part_headings
from bellmesh.server.rpc.wire import space_from_identity

_CHUNK = 100_000


def export(folder: Path, file: BinaryIO, for_terminal: bool = False) -> int:
    """Write a row for each decision in a served agent's folder, and return how many.

    What has not arrived is left blank. With `for_terminal`, control characters in names are escaped.
    """
    settings = read_settings(folder)
    if settings["command"] != "serve-agent" or not (folder / journal.FILE).exists():
        raise InputError(f"{folder} is not the folder of a served agent.")
    states, actions = map(space_from_identity, settings["spaces_identity"])
    # A folder of release 0.1.0 has no record of names.
    titles = [part["title"] for part in settings.get("names", {}).get("observation") or ()]
    table = _Table(states, actions, settings["costs"], titles if all(titles) else ())
    records: list[Record] = []
    written = 0

    def flush() -> None:
        nonlocal written
        text = table.frame(records).write_csv(include_header=not written, datetime_format="%FT%T%.3fZ")
        file.write((escaped(text, keep="\n") if for_terminal else text).encode())
        written += len(records)
        records.clear()

    def collect(record: Record) -> None:
        if len(records) >= _CHUNK:
            flush()
        records.append(record)

    dispatcher, events = Dispatcher(states, actions, None, collect), journal.Journal(folder)
    try:
        dispatcher.replay(events)
    finally:
        events.close()
    for record in dispatcher.episodes.unsettled.values():
        collect(record)
    flush()
    return written


class _Table:
    """The log's columns. If the state's parts have names, each has two more at the end: its value, and its next one."""

    def __init__(self, states: Space, actions: Space, costs: bool, part_names: Sequence[str]) -> None:
        self._states, self._actions, self._costs = _cells_of(states), _cells_of(actions), costs
        self._part_headings: list[str] = []
        if part_names:
            self._part_headings = part_headings(part_names, taken=self.frame([]).columns)

    def frame(self, records: Sequence[Record]) -> pl.DataFrame:
        """A row for each of these decisions."""

        def column(name: str, kind: type = np.int64) -> Array:
            return np.array([getattr(record, name) for record in records], kind)

        states, actions = self._states, self._actions
        outcomes = [record.outcome or (None, (), False, False) for record in records]
        before = states.parts([record.state for record in records])
        after = states.parts([state for state, _, _, _ in outcomes])
        paid = column("reward", float)
        columns: dict[str, pl.Series | Array] = {
            "episode": guarded(pl.Series([record.episode.name for record in records], dtype=pl.String)),
            "step": column("number"),
            **states.columns("state", before),
            **actions.columns("action", actions.parts([record.action for record in records])),
            **states.columns("next_state", after),
            "cost" if self._costs else "reward": 0.0 - paid if self._costs else paid,
            "terminal": np.array([terminated for _, _, terminated, _ in outcomes], bool),
            "probability": column("probability", float),
            "policy_version": column("version"),
            **actions.columns("suggestion", actions.parts([record.suggestion for record in records])),
            "from_baseline": column("from_baseline", bool),
            "decision": column("id"),
            "time": (1000 * column("time", float)).astype("datetime64[ms]"),
        }
        if self._part_headings:
            columns |= zip(self._part_headings, map(_safe, before + after), strict=True)
        return pl.DataFrame(columns).fill_nan(None)


class _FiniteCells:
    """Writes members of a finite space by name. It never lists the space, which may be of any size."""

    def __init__(self, space: Finite) -> None:
        self._space = space
        self._names = [pl.Series(list(part.names), dtype=pl.String) if part.names else None for part in space.parts]

    def parts(self, members: Sequence[Member | None]) -> list[pl.Series]:
        """For each part, its name or value in each member. It is null where the member is None."""
        space, is_missing = self._space, np.array([one is None for one in members], bool)
        encoded = space.array(len(members))
        if not is_missing.all():
            encoded[~is_missing] = [one for one in members if one is not None]
        values = space.values(encoded).reshape(len(members), space.dimensions)
        found = []
        for part, names, own in zip(space.parts, self._names, values.T, strict=True):
            column = pl.Series(own).set(pl.Series(is_missing), None)
            found.append(column if names is None else names.gather(column - part.start))
        return found

    def columns(self, heading: str, parts: list[pl.Series]) -> dict[str, pl.Series]:
        """One column of whole labels, such as "(12, mon)"."""
        if isinstance(self._space, Discrete):
            return {heading: _safe(parts[0])}
        return {heading: "(" + pl.select(pl.concat_str(parts, separator=", ")).to_series() + ")"}


class _VectorCells:
    """Writes members of a box as numbers."""

    def __init__(self, dimensions: int) -> None:
        self._blank = (np.nan,) * dimensions

    def parts(self, members: Sequence[Member | None]) -> list[pl.Series]:
        """For each dimension, its value in each member. It is NaN where the member is None."""
        vectors = np.array([one or self._blank for one in members], float).reshape(-1, len(self._blank))
        return [pl.Series(own) for own in vectors.T]

    def columns(self, heading: str, parts: list[pl.Series]) -> dict[str, pl.Series]:
        """A numbered column for each dimension."""
        return {f"{heading}_{i}": part for i, part in enumerate(parts)}


def _cells_of(space: Space) -> _FiniteCells | _VectorCells:
    return _FiniteCells(space) if isinstance(space, Finite) else _VectorCells(space.dimensions)


def _safe(column: pl.Series) -> pl.Series:
    """The column with any text that a spreadsheet would run as a formula guarded."""
    return guarded(column) if column.dtype == pl.String else column
