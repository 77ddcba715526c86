"""Options given as KEY=VALUE, checked against the signature of the function that takes them."""

import ast
import contextlib
import dataclasses
import inspect
import numbers
import typing
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from .errors import InputError, unknown

T = TypeVar("T")


class Typed(str):
    """A value as typed on the command line, which has yet to be read as a number, flag or list."""

    def parsed(self) -> Any:
        words = {"true": True, "false": False, "none": None}
        if self.lower() in words:
            return words[self.lower()]
        with contextlib.suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            return ast.literal_eval(self)
        return str(self)


def parse_pairs(pairs: list[str] | None) -> dict[str, Any]:
    options = {}
    for pair in pairs or ():
        key, equals, value = pair.partition("=")
        if not equals or not key.strip():
            raise InputError(f"An option is written KEY=VALUE, not {pair!r}.")
        options[key.strip()] = Typed(value.strip())
    return options


def parameters(function: Callable[..., Any], skip: int = 0) -> dict[str, inspect.Parameter]:
    """The options of `function` after `skip` arguments. A dataclass among them stands for its fields."""
    found: dict[str, inspect.Parameter] = {}
    for parameter in _own_parameters(function, skip):
        if _is_group(parameter):
            found |= parameters(parameter.annotation)
        else:
            found[parameter.name] = parameter
    return found


def checked(
    function: Callable[..., Any], options: Mapping[str, Any], owner: str, skip: int = 0, also: Iterable[str] = ()
) -> dict[str, Any]:
    """`options` converted to the types that `function` declares. Errors name `owner` and may suggest `also`."""
    known = parameters(function, skip)
    takes_any = any(p.kind is p.VAR_KEYWORD for p in inspect.signature(function).parameters.values())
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


def call(function: Callable[..., T], options: Mapping[str, Any], *args: Any) -> T:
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
    kind = numbers.Integral if whole else numbers.Real
    if not isinstance(value, kind) or not low <= value <= high or value == float("inf"):
        limits = f"at least {low:,}" if high == float("inf") else f"from {low:,} to {high:,}"
        raise InputError(f"{name} must be a {'whole ' * whole}number {limits}, not {value!r}.")


def count_of(name: str, value: float) -> int:
    """A positive whole number, which may be written 1e6."""
    value = int(value) if isinstance(value, float) and value % 1 == 0 else value
    in_range(name, value, 1, 2**62, whole=True)
    return int(value)


def _own_parameters(function: Callable[..., Any], skip: int) -> list[inspect.Parameter]:
    try:
        signature = inspect.signature(function, eval_str=True)
    except NameError:  # An annotation names something that is imported for type checkers only.
        signature = inspect.signature(function)
    named = [p for p in signature.parameters.values() if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
    return named[skip:]


def _is_group(parameter: inspect.Parameter) -> bool:
    return dataclasses.is_dataclass(parameter.annotation) and parameter.default is parameter.empty


def _convert(value: Any, kind: Any, what: str) -> Any:
    kinds = typing.get_args(kind) or (kind,)
    if isinstance(value, Typed):
        value = str(value) if str in kinds else value.parsed()
    is_choice = any(typing.get_origin(one) is typing.Literal for one in (kind, *kinds))
    is_simple = is_choice or {*kinds} <= {bool, int, float, str, type(None), tuple[float, ...]}
    if tuple[float, ...] in kinds and isinstance(value, numbers.Real):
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
