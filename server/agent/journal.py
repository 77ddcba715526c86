"""Every acknowledged request and its reply, in SQLite.

SQLite's write-ahead log is coordinated through shared memory, which two machines do not share even if they share the
folder. A second machine that opened the database could misread it, or discard a log that is still being written. So
the writer leaves a note of where it runs, and only that machine opens the files that it is writing.
"""

import contextlib
import functools
import json
import os
import shutil
import socket
import sqlite3
import tempfile
from collections.abc import Iterator
from pathlib import Path

from bellmesh.core.errors import BellmeshError, InputError
from bellmesh.core.files import replacing

type Event = tuple[float, str, bytes, bytes]
"""A row as SQLite gives it: (time, kind, request, reply). The kind is `LIMITS`, `DECIDE` or `REWARD`."""

FILE = "journal.sqlite"
LIMITS, DECIDE, REWARD = "limits", "decide", "reward"
_LOG, _WRITER = f"{FILE}-wal", "journal.writer"
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
_EVENTS = "SELECT time, kind, request, reply FROM events ORDER BY id"


class Journal:
    """The journal in a served agent's folder. Iterating over it gives its events in order.

    An event survives the death of the process once `append` returns, but a power cut may lose the last few. Only the
    holder of the folder's lock may append. A journal that is only read never changes the database or its log.
    """

    def __init__(self, folder: Path) -> None:
        self._folder, self._path = folder, folder / FILE
        self._db: sqlite3.Connection | None = None

    def append(self, time: float, kind: str, request: bytes, reply: bytes = b"") -> None:
        try:
            self._db = self._db or self._open_to_write()
            self._db.execute("INSERT INTO events VALUES (NULL, ?, ?, ?, ?)", (time, kind, request, reply))
        except (sqlite3.Error, OSError) as error:
            raise self._failure(error) from error

    def __iter__(self) -> Iterator[Event]:
        try:
            with contextlib.nullcontext(self._db) if self._db else self._open_to_read() as db:
                yield from db.execute(_EVENTS)
        except (sqlite3.Error, OSError) as error:
            raise self._failure(error) from error

    def close(self) -> None:
        if self._db:
            self._db.close()
            (self._folder / _WRITER).unlink(missing_ok=True)

    def _open_to_write(self) -> sqlite3.Connection:
        with replacing(self._folder / _WRITER) as file:
            file.write(
                json.dumps({"host": socket.gethostname(), "process": os.getpid(), "mount": self._mount}).encode()
            )
        db = sqlite3.connect(self._path, isolation_level=None, check_same_thread=False)
        db.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
            "CREATE TABLE IF NOT EXISTS events (id INTEGER PRIMARY KEY, time REAL, kind TEXT, request BLOB, reply BLOB)"
        )
        return db

    @contextlib.contextmanager
    def _open_to_read(self) -> Iterator[sqlite3.Connection]:
        """A connection for reading. It shares the files with the writer, if that is on this machine.

        Otherwise SQLite takes no lock, so nobody may be writing, and that is checked afterwards.
        """
        if self._is_written_here():
            with _connection(self._path, "mode=ro") as db:
                yield db
            return
        before = self._stamps()
        if _LOG in before:  # A writer died. Recovering its log means writing, so that is done to a copy.
            with tempfile.TemporaryDirectory(prefix="bellmesh-") as copy:
                for name in before:
                    shutil.copyfile(self._folder / name, Path(copy, name))
                self._check_unchanged(before)
                with _connection(Path(copy, FILE), "mode=rw") as db:
                    yield db
        else:
            with _connection(self._path, "immutable=1") as db:
                yield db
            self._check_unchanged(before)

    def _is_written_here(self) -> bool:
        """Whether the writer's note is from this machine. Raises if another host has the journal open."""
        note = self._folder / _WRITER
        try:
            writer = json.loads(note.read_bytes())
            host, process, mount = writer["host"], int(writer["process"]), writer["mount"]
        except FileNotFoundError:
            return False
        except ValueError, KeyError, TypeError:
            raise InputError(f"{note} is damaged. If no server is using the folder, remove that file.") from None
        if mount != self._mount and host != socket.gethostname():
            raise InputError(
                f"{self._path} is being served by process {process} on {host!r}, and cannot be read safely from "
                f"another host. Run this command there, or stop the server. If it has died, remove {note.absolute()}."
            )
        return bool(mount == self._mount)

    @functools.cached_property
    def _mount(self) -> str:
        """A text that is the same for processes that share memory through the folder's files, even across
        containers.
        """
        kernel = _BOOT_ID.read_text().strip() if _BOOT_ID.exists() else socket.gethostname()
        return f"{kernel} {self._folder.stat().st_dev}"

    def _stamps(self) -> dict[str, tuple[int, int]]:
        """The size and time of change of the database and its log, by which a write is noticed."""
        found = {name: path.stat() for name in (FILE, _LOG) if (path := self._folder / name).exists()}
        return {name: (stat.st_size, stat.st_mtime_ns) for name, stat in found.items()}

    def _check_unchanged(self, before: dict[str, tuple[int, int]]) -> None:
        if self._stamps() != before:
            raise BellmeshError(f"A server wrote to {self._path} while it was read. Try again, on that server's host.")

    def _failure(self, error: Exception) -> BellmeshError:
        return BellmeshError(f"The journal {self._path} cannot be used: {error}.")


def _connection(path: Path, how: str) -> contextlib.closing[sqlite3.Connection]:
    return contextlib.closing(sqlite3.connect(f"{path.absolute().as_uri()}?{how}", uri=True))
