"""A served agent's journal as a log CSV."""

from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import polars as pl

from bellmesh.core.archives import read_settings
from bellmesh.core.errors import InputError
from bellmesh.core.spaces import Box
from bellmesh.core.terminal import escaped
from bellmesh.envs.files.csv_output import guarded, names_of
from bellmesh.proto import environment_pb2 as pb
from bellmesh.server.agent import journal
from bellmesh.server.agent.dispatcher import Dispatcher
from bellmesh.server.agent.episodes import Record
from bellmesh.server.rpc.wire import space_from

_CHUNK = 100_000


def export(folder: Path, file: BinaryIO, for_terminal: bool = False) -> int:
    """Write a row for each decision, and return how many. What has not arrived is left blank."""
    settings = read_settings(folder)
    if settings["command"] != "serve-agent" or not (folder / journal.FILE).exists():
        raise InputError(f"{folder} is not the folder of a served agent.")
    spaces: list[Any] = [space_from(pb.Space.FromString(bytes.fromhex(text))) for text in settings["spaces_identity"]]
    states, actions = spaces
    records: list[Record] = []
    written = 0

    def flush() -> None:
        nonlocal written

        def column(name: str, kind: type = np.int64) -> Any:
            return np.array([getattr(record, name) for record in records], kind)

        outcomes = [record.outcome or (None, (), False, False) for record in records]
        paid = column("reward", float)
        frame = pl.DataFrame(
            {
                "episode": guarded(pl.Series([record.episode.name for record in records], dtype=pl.String)),
                "step": column("number"),
                **_columns("state", states, [record.state for record in records]),
                **_columns("action", actions, [record.action for record in records]),
                **_columns("next_state", states, [outcome[0] for outcome in outcomes]),
                "cost" if settings["costs"] else "reward": 0.0 - paid if settings["costs"] else paid,
                "terminal": np.array([outcome[2] for outcome in outcomes], bool),
                "probability": column("probability", float),
                "policy_version": column("version"),
                **_columns("suggestion", actions, [record.suggestion for record in records]),
                "from_baseline": column("from_baseline", bool),
                "decision": column("id"),
                "time": (1000 * column("time", float)).astype("datetime64[ms]"),
            }
        )
        text = frame.fill_nan(None).write_csv(include_header=not written, datetime_format="%FT%T%.3fZ")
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


def _columns(name: str, space: Any, members: list[Any]) -> dict[str, Any]:
    """A box has a column for each dimension."""
    if not isinstance(space, Box):
        return {name: names_of(space, np.array([-1 if one is None else one for one in members], np.int64))}
    vectors = np.array([one or (np.nan,) * space.low.size for one in members], float).reshape(-1, space.low.size)
    return {f"{name}_{i}": vectors[:, i] for i in range(space.low.size)}
