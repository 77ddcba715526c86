"""Policies fitted to a log, which go by the names of states and actions and may put readings into bins."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bellmesh.agents.contract import ANY_ACTION, ActionTable, Advice, Chooser, Policy
from bellmesh.agents.policies.actors import PythonChooser
from bellmesh.agents.policies.base import ANY_LEGAL, BasePolicy, with_legal_actions
from bellmesh.agents.policies.csv import OTHERS, REFUSAL, REFUSED, policy_in, policy_sheet
from bellmesh.agents.policies.table import NO_ADVICE, TablePolicy
from bellmesh.core.archives import SETTINGS, read_json
from bellmesh.core.errors import InputError, unknown
from bellmesh.core.spaces import Discrete, Encoded, Finite, indexed, require_indexed
from bellmesh.core.spaces.labels import in_part_order
from bellmesh.envs.environment import Environment
from bellmesh.envs.files.header import MissingColumn
from bellmesh.envs.files.log_columns import Columns, joined, plain_name

_MOST_LOOKED_UP = 2**22
type Chances = dict[str | None, float]
"""The probability of each action by its name. None stands for no advice."""


@dataclass(frozen=True)
class NamedTable:
    """The actions in each state, by name, with no spaces. The state `OTHERS` stands for all unlisted ones."""

    chances: dict[str, Chances]
    columns: Columns

    @classmethod
    def read(cls, path: Path, columns: Columns) -> NamedTable:
        """From a run folder, or a CSV file with the columns of `columns` or else state and action."""
        if path.is_dir():
            path, columns = path / "policy.csv", columns_of(path) or Columns()
        try:
            sheet, own = policy_sheet(path, columns.state, columns.action), columns
        except MissingColumn as error:
            if columns == Columns():
                raise
            try:
                sheet, own = policy_sheet(path), Columns()
            except MissingColumn:
                raise error from None
        parts = [sheet.names(column) for column in own.state]
        for column, ((index,), _) in zip(own.state, parts, strict=True):
            sheet.require(column, index < 0)
        cells = zip(*([plain_name(name) for name in names.gather(index)] for (index,), names in parts), strict=True)
        labels = [OTHERS if set(row) == {OTHERS} else joined(row) for row in cells]
        states = {label: i for i, label in enumerate(dict.fromkeys(labels))}
        (action,), names = sheet.names(own.action)
        if REFUSAL in names:
            action = np.where(action == names.to_list().index(REFUSAL), REFUSED, action)
        table = policy_in(sheet, np.array([states[label] for label in labels]), action, len(states))
        if table.steps > 1:
            raise InputError(f"{path.name} depends on time, and a log has no horizon.")
        actions = [*map(plain_name, names), None]
        chances = {label: {actions[a]: p for a, p in table.chances(i, 0).items()} for label, i in states.items()}
        return cls({label: entry for label, entry in chances.items() if entry}, own)

    def lookup(self) -> Callable[[str], Chances | None]:
        """A function from a state's name to its entry, or None. Spaces in a tuple make no difference."""
        space, entries = Discrete(len(self.chances), names=tuple(self.chances)), list(self.chances.values())
        return lambda label: self.chances.get(OTHERS) if (found := space.find(label)) is None else entries[found]


@dataclass(eq=False, repr=False)
class NamedPolicy(BasePolicy):
    """Follows a `NamedTable`. An observation is put into its bins, and then looked up by name."""

    actions: Finite
    table: NamedTable

    @property
    def otherwise(self) -> str:
        names = self.table.chances.get(OTHERS, {None: 1.0})
        return ANY_LEGAL if list(names) == [None] else "take " + " or ".join(name or ANY_LEGAL for name in names)

    @property
    def definition(self) -> object:
        return self.table.chances, dataclasses.asdict(self.table.columns)

    def advice(self, observation: Encoded, step: int, legal: Sequence[int]) -> Advice:
        return self._entry(self.observations.item(observation))

    def chooser(self) -> Chooser:
        legal = np.ones(self.actions.size, bool)

        def ask(observation: Encoded, step: int) -> Advice:
            return with_legal_actions(self._entry(self.observations.item(observation)), np.flatnonzero(legal).tolist())

        return PythonChooser.of(ask, self.observations, self.actions, legal)

    def for_environment(self, env: Environment) -> Policy:
        """Where the environment's states can be listed, it becomes a table of them."""
        observations, columns = env.description.observations, self.table.columns
        actions = require_indexed(env.description.actions, "A policy from a log")
        moved = NamedPolicy(observations, actions, self.table, model=env.model)
        if observations.is_continuous and len(columns.bins) < observations.dimensions:
            raise InputError("The observations are continuous, and this policy does not have bins for them all.")
        if not (states := indexed(observations)) or (states.size > _MOST_LOOKED_UP and env.model is None):
            return moved
        names = [columns.label(states.item(state)) for state in range(min(states.size, 10_000))]
        known = Discrete(len(self.table.chances), names=tuple(self.table.chances))
        if len(names) == states.size and all(known.find(name) is None for name in names):
            raise unknown("state", next(iter(self.table.chances)), names)
        entries = [(state, *one) for state in range(states.size) for one in moved._entry(states.item(state)).items()]
        row, action, probability = np.array(entries).T
        table = ActionTable.from_entries(row, action, probability, states.size)
        return TablePolicy(states, actions, table, NO_ADVICE, model=env.model)

    def _asked(self, observation: object, step: int, legal: Iterable[object] | None) -> tuple[Advice, list[int]]:
        """It takes any reading, whether or not the log had it."""
        allowed = [self.actions.index(one, "action") for one in legal or ()]
        return self._checked(
            self._entry(in_part_order(observation, self.table.columns.state)), allowed, observation
        ), allowed

    def _entry(self, item: object) -> dict[int, float]:
        entry = self._find(self.table.columns.label(item)) or {None: 1.0}
        return {ANY_ACTION if name is None else self.actions.index(name, "action"): p for name, p in entry.items()}

    @functools.cached_property
    def _find(self) -> Callable[[str], Chances | None]:
        return self.table.lookup()


def columns_of(folder: Path) -> Columns | None:
    """Those under which a folder's policy was fitted to a log, if it was."""
    stored = (read_json(folder / SETTINGS) or {}).get("columns")
    return stored and Columns.given(stored["state"], stored["bins"], action=stored["action"])
