"""`@kernel`: compile a function, or make the methods of a NamedTuple callable from compiled code."""

import functools
import traceback
import uuid
import weakref
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType
from typing import Any, cast, overload

import numba
from llvmlite import ir
from numba.core import base, dispatcher, errors, imputils, types
from numba.core.registry import cpu_target
from numba.core.typing import templates

from bellmesh.core.errors import InputError, note_compiled
from bellmesh.core.jit import diagnostics
from bellmesh.core.jit.cache import KernelCache
from bellmesh.core.jit.failures import RecordingCompiler, record
from bellmesh.core.jit.fingerprint import fingerprint
from bellmesh.core.jit.inlining import ForInlining
from bellmesh.core.jit.kinds import kind_of
from bellmesh.core.jit.places import Place
from bellmesh.core.jit.returns import Returns, exits_of, required_of
from bellmesh.core.origin import is_compiled, is_ours

_kernels: weakref.WeakSet[Kernel] = weakref.WeakSet()
_users_code: weakref.WeakKeyDictionary[Kernel, str] = weakref.WeakKeyDictionary()
"""The fingerprint that each user's kernel had when machine code was last made or loaded."""


def call_uncompiled(kernel: Kernel, *args: object, **keywords: object) -> object:
    """Run a kernel as plain Python. Assigning to a field gets the message that compiling would give."""
    try:
        return kernel.py_func(*args, **keywords)
    except AttributeError as error:
        if message := diagnostics.assignment_behind(error):
            raise InputError(message) from error
        raise


class Kernel:
    """A function that is compiled when first called, from Python or from another kernel."""

    def __init__(self, function: Callable[..., object], targetoptions: dict[str, bool | str]) -> None:
        functools.update_wrapper(self, function)
        self.py_func = function
        self.targetoptions = targetoptions
        _kernels.add(self)

    def _call_compiled(self, *args: object) -> object:
        try:
            return self.entry(*args)
        except errors.NumbaError as error:
            raise InputError(diagnostics.explain(error, args)) from error
        except Exception as error:
            _, *below = traceback.walk_tb(error.__traceback__)
            if all(is_compiled(frame) for frame, _ in below):
                # Numba refuses an empty list in this way, before it compiles anything.
                if type(error) is ValueError and (message := diagnostics.unusable_field(args)):
                    raise InputError(message) from error
                note_compiled(error)
            raise

    __call__: Callable[..., object] = call_uncompiled if numba.config.DISABLE_JIT else _call_compiled

    @classmethod
    def call_with(cls, method: Callable[..., object]) -> None:
        """Change what calling any kernel from Python does. Unlike a flag, this costs the usual call nothing."""
        setattr(cls, "__call__", method)  # noqa: B010

    def __reduce__(self) -> tuple[object, ...]:
        return Kernel, (self.py_func, self.targetoptions)

    @functools.cached_property
    def entry(self) -> dispatcher.Dispatcher:
        """The form that Python calls."""
        compiled = numba.njit(**self.targetoptions, no_cfunc_wrapper=True, pipeline_class=RecordingCompiler)
        entry = compiled(self.py_func)
        if not numba.config.DISABLE_JIT:
            entry._cache = KernelCache(self.py_func, self.targetoptions, _note_users_code)
        return entry

    @functools.cached_property
    def _numba_type_(self) -> types.Dispatcher:
        """The form that other kernels call, which Numba finds under this name."""
        options = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
        self._inlined = numba.njit(**options | self.targetoptions, pipeline_class=ForInlining)(self.py_func)
        return types.Dispatcher(self._inlined)


@overload
def kernel[T: Callable[..., object]](target: T, /, **options: bool) -> T: ...
@overload
def kernel[T: Callable[..., object]](**options: bool) -> Callable[[T], T]: ...
def kernel(target: object = None, /, **options: bool) -> object:
    """Compile a function, or the methods of a NamedTuple of arrays, numbers and other such tuples.

    Kernels release the GIL and cannot allocate. Code from outside Bellmesh has its indices checked unless
    it passes `boundscheck=False`. Other keywords go to `numba.njit`.
    """
    if target is None:
        return functools.partial(kernel, **options)
    if isinstance(target, FunctionType):
        # Counting references to the arrays in nested tuples costs more than the work itself, hence _nrt.
        defaults: dict[str, bool | str] = {
            "nogil": True,
            "_nrt": False,
            "error_model": "numpy",
            "boundscheck": not is_ours(target.__module__),
        }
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


def specialised[R](function: Callable[..., R], *args: object) -> Callable[..., R]:
    """A kernel's machine code for arguments of just these types, which it then takes on trust. A call costs less."""
    if not isinstance(function, Kernel) or numba.config.DISABLE_JIT:
        return function
    try:
        compiled: Callable[..., R] = function.entry.compile(tuple(map(kind_of, args)))
    except errors.NumbaError as error:
        raise InputError(diagnostics.explain(error, args)) from error
    return compiled


@overload
def with_defaults[T: Callable[..., object]](
    cls: T, defaults: tuple[type, ...], required: tuple[str, ...], /, **options: bool
) -> T: ...
@overload
def with_defaults[T: Callable[..., object]](
    cls: T, defaults: tuple[type, ...], required: tuple[str, ...], /, *, returns: Mapping[str, Returns], **options: bool
) -> T: ...
def with_defaults[T: Callable[..., object]](
    cls: T, defaults: tuple[type, ...], required: tuple[str, ...], /, *, returns: object = None, **options: bool
) -> T:
    """Apply `kernel` to a class after giving it each method of `defaults` that it lacks.

    It must then have every method in `required`. `returns` says, by name, what its compiled methods must return.
    """
    for name, method in (item for source in defaults for item in vars(source).items()):
        if isinstance(method, FunctionType) and not hasattr(cls, name):
            setattr(cls, name, method)
    for name in required:
        if not hasattr(cls, name):
            raise InputError(f"{cls.__qualname__} needs a method called {name!r}.")
    compiled = kernel(cls, **options)
    # Under this name the requirements are in neither the class's fingerprint nor the identity of a run.
    if isinstance(returns, Mapping):
        setattr(compiled, "__returns__", dict(returns))  # noqa: B010
    return compiled


def _note_users_code() -> None:
    """Record the fingerprints of users' kernels, whose globals are about to be frozen into machine code."""
    for code in list(_kernels):
        if code not in _users_code and not is_ours(code.py_func.__module__):
            _users_code[code] = fingerprint(code)


def forget_stale() -> None:
    """Drop compiled code if a user has since changed a global that was frozen into it."""
    if _users_code and any(fingerprint(code) != before for code, before in list(_users_code.items())):
        _users_code.clear()
        for compiled in list(_kernels):
            vars(compiled).pop("entry", None)
            vars(compiled).pop("_numba_type_", None)


def _call_method() -> None:
    """Stands for every kernel method while Numba lowers a call to one."""


@templates.infer_getattr
class _Methods(templates.AttributeTemplate):  # type: ignore[misc]
    """Resolves `instance.name` by the instance's own class, so that classes can share method names."""

    key = types.BaseNamedTuple

    def generic_resolve(self, owner: types.BaseNamedTuple, name: str) -> types.BoundFunction | None:
        method = vars(owner.instance_class).get("__kernels__", {}).get(name)
        if method is None:
            return None
        required = None if is_ours(method.py_func.__module__) else required_of(owner.instance_class, name)
        return types.BoundFunction(_bound_template(method._numba_type_, required), owner)


@functools.cache
def _bound_template(callee: types.Dispatcher, required: Returns | None) -> type:
    """Teach Numba to type and lower a call to one method, which passes the instance as the first argument."""

    class Bound(templates.AbstractTemplate):  # type: ignore[misc]
        key = _call_method, callee

        def apply(self, args: Sequence[types.Type], keywords: dict[str, types.Type]) -> templates.Signature:
            signature = callee.get_call_type(self.context, (self.this, *map(types.unliteral, args)), keywords)
            if required and (complaint := required.complaint(signature.return_type)):
                code = callee.dispatcher.py_func.__code__
                message = required.mistake(code, exits_of(callee, signature.args))
                raise errors.TypingError(record(message or Place.of_function(code).message(f"It {complaint}")))
            return signature.as_method()

    def lower(
        context: base.BaseContext, builder: ir.IRBuilder, signature: templates.Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        if len(args) < len(signature.args):  # Numba takes a tuple with no fields for no receiver at all.
            args = context.get_constant_null(signature.args[0]), *args
        result = context.get_function(callee, signature)(builder, args)
        return imputils.impl_ret_new_ref(context, builder, signature.return_type, result)

    cpu_target.target_context.insert_func_defn([(lower, Bound.key, (types.VarArg(types.Any),))])
    return Bound
