"""Spreading a kernel over this machine's cores."""

import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from bellmesh.core.errors import InputError

# Waking a thread takes about as long as this many multiplications and additions.
_WORTH_A_THREAD = 150_000


def usable_cores() -> int:
    """The cores that this process may run on, within its container's CPU quota, or BELLMESH_THREADS."""
    if chosen := os.environ.get("BELLMESH_THREADS", "").strip():
        if not chosen.isdecimal():
            raise InputError(f"BELLMESH_THREADS must be a whole number, not {chosen!r}.")
        return max(1, int(chosen))
    return _within_quota(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None)


@functools.cache
def _within_quota(affinity: int | None) -> int:
    """Count the cores within the CPU quota. That opens files, so the count is kept until `affinity` changes."""
    import loky

    return int(loky.cpu_count())


def spread[T](function: Callable[..., T], size: int, work: int, *args: object, most: int = 2**31) -> list[T]:
    """Call `function(begin, end, *args)` on ranges that cover `size` items, in parallel if `work` repays it."""
    parts = 1 if work < 2 * _WORTH_A_THREAD else min(usable_cores(), most, work // _WORTH_A_THREAD)
    if parts == 1:
        return [function(0, size, *args)]
    edges = [size * i // parts for i in range(parts + 1)]
    others = [_pool(os.getpid()).submit(function, edges[i], edges[i + 1], *args) for i in range(1, parts)]
    return [function(0, edges[1], *args), *(other.result() for other in others)]


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """The thread pool of the process with this id. Each needs its own, since threads do not survive a fork."""
    return ThreadPoolExecutor(os.cpu_count(), "bellmesh-kernel")
