"""Reading a policy from CSV."""

from pathlib import Path

import numpy as np

from bellmesh.agents.planning.action_table import ANY_ACTION, ActionTable
from bellmesh.agents.planning.horizon import check_horizon
from bellmesh.core.arrays import Ints
from bellmesh.core.errors import InputError, unknown
from bellmesh.core.spaces import Finite
from bellmesh.envs.files.header import same_heading
from bellmesh.envs.files.numerals import rounding_of
from bellmesh.envs.files.sheet import Sheet
from bellmesh.envs.models.building import rounding_allowed

_OTHERS = -2


def read_policy(path: Path, states: Finite, actions: Finite) -> ActionTable:
    """Columns: state, action, and optionally probability and step. The state * stands for all unlisted ones.

    A blank action means that the policy has no advice there.
    """
    sheet = policy_sheet(path)
    state, action = _indices(sheet, "state", states), _indices(sheet, "action", actions)
    sheet.require("state", state == -1)
    return policy_in(sheet, state, action, states.size)


def policy_sheet(path: Path, state: tuple[str, ...] = ("state",), action: str = "action") -> Sheet:
    required = dict.fromkeys((*state, action), ())
    optional = {"probability": ("prob",), "step": ()}
    return Sheet(
        path,
        required,
        {name: more for name, more in optional.items() if not any(same_heading(name, own) for own in required)},
    )


def policy_in(sheet: Sheet, state: Ints, action: Ints, states: int) -> ActionTable:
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
        np.concatenate(row_of), action[chosen], (probability / sums[group])[chosen], states, steps
    )


def _indices(sheet: Sheet, column: str, space: Finite) -> Ints:
    (cells,), names = sheet.names(column)
    found = []
    for number, name in enumerate(names):
        index = space.find(name)
        if index is None and (name, column) != ("*", "state"):
            problem = str(unknown(column, name, space.labels()[:10_000]))
            raise InputError(f"{sheet.where(int((cells == number).argmax()))}: {problem}")
        found.append(_OTHERS if index is None else index)
    return np.array([*found, ANY_ACTION])[cells]
