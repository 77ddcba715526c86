"""Every acknowledged request and its reply, in SQLite."""

import sqlite3
from collections.abc import Iterator
from pathlib import Path

from ...core.errors import BellmeshError

FILE = "journal.sqlite"
LIMITS, DECIDE, REWARD = "limits", "decide", "reward"


class Journal:
    """An entry survives the death of the process once `append` returns. A power cut may lose the last few."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / FILE
        try:
            self._db = sqlite3.connect(self._path, isolation_level=None, check_same_thread=False)
            self._db.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
                "CREATE TABLE IF NOT EXISTS events "
                "(id INTEGER PRIMARY KEY, time REAL, kind TEXT, request BLOB, reply BLOB)"
            )
        except sqlite3.Error as error:
            raise self._failure(error) from error

    def append(self, time: float, kind: str, request: bytes, reply: bytes = b"") -> None:
        try:
            self._db.execute("INSERT INTO events VALUES (NULL, ?, ?, ?, ?)", (time, kind, request, reply))
        except sqlite3.Error as error:
            raise self._failure(error) from error

    def __iter__(self) -> Iterator[tuple[float, str, bytes, bytes]]:
        try:
            yield from self._db.execute("SELECT time, kind, request, reply FROM events ORDER BY id")
        except sqlite3.Error as error:
            raise self._failure(error) from error

    def close(self) -> None:
        self._db.close()

    def _failure(self, error: Exception) -> BellmeshError:
        return BellmeshError(f"The journal {self._path} cannot be used: {error}.")
