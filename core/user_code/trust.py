"""Running code that a run folder names: only if it is unchanged, and only if this user vouches for it."""

import ast
import hashlib
import itertools
import logging
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from bellmesh.core.errors import InputError
from bellmesh.core.files import read_bytes
from bellmesh.core.user_code.data_files import digests_of
from bellmesh.core.user_code.loading import UserCode

_MOST_GUESSES = 4096


def reference_to(code: UserCode) -> list[Any]:
    """Describe code for a run folder, and record that this user trusts it.

    The list has `file:name`, the digest, the source files that the digest covers, and the digests of their data files.
    """
    mark = _mark(code)
    try:
        mark.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        mark.write_bytes(bytes(code.path) + b"\n")
    except OSError as error:
        logging.getLogger("bellmesh").warning(
            "Cannot write %s (%s), so loading this policy will need --trust.", mark.parent, error.strerror
        )
    return [f"{code.path}:{code.name}", code.digest, sorted(code.sources), _data_of(code)]


def load_reference(reference: Sequence[Any], folder: Path, trust: bool) -> UserCode:
    """The code that `reference_to` described. A copy of its file in `folder` or the current folder serves too."""
    file, _, name = reference[0].rpartition(":")
    homes = [Path(file), *(one.absolute() / Path(file).name for one in (folder, Path()))]
    if not file.lower().endswith(".py") or not (homes := [path for path in homes if path.is_file()]):
        raise InputError(f"The policy uses {file}, which is missing. Put a copy of it in {folder}.")
    guesses = (UserCode(path, name, sources) for path in homes for sources in _versions(path, *reference[2:3]))
    if (code := next((one for one in guesses if one.digest == reference[1]), None)) is None:
        raise InputError(f"{homes[0]}, or a file that it imports, has changed since this policy was learned with it.")
    if not (trust or _mark(code).is_file()):
        raise InputError(
            f"The policy in {folder} would run {code.path}, which your Bellmesh has no record of. "
            "Read that file and those that it imports, and if you trust them pass --trust (in Python, trust=True)."
        )
    code.run(sealed=True)
    for name, digest in _data_of(code).items():
        if any(before.get(name, digest) != digest for before in reference[3:4]):
            raise InputError(
                f"{name}, which {code.path.name} reads, has changed since this policy was learned with it."
            )
    return code


def _data_of(code: UserCode) -> dict[str, str]:
    """The digests of the code's data files, by their paths from its own folder, since that folder may move."""
    return {os.path.relpath(path, code.path.parent): one for path, one in digests_of(code.data_files).items()}


def _mark(code: UserCode) -> Path:
    """The file whose presence vouches for this code. The path counts, since code can read what lies beside it."""
    home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    content = repr((str(code.path), code.name, sorted(code.sources.items())))
    return Path(home, "bellmesh", "trusted", hashlib.sha256(content.encode()).hexdigest())


def _versions(path: Path, keys: Sequence[str] | None = None) -> Iterator[dict[str, bytes]]:
    """The sources that a digest may cover, read but not run.

    Release 0.1.0 did not list them, so they are then some of the files that the text can import.
    """
    if keys is not None:
        yield {key: read_bytes(file) for key in keys if (file := _file(path, key)).is_file()}
        return
    sources, waiting = {}, [path.stem]
    for key in waiting:
        if key not in sources and _file(path, key).is_file():
            sources[key] = read_bytes(_file(path, key))
            waiting += _importable(sources[key], key)
    others = [key for key in sources if key != path.stem]
    left_out = (subset for count in range(len(sources)) for subset in itertools.combinations(others, count))
    for subset in itertools.islice(left_out, _MOST_GUESSES):
        yield {key: source for key, source in sources.items() if key not in subset}


def _file(path: Path, key: str) -> Path:
    return path if key == path.stem else path.parent / f"{key}.py"


def _importable(source: bytes, key: str) -> Iterator[str]:
    """The key of each module or package that an import, or a string, in the source could name."""
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except SyntaxError, ValueError, RecursionError:  # It never loaded like this, so its digest will differ.
        return
    for node in nodes:
        names = []
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            package = [*(key.split("/")[: -node.level] if node.level else ()), *filter(None, [node.module])]
            names = [".".join([*package, alias.name]) for alias in node.names]
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            names = re.findall(r"^\w{1,60}(?:\.\w{1,60}){0,5}$", node.value)
        for name in names:
            for stem in itertools.accumulate(name.split("."), "{}/{}".format):
                yield from (stem, f"{stem}/__init__")
