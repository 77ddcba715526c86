"""How a command's options are declared, checked and recorded.

A command's options are the fields of a frozen dataclass, each written `name: Annotated[type, Option(...)] = default`.
The Python signature, the command line, the keys of a job file and the settings in `run.json` are all derived from it.
Positional arguments come from the last base class, since editors list a dataclass's fields from its last base on.
Nothing here imports NumPy or Pydantic, since `bellmesh --help` would wait for them.
"""

import dataclasses
import functools
import inspect
import math
import numbers
import operator
import os
import types
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import ClassVar, ForwardRef, NamedTuple, ParamSpec, TypeAlias, TypeVar

from bellmesh.core.errors import InputError, unknown

REQUIRED = inspect.Parameter.empty
"""The default of an option that has none."""

_WORDS: dict[object, str] = {
    bool: "True or False",
    str: "text",
    Path: "a path",
    Mapping: "a dict",
    Sequence: "a list",
    Iterable: "a list",
    tuple: "a tuple",
    Callable: "a function",
}


class Option(NamedTuple):
    """All that is stated about an option besides its name, type and default."""

    help: str
    metavar: str | None = None
    flags: tuple[str, ...] = ()
    """Its spellings on the command line, if they are not just its name with hyphens."""
    low: float | None = None
    high: float | None = None
    positive: bool = False
    """It must be more than 0."""
    choices: tuple[str, ...] = ()
    identity: bool | str = False
    """Whether another value makes another run, which cannot share a folder with this one.

    True records the value in `run.json` under the option's name. A string names the entry that stands for the option
    instead, which the command works out: `discount` counts through "objective", for example.
    """
    argument: bool = False
    """On the command line it is given by position, with no flag."""
    repeated: bool = False
    """On the command line it may be given several times, and in a job file as a list."""
    python_only: bool = False


class Declared(NamedTuple):
    """One option of one command."""

    name: str
    type: object
    default: object
    option: Option

    @property
    def kinds(self) -> tuple[object, ...]:
        """The classes that its value may have, other than None's."""
        return tuple(typing.get_origin(one) or one for one in _members(self.type) if one is not types.NoneType)

    @property
    def is_table(self) -> bool:
        """Whether it holds KEY=VALUE pairs."""
        return self.kinds == (Mapping,)

    @property
    def flag(self) -> str:
        """Its long spelling on the command line, by which messages name it."""
        return self.option.flags[-1] if self.option.flags else "--" + self.name.rstrip("_").replace("_", "-")

    def checked(self, value: object) -> object:
        """The value in its plain Python form. Raises `InputError` if its type is wrong or it is out of range.

        A type that is named in quotes, such as "EnvironmentLike", is left to be checked by the code that loads it.
        """
        kinds = self.kinds
        if value is None and types.NoneType in _members(self.type):
            return None
        if value is not None and not self.option.choices and any(isinstance(kind, ForwardRef) for kind in kinds):
            return value
        if type(value).__module__ == "numpy" and getattr(value, "ndim", None) == 0:
            value = operator.methodcaller("item")(value)
        if kinds in ((int,), (float,)):
            return self._number(value, whole=kinds == (int,))
        if choices := self.option.choices:
            if not (isinstance(value, str) and value in choices):
                raise unknown(self.name, str(value), choices)
        elif value is None and isinstance(kinds[0], ForwardRef):
            raise InputError(f"{self.name} cannot be None.")
        elif not any(
            isinstance(kind, type) and isinstance(value, os.PathLike if kind is Path else kind) for kind in kinds
        ):
            raise InputError(f"{self.name} must be {' or '.join(_WORDS[kind] for kind in kinds)}, not {value!r:.80}.")
        elif isinstance(value, Mapping) and not all(isinstance(key, str) for key in value):
            raise InputError(f"The keys of {self.name} must be text, as they are not in {value!r:.80}.")
        return value

    def _number(self, value: object, whole: bool) -> float:
        """A finite number within the limits. A whole one may be written as a float, such as 1e6."""
        low, high, positive = self.option.low, self.option.high, self.option.positive
        number: float | None = None
        if isinstance(value, numbers.Integral):
            number = None if isinstance(value, bool) or (not whole and abs(int(value)) > 1e308) else int(value)
        elif isinstance(value, numbers.Real) and math.isfinite(value):
            number = float(value) if not whole else int(float(value)) if float(value).is_integer() else None
        if number is not None:
            is_low = (low is not None and number < low) or (positive and number <= 0)
            if not is_low and (high is None or number <= high):
                return number
        limits = " above 0" if positive else "" if low is None else f" at least {low:,}"
        if high is not None:
            limits = f" from {low:,} to {high:,}" if low is not None else f"{limits} up to {high:,}"
        raise InputError(f"{self.name} must be a {'whole ' * whole}number{limits}, not {value!r:.80}.")


class Options:
    """The base of every command's options. An instance has been checked: each value alone, and then together."""

    command: ClassVar[str]
    """The command's name on the command line."""

    def __post_init__(self) -> None:
        for name, one in declared(type(self)).items():
            if (value := getattr(self, name)) is not one.default:
                object.__setattr__(self, name, one.checked(value))
        self.check_together()

    def check_together(self) -> None:
        """Refuse options that cannot go together, whatever the data. An override calls `super()` too."""

    def stated(self, *names: str) -> list[str]:
        """The flags of those of these options that do not have their defaults."""
        found = [(declared(type(self))[name], getattr(self, name)) for name in names]
        return [one.flag for one, value in found if (value if one.is_table else not _is_default(one, value))]

    def settings(self, derived: Mapping[str, object]) -> dict[str, object]:
        """The run's identity, for `run.json`: the entries that the command has `derived`, and the options' own."""
        options = declared(type(self)).values()
        missing = {one.option.identity for one in options if isinstance(one.option.identity, str)} - derived.keys()
        assert not missing, f"`{self.command}` must work out these settings: {missing}"
        return {"command": self.command, **derived} | {name: getattr(self, name) for name in self.identity_defaults()}

    @classmethod
    def identity_defaults(cls) -> dict[str, object]:
        """The defaults of the options that are recorded under their own names.

        A folder made before one of them existed has no entry for it, and is taken to have had this default.
        """
        return {name: one.default for name, one in declared(cls).items() if one.option.identity is True}


_DECLARED: dict[type, dict[str, Declared]] = {}


def declared(options: type) -> Mapping[str, Declared]:
    """A command's options in the order of its help: those that it requires, its own, and then each group's."""
    if options not in _DECLARED:
        _DECLARED[options] = _read(options)
    return _DECLARED[options]


def _read(options: type) -> dict[str, Declared]:
    found: dict[str, Declared] = {}
    for group in options.__mro__:
        for name, annotation in inspect.get_annotations(group).items():
            if hasattr(annotation, "__metadata__") and name not in found:
                kind, option = typing.get_args(annotation)
                default = vars(group)["__dataclass_fields__"][name].default
                found[name] = Declared(name, kind, REQUIRED if default is dataclasses.MISSING else default, option)
    return dict(sorted(found.items(), key=lambda entry: entry[1].default is not REQUIRED))


Parameters = ParamSpec("Parameters")
Given = TypeVar("Given", bound=Options)
Outcome = TypeVar("Outcome")


# Jedi has no ParamSpec, and would show the decorated function's one parameter. It does not look into quoted aliases, so
# with these it reads the body of `takes` instead, and finds the fields that the arguments are passed on to.
Signed: TypeAlias = "Callable[Parameters, Outcome]"
Work: TypeAlias = "Callable[[Given], Outcome]"
Decorator: TypeAlias = "Callable[[Work[Given, Outcome]], Signed[Parameters, Outcome]]"


def takes(options: "Signed[Parameters, Given]") -> "Decorator[Given, Outcome, Parameters]":
    """Turn a function of one `options` object into a public function whose parameters are that class's fields."""
    assert isinstance(options, type)
    known, constructor = declared(options), inspect.signature(options)

    def decorate(work: "Work[Given, Outcome]") -> "Signed[Parameters, Outcome]":
        # With any annotation, Jedi would count `args` as one argument already given.
        def command(*args, **keywords) -> Outcome:  # type: ignore[no-untyped-def]
            try:
                given = options(*args, **keywords)
            except TypeError:
                _require_fit(work.__name__, constructor, args, keywords)
                raise
            return work(given)

        functools.update_wrapper(command, work, assigned=("__module__", "__name__", "__qualname__", "__doc__"))
        given = constructor.parameters
        order = [name for name in given if given[name].kind is not inspect.Parameter.KEYWORD_ONLY]
        order += [name for name in known if name not in order]
        vars(command)["__signature__"] = inspect.Signature(
            [given[name].replace(annotation=_readable(known[name].type)) for name in order],
            return_annotation=inspect.signature(work).return_annotation,
        )
        return command

    return decorate


def _require_fit(
    function: str, signature: inspect.Signature, args: Sequence[object], keywords: Mapping[str, object]
) -> None:
    """Refuse an unknown keyword with a suggestion, and any other bad call in the name of the public function."""
    for name in keywords:
        if name not in signature.parameters:
            raise unknown(f"option of {function}:", name, signature.parameters) from None
    try:
        signature.bind(*args, **keywords)
    except TypeError as error:
        raise TypeError(f"{function}(): {error}") from None


def _members(kind: object) -> tuple[object, ...]:
    return typing.get_args(kind) if typing.get_origin(kind) in (typing.Union, types.UnionType) else (kind,)


def _is_default(one: Declared, value: object) -> bool:
    return value is one.default or (isinstance(value, str | int | float) and value == one.default)


def _readable(kind: object) -> object:
    """A type as `help()` should show it: one that was named in quotes stays so."""
    members = _members(kind)
    if not any(isinstance(one, ForwardRef) for one in members):
        return kind
    return " | ".join(one.__forward_arg__ if isinstance(one, ForwardRef) else "None" for one in members)
