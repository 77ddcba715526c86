"""Job files, which hold a command's options in TOML."""

import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bellmesh.core.errors import InputError, unknown
from bellmesh.core.files import read_bytes

CLUSTER_COMMANDS = ("train", "compare", "infer-reward")
_MOST_JOB_BYTES, _DEEPEST = 2**22, 32
_DEEP_KEY = re.compile(rb"""^[ \t\[]*+(?:(?:[\w-]++|"[^"\n]*+"|'[^'\n]*+')[ \t]*+\.[ \t]*+){100}""", re.MULTILINE)


def read_job(path: Path) -> dict[str, Any]:
    """The entries of a job file, under the options' Python names. A file that is too large or too deep is refused."""
    if len(data := read_bytes(path, _MOST_JOB_BYTES + 1)) > _MOST_JOB_BYTES:
        raise InputError(f"{path} is past the limit of {_MOST_JOB_BYTES:,} bytes for a job file.")
    too_deep = InputError(f"{path} nests its lists or tables past the limit of {_DEEPEST} deep.")
    if _DEEP_KEY.search(data):  # The reader's time for a dotted key grows with the square of its length.
        raise too_deep
    try:
        job = tomllib.loads(data.decode("utf-8-sig"))
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML in UTF-8: {error}") from None
    except RecursionError:
        raise too_deep from None
    level: list[object] = [job]
    for _ in range(_DEEPEST + 1):
        level = [
            inner
            for one in level
            if isinstance(one, dict | list)
            for inner in (one.values() if isinstance(one, dict) else one)
        ]
    if level:
        raise too_deep
    if twice := [key for key in job if "-" in key and key.replace("-", "_") in job]:
        raise InputError(f"{path} has both {twice[0]} and {twice[0].replace('-', '_')}, which are one option.")
    return {"from_" if key == "from" else key.replace("-", "_"): value for key, value in job.items()}


def cluster_command(job: Mapping[str, object], path: Path) -> str:
    """The command that a launcher is to run for the job in the file `path`."""
    if (command := str(job.get("command", "train"))) not in CLUSTER_COMMANDS:
        raise unknown(f"command in {path.name}:", command, CLUSTER_COMMANDS)
    return command


def flattened(table: Mapping[str, object], prefix: str = "") -> dict[str, object]:
    """The table with dotted keys. TOML reads the key `a.b` as a table within a table."""
    flat: dict[str, object] = {}
    for key, value in table.items():
        flat |= flattened(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat
