"""Timing work without the compilation that it triggers."""

import contextlib
import time
from collections.abc import Callable, Iterator

from numba.core import event


@contextlib.contextmanager
def stopwatch() -> Iterator[Callable[[], float]]:
    """Yields a function that gives the seconds so far, less those spent compiling or loading kernels."""
    compiling = event.TimingListener()
    began = time.perf_counter()
    event.register("numba:compiler_lock", compiling)
    try:
        yield lambda: max(0.0, time.perf_counter() - began - (compiling.duration if compiling.done else 0.0))
    finally:
        event.unregister("numba:compiler_lock", compiling)
