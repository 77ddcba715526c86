"""Policies as CSV files.

The columns are state and action, and optionally probability and step. The state * stands for all unlisted ones. A blank
action means no advice, and the action (refuse) that the policy will not act. Named parts have a column each as well.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np
import polars as pl

from bellmesh.agents.contract import ActionTable
from bellmesh.agents.planning.horizon import check_horizon
from bellmesh.agents.policies.table import REFUSING, TablePolicy
from bellmesh.core.arrays import Array, Ints
from bellmesh.core.errors import InputError
from bellmesh.core.spaces import Encoded, Finite, Members
from bellmesh.envs.files.csv_output import member_columns, part_headings, write_csv
from bellmesh.envs.files.header import MissingColumn, same_heading
from bellmesh.envs.files.numerals import rounding_of
from bellmesh.envs.files.sheet import Sheet
from bellmesh.envs.tables.building import rounding_allowed
from bellmesh.envs.tables.model import Model

OTHERS, REFUSAL = "*", "(refuse)"
# What those two are read as. A blank is read as -1, which is `ANY_ACTION`.
_OTHERS, REFUSED = -2, -3


def read_policy(path: Path, states: Finite, actions: Finite, model: Model | None = None) -> TablePolicy:
    """The file's policy. A state of named parts may be given by their columns alone."""
    state_parts, action_parts = _part_headings(states, actions)
    try:
        sheet = policy_sheet(path, more=(*state_parts, *action_parts))
        state, listed = _members(sheet, "state", state_parts, states, {OTHERS: _OTHERS})
    except MissingColumn as error:
        try:
            sheet = policy_sheet(path, tuple(state_parts or ["state"]), more=action_parts)
        except MissingColumn:
            or_parts = f" In place of state, it may have all of {', '.join(state_parts)}." * bool(state_parts)
            raise MissingColumn(f"{error}{or_parts}") from None
        state, listed = _members(sheet, None, state_parts, states, {OTHERS: _OTHERS})
    action, chosen = _members(sheet, "action", action_parts, actions, {REFUSAL: REFUSED})
    action[action >= 0] = chosen[action[action >= 0]]
    both = policy_in(sheet, state, action, len(listed) + 1)  # No row names the last state, so it gets those of *.
    table, others = (both.take(rows, REFUSING) for rows in (np.arange(len(listed)), np.array([len(listed)])))
    return TablePolicy(states, actions, table, others, listed, model=model)


def write_policy(file: BinaryIO, states: Finite, actions: Finite, chosen: Ints, refuses: bool) -> None:
    """Write an action for each state, or for each step and state. Elsewhere it `refuses`, or else has no advice."""
    step, state = np.divmod(np.arange(chosen.size), states.size)
    columns = pair_columns(states, state, actions, chosen.ravel())
    write_csv(file, {"step": step} | columns if chosen.ndim > 1 else columns)
    if OTHERS not in (states.parts[0].names or ()) or states.dimensions > 1:  # A state may have that very name.
        cells = [OTHERS] * (1 + len(states.part_names)) + [REFUSAL * refuses] + [""] * len(actions.part_names)
        for prefix in [f"{step}," for step in range(len(chosen))] if chosen.ndim > 1 else [""]:
            file.write(f"{prefix}{','.join(cells)}\n".encode())


def state_columns(states: Finite, rows: Ints) -> dict[str, pl.Series]:
    """The `state` column for some indices, and one for each named part."""
    if isinstance(states, Members):
        return member_columns(states.whole, states.encoded[rows], "state")
    return member_columns(states, rows, "state")


def pair_columns(states: Finite, state: Ints, actions: Finite, action: Ints) -> dict[str, pl.Series]:
    """As `state_columns`, followed by those of the actions."""
    headings, cells = ["action", *_part_headings(states, actions)[1]], member_columns(actions, action, "action")
    return state_columns(states, state) | dict(zip(headings, cells.values(), strict=True))


def policy_sheet(
    path: Path, state: tuple[str, ...] = ("state",), action: str = "action", more: Sequence[str] = ()
) -> Sheet:
    """Open a policy file whose state is in those columns. `more` are optional ones."""
    required = dict.fromkeys((*state, action), ())
    optional = {"probability": ("prob",), "step": (), **dict.fromkeys(more, ())}
    return Sheet(
        path,
        required,
        {name: other for name, other in optional.items() if not any(same_heading(name, own) for own in required)},
    )


def policy_in(sheet: Sheet, state: Ints, action: Ints, states: int) -> ActionTable:
    """The table of a sheet whose rows have these indices, once its probabilities and steps are checked."""
    numeric = [column for column in ("probability", "step") if sheet.has_optional(column)]
    given = dict(zip(numeric, sheet.numbers(*numeric, blank={"probability": 1.0}), strict=True))
    probability, step = given.get("probability", np.ones(len(sheet))), given.get("step", np.zeros(len(sheet)))
    if (wrong := ~((step >= 0) & (step < 2**31) & (step == np.floor(step)) & (probability >= 0))).any():
        raise sheet.error(
            int(wrong.argmax()), "the probability must be a number from 0 to 1, and any step a whole number from 0"
        )
    steps = int(step.max()) + 1
    check_horizon(steps, steps * states * (steps > 1))

    group = np.unique(step.astype(np.int64) * (states + 2) + state + 2, return_inverse=True)[1]
    sums = np.bincount(group, probability)
    slack = np.bincount(group, rounding_of(sheet.text("probability"))) if "probability" in given else 0.0
    if (wrong := ~(np.abs(sums - 1) <= rounding_allowed(slack))[group]).any():
        row = len(wrong) - 1 - int(wrong[::-1].argmax())
        problem = (
            f"its probabilities sum to {sums[group[row]]:g}, not 1" if "probability" in given else "it is listed twice"
        )
        raise sheet.error(row, problem)

    listed = state != _OTHERS
    rows = step.astype(np.int64) * states + state
    entry, row_of = [np.flatnonzero(listed)], [rows[listed]]
    unlisted = np.ones((steps, states), bool)
    unlisted.flat[rows[listed]] = False
    for wildcard in np.flatnonzero(~listed):
        row_of.append(int(step[wildcard]) * states + np.flatnonzero(unlisted[int(step[wildcard])]))
        entry.append(np.full(len(row_of[-1]), wildcard))
    chosen = np.concatenate(entry)
    return ActionTable.from_entries(
        np.concatenate(row_of), action[chosen], (probability / sums[group] * (action != REFUSED))[chosen], states, steps
    )


def _part_headings(states: Finite, actions: Finite) -> tuple[list[str], list[str]]:
    """A part of the action that shares a name with one of the state is written action.NAME."""
    own = part_headings(states, "state")
    shared = [any(same_heading(name, other) for other in own) for name in actions.part_names]
    headings = zip(part_headings(actions, "action"), actions.part_names, shared, strict=True)
    return own, [f"action.{name}" if is_shared else heading for heading, name, is_shared in headings]


def _members(
    sheet: Sheet, column: str | None, parts: list[str], space: Finite, special: Mapping[str, int]
) -> tuple[Ints, Array]:
    """Each row's member as a place in a list of encoded members, or as a `special` code, or -1; and that list.

    It is read from `column`, with which the columns of any `parts` must agree, or with no column from those alone.
    """
    by_part = {
        i: _read(sheet, heading, part, special)
        for i, (heading, part) in enumerate(zip(parts, space.parts, strict=False))
        if column is None or sheet.has_optional(heading)
    }
    starts = np.array([part.start for part in space.parts])
    if column is None:
        offsets = np.column_stack([_looked_up(found, cells) for cells, found in by_part.values()])
        for i, heading in enumerate(parts):
            sheet.require(heading, offsets[:, i] == -1)
        is_others = (offsets == _OTHERS).all(axis=1)
        if (mixed := (offsets == _OTHERS).any(axis=1) & ~is_others).any():
            raise sheet.error(int(mixed.argmax()), "* must stand for the whole state, in the column of every part")
        found, cells = offsets[~is_others] + starts, np.where(is_others, _OTHERS, np.cumsum(~is_others) - 1)
        if space.is_indexed:
            found = np.ravel_multi_index(tuple((found - starts).T), [part.size for part in space.parts])
    else:
        cells, found = _read(sheet, column, space, special)
        if column == "state":
            sheet.require(column, cells == -1)
        offsets = space.values(found).reshape(len(found), space.dimensions) - starts
        for i, (own, offset) in by_part.items():
            if (wrong := (own != -1) & (_looked_up(offset, own) != _looked_up(offsets[:, i], cells))).any():
                row = int(wrong.argmax())
                whole = {-1: f"a blank {column}", _OTHERS: "*, which stands for the whole state"}.get(
                    cells[row], column
                )
                raise sheet.error(row, f"{parts[i]} disagrees with {whole}. Correct it, or delete its column")
    listed, place = np.unique(found, axis=0 if found.ndim > 1 else None, return_inverse=True)
    return _looked_up(place, cells), listed


def _looked_up(values: Ints, cells: Ints) -> Ints:
    """`values[cells]`, where a blank or a special code stays as it is."""
    return np.append(values, [REFUSED, _OTHERS, -1])[cells]


def _read(sheet: Sheet, column: str, space: Finite, special: Mapping[str, int]) -> tuple[Ints, Array]:
    """As `_members`, for one column. The list may have repeats."""
    (cells,), names = sheet.names(column)
    codes: list[int] = []
    found: list[Encoded] = []
    for number, name in enumerate(names):
        if name in special and space.find(name) is None:
            codes.append(special[name])
            continue
        try:
            found.append(space.encode(name, column))
        except InputError as error:
            raise InputError(f"{sheet.where(int((cells == number).argmax()))}: {error}") from None
        codes.append(len(found) - 1)
    return np.array([*codes, -1])[cells], np.array(found, np.int64).reshape(-1, *space.array(0).shape[1:])
