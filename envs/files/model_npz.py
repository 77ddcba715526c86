"""Models as NumPy archives, which never hold a pickle."""

import zipfile
import zlib
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from bellmesh.core.arrays import Arrays
from bellmesh.core.errors import InputError, some, unknown
from bellmesh.core.spaces import Discrete
from bellmesh.envs.tables.building import MAX_TRANSITIONS, from_arrays, from_transitions
from bellmesh.envs.tables.model import Model

FORMAT = 1
_MAX_BYTES = 32 * MAX_TRANSITIONS
_OUTCOMES = ("state", "action", "next_state", "probability")
_CSR = ("data", "indices", "indptr")
_SHARED = (
    "states",
    "actions",
    "state_range",
    "action_range",
    "costs",
    "start",
    "discount",
    "step_limit",
    "grid",
    "version",
)
_KNOWN = (*_OUTCOMES, "reward", "terminal", "noise", "P", "R", *_CSR, "shape", "format", *_SHARED)


def read(path: Path) -> Model:
    """The model in an archive. An array with an unknown name is refused, since it may be a misspelt one."""
    arrays = _load(path)
    for name in arrays.keys() - _KNOWN:
        raise unknown(f"array in {path.name}:", name, _KNOWN)
    try:
        return _build(arrays, path.name)
    except InputError:
        raise
    except (ValueError, TypeError, IndexError) as error:
        raise InputError(f"{path.name}: an array has the wrong shape or type: {error}") from None


def _load(path: Path) -> Arrays:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            if archive.zip and sum(member.file_size for member in archive.zip.infolist()) > _MAX_BYTES:
                raise InputError(f"it unpacks to more than the limit of {_MAX_BYTES:,} bytes")
            return {name: np.asarray(archive[name]) for name in archive}
    except (OSError, ValueError, EOFError, MemoryError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"Cannot read {path} as a NumPy archive: {getattr(error, 'strerror', None) or error}"
        ) from None


def _build(arrays: Arrays, name: str) -> Model:
    """The model from any of three layouts: an entry for each outcome, dense P and R, or a CSR matrix and R."""
    if arrays.get("version", FORMAT) > FORMAT:
        raise InputError(f"{name} has format {arrays['version']}, from a newer Bellmesh.")
    more: dict[str, Any] = {key: arrays[key].item() for key in ("costs", "discount", "step_limit") if key in arrays}
    more |= {key: arrays[key] for key in ("start", "grid") if key in arrays} | {"name": name}
    for kind in ("state", "action"):
        if f"{kind}_range" in arrays:
            more[f"{kind}s"] = Discrete(*arrays[f"{kind}_range"].tolist())
        elif f"{kind}s" in arrays:
            more[f"{kind}s"] = arrays[f"{kind}s"].tolist()
    if arrays.keys() >= {*_OUTCOMES, "reward"}:
        state, action, next_state, probability = (arrays[key] for key in _OUTCOMES)
        more |= {key: arrays[key] for key in ("terminal", "noise") if key in arrays}
        return from_transitions(state, action, next_state, probability, arrays["reward"], **more)
    if "R" in arrays and not arrays.keys() & {"terminal", "noise"}:
        if "P" in arrays:
            return from_arrays(arrays["P"], arrays["R"], **more)
        if arrays.keys() >= {*_CSR}:
            from scipy import sparse

            shape = arrays["R"].size, len(arrays["R"])
            return from_arrays(sparse.csr_array(tuple(arrays[key] for key in _CSR), shape), arrays["R"], **more)
    raise InputError(
        f"{name} holds {some(arrays, 12) or 'nothing'}. A model needs P and R; or data, indices, indptr and R; "
        "or state, action, next_state, probability and reward, which alone can go with terminal and noise."
    )


def write(model: Model, file: BinaryIO, suffix: str) -> None:
    """Write the layout with an entry for each outcome."""
    widths = np.diff(model.first_outcome)
    arrays: dict[str, Any] = {
        "version": FORMAT,
        "state": np.repeat(model.pair_state, widths),
        "action": np.repeat(model.action, widths),
        "next_state": model.next_state,
        "probability": model.probability,
        "reward": model.outcome_rewards() * (-1 if model.costs else 1),
        "noise": None if model.noise is None else np.repeat(model.noise, widths),
        "discount": model.objective and model.objective.discount,
    }
    arrays |= {key: getattr(model, key) for key in ("costs", "terminal", "start", "step_limit", "grid")}
    for kind, space in (("state", model.states), ("action", model.actions)):
        arrays |= {f"{kind}s": list(space.names)} if space.names else {f"{kind}_range": [space.size, space.start]}
    np.savez(file, allow_pickle=False, **{key: value for key, value in arrays.items() if value is not None})
