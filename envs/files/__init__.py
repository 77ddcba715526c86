"""Reading and writing model files. The suffix, in any letter case, names the format."""

import importlib
from pathlib import Path
from typing import Any

from bellmesh.core.errors import InputError, some
from bellmesh.core.files import replacing
from bellmesh.envs.environment import Environment
from bellmesh.envs.models.mdp import MDP

_FORMATS = {".csv": "model_csv", ".tsv": "model_csv", ".npz": "model_npz", ".mdp": "cassandra", ".pomdp": "cassandra"}


def is_model_file(name: str) -> bool:
    return Path(name).suffix.lower() in _FORMATS


def read_model(path: Path, case_sensitive: bool | None = None) -> Environment:
    """With `case_sensitive`, names that differ only in letter case are meant to. By default a table says so itself."""
    if _FORMATS.get(path.suffix.lower()) == "model_csv":
        return _format(path).read(path, case_sensitive)  # type: ignore[no-any-return]
    if case_sensitive is False:
        raise InputError(f"{path.name} lists each name once, so case always matters in it. Drop case_sensitive.")
    return _format(path).read(path)  # type: ignore[no-any-return]


def write_model(model: MDP, path: Path) -> None:
    if model.objective and (model.objective.horizon or model.objective.average):
        raise InputError(f"A model file holds a discount, but not this model's objective: {model.objective}.")
    try:
        with replacing(path) as file:
            _format(path).write(model, file, path.suffix.lower())
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None


def _format(path: Path) -> Any:
    if path.suffix.lower() not in _FORMATS:
        raise InputError(f"The name of a model file ends in one of {some(_FORMATS)}; {path.name} does not.")
    return importlib.import_module(f".{_FORMATS[path.suffix.lower()]}", __name__)
