"""A digest of everything that Numba would compile into a function.

Numba freezes the globals that a function reads, so the digest follows them: constants, arrays, helper
functions and the methods of kernel classes, whatever file they are in.
"""

import enum
import hashlib
import sys
from collections.abc import Iterator
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

# The cache key holds the versions of these instead.
_LIBRARIES = {"llvmlite", "numba", "numpy", "scipy", *sys.stdlib_module_names}
_PLAIN = (bool, int, float, complex, str, bytes, np.generic, np.dtype, enum.Enum, type(None))


def fingerprint(*roots: Any) -> str:
    digest = hashlib.sha256()
    for piece in _pieces(roots, (), set()):
        digest.update(piece if isinstance(piece, bytes) else piece.encode())
        digest.update(b"\0")
    return digest.hexdigest()[:32]


def _pieces(value: Any, names: tuple[str, ...], seen: set[object]) -> Iterator[str | bytes]:
    """`names` are the attributes that the code which refers to `value` mentions."""
    if isinstance(value, _PLAIN):
        yield repr(value)
    elif isinstance(value, np.ndarray):
        yield from (str(value.dtype), str(value.shape), value.tobytes())
    elif isinstance(value, frozenset):
        yield from sorted(map(repr, value))
    elif isinstance(value, tuple):
        yield f"tuple of {len(value)} {getattr(value, '_fields', '')}"
        for item in (*value, vars(type(value)).get("__kernels__") and type(value)):
            yield from _pieces(item, names, seen)
    elif isinstance(value, CodeType):
        yield from (value.co_code, repr((value.co_names, value.co_varnames, value.co_argcount)))
        yield from _pieces(value.co_consts, (), seen)
    elif (visit := (id(value), names if isinstance(value, ModuleType) else ())) not in seen:
        seen.add(visit)
        label, parts = _parts(value, names)
        yield label
        if isinstance(value, FunctionType):
            names = names_in(value.__code__)
        for part in parts:
            yield from _pieces(part, names, seen)


def _parts(value: Any, names: tuple[str, ...]) -> tuple[str, list[Any]]:
    """What to call an object, and the objects that its compiled form depends on."""
    if isinstance(value, ModuleType):
        # `dir` also lists what a module loads only when asked, as ours does.
        members = () if _is_library(value.__name__) else dir(value)
        return value.__name__, [getattr(value, name, None) for name in names if name in members]
    if isinstance(value, FunctionType):
        if _is_library(value.__module__):
            return f"{value.__module__}.{value.__qualname__}", []
        read = [value.__globals__[name] for name in names_in(value.__code__) if name in value.__globals__]
        cells = [cell.cell_contents for cell in value.__closure__ or () if cell != CellType()]
        return value.__qualname__, [value.__code__, value.__defaults__, *cells, *read]
    if isinstance(value, type):
        parts = [vars(value).get("_fields"), *vars(value).get("__kernels__", {}).items()]
        return value.__qualname__, parts + (list(value) if issubclass(value, enum.Enum) else [])
    # Our kernels, Numba's dispatchers and its vectorised functions all keep their source function.
    function = getattr(value, "py_func", None) or getattr(value, "__wrapped__", None)
    options = getattr(value, "targetoptions", None) if function else None
    label = getattr(value, "__name__", None) or type(value).__qualname__
    return f"{label} {options}", [function]


def _is_library(module: str | None) -> bool:
    return (module or "").partition(".")[0] in _LIBRARIES


def names_in(code: CodeType) -> tuple[str, ...]:
    """The globals and attributes that it mentions."""
    inner = (name for const in code.co_consts if isinstance(const, CodeType) for name in names_in(const))
    return (*code.co_names, *inner)
