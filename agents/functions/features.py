"""Choosing a set of features, and keeping each lane's latest."""

import itertools
import json
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bellmesh.agents.contract import Code, TooManyStates
from bellmesh.agents.functions import bases
from bellmesh.agents.functions.scaling import scaler_for
from bellmesh.agents.state import Scratch, part
from bellmesh.core.errors import InputError, summarise, unknown
from bellmesh.core.jit.intrinsics import keep_alive, read, same_row, write
from bellmesh.core.options import in_range
from bellmesh.core.spaces import Finite, Space
from bellmesh.core.user_code.loading import target_of

KINDS = "table", "grid", "tiles", "rbf", "fuzzy", "fourier", "linear", "network", "belief"
_MOST_DENSE = 2**14
_MOST_SPARSE = 2**24
_HASH_BITS = 18
_TILED_DIMENSIONS = 8
SLOTS = 3
"""For each lane: its last two observations, and one for an older one."""


@dataclass(frozen=True)
class FeatureOptions:
    """The options that set how a learner sees its observations."""

    features: str | Code | None = None
    """One of `KINDS`, or a function from an observation to a list of numbers."""
    resolution: int | None = None
    """The cells, centres or frequencies along each dimension."""
    tilings: int = 8
    hidden: tuple[float, ...] = (32,)
    """The units in each hidden layer of a network."""

    def kind(self, space: Space, usual: str | None = None) -> str | Code:
        """The features to use. By default a table for whole numbers; for a box tiles, or a network if it is wide.

        Where a table cannot have a row for every observation, a learner's `usual` features come first.
        """
        if isinstance(self.features, str) and self.features not in KINDS:
            raise unknown("features", self.features, KINDS)
        if isinstance(space, Finite):
            return self.features or (usual if space.size > _MOST_SPARSE else None) or "table"
        if self.features == "table":
            raise InputError("A table needs discrete observations. Try features=grid or features=tiles.")
        return self.features or usual or ("tiles" if space.dimensions <= _TILED_DIMENSIONS else "network")

    def build(self, space: Space, lanes: int, usual: str | None = None, budget: int = 1000) -> "Features":
        """By default, a grid of centres or frequencies has about `budget` of them."""
        kind, count = self.kind(space, usual), space.dimensions
        basis, size, width, resolution = self._basis(kind, space, count, budget)
        if width > _MOST_DENSE or size > _MOST_SPARSE:
            raise InputError(
                f"With {count} dimensions, {kind} would need {size:,} features. "
                "Lower the resolution, or use features=tiles or features=network."
            )
        scaler = scaler_for(space, waits=not isinstance(basis, bases.Own))
        rows = SLOTS * lanes
        index = np.tile(np.arange(width, dtype=np.uint32), (rows, 1))
        cache = space.array(rows), np.zeros(rows, bool), np.zeros(lanes, np.int64)
        stated = {
            "features": kind if isinstance(kind, str) else None,
            "resolution": resolution,
            "tilings": self.tilings,
        }
        recipe = np.frombuffer(json.dumps(stated | {"hidden": self.hidden * (kind == "network")}).encode(), np.uint8)
        return Features(scaler, basis, np.zeros(count), index, np.zeros((rows, width)), *cache, recipe, size)

    def _basis(self, kind: str | Code, space: Space, count: int, budget: int) -> tuple[Any, int, int, int | None]:
        """The set, its size, how many are active at once, and its resolution."""
        if not isinstance(kind, str):
            own = _own(kind, space)
            return own, len(own.answer), len(own.answer), None
        if self.resolution is not None:
            in_range("resolution", self.resolution, 1 if kind in ("grid", "tiles") else 2, 10**6)
        in_range("tilings", self.tilings, 1, 1024)
        side = self.resolution or max(2, min(10, int(budget ** (1 / count) + 1e-9)))
        match kind:
            case "table":
                if space.outputs > _MOST_SPARSE:
                    raise TooManyStates(f"{space.outputs:,} states are too many to have a feature each.")
                return bases.OneHot(0), space.outputs, 1, None
            case "belief":
                return bases.Raw(count), count, count, None
            case "linear" | "network":
                return bases.Affine(count), count + 1, count + 1, None
            case "fuzzy":
                return bases.Fuzzy(side), side**count, 2**count, side
            case "rbf":
                return bases.Radial(np.zeros(side)), side**count, side**count, side
            case "fourier":
                terms = itertools.islice(itertools.product(range(side), repeat=count), _MOST_DENSE)
                damping = np.array([max(1.0, math.hypot(*term)) ** -0.5 for term in terms])
                return bases.Fourier(damping, np.zeros(len(damping)), side), side**count, side**count, side
        tilings = 1 if kind == "grid" else self.tilings
        cells = self.resolution or (max(side, 4) if kind == "grid" else 8 if count <= 3 else 6 if count <= 5 else 4)
        # Odd multiples of the offset keep the tilings from lining up along the diagonal (Miller and Glanz, 1996).
        offsets = np.outer(np.arange(tilings), 2 * np.arange(count) + 1) % tilings / tilings
        size = tilings * (cells + (tilings > 1)) ** count
        shift = 64 - _HASH_BITS if size > 2**_HASH_BITS else 0
        return bases.Tiles(offsets, cells, cells + (tilings > 1), shift), min(size, 2**_HASH_BITS), tilings, cells


@part
class Features(NamedTuple):
    """Row `r` of `active` and `value` lists the active features of the observation in `seen[r]`."""

    scaler: Any
    basis: Any
    point: Scratch
    active: Scratch
    value: Scratch
    seen: Scratch
    is_held: Scratch
    latest: Scratch
    recipe: Scratch
    """The options that make these features again, as JSON, with every default filled in."""
    size: int

    def row(self, lane: int, observation: Any) -> int:
        """Where the observation's features are. They stay there until two others are asked for in this lane."""
        row = SLOTS * lane + read(self.latest, lane)
        if not self.holds(row, observation):
            self.latest[lane] ^= 1
            row = SLOTS * lane + read(self.latest, lane)
            if not self.holds(row, observation):
                self.encode(row, observation)
        return row  # type: ignore[no-any-return]

    def spare_row(self, lane: int, observation: Any) -> int:
        """The same for an observation from further back."""
        self.encode(SLOTS * lane + 2, observation)
        return SLOTS * lane + 2

    def stated(self) -> tuple[dict[str, Any], Code | None]:
        """In Python: the `recipe`, and the user's function if the features are theirs."""
        return json.loads(self.recipe.tobytes()), self.basis.code() if isinstance(self.basis, bases.Own) else None

    def holds(self, row: int, observation: Any) -> bool:
        return self.is_held[row] and same_row(self.seen, row, observation)

    def encode(self, row: int, observation: Any) -> None:
        self.scaler.fill(observation, self.point)
        self.basis.encode(observation, self.point, self.active[row], self.value[row])
        write(self.seen, row, observation)
        self.is_held[row] = self.scaler.is_ready()


def _own(code: Code, space: Space) -> bases.Own:
    function, name = target_of(code), getattr(code, "__name__", str(code))
    asked = space.array(1)
    if asked.ndim > 1:
        asked[0] = np.clip(0.0, *space.bounds())

    def features() -> Any:
        observation = space.item(asked[0])
        try:
            return np.asarray(function(observation), float).ravel()
        except Exception as error:
            raise InputError(f"For the observation {observation!r}, {name} raised {summarise(error)}") from error

    answer = np.zeros(len(features()))

    def ask(_: int) -> None:
        if len(found := features()) != len(answer) or not len(found) or not np.isfinite(found).all():
            raise InputError(f"{name} must always return the same count of finite numbers, and gave {found!r:.80}.")
        answer[:] = found

    ask(0)
    vars(ask)["code"] = code
    return bases.Own(id(ask), asked[:], keep_alive(ask, answer))
