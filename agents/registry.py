"""Learners by name, and the check that one suits its problem."""

import importlib
import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..core import options as option_tools
from ..core.errors import BellmeshError, InputError, some, summarise, unknown
from ..core.fingerprint import fingerprint
from ..core.spaces import Box
from ..core.user_code import UserCode, is_reference, target_of
from .learner import Task

_HOMES = {
    "actor-critic": "temporal.actor_critic:ActorCritic",
    "adp": "model_based.adp:ADP",
    "direct-utility": "passive.direct_utility:DirectUtility",
    "double-q": "temporal.q_learning:DoubleQ",
    "expected-sarsa": "temporal.sarsa:ExpectedSarsa",
    "passive-adp": "passive.passive_adp:PassiveADP",
    "q-learning": "temporal.q_learning:QLearning",
    "sarsa": "temporal.sarsa:Sarsa",
    "td": "passive.td:TD",
    "ucbvi": "model_based.ucbvi:UCBVI",
    "ucrl2": "model_based.ucrl2:UCRL2",
}
NAMES = tuple(sorted(_HOMES))


def learner_class(name: str) -> Any:
    module, _, cls = _HOMES[name].partition(":")
    return getattr(importlib.import_module(f".{module}", __package__), cls)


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
        return Agent(self.name, self.code, option_tools.checked(self.cls.build, options, self.name, skip=1))

    @property
    def cls(self) -> Any:
        return target_of(self.code)

    @property
    def identity(self) -> str:
        """Changes when a user's learner does."""
        return self.name if self.name in _HOMES else fingerprint(self.cls)

    def build(self, task: Task) -> Any:
        """A new learner, or an error that says why this agent cannot take the task and which ones can."""
        if reason := _mismatch(self.cls, task):
            fitting = [name for name in NAMES if not _mismatch(learner_class(name), task)]
            others = f"These can: {some(fitting, 8)}." if fitting else "No built-in agent can."
            raise InputError(f"{self.name} cannot {reason}. {others}")
        try:
            return option_tools.call(self.cls.build, self.options, task)
        except (BellmeshError, MemoryError):
            raise
        except Exception as error:
            raise InputError(f"Building {self.name} raised {summarise(error)}") from error


def _mismatch(cls: Any, task: Task) -> str | None:
    for what, space in (("observations", task.observations), ("actions", task.actions)):
        if isinstance(space, Box):
            return f"take continuous {what}"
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
