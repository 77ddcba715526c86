"""Comparing the settings in a folder's `run.json` with those of the run that is to use it."""

import importlib.metadata
import json
import platform
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from bellmesh.core.user_code.definition import Definition


def as_stored(settings: Mapping[str, object]) -> dict[str, Any]:
    """The settings as JSON gives them back. A function goes by its name, since its address is not the same twice."""
    return dict(json.loads(json.dumps(settings, default=lambda one: getattr(one, "__qualname__", None) or str(one))))


def differences(stored: dict[str, Any], wanted: dict[str, Any], unchecked: Collection[str]) -> Iterator[str]:
    """Each way in which a folder's settings differ from those wanted, in words, less the `unchecked` definitions."""
    for key, value in wanted.items():
        if key.endswith("_identity"):
            if (name := key.removesuffix("_identity")) not in unchecked and not _is_same(name, stored, wanted):
                yield f"the {name}'s definition differs"
        elif key not in ("format", "definitions", "names", "data_files") and stored.get(key) != value:
            if isinstance(value, int | float) and stored.get(key) == str(value):
                continue  # Release 0.1.0 stored a NumPy number as text.
            yield f"the {key.replace('_', ' ')} differs ({stored.get(key)} there, {value} here)"
    if "names" in stored and "names" in wanted and stored["names"] != wanted["names"]:
        yield "the names of the states or actions differ, or their order"
    for path, digest in wanted.get("data_files", {}).items():
        if stored.get("data_files", {}).get(path, digest) != digest:
            yield f"{path}, which the environment reads, has changed"


def beyond_checking(stored: dict[str, Any], wanted: dict[str, Any], definitions: Mapping[str, Definition]) -> list[str]:
    """The definitions that the folder knows only by their bytecode under another version of Python."""
    found = []
    for name, one in definitions.items() if other_python(stored) else ():
        if (key := f"{name}_identity") not in wanted or _is_same(name, stored, wanted):
            continue
        # Of the coarser identities, those of a model and of an environment in plain Python hold no bytecode.
        identity_has_bytecode = one.has_kernels or (one.has_bytecode and name != "environment")
        used_has_bytecode = one.has_bytecode if name in stored.get("definitions", ()) else identity_has_bytecode
        if used_has_bytecode and (identity_has_bytecode or stored.get(key) == wanted[key]):
            found.append(name)
    return found


def other_python(stored: dict[str, Any]) -> str | None:
    """The version of Python that last used a folder, such as "3.11", unless it is this one."""
    version = stored.get("versions", {}).get("python", platform.python_version()).split(".")[:2]
    return None if version == platform.python_version().split(".")[:2] else ".".join(version)


def unchecked_note(stored: dict[str, Any], names: Sequence[str]) -> str:
    """What a run must say when it goes on from a folder without having compared these definitions."""
    return (
        f"The folder was made under Python {other_python(stored)}, so its record of the {' and the '.join(names)} "
        "cannot be compared. Their code and options are taken to be unchanged: if they are not, use another folder."
    )


def versions() -> dict[str, str]:
    """Those of the software that writes a folder now."""
    packages = {name: importlib.metadata.version(name) for name in ("bellmesh", "numba", "numpy")}
    return packages | {"python": platform.python_version()}


def _is_same(name: str, stored: dict[str, Any], wanted: dict[str, Any]) -> bool:
    """By the definition's digest if both have one, and otherwise by its coarser identity."""
    if name in stored.get("definitions", ()) and name in wanted.get("definitions", ()):
        return bool(stored["definitions"][name] == wanted["definitions"][name])
    return bool(stored.get(f"{name}_identity") == wanted[f"{name}_identity"])
