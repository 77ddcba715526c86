"""Reading a log of past decisions from a CSV file, whatever its columns are called."""

import contextlib
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from bellmesh.core.arrays import Array, Flags, Floats, Ints
from bellmesh.core.errors import InputError
from bellmesh.core.spaces import Discrete
from bellmesh.envs.files.header import same_heading
from bellmesh.envs.files.log_columns import Columns, joined, plain_name
from bellmesh.envs.files.model_csv import PAYMENT, TERMINAL, space_of
from bellmesh.envs.files.sheet import Sheet
from bellmesh.envs.files.spelling import require_distinct
from bellmesh.envs.rewards import first_unsound, why_unsound

_EXAMPLES = 20
_DAYS = "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y", "%m-%d-%Y", "%d %B %Y", "%d-%B-%Y", "%B %d, %Y", "%B %d %Y"
_DATE_FORMS = [day + time for day in _DAYS for time in ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")]


@dataclass(frozen=True)
class Log:
    """The steps of a log whose outcome is known, an entry for each. `next_state` is 0 where the episode ends."""

    name: str
    states: Discrete
    actions: Discrete
    state: Ints
    action: Ints
    next_state: Ints
    reward: Floats
    terminal: Flags
    starts: Ints
    """The first state of each episode."""
    costs: bool
    parts: list[pl.Series]
    """For each column of the state, what it holds in each state."""
    examples: Callable[[int], list[object]]
    """A function from a state to a few of its values as a user's rule would see them."""
    notes: tuple[str, ...]


def named(sheet: Sheet, *columns: str, distinct: bool = False) -> tuple[list[Ints], pl.Series]:
    """As `Sheet.names`, with 3.0 taken as 3, since a column with blanks is often saved so.

    With `distinct`, names that look like slips for each other are refused.
    """
    indices, names = sheet.names(*columns)
    plain = names.str.replace(r"^(-?\d+)\.0+$", "$1")
    if not (plain == names).all():
        names = plain.unique(maintain_order=True)
        rank = np.append(plain.cast(pl.Enum(names)).to_physical().to_numpy().astype(np.int32), np.int32(-1))
        indices = [rank[index] for index in indices]
    if distinct:
        require_distinct(sheet, columns, indices, names, "pass --case-sensitive")
    return indices, names


def states_in(
    sheet: Sheet, columns: Columns, nexts: Sequence[str] = (), case_sensitive: bool = False
) -> tuple[list[Ints], Discrete, list[pl.Series]]:
    """Each row's state, and with `nexts` its next one, or -1 if any part is blank; their space; and `Log.parts`."""
    codes, names = [], []
    for i, column in enumerate(columns.state):
        both = [column, *nexts[i : i + 1]]
        if column in columns.bins:
            numbers = np.concatenate(sheet.numbers(*both, blank=dict.fromkeys(both, np.nan)))
            codes.append(np.where(np.isnan(numbers), -1, np.searchsorted(columns.bins[column], numbers, "right")))
            names.append(pl.Series(columns.bin_names(column)))
        else:
            indices, space = space_of(*named(sheet, *both, distinct=not case_sensitive))
            if len(columns.state) == 1:
                return indices, space, [pl.Series(list(space.labels()))]
            codes.append(np.concatenate(indices))
            names.append(pl.Series(list(space.labels())))
    is_blank = np.logical_or.reduce([code < 0 for code in codes])
    state, count = np.zeros(len(is_blank) - is_blank.sum(), np.int64), 1
    for code, own in zip(codes, names, strict=True):
        state, count = compact(state * len(own) + code[~is_blank], count * len(own))
    row = np.zeros(count, np.int64)
    row[state] = np.flatnonzero(~is_blank)
    parts, whole = [own.gather(code[row]) for code, own in zip(codes, names, strict=True)], np.full(len(is_blank), -1)
    whole[~is_blank] = state
    labels = tuple(map(joined, zip(*parts, strict=True))) or ("",)
    return np.split(whole, 1 + bool(nexts)), Discrete(len(labels), names=labels), parts


def compact(keys: Ints, size: int) -> tuple[Ints, int]:
    """Each key's rank among the distinct keys, which are below `size`, and how many those are."""
    if size > 4 * len(keys) + 1000:
        distinct, rank = np.unique(keys, return_inverse=True)
        return rank, len(distinct)
    ranks = np.cumsum(np.bincount(keys, minlength=size) > 0)
    return (ranks - 1)[keys], int(ranks[-1])


def open_log(path: Path, columns: Columns, paid: bool) -> Sheet:
    """A log's sheet. Without `paid`, only the state and the action are read, as for demonstrations."""
    required = dict.fromkeys((*columns.state, columns.action), ())
    if len(required) <= len(columns.state):
        raise InputError("Each column of the state, and the action, must be a different one.")
    if not paid:
        return Sheet(path, required, {}, numeric=columns.bins.keys())
    required |= dict.fromkeys(filter(None, (columns.reward, columns.cost, columns.episode, columns.order_by)), ())
    others = ("next_state",) * (len(columns.state) == 1)
    optional: dict[str, Sequence[str]] = {f"next_{part}": (f"{part}_next", *others) for part in columns.state}
    optional |= TERMINAL | ({} if columns.reward or columns.cost else PAYMENT)
    optional |= {name: () for name, given in (("episode", columns.episode), ("step", columns.order_by)) if not given}
    optional = {name: more for name, more in optional.items() if not any(same_heading(name, own) for own in required)}
    numeric = {*PAYMENT, columns.reward, columns.cost, *columns.bins, *(f"next_{part}" for part in columns.bins)}
    return Sheet(
        path, required, optional, numeric={name for name in numeric if name} - {*columns.state} | {*columns.bins}
    )


def read_log(path: Path, columns: Columns, case_sensitive: bool = False) -> Log:
    """The steps in a log. With no columns for the next state, it is the state of the episode's next row."""
    sheet = open_log(path, columns, True)
    payment = columns.reward or columns.cost or sheet.one_of("reward", "cost")
    costs = bool(columns.cost) or (payment == "cost" and not columns.reward)
    nexts = [name for part in columns.state if (name := f"next_{part}") in sheet]
    if 0 < len(nexts) < len(columns.state):
        raise InputError(f"{sheet.name} has {', '.join(nexts)}, but not a next_ column for every part of the state.")
    (state, *following), states, parts = states_in(sheet, columns, nexts, case_sensitive)
    (action,), actions = space_of(*named(sheet, columns.action, distinct=not case_sensitive))
    (paid,) = sheet.numbers(payment, blank={payment: np.nan})
    if (row := first_unsound(np.where(np.isnan(paid), 0.0, paid))) is not None:
        raise sheet.error(row, f"the {sheet.headings[payment]} {paid[row]:g} {why_unsound(paid[row])}")
    if (state < 0).any():
        raise sheet.error(int(state.argmin()), f"the state ({', '.join(columns.state)}) is blank")
    terminal = sheet.flags("terminal") if "terminal" in sheet else np.zeros(len(sheet), bool)
    order, is_first = _sequence(sheet, columns, needs_order=not following)
    if following:
        next_state, is_last = following[0], np.zeros(len(sheet), bool)
    else:
        next_state, is_last = np.empty_like(state), np.empty(len(sheet), bool)
        next_state[order], is_last[order] = np.roll(state[order], -1), np.roll(is_first, -1)
    is_first[1:] |= terminal[order][:-1]
    is_cut = is_last & ~terminal
    is_whole = ~is_cut & (action >= 0) & ~np.isnan(paid) & ((next_state >= 0) | terminal)
    if not is_whole.any():
        raise InputError(
            f"No row of {sheet.name} has an action, a {payment} and what came next. If an episode's last row ends it, "
            "say so in a column called terminal."
        )
    blank = np.count_nonzero(~is_whole & ~is_cut & ~(is_last & (action < 0)))
    notes = (
        f"{blank:,} of {len(sheet):,} rows have a blank action, {payment} or next state, and are left out.",
    ) * bool(blank)
    next_state, reward = np.where(terminal, 0, next_state), -paid if costs else paid
    kept = slice(None) if is_whole.all() else is_whole
    examples = _Examples(sheet, columns, state, states, parts)
    return Log(
        sheet.name,
        states,
        actions,
        *(state[kept], action[kept], next_state[kept], reward[kept], terminal[kept]),
        state[order][is_first],
        costs,
        parts,
        examples,
        notes,
    )


def _sequence(sheet: Sheet, columns: Columns, needs_order: bool) -> tuple[Ints | slice, Flags]:
    """The order of the rows by episode and then in time, and a flag for each in that order that begins an episode."""
    episode: Ints = np.zeros(len(sheet), np.int32)
    keys = []
    if (name := columns.episode or "episode") in sheet:
        (episode,), _ = named(sheet, name)
        sheet.require(name, episode < 0)
    if (name := columns.order_by or "step") in sheet:
        keys = [_times(sheet, name)]
    rises = np.diff(episode)
    is_sorted = (rises >= 0).all() and (not keys or ((rises > 0) | (np.diff(keys[0]) > 0)).all())
    order = slice(None) if is_sorted else np.lexsort((*keys, episode))
    is_first = np.append(True, np.diff(episode[order]) != 0)
    if keys and needs_order and not is_sorted and (tied := ~is_first[1:] & (np.diff(keys[0][order]) == 0)).any():
        problem = f"another row of its episode has the same {sheet.headings[name]}, so their order is not known"
        raise sheet.error(
            int(np.arange(len(sheet))[order][tied.argmax() + 1]),
            f"{problem}. Name the episode's column with --episode, or order by a finer time",
        )
    return order, is_first


def _times(sheet: Sheet, column: str) -> Array:
    """A column of numbers or dates, as numbers that sort in the same order.

    Dates such as 01/02/2026 are accepted only if every way to read them gives one order.
    """
    text = sheet.text(column)
    sheet.require(column, (text == "").to_numpy())
    if not text.str.contains(r"^\d+[-/]\d+[-/]\d+|^\d+\.\d+\.\d{4}|[A-Za-z]{3}").any():
        return sheet.numbers(column)[0]
    readings = []
    for form in [None] if text.str.contains(r"^\d{4}").all() else _DATE_FORMS:
        with contextlib.suppress(pl.exceptions.PolarsError):
            if text[:1].str.to_datetime(form, strict=False)[0]:
                readings.append(text.str.to_datetime(form, strict=False))
    orders = [times.rank("dense").to_numpy() for times in readings if not times.null_count()]
    if not orders or not all(np.array_equal(order, orders[0]) for order in orders):
        row = 0 if orders or not readings else max(times.is_null().arg_true()[0] for times in readings)
        raise sheet.error(
            row, f"the {sheet.headings[column]} {text[row]!r} is unclear. Write dates as 2026-02-01 13:30"
        )
    return orders[0].astype(np.int64)


class _Examples:
    """The function `Log.examples`. A binned state has up to 20 values drawn from the log, and any other has one."""

    def __init__(self, sheet: Sheet, columns: Columns, state: Ints, states: Discrete, parts: list[pl.Series]) -> None:
        self._states, self._rows = states, {}
        self._parts = parts if len(parts) > 1 or columns.bins else []
        self._raw = {i: sheet.numbers(name)[0] for i, name in enumerate(columns.state) if name in columns.bins}
        if self._raw:
            spaced = (
                pl.DataFrame({"state": state})
                .with_row_index()
                .group_by("state")
                .agg(pl.col("index").shuffle(0).head(_EXAMPLES))
            )
            self._rows = dict(spaced.iter_rows())

    def __call__(self, state: int) -> list[object]:
        if not self._parts:
            return [_value(self._states.item(state))]
        found = []
        for row in self._rows.get(state, ()) if self._raw else [0]:
            values = [
                _value(plain_name(repr(float(self._raw[i][row]))) if i in self._raw else part[state])
                for i, part in enumerate(self._parts)
            ]
            found.append(values[0] if len(values) == 1 else tuple(values))
        return found


def _value(name: object) -> object:
    """A name as a number, if it is written as one."""
    if isinstance(name, str) and re.fullmatch(r"-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?", name):
        return int(name) if re.fullmatch(r"-?\d+", name) else float(name)
    return name
