"""A policy that is more than a table of states: a function of features, or one that remembers."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bellmesh.agents import state
from bellmesh.agents.contract.learner import Task
from bellmesh.agents.planning.action_table import ANY_ACTION, ActionTable
from bellmesh.agents.policies.actors import Actuator, AtRandom, FilteringPlayer, Greedy, Player, Steering
from bellmesh.agents.policies.follower import Follower
from bellmesh.agents.policies.rule import Rule
from bellmesh.core.arrays import Arrays
from bellmesh.core.errors import InputError
from bellmesh.core.spaces import Box, Space
from bellmesh.core.user_code.loading import UserCode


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
    model: Any = None
    """The known model of its environment, which says what is legal unless the caller does."""
    numbered_by: Space | None = None
    """For a rule that answers with positions: the actions that it was tuned on, if these may be others."""

    @classmethod
    def of_function(cls, function: Any, task: Task) -> "Controller":
        recipe = {"kind": "function", **json.loads(function.features.recipe.tobytes())}
        arrays = {name: array.copy() for name, array in state.shared(function).items()}
        return cls(recipe, arrays, task.observations, task.actions)

    @property
    def savable(self) -> bool:
        """A function that was given in Python has no file for a saved policy to name."""
        return self.code is None or isinstance(self.code, UserCode)

    def views(self) -> Space:
        """What it chooses on: the observations, or what its filter makes of them."""
        from bellmesh.agents.learners.filtered import filter_for

        name = self.recipe.get("filter")
        return filter_for(name, self.observations, self.actions, self.pomdp, 1)[1] if name else self.observations

    def player(self, lanes: int) -> Any:
        from bellmesh.agents.learners.filtered import filter_for

        if (name := self.recipe.get("filter")) is None:
            return Player(self.chooser(self.observations))
        filter, views = filter_for(name, self.observations, self.actions, self.pomdp, lanes)
        return FilteringPlayer(self.chooser(views), filter)

    def chooser(self, views: Space) -> Any:
        """Stored arrays are checked here, since compiled code checks no bounds."""
        kind, choices = (self.recipe["kind"], self.actions.outputs)
        if kind == "uniform":
            return AtRandom()
        if kind == "rule":
            return self.rule().chooser()
        if kind == "function":
            from bellmesh.agents.functions.linear import from_recipe

            function = from_recipe(self.recipe, self.code, views, choices)
            function = state.restore(function, self.arrays, state.shared)
            return Steering(function, Actuator.of(self.actions)) if isinstance(self.actions, Box) else Greedy(function)
        actions = self.arrays["actions"].astype(np.int64)
        if not actions.size or actions.min() < ANY_ACTION or actions.max() >= choices:
            raise InputError("The policy has an action that the environment lacks.")
        if kind == "vectors":
            from bellmesh.agents.policies.vectors import Vectors

            return Vectors.of(self.arrays, self.pomdp)
        if actions.shape[-1] != views.size:  # type: ignore[union-attr]
            raise InputError("The policy's table does not fit the environment.")
        return Follower.of(ActionTable.deterministic(actions))

    def rule(self) -> Rule:
        """The user's rule with its tuned parameters, for a controller of that kind."""
        name, parameters = getattr(self.code, "__name__", str(self.code)), self.recipe["parameters"]
        return Rule(name, self.code, self.observations, self.actions, parameters, self.numbered_by)

    def reset(self) -> None:
        vars(self).pop("_episode", None)

    def __call__(self, observation: Any, legal: Any = None) -> Any:
        """`legal` lists the actions that are allowed now, if no model does.

        It assumes that its last action was taken.
        """
        from bellmesh.agents.policies.episode import Episode

        if "_episode" not in vars(self):
            vars(self)["_episode"] = Episode(self)
        return vars(self)["_episode"].act(observation, legal)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_episode"}
