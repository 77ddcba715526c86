"""Questions about Numba's types, and their names in plain words."""

import numba
from numba.core import errors, types


def kind_of(value: object) -> types.Type:
    """The type that a Python value has in compiled code, or `pyobject` if it has none."""
    try:
        return numba.typeof(value)
    except ValueError, errors.NumbaError:
        return types.pyobject


def present(kind: types.Type) -> types.Type:
    """The type of a value when it is not None, and without regard to its being a constant."""
    return types.unliteral(kind.type if isinstance(kind, types.Optional) else kind)


def is_whole(kind: types.Type) -> bool:
    return isinstance(present(kind), types.Integer | types.Boolean | types.IntEnumMember)


def is_number(kind: types.Type) -> bool:
    return is_whole(kind) or isinstance(present(kind), types.Float)


def items_of(kind: types.Type) -> tuple[types.Type, ...]:
    """The types of the items of a tuple or array. Anything else is its own only item."""
    kind = present(kind)
    if isinstance(kind, types.BaseTuple):
        return tuple(kind.types)
    return (kind.dtype if isinstance(kind, types.Array) else kind,)


def is_vector(kind: types.Type) -> bool:
    """Whether it is a tuple of numbers or a one-dimensional array of them."""
    kind = present(kind)
    is_flat = isinstance(kind, types.BaseTuple) or (isinstance(kind, types.Array) and kind.ndim == 1)
    return is_flat and all(map(is_number, items_of(kind)))


_WORDS = (
    (types.NoneType, "None"),
    (types.Boolean, "a bool"),
    (types.Integer, "an integer"),
    (types.Float, "a float"),
    (types.UnicodeType, "a string"),
    (types.List | types.LiteralList, "a list"),
    (types.DictType | types.LiteralStrKeyDict, "a dict"),
    (types.Set, "a set"),
    (types.SliceType, "a slice"),
    (types.PyObject, "a Python object"),
    (types.Callable, "a function"),
)


def in_words(kind: types.Type) -> str:
    """For example, "an integer" or "(an array of floats, a bool)"."""
    if isinstance(kind, types.Optional):
        return f"{in_words(kind.type)} or None"
    if isinstance(kind, types.Array):
        shape = "an array" if kind.ndim == 1 else f"a {kind.ndim}-dimensional array"
        return f"{shape} of {in_words(kind.dtype).split()[-1]}s"
    if isinstance(kind, types.BaseNamedTuple):
        return f"a {kind.instance_class.__qualname__.rpartition('.')[2]}"
    if isinstance(kind, types.BaseTuple):
        items = list(map(in_words, kind.types))
        if len(items) > 5 and len(set(items)) == 1:
            return f"a tuple of {len(items)} {items[0].split()[-1]}s"
        return f"({', '.join(items)}{',' * (len(items) == 1)})"
    plain = kind if isinstance(kind, types.LiteralList | types.LiteralStrKeyDict) else types.unliteral(kind)
    return next((words for group, words in _WORDS if isinstance(plain, group)), str(plain))
