"""The policy of a user's learner that gives it as a plain function of its own arrays."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from bellmesh.agents import state
from bellmesh.agents.contract import (
    ANY_ACTION,
    ActionTable,
    Advice,
    Chooser,
    Code,
    StoredPolicy,
    Task,
    blaming,
    checked_estimate,
)
from bellmesh.agents.policies.actors import PythonChooser
from bellmesh.agents.policies.base import BasePolicy
from bellmesh.core import options as option_tools
from bellmesh.core.arrays import Flags
from bellmesh.core.errors import InputError
from bellmesh.core.objective import Objective
from bellmesh.core.spaces import Encoded, Space
from bellmesh.core.user_code.loading import target_of
from bellmesh.envs.tables.model import Model

_FACTS = "mode", "lanes", "workers", "seed"


@dataclass(eq=False, repr=False)
class LearnedPolicy(BasePolicy):
    """Calls `function(state, legal)`, which takes and returns what the learner's `act` does, less the probability.

    It is saved as the learner that made it: its file, its options and its arrays. Loading builds that learner again,
    restores its arrays and asks for its `estimate`.
    """

    function: Callable[..., object] | None
    """None only while a stored policy is being checked, before its code may run."""
    saved: StoredPolicy | None = None

    @classmethod
    def of(
        cls, function: Callable[..., object], learner: object, code: Code, options: Mapping[str, object], task: Task
    ) -> LearnedPolicy:
        arrays = {name: array.copy() for name, array in state.shared(learner).items()}
        recipe = {"kind": "learner", "options": dict(options), "objective": dataclasses.asdict(task.objective)}
        recipe |= {name: getattr(task, name) for name in _FACTS}
        return cls(task.observations, task.actions, function, StoredPolicy(recipe, arrays, code))

    @classmethod
    def restore(cls, stored: StoredPolicy, observations: Space, actions: Space) -> LearnedPolicy:
        recipe, arrays, code = stored
        if code is None:
            return cls(observations, actions, None, stored)
        facts, build = {name: recipe[name] for name in _FACTS}, target_of(code).build
        task = Task(observations, actions, Objective(**recipe["objective"]), **facts)
        with blaming(f"Building {code}"):
            learner = option_tools.call(build, option_tools.checked(build, recipe["options"], str(code), 1), task)
        function = checked_estimate(state.restore(learner, arrays, state.shared), task).policy
        return cls(observations, actions, function, stored)

    @property
    def definition(self) -> object:
        return self.function

    def advice(self, observation: Encoded, step: int, legal: Sequence[int]) -> Advice:
        flags = np.full(self.actions.flags, not legal)
        flags[list(legal)] = True
        return self._ask(observation, flags)

    def chooser(self) -> Chooser:
        flags = np.ones(self.actions.flags, bool)
        return PythonChooser.of(lambda seen, step: self._ask(seen, flags), self.observations, self.actions, flags)

    def as_table(self, model: Model | None, steps: int | None = None) -> ActionTable | None:
        if model is None:
            return None
        chosen = np.full(model.states.size, ANY_ACTION)
        for one in model.live_states.tolist():
            (chosen[one],) = self.advice(one, 0, model.actions_in(one))
        return ActionTable.deterministic(chosen)

    def stored(self) -> StoredPolicy | None:
        return self.saved

    def _ask(self, observation: Encoded, legal: Flags) -> Advice:
        assert self.function
        with blaming("The policy in the learner's Estimate, called as policy(state, legal),"):
            action = self.function(observation, legal)
        if not len(legal):
            return np.asarray(self.actions.encode(action, "action"), float)
        if not isinstance(action, int | np.integer) or not 0 <= action < len(legal) or not legal[action]:
            raise InputError(
                f"The policy in the learner's Estimate returned {action!r:.60}, which is not a legal action."
                + " Return the action alone, with no probability." * isinstance(action, tuple)
            )
        return {int(action): 1.0}
