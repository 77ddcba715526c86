"""The data files that a user's code reads as it starts, so that an edit to one is noticed.

Python reports each file that it opens to an audit hook. A library that opens files itself, as Polars does, is not seen.
"""

import contextlib
import functools
import hashlib
import os
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from bellmesh.core.origin import INSTALLED

_CODE = (".py", ".pyc", ".so")
_SYSTEM = (*INSTALLED, "/dev/", "/etc/", "/proc/", "/sys/", "/usr/lib/", "/usr/share/")
_listening: dict[int, list[tuple[str, int]]] = {}


@contextlib.contextmanager
def files_read() -> Iterator[list[str]]:
    """Yields a list that, once the block ends, has the files that it read and did not write."""
    _listen()
    opened: list[tuple[str, int]] = []
    found: list[str] = []
    _listening[id(opened)] = opened
    try:
        yield found
    finally:
        del _listening[id(opened)]
    written = {path for path, flags in opened if flags & (os.O_WRONLY | os.O_RDWR)}
    found += sorted(filter(_is_data, {path for path, _ in opened} - written))


def digests_of(paths: Iterable[str]) -> dict[str, str]:
    """A digest of the content of each of these files, by path. Files that no longer exist are left out."""
    found = {}
    for path in filter(os.path.isfile, paths):
        with open(path, "rb") as file:
            found[path] = hashlib.file_digest(file, "sha256").hexdigest()[:32]
    return found


@functools.cache
def _listen() -> None:
    """Install the audit hook. Python cannot remove one, so this is done once and the hook is idle between uses."""

    def note(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and _listening and not isinstance(arguments[0], int):
            for opened in list(_listening.values()):
                opened.append((os.path.abspath(os.fsdecode(arguments[0])), arguments[2]))

    sys.addaudithook(note)


def _is_data(path: str) -> bool:
    """Whether a file is a user's data, and not code, a cache or part of the system."""
    is_cached = any(part in (".cache", "__pycache__") or part.endswith(".egg-info") for part in path.split(os.sep))
    is_readable = os.path.isfile(path) and os.access(path, os.R_OK)
    return is_readable and not (is_cached or path.endswith(_CODE) or path.startswith(_SYSTEM))
