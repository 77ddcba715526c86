"""Policies that are functions of features."""

from dataclasses import dataclass

import numpy as np

from bellmesh.agents import state
from bellmesh.agents.contract import ActionTable, Chooser, StoredPolicy, Task
from bellmesh.agents.functions.building import from_recipe
from bellmesh.agents.functions.function import Function
from bellmesh.agents.functions.outputs import outputs
from bellmesh.agents.policies.actors import ByFunction, picker_for
from bellmesh.agents.policies.base import BasePolicy
from bellmesh.core.spaces import Space
from bellmesh.envs.tables.model import Model


@dataclass(eq=False, repr=False)
class FunctionPolicy(BasePolicy):
    """Takes the legal action with the function's highest output, or its outputs as a continuous action."""

    saved: StoredPolicy
    """The recipe for the features, the function's arrays, and the user's code if the features are theirs."""

    @classmethod
    def of(cls, function: Function, task: Task) -> FunctionPolicy:
        """From a learner's function, with a copy of its weights."""
        recipe, code = function.features.stated()
        arrays = {name: array.copy() for name, array in state.shared(function).items()}
        return cls(task.observations, task.actions, StoredPolicy({"kind": "function", **recipe}, arrays, code))

    @classmethod
    def restore(cls, stored: StoredPolicy, observations: Space, actions: Space) -> FunctionPolicy:
        return cls(observations, actions, stored)

    @property
    def always_answers(self) -> bool:
        return True

    @property
    def definition(self) -> object:
        return tuple(self.saved)

    def function(self) -> Function:
        """A new function with its weights."""
        recipe, arrays, code = self.saved
        return state.restore(from_recipe(recipe, code, self.observations, self.actions.outputs), arrays, state.shared)

    def chooser(self) -> Chooser:
        return ByFunction(self.function(), picker_for(self.actions))

    def as_table(self, model: Model | None, steps: int | None = None) -> ActionTable | None:
        if model is None:
            return None
        values = outputs(self.function(), np.arange(model.states.size))
        barred = np.full(values.shape, -np.inf)
        barred[model.pair_state, model.action] = 0.0
        return ActionTable.deterministic((values + barred).argmax(axis=1))

    def stored(self) -> StoredPolicy:
        return self.saved
