"""Running compiled code again as plain Python, to find the line at which it failed.

Machine code leaves no frames in a traceback, so an IndexError from a kernel does not say where it happened.
"""

import contextlib
import dis
import sys
import threading
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import NamedTuple

from bellmesh.core.errors import InputError, causes
from bellmesh.core.jit.intrinsics import WrongLength
from bellmesh.core.jit.kernels import Kernel, call_uncompiled
from bellmesh.core.jit.kinds import kind_of
from bellmesh.core.jit.places import Place
from bellmesh.core.jit.returns import Returns, required_of
from bellmesh.core.origin import is_ours

_one_at_a_time = threading.RLock()


class _Return(NamedTuple):
    """What a user's method returned, where, and what its decorator requires of it."""

    code: CodeType
    line: int
    value: object
    required: Returns

    def mistake(self, error: Exception) -> str | None:
        """The message, if this is what led to the error."""
        if wrong := next((one for one in causes(error) if isinstance(one, WrongLength)), None):
            cause = f"`{self.code.co_name}` returns {self.required.values[0].name} with the wrong length: {wrong}."
            return Place.in_code(self.code, self.line).message(cause)
        return self.required.mistake(self.code, [(self.line, kind_of(self.value))])


@contextlib.contextmanager
def as_plain_python() -> Iterator[None]:
    """In the block, this thread's kernels run uncompiled, so that `errors.users_frame` can find the line of an error.

    Two mistakes show only after the user's method has returned: a vector of the wrong length, and None from a path
    with no `return`. An error that follows either becomes an InputError that names that line.

    Plain Python is hundreds of times slower, and it raises ZeroDivisionError and OverflowError where compiled code
    carries on. Machine code that `specialised` gave out before the block stays compiled.
    """
    thread, latest = threading.get_ident(), list[_Return]()

    def watch(frame: FrameType, event: str, value: object) -> None:
        if event == "return" and (found := _checked_return(frame, value)):
            latest[:] = [found]

    with _one_at_a_time:
        usual, profiler = Kernel.__call__, sys.getprofile()

        def call(kernel: Kernel, *args: object, **keywords: object) -> object:
            return (call_uncompiled if threading.get_ident() == thread else usual)(kernel, *args, **keywords)

        Kernel.call_with(call)
        if profiler is None:
            sys.setprofile(watch)
        try:
            yield
        except Exception as error:
            if latest and (message := latest[0].mistake(error)):
                raise InputError(message) from error
            raise
        finally:
            if profiler is None:
                sys.setprofile(None)
            Kernel.call_with(usual)


def _checked_return(frame: FrameType, value: object) -> _Return | None:
    """What a frame is returning, if it runs a user's method whose result is stated."""
    code = frame.f_code
    if not code.co_argcount or is_ours(frame.f_globals.get("__name__")):
        return None
    required = required_of(type(frame.f_locals.get(code.co_varnames[0])), code.co_name)
    # Python also reports a return when an exception leaves the frame.
    if required is None or not dis.opname[code.co_code[frame.f_lasti]].startswith("RETURN"):
        return None
    return _Return(code, frame.f_lineno, value, required)
