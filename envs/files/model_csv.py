"""Models as CSV or TSV: one row for each outcome."""

import dataclasses
from pathlib import Path
from typing import BinaryIO

import numpy as np
import polars as pl

from bellmesh.core.arrays import Floats, Ints
from bellmesh.core.spaces import MAX_INDEX, Discrete
from bellmesh.envs.files.csv_output import names_of, write_csv
from bellmesh.envs.files.numerals import rounding_of
from bellmesh.envs.files.sheet import Sheet
from bellmesh.envs.files.spelling import likely_slips, look_alikes, require_distinct
from bellmesh.envs.rewards import first_unsound, why_unsound
from bellmesh.envs.tables.building import Details, from_transitions
from bellmesh.envs.tables.model import Model

TERMINAL = {"terminal": ("terminated", "is_terminal", "done")}
PAYMENT = {"reward": ("rewards",), "cost": ("costs",)}
_REQUIRED = {"state": (), "action": (), "next_state": ("next",), "probability": ("prob", "p")}
# These let a model be written without loss. Each need be filled in on only one of the rows that it concerns.
_RARE = {"reward_sd": (), "start_probability": (), "discount_factor": (), "step_limit": ()}
_CASE = "case_sensitive"


def read(path: Path, case_sensitive: bool | None = None) -> Model:
    """The model in a file. Names that look alike are refused, unless `case_sensitive` or else the file allows them."""
    optional = PAYMENT | TERMINAL | _RARE | {_CASE: ()}
    sheet = Sheet(path, _REQUIRED, optional, numeric=("probability", *PAYMENT, *_RARE))
    if case_sensitive is None:
        case_sensitive = _CASE in sheet and bool(sheet.flags(_CASE).any())

    def named(*columns: str) -> tuple[list[Ints], Discrete]:
        cells, names = sheet.names(*columns)
        if not case_sensitive:
            require_distinct(
                sheet, columns, cells, names, f"pass -e {_CASE}=true, or put true in a column called {_CASE}"
            )
        return space_of(cells, names)

    payment, rare = sheet.one_of("reward", "cost"), [column for column in _RARE if column in sheet]
    (state, next_state), states = named("state", "next_state")
    (action,), actions = named("action")
    terminal = sheet.flags("terminal") if "terminal" in sheet else None
    sheet.require("state", state < 0)
    sheet.require("action", action < 0)
    if terminal is not None:
        next_state = np.where(terminal & (next_state < 0), state, next_state)
    sheet.require("next_state", next_state < 0)
    probability, paid, *numbers = sheet.numbers("probability", payment, *rare, blank=dict.fromkeys(rare, np.nan))
    given = dict(zip(rare, numbers, strict=True))

    def shared(column: str, group: Ints) -> Floats:
        """The one value that each group of rows gives for a column, or NaN."""
        filled, values = ~np.isnan(given[column]), np.full(group.max() + 1, np.nan)
        values[group[filled]] = given[column][filled]
        if (differs := filled & (given[column] != values[group])).any():
            raise sheet.error(int(differs.argmax()), f"another row gives a different {column}")
        return values

    details: Details = {}
    noise = None
    if "reward_sd" in given:
        noise = np.where(np.isnan(given["reward_sd"]), 0.0, given["reward_sd"])
        if (row := first_unsound(noise, least=0)) is not None:
            raise sheet.error(row, f"the {sheet.headings['reward_sd']} {noise[row]:g} {why_unsound(noise[row])}")
        pair = np.unique(state.astype(np.int64) * actions.size + action, return_inverse=True)[1]
        noise = np.nan_to_num(shared("reward_sd", pair))[pair]
    if "start_probability" in given:
        start = np.nan_to_num(shared("start_probability", state))
        details["start"] = np.pad(start, (0, states.size - len(start)))

    def single(column: str) -> float | None:
        """The one value that the file gives in a column, if it gives any."""
        value = shared(column, 0 * state)[0] if column in given else np.nan
        return None if np.isnan(value) else float(value)

    details["discount"], details["step_limit"] = single("discount_factor"), single("step_limit")
    model = from_transitions(
        *(state, action, next_state, probability, paid),
        terminal=terminal,
        states=states,
        actions=actions,
        name=sheet.name,
        costs=payment == "cost",
        slack=lambda: rounding_of(sheet.text("probability")),
        locate=sheet.where,
        noise=noise,
        **details,
    )
    return dataclasses.replace(model, notes=model.notes + likely_slips(model))


def space_of(columns: list[Ints], names: pl.Series) -> tuple[list[Ints], Discrete]:
    """The space that has these names, and the columns of indices renumbered to suit it.

    Names that are all plain whole numbers are put in numerical order; others keep the order given.
    """
    numbers = names.cast(pl.Int64, strict=False)
    if not len(names) or numbers.null_count() or not (numbers.cast(pl.String) == names).all():
        return columns, Discrete(max(1, len(names)), names=tuple(names.to_list()) or ("",))
    order = numbers.arg_sort().to_numpy()
    rank = np.full(len(order) + 1, -1, np.int32)
    rank[order] = np.arange(len(order))
    low, high = numbers[int(order[0])], numbers[int(order[-1])]
    if high - low + 1 == len(order) and max(-low, high) < MAX_INDEX:
        return [rank[column] for column in columns], Discrete(len(order), low)
    return [rank[column] for column in columns], Discrete(len(order), names=tuple(names.gather(order).to_list()))


def _has_look_alikes(space: Discrete) -> bool:
    return bool(look_alikes(pl.Series(list(space.names or ()), dtype=pl.String)))


def write(model: Model, file: BinaryIO, suffix: str) -> None:
    """Write a row for each outcome, with only those optional columns that the model needs."""
    widths = np.diff(model.first_outcome)
    state = np.repeat(model.pair_state, widths)
    rewards = model.outcome_rewards()
    columns: dict[str, object] = {
        "state": names_of(model.states, state),
        "action": names_of(model.actions, np.repeat(model.action, widths)),
        "next_state": names_of(model.states, model.next_state),
        "probability": model.probability,
        "cost" if model.costs else "reward": 0.0 - rewards if model.costs else rewards,
    }
    if model.terminal is not None:
        columns["terminal"] = model.terminal
    if model.noise is not None:
        columns["reward_sd"] = np.repeat(model.noise, widths)
    if np.ptp(model.start[model.live_states]) > 0:
        columns["start_probability"] = model.start[state]
    for column, value in (
        ("discount_factor", model.objective and model.objective.discount),
        ("step_limit", model.step_limit),
        (_CASE, any(map(_has_look_alikes, (model.states, model.actions))) or None),
    ):
        if value is not None:
            columns[column] = pl.Series([value]).extend_constant(None, len(state) - 1)
    write_csv(file, columns, "\t" if suffix == ".tsv" else ",")
