"""Turning a failure to compile into a short message: the user's own line, the real cause, and the remedy.

Nothing here runs unless compiling has failed. Each rule looks at the statement at fault and at the types of its
variables. Numba gives some causes only as text, so a few rules read that; the tests hold them to the Numba in use.
"""

import difflib
import dis
import inspect
import re
from collections.abc import Iterable, Sequence
from types import FunctionType, ModuleType

import numpy as np
from numba.core import errors, ir, types, utils

from bellmesh.core.errors import some
from bellmesh.core.jit.failures import Failure, failures_behind
from bellmesh.core.jit.intrinsics import misfit, write
from bellmesh.core.jit.kinds import in_words, is_number, is_whole, items_of, kind_of, present
from bellmesh.core.jit.places import Place
from bellmesh.core.jit.returns import exits_among, exits_of, required_of
from bellmesh.core.options import parameters_of
from bellmesh.core.origin import INSTALLED, is_ours

_RETURNS_NEW_ARRAY = "Only accept returning of array passed into the function"
_NEEDS_RUNTIME = "NRT required", _RETURNS_NEW_ARRAY
_NOISE = "Failed in", "- Resolution failure", "During:", "<bellmesh"
_WORKING_SPACE = (
    "For working space, make an array beforehand and keep it in a field (in a learner, one marked `bellmesh.Scratch` "
    "and made in `build`), or use a tuple."
)
_EXTREMES = {
    **dict.fromkeys(
        ("max", "amax"),
        "Write Python's `max(row)` or, for the best legal action's value, `bellmesh.best_value(row, legal)`.",
    ),
    **dict.fromkeys(("min", "amin"), "Write Python's `min(row)`, or a loop."),
}


def explain(error: Exception, arguments: Sequence[object]) -> str:
    """The message for an error that Numba raised when it compiled a kernel for these arguments."""
    if message := unusable_field(arguments):
        return message
    chain = list(failures_behind(error))
    if not chain:
        return f"Numba cannot compile this code: {_numbas_reason(error)}"
    if isinstance(innermost := chain[0], str):
        return innermost
    failures = [one for one in chain if isinstance(one, Failure)]
    users = next((one for one in failures if not is_ours(one.function.__module__)), None)
    if users is innermost:
        return _in_users_kernel(innermost)
    if message := _in_use_of_users_method(innermost):
        return message
    if users is not None:
        return _place(users).message(_refused_call(users, innermost))
    return f"Numba cannot compile {innermost.function.__qualname__}: {_numbas_reason(innermost.error)}"


def unusable_field(arguments: Sequence[object]) -> str | None:
    """The message for the first field of a user's NamedTuple, at any depth, that compiled code cannot hold."""
    for owner in (one for one in arguments if isinstance(one, tuple)):
        if message := unusable_field(owner):
            return message
        if is_ours(type(owner).__module__):
            continue
        for field, value in zip(getattr(owner, "_fields", ()), owner, strict=False):
            if held := _unusable(value):
                remedy = "Use a number, a NumPy array of numbers, a tuple of these, or a `@bellmesh.part`."
                if isinstance(value, list):
                    remedy = "Give it `np.array(...)` or `tuple(...)` of the list instead."
                cause = f"The field `{field}` holds {held}, which compiled code cannot use."
                return Place.of_field(type(owner), field).message(cause, remedy)
    return None


def assignment_behind(error: AttributeError) -> str | None:
    """The message, if plain Python raised this error at an assignment to a field of a NamedTuple."""
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    if last is None:
        return None
    frame, code = last.tb_frame, last.tb_frame.f_code
    *_, before, instruction = (None, *(one for one in dis.get_instructions(code) if one.offset <= last.tb_lasti))
    if before is None or instruction is None or instruction.opname != "STORE_ATTR":
        return None
    owner = frame.f_locals.get(before.argval if before.opname == "LOAD_FAST" else "self")
    if not hasattr(owner, "_fields"):
        return None
    is_array = isinstance(getattr(owner, instruction.argval, None), np.ndarray)
    return _assigned_field(Place.in_code(code, last.tb_lineno), type(owner), instruction.argval, is_array)


def _assigned_field(place: Place, owner: type, field: str, is_array: bool) -> str:
    """The message for `self.field = ...` or `self.field += ...`."""
    if hasattr(owner, "__simulator__"):  # Its fields are shared by all the lanes, and are not saved.
        remedy = "Keep whatever changes in the array `state`, whose length is `Layout`'s `state_size`."
    elif is_ours(owner.__module__) and not is_array:
        remedy = "Use a variable of your own instead."
    elif is_array:
        remedy = f"Change the array's items instead, as in `{field}[i] += 1`."
    else:
        remedy = (
            "Keep a number that changes in an array of one item (in a learner, a field marked `bellmesh.Kept`), "
            f"and assign to `self.{field}[0]`."
        )
    return place.message(f"`{field}` cannot be assigned: the fields of a NamedTuple are fixed once it is made.", remedy)


def _unusable(value: object) -> str | None:
    """What a value is, or what it has inside, if that cannot be passed to a kernel."""
    if isinstance(value, tuple):
        return next(filter(None, map(_unusable, value)), None)
    if isinstance(kind_of(value), types.PyObject | types.List | types.Set):
        if isinstance(value, np.ndarray):
            return f"an array of dtype {value.dtype}"
        return "a Python function" if inspect.isroutine(value) else f"a Python {type(value).__name__}"
    return None


def _in_users_kernel(failure: Failure) -> str:
    code, error, statement = failure.function.__code__, failure.error, failure.statement
    if message := _wrong_return(failure):
        return message
    if isinstance(error, AttributeError) and isinstance(error.obj, ModuleType) and error.name:
        cause = f"The module {error.obj.__name__} has no `{error.name}`."
        return Place.of_attribute(code, error.name).message(cause, _suggestion(error.name, dir(error.obj)))
    if isinstance(statement, ir.SetAttr) and isinstance(
        owner := failure.type_of(statement.target), types.BaseNamedTuple
    ):
        kind = dict(zip(owner.fields, owner.types, strict=True)).get(statement.attr)
        return _assigned_field(_place(failure), owner.instance_class, statement.attr, isinstance(kind, types.Array))
    if isinstance(error, errors.NumbaTypeError) and _RETURNS_NEW_ARRAY in str(error) and statement is None:
        exits = exits_among(failure.statements, failure.typemap)
        return Place.in_code(code, exits[-1][0] if exits else failure.line).message(
            "Compiled code can return an array on its own only if that array is one of its arguments.",
            "Return an index or a tuple of numbers, or fill in an array that the caller passes.",
        )
    rules = _python_argument, _python_global, _missing_attribute, _bad_index, _wrong_arguments, _allocation, _two_types
    return _place(failure).message(next(filter(None, (rule(failure) for rule in rules)), None) or _unsupported(failure))


def _wrong_return(failure: Failure) -> str | None:
    """Some wrong returns stop the method itself: a dict among the values, or two `return`s of different lengths."""
    owner = failure.arguments[0] if failure.arguments else None
    if not isinstance(owner, types.BaseNamedTuple):
        return None
    required = required_of(owner.instance_class, failure.function.__name__)
    exits = exits_among(failure.statements, failure.typemap)
    if required is None or (failure.statement is not None and failure.line not in dict(exits)):
        return None
    # Inference may have stopped before it reached the other exits, so one that returns None proves nothing.
    return required.mistake(failure.function.__code__, [one for one in exits if one[1] != types.none])


def _python_argument(failure: Failure) -> str | None:
    for name, kind in zip(failure.function.__code__.co_varnames, failure.arguments, strict=False):
        if isinstance(kind, types.PyObject | types.List | types.Set):
            return (
                f"`{name}` was given {in_words(kind)}, which compiled code cannot use. Pass a NumPy array or a tuple."
            )
    return None


def _python_global(failure: Failure) -> str | None:
    found = getattr(failure.statement, "value", None)
    if not isinstance(found, ir.Global | ir.FreeVar):
        return None
    if found.value is ir.UNDEFINED:
        known = [*failure.function.__globals__, *failure.function.__code__.co_varnames]
        return f"`{found.name}` is not defined. {_suggestion(found.name, known)}"
    return _python_object(found.name, found.value)


def _python_object(name: str, value: object) -> str | None:
    if isinstance(value, FunctionType) and not value.__code__.co_filename.startswith(INSTALLED):
        return f"`{name}` is a plain Python function, which compiled code cannot call. Put `@bellmesh.kernel` above it."
    if callable(value):
        return f"`{name}` is not among the functions and classes that Numba can compile. Use it outside compiled code."
    if held := _unusable(value):
        return f"`{name}` holds {held}, which compiled code cannot read. Make it a NumPy array or a tuple."
    return None


def _missing_attribute(failure: Failure) -> str | None:
    read = _expression(failure.statement, "getattr")
    if read is None or (owner := failure.type_of(read.value)) is None:
        return None
    owner, name, whole = present(owner), read.attr, f"{_spelling(failure, read.value)}.{read.attr}"
    if isinstance(owner, types.Module):
        if not hasattr(owner.pymod, name):
            return f"The module {owner.pymod.__name__} has no `{name}`. {_suggestion(name, dir(owner.pymod))}"
        if getattr(owner.pymod, "__file__", INSTALLED[0]).startswith(INSTALLED) or is_ours(f"{owner.pymod.__name__}."):
            remedy = "Draw from `rng`." if _is_random(whole) else "Use it outside compiled code, or write it as a loop."
            return f"Numba cannot compile `{whole}`. {remedy}"
        return _python_object(whole, getattr(owner.pymod, name))
    if not isinstance(owner, types.BaseNamedTuple):
        return f"`{_spelling(failure, read.value)}` is {in_words(owner)}, which in compiled code has no `{name}`."
    cls = owner.instance_class
    title, methods = cls.__qualname__.rpartition(".")[2], vars(cls).get("__kernels__", {})
    if isinstance(vars(cls).get(name), FunctionType) and not methods:
        return f"The methods of {title} are plain Python. Put `@bellmesh.part` above that class to compile them."
    if name in vars(cls):
        return f"Compiled code sees only the fields and ordinary methods of {title}. Make `{name}` one of those."
    known = [one for one in (*owner.fields, *methods) if not one.startswith("_")]
    hint = _suggestion(name, known) or f"It has {some(known, 20) or 'none'}."
    return f"{title} has no field or method `{name}`. {hint}"


def _bad_index(failure: Failure) -> str | None:
    statement = failure.statement
    if found := _expression(statement, "getitem", "static_getitem"):
        container = found.value
    elif isinstance(found := statement, ir.SetItem | ir.StaticSetItem):
        container = found.target
    else:
        return None
    variable = found.index if isinstance(found.index, ir.Var) else found.index_var
    kind, index = failure.type_of(container), variable and failure.type_of(variable)
    if kind is None or index is None:
        return None
    name, indices = _spelling(failure, container), items_of(index)
    if is_number(kind) or kind == types.none:
        return f"`{name}` is {in_words(kind)}, so it cannot be indexed.{_index_remark(name, kind)}"
    if not isinstance(kind, types.Array | types.BaseTuple):
        return None
    if isinstance(index, types.Array) and isinstance(index.dtype, types.Float):
        return f"An index of `{name}` is an array of floats, such as a continuous observation. It must be an integer."
    if any(is_number(one) and not is_whole(one) for one in indices):
        return (
            f"An index of `{name}` is a float. Make it an integer with `int(...)`, or divide with `//`. "
            "A variable that is given a float anywhere is a float."
        )
    if isinstance(index, types.BaseTuple) and all(isinstance(one, types.Boolean) for one in indices):
        return f"Compiled code cannot select items of `{name}` by flags. Loop over the items and test each flag."
    if isinstance(kind, types.Array) and len(indices) > kind.ndim:
        return f"`{name}` is {in_words(kind)}, so it cannot take {len(indices)} indices."
    if isinstance(kind, types.BaseTuple) and found is statement:
        return f"`{name}` is a tuple, so its items cannot be assigned. Keep what changes in an array in a field."
    if isinstance(kind, types.BaseNamedTuple) and (
        arrays := [field for field, one in zip(kind.fields, kind.types, strict=True) if isinstance(one, types.Array)]
    ):
        return f"`{name}` is {in_words(kind)}, and not an array. Index one of its own, such as `{name}.{arrays[0]}`."
    if isinstance(kind, types.BaseTuple) and len(set(map(present, kind.types))) > 1:
        return f"`{name}` is {in_words(kind)}. Only a tuple of one type can take an index that varies."
    return None


def _index_remark(name: str, kind: types.Type) -> str:
    """For a learner that takes a state to be an array, when it is given an index."""
    return (
        " A learner sees a discrete state as its index. For the numbers in each, keep "
        "`task.observations.values(np.arange(task.observations.size))` in a `bellmesh.Scratch` field."
    ) * (name.endswith("state") and is_whole(kind))


def _wrong_arguments(failure: Failure) -> str | None:
    call = _expression(failure.statement, "call")
    if call is None or (function := _unfit_callee(failure, call)) is None:
        return None
    parameters = list(parameters_of(function))[_is_method(failure, call) :]
    given = _count(len(call.args) + len(call.kws), "argument")
    return f"`{function.__name__}` takes ({', '.join(parameters)}), which does not match the {given} given here."


def _allocation(failure: Failure) -> str | None:
    """Kernels are compiled without Numba's runtime, which is what allocates memory and counts references to it."""
    statement = failure.statement
    if not any(sign in str(failure.error) for sign in _NEEDS_RUNTIME):
        return None
    kinds = [failure.type_of(one) for one in statement.list_vars()] if statement else []
    call = _expression(statement, "call")
    name = _spelling(failure, call.func) if call else ""
    if remedy := _EXTREMES.get(name.rpartition(".")[2]):
        return f"Numba's version of `{name}` makes temporary arrays, and compiled code cannot allocate. {remedy}"
    if name in ("str", "repr", "format") or types.unicode_type in kinds:
        return "Compiled code cannot build strings. Give `print` its values one by one, and `raise` a fixed text."
    if any(isinstance(kind, types.List | types.LiteralList | types.DictType | types.Set) for kind in kinds):
        return f"Compiled code cannot allocate, so it cannot make a list, dict or set. {_WORKING_SPACE}"
    if isinstance(statement, ir.SetItem | ir.StaticSetItem):
        return "Assigning one array to another may need a copy, and compiled code cannot allocate. Copy it in a loop."
    if _expression(statement, "getitem", "static_getitem"):
        return "Indexing with an array makes a new array, and compiled code cannot allocate. Loop over the items."
    if _expression(statement, "arrayexpr", "binop", "inplace_binop", "unary"):
        return "Arithmetic on whole arrays makes a new array, and compiled code cannot allocate. Loop over the items."
    if _is_random(name):
        return f"`{name}` makes a new array, and compiled code cannot allocate. Draw one number at a time from `rng`."
    subject = f"`{name}`" if name else "This"
    return f"{subject} needs new memory, and compiled code cannot allocate. {_WORKING_SPACE}"


def _two_types(failure: Failure) -> str | None:
    if not re.search("(Cannot|Can't) unify", str(failure.error)):
        return None
    exits = dict.fromkeys(in_words(kind) for _, kind in exits_among(failure.statements, failure.typemap))
    if "unify return type" in str(failure.error):
        return f"This returns {' in one place and '.join(exits)} in another. Make every `return` give the same types."
    variable = re.search(r"unify .* for '([A-Za-z_]\w*)", str(failure.error))
    subject = f"`{variable[1]}`" if variable else "A value here"
    return f"{subject} has different types on different paths, such as a number and an array. Give it one type."


def _unsupported(failure: Failure) -> str:
    """The message when no rule knows the cause."""
    if call := _expression(failure.statement, "call"):
        name = _spelling(failure, call.func)
        if (kind := failure.type_of(call.func)) is not None and not isinstance(kind, types.Callable):
            return f"`{name}` is {in_words(kind)}, so it cannot be called."
        if name == "len" and len(call.args) == 1 and is_number(kind := failure.type_of(call.args[0])):
            given = _spelling(failure, call.args[0])
            return f"`{given}` is {in_words(kind)}, so it has no length.{_index_remark(given, kind)}"
        remedy = "Draw from `rng`." if _is_random(name) else "Check the arguments, or write it as a loop."
        return f"Numba has no `{name}` that takes {_given(failure, call)}. {remedy}"
    if operation := _expression(failure.statement, "binop", "inplace_binop"):
        left, right = (in_words(failure.type_of(one) or types.pyobject) for one in (operation.lhs, operation.rhs))
        symbol = utils.OPERATORS_TO_BUILTINS.get(operation.fn, operation.fn.__name__)
        return f"Numba cannot apply `{symbol}` to {left} and {right}."
    if "yield in a closure" in str(failure.error):
        return "Numba cannot compile a generator expression. Write it as a loop."
    return f"Numba cannot compile this: {_numbas_reason(failure.error)}"


def _refused_call(caller: Failure, inner: Failure) -> str:
    """A user's kernel called one of Bellmesh's with arguments that it cannot take."""
    call = _expression(caller.statement, "call")
    if call is None or (function := _callee(caller, call)) is None:
        return f"Numba cannot compile this: {_numbas_reason(inner.error)}"
    names = list(parameters_of(function))[_is_method(caller, call) :]
    kinds = [*zip(names, call.args, strict=False), *call.kws]
    given = ", ".join(f"{in_words(caller.type_of(one) or types.pyobject)} as `{name}`" for name, one in kinds)
    remedy = "Check their order and their types. Whatever indexes a table must be an integer."
    return f"`{_spelling(caller, call.func)}` cannot take what it is given here: {given}. {remedy}"


def _in_use_of_users_method(failure: Failure) -> str | None:
    """One of Bellmesh's kernels failed as it called a user's method, or as it stored what the method returned."""
    if (call := _expression(failure.statement, "call")) is None:
        return None
    if (function := _unfit_callee(failure, call)) and not is_ours(function.__module__):
        wanted = len(call.args) + _is_method(failure, call)
        return Place.of_function(function.__code__).message(
            f"Bellmesh calls `{function.__name__}` with {_count(wanted, 'argument')}, counting `self`.",
            "Give it the parameters that the manual lists under Extending.",
        )
    return _unstorable_return(failure, call) if getattr(failure.definition(call.func), "value", None) is write else None


def _unstorable_return(failure: Failure, call: ir.Expr) -> str | None:
    """A call to `write` failed, so find the `return` of the user's method whose value does not suit the space."""
    array, _, value = call.args
    source, position = _producer(failure, value)
    if source is None or (function := _callee(failure, source)) is None or is_ours(function.__module__):
        return None
    method = failure.typemap[source.func.name]
    if not isinstance(method, types.BoundFunction):
        return None
    required = required_of(method.this.instance_class, function.__name__)
    what = required.values[position or 0].name if required else "the value"
    callee, arguments = method.typing_key[1], (method.this, *map(failure.type_of, source.args))
    for line, kind in exits_of(callee, arguments) if arguments in callee.dispatcher.overloads else ():
        if position is not None and kind == types.none:
            continue
        item = kind if position is None else items_of(kind)[position if len(items_of(kind)) > 1 else 0]
        if why := misfit(failure.type_of(array), item):
            cause = f"`{function.__name__}` returns {in_words(item)} as {what}, but {why}"
            return Place.in_code(function.__code__, line).message(cause)
    return None


def _producer(failure: Failure, variable: ir.Var) -> tuple[ir.Expr | None, int | None]:
    """The call that gave a variable its value, and the value's position if the call's result was unpacked."""
    found, position = failure.definition(variable), None
    while isinstance(found, ir.Expr) and found.op in ("static_getitem", "exhaust_iter"):
        position = found.index if found.op == "static_getitem" else position
        found = failure.definition(found.value)
    return found if isinstance(found, ir.Expr) and found.op == "call" else None, position


def _callee(failure: Failure, call: ir.Expr) -> FunctionType | None:
    """The source of the kernel or kernel method that is called, if it is one."""
    kind = failure.type_of(call.func)
    if isinstance(kind, types.BoundFunction) and isinstance(kind.typing_key, tuple):
        kind = kind.typing_key[1]
    return kind.dispatcher.py_func if isinstance(kind, types.Dispatcher) else None


def _unfit_callee(failure: Failure, call: ir.Expr) -> FunctionType | None:
    """The kernel that is called, if the arguments do not match its parameters."""
    if (function := _callee(failure, call)) is None or call.vararg:
        return None
    try:
        inspect.Signature(list(parameters_of(function).values())).bind(
            *[None] * _is_method(failure, call), *call.args, **dict(call.kws)
        )
    except TypeError:
        return function
    return None


def _is_random(name: str) -> bool:
    return "random" in name.split(".")[:-1]


def _is_method(failure: Failure, call: ir.Expr) -> bool:
    return isinstance(failure.type_of(call.func), types.BoundFunction)


def _expression(statement: ir.Stmt | None, *operations: str) -> ir.Expr | None:
    """The right-hand side of an assignment, if it is one of these operations."""
    value = statement.value if isinstance(statement, ir.Assign) else None
    return value if isinstance(value, ir.Expr) and value.op in operations else None


def _spelling(failure: Failure, variable: ir.Var) -> str:
    """A variable as the source writes it, such as `self.q` or `np.zeros`."""
    found = failure.definition(variable)
    if isinstance(found, ir.Global | ir.FreeVar | ir.Arg):
        return str(found.name)
    is_named = variable.unversioned_name in failure.function.__code__.co_varnames
    if isinstance(found, ir.Expr) and found.op == "getattr" and not (is_named and failure.type_of(variable)):
        return f"{_spelling(failure, found.value)}.{found.attr}"
    if isinstance(found, ir.Expr) and found.op in ("getitem", "static_getitem") and not is_named:
        return f"{_spelling(failure, found.value)}[...]"
    return str(variable.unversioned_name) if is_named else "(...)"


def _given(failure: Failure, call: ir.Expr) -> str:
    kinds = (failure.type_of(one) or types.pyobject for one in (*call.args, *dict(call.kws).values()))
    return " and ".join(map(in_words, kinds)) or "no arguments"


def _place(failure: Failure) -> Place:
    code = failure.function.__code__
    return Place.of_function(code) if failure.line == code.co_firstlineno else Place.in_code(code, failure.line)


def _suggestion(name: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(name, list(known), n=1)
    return f"Did you mean `{close[0]}`?" if close else ""


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def _numbas_reason(error: Exception) -> str:
    """The first sentence of one of Numba's long errors, without its places."""
    text = re.sub(r"\x1b\[\d*m|Raised from .*|,? defined at .*", "", str(error))
    lines = [line for line in map(str.strip, text.splitlines()) if line and not line.startswith(_NOISE)] or [
        "no reason"
    ]
    return " ".join(lines[:2] if lines[0].endswith(":") else lines[:1]).rstrip(". ")[:300] + "."
