"""`@kernel`: compile a function, or make the methods of a NamedTuple callable from compiled code."""

import functools
import re
import uuid
import weakref
from collections.abc import Callable
from types import FunctionType
from typing import Any, TypeVar, cast, overload

import numba
from numba.core import errors, imputils, types
from numba.core.registry import cpu_target
from numba.core.typing import templates

from bellmesh.core.errors import InputError
from bellmesh.core.jit.cache import KernelCache
from bellmesh.core.jit.fingerprint import fingerprint
from bellmesh.core.jit.inlining import ForInlining

T = TypeVar("T", bound=Callable[..., Any])

_NOISE = ("Failed in", "- Resolution failure")
_kernels: "weakref.WeakSet[Kernel]" = weakref.WeakSet()
_users_code: "weakref.WeakKeyDictionary[Kernel, str]" = weakref.WeakKeyDictionary()


class Kernel:
    """A function that is compiled when first called, from Python or from another kernel."""

    def __init__(self, function: Callable[..., Any], targetoptions: dict[str, Any]) -> None:
        functools.update_wrapper(self, function)
        self.py_func = function
        self.targetoptions = targetoptions
        _kernels.add(self)

    def __call__(self, *args: Any) -> Any:
        try:
            return self.entry(*args)
        except errors.NumbaError as error:
            raise InputError(_explain(error)) from error

    def __reduce__(self) -> tuple[Any, ...]:
        return Kernel, (self.py_func, self.targetoptions)

    @functools.cached_property
    def entry(self) -> Any:
        """The form that Python calls."""
        dispatcher = numba.njit(**self.targetoptions, no_cfunc_wrapper=True)(self.py_func)
        if not numba.config.DISABLE_JIT:
            dispatcher._cache = KernelCache(self.py_func, self.targetoptions, _note_users_code)
        return dispatcher

    @functools.cached_property
    def _numba_type_(self) -> Any:
        """The form that other kernels call, which Numba finds under this name."""
        options = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
        self._inlined = numba.njit(**options | self.targetoptions, pipeline_class=ForInlining)(self.py_func)
        return types.Dispatcher(self._inlined)


@overload
def kernel(target: T, /, **options: bool) -> T: ...
@overload
def kernel(**options: bool) -> Callable[[T], T]: ...
def kernel(target: Any = None, /, **options: bool) -> Any:
    """Compile a function, or the methods of a NamedTuple of arrays, numbers and other such tuples.

    Kernels release the GIL and cannot allocate. Code from outside Bellmesh has its indices checked unless
    it passes `boundscheck=False`. Other keywords go to `numba.njit`.
    """
    if target is None:
        return functools.partial(kernel, **options)
    if isinstance(target, FunctionType):
        # Counting references to the arrays in nested tuples costs more than the work itself, hence _nrt.
        defaults = {"nogil": True, "_nrt": False, "error_model": "numpy", "boundscheck": not _is_ours(target)}
        return Kernel(target, defaults | options)
    if not (isinstance(target, type) and issubclass(target, tuple) and "_fields" in vars(target)):
        raise InputError(f"@kernel takes a function or a NamedTuple class, not {target!r}.")
    cls = cast(Any, target)
    cls.__kernels__ = {
        name: kernel(member, **options)
        for name, member in vars(cls).items()
        if isinstance(member, FunctionType) and member.__module__ != "collections" and name[:2] != "__"
    }
    # Numba tells NamedTuples apart by name, so a redefined class would run its namesake's code.
    cls.__name__ = f"{cls.__name__}_{uuid.uuid4().hex[:10]}"
    return cls


@functools.cache
def holding_gil(function: Any) -> Any:
    """The same kernel without releasing the GIL, for work so short that handing it over would cost more."""
    return Kernel(function.py_func, function.targetoptions | {"nogil": False})


def specialised(function: Any, *args: Any) -> Any:
    """A kernel's machine code for arguments of just these types, which it then takes on trust. A call costs less."""
    try:
        return function if numba.config.DISABLE_JIT else function.entry.compile(tuple(map(numba.typeof, args)))
    except errors.NumbaError as error:
        raise InputError(_explain(error)) from error


def with_defaults(cls: T, defaults: tuple[type, ...], required: tuple[str, ...], **options: bool) -> T:
    """Apply `kernel` to a class after giving it each method of `defaults` that it lacks."""
    for name, method in (item for source in defaults for item in vars(source).items()):
        if isinstance(method, FunctionType) and not hasattr(cls, name):
            setattr(cls, name, method)
    for name in required:
        if not hasattr(cls, name):
            raise InputError(f"{cls.__qualname__} needs a method called {name!r}.")
    return kernel(cls, **options)


def _note_users_code() -> None:
    """Machine code is about to be made or loaded, with whatever users' globals hold now."""
    for code in list(_kernels):
        if code not in _users_code and not _is_ours(code.py_func):
            _users_code[code] = fingerprint(code)


def forget_stale() -> None:
    """Drop compiled code if a user has since changed a global that was frozen into it."""
    if _users_code and any(fingerprint(code) != before for code, before in list(_users_code.items())):
        _users_code.clear()
        for compiled in list(_kernels):
            vars(compiled).pop("entry", None)
            vars(compiled).pop("_numba_type_", None)


def _is_ours(function: Callable[..., Any]) -> bool:
    return (function.__module__ or "").startswith("bellmesh.")


def _explain(error: Exception) -> str:
    """The cause and the place from one of Numba's long compile errors."""
    text = re.sub(r"\x1b\[\d*m", "", str(error))
    lines = [line.strip() for line in text.splitlines() if line.strip() and not line.startswith(_NOISE)]
    cause = " ".join(lines[:2] if lines[0].endswith(":") else lines[:1])
    if "NRT required" in text:
        cause = "kernels cannot allocate arrays, lists or strings"
    place = re.search(r'File "(?:[^"]*/)?([^"]+)", line (\d+)', text)
    where = f" ({place[1]}, line {place[2]})" if place else ""
    return (
        f"Numba cannot compile this code{where}: {cause}. Helper functions need @bellmesh.kernel; "
        "NUMBA_DISABLE_JIT=1 runs the code as plain Python."
    )


def _call_method() -> None:
    """Stands for every kernel method while Numba lowers a call to one."""


@templates.infer_getattr
class _Methods(templates.AttributeTemplate):  # type: ignore[misc]
    """Resolves `instance.name` by the instance's own class, so that classes can share method names."""

    key = types.BaseNamedTuple

    def generic_resolve(self, owner: Any, name: str) -> Any:
        method = vars(owner.instance_class).get("__kernels__", {}).get(name)
        if method is None:
            return None
        callee = method._numba_type_
        return types.BoundFunction(_bound_template(callee), owner)


@functools.cache
def _bound_template(callee: Any) -> Any:
    class Bound(templates.AbstractTemplate):  # type: ignore[misc]
        key = _call_method, callee

        def apply(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
            args = self.this, *map(types.unliteral, args)
            return callee.get_call_type(self.context, args, keywords).as_method()

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if len(args) < len(signature.args):  # Numba takes a tuple with no fields for no receiver at all.
            args = context.get_constant_null(signature.args[0]), *args
        result = context.get_function(callee, signature)(builder, args)
        return imputils.impl_ret_new_ref(context, builder, signature.return_type, result)

    cpu_target.target_context.insert_func_defn([(lower, Bound.key, (types.VarArg(types.Any),))])
    return Bound
