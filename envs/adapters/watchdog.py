"""Giving up on an environment that does not answer.

Python cannot interrupt a call that hangs, so the work runs in a thread that can be left behind.
"""

import contextlib
import contextvars
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait

from bellmesh.core.errors import EnvironmentFault

_watch: contextvars.ContextVar[Watch | None] = contextvars.ContextVar("watch", default=None)


class _LeftBehind(BaseException):
    """Unwinds work whose answer came too late, so that it takes no more actions."""


class Watch:
    """Runs work in which each `awaiting` block may take `timeout` seconds. The rest, such as compiling, is untimed."""

    def __init__(self, timeout: float) -> None:
        self._timeout, self._is_over = timeout, False
        self._waiting: tuple[float, Callable[[], str]] | None = None

    def run[T](self, work: Callable[[], T]) -> T:
        """What `work` returns or raises. Raises `EnvironmentFault` if one of its waits is too long."""
        outcome: Future[T] = Future()

        def attend() -> None:
            _watch.set(self)
            try:
                outcome.set_result(work())
            except BaseException as error:
                outcome.set_exception(error)

        threading.Thread(target=attend, name="bellmesh-watched", daemon=True).start()
        try:
            while not wait([outcome], min(0.05, self._timeout / 8)).done:
                if (waiting := self._waiting) and time.monotonic() > waiting[0]:
                    raise EnvironmentFault(
                        f"{waiting[1]()} did not answer within the timeout of {self._timeout:g} s. "
                        "If it is only slow, raise --timeout."
                    )
        finally:
            self._is_over = True
        return outcome.result()


@contextlib.contextmanager
def awaiting(who: Callable[[], str]) -> Iterator[None]:
    """Mark a call to an environment, so that any `Watch` over this thread times it. `who()` begins the error."""
    if (watch := _watch.get()) is None:
        yield
        return
    watch._waiting = time.monotonic() + watch._timeout, who
    try:
        yield
    finally:
        watch._waiting = None
    if watch._is_over:
        raise _LeftBehind
