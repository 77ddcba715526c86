"""The options that choose a set of features, and the part that computes and caches them."""

import itertools
import json
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bellmesh.agents.contract import Code, TooManyStates
from bellmesh.agents.functions import bases
from bellmesh.agents.functions.scaling import Scaling, scaler_for
from bellmesh.agents.state import Scratch, part
from bellmesh.core.arrays import Floats
from bellmesh.core.errors import InputError, summarise, unknown
from bellmesh.core.jit.intrinsics import keep_alive, read, same_row, write
from bellmesh.core.options import in_range
from bellmesh.core.spaces import Encoded, Finite, Space
from bellmesh.core.user_code.loading import target_of

KINDS = "table", "grid", "tiles", "rbf", "fuzzy", "fourier", "linear", "network", "belief"
_MOST_DENSE = 2**14
_MOST_SPARSE = 2**24
_HASH_BITS = 18
_TILED_DIMENSIONS = 8
SLOTS = 3
"""The rows that each lane has in the cache: two for its latest observations, and a spare one for an older one."""


@dataclass(frozen=True)
class FeatureOptions:
    """The options that choose between a table and a function of features.

    A learner takes them by having a parameter of this type in `build`, and passes them to `value_function`.

    For an observation of d numbers and a `resolution` of n:

    | `features` | what they are | how many | active at once |
    | --- | --- | --- | --- |
    | table | an entry for each state | states | 1 |
    | grid | the cells of one grid | n^d | 1 |
    | tiles | the cells of several offset grids | tilings (n + 1)^d | tilings |
    | fuzzy | triangular memberships | n^d | 2^d |
    | rbf | normalised Gaussians | n^d | all |
    | fourier | cosines | n^d | all |
    | linear | the scaled observation and a constant | d + 1 | all |
    | network | the same, as the inputs of a network | d + 1 | all |
    | belief | the probabilities of a known POMDP's states | hidden states | all |

    Past 2^18 cells, a grid or tiles are hashed to that many.
    """

    features: str | Code | None = None
    """One of the kinds above, or a function from an observation to a list of numbers. `kind` has the default."""
    resolution: int | None = None
    """The number of cells, centres or frequencies along each dimension. The default falls as d grows."""
    tilings: int = 8
    """The number of offset grids that tiles have."""
    hidden: tuple[float, ...] = (32,)
    """The number of units in each hidden layer of a network."""

    def kind(self, space: Space, usual: str | None = None) -> str | Code:
        """Return `features`, or its default for the space.

        That is a table for whole numbers. For a box it is tiles, or past 8 dimensions a network. Where a table cannot
        have a row for every observation, a learner's `usual` features come before those defaults.
        """
        if isinstance(self.features, str) and self.features not in KINDS:
            raise unknown("features", self.features, KINDS)
        if isinstance(space, Finite):
            return self.features or (usual if space.size > _MOST_SPARSE else None) or "table"
        if self.features == "table":
            raise InputError("A table needs discrete observations. Try features=grid or features=tiles.")
        return self.features or usual or ("tiles" if space.dimensions <= _TILED_DIMENSIONS else "network")

    def build(self, space: Space, lanes: int, usual: str | None = None, budget: int = 1000) -> Features:
        """Build the features of a space, for that many lanes.

        With no `resolution`, a grid of centres or frequencies has at most about `budget` of them, and from 2 to 10 a
        dimension.
        """
        kind, count = self.kind(space, usual), space.dimensions
        basis, size, width, resolution = self._basis(kind, space, count, budget)
        if width > _MOST_DENSE or size > _MOST_SPARSE:
            raise InputError(
                f"With {count} dimensions, {kind} would need {size:,} features. "
                "Lower the resolution, or use features=tiles or features=network."
            )
        scaler = scaler_for(space, waits=not isinstance(basis, bases.UserFeatures))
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

    def _basis(
        self, kind: str | Code, space: Space, count: int, budget: int
    ) -> tuple[bases.Basis, int, int, int | None]:
        """Return the basis for `count` dimensions, its size, how many are active at once, and its resolution."""
        if not isinstance(kind, str):
            given = _user_features(kind, space)
            return given, len(given.result), len(given.result), None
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
                return bases.Identity(count), count, count, None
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
    """Computes observations' features, and caches each lane's latest, since a step's next state is soon its state.

    The cache has `SLOTS` rows for each lane. Row r of `active` and `value` is the sparse feature vector of `seen[r]`.
    """

    scaler: Scaling
    basis: bases.Basis
    point: Scratch
    """Shape (dimensions,): working space for the scaled observation."""
    active: Scratch
    """Shape (rows, active features): the index of each active feature."""
    value: Scratch
    """Shape (rows, active features): its value."""
    seen: Scratch
    """The encoded observation of each row."""
    is_held: Scratch
    """Shape (rows,): whether a row may be used again. It may not if it was computed before the scaler was ready."""
    latest: Scratch
    """Shape (lanes,): which of a lane's first two rows was asked for last."""
    recipe: Scratch
    """The options that make these features again, as the bytes of JSON, with every default filled in."""
    size: int
    """The number of features, active or not."""

    def row(self, lane: int, observation: Encoded) -> int:
        """Return the row with an observation's features. It is valid until two others are asked for in this lane."""
        row: int = SLOTS * lane + read(self.latest, lane)
        if not self.holds(row, observation):
            self.latest[lane] ^= 1
            row = SLOTS * lane + read(self.latest, lane)
            if not self.holds(row, observation):
                self.encode(row, observation)
        return row

    def spare_row(self, lane: int, observation: Encoded) -> int:
        """Compute an observation's features in the lane's spare row, and return that. The other two rows stay valid."""
        self.encode(SLOTS * lane + 2, observation)
        return SLOTS * lane + 2

    def stated(self) -> tuple[dict[str, Any], Code | None]:
        """Return the `recipe`, and the user's function if the features are theirs. Compiled code cannot call this."""
        return json.loads(self.recipe.tobytes()), self.basis.code() if isinstance(
            self.basis, bases.UserFeatures
        ) else None

    def holds(self, row: int, observation: Encoded) -> bool:
        """Whether a row already has this observation's features."""
        return self.is_held[row] and same_row(self.seen, row, observation)

    def encode(self, row: int, observation: Encoded) -> None:
        """Compute an observation's features into a row."""
        self.scaler.fill(observation, self.point)
        self.basis.encode(observation, self.point, self.active[row], self.value[row])
        write(self.seen, row, observation)
        self.is_held[row] = self.scaler.is_ready()


def _user_features(code: Code, space: Space) -> bases.UserFeatures:
    """Wrap a user's function as a basis. It is called here, near the origin, to count and check its features."""
    function, name = target_of(code), getattr(code, "__name__", str(code))
    argument = space.array(1)
    if argument.ndim > 1:
        argument[0] = np.clip(0.0, *space.bounds())

    def features() -> Floats:
        observation = space.item(argument[0])
        try:
            return np.asarray(function(observation), float).ravel()
        except Exception as error:
            raise InputError(f"For the observation {observation!r}, {name} raised {summarise(error)}") from error

    result = np.zeros(len(features()))

    def call(_: int) -> None:
        if len(found := features()) != len(result) or not len(found) or not np.isfinite(found).all():
            raise InputError(f"{name} must always return the same count of finite numbers, and gave {found!r:.80}.")
        result[:] = found

    call(0)
    vars(call)["code"] = code
    return bases.UserFeatures(id(call), argument[:], keep_alive(call, result))
