"""What the results of all commands share: their JSON, and the sign of costs."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from bellmesh.core.archives import RESULT
from bellmesh.core.arrays import Array, Floats
from bellmesh.core.intervals import Interval
from bellmesh.envs.environment import Environment
from bellmesh.envs.tables.model import Model
from bellmesh.server.runs.folder import RunFolder

HIDDEN = {"hidden": True}
OPTIONAL = {"optional": True}


@dataclass(frozen=True, kw_only=True)
class Result:
    """What a command found. A `HIDDEN` field is never in the JSON, and an `OPTIONAL` one only if it is set."""

    environment: str
    objective: str
    costs: bool
    """Values are costs, so lower is better."""
    seconds: float
    """The wall time of the work itself, without start-up and compilation."""
    notes: tuple[str, ...] = ()

    def to_json(self) -> dict[str, Any]:
        """The object that `--json` prints. A number that is not finite becomes null."""
        found = {}
        for entry in dataclasses.fields(self):
            value = getattr(self, entry.name)
            if not (entry.metadata.get("hidden") or (value is None and entry.metadata.get("optional"))):
                found[entry.name] = self._json(entry.name, value)
        return found

    def save(self, folder: RunFolder) -> None:
        """Write its files. `result.json` comes last, so a folder that has it is complete."""
        folder.write_json(RESULT, self.to_json())

    def _json(self, name: str, value: object) -> object:
        return plain(value)


def shown[Rewards: (float, Floats, Interval)](env: Environment | Model, rewards: Rewards) -> Rewards:
    """Rewards as the user knows them: costs get their sign back."""
    return 0.0 - rewards if env.description.costs else rewards


def plain(value: object) -> Any:
    """A value as JSON holds it. A number that is not finite becomes None."""
    if dataclasses.is_dataclass(value):
        return plain(vars(value))
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, np.ndarray):
        return _with_nulls(value).tolist()
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _with_nulls(array: Array) -> Array:
    finite = np.isfinite(array)
    return array if finite.all() else np.where(finite, array.astype(object), np.array(None))
