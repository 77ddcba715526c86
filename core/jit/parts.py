"""Asking a tree of named tuples, from compiled code, whether its growing tables have room."""

from collections.abc import Iterator

from numba.core import types
from numba.extending import overload


def has_room(node: object, steps: int) -> bool:
    """Whether `steps` more can be learned: by the node's own `has_room` if it has one, and otherwise by its parts'."""
    if hasattr(node, "has_room"):
        return bool(node.has_room(steps))
    return not isinstance(node, tuple) or all(has_room(one, steps) for one in node if hasattr(one, "_fields"))


def _compiled_has_room(node: types.Type, steps: types.Type) -> object:
    """Fields differ in type, so compiled code cannot loop over them. The calls are written out instead."""
    calls = [f"{path}.has_room(steps)" for path in _growing(node, "node")]
    return eval(f"lambda node, steps: {' and '.join(calls) or True}")


def _growing(kind: types.Type, path: str) -> Iterator[str]:
    if isinstance(kind, types.BaseNamedTuple):
        if hasattr(kind.instance_class, "has_room"):
            yield path
        else:
            for i, inner in enumerate(kind.types):
                yield from _growing(inner, f"{path}[{i}]")


overload(has_room, jit_options={"forceinline": True, "_nrt": False}, strict=False)(_compiled_has_room)
