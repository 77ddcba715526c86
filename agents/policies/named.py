"""A policy by the names of states and actions, for where their spaces are not known beforehand."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bellmesh.agents.planning.action_table import ANY_ACTION, ActionTable
from bellmesh.agents.policies.csv import policy_in, policy_sheet
from bellmesh.core.archives import SETTINGS, read_json
from bellmesh.core.errors import InputError, unknown
from bellmesh.core.spaces import Box, Discrete, Finite, Space
from bellmesh.envs.files.log_columns import Columns, joined, plain_name

OTHERS = "*"


@dataclass(frozen=True)
class NamedPolicy:
    """For each state, the probability of each action. An action of None means no advice."""

    chances: dict[str, dict[str | None, float]]
    columns: Columns

    @classmethod
    def read(cls, path: Path, columns: Columns) -> "NamedPolicy":
        """From a run folder, or a CSV file with the columns of `columns` or else state and action."""
        if path.is_dir():
            path, columns = path / "policy.csv", columns_of(path) or Columns()
        try:
            sheet, own = policy_sheet(path, columns.state, columns.action), columns
        except InputError as error:
            if "has no column" not in str(error) or columns == Columns():
                raise
            try:
                sheet, own = policy_sheet(path), Columns()
            except InputError:
                raise error from None
        parts = [sheet.names(column) for column in own.state]
        for column, ((index,), _) in zip(own.state, parts, strict=True):
            sheet.require(column, index < 0)
        cells = zip(*([plain_name(name) for name in names.gather(index)] for (index,), names in parts), strict=True)
        labels = [OTHERS if set(row) == {OTHERS} else joined(row) for row in cells]
        states = {label: i for i, label in enumerate(dict.fromkeys(labels))}
        (action,), names = sheet.names(own.action)
        table = policy_in(sheet, np.array([states[label] for label in labels]), action, len(states))
        if table.steps > 1:
            raise InputError(f"{path.name} depends on time, and a log has no horizon.")
        actions = [*map(plain_name, names), None]
        return cls({label: {actions[a]: p for a, p in table.chances(i, 0).items()} for label, i in states.items()}, own)

    def lookup(self) -> Any:
        """A function from a state's name to its entry, or None. Spaces in a tuple make no difference."""
        space, entries = Discrete(len(self.chances), names=tuple(self.chances)), list(self.chances.values())
        return lambda label: self.chances.get(OTHERS) if (found := space.find(label)) is None else entries[found]

    def asker(self, observations: Space, actions: Finite) -> Any:
        """A function from an environment's observation to the probabilities of its actions' indices."""
        find = self.lookup()
        if isinstance(observations, Box) and len(self.columns.bins) < observations.low.size:
            raise InputError("The observations are continuous, and this policy does not have bins for them all.")

        def ask(item: Any) -> dict[int, float]:
            entry = find(self.columns.label(item)) or {None: 1.0}
            return {ANY_ACTION if name is None else actions.index(name, "action"): p for name, p in entry.items()}

        return ask

    def table(self, observations: Finite, actions: Finite) -> ActionTable:
        ask = self.asker(observations, actions)
        own = (observations.item(state) for state in range(observations.size))
        names = [self.columns.label(observations.item(state)) for state in range(min(observations.size, 10_000))]
        known = Discrete(len(self.chances), names=tuple(self.chances))
        if len(names) == observations.size and all(known.find(name) is None for name in names):
            raise unknown("state", next(iter(self.chances)), names)
        entries = [(state, *entry) for state, item in enumerate(own) for entry in ask(item).items()]
        row, action, probability = np.array(entries).T
        return ActionTable.from_entries(row, action, probability, observations.size)


def columns_of(folder: Path) -> Columns | None:
    """Those under which a folder's policy was fitted to a log, if it was."""
    stored = (read_json(folder / SETTINGS) or {}).get("columns")
    return stored and Columns.given(stored["state"], stored["bins"], action=stored["action"])
