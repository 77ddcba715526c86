"""The lock that keeps two runs out of one folder."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

from bellmesh.core.errors import InputError

_LOCK = ".lock"


@contextlib.contextmanager
def locked(folder: Path, wait: float = 0.0) -> Iterator[None]:
    """Hold `folder`, which must exist, for the block. If another run has it, wait that many seconds and then refuse.

    The system frees the lock when its holder dies. On a file system without `flock` the lock is a marker file
    instead, which a later run on the same host takes over, and which on any other host a person must remove.
    """
    import filelock

    lock = filelock.FileLock(folder / _LOCK, timeout=wait)
    try:
        lock.acquire()
    except filelock.Timeout:
        is_marker = hasattr(lock, "pid")  # filelock offers this only once it has found `flock` to be missing.
        raise InputError(f"Another run is using {folder}{_remedy(folder / _LOCK) if is_marker else '.'}") from None
    except OSError as error:
        raise InputError(f"Cannot lock {folder}: {error.strerror}.") from None
    try:
        yield
    finally:
        lock.release()


def belongs_to_lock(name: str) -> bool:
    """Whether a file is the lock, or one that filelock puts beside it for a moment while taking it."""
    return name == _LOCK or name.startswith((f"{_LOCK}.", ".filelock-"))


def _remedy(marker: Path) -> str:
    """The end of the message that refuses a locked folder: who holds the marker file, and what to do.

    A marker has the process on its first line, and on its second the host.
    """
    try:
        named = re.match(rb"(\d+)\n([!->@-~]+)", marker.read_bytes())  # What follows a ? is not part of the name.
        holder = f"process {named[1].decode()} on {named[2].decode()}" if named else "a process that left no name"
    except OSError as error:
        holder = f"a process whose name cannot be read ({error.strerror})"
    return (
        f": {holder}. This file system has no flock, so the lock can outlive its holder. "
        f"If that run has ended, remove {marker.absolute()} and try again."
    )
