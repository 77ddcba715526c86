"""The sets that observations and actions come from. `base.py` has what they all offer."""

from bellmesh.core.spaces.base import Encoded, Space
from bellmesh.core.spaces.box import Box
from bellmesh.core.spaces.finite import MAX_INDEX, Discrete, Finite, Tuple, indexed, require_indexed
from bellmesh.core.spaces.members import Members

__all__ = [
    "MAX_INDEX",
    "Box",
    "Discrete",
    "Encoded",
    "Finite",
    "Members",
    "Space",
    "Tuple",
    "indexed",
    "require_indexed",
]
