"""The policy of a user's learner that gives a plain function of its own arrays."""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from bellmesh.agents import state
from bellmesh.agents.contract import Code, Policy, StoredPolicy, Task, checked_estimate
from bellmesh.agents.policies.base import BasePolicy
from bellmesh.agents.policies.rule import RulePolicy, name_of
from bellmesh.core import options as option_tools
from bellmesh.core.objective import Objective
from bellmesh.core.spaces import Space
from bellmesh.core.user_code.loading import target_of
from bellmesh.envs.environment import Environment


@dataclass(eq=False, repr=False)
class LearnedPolicy(RulePolicy):
    """A rule that is saved as the learner that made it: its file, its options and its arrays.

    Loading builds that learner again, restores its arrays and asks for its `estimate`.
    """

    saved: StoredPolicy = field(kw_only=True)

    @classmethod
    def of(
        cls, function: Callable[..., object], learner: object, code: Code, options: Mapping[str, object], task: Task
    ) -> "LearnedPolicy":
        arrays = {name: array.copy() for name, array in state.shared(learner).items()}
        facts = {"objective": dataclasses.asdict(task.objective), "mode": task.mode, "seed": task.seed}
        recipe = {"kind": "learner", "options": dict(options), "lanes": task.lanes, "workers": task.workers, **facts}
        saved = StoredPolicy(recipe, arrays, code)
        return cls(task.observations, task.actions, function, title=f"the policy of {name_of(code)}", saved=saved)

    @classmethod
    def restore(cls, stored: StoredPolicy, observations: Space, actions: Space) -> "LearnedPolicy":
        recipe, arrays, code = stored
        if code is None:
            return cls(observations, actions, None, saved=stored)
        given = {name: recipe[name] for name in ("mode", "lanes", "workers", "seed")}
        task, build = Task(observations, actions, Objective(**recipe["objective"]), **given), target_of(code).build
        learner = option_tools.call(build, option_tools.checked(build, recipe["options"], name_of(code), 1), task)
        function = checked_estimate(state.restore(learner, arrays, state.shared), task).policy
        return cls(observations, actions, function, title=f"the policy of {name_of(code)}", saved=stored)

    @property
    def definition(self) -> object:
        return tuple(self.saved)

    def for_environment(self, env: Environment) -> Policy:
        """Its arrays go by position."""
        return BasePolicy.for_environment(self, env)

    def stored(self) -> StoredPolicy:
        return self.saved
