"""The formats of model files. A file's suffix, in any letter case, names its format.

To add a format, write a module with `read` and `write` functions, and list its suffix in `FORMATS`.
"""

from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO, NamedTuple

from bellmesh.core.errors import InputError, some
from bellmesh.core.files import replacing
from bellmesh.envs.tables.model import Model, ModelWithSensor


class Format(NamedTuple):
    """The functions that read and write one kind of model file."""

    read: Callable[[Path], Model | ModelWithSensor]
    write: Callable[[Model, BinaryIO, str], None]
    """It takes the model, an open file, and the suffix in lower case."""
    read_with_case: Callable[[Path, bool], Model] | None = None
    """As `read`, and told whether letter case matters. Only a format that repeats names, and so can misspell them,
    has this."""


def _csv() -> Format:
    from bellmesh.envs.files import model_csv

    return Format(model_csv.read, model_csv.write, read_with_case=model_csv.read)


def _npz() -> Format:
    from bellmesh.envs.files import model_npz

    return Format(model_npz.read, model_npz.write)


def _cassandra() -> Format:
    from bellmesh.envs.files import cassandra

    return Format(cassandra.read, cassandra.write)


FORMATS = {".csv": _csv, ".tsv": _csv, ".npz": _npz, ".mdp": _cassandra, ".pomdp": _cassandra}
"""For each suffix, a function that gives its format. Polars and SciPy are thus imported only when they are needed."""


def is_model_file(name: str) -> bool:
    """Whether a name ends in the suffix of a model file."""
    return Path(name).suffix.lower() in FORMATS


def read_table(path: Path, case_sensitive: bool | None = None) -> Model | ModelWithSensor:
    """The arrays in a model file. `read_model` makes an environment of them, and explains `case_sensitive`."""
    kind = _format_of(path)
    if case_sensitive is not None and kind.read_with_case:
        return kind.read_with_case(path, case_sensitive)
    if case_sensitive is False:
        raise InputError(f"{path.name} lists each name once, so case always matters in it. Drop case_sensitive.")
    return kind.read(path)


def write_model(model: Model, path: Path) -> None:
    """Write a model file. Any file that is there is replaced only once the new one is whole."""
    if model.objective and (model.objective.horizon or model.objective.average):
        raise InputError(f"A model file holds a discount, but not this model's objective: {model.objective}.")
    try:
        with replacing(path) as file:
            _format_of(path).write(model, file, path.suffix.lower())
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None


def _format_of(path: Path) -> Format:
    if path.suffix.lower() not in FORMATS:
        raise InputError(f"The name of a model file ends in one of {some(FORMATS)}; {path.name} does not.")
    return FORMATS[path.suffix.lower()]()
