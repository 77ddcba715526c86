"""Learners by name, and the check that one suits its problem."""

import functools
import importlib
import inspect
import os
import typing
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bellmesh.agents.contract.learner import Task
from bellmesh.core import options as option_tools
from bellmesh.core.errors import BellmeshError, InputError, some, summarise, unknown
from bellmesh.core.jit.fingerprint import fingerprint
from bellmesh.core.spaces import Box
from bellmesh.core.spaces.naming import record_of
from bellmesh.core.user_code.loading import UserCode, is_reference, target_of
from bellmesh.envs.description import Description
from bellmesh.envs.environment import Environment
from bellmesh.envs.files import read_model
from bellmesh.envs.models.mdp import MDP
from bellmesh.envs.models.pomdp import POMDP

_HOMES = {
    "actor-critic": "td.actor_critic:ActorCritic",
    "adp": "model_based.adp:ADP",
    "bamcp": "bayesian.bamcp:BAMCP",
    "bayesian-actor-critic": "bayesian.actor_critic:BayesianActorCritic",
    "bayesian-opponent": "bayesian.opponent:BayesianOpponent",
    "bayesian-q": "bayesian.q_learning:BayesianQ",
    "beb": "bayesian.psrl:BEB",
    "cacla": "td.gaussian_actor:CACLA",
    "direct-utility": "passive.direct_utility:DirectUtility",
    "double-q": "td.q_learning:DoubleQ",
    "evolution": "policy_search.evolution:Evolution",
    "expected-sarsa": "td.sarsa:ExpectedSarsa",
    "gp-sarsa": "bayesian.gptd:GPSarsa",
    "gptd": "bayesian.gptd:GPTD",
    "lspi": "least_squares.lstd:LSPI",
    "lstd": "least_squares.lstd:LSTD",
    "passive-adp": "passive.passive_adp:PassiveADP",
    "pomcp": "model_based.pomcp:POMCP",
    "psrl": "bayesian.psrl:PSRL",
    "q-learning": "td.q_learning:QLearning",
    "sarsa": "td.sarsa:Sarsa",
    "td": "passive.td:TD",
    "ucbvi": "model_based.ucbvi:UCBVI",
    "ucrl2": "model_based.ucrl2:UCRL2",
}
NAMES = tuple(sorted(_HOMES))


def learner_class(name: str) -> Any:
    module, _, cls = _HOMES[name].partition(":")
    return getattr(importlib.import_module(f"bellmesh.agents.learners.{module}"), cls)


@dataclass(frozen=True)
class Agent:
    """A learner class with its options. It can be pickled, which is how it reaches a Ray worker."""

    name: str
    code: Any
    options: dict[str, Any]

    @classmethod
    def named(cls, agent: Any, options: Mapping[str, Any] | None = None) -> "Agent":
        return cls.located(agent).with_options(options or {})

    @classmethod
    def located(cls, agent: Any) -> "Agent":
        """From a built-in name, `file.py:Name` or a `@learner` class."""
        if not isinstance(agent, str):
            name, code = getattr(agent, "__qualname__", repr(agent)), agent
        elif is_reference(agent):
            code = UserCode.read(agent)
            name = str(code)
        elif agent in _HOMES:
            name, code = agent, learner_class(agent)
        else:
            raise unknown("agent", agent, NAMES)
        if not (inspect.isclass(target_of(code)) and hasattr(target_of(code), "needs")):
            raise InputError(f"{name} is not a learner. Decorate its class with @bellmesh.learner.")
        return cls(name, code, {})

    def with_options(self, options: Mapping[str, Any]) -> "Agent":
        """Any file that an option names is read now, so that it travels with the agent."""
        known = option_tools.parameters(self.cls.build, 1)
        shared = {key: value for key, value in options.items() if key in self.shared_options and key not in known}
        own = {key: value for key, value in options.items() if key not in shared}
        found = option_tools.checked(self.cls.build, own, self.name, 1, self.shared_options)
        for key, value in found.items():
            kinds = typing.get_args(known[key].annotation) if key in known else ()
            if isinstance(value, str) and Any in kinds and is_reference(value):
                found[key] = UserCode.read(value)
            elif isinstance(value, str | os.PathLike) and MDP in kinds:
                found[key] = read_model(Path(value).expanduser())
        return Agent(self.name, self.code, found | option_tools.checked(_shared, shared, self.name))

    @property
    def shared_options(self) -> tuple[str, ...]:
        """The options that it has without declaring them."""
        return () if self.cls.needs.passive or self.cls.needs.knows else tuple(option_tools.parameters(_shared))

    @property
    def cls(self) -> Any:
        return target_of(self.code)

    @property
    def definition(self) -> Any:
        """A user's learner and the options, for a `Definition`. A prior model is matched by its names."""
        options = {
            key: (one.identity, record_of(one.states), record_of(one.actions)) if isinstance(one, MDP) else one
            for key, one in self.options.items()
        }
        return self.name if self.name in _HOMES else self.code, sorted(options.items())

    @property
    def identity(self) -> str:
        """What release 0.1.0 told an agent by, which its folders still hold."""
        files = [
            one.identity if isinstance(one, MDP) else fingerprint(target_of(one))
            for one in self.options.values()
            if isinstance(one, MDP | UserCode) or callable(one)
        ]
        return " ".join([self.name if self.name in _HOMES else fingerprint(self.cls), *files])

    def knowledge_of(self, env: Environment) -> Environment | None:
        """Only an agent that plans, or that tracks beliefs, is given the environment."""
        return env if self.model_for_beliefs(env) or (self.cls.needs.knows and env.offers) else None

    def model_for_beliefs(self, env: Environment) -> POMDP | None:
        return env if self.options.get("features") == "belief" and isinstance(env, POMDP) else None

    def usual_steps(self, description: Description) -> int:
        """A continuous space needs more, where steps are cheap."""
        return int(
            self.cls.needs.usual_steps
            * (4 if description.compiled and isinstance(description.observations, Box) else 1)
        )

    def build(self, task: Task) -> Any:
        """A new learner, or an error that says why this agent cannot take the task and which ones can."""
        if reason := _mismatch(self.cls, task):
            fitting = [name for name in NAMES if not _mismatch(learner_class(name), task)]
            others = f"These can: {some(fitting, 12)}." if fitting else "No built-in agent can."
            raise InputError(f"{self.name} cannot {reason}. {others}")
        options = dict(self.options)
        history = options.pop("history", 1) if "history" not in option_tools.parameters(self.cls.build, 1) else 1
        memory = "belief" if options.get("features") == "belief" else history
        if memory == "belief" and history != 1:
            raise InputError("A belief sums up the whole history, so features=belief takes no history.")
        build = functools.partial(option_tools.call, self.cls.build, options)
        try:
            if memory == 1:
                return build(task)
            from bellmesh.agents.learners.filtered import Filtered

            return Filtered.of(build, task, memory)
        except (BellmeshError, MemoryError):
            raise
        except Exception as error:
            raise InputError(f"Building {self.name} raised {summarise(error)}") from error


def _shared(history: int = 1) -> None:
    """`history` is how many of the last observations a learner sees as its state."""


def _mismatch(cls: Any, task: Task) -> str | None:
    if isinstance(task.observations, Box) and not cls.needs.continuous_observations:
        return "take continuous observations"
    if (actions := "continuous" if isinstance(task.actions, Box) else "discrete") != cls.needs.actions != "any":
        return f"take {actions} actions"
    if task.tuning and not cls.needs.whole_episodes:
        return "tune a rule"
    if cls.needs.knows and cls.needs.knows not in getattr(task.known, "offers", ()):
        return f"work without {cls.needs.knows} to plan with"
    if task.objective.kind not in cls.needs.objectives:
        takes = {
            "discounted": "--discount G",
            "total": "--discount 1",
            "horizon": "--horizon N",
            "average": "--average",
        }
        return (
            f"pursue this objective ({task.objective}): it takes {' or '.join(takes[k] for k in cls.needs.objectives)}"
        )
    if cls.needs.passive != (task.policy is not None):
        return "run without --policy, whose values it learns" if cls.needs.passive else "follow a given policy"
    return None
