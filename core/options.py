"""Options given as KEY=VALUE, checked against the signature of the function that takes them."""

import annotationlib
import collections.abc
import dataclasses
import inspect
import numbers
import sys
import types
import typing
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from bellmesh.core.errors import InputError, unknown
from bellmesh.core.option_text import Typed as Typed

_LISTS = (list, collections.abc.Sequence, collections.abc.MutableSequence, collections.abc.Collection, Iterable)
_CONTAINERS: dict[object, type] = {
    **dict.fromkeys(_LISTS, list),
    **dict.fromkeys((dict, Mapping, collections.abc.MutableMapping), dict),
    **dict.fromkeys((set, collections.abc.Set), set),
    tuple: tuple,
    frozenset: frozenset,
}
"""For each annotation of a container, the class that is built for it."""


def parse_pairs(pairs: list[str] | None) -> dict[str, Any]:
    """Split KEY=VALUE arguments. Each value stays `Typed` text until `checked` knows what type it should have."""
    options = {}
    for pair in pairs or ():
        key, equals, value = pair.partition("=")
        if not equals or not key.strip():
            raise InputError(f"An option is written KEY=VALUE, not {pair!r}.")
        options[key.strip()] = Typed(value.strip())
    return options


def parameters_of(function: Callable[..., object]) -> Mapping[str, inspect.Parameter]:
    """All of a function's parameters, even if an annotation names something that only type checkers import."""
    return inspect.signature(function, annotation_format=annotationlib.Format.FORWARDREF).parameters


def parameters(function: Callable[..., object], skip: int = 0) -> dict[str, inspect.Parameter]:
    """The options of `function` after `skip` arguments. A dataclass among them stands for its fields."""
    found: dict[str, inspect.Parameter] = {}
    for parameter in _own_parameters(function, skip):
        if _is_group(parameter):
            found |= parameters(parameter.annotation)
        else:
            found[parameter.name] = parameter
    return found


def checked(
    function: Callable[..., object], options: Mapping[str, object], owner: str, skip: int = 0, also: Iterable[str] = ()
) -> dict[str, Any]:
    """`options` converted to the types that `function` declares. Errors name `owner` and may suggest `also`."""
    known = parameters(function, skip)
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters_of(function).values())
    values = {}
    for given, value in options.items():
        key = given if given in known else given.replace("-", "_")
        if key not in known and not takes_any:
            raise unknown(f"option of {owner}:", given, [*known, *also])
        kind = known[key].annotation if key in known else inspect.Parameter.empty
        values[key] = _convert(value, kind, f"Option {key} of {owner}")
    for key, parameter in known.items():
        if parameter.default is parameter.empty and key not in values:
            raise InputError(f"{owner} needs the option {key}.")
    return values


def call[T](function: Callable[..., T], options: Mapping[str, object], *args: object) -> T:
    """Call `function` with `checked` options. One that several dataclasses declare goes to them all."""
    own = _own_parameters(function, len(args))
    keywords = dict(options)
    for parameter in filter(_is_group, own):
        group = {key: options[key] for key in parameters(parameter.annotation) if key in options}
        keywords = {
            key: value for key, value in keywords.items() if key not in group or any(p.name == key for p in own)
        }
        keywords[parameter.name] = call(parameter.annotation, group)
    return function(*args, **keywords)


def in_range(name: str, value: float, low: float, high: float = float("inf"), *, whole: bool = False) -> None:
    """Raise InputError unless `value` is a finite number from `low` to `high`, and a whole one if that is asked."""
    kind = numbers.Integral if whole else numbers.Real
    if not isinstance(value, kind) or not low <= value <= high or value == float("inf"):
        limits = f"at least {low:,}" if high == float("inf") else f"from {low:,} to {high:,}"
        raise InputError(f"{name} must be a {'whole ' * whole}number {limits}, not {value!r}.")


def count_of(name: str, value: float) -> int:
    """Check that `value` is a positive whole number, which may be written 1e6, and return it as an int."""
    value = int(value) if isinstance(value, float) and value % 1 == 0 else value
    in_range(name, value, 1, 2**62, whole=True)
    return int(value)


def _own_parameters(function: Callable[..., object], skip: int) -> list[inspect.Parameter]:
    named = [p for p in parameters_of(function).values() if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
    return [_evaluated(parameter, function) for parameter in named[skip:]]


def _evaluated(parameter: inspect.Parameter, function: Callable[..., object]) -> inspect.Parameter:
    """The parameter with the type that its annotation names, or with none if that cannot be found."""
    kind = parameter.annotation
    if isinstance(kind, typing.TypeAliasType):
        return _evaluated(parameter.replace(annotation=kind.__value__), function)
    if isinstance(kind, annotationlib.ForwardRef):
        return parameter.replace(annotation=parameter.empty)
    if not isinstance(kind, str):
        return parameter
    names = getattr(inspect.unwrap(function), "__globals__", None) or getattr(
        sys.modules.get(function.__module__), "__dict__", {}
    )
    try:
        return parameter.replace(annotation=eval(kind, vars(typing) | names))
    except NameError:
        return parameter.replace(annotation=parameter.empty)


def _is_group(parameter: inspect.Parameter) -> bool:
    """Whether a parameter is a dataclass whose fields are options in their own right."""
    return dataclasses.is_dataclass(parameter.annotation) and parameter.default is parameter.empty


def _alternatives(kind: object) -> tuple[object, ...]:
    """The members of a union, or else the annotation alone, with any `Annotated` removed."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin is typing.Annotated:
        return _alternatives(arguments[0])
    return sum(map(_alternatives, arguments), ()) if origin in (typing.Union, types.UnionType) else (kind,)


def _read(text: Typed, kind: object, what: str) -> object:
    """Read typed text as the annotation `kind` asks. Where that is a list, `a,b` and a lone `a` are lists too."""
    kinds = _alternatives(kind)
    holders = {_CONTAINERS[origin]: one for one in kinds if (origin := typing.get_origin(one) or one) in _CONTAINERS}
    is_bracketed = text.startswith(("[", "(", "{"))
    if str in kinds and not (holders and is_bracketed):
        return str(text)
    value = text.parsed()
    takes_one = any(one is not type(None) and (typing.get_origin(one) or one) not in _CONTAINERS for one in kinds)
    if not holders or (value is None and type(None) in kinds) or (takes_one and not is_bracketed and "," not in text):
        return value
    make = dict if dict in holders and text.startswith("{") else next((m for m in holders if m is not dict), dict)
    inner = [one for one in typing.get_args(holders[make]) if one is not ...] or [Any, Any][: 1 + (make is dict)]
    if make is dict and (entries := text.entries()) is not None:
        return {_item(key, inner[0], what): _item(item, inner[1], what) for key, item in entries}
    if make is dict or (items := text.items()) is None or isinstance(value, dict):
        raise InputError(f"{what} cannot be {text[:80]!r}. Write it as {'{a:1,b:2}' if make is dict else '[a,b]'}.")
    if make is not tuple or ... in (typing.get_args(holders[make]) or (...,)):
        inner *= len(items)
    elif len(inner) != len(items):
        raise InputError(f"{what} needs {len(inner)} items, and {text[:80]!r} has {len(items)}.")
    if isinstance(value, tuple) and typing.get_origin(holders[make]) is collections.abc.Sequence:
        make = tuple
    return make(_item(item, one, what) for item, one in zip(items, inner, strict=True))


def _item(text: Typed, kind: object, what: str) -> object:
    """Read one key or item of a container as the annotation `kind` asks."""
    kinds = _alternatives(kind)
    if text.lower() in ("none", "null") and (type(None) in kinds or Any in kinds):
        return None
    if str in kinds and not ({int, float, bool} & {*kinds}) and not text.startswith(("[", "{")):
        return text.unquoted()
    value = _convert(text.parsed() if str in kinds else text, kind, f"An item of {what[0].lower()}{what[1:]}")
    return text.parsed() if type(value) is float and value == text.parsed() else value  # A whole number stays one.


def _convert(value: object, kind: Any, what: str) -> object:
    """Convert a value to a simple annotated type, or refuse it. A value for any other type is passed on unchecked."""
    kinds = typing.get_args(kind) or (kind,)
    if isinstance(value, Typed):
        value = _read(value, kind, what)
    is_choice = any(typing.get_origin(one) is typing.Literal for one in (kind, *kinds))
    is_simple = is_choice or {*kinds} <= {bool, int, float, str, type(None), tuple[float, ...]}
    if tuple[float, ...] in (kind, *kinds) and isinstance(value, numbers.Real):
        value = (value,)
    if not is_simple or (type(value) in kinds and type(value) is not float):
        return value
    if hasattr(value, "tolist"):  # From NumPy.
        value = value.tolist()
    if str in kinds and isinstance(value, int | float) and not {int, float} & {*kinds}:
        return str(value)
    import pydantic

    try:
        return pydantic.TypeAdapter(kind, config=pydantic.ConfigDict(allow_inf_nan=False)).validate_python(value)
    except pydantic.ValidationError as error:
        raise InputError(f"{what} cannot be {value!r}: {error.errors()[0]['msg'].lower()}.") from None
