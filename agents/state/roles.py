"""The roles that a learner's arrays can have, and the tree of parts that holds them."""

import annotationlib
import enum
import functools
import typing
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeGuard, cast, overload

import numpy as np

from bellmesh.core.arrays import Array, Arrays
from bellmesh.core.errors import InputError
from bellmesh.core.jit.kernels import with_defaults

type Node = tuple[object, ...]
"""A learner or one of its parts: a NamedTuple of arrays, numbers and other parts."""


class Role(enum.Enum):
    SUMMED = "The workers' changes are added up: counts and sufficient statistics."
    AVERAGED = "Each entry takes the mean over the workers that changed it: values and weights."
    DERIVED = "Sent to the workers, and rebuilt after a merge by `rebuild`, `settle` or by its part's own `merge`."
    KEPT = "Stays with its worker and is saved: whatever belongs to a lane's episode."
    SCRATCH = "Neither sent nor saved: constants and working space."


Summed = Annotated[Array, Role.SUMMED]

Averaged = Annotated[Array, Role.AVERAGED]

Derived = Annotated[Array, Role.DERIVED]

Kept = Annotated[Array, Role.KEPT]

Scratch = Annotated[Array, Role.SCRATCH]

GROWS = "Beside a role: `grown` may make the array longer."


@dataclass(frozen=True)
class Added:
    """Beside `Kept`: checkpoints have had this array since this format. For older ones it keeps its first value."""

    format: int


def declare_roles[T](cls: type[T]) -> type[T]:
    """Note how each field of a NamedTuple is annotated, which makes it a part."""
    hints = typing.get_type_hints(cls, include_extras=True, format=annotationlib.Format.FORWARDREF)
    marks = {name: getattr(hint, "__metadata__", ()) for name, hint in hints.items()}
    roles = {name: mark for name in marks for mark in marks[name] if isinstance(mark, Role)}
    for name, value in {"__marks__": marks, "__roles__": roles}.items():
        setattr(cls, name, value)
    return cls


@overload
def part[T](cls: type[T], /) -> type[T]: ...
@overload
def part[T](*, defaults: type = object, **options: bool) -> Callable[[type[T]], type[T]]: ...
def part(cls: type | None = None, /, *, defaults: type = object, **options: bool) -> object:
    """Make a NamedTuple a part of learners. Its methods are compiled, with any of `defaults` that it lacks.

    Like a learner, it may define `rebuild`, `settle`, `traits`, and `has_room` with `grown`. A part that merges in its
    own way marks its arrays `Derived` and defines, in plain Python, `change(base) -> arrays` and
    `merge(changes) -> part`, where `base` holds its arrays as the round began. With many workers, each of `changes`
    may be several workers' changes `pooled` into one.
    """
    if cls is None:
        return functools.partial(part, defaults=defaults, **options)
    return declare_roles(with_defaults(cls, (defaults,), (), **options))


def explores[T](cls: type[T]) -> type[T]:
    """Mark a part whose arrays only steer exploration, so that a `warm_start` can do without them."""
    type.__setattr__(cls, "__explores__", True)
    return cls


def is_part(value: object) -> TypeGuard[Node]:
    return isinstance(value, tuple) and hasattr(value, "__roles__")


def fields_of(node: Any) -> Iterator[tuple[str, Any]]:
    """A part's fields, each with its name."""
    return zip(node._fields, node, strict=False)


def replaced[T](node: T, fields: Mapping[str, object]) -> T:
    """A part with some fields changed. It shares the rest with the original."""
    return type(node)(**dict(fields_of(node), **fields)) if fields else node


def role_of(node: object, name: str) -> Role | None:
    role: Role | None = vars(type(node))["__roles__"].get(name)
    return role


def parts_in(node: object, prefix: str = "") -> Iterator[tuple[str, object]]:
    """Every part at any depth and then the node itself, each with the prefix of its arrays' paths."""
    for name, value in fields_of(node):
        if is_part(value):
            yield from parts_in(value, f"{prefix}{name}.")
    yield prefix, node


def arrays_in(node: Any, roles: tuple[Role, ...], prefix: str = "") -> Arrays:
    """The arrays at any depth that have one of these roles, by their paths, such as "q.values"."""
    found, role_by_name = {}, node.__roles__
    for name, value in fields_of(node):
        if isinstance(value, np.ndarray):
            if (role := role_by_name.get(name)) is None:
                owner = type(node).__qualname__
                raise InputError(f"{owner}.{name} must be annotated Summed, Averaged, Derived, Kept or Scratch.")
            if not value.flags.c_contiguous or not value.ndim:
                owner = type(node).__qualname__
                raise InputError(f"{owner}.{name} must be a C-contiguous array with at least one dimension.")
            if role in roles:
                found[prefix + name] = value
        elif is_part(value):
            found |= arrays_in(value, roles, f"{prefix}{name}.")
    return found


def marks_in(node: object) -> dict[str, tuple[object, ...]]:
    """By its path, what each field at any depth is annotated with: its `Role`, and perhaps `GROWS` or `Added`."""
    return {
        prefix + name: marks for prefix, one in parts_in(node) for name, marks in vars(type(one))["__marks__"].items()
    }


def hooks(node: object, name: str) -> list[Callable[..., Any]]:
    """The methods called `name` of a learner's parts, and then its own."""
    return [getattr(one, name) for _, one in parts_in(node) if hasattr(one, name)]


def call(node: object, name: Literal["rebuild", "settle"]) -> None:
    """Call an optional method wherever it is defined."""
    for hook in hooks(node, name):
        hook()


def grown[T](node: T, steps: int) -> T:
    """A learner with room to learn `steps` more: by its own `grown` if it has one, and otherwise by its parts'."""
    if hasattr(node, "has_room") and (own := getattr(node, "grown", None)):
        return cast(T, own(steps))
    return replaced(node, {name: grown(value, steps) for name, value in fields_of(node) if is_part(value)})
