"""Reading what Bellmesh has stored: files of named arrays, and a run folder's settings."""

import json
import re
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from bellmesh.core.arrays import Array, Arrays
from bellmesh.core.errors import DamagedError, InputError, some
from bellmesh.core.files import read_bytes

FORMAT = 2
"""The version of run folders, and of each file of arrays in one."""
_RENAMED_IN_FORMAT_2 = {
    r"\bpace\.(rewards|unit)$": r"step_size.\1",
    r"\bdullness\.(?=values$|visits$|weights$|features\.|step_size\.)": "familiarity.",
    r"\bseeker\.(?=route$|cost$|progress$|queue\.)": "directed.",
    r"^(worker\d+)\.trail\.": r"\1.loop.",
}
"""A learner's arrays are stored under the paths of their fields, so a field's new name needs an entry here."""
SETTINGS, RESULT = "run.json", "result.json"
_UNREADABLE = (OSError, ValueError, KeyError, EOFError, TypeError, RuntimeError, zipfile.BadZipFile, zlib.error)


class Archive(dict[str, Array]):
    """The arrays of a file, under today's names. An older `format` may lack some: see `agents.state.Added`."""

    def __init__(self, arrays: Arrays, format: int) -> None:
        super().__init__(arrays)
        self.format = format


def read_arrays(path: Path) -> Archive | None:
    """The arrays in a file, or None if there is no such file. Raises `DamagedError` if it fails its checksums."""
    try:
        file = path.open("rb")
    except FileNotFoundError:
        return None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    try:
        with file, np.load(file, allow_pickle=False) as stored:
            is_sound, version = stored.zip.testzip() is None, int(stored["format"])
            arrays = {name: stored[name] for name in stored if name != "format"}
    except _UNREADABLE as error:
        raise DamagedError(f"{path} is damaged.") from error
    if not is_sound:
        raise DamagedError(f"{path} is damaged.")
    _require_known(path, version)
    for old, new in _RENAMED_IN_FORMAT_2.items() if version < 2 else ():
        arrays = {re.sub(old, new, name): array for name, array in arrays.items()}
    return Archive(arrays, version)


def require(arrays: Arrays, names: Iterable[str]) -> None:
    """Raise unless the stored arrays have all these names."""
    if missing := [name for name in names if name not in arrays]:
        raise DamagedError(f"The saved state lacks {some(map(repr, missing))}.")


def read_json(path: Path) -> dict[str, Any] | None:
    """The object in a JSON file, or None if there is no such file."""
    if not path.exists():
        return None
    data = read_bytes(path)
    try:
        return dict(json.loads(data))
    except (ValueError, TypeError, RecursionError) as error:
        raise DamagedError(f"{path} is damaged.") from error


def read_settings(folder: Path) -> dict[str, Any]:
    """The contents of a run folder's `run.json`."""
    try:
        settings = read_json(folder / SETTINGS) or {}
        version, _ = int(settings["format"]), settings["command"]
    except DamagedError, ValueError, TypeError, KeyError, OverflowError:
        raise InputError(f"{folder} is not a run folder, or its {SETTINGS} is damaged. It is left as it is.") from None
    _require_known(folder, version)
    return settings


def _require_known(path: Path, version: int) -> None:
    if version > FORMAT:
        raise InputError(f"{path} has format {version}, from a newer Bellmesh. This one reads up to {FORMAT}.")
