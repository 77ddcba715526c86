"""The folder given by `--out`: its settings, checkpoints and results, each written atomically."""

import contextlib
import importlib.metadata
import json
import logging
import platform
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO, Self

import numpy as np

from ..core.archives import FORMAT, read_arrays
from ..core.arrays import Arrays
from ..core.errors import BellmeshError, InputError
from ..core.files import PARTIAL, replacing

SETTINGS, RESULT, POLICY = "run.json", "result.json", "policy.csv"
CHECKPOINT, FINAL = "checkpoint.npz", "final.npz"
_PREVIOUS, _NEXT, _LOCK = "checkpoint.previous.npz", "checkpoint.next.npz", ".lock"
_CHECKPOINT_SECONDS = 2.0
_CHECKPOINT_SHARE = 0.02

log = logging.getLogger("bellmesh")


class RunFolder:
    """Inside its `with` block the folder is locked, and holds this run or nothing yet."""

    def __init__(self, path: Path | str, settings: Mapping[str, Any], wait: float = 0.0) -> None:
        self.path, self._wait = Path(path).expanduser(), wait
        self._settings = json.loads(json.dumps({"format": FORMAT, **settings}, default=str))

    def __enter__(self) -> Self:
        import filelock

        try:
            self._check_contents()
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock = filelock.FileLock(self.path / _LOCK, timeout=self._wait)
            self._lock.acquire()
        except filelock.Timeout:
            raise InputError(f"Another run is using {self.path}.") from None
        except OSError as error:
            raise InputError(f"Cannot use {self.path} for results: {error.strerror}.") from None
        try:
            self._check_contents()
            for leftover in self.path.glob(f".*{PARTIAL}"):
                leftover.unlink()
            self.write_json(SETTINGS, self._settings | {"versions": self._settings.get("versions") or _versions()})
        except BaseException:
            self._lock.release()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self._lock.release()

    @contextlib.contextmanager
    def writing(self, name: str) -> Iterator[BinaryIO]:
        try:
            with replacing(self.path / name) as file:
                yield file
        except OSError as error:
            raise BellmeshError(f"Cannot write {self.path / name}: {error.strerror or error}.") from error

    def write_json(self, name: str, content: Any) -> None:
        with self.writing(name) as file:
            file.write(json.dumps(content, allow_nan=False, indent=2 if name == SETTINGS else None).encode() + b"\n")

    def write_arrays(self, name: str, arrays: Arrays) -> None:
        with self.writing(name) as file:
            np.savez(file, allow_pickle=False, format=FORMAT, **arrays)

    def save_checkpoint(self, arrays: Arrays) -> None:
        """The one before is kept, in case this one is ever found damaged."""
        self.write_arrays(_NEXT, arrays)
        if (self.path / CHECKPOINT).exists():
            (self.path / CHECKPOINT).replace(self.path / _PREVIOUS)
        (self.path / _NEXT).replace(self.path / CHECKPOINT)

    def load_checkpoint(self) -> Arrays | None:
        arrays, damaged = latest_checkpoint(self.path)
        if damaged and arrays is None:
            raise InputError(f"Every checkpoint in {self.path} is damaged. Use another folder to start again.")
        for path in damaged:
            log.warning("%s is damaged, so the run continues from the checkpoint before it.", path)
            path.replace(path.with_suffix(".damaged"))
        return arrays

    def _check_contents(self) -> None:
        names = {path.name for path in self.path.iterdir()} if self.path.exists() else set()
        # A run that failed before it had anything to save leaves nothing to protect.
        if not {name for name in names - {SETTINGS, _LOCK} if not name.endswith(PARTIAL)}:
            if SETTINGS in names:
                read_settings(self.path)
            return
        stored = read_settings(self.path)
        for key, value in self._settings.items():
            if stored.get(key) != value:
                both = "" if key.endswith("identity") else f" ({stored.get(key)} there, {value} here)"
                what = key.replace("_identity", "'s definition").replace("_", " ")
                raise InputError(f"{self.path} holds a different run: the {what} differs{both}. Use another folder.")


class Checkpoints:
    """Calls `save` every two seconds or so while that is cheap, and as its block ends if that is not by a bug."""

    def __init__(self, save: Callable[[], None] | None) -> None:
        self._save, self._is_stale = save, False

    def __enter__(self) -> Self:
        self._due = time.perf_counter() + _CHECKPOINT_SECONDS
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        if error is None or isinstance(error, BellmeshError | KeyboardInterrupt):
            self.flush()

    def changed(self) -> None:
        self._is_stale = True
        if time.perf_counter() >= self._due:
            self.flush()

    def flush(self) -> None:
        if self._save and self._is_stale:
            began, self._is_stale = time.perf_counter(), False
            self._save()
            now = time.perf_counter()
            self._due = now + max(_CHECKPOINT_SECONDS, (now - began) / _CHECKPOINT_SHARE)

    def finish(self) -> None:
        """Save now, and no more."""
        self.flush()
        self._save = None


def read_settings(folder: Path) -> dict[str, Any]:
    try:
        settings: dict[str, Any] = json.loads((folder / SETTINGS).read_bytes())
        version = int(settings["format"])
        str(settings["command"])
    except (OSError, ValueError, TypeError, KeyError):
        raise InputError(f"{folder} is not a run folder, and is left as it is.") from None
    if version > FORMAT:
        raise InputError(f"{folder} has format {version}, from a newer Bellmesh. This one reads format {FORMAT}.")
    return settings


def latest_checkpoint(folder: Path) -> tuple[Arrays | None, list[Path]]:
    """The last sound one, and any later ones that are damaged."""
    damaged: list[Path] = []
    for path in (folder / name for name in (_NEXT, CHECKPOINT, _PREVIOUS)):
        if path.exists():
            if (arrays := read_arrays(path)) is not None:
                return arrays, damaged
            damaged.append(path)
    return None, damaged


def _versions() -> dict[str, str]:
    packages = {name: importlib.metadata.version(name) for name in ("bellmesh", "numba", "numpy")}
    return packages | {"python": platform.python_version()}
