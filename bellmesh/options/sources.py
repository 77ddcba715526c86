"""The types of whatever can stand for an agent or a policy.

The other modules here import it only for type checkers, since these types would load NumPy.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

from bellmesh.agents.contract import Policy
from bellmesh.core.arrays import Array


class HasPolicy(Protocol):
    """A result that holds a policy, such as that of `solve` or `train`."""

    @property
    def controller(self) -> Policy | None: ...


type AgentLike = str | type
"""A built-in learner's name, "FILE.py:Name" or a `@learner` class."""

type AgentsLike = AgentLike | Sequence[AgentLike]

type PolicyLike = (
    str
    | os.PathLike[str]
    | Policy
    | HasPolicy
    | Callable[..., object]
    | Mapping[Any, object]
    | Array
    | Sequence[int]
    | Sequence[Sequence[float]]
)
"""A run folder, a CSV file, "FILE.py:function", "optimal", "uniform", a result, a function, a dict or an array."""
