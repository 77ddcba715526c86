"""Everything that can stand for a policy: a run folder, a CSV file, a rule in Python, a result or an array."""

import dataclasses
import inspect
import numbers
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from ..core.arrays import Array
from ..core.errors import InputError, summarise
from ..core.files import read_arrays
from ..core.fingerprint import fingerprint
from ..core.objective import Objective
from ..core.spaces import Box, Finite, Space, start_of
from ..core.user_code import UserCode, is_reference, target_of
from ..envs.environment import Environment
from ..envs.model import MDP
from ..envs.pomdp import POMDP
from .approximate import estimates
from .controller import FILE, Controller
from .parts.follower import Follower
from .planning.planner import plan
from .players import Asker, Player
from .policy import ANY_ACTION, Policy

_MAX_TABULATED = 20_000_000
_REPEATED_CALLS = 2000


class Rule:
    """A user's function from a state to an action, or to a dict of actions' probabilities.

    If it has a parameter called `step`, it is also told how many steps the episode has had.
    """

    def __init__(
        self, name: str, code: Any, observations: Space, actions: Space, keywords: Mapping[str, Any] | None = None
    ) -> None:
        self.name, self.code, self.keywords = name, code, keywords or {}
        self._observations, self._actions = observations, actions
        self.takes_step = "step" in inspect.signature(target_of(code)).parameters

    def ask(self, observation: Any, step: int = 0) -> Any:
        """From what a learner would see to a vector, or to a dict from the indices of actions to probabilities."""
        state = observation.copy() if isinstance(self._observations, Box) else self._observations.item(int(observation))
        answer = self.answer(state, step)
        try:
            return self._understand(answer)
        except (ValueError, TypeError) as error:
            raise InputError(f"In state {state!r}, {self.name} returned {answer!r:.80}. {error}") from None

    def answer(self, state: Any, step: int = 0) -> Any:
        """What the function itself returns."""
        try:
            return target_of(self.code)(state, **self.keywords, **{"step": step} if self.takes_step else {})
        except Exception as error:
            raise InputError(f"In state {state!r}, {self.name} raised {summarise(error)}") from error

    def chooser(self) -> Asker:
        return Asker.of(self.ask, self._observations, self._actions)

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


AnyPolicy: TypeAlias = Policy | Rule | Controller


def load_policy(source: Any, env: Environment, objective: Objective) -> AnyPolicy:
    observations, actions = env.description.observations, env.description.actions
    pomdp = env if isinstance(env, POMDP) else None
    source = getattr(source, "controller", None) or source
    if isinstance(source, str | os.PathLike) and (path := Path(source).expanduser() / FILE).is_file():
        if (stored := read_arrays(path)) is None:
            raise InputError(f"{path} is damaged. The command that made the folder writes it again.")
        source = Controller.from_arrays(stored, observations, actions, pomdp)
    if fitted := _fitted(source):
        return _from_names(fitted, observations, actions)
    if isinstance(source, Controller) and source.recipe["kind"] == "rule":
        return _rule_of(dataclasses.replace(source, observations=observations, actions=actions))
    if isinstance(source, Controller):
        return source.on(observations, actions, pomdp)
    if (
        isinstance(source, str)
        and source == "uniform"
        and isinstance(observations, Box)
        and not isinstance(actions, Box)
    ):
        return Controller({"kind": "uniform"}, {}, observations, actions)
    if isinstance(source, str) and is_reference(source):
        code = UserCode.read(source)
        if not callable(code.target):
            raise InputError(f"{code} is not a function.")
        return Rule(str(code), code, observations, actions)
    if callable(source):
        return Rule(getattr(source, "__name__", "the rule"), source, observations, actions)
    if isinstance(observations, Box) or isinstance(actions, Box):
        raise InputError(f"{env.description.name} has a continuous space, so its policy cannot be a table of states.")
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


def load_followed(source: Any, env: Environment, objective: Objective) -> AnyPolicy:
    """A policy for a passive learner: a table where the states can be listed, since that is fastest."""
    policy, observations = load_policy(source, env, objective), env.description.observations
    if isinstance(policy, Controller) and "filter" in policy.recipe:
        raise InputError("This policy remembers, so a state has no one value under it. Use `evaluate`.")
    if isinstance(observations, Box) or isinstance(env.description.actions, Box):
        return policy
    table = tabulated(policy, env.model, observations.size) or policy
    if isinstance(table, Rule):
        raise InputError("This rule answers at random. Have it return a dict of the actions' probabilities instead.")
    if isinstance(table, Policy):
        table.check_steps(objective)
    return table


def tabulated(policy: AnyPolicy, model: MDP | None, states: int, steps: int = 1) -> Policy | None:
    """The policy as a table, unless it remembers or answers at random. Only a model says which actions are legal."""
    if isinstance(policy, Controller) and policy.recipe["kind"] == "rule":
        policy = _rule_of(policy)
    if isinstance(policy, Rule):
        return policy.table(model.live_states if model else np.arange(states), steps)
    if isinstance(policy, Controller):
        if model is None or "filter" in policy.recipe:
            return None
        outputs = estimates.outputs(policy.chooser(policy.observations).function, np.arange(states))
        legal = np.full(outputs.shape, -np.inf)
        legal[model.pair_state, model.action] = 0.0
        return Policy.deterministic((outputs + legal).argmax(axis=1))
    return policy


def chooser_for(policy: AnyPolicy) -> Any:
    """The compiled form of a policy that does not remember."""
    if isinstance(policy, Controller):
        return policy.chooser(policy.observations)
    return policy.chooser() if isinstance(policy, Rule) else Follower.of(policy)


def player_for(policy: AnyPolicy, lanes: int) -> Any:
    return policy.player(lanes) if isinstance(policy, Controller) else Player(chooser_for(policy))


def identity_of(policy: AnyPolicy) -> str:
    """Changes when the policy does."""
    if isinstance(policy, Rule):
        return fingerprint(target_of(policy.code), repr(policy.keywords))
    if isinstance(policy, Controller):
        return fingerprint(repr(policy.recipe), *policy.arrays.values())
    return fingerprint(policy.first, policy.action, policy.probability)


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


def _rule_of(tuned: Controller) -> Rule:
    name = getattr(tuned.code, "__name__", str(tuned.code))
    return Rule(name, tuned.code, tuned.observations, tuned.actions, tuned.recipe["parameters"])


def _fitted(source: Any) -> Any:
    """The `NamedPolicy` of a result or a folder of `fit`."""
    if hasattr(source, "named_policy"):
        return source.named_policy()
    if isinstance(source, str | os.PathLike) and (folder := Path(source).expanduser()).is_dir():
        from .named_policy import NamedPolicy, columns_of

        return (columns := columns_of(folder)) and NamedPolicy.read(folder, columns)
    return None


def _from_names(named: Any, observations: Space, actions: Space) -> Policy | Rule:
    if isinstance(actions, Box):
        raise InputError("A policy from a log has discrete actions.")
    if not isinstance(observations, Box):
        return named.table(observations, actions)  # type: ignore[no-any-return]
    ask, anything = named.asker(observations, actions), dict.fromkeys(range(actions.size), 1 / actions.size)

    def answer(observation: Any) -> dict[Any, float]:
        found = ask(observation)
        return {actions.item(action): p for action, p in (anything if ANY_ACTION in found else found).items()}

    return Rule("the policy", answer, observations, actions)
