"""The files that must go with a job to a cluster that shares no file system with this machine.

The job file is sent as it is, so each file must be found there by the very path that names it here.
"""

import contextlib
import json
import os
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from bellmesh.agents.policies.stored import FILE as CONTROLLER
from bellmesh.core.archives import RESULT, SETTINGS, read_arrays
from bellmesh.core.errors import InputError
from bellmesh.core.files import read_bytes
from bellmesh.core.user_code.loading import UserCode, is_reference
from bellmesh.envs.builtin import NAMES as BUILT_IN
from bellmesh.options.job_file import read_job
from bellmesh.server.runs.folder import POLICY

JOB = "bellmesh-job.toml"
MOST_BYTES = 700_000
"""A ConfigMap holds a mebibyte, after encoding."""


def files_of(job_file: Path, more: Sequence[str], in_image: Sequence[str]) -> dict[str, bytes]:
    """The job file, the files that it names and `more`, under their paths from the current folder.

    Whatever cannot be sent is refused, unless it is `in_image`.
    """
    named = [*_named(read_job(job_file)), *(("--file", name) for name in more)]
    left = set(map(Path, in_image))
    if unused := left - {_path_of(name) for _, name in named}:
        raise InputError(f"--in-image has {min(unused)}, which the job does not name as a file.")
    files = {JOB: read_bytes(job_file, MOST_BYTES + 1)}
    for key, name in named:
        if _path_of(name) in left:
            continue
        try:
            for path, content in _contents(key, name):
                if files.setdefault(str(path), content) != content:
                    raise InputError(f"The job file is sent as {JOB}, so no other file can have that name.")
                if sum(map(len, files.values())) > MOST_BYTES:
                    raise InputError(f"The job's files are past the limit of {MOST_BYTES:,} bytes.")
        except InputError as error:
            way_out = f" If the image has it, or it is not a file, add --in-image {_path_of(name)}." * (key != "--file")
            raise InputError(f"{name} ({key}) cannot be sent with the job. {error}{way_out}") from None
    return files


def _named(job: dict[str, object]) -> Iterator[tuple[str, str]]:
    """Each key of the job that names a file or a folder, with that name."""
    for key, text in _texts(job):
        if key == "env":
            is_file = not _is_elsewhere(text) and text not in BUILT_IN
        elif key == "agent":
            is_file = is_reference(text)
        elif key == "policy":
            is_file = text not in ("optimal", "uniform") or os.path.isfile(Path(text, CONTROLLER))
        elif key.startswith(("env_options.", "agent_options.")):
            is_file = not _is_elsewhere(text) and _looks_like_path(text)
        else:
            is_file = key == "demonstrations"
        if is_file:
            yield key, text


def _texts(value: object, key: str = "") -> Iterator[tuple[str, str]]:
    """Every string in tables and lists of any depth, with its dotted key."""
    if isinstance(value, dict):
        for inner, item in value.items():
            yield from _texts(item, f"{key}.{inner}" if key else inner)
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item, key)
    elif isinstance(value, str) and value:
        yield key, value


def _is_elsewhere(text: str) -> bool:
    return text.startswith("gym:") or "://" in text


def _looks_like_path(text: str) -> bool:
    """Whether an option's value may name a file. Only a user's own code knows, so this errs on the side of yes."""
    has_form = re.search(r"^(~|\.{0,2}/)|\.[A-Za-z]\w{0,7}$", text) is not None
    return has_form or is_reference(text) or os.path.lexists(text) or os.path.isdir(os.path.dirname(text))


def _path_of(name: str) -> Path:
    return Path(re.sub(r":\w*$", "", name) if is_reference(name) else name)


def _contents(key: str, name: str) -> Iterator[tuple[Path, bytes]]:
    """The path and the bytes of each file that must be sent for one entry of the job."""
    path = _path_of(name)
    if path.is_absolute() or str(path).startswith(("~", "..")) or ".." in path.parts:
        raise InputError("It must be named by a path within the current folder.")
    if not os.path.exists(path):
        raise InputError("There is no such file.")
    if is_reference(name) and (path != Path(name) or key in ("env", "agent", "policy")):
        # Loading the job's own code is what shows which files beside it it imports.
        with contextlib.redirect_stdout(sys.stderr):
            sources = UserCode.read(name).sources
        for stem, source in sources.items():
            yield (path if stem == path.stem else path.parent / f"{stem}.py"), source
        return
    is_empty = True
    for file in _policy_files(path) if key == "policy" and path.is_dir() else _within(path):
        if file.name == CONTROLLER and _recipe(file).get("code"):
            raise InputError(
                f"{file} names a file of Python code by its path on the machine that made it, "
                "where the cluster cannot find it."
            )
        is_empty = False
        yield file, read_bytes(file, MOST_BYTES + 1)
    if is_empty:
        raise InputError("The folder is empty.")


def _policy_files(folder: Path) -> list[Path]:
    """The files of a run that its policy needs. Its checkpoints are large, and no part of that."""
    if not any((folder / name).is_file() for name in (POLICY, CONTROLLER)):
        raise InputError(f"The folder has neither {POLICY} nor {CONTROLLER}.")
    names = [SETTINGS, POLICY, CONTROLLER]
    if (folder / CONTROLLER).is_file() and "names" not in _recipe(folder / CONTROLLER):
        names += [RESULT, "values.csv", "q_values.csv"]  # The order of its states and actions is then read from these.
    return [folder / name for name in names if (folder / name).is_file()]


def _within(path: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """The file itself, or the files in the folder, through any links."""
    if os.path.isfile(path):
        yield path
    elif not os.path.isdir(path) or path.resolve() in above:
        raise InputError(f"{path} is neither a plain file nor a folder of them.")
    else:
        try:
            children = sorted(path.iterdir())
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from None
        for child in children:
            yield from _within(child, (*above, path.resolve()))


def _recipe(controller: Path) -> dict[str, object]:
    """The recipe in a stored policy. The policy itself is not loaded, since that would run any code that it names."""
    stored = read_arrays(controller) or {}
    try:
        return dict(json.loads(stored["recipe"].tobytes()))
    except KeyError, ValueError, TypeError, RecursionError:
        raise InputError(f"{controller} is damaged.") from None
