"""Which filter a learner or a policy sees its episodes through."""

from typing import Literal

from bellmesh.agents.contract import Filter, Task
from bellmesh.agents.parts.filters.belief import belief_filter
from bellmesh.agents.parts.filters.history import history_filter
from bellmesh.core.errors import InputError
from bellmesh.core.spaces import Space
from bellmesh.envs.models.pomdp import POMDP

type Memory = int | Literal["belief"]
"""The length of a history, or a belief."""


def filter_for(memory: Memory, observations: Space, actions: Space, known: object, rows: int) -> tuple[Filter, Space]:
    """Build the filter for a memory, with that many rows, and return it with the space of its views.

    A belief needs `known` to be the POMDP.
    """
    if memory != "belief":
        return history_filter(memory, observations, actions, rows)
    if not isinstance(known, POMDP):
        raise InputError("features=belief needs a POMDP whose model is known. Try history=2.")
    return belief_filter(known, rows)


def views_of(memory: Memory, task: Task) -> Space:
    """Return the space of states that a learner with this memory sees. A history of 1 is the observation itself."""
    return task.observations if memory == 1 else filter_for(memory, task.observations, task.actions, task.known, 1)[1]
