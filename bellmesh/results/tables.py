"""What the results of all commands share: JSON under the user's own names, and the files of a run folder."""

import dataclasses
import logging
import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bellmesh.agents.contract.learner import Uncertainty
from bellmesh.agents.planning.planner import Plan
from bellmesh.agents.policies import stored as stored_policy
from bellmesh.agents.policies.function import Controller
from bellmesh.core.archives import RESULT
from bellmesh.core.arrays import Array, Arrays, Floats, Ints
from bellmesh.core.spaces import Finite
from bellmesh.envs.environment import Environment
from bellmesh.server.runs.folder import POLICY, RunFolder

VIEW = "view.npz"
HIDDEN = {"hidden": True}
OPTIONAL = {"optional": True}
NOT_SAVED = "Its function was given in Python, not as FILE.py:name, so the policy is not saved."


@dataclass(frozen=True, kw_only=True)
class Result:
    environment: str
    objective: str
    costs: bool
    """Values are costs, so lower is better."""
    seconds: float
    """The wall time of the work itself, without start-up and compilation."""
    notes: tuple[str, ...] = ()

    def to_json(self) -> dict[str, Any]:
        """The object that `--json` prints. A number that is not finite becomes null."""
        found = {}
        for entry in dataclasses.fields(self):
            value = getattr(self, entry.name)
            if not (entry.metadata.get("hidden") or (value is None and entry.metadata.get("optional"))):
                found[entry.name] = self._json(entry.name, value)
        return found

    def save(self, folder: RunFolder) -> None:
        folder.write_json(RESULT, self.to_json())

    def _json(self, name: str, value: Any) -> Any:
        return plain(value)


@dataclass(frozen=True, kw_only=True)
class Tables(Result):
    """A result with a value for each state and, unless it is passive, a policy."""

    env: Environment = field(repr=False, metadata=HIDDEN)
    values: Floats = field(default=None, metadata=OPTIONAL)  # type: ignore[arg-type]
    """In state order. NaN where there is none."""
    policy: Ints | None = field(default=None, metadata=OPTIONAL)
    """Each state's action: its number in a space of numbers, otherwise its index. One below the first means none."""
    actions: Ints | None = field(default=None, repr=False, metadata=HIDDEN)
    """The same as indices, with a row for each step if the policy depends on time."""
    controller: Controller | None = field(default=None, repr=False, metadata=HIDDEN)
    """The policy, where it is not a table of states. Call it with an observation."""
    states: Finite | None = field(default=None, repr=False, metadata=HIDDEN)
    """What the tables are by, if that is not the observation."""
    value_intervals: Floats | None = field(default=None, metadata=OPTIONAL)
    """From a posterior: the low and high ends of each state's 95% credible interval."""
    probability_best: Floats | None = field(default=None, metadata=OPTIONAL)
    """From a posterior: by state and action."""

    @property
    def spaces(self) -> tuple[Finite, Finite]:
        return self.states or self.env.description.observations, self.env.description.actions  # type: ignore[return-value]

    @property
    def q_values(self) -> Floats | None:
        """The value of each state and action, NaN where there is none."""
        if (entries := self._q_entries()) is None:
            return None
        table = np.full([space.size for space in self.spaces], np.nan)
        table[entries[:2]] = entries[2]
        return table

    def save(self, folder: RunFolder) -> None:
        from bellmesh.envs.files.csv_output import names_of, write_csv

        states, actions = self.spaces
        worth = "cost" if self.costs else "value"
        if self.values is not None:
            with folder.writing("values.csv") as file:
                write_csv(file, {"state": names_of(states, np.arange(states.size)), worth: self.values} | self._ends())
        if self.actions is not None:
            with folder.writing(POLICY) as file:
                write_csv(file, self._policy_columns())
        if self.controller:
            save_controller(folder, self.controller)
        if view := self._view():
            folder.write_arrays(VIEW, view)
        if (entries := self._q_entries()) is not None:
            with folder.writing("q_values.csv") as file:
                write_csv(
                    file,
                    {"state": names_of(states, entries[0]), "action": names_of(actions, entries[1]), worth: entries[2]},
                )
        super().save(folder)

    def _policy_columns(self) -> dict[str, Any]:
        from bellmesh.envs.files.csv_output import names_of

        assert self.actions is not None
        (states, actions), flat = self.spaces, self.actions.ravel()
        step, state = np.divmod(np.arange(len(flat)), states.size)
        columns = {"state": names_of(states, state), "action": names_of(actions, flat)}
        return {"step": step} | columns if self.actions.ndim > 1 else columns

    def _ends(self) -> Arrays:
        return {} if self.value_intervals is None else dict(zip(("low", "high"), self.value_intervals.T, strict=True))

    def _view(self) -> Arrays:
        """What a report draws."""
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

    def _json(self, name: str, value: Any) -> Any:
        states, actions = self.spaces
        if name == "policy":
            labels = [*actions.labels(), None]
            return dict(zip(states.labels(), (labels[i] for i in (value - actions.offset).tolist()), strict=True))
        if isinstance(value, np.ndarray) and value.ndim == 2:
            keys = ("low", "high") if name.endswith("_intervals") else actions.labels()
            rows = (dict(zip(keys, row, strict=True)) if row.count(None) < len(row) else None for row in plain(value))
            return dict(zip(states.labels(), rows, strict=True))
        if isinstance(value, np.ndarray):
            return dict(zip(states.labels(), plain(value), strict=True))
        return plain(value)


def save_controller(folder: RunFolder, controller: Controller) -> None:
    if controller.savable:
        folder.write_arrays(stored_policy.FILE, stored_policy.to_arrays(controller))
    else:
        logging.getLogger("bellmesh").warning(NOT_SAVED)


def uncertainty_fields(env: Environment, uncertainty: Uncertainty | None) -> dict[str, Any]:
    if uncertainty is None or (uncertainty.notes and np.isnan(uncertainty.low).all()):
        return {}
    ends = np.sort(shown(env, np.column_stack([uncertainty.low, uncertainty.high])), axis=1)
    return {"value_intervals": ends, "probability_best": uncertainty.probability_best}


def table_fields(env: Environment, values: Floats | None, actions: Ints | None) -> dict[str, Any]:
    """The fields of `Tables`, from values in rewards and actions as indices."""
    first = actions if actions is None or actions.ndim == 1 else actions[0]
    policy = None if first is None else first + np.int64(env.description.actions.offset)
    return {"values": None if values is None else shown(env, values), "policy": policy, "actions": actions}


def plan_entries(plan: Plan) -> tuple[Ints, Ints, Floats]:
    return plan.model.pair_state, plan.model.action, shown(plan.model, plan.q_values())


def shown(env: Environment, rewards: Any) -> Any:
    """Rewards as the user knows them: costs get their sign back."""
    return 0.0 - rewards if env.description.costs else rewards


def plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return plain(vars(value))
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, np.ndarray):
        return _with_nulls(value).tolist()
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _with_nulls(array: Array) -> Array:
    finite = np.isfinite(array)
    return array if finite.all() else np.where(finite, array.astype(object), None)  # type: ignore[call-overload]
