"""The baseline policy that a fit falls back on, over the states of a log."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from bellmesh.agents.policies.csv import OTHERS
from bellmesh.agents.policies.named import Chances, NamedTable
from bellmesh.agents.policies.rule import RulePolicy
from bellmesh.core.arrays import Floats, Ints
from bellmesh.core.errors import InputError
from bellmesh.core.spaces import Discrete
from bellmesh.core.user_code.loading import UserCode, is_reference
from bellmesh.envs.files.log_columns import Columns, plain_name
from bellmesh.envs.files.log_csv import Log


def fallback_for(
    against: object, log: Log, columns: Columns
) -> tuple[Callable[[int], Chances | None] | None, NamedTable | None]:
    """A function from a state to its actions, or None for the logged behaviour; and any table that it is from."""
    if against is None or (isinstance(against, str) and against == "logged"):
        return None, None
    if isinstance(against, str) and against == "uniform":
        return lambda state: {None: 1.0}, None
    if callable(against) or (isinstance(against, str) and is_reference(against)):
        code = UserCode.read(against) if isinstance(against, str) else against
        return _Averaged(RulePolicy(log.states, log.actions, code), log), None
    if isinstance(against, Mapping):
        entries = {str(key): one if isinstance(one, Mapping) else {one: 1.0} for key, one in against.items()}
        table = NamedTable({key: {str(name): p for name, p in one.items()} for key, one in entries.items()}, columns)
    elif isinstance(against, str | os.PathLike) and Path(against).expanduser().exists():
        table = NamedTable.read(Path(against).expanduser(), columns)
    else:
        raise InputError(
            f"There is no policy at {against}. Give a run folder, a CSV file, FILE.py:function, logged or uniform."
        )
    find = table.lookup()

    def ask(state: int) -> Chances | None:
        if (entry := find(log.states.label(state))) is None or (columns.bins and entry is table.chances.get(OTHERS)):
            raw = [find(table.columns.label(item)) for item in log.examples(state)] if columns.bins else []
            entry = _mean([one for one in raw if one]) or entry
        return entry

    return ask, table


class _Averaged:
    """A rule's answers over a few of the values in a state, which differ only within a bin."""

    def __init__(self, rule: RulePolicy, log: Log) -> None:
        if rule.reads_step:
            raise InputError(f"{rule.name} depends on the step, and a log has no horizon.")
        self._rule, self._log = rule, log

    def __call__(self, state: int) -> Chances | None:
        answers = [self._rule.answer(item) for item in self._log.examples(state)]
        entries = [answer if isinstance(answer, Mapping) else {answer: 1.0} for answer in answers]
        for entry in entries:
            if (
                None in entry
                or not all(isinstance(p, int | float | np.number) and p >= 0 for p in entry.values())
                or abs(sum(entry.values()) - 1) > 1e-6
            ):
                raise InputError(
                    f"In state {self._log.states.label(state)!r}, {self._rule.name} gave neither an action nor "
                    "probabilities that sum to 1."
                )
        return _mean([{plain_name(str(name)): p for name, p in entry.items()} for entry in entries])


def _mean(entries: list[Chances]) -> Chances | None:
    return {name: sum(one.get(name, 0.0) for one in entries) / len(entries) for one in entries for name in one} or None


def pairs_of(ask: Callable[[int], Chances | None] | None, log: Log) -> tuple[Discrete, Ints, Floats]:
    """The actions, with any that only the fallback takes; its pairs; and their probabilities."""
    states, logged = log.states.size, log.actions.size
    has_rows = np.bincount(log.state, minlength=states)
    if ask is None:
        pairs = log.state.astype(np.int64) * logged + log.action
        keys, counts = np.unique(pairs, return_counts=True)
        blank = np.flatnonzero(has_rows == 0)
        return (
            log.actions,
            np.append(keys, blank * logged),
            np.append(counts / has_rows[keys // logged], np.ones(len(blank))),
        )
    extra: dict[str, int] = {}
    rows = []
    for state in range(states):
        if (entry := ask(state)) is None and has_rows[state]:
            raise InputError(
                f"The policy has no action for the logged state {log.states.label(state)!r}. "
                "Add a row for it, or one for the state *."
            )
        for name, p in (entry or {None: 1.0}).items():
            if name is None:
                rows += [(state, index, p / logged) for index in range(logged)]
            elif p:
                found = log.actions.find(name)
                rows.append((state, logged + extra.setdefault(name, len(extra)) if found is None else found, p))
    actions = Discrete(logged + len(extra), names=(*log.actions.labels(), *extra)) if extra else log.actions
    owner, action, chances = np.array(rows).T
    return actions, owner.astype(np.int64) * actions.size + action.astype(np.int64), chances
