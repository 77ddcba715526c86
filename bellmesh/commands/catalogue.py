"""What is built in, with each one's options."""

import inspect
from collections.abc import Callable
from typing import TypedDict

from bellmesh.agents import registry
from bellmesh.core.options import parameters
from bellmesh.envs import builtin


class Entry(TypedDict):
    """One built-in environment or agent."""

    summary: str
    options: dict[str, object]
    """Each option's default."""


def catalogue() -> dict[str, dict[str, Entry]]:
    """The built-in environments and agents: for each, a summary and its options with their defaults."""
    agents = {name: registry.learner_class(name) for name in registry.NAMES}
    return {
        "environments": {name: _entry(builtin.builder(name), builtin.builder(name), 0) for name in builtin.NAMES},
        "agents": {name: _entry(cls, cls.build, 1) for name, cls in agents.items()},
    }


def _entry(documented: object, build: Callable[..., object], skip: int) -> Entry:
    options = {name: parameter.default for name, parameter in parameters(build, skip).items()}
    return {"summary": (inspect.getdoc(documented) or "").partition("\n")[0], "options": options}
