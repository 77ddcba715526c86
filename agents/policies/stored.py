"""A `Controller` as `policy.npz`, and on an environment other than the one that it was learned on."""

import dataclasses
import json
from pathlib import Path
from typing import Any

import numpy as np

from bellmesh.agents.planning.action_table import ANY_ACTION
from bellmesh.agents.policies.function import Controller
from bellmesh.agents.policies.stored_names import check_unrecorded, names_of, require_same_names, spaces_in, spaces_of
from bellmesh.core.archives import read_arrays
from bellmesh.core.arrays import Arrays, prefixed, under
from bellmesh.core.errors import DamagedError, InputError
from bellmesh.core.spaces import Box, Space
from bellmesh.core.spaces.naming import places
from bellmesh.core.user_code.trust import load_reference, reference_to
from bellmesh.envs.environment import Environment
from bellmesh.envs.models.pomdp import POMDP

FILE = "policy.npz"
_NEEDED = {
    "function": ("features", "resolution", "tilings", "hidden"),
    "table": ("arrays.actions", "filter"),
    "vectors": ("arrays.actions", "arrays.vectors", "filter"),
    "rule": ("parameters", "code"),
}


def to_arrays(controller: Controller) -> Arrays:
    """It must be `savable`."""
    about = {**controller.recipe, "spaces": _shapes(controller.observations, controller.actions)}
    about["names"] = names_of(_spaces(controller))
    if controller.code is not None:
        about["code"] = reference_to(controller.code)
    return prefixed("arrays.", controller.arrays) | {"recipe": np.frombuffer(json.dumps(about).encode(), np.uint8)}


def read_controller(folder: Path, env: Environment, trust: bool) -> Controller:
    """The folder's policy, for `env`. Any code that it names runs last, once all else has been checked."""
    stored, about = read_arrays(folder / FILE) or {}, env.description
    recipe = _recipe(stored, folder / FILE)
    shapes, names, reference = (recipe.pop(key, None) for key in ("spaces", "names", "code"))
    _require_shapes(shapes, env)
    found = Controller(
        recipe, under("arrays.", stored), about.observations, about.actions, pomdp=_model(recipe, env), model=env.model
    )
    own = spaces_in(names or {}, _spaces(found))
    if names is None and recipe["kind"] != "rule":
        check_unrecorded(folder, env, found.views(), recipe.get("filter") == "belief")
    return dataclasses.replace(_by_name(found, own), code=reference and load_reference(reference, folder, trust))


def carried_over(controller: Controller, env: Environment) -> Controller:
    """A policy in memory, for `env`."""
    about = env.description
    if controller.recipe["kind"] != "rule":
        _require_shapes(_shapes(controller.observations, controller.actions), env)
    pomdp = _model(controller.recipe, env, controller.pomdp)
    moved = dataclasses.replace(
        controller, observations=about.observations, actions=about.actions, pomdp=pomdp, model=env.model
    )
    if pomdp and pomdp is not env:  # Its own model will read this environment's observations.
        require_same_names(_spaces(controller), _spaces(moved))
    return _by_name(moved, _spaces(controller))


def _by_name(controller: Controller, own: dict[str, Any]) -> Controller:
    """Its arrays are in the order of the spaces `own`. Put them in that of its present spaces, or refuse."""
    given: dict[str, Any] = _spaces(controller)
    if (kind := controller.recipe["kind"]) == "rule":
        return dataclasses.replace(controller, numbered_by=controller.numbered_by or own["action"])
    if "hidden state" in given:  # Only the model reads the observations.
        del given["observation"]
    if kind != "vectors":
        require_same_names(own, given)
        return controller
    state, action = (places(own[name], given[name], name) for name in ("hidden state", "action"))
    if len(state) != given["hidden state"].size:
        raise InputError(f"It is for {len(state):,} hidden states, not {given['hidden state'].size:,}.")
    controller.chooser(controller.views())  # Checks the arrays.
    vectors, actions = controller.arrays["vectors"], controller.arrays["actions"]
    by_step = vectors.reshape(len(vectors), -1, len(state))[:, :, np.argsort(state)]
    arrays = {"vectors": by_step.reshape(vectors.shape), "actions": np.append(action, ANY_ACTION)[actions]}
    return dataclasses.replace(controller, arrays=arrays)


def _recipe(stored: Arrays, path: Path) -> dict[str, Any]:
    try:
        recipe = dict(json.loads(stored["recipe"].tobytes()))
        missing = [key for key in ("spaces", *_NEEDED[recipe["kind"]]) if key not in recipe and key not in stored]
        is_plain = all(isinstance(value, int | float) for value in recipe.get("parameters", {}).values())
    except (KeyError, ValueError, TypeError, AttributeError, RecursionError) as error:
        raise DamagedError(f"{path} is damaged: its recipe cannot be read.") from error
    if missing or not is_plain:
        raise DamagedError(f"{path} is damaged: it lacks {missing[0] if missing else 'numbers as its parameters'}.")
    return recipe


def _model(recipe: Any, env: Environment, own: Any = None) -> Any:
    """The POMDP with which to track beliefs, if the policy does."""
    if recipe.get("filter") != "belief":
        return None
    if not (pomdp := env if isinstance(env, POMDP) else own):
        raise InputError("The policy acts on beliefs, so it needs the POMDP's model as the environment.")
    return pomdp


def _spaces(controller: Controller) -> dict[str, Space]:
    return spaces_of(controller.observations, controller.actions, controller.pomdp)


def _require_shapes(own: list[str], env: Environment) -> None:
    if own != (given := _shapes(env.description.observations, env.description.actions)):
        raise InputError(f"The policy is for {' and '.join(own)}, and the environment has {' and '.join(given)}.")


def _shapes(observations: Space, actions: Space) -> list[str]:
    return [
        f"{space.low.size} continuous {what}" if isinstance(space, Box) else f"{space.size} {what}"
        for space, what in ((observations, "observations"), (actions, "actions"))
    ]
