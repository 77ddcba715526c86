"""`policy.npz`: a policy that is not a table of states, as a JSON recipe and arrays.

A new kind of policy has `stored` and `restore`, and an entry in `_KINDS`.
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bellmesh.agents.contract import Policy, StoredPolicy
from bellmesh.agents.parts.filters.choice import filter_for
from bellmesh.agents.policies.filtered import FilteredPolicy
from bellmesh.agents.policies.function import FunctionPolicy
from bellmesh.agents.policies.learned import LearnedPolicy
from bellmesh.agents.policies.matching import pomdp_for, require_shapes, shapes_of, spaces_of
from bellmesh.agents.policies.rule import RulePolicy
from bellmesh.agents.policies.stored_names import check_unrecorded, record_names, spaces_in
from bellmesh.agents.policies.table import TablePolicy
from bellmesh.agents.policies.vectors import VectorPolicy
from bellmesh.core.archives import read_arrays
from bellmesh.core.arrays import Arrays, prefixed, under
from bellmesh.core.errors import DamagedError
from bellmesh.core.spaces import Space, indexed
from bellmesh.core.spaces.naming import require_same_parts
from bellmesh.core.user_code.loading import UserCode
from bellmesh.core.user_code.trust import load_reference, reference_to
from bellmesh.envs.environment import Environment

FILE = "policy.npz"


class _Kind(NamedTuple):
    restore: Callable[[StoredPolicy, Space, Space], Policy]
    needs: tuple[str, ...]
    """The keys of the recipe, and the arrays, without which the file is damaged."""


_KINDS = {
    "function": _Kind(FunctionPolicy.restore, ("features", "resolution", "tilings", "hidden")),
    "table": _Kind(TablePolicy.restore, ("arrays.actions", "filter")),
    "vectors": _Kind(VectorPolicy.restore, ("arrays.actions", "arrays.vectors", "filter")),
    "rule": _Kind(RulePolicy.restore, ("parameters", "code")),
    "learner": _Kind(LearnedPolicy.restore, ("options", "objective", "mode", "lanes", "workers", "seed", "code")),
}


def is_savable(policy: Policy) -> bool:
    """A function that was given in Python has no file for a saved policy to name, and nor has an option that is one."""
    if (stored := policy.stored()) is None or not isinstance(stored.code, UserCode | None):
        return False
    try:
        json.dumps(stored.recipe)
    except TypeError:
        return False
    return True


def to_arrays(policy: Policy) -> Arrays:
    """The contents of the file, for a policy that `is_savable`."""
    stored = policy.stored()
    assert stored
    hidden = policy.hidden if isinstance(policy, FilteredPolicy) else None
    about = stored.recipe | {"spaces": shapes_of(policy.observations, policy.actions)}
    about["names"] = record_names(spaces_of(policy.observations, policy.actions, hidden))
    if isinstance(stored.code, UserCode):
        about["code"] = reference_to(stored.code)
    return prefixed("arrays.", stored.arrays) | {"recipe": np.frombuffer(json.dumps(about).encode(), np.uint8)}


def read_stored(folder: Path, env: Environment, trust: bool) -> Policy:
    """The folder's policy, for `env`. Any code that it names runs last, once all else has been checked."""
    arrays: Arrays = read_arrays(folder / FILE) or {}
    about = env.description
    recipe = _recipe(arrays, folder / FILE)
    shapes, names, reference, memory = (recipe.pop(key, None) for key in ("spaces", "names", "code", "filter"))
    require_shapes(shapes, env)
    pomdp = pomdp_for(env) if memory == "belief" else None
    own = spaces_in(names or {}, spaces_of(about.observations, about.actions, pomdp.mdp.states if pomdp else None))
    require_same_parts(own["observation"], about.observations, "observation")
    require_same_parts(own["action"], about.actions, "action")
    # A box is recorded without its bounds, so the environment's stands for it.
    observations = about.observations if about.observations.is_continuous else own["observation"]
    actions = about.actions if about.actions.is_continuous else own["action"]
    views = filter_for(memory, observations, actions, pomdp, 1)[1] if memory else observations
    if names is None and recipe["kind"] != "rule":
        check_unrecorded(folder, env, views, pomdp is not None)

    def restored(code: UserCode | None) -> Policy:
        policy = _KINDS[recipe["kind"]].restore(StoredPolicy(recipe, under("arrays.", arrays), code), views, actions)
        if memory:
            hidden = indexed(own["hidden state"]) if pomdp else None
            policy = FilteredPolicy(observations, actions, policy, memory, pomdp, hidden)
        return policy.for_environment(env)

    checked = restored(None)
    return restored(load_reference(reference, folder, trust)) if reference else checked


def _recipe(stored: Arrays, path: Path) -> dict[str, Any]:
    try:
        recipe = dict(json.loads(stored["recipe"].tobytes()))
        missing = [key for key in ("spaces", *_KINDS[recipe["kind"]].needs) if key not in recipe and key not in stored]
        is_plain = all(isinstance(value, int | float) for value in recipe.get("parameters", {}).values())
    except (KeyError, ValueError, TypeError, AttributeError, RecursionError) as error:
        raise DamagedError(f"{path} is damaged: its recipe cannot be read.") from error
    if missing or not is_plain:
        raise DamagedError(f"{path} is damaged: it lacks {missing[0] if missing else 'numbers as its parameters'}.")
    return recipe
