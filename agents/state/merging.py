"""Merging what several workers have learned, array by array, as each one's role says."""

from collections.abc import Sequence
from typing import cast

import numpy as np

from bellmesh.agents.state.pooling import pooled
from bellmesh.agents.state.roles import Role, fields_of, is_part, replaced, role_of
from bellmesh.core.arrays import Arrays, prefixed, under


def change(node: object, base: Arrays) -> Arrays:
    """What a worker has learned since its learner held the `shared` arrays `base`."""
    found: Arrays = node.change(base) if hasattr(node, "change") else {}
    for name, value in fields_of(node):
        if is_part(value):
            found |= prefixed(f"{name}.", change(value, under(f"{name}.", base)))
        elif (role := role_of(node, name)) in (Role.SUMMED, Role.AVERAGED):
            index = np.flatnonzero(value != base[name]).astype(np.int32)
            by = np.ones((len(index), 1 + (role is Role.AVERAGED)), value.dtype)
            by[:, 0] = value.ravel()[index] - base[name].ravel()[index]
            found |= {f"{name}.index": index, f"{name}.by": by}
    return found


def merge[T](node: T, changes: Sequence[Arrays]) -> T:
    """Apply the workers' changes, in their order, to the learner that they all started from."""
    parts: dict[str, object] = {}
    for name, value in fields_of(node):
        if is_part(value):
            parts[name] = merge(value, [under(f"{name}.", one) for one in changes])
        elif (role := role_of(node, name)) in (Role.SUMMED, Role.AVERAGED):
            total = pooled([{key: one[key] for key in (f"{name}.index", f"{name}.by")} for one in changes])
            by = total[f"{name}.by"]
            value.reshape(-1)[total[f"{name}.index"]] += by[:, 0] / by[:, 1] if role is Role.AVERAGED else by[:, 0]
    merged = replaced(node, parts)
    return cast(T, merged.merge(changes)) if hasattr(merged, "merge") else merged
