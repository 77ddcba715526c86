"""An agent: a learner's class with its options, from which learners are built for a task."""

import dataclasses
import functools
import inspect
import os
import typing
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np

from bellmesh.agents.contract import (
    Code,
    Estimate,
    Learner,
    LearnerClass,
    Needs,
    Task,
    TooManyStates,
    blaming,
    checked_estimate,
    table_shape,
)
from bellmesh.agents.evaluation.gap import Audited
from bellmesh.agents.evaluation.learned import final_estimate
from bellmesh.agents.evaluation.unused_options import is_unused
from bellmesh.agents.functions.features import FeatureOptions
from bellmesh.agents.learners.filtered import Filtered
from bellmesh.agents.learners.visited import OnVisitedStates
from bellmesh.agents.parts.filters.choice import Memory
from bellmesh.agents.policies.base import BasePolicy
from bellmesh.agents.policies.learned import LearnedPolicy
from bellmesh.agents.policies.matching import spaces_of
from bellmesh.agents.policies.stored_names import record_names
from bellmesh.agents.registry import NAMES, learner_class
from bellmesh.core import options as option_tools
from bellmesh.core.errors import Divergence, InputError, some, unknown
from bellmesh.core.spaces import Finite, indexed
from bellmesh.core.spaces.naming import record_of
from bellmesh.core.user_code.loading import UserCode, is_reference, target_of
from bellmesh.envs.description import Description
from bellmesh.envs.environment import Environment
from bellmesh.envs.models.mdp import MDP
from bellmesh.envs.models.pomdp import POMDP
from bellmesh.envs.models.reading import read_model

_NO_POLICY = "The learner's Estimate has neither `actions` nor a `policy`, so there is no policy to save or evaluate."


@dataclass(frozen=True)
class Agent:
    """A learner class with its options. It can be pickled, which is how it reaches a Ray worker."""

    name: str
    code: Code
    """Its class, given directly or as FILE.py:Name."""
    options: dict[str, Any]

    @classmethod
    def named(cls, agent: object, options: Mapping[str, Any] | None = None) -> Agent:
        return cls.located(agent).with_options(options or {})

    @classmethod
    def located(cls, agent: object) -> Agent:
        """From a built-in name, `file.py:Name` or a `@learner` class."""
        code: Any
        if not isinstance(agent, str):
            name, code = getattr(agent, "__qualname__", repr(agent)), agent
        elif is_reference(agent):
            code = UserCode.read(agent)
            name = str(code)
        elif agent in NAMES:
            name, code = agent, learner_class(agent)
        else:
            raise unknown("agent", agent, NAMES)
        if not (inspect.isclass(target_of(code)) and hasattr(target_of(code), "needs")):
            raise InputError(f"{name} is not a learner. Decorate its class with @bellmesh.learner.")
        return cls(name, code, {})

    def with_options(self, options: Mapping[str, Any]) -> Agent:
        """Any file that an option names is read now, so that it travels with the agent."""
        known = option_tools.parameters(self.cls.build, 1)
        shared = {key: value for key, value in options.items() if key in self.shared_options}
        own = {key: value for key, value in options.items() if key not in shared}
        found = option_tools.checked(self.cls.build, own, self.name, 1, self.shared_options)
        for key, value in found.items():
            kinds = typing.get_args(known[key].annotation) if key in known else ()
            if isinstance(value, str) and UserCode in kinds and is_reference(value):
                found[key] = UserCode.read(value)
            elif isinstance(value, str | os.PathLike) and MDP in kinds:
                found[key] = read_model(Path(value).expanduser())
        return Agent(self.name, self.code, found | option_tools.checked(_shared, shared, self.name))

    @functools.cached_property
    def shared_options(self) -> tuple[str, ...]:
        """The options that it has without declaring them: see `_shared`."""
        needs, declared = self.cls.needs, option_tools.parameters(self.cls.build, 1)
        offered = () if needs.knows else ("max_states",) if needs.passive else ("history", "max_states")
        return tuple(name for name in offered if name not in declared)

    @property
    def is_built_in(self) -> bool:
        return self.name in NAMES

    @functools.cached_property
    def features(self) -> str | Code | None:
        """The features that it has been given, if it takes `FeatureOptions`."""
        own = option_tools.parameters(self.cls.build, 1).get("features")
        return self.options.get("features") if own == option_tools.parameters(FeatureOptions)["features"] else None

    @property
    def memory(self) -> Memory:
        """What it takes as its state: the last so many observations, or a belief."""
        history: int = self.options.get("history", 1) if "history" in self.shared_options else 1
        if self.features == "belief" and history != 1:
            raise InputError("A belief sums up the whole history, so features=belief takes no history.")
        return "belief" if self.features == "belief" else history

    @property
    def shaping_options(self) -> tuple[str, ...]:
        """The options that decide what its arrays mean, and so must not change if it is to go on from them."""
        return (*option_tools.parameters(FeatureOptions), *self.shared_options)

    @property
    def cls(self) -> LearnerClass:
        return cast(LearnerClass, target_of(self.code))

    @property
    def definition(self) -> object:
        """A user's learner and the options, for a `Definition`. A prior model is matched by its names."""
        options = {
            key: (one.identity, record_of(one.states), record_of(one.actions)) if isinstance(one, MDP) else one
            for key, one in self.options.items()
        }
        return self.name if self.is_built_in else self.code, sorted(options.items())

    def knowledge_of(self, env: Environment) -> Environment | None:
        """Only an agent that plans, or that tracks beliefs, is given the environment."""
        return env if self.model_for_beliefs(env) or (self.cls.needs.knows and env.offers) else None

    def model_for_beliefs(self, env: Environment) -> POMDP | None:
        """The environment, if the agent tracks beliefs with it."""
        return env if self.features == "belief" and isinstance(env, POMDP) else None

    def names_in(self, env: Environment) -> dict[str, object]:
        """As JSON, the names in whose order its arrays go on this environment."""
        about, pomdp = env.description, self.model_for_beliefs(env)
        return record_names(spaces_of(about.observations, about.actions, pomdp.mdp.states if pomdp else None))

    def usual_steps(self, description: Description) -> int:
        """The length of a run if the user gives none. A space of vectors needs more, where steps are cheap."""
        return int(
            self.cls.needs.usual_steps * (4 if description.compiled and not indexed(description.observations) else 1)
        )

    def build(self, task: Task) -> Learner:
        """A new learner, or an error that says why this agent cannot take the task and which ones can."""
        if reason := _mismatch(self.cls.needs, task):
            fitting = [name for name in NAMES if not _mismatch(learner_class(name).needs, task)]
            others = f"These can: {some(fitting, 12)}." if fitting else "No built-in agent can."
            raise InputError(f"{self.name} cannot {reason}. {others}")
        with blaming(f"Building {self.name}"):
            return self._on_states(task) if self.memory == 1 else Filtered.of(self._on_states, task, self.memory)

    def unused_options(self, task: Task) -> list[str]:
        """The given options that have no effect on this task. A user's learner is trusted with its own."""
        known = option_tools.parameters(self.cls.build, 1)
        if not self.is_built_in or not (given := [name for name in self.options if name in known]):
            return []
        learner = self.build(task)

        def build(name: str, value: object) -> Learner:
            return dataclasses.replace(self, options=self.options | {name: value}).build(task)

        return [
            name
            for name in given
            if is_unused(self.options[name], known[name].annotation, functools.partial(build, name), learner)
        ]

    def estimate(self, learner: Learner, task: Task, env: Environment) -> Estimate:
        """What one of its learners has learned, with a policy that can be saved and is matched to `env`."""
        found = checked_estimate(learner, task)
        if not self.is_built_in:
            _require_numbers(found, self.name)
            if found.policy is None and found.actions is None and not self.cls.needs.passive:
                found = dataclasses.replace(found, notes=(*found.notes, _NO_POLICY))
        if found.policy is not None and not isinstance(found.policy, BasePolicy):
            inner = learner.inner if isinstance(learner, Audited) else learner
            found = dataclasses.replace(
                found, policy=LearnedPolicy.of(found.policy, inner, self.code, self.options, task)
            )
        return final_estimate(found, task, env)

    def _on_states(self, task: Task) -> Learner:
        """The learner itself. If it is a table that cannot have a row for every state, it has those that it visits."""
        most = self.options.get("max_states") if "max_states" in self.shared_options else None
        is_finite, takes_vectors = isinstance(task.observations, Finite), self.cls.needs.continuous_observations
        if most is not None and not (is_finite and self.features in (None, "table") and not task.tuning):
            raise InputError("max_states is for a table of discrete states.")
        if most is None and (takes_vectors or self.cls.needs.knows or table_shape(task.observations, task.actions)):
            try:
                return self._plain(task)
            except TooManyStates:
                if "max_states" not in self.shared_options:
                    raise
        return OnVisitedStates.of(self._plain, task, most, self.cls.needs.usual_states)

    def _plain(self, task: Task) -> Learner:
        options = {key: value for key, value in self.options.items() if key not in self.shared_options}
        learner = option_tools.call(self.cls.build, options, task)
        if not hasattr(learner, "needs"):
            raise InputError(f"{self.name}.build must return the learner, as cls(...) does, not {learner!r:.60}.")
        return learner


def _shared(history: int = 1, max_states: int | None = None) -> None:
    """The options that any learner can be given by wrapping it.

    `history` is how many of the last observations it sees as its state. `max_states` gives a table rows for only that
    many states, as they are visited, which is the default where it cannot have them all.
    """


def _require_numbers(found: Estimate, name: str) -> None:
    """NaN is how an estimate says that a state was never visited, so it must not hide values that have diverged."""
    if found.values is None:
        return
    if found.visits is None:
        has_diverged = (found.values == np.inf).any() or not np.isfinite(found.values).any()
    else:
        has_diverged = not np.isfinite(found.values[found.visits > 0]).all()
    if has_diverged:
        raise Divergence(f"The values of {name} are NaN or infinite in states that it has visited.")


def _mismatch(needs: Needs, task: Task) -> str | None:
    """What a learner with these needs cannot do that the task asks of it."""
    if task.observations.is_continuous and not needs.continuous_observations:
        return "take continuous observations"
    if (actions := "continuous" if task.actions.is_continuous else "discrete") != needs.actions != "any":
        return f"take {actions} actions"
    if task.tuning and not needs.whole_episodes:
        return "tune a rule"
    if needs.knows and needs.knows not in getattr(task.known, "offers", ()):
        return f"work without {needs.knows} to plan with"
    if task.objective.kind not in needs.objectives:
        takes = {
            "discounted": "--discount G",
            "total": "--discount 1",
            "horizon": "--horizon N",
            "average": "--average",
        }
        return f"pursue this objective ({task.objective}): it takes {' or '.join(takes[k] for k in needs.objectives)}"
    if needs.passive != (task.policy is not None):
        return "run without --policy, whose values it learns" if needs.passive else "follow a given policy"
    return None
