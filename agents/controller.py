"""A policy that is more than a table of states: a function of features, or one that remembers."""

import dataclasses
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core.arrays import Arrays, prefixed, under
from ..core.errors import InputError
from ..core.spaces import Box, Space
from ..core.user_code import UserCode
from . import state
from .learner import Task
from .parts.follower import Follower
from .players import Actuator, AtRandom, FilteringPlayer, Greedy, Player, Steering
from .policy import ANY_ACTION, Policy
from .rule import Rule

FILE = "policy.npz"


@dataclass(frozen=True)
class Controller:
    """Call it with an observation to get an action. If it remembers, call `reset()` before each episode."""

    recipe: Mapping[str, Any]
    """Its `kind`, which is function, table, vectors, rule or uniform; any `filter`; and what those need."""
    arrays: Arrays
    observations: Space
    actions: Space
    code: Any = None
    """The user's own features or rule."""
    pomdp: Any = None
    """The model with which beliefs are tracked."""

    @classmethod
    def of_function(cls, function: Any, task: Task) -> "Controller":
        recipe = {"kind": "function", **json.loads(function.features.recipe.tobytes())}
        arrays = {name: array.copy() for name, array in state.shared(function).items()}
        return cls(recipe, arrays, task.observations, task.actions)

    def to_arrays(self) -> Arrays:
        """Raises if it holds a function that has no file."""
        about = {**self.recipe, "spaces": _shapes(self.observations, self.actions)}
        if self.code is not None:
            if not isinstance(self.code, UserCode):
                raise InputError("Its function was given in Python, not as FILE.py:name, so the policy is not saved.")
            about["code"] = [f"{self.code.path}:{self.code.name}", self.code.digest]
        return prefixed("arrays.", self.arrays) | {"recipe": np.frombuffer(json.dumps(about).encode(), np.uint8)}

    @classmethod
    def from_arrays(cls, stored: Arrays, observations: Space, actions: Space, pomdp: Any) -> "Controller":
        recipe, code = json.loads(stored["recipe"].tobytes()), None
        if (reference := recipe.pop("code", None)) and (code := UserCode.read(reference[0])).digest != reference[1]:
            raise InputError(f"{code} has changed since this policy was learned with it.")
        return cls(recipe, under("arrays.", stored), observations, actions, code, pomdp).on(
            observations, actions, pomdp
        )

    def on(self, observations: Space, actions: Space, pomdp: Any) -> "Controller":
        """The same policy, for an environment that must have spaces of the same sizes."""
        own, given = (
            self.recipe.get("spaces") or _shapes(self.observations, self.actions),
            _shapes(observations, actions),
        )
        if own != given:
            raise InputError(f"The policy is for {' and '.join(own)}, and the environment has {' and '.join(given)}.")
        if self.recipe.get("filter") == "belief" and (pomdp := pomdp or self.pomdp) is None:
            raise InputError("The policy acts on beliefs, so it needs the POMDP's model as the environment.")
        return dataclasses.replace(self, pomdp=pomdp)

    def player(self, lanes: int) -> Any:
        from .hidden.memory import filter_for

        if (name := self.recipe.get("filter")) is None:
            return Player(self.chooser(self.observations))
        filter, views = filter_for(name, self.observations, self.actions, self.pomdp, lanes)
        return FilteringPlayer(self.chooser(views), filter)

    def chooser(self, views: Space) -> Any:
        """Stored arrays are checked here, since compiled code checks no bounds."""
        kind, choices = (
            self.recipe["kind"],
            self.actions.low.size if isinstance(self.actions, Box) else self.actions.size,
        )
        if kind == "uniform":
            return AtRandom()
        if kind == "rule":
            return Rule("the rule", self.code, views, self.actions, self.recipe["parameters"]).chooser()
        if kind == "function":
            from .approximate.functions import from_recipe

            function = from_recipe(self.recipe, self.code, views, choices)
            if any(self.arrays[name].shape != array.shape for name, array in state.shared(function).items()):
                raise InputError("The policy's weights do not fit its features.")
            function = state.load(function, self.arrays)
            return Steering(function, Actuator.of(self.actions)) if isinstance(self.actions, Box) else Greedy(function)
        actions = self.arrays["actions"].astype(np.int64)
        if not actions.size or actions.min() < ANY_ACTION or actions.max() >= choices:
            raise InputError("The policy has an action that the environment lacks.")
        if kind == "vectors":
            from .hidden.vectors import Vectors

            return Vectors.of(self.arrays, self.pomdp)
        if actions.shape[-1] != views.size:  # type: ignore[union-attr]
            raise InputError("The policy's table does not fit the environment.")
        return Follower.of(Policy.deterministic(actions))

    def reset(self) -> None:
        vars(self).pop("_episode", None)

    def __call__(self, observation: Any, legal: Any = None) -> Any:
        """`legal` lists the actions that are allowed now. It assumes that its last action was taken."""
        from .episode import Episode

        if "_episode" not in vars(self):
            vars(self)["_episode"] = Episode(self)
        return vars(self)["_episode"].act(observation, legal)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_episode"}


def _shapes(observations: Space, actions: Space) -> list[str]:
    return [
        f"{space.low.size} continuous {what}" if isinstance(space, Box) else f"{space.size} {what}"
        for space, what in ((observations, "observations"), (actions, "actions"))
    ]
