"""Files of named arrays."""

import zipfile
from pathlib import Path

import numpy as np

from .arrays import Arrays

FORMAT = 1
"""Of run folders, and of each file of arrays in one."""


def read_arrays(path: Path) -> Arrays | None:
    """None if the file is missing or fails its checksums."""
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as stored:
            if stored.zip.testzip() is not None or stored["format"] != FORMAT:
                return None
            return {name: stored[name] for name in stored if name != "format"}
    except (OSError, ValueError, KeyError, EOFError, TypeError, RuntimeError, zipfile.BadZipFile):
        return None
