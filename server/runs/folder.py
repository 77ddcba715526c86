"""The folder given by `--out`: its settings, checkpoints and results, each written atomically."""

import contextlib
import json
import logging
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import BinaryIO, Self

import numpy as np

from bellmesh.core.archives import FORMAT, SETTINGS, Archive, read_arrays, read_json, read_settings
from bellmesh.core.arrays import Arrays
from bellmesh.core.errors import BellmeshError, DamagedError, InputError
from bellmesh.core.files import PARTIAL, replacing
from bellmesh.core.user_code.definition import Definition
from bellmesh.server.runs.folder_lock import belongs_to_lock, locked
from bellmesh.server.runs.settings import as_stored, beyond_checking, differences, unchecked_note, versions

POLICY, CHECKPOINT, FINAL = "policy.csv", "checkpoint.npz", "final.npz"
_PREVIOUS, _NEXT = "checkpoint.previous.npz", "checkpoint.next.npz"
_CHECKPOINT_SECONDS = 2.0
_CHECKPOINT_SHARE = 0.02

log = logging.getLogger("bellmesh")


class RunFolder:
    """The folder of one run. Inside its `with` block it is locked, and holds this run or nothing yet.

    It holds this run if its `settings` are the same. A setting that an older folder lacks is taken to have had its
    value in `defaults`. Each of `definitions`, such as the "agent", is a user's code and data. Release 0.1.0 told those
    apart by a coarser setting, such as "agent_identity", which counts only in its folders. `wait` is how many seconds
    to wait for another process's lock.
    """

    def __init__(
        self,
        path: Path | str,
        settings: Mapping[str, object],
        wait: float = 0.0,
        definitions: Mapping[str, object] | None = None,
        defaults: Mapping[str, object] | None = None,
    ) -> None:
        self.path, self._wait = Path(path).expanduser(), wait
        self.notes: tuple[str, ...] = ()
        """What a result that goes on from the folder must say."""
        self._defaults = defaults or {}
        self._definitions = {name: Definition(value) for name, value in (definitions or {}).items()}
        self._settings = as_stored({"format": FORMAT, **settings})
        if self._definitions:
            self._settings["definitions"] = {name: one.digest for name, one in self._definitions.items()}

    def __enter__(self) -> Self:
        try:
            self._check_contents()
            self.path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot use {self.path} for results: {error.strerror}.") from None
        with contextlib.ExitStack() as stack:
            stack.enter_context(locked(self.path, self._wait))
            self._check_contents()
            for leftover in self.path.glob(f".*{PARTIAL}"):
                leftover.unlink()
            if "data_files" in self._settings:  # Code that caches what it has read does not read it every time.
                before = (read_json(self.path / SETTINGS) or {}).get("data_files", {})
                self._settings["data_files"] = before | self._settings["data_files"]
            self.write_json(SETTINGS, self._settings | {"versions": versions()})
            self._lock = stack.pop_all()
        for note in self.notes:
            log.warning("%s: %s", self.path, note)
        return self

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            for definition in self._definitions.values():
                definition.note_use()

    def holds_this_run(self) -> bool:
        """Whether this very run has already saved something here. It can be asked before the folder is entered."""
        try:
            return (self.path / SETTINGS).is_file() and self._has_results() and self._difference() is None
        except OSError:  # Entering the folder reports it.
            return False

    @contextlib.contextmanager
    def writing(self, name: str) -> Iterator[BinaryIO]:
        """A file to write, which takes the name only once the block has ended well."""
        try:
            with replacing(self.path / name) as file:
                yield file
        except OSError as error:
            raise BellmeshError(f"Cannot write {self.path / name}: {error.strerror or error}.") from error

    def write_json(self, name: str, content: object) -> None:
        with self.writing(name) as file:
            file.write(json.dumps(content, allow_nan=False, indent=2 if name == SETTINGS else None).encode() + b"\n")

    def write_arrays(self, name: str, arrays: Arrays) -> None:
        with self.writing(name) as file:
            np.savez(file, allow_pickle=False, format=FORMAT, **arrays)

    def save_checkpoint(self, arrays: Arrays) -> None:
        """Write a checkpoint. The one before is kept, in case this one is ever found damaged."""
        self.write_arrays(_NEXT, arrays)
        if (self.path / CHECKPOINT).exists():
            (self.path / CHECKPOINT).replace(self.path / _PREVIOUS)
        (self.path / _NEXT).replace(self.path / CHECKPOINT)

    def load_checkpoint(self) -> Archive | None:
        """The latest sound checkpoint, if there is one. Any later ones, which are damaged, are set aside."""
        arrays, damaged = latest_checkpoint(self.path)
        if damaged and arrays is None:
            raise InputError(f"Every checkpoint in {self.path} is damaged. Use another folder to start again.")
        for path in damaged:
            log.warning("%s is damaged, so the run continues from the checkpoint before it.", path)
            path.replace(path.with_suffix(".damaged"))
        return arrays

    def _check_contents(self) -> None:
        """Refuse a folder that holds anything but this run."""
        if not self._has_results():  # A run that failed before it had anything to save leaves nothing to protect.
            if (self.path / SETTINGS).exists():
                read_settings(self.path)
        elif difference := self._difference():
            raise InputError(f"{self.path} holds a different run: {difference}. Use another folder.")

    def _has_results(self) -> bool:
        names = {path.name for path in self.path.iterdir()} if self.path.exists() else set()
        return not all(name.endswith(PARTIAL) or belongs_to_lock(name) for name in names - {SETTINGS})

    def _difference(self) -> str | None:
        """The first way in which the folder holds another run. What cannot be compared goes into `notes`."""
        stored = as_stored(self._defaults) | read_settings(self.path)
        unchecked = beyond_checking(stored, self._settings, self._definitions)
        self.notes = (unchecked_note(stored, unchecked),) if unchecked else ()
        return next(differences(stored, self._settings, unchecked), None)


class Checkpoints:
    """Decides when to call `save`: every two seconds or so while that is cheap, and when its block ends.

    Nothing is saved if the block ends with an unexpected exception, since the state may then be half changed.
    """

    def __init__(self, save: Callable[[], None] | None) -> None:
        self._save, self._is_stale = save, False

    def __enter__(self) -> Self:
        self._due = time.perf_counter() + _CHECKPOINT_SECONDS
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None or isinstance(error, BellmeshError | KeyboardInterrupt):
            self.flush()

    def changed(self) -> None:
        """Record that there is something new, and save it if a checkpoint is due."""
        self._is_stale = True
        if time.perf_counter() >= self._due:
            self.flush()

    def flush(self) -> None:
        """Save now, if anything has changed."""
        if self._save and self._is_stale:
            began, self._is_stale = time.perf_counter(), False
            self._save()
            now = time.perf_counter()
            self._due = now + max(_CHECKPOINT_SECONDS, (now - began) / _CHECKPOINT_SHARE)

    def discard(self) -> None:
        """Save no more, not even what has changed: it is no longer sound."""
        self._save = None

    def finish(self) -> None:
        """Save now, and no more."""
        self.flush()
        self._save = None


def latest_checkpoint(folder: Path) -> tuple[Archive | None, list[Path]]:
    """A folder's last sound checkpoint, and the paths of any later ones that are damaged."""
    damaged: list[Path] = []
    for path in (folder / name for name in (_NEXT, CHECKPOINT, _PREVIOUS)):
        try:
            if (arrays := read_arrays(path)) is not None:
                return arrays, damaged
        except DamagedError:
            damaged.append(path)
    return None, damaged
