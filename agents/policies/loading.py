"""Everything that can stand for a policy: a run folder, a CSV file, a rule in Python, a result or an array."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from bellmesh.agents.planning.action_table import ANY_ACTION, ActionTable
from bellmesh.agents.planning.planner import plan
from bellmesh.agents.policies.forms import AnyPolicy, tabulated
from bellmesh.agents.policies.function import Controller
from bellmesh.agents.policies.rule import Rule
from bellmesh.agents.policies.stored import FILE, carried_over, read_controller
from bellmesh.agents.policies.stored_names import about_folder, spaces_in, spaces_of
from bellmesh.core.archives import SETTINGS, read_json
from bellmesh.core.arrays import Array, Ints
from bellmesh.core.errors import InputError
from bellmesh.core.objective import Objective
from bellmesh.core.spaces import Box, Finite, Space
from bellmesh.core.spaces.naming import places, require_same_parts
from bellmesh.core.user_code.loading import UserCode, is_reference
from bellmesh.envs.environment import Environment
from bellmesh.envs.models.building import check_size


def load_policy(source: Any, env: Environment, objective: Objective, trust: bool = False) -> AnyPolicy:
    """With `trust`, a folder may run code that this user's Bellmesh has no record of."""
    observations, actions = env.description.observations, env.description.actions
    source = getattr(source, "controller", None) or source
    if isinstance(source, str | os.PathLike) and (folder := Path(source).expanduser()).is_dir():
        with about_folder(folder):
            if (folder / FILE).is_file():
                return _as_rule(read_controller(folder, env, trust))
            _require_same_parts(folder, spaces_of(observations, actions))
    if isinstance(source, Controller):
        return _as_rule(carried_over(source, env))
    if fitted := _fitted(source):
        return _from_names(fitted, observations, actions)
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
    if isinstance(source, ActionTable):
        return source
    check_size("A table of this policy", observations.size, 0)
    if isinstance(source, str) and source == "uniform":
        return ActionTable.uniform(observations.size)
    if isinstance(source, str) and source == "optimal":
        if env.model is None:
            raise InputError(f"The optimal policy of {env.description.name} is not known, since its model is not.")
        return plan(env.model, objective).policy
    if isinstance(source, str | os.PathLike):
        from bellmesh.agents.policies.csv import read_policy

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
    if hasattr(source, "spaces") and source.actions is not None:
        return _from_result(source.actions, source.spaces, observations, actions)
    return _from_array(np.asarray(source), observations, actions)


def load_followed(source: Any, env: Environment, objective: Objective, trust: bool = False) -> AnyPolicy:
    """A policy for a passive learner: a table where the states can be listed, since that is fastest."""
    policy, observations = load_policy(source, env, objective, trust), env.description.observations
    if isinstance(policy, Controller) and "filter" in policy.recipe:
        raise InputError("This policy remembers, so a state has no one value under it. Use `evaluate`.")
    if isinstance(policy, Rule) and policy.reads_step:
        raise InputError("This rule depends on the step, so a state has no one value under it. Use `evaluate`.")
    if isinstance(observations, Box) or isinstance(env.description.actions, Box):
        return policy
    table = tabulated(policy, env.model, observations.size) or policy
    if isinstance(table, Rule):
        raise InputError(
            "This rule answers at random, or changes as it is called. Have it depend on the state alone, and return "
            "a dict of the actions' probabilities if it must mix them."
        )
    if isinstance(table, ActionTable):
        table.check_steps(objective)
    return table


def _as_rule(controller: Controller) -> Controller | Rule:
    return controller.rule() if controller.recipe["kind"] == "rule" else controller


def _require_same_parts(folder: Path, given: dict[str, Space]) -> None:
    """A table's rows are matched by name, but the name (3, 5) does not say which part is which."""
    own = spaces_in((read_json(folder / SETTINGS) or {}).get("names", {}), given)
    for kind, space in given.items():
        require_same_parts(own[kind], space, kind)


def _from_result(indices: Ints, own: tuple[Finite, Finite], observations: Finite, actions: Finite) -> ActionTable:
    """The table of a result, whose spaces are `own`, by name. A state that it lacks is a gap."""
    state, action = places(own[0], observations, "state"), places(own[1], actions, "action")
    by_step = np.atleast_2d(np.append(action, ANY_ACTION)[indices])
    rows = (np.arange(len(by_step))[:, None] * observations.size + state).ravel()
    return ActionTable.from_entries(rows, by_step.ravel(), np.ones(len(rows)), observations.size, len(by_step))


def _from_array(array: Array, observations: Finite, actions: Finite) -> ActionTable:
    if array.dtype.kind == "f" and array.shape == (observations.size, actions.size):
        if not ((array >= 0).all() and np.allclose(array.sum(axis=1), 1)):
            raise InputError("Each state's probabilities must be 0 or more and sum to 1.")
        return ActionTable.stochastic(array / array.sum(axis=1, keepdims=True))
    if array.dtype.kind in "iu" and array.ndim in (1, 2) and array.shape[-1] == observations.size and array.size:
        indices = array.astype(np.int64) - actions.offset
        if indices.min() >= ANY_ACTION and indices.max() < actions.size:
            return ActionTable.deterministic(indices)
    raise InputError(
        f"As an array, a policy is an action of {actions} for each of the {observations.size:,} states, "
        "or floats that give a probability to each state and action."
    )


def _fitted(source: Any) -> Any:
    """The `NamedPolicy` of a result or a folder of `fit`."""
    if hasattr(source, "named_policy"):
        return source.named_policy()
    if isinstance(source, str | os.PathLike) and (folder := Path(source).expanduser()).is_dir():
        from bellmesh.agents.policies.named import NamedPolicy, columns_of

        return (columns := columns_of(folder)) and NamedPolicy.read(folder, columns)
    return None


def _from_names(named: Any, observations: Space, actions: Space) -> ActionTable | Rule:
    if isinstance(actions, Box):
        raise InputError("A policy from a log has discrete actions.")
    if not isinstance(observations, Box):
        return named.table(observations, actions)  # type: ignore[no-any-return]
    ask, anything = named.asker(observations, actions), dict.fromkeys(range(actions.size), 1 / actions.size)

    def answer(observation: Any) -> dict[Any, float]:
        found = ask(observation)
        return {actions.item(action): p for action, p in (anything if ANY_ACTION in found else found).items()}

    return Rule("the policy", answer, observations, actions)
