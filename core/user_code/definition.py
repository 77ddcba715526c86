"""What a user's function, class or object consists of, so that an edit to it is noticed.

The walk takes in the user's own code, its defaults and closures, and the value of every global that it reads. Code
from a library, Bellmesh included, counts by its name alone, so upgrading one does not make a run a different run.
What the code reads only while it runs cannot be seen here: see `data_files`.
"""

import dataclasses
import enum
import functools
import hashlib
import os
import pickle
import random
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, Protocol, cast

import numpy as np

from bellmesh.core.jit.fingerprint import names_in
from bellmesh.core.origin import INSTALLED

_PLAIN = (bool, int, float, complex, str, bytes, np.generic, np.dtype, type(None))
_GENERATORS = (random.Random, np.random.Generator, np.random.RandomState, np.random.BitGenerator)
_WHEREABOUTS = ("__file__", "__name__")
_OURS = ("bellmesh", "gymnasium")

type _Parts = tuple[str, Sequence[object]]
"""A label for an object, and the objects that it consists of."""

_before_use: dict[str, str] = {}
"""Maps the digest of code that has changed its own globals, as a memo or a counter does, to its digest before."""


class _Defined(Protocol):
    """One of Bellmesh's objects that says which of its contents identify it."""

    @property
    def definition(self) -> object: ...


class Definition:
    """A user's objects and their `digest`, which stays the same until the user edits them."""

    def __init__(self, *roots: object) -> None:
        self._roots = roots
        self.digest = _before_use.get(found := _digest(walk := _Walk(roots)), found)
        self.has_bytecode, self.has_kernels = walk.has_bytecode, walk.has_kernels
        """Whether it includes a user's code, which each version of Python compiles its own way; and a kernel class."""

    def note_use(self) -> None:
        """Record that the code has run, so that what it changed in its own globals does not count as an edit."""
        _before_use[digest_of(self._roots)] = self.digest


def generators_in(root: object) -> list[Any]:
    """The random generators that some code can reach, with the global one of each such module that it names."""
    walk = _Walk([root])
    for _ in walk:
        pass
    return list(walk.generators.values())


def digest_of(roots: Iterable[object]) -> str:
    """A digest of these objects in their present state, including whatever they have changed by running."""
    return _digest(_Walk(roots))


def _digest(walk: _Walk) -> str:
    digest = hashlib.sha256()
    for piece in walk:
        digest.update(piece if isinstance(piece, bytes) else piece.encode(errors="backslashreplace"))
        digest.update(b"\0")
    return digest.hexdigest()[:32]


class _Walk:
    """Visits all that some objects consist of, and yields text that is the same in every process.

    It keeps its own stack, so deeply nested data cannot exhaust Python's.
    """

    def __init__(self, roots: Iterable[object]) -> None:
        self.generators: dict[int, Any] = {}
        self.has_bytecode = self.has_kernels = False
        self._waiting = list(roots)
        self._seen: dict[int, tuple[int, object]] = {}
        self._packages: set[str] = set()

    def __iter__(self) -> Iterator[str | bytes]:
        while self._waiting:
            value = self._waiting.pop()
            if isinstance(value, _PLAIN):
                yield hex(value) if type(value) is int else repr(value)
            elif isinstance(value, _GENERATORS):  # Its state is random, and it may not have been made yet.
                self.generators[id(value)] = value
                yield repr(None)
            elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
                yield from (f"{value.dtype} {value.shape}", value.tobytes())
            elif id(value) in self._seen:
                yield f"as {self._seen[id(value)][0]}"
            else:
                if not isinstance(value, tuple | frozenset | CodeType):  # Python may or may not share equal ones.
                    self._seen[id(value)] = len(self._seen), value
                label, parts = self._parts(value)
                yield f"{label} of {len(parts)}"
                self._waiting += parts

    def _parts(self, value: object) -> _Parts:
        kind = type(value)
        self.has_kernels |= isinstance(value, tuple) and hasattr(kind, "__kernels__")
        if isinstance(value, tuple | list) and kind in (tuple, list):
            return (repr(value), []) if _is_flat(value) else (kind.__name__, list(value))
        if isinstance(value, dict) and kind is dict:
            return "dict", [list(value), list(value.values())]
        if isinstance(value, set | frozenset):
            return "set", sorted(digest_of([member]) for member in value)
        if isinstance(value, enum.Enum):
            return value.name, [] if self._is_library(kind) else [value.value]
        if isinstance(value, CodeType):
            self.has_bytecode = True
            return "code", [value.co_code, value.co_names, value.co_varnames, value.co_argcount, value.co_consts]
        if isinstance(value, type | FunctionType | ModuleType):
            return self._code(value)
        if isinstance(value, MethodType | BuiltinFunctionType):
            owner = None if isinstance(value.__self__, ModuleType) else value.__self__
            return "method", [getattr(value, "__func__", value.__name__), owner]
        if isinstance(value, property):
            return "property", [value.fget, value.fset]
        if isinstance(value, functools.cached_property):
            return "property", [value.func]
        is_wrapper = callable(value) and self._is_library(kind)  # Such as a kernel, or a function behind a cache.
        wrapped = is_wrapper and (getattr(value, "py_func", None) or getattr(value, "__wrapped__", None))
        return ("wrapper", [wrapped]) if wrapped else self._object(value)

    def _code(self, value: type | FunctionType | ModuleType) -> _Parts:
        if isinstance(value, ModuleType):
            if value is random:
                self.generators[id(random)] = random
            return value.__name__, [] if self._is_library(value) else _members(vars(value))
        if self._is_library(value):
            # A library's decorator may hold the user's function.
            wrapped = vars(value).get("__wrapped__") if isinstance(value, FunctionType) else None
            if (
                isinstance(value, FunctionType)
                and value.__closure__
                and (value.__module__ or "").startswith("bellmesh.")
            ):
                return "closure", _cells(value)  # Such as a policy given as a dict.
            return value.__qualname__, [wrapped] if wrapped and not self._is_library(wrapped) else []
        if isinstance(value, type):
            own = {name: getattr(one, "__func__", one) for name, one in vars(value).items()}
            # What `@learner` and `NamedTuple` add is not the user's.
            own = {n: one for n, one in own.items() if not (isinstance(one, FunctionType) and self._is_library(one))}
            return value.__qualname__, [value.__bases__, vars(value).get("__roles__"), *_members(own)]
        names = names_in(value.__code__)
        if "random" in names:
            self.generators[id(np.random)] = np.random
        if "globals" in names:
            read = _members(value.__globals__)
        else:
            read = [
                value.__globals__[name]
                for name in dict.fromkeys(names)
                if name in value.__globals__ and name not in _WHEREABOUTS
            ]
        return value.__qualname__, [
            value.__code__,
            value.__defaults__,
            value.__kwdefaults__,
            vars(value),
            *_cells(value),
            *read,
        ]

    def _object(self, value: object) -> _Parts:
        """The parts of an instance: those that one of Bellmesh's names, or else what its pickle would hold."""
        kind = type(value)
        if kind.__module__.startswith("bellmesh."):
            if hasattr(kind, "definition"):
                return "", [cast(_Defined, value).definition]
            if dataclasses.is_dataclass(value):  # A field added later, at its default, changes nothing.
                fields = ((field, getattr(value, field.name)) for field in dataclasses.fields(value))
                return "", [one for field, one in fields if not (isinstance(one, _PLAIN) and one == field.default)]
        if value is os.environ:  # It differs from one shell to the next.
            return "environment", []
        if isinstance(value, tuple):
            return "tuple", [kind, *value]
        if isinstance(value, Mapping) and self._is_library(kind):
            return "dict", [dict(value), getattr(value, "default_factory", None)]
        try:
            reduced = value.__reduce_ex__(pickle.DEFAULT_PROTOCOL)
        except Exception:  # A lock, a file or a connection has no content to compare.
            return "opaque", [kind]
        if isinstance(reduced, str):
            return reduced, []
        # A class may leave attributes out of its pickle, as Gymnasium's EzPickle does.
        attributes = getattr(value, "__dict__", {})
        more = attributes if "_ezpickle_args" in attributes or not self._is_library(kind) else None
        return "object", [kind, *reduced[1:3], *(list(items or ()) for items in reduced[3:5]), more]

    def _is_library(self, value: object) -> bool:
        """Whether code belongs to an installed library. The first package met counts as the user's own."""
        name = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None) or ""
        package = name.partition(".")[0]
        if package in _OURS:
            return True
        if isinstance(value, FunctionType):
            file = value.__code__.co_filename
        else:
            file = getattr(sys.modules.get(name), "__file__", None) or ""
        if package in sys.stdlib_module_names and (not file or file.startswith(INSTALLED)):
            return True
        if not self._packages and isinstance(value, FunctionType | type) and package not in ("numba", "numpy"):
            self._packages.add(package)
        return package not in self._packages and file.startswith(INSTALLED)


def _cells(function: FunctionType) -> list[object]:
    return [cell.cell_contents for cell in function.__closure__ or () if cell != CellType()]


def _is_flat(items: Iterable[object]) -> bool:
    """Whether all the items are plain numbers or strings. A long list of those is much quicker to digest whole."""
    return {*map(type, items)} <= {bool, int, float, str}


def _members(namespace: Mapping[str, object]) -> list[object]:
    """The names and values in a module or class, less those that Python keeps there for itself."""
    return [
        part
        for name, one in namespace.items()
        if not name.startswith(("__", "_abc_")) or (isinstance(one, FunctionType) and "__annotate" not in name)
        for part in (name, one)
    ]
