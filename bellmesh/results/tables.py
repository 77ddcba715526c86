"""Results that have a value for each state and a policy, and the files that they save."""

import functools
import logging
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, BinaryIO, TypedDict

import numpy as np

from bellmesh.agents.contract import ActionTable, Policy, Uncertainty
from bellmesh.agents.planning.planner import Plan
from bellmesh.agents.policies.base import ANY_LEGAL
from bellmesh.agents.policies.stored import FILE as POLICY_ARRAYS
from bellmesh.agents.policies.stored import is_savable, to_arrays
from bellmesh.agents.policies.table import TablePolicy
from bellmesh.core.arrays import Arrays, Floats, Ints
from bellmesh.core.spaces import Finite, Space, require_indexed
from bellmesh.envs.environment import Environment
from bellmesh.results.base import HIDDEN, OPTIONAL, Result, plain, shown
from bellmesh.server.runs.folder import POLICY, RunFolder

VIEW = "view.npz"
NOT_SAVED = "Its function or learner was given in Python, not as FILE.py:name, so the policy is not saved."


class TableFields(TypedDict):
    """The fields of `Tables` that hold the values and the policy."""

    values: Floats | None
    policy: Ints | None
    actions: Ints | None


class UncertaintyFields(TypedDict, total=False):
    """The fields of `Tables` that come from a posterior."""

    value_intervals: Floats
    probability_best: Floats | None


@dataclass(frozen=True, kw_only=True)
class Tables(Result):
    """A result with a value for each state and, unless it is passive, a policy."""

    env: Environment = field(repr=False, metadata=HIDDEN)
    values: Floats | Any = field(default=None, metadata=OPTIONAL)
    """In state order, NaN where a state has none. None if the states cannot be listed, or the result is simulated."""
    policy: Ints | None = field(default=None, metadata=OPTIONAL)
    """Each state's action: its number in a space of numbers, otherwise its index. One below the first means none."""
    actions: Ints | None = field(default=None, repr=False, metadata=HIDDEN)
    """The same as indices, with a row for each step if the policy depends on time."""
    learned: Policy | None = field(default=None, repr=False, metadata=HIDDEN)
    """The policy, if `actions` do not say all of it."""
    states: Space | None = field(default=None, repr=False, metadata=HIDDEN)
    """What the tables are by, if that is not the observation."""
    value_intervals: Floats | None = field(default=None, metadata=OPTIONAL)
    """From a posterior: the low and high ends of each state's 95% credible interval."""
    probability_best: Floats | None = field(default=None, metadata=OPTIONAL)
    """From a posterior: by state and action."""

    @property
    def spaces(self) -> tuple[Finite, Finite]:
        """The states and the actions, which are the rows and the columns of its tables."""
        about = self.env.description
        return require_indexed(self.states or about.observations, "A table"), require_indexed(about.actions, "A table")

    @functools.cached_property
    def controller(self) -> Policy | None:
        """The policy as an object: call it with an observation. None if the result has no policy."""
        if self.learned or self.actions is None:
            return self.learned
        return TablePolicy(*self.spaces, ActionTable.deterministic(self.actions), model=self.env.model)

    def to_json(self) -> dict[str, Any]:
        about = self.env.description
        return super().to_json() | part_names(self.states or about.observations, about.actions)

    @property
    def q_values(self) -> Floats | None:
        """The value of each state and action, NaN where there is none."""
        if (entries := self._q_entries()) is None:
            return None
        table = np.full([space.size for space in self.spaces], np.nan)
        table[entries[:2]] = entries[2]
        return table

    def save(self, folder: RunFolder) -> None:
        from bellmesh.agents.policies.csv import pair_columns, state_columns  # Polars is slow to load.
        from bellmesh.envs.files.csv_output import write_csv

        worth = "cost" if self.costs else "value"
        if self.values is not None:
            states = state_columns(self.rows, np.arange(self.rows.size))
            with folder.writing("values.csv") as file:
                write_csv(file, states | {worth: self.values} | self._ends())
        if self.actions is not None:
            with folder.writing(POLICY) as file:
                self._write_policy(file)
        if self.learned and not isinstance(self.learned, TablePolicy) and self.learned.stored():
            save_controller(folder, self.learned)
        if view := self._view():
            folder.write_arrays(VIEW, view)
        if (entries := self._q_entries()) is not None:
            with folder.writing("q_values.csv") as file:
                write_csv(file, pair_columns(self.rows, entries[0], self.spaces[1], entries[1]) | {worth: entries[2]})
        super().save(folder)

    @property
    def rows(self) -> Finite:
        """The states that `values` and `policy` are by, in order."""
        return require_indexed(self.states or self.env.description.observations, "A table")

    def _write_policy(self, file: BinaryIO) -> None:
        from bellmesh.agents.policies.csv import write_policy

        assert self.actions is not None
        write_policy(file, *self.spaces, self.actions, refuses=not self.learned or self.learned.otherwise != ANY_LEGAL)

    def _ends(self) -> Arrays:
        """The ends of the values' intervals as the columns "low" and "high", if there are any."""
        return {} if self.value_intervals is None else dict(zip(("low", "high"), self.value_intervals.T, strict=True))

    def _view(self) -> Arrays:
        """The arrays that a report draws."""
        if self.values is None:
            return {}
        found: Arrays = {"values": self.values, **self._ends()}
        if (model := self.env.model) is not None and model.grid is not None and self.states is None:
            found["grid"] = model.grid
            if self.policy is not None:
                found["moves"] = np.where(model.exits, -1, self.policy)
        return found

    def _q_entries(self) -> tuple[Ints, Ints, Floats] | None:
        """The states, actions and values of the pairs that have one."""
        return None

    def _json(self, name: str, value: object) -> object:
        """An array by state becomes an object under the states' names."""
        if not isinstance(value, np.ndarray):
            return plain(value)
        cells: Iterable[object]
        if name == "policy":
            labels = [*self.spaces[1].labels(), None]
            cells = (labels[i] for i in (value - self.spaces[1].offset).tolist())
        elif value.ndim == 2:
            keys = ("low", "high") if name.endswith("_intervals") else self.spaces[1].labels()
            cells = (dict(zip(keys, row, strict=True)) if row.count(None) < len(row) else None for row in plain(value))
        else:
            cells = plain(value)
        return dict(zip(self.rows.labels(), cells, strict=True))


def save_controller(folder: RunFolder, controller: Policy) -> None:
    """Write `policy.npz`, or warn that it cannot be."""
    if is_savable(controller):
        folder.write_arrays(POLICY_ARRAYS, to_arrays(controller))
    else:
        logging.getLogger("bellmesh").warning(NOT_SAVED)


def uncertainty_fields(env: Environment, uncertainty: Uncertainty | None) -> UncertaintyFields:
    """The fields of `Tables`, from a posterior in rewards. There are none if it has no interval at all."""
    if uncertainty is None or (uncertainty.notes and np.isnan(uncertainty.low).all()):
        return {}
    ends = np.sort(shown(env, np.column_stack([uncertainty.low, uncertainty.high])), axis=1)
    return {"value_intervals": ends, "probability_best": uncertainty.probability_best}


def table_fields(env: Environment, values: Floats | None, actions: Ints | None) -> TableFields:
    """The fields of `Tables`, from values in rewards and actions as indices."""
    first = actions if actions is None or actions.ndim == 1 else actions[0]
    policy = None if first is None else first + np.int64(env.description.actions.offset)
    return {"values": None if values is None else shown(env, values), "policy": policy, "actions": actions}


def plan_entries(plan: Plan) -> tuple[Ints, Ints, Floats]:
    """The state, the action and the value of each legal pair of a plan."""
    return plan.model.pair_state, plan.model.action, shown(plan.model, plan.q_values())


def part_names(states: Space, actions: Space) -> dict[str, list[str]]:
    """For a result's JSON: what the parts of a state and of an action are called, where they have names."""
    named = {"state_parts": states.part_names, "action_parts": actions.part_names}
    return {key: list(names) for key, names in named.items() if names}
