"""A record of each kernel that fails to compile, with the statement at fault and the types of its variables.

When a kernel fails inside its caller's compilation, Numba passes on only the text of the error. So the failure is kept
here, and its number is added to that text. Nothing is raised early, because Numba also tries argument types that it
later discards, and a failure with those is no mistake.
"""

import functools
import re
import traceback
from collections.abc import Iterator, Mapping
from types import FunctionType

from numba.core import compiler, errors, ir, lowering, typeinfer, types

_recorded: list[Failure | str] = []


class Failure:
    """One function's failure to compile for one set of argument types."""

    def __init__(self, function: FunctionType, error: Exception, state: compiler.StateDict) -> None:
        self.function = function
        self.error = error
        self.arguments: tuple[types.Type, ...] = tuple(state.args or ())
        self._code = state.func_ir
        self._typemap = state.typemap
        # Numba drops the traceback on its way out.
        self._inferer = _running(error, typeinfer.TypeInferer)
        lowerer = _running(error, lowering.BaseLower)
        constraint = _running(error, typeinfer.CallConstraint)
        self._location = getattr(lowerer or constraint or error, "loc", None)

    @property
    def line(self) -> int:
        """The line at fault, or else the function's first."""
        code = self.function.__code__
        if self._location is not None and self._location.filename == code.co_filename:
            return int(self._location.line)
        mentioned = re.search(rf"Raised from {re.escape(code.co_filename)} \((\d+)", str(self.error))
        return int(mentioned[1]) if mentioned else code.co_firstlineno

    @functools.cached_property
    def typemap(self) -> Mapping[str, types.Type]:
        """The type of each variable, as far as inference got."""
        if self._typemap or not self._inferer:
            return self._typemap or {}
        return {name: one.type for name, one in self._inferer.typevars.items() if one.type is not None}

    @property
    def statements(self) -> list[ir.Stmt]:
        """The function in Numba's intermediate form."""
        return [one for block in self._code.blocks.values() for one in block.body] if self._code else []

    @functools.cached_property
    def statement(self) -> ir.Stmt | None:
        """The statement at fault. Of several made from one instruction, it is the first that was left untyped."""
        here = [one for one in self.statements if one.loc is self._location and not isinstance(one, ir.Del)]
        untyped = [one for one in here if not isinstance(one, ir.Assign) or one.target.name not in self.typemap]
        return next(iter(untyped or here), None)

    def type_of(self, variable: ir.Var) -> types.Type | None:
        kind = self.typemap.get(variable.name)
        return kind if kind is None else types.unliteral(kind)

    def definition(self, variable: ir.Var) -> object:
        """The expression, global or argument that a variable was last given, looking through plain copies."""
        given = {one.target.name: one.value for one in self.statements if isinstance(one, ir.Assign)}
        value = variable
        while isinstance(value, ir.Var):
            value = given.pop(value.name, None)
        return value


class RecordingCompiler(compiler.Compiler):  # type: ignore[misc]
    """Numba's compiler, with a `Failure` recorded whenever it raises."""

    def compile_extra(self, function: FunctionType) -> compiler.CompileResult:
        try:
            return super().compile_extra(function)
        except errors.ForceLiteralArg, MemoryError:  # The first asks Numba to try again with a constant.
            raise
        except errors.NumbaError as error:
            error.add_context(record(Failure(function, error, self.state)))
            raise
        except Exception as error:  # Numba refuses some code with Python's own exceptions.
            reference = record(Failure(function, error, self.state))
            raise errors.TypingError(f"{type(error).__name__}: {error}\n{reference}") from error


def record(failure: Failure | str) -> str:
    """Keep a failure, or a finished message about one. Returns the reference to put in the text of Numba's error."""
    _recorded.append(failure)
    return f"<bellmesh failure {len(_recorded) - 1}>"


def failures_behind(error: Exception) -> Iterator[Failure | str]:
    """What an error of Numba's refers to, from the innermost kernel to the one that Python called."""
    return (_recorded[int(number)] for number in re.findall(r"<bellmesh failure (\d+)>", str(error)))


def _running[T](error: Exception, kind: type[T]) -> T | None:
    """The outermost object of this class with a method under way when the error was raised, in this compilation."""
    owners = [frame.f_locals.get("self") for frame, _ in traceback.walk_tb(error.__traceback__)]
    for owner in owners:
        if isinstance(owner, compiler.CompilerBase) and owner is not owners[0]:
            break
        if isinstance(owner, kind):
            return owner
    return None
