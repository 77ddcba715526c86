"""Reading what Bellmesh has stored: files of named arrays, and a run folder's settings."""

import json
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from bellmesh.core.arrays import Arrays
from bellmesh.core.errors import DamagedError, InputError, some
from bellmesh.core.files import read_bytes

FORMAT = 1
"""Of run folders, and of each file of arrays in one."""
SETTINGS, RESULT = "run.json", "result.json"
_UNREADABLE = (OSError, ValueError, KeyError, EOFError, TypeError, RuntimeError, zipfile.BadZipFile, zlib.error)


def read_arrays(path: Path) -> Arrays | None:
    """None if there is no such file. Raises `DamagedError` if it fails its checksums."""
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
    return arrays


def require(arrays: Arrays, names: Iterable[str]) -> None:
    if missing := [name for name in names if name not in arrays]:
        raise DamagedError(f"The saved state lacks {some(map(repr, missing))}.")


def read_json(path: Path) -> dict[str, Any] | None:
    """None if there is no such file."""
    if not path.exists():
        return None
    data = read_bytes(path)
    try:
        return dict(json.loads(data))
    except (ValueError, TypeError, RecursionError) as error:
        raise DamagedError(f"{path} is damaged.") from error


def read_settings(folder: Path) -> dict[str, Any]:
    try:
        settings = read_json(folder / SETTINGS) or {}
        version, _ = int(settings["format"]), settings["command"]
    except (DamagedError, ValueError, TypeError, KeyError, OverflowError):
        raise InputError(f"{folder} is not a run folder, or its {SETTINGS} is damaged. It is left as it is.") from None
    _require_known(folder, version)
    return settings


def _require_known(path: Path, version: int) -> None:
    if version > FORMAT:
        raise InputError(f"{path} has format {version}, from a newer Bellmesh. This one reads format {FORMAT}.")
