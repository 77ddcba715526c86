"""Everything that can stand for a policy: a run folder, a CSV file, a rule in Python, a result or an array."""

import inspect
import numbers
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..core.arrays import Array
from ..core.errors import InputError, summarise
from ..core.objective import Objective
from ..core.spaces import Box, Finite, Space, start_of
from ..core.user_code import UserCode, is_reference
from ..envs.environment import Environment
from .planning.planner import plan
from .policy import ANY_ACTION, Policy

_MAX_TABULATED = 20_000_000
_REPEATED_CALLS = 2000


class Rule:
    """A user's function from a state to an action, or to a dict of actions' probabilities.

    If it has a parameter called `step`, it is also told how many steps the episode has had.
    """

    def __init__(self, name: str, function: Callable[..., Any], observations: Space, actions: Space) -> None:
        self.name, self._function = name, function
        self._observations, self._actions = observations, actions
        self.takes_step = "step" in inspect.signature(function).parameters

    def ask(self, observation: Any, step: int = 0) -> Any:
        """From what a learner would see to a vector, or to a dict from the indices of actions to probabilities."""
        state = observation.copy() if isinstance(self._observations, Box) else self._observations.item(int(observation))
        try:
            answer = self._function(state, step=step) if self.takes_step else self._function(state)
        except Exception as error:
            raise InputError(f"In state {state!r}, {self.name} raised {summarise(error)}") from error
        try:
            return self._understand(answer)
        except (ValueError, TypeError) as error:
            raise InputError(f"In state {state!r}, {self.name} returned {answer!r:.80}. {error}") from None

    def table(self, states: Array, steps: int = 1) -> Policy | None:
        """The rule's answers in `states`, or None if it answers at random. Where it fails, the table has a gap."""
        assert not isinstance(self._observations, Box)
        size, steps = self._observations.size, steps if self.takes_step else 1
        if len(states) * steps > _MAX_TABULATED:
            raise InputError(
                f"{self.name} would be called {len(states) * steps:,} times; the limit is {_MAX_TABULATED:,}."
            )
        answers, reasons = {}, {}
        for step in range(steps):
            for state in states.tolist():
                try:
                    answers[step * size + state] = self.ask(state, step)
                except InputError as error:
                    reasons[state] = str(error)
        rows = list(answers)
        for row in np.random.default_rng(0).choice(rows, _REPEATED_CALLS).tolist() if rows else ():
            if self.ask(row % size, row // size) != answers[row]:
                return None
        entries = [(row, *entry) for row, answer in answers.items() for entry in answer.items()]
        row, action, probability = np.array(entries).reshape(-1, 3).T
        return Policy.from_entries(row, action, probability, size, steps, reasons)

    def _understand(self, answer: Any) -> Any:
        if isinstance(self._actions, Box):
            vector = np.asarray(answer, float).reshape(self._actions.low.size)
            if not np.isfinite(vector).all():
                raise InputError("An action must be finite.")
            return vector
        if isinstance(answer, np.ndarray | list):
            answer = tuple(answer) if np.ndim(answer) else np.asarray(answer).item()
        chances = answer if isinstance(answer, Mapping) else {answer: 1.0}
        if not (abs(sum(chances.values()) - 1) <= 1e-6 and min(chances.values()) >= 0):
            raise InputError("Probabilities must be 0 or more and sum to 1.")
        return {_action_index(self._actions, action): float(chance) for action, chance in chances.items()}


def load_policy(source: Any, env: Environment, objective: Objective) -> Policy | Rule:
    observations, actions = env.description.observations, env.description.actions
    if isinstance(source, str) and is_reference(source):
        code = UserCode.read(source)
        if not callable(code.target):
            raise InputError(f"{code} is not a function.")
        return Rule(str(code), code.target, observations, actions)
    if callable(source):
        return Rule(getattr(source, "__name__", "the rule"), source, observations, actions)
    if isinstance(observations, Box) or isinstance(actions, Box):
        raise InputError(f"{env.description.name} has a continuous space, so its policy must be a function.")
    if isinstance(source, Policy):
        return source
    if isinstance(source, str) and source == "uniform":
        return Policy.uniform(observations.size)
    if isinstance(source, str) and source == "optimal":
        if env.model is None:
            raise InputError(f"The optimal policy of {env.description.name} is not known, since its model is not.")
        return plan(env.model, objective).policy
    if isinstance(source, str | os.PathLike):
        from .policy_csv import read_policy

        path = Path(source).expanduser()
        if not path.exists():
            raise InputError(
                f"There is no policy at {source}. Give a run folder, a CSV file, FILE.py:function, optimal or uniform."
            )
        return read_policy(path / "policy.csv" if path.is_dir() else path, observations, actions)
    if isinstance(source, Mapping):
        named: dict[Any, Any] = {
            state if state == "*" else observations.index(state, "state"): it for state, it in source.items()
        }
        return Rule("the policy", lambda s: named.get(observations.find(s), named.get("*")), observations, actions)
    indices = getattr(source, "actions", None)
    return _from_array(np.asarray(source if indices is None else indices + start_of(actions)), observations, actions)


def load_table(source: Any, env: Environment, objective: Objective) -> Policy:
    """A policy that compiled code can follow."""
    policy, observations = load_policy(source, env, objective), env.description.observations
    if isinstance(observations, Box):
        raise InputError(f"{env.description.name} has continuous observations, so its policy cannot be a table.")
    states = env.model.live_states if env.model else np.arange(observations.size)
    table = policy.table(states) if isinstance(policy, Rule) else policy
    if table is None:
        raise InputError("This rule answers at random. Have it return a dict of the actions' probabilities instead.")
    table.check_steps(objective)
    return table


def _from_array(array: Array, observations: Finite, actions: Finite) -> Policy:
    if array.dtype.kind == "f" and array.shape == (observations.size, actions.size):
        if not ((array >= 0).all() and np.allclose(array.sum(axis=1), 1)):
            raise InputError("Each state's probabilities must be 0 or more and sum to 1.")
        return Policy.stochastic(array / array.sum(axis=1, keepdims=True))
    if array.dtype.kind in "iu" and array.ndim in (1, 2) and array.shape[-1] == observations.size and array.size:
        indices = array.astype(np.int64) - start_of(actions)
        if indices.min() >= ANY_ACTION and indices.max() < actions.size:
            return Policy.deterministic(indices)
    raise InputError(
        f"As an array, a policy is an action of {actions} for each of the {observations.size:,} states, "
        "or floats that give a probability to each state and action."
    )


def _action_index(actions: Finite, action: Any) -> int:
    """By name or value; or by position, if no action's name is a number."""
    is_position = isinstance(action, numbers.Integral) and 0 <= int(action) < actions.size
    return int(action) if is_position and not actions.has_numbers else actions.index(action, "action")
