"""The types of whatever can stand for an agent or a policy.

Only type checkers import this module, since these types would load NumPy.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

from bellmesh.agents.contract import Policy
from bellmesh.core.arrays import Array


class HasPolicy(Protocol):
    """A result that holds a policy, such as that of `solve` or `train`."""

    @property
    def controller(self) -> Policy | None: ...


AgentLike: TypeAlias = str | type
"""A built-in learner's name, "FILE.py:Name" or a `@learner` class."""

AgentsLike: TypeAlias = AgentLike | Sequence[AgentLike]

PolicyLike: TypeAlias = (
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
