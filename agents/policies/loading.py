"""The one loader, from anything that can stand for a policy: a folder, a CSV file, a rule, a result or an array."""

import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from bellmesh.agents.contract import ANY_ACTION, ActionTable, Policy, table_shape
from bellmesh.agents.planning.planner import plan
from bellmesh.agents.policies.base import BasePolicy
from bellmesh.agents.policies.matching import spaces_of
from bellmesh.agents.policies.rule import MAX_TABULATED, RulePolicy
from bellmesh.agents.policies.stored import FILE, read_stored
from bellmesh.agents.policies.stored_names import about_folder, spaces_in
from bellmesh.agents.policies.table import TablePolicy, finite_spaces, uniform_policy
from bellmesh.core.archives import SETTINGS, read_json
from bellmesh.core.arrays import Array
from bellmesh.core.errors import InputError
from bellmesh.core.objective import Objective
from bellmesh.core.spaces import Finite, Space, require_indexed
from bellmesh.core.spaces.naming import require_same_parts
from bellmesh.core.user_code.loading import UserCode, is_reference
from bellmesh.envs.environment import Environment
from bellmesh.envs.tables.model import Model


def load_policy(source: object, env: Environment, objective: Objective, trust: bool = False) -> Policy:
    """The policy that `source` stands for, matched to `env` by name.

    With `trust`, a folder may run code that this user's Bellmesh has no record of.
    """
    about = env.description
    source = getattr(source, "controller", None) or source  # That of a result.
    if isinstance(source, BasePolicy):
        return source.for_environment(env)
    if isinstance(source, str | os.PathLike):
        return _from_text(source, env, objective, trust)
    if callable(source):
        return RulePolicy(about.observations, about.actions, source, model=env.model)
    observations, actions = finite_spaces(env)
    if isinstance(source, Mapping):
        return _from_dict(source, observations, actions, env.model)
    return TablePolicy(observations, actions, _from_array(np.asarray(source), observations, actions), model=env.model)


def load_followed(source: object, env: Environment, objective: Objective, trust: bool = False) -> Policy:
    """A policy for a passive learner: a table where the states can be listed, since that is fastest."""
    policy = load_policy(source, env, objective, trust)
    policy.require_objective(objective)
    if policy.remembers:
        raise InputError("This policy remembers, so a state has no one value under it. Use `evaluate`.")
    if policy.users_rule and policy.reads_step:
        raise InputError("This rule depends on the step, so a state has no one value under it. Use `evaluate`.")
    if not (shape := table_shape(policy.observations, policy.actions)) or (shape[0] > MAX_TABULATED and not env.model):
        return policy
    if table := policy.as_table(env.model):
        return TablePolicy(*finite_spaces(env), table, model=env.model)
    if policy.users_rule:
        raise InputError(
            "This rule answers at random, or changes as it is called. Have it depend on the state alone, and return "
            "a dict of the actions' probabilities if it must mix them."
        )
    return policy


def _from_text(source: str | os.PathLike[str], env: Environment, objective: Objective, trust: bool) -> Policy:
    about, path = env.description, Path(source).expanduser()
    if path.is_dir() and (source not in ("uniform", "optimal") or (path / SETTINGS).exists()):
        return _from_folder(path, env, trust)
    if source == "uniform":
        return uniform_policy(env)
    if source == "optimal":
        if env.model is None:
            raise InputError(f"The optimal policy of {about.name} is not known, since its model is not.")
        best = ActionTable.deterministic(plan(env.model, objective).actions)
        return TablePolicy(env.model.states, env.model.actions, best, model=env.model)
    if isinstance(source, str) and is_reference(source):
        if not callable((code := UserCode.read(source)).target):
            raise InputError(f"{code} is not a function.")
        return RulePolicy(about.observations, about.actions, code, model=env.model)
    if not path.exists():
        raise InputError(
            f"There is no policy at {source}. Give a run folder, a CSV file, FILE.py:function, optimal or uniform."
        )
    from bellmesh.agents.policies.csv import read_policy  # Polars is slow to load.

    return read_policy(path, *finite_spaces(env), env.model)


def _from_folder(folder: Path, env: Environment, trust: bool) -> Policy:
    about = env.description
    with about_folder(folder):
        if (folder / FILE).is_file():
            return read_stored(folder, env, trust)
        _require_same_parts(folder, spaces_of(about.observations, about.actions))
    from bellmesh.agents.policies.csv import read_policy  # Polars is slow to load.
    from bellmesh.agents.policies.named import NamedPolicy, NamedTable, columns_of

    if columns := columns_of(folder):
        actions = require_indexed(about.actions, "A policy from a log")
        return NamedPolicy(about.observations, actions, NamedTable.read(folder, columns)).for_environment(env)
    if (folder / "result.json").exists() and not (folder / "policy.csv").exists():
        raise InputError(
            f"{folder} holds no policy. A run saves none if its agent has none, or if its learner, features or rule "
            "was given in Python and not as FILE.py:name."
        )
    return read_policy(folder / "policy.csv", *finite_spaces(env), env.model)


def _from_dict(source: Mapping[object, object], states: Finite, actions: Finite, model: Model | None) -> Policy:
    """Its values are read as a rule's answers are, and only in the states that are asked about."""
    named: dict[object, object] = {
        state if state == "*" else states.index(state, "state"): answer for state, answer in source.items()
    }
    return RulePolicy(
        states, actions, lambda s: named.get(states.find(s), named.get("*")), title="the policy", model=model
    )


def _require_same_parts(folder: Path, given: dict[str, Space]) -> None:
    """A table's rows are matched by name, but the name (3, 5) does not say which part is which."""
    own = spaces_in((read_json(folder / SETTINGS) or {}).get("names", {}), given)
    for kind, space in given.items():
        require_same_parts(own[kind], space, kind)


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
