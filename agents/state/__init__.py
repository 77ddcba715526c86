"""A learner's state is its arrays. Each declares a role, so saving, sending and merging are written once."""

from bellmesh.agents.state.merging import change, merge
from bellmesh.agents.state.roles import (
    GROWS,
    Added,
    Averaged,
    Derived,
    Kept,
    Role,
    Scratch,
    Summed,
    call,
    declare_roles,
    explores,
    grown,
    hooks,
    part,
    parts_in,
)
from bellmesh.agents.state.saving import added_since, kept, load, restore, shared, warm_start

__all__ = [
    "GROWS",
    "Added",
    "Averaged",
    "Derived",
    "Kept",
    "Role",
    "Scratch",
    "Summed",
    "added_since",
    "call",
    "change",
    "declare_roles",
    "explores",
    "grown",
    "hooks",
    "kept",
    "load",
    "merge",
    "part",
    "parts_in",
    "restore",
    "shared",
    "warm_start",
]
