"""The sets of features. In their docstrings, x is the observation scaled to the unit cube of d dimensions."""

import ctypes
import math
from typing import Any, NamedTuple, Protocol, cast

import numpy as np

from bellmesh.agents.contract import Code
from bellmesh.agents.state import Scratch, part
from bellmesh.core.arrays import Floats, Ints, signed
from bellmesh.core.jit.intrinsics import call_python, write
from bellmesh.core.spaces import Encoded

_SCATTER = np.uint64(0x9E3779B97F4A7C15)


class Basis(Protocol):
    """A set of features phi(s), of which a fixed number are active at once."""

    def encode(self, observation: Any, point: Floats, index: Ints, value: Floats) -> None:
        """Write the active features into `index` and `value`, which both have shape (active,).

        `observation` is an index or a vector, as the space has it, and `point` is the same scaled to the unit cube.
        A dense basis leaves `index` as it was made: 0, 1, 2 and so on.
        """


@part
class OneHot(NamedTuple):
    """A feature for each state, which is 1 in that state only. It makes a linear function a table."""

    size: int

    def encode(self, observation: int, point: Floats, index: Ints, value: Floats) -> None:
        index[0], value[0] = observation, 1.0


@part
class Tiles(NamedTuple):
    """Tile coding (Albus, 1975): several offset grids, in each of which the cell that holds x has the value 1.

    In dimension i of tiling t, that cell is floor(x[i] * cells + offsets[t, i]). One tiling is a plain grid.
    """

    offsets: Scratch
    """Shape (tilings, d): each grid's displacement, as a fraction of a cell."""
    cells: int
    """The number of cells that span a dimension."""
    side: int
    """The number of cells that a grid has in a dimension: one more, if grids are displaced."""
    shift: int
    """If above 0, tiles are hashed to 64 - shift bits."""

    def encode(self, observation: Encoded, point: Floats, index: Ints, value: Floats) -> None:
        for tiling in range(len(index)):
            tile = np.uint64(tiling)
            for i in range(len(point)):
                cell = min(signed(point[i] * self.cells + self.offsets[tiling, i]), self.side - 1)
                tile = np.add(np.multiply(tile, np.uint64(self.side | (self.shift > 0))), np.uint64(cell))
            index[tiling] = signed(np.multiply(tile, _SCATTER) >> np.uint64(self.shift) if self.shift else tile)
            value[tiling] = 1.0


@part
class Fuzzy(NamedTuple):
    """Products of triangular memberships, one for each centre k on a grid:

        phi[k] = prod over i of max(0, 1 - |x[i] * (centres - 1) - k[i]|)

    They interpolate linearly between the 2^d centres around x, and only those are active.
    """

    centres: int
    """The number of evenly spaced centres in each dimension."""

    def encode(self, observation: Encoded, point: Floats, index: Ints, value: Floats) -> None:
        index[0], value[0], count = 0, 1.0, 1
        for i in range(len(point)):
            at = point[i] * (self.centres - 1)
            below = min(signed(at), self.centres - 2)
            for j in range(count):
                index[j] = index[j] * self.centres + below
                index[count + j], value[count + j] = index[j] + 1, value[j] * (at - below)
                value[j] -= value[count + j]
            count *= 2


@part
class Radial(NamedTuple):
    """Gaussian radial basis functions, one for each centre k on a grid of n a dimension:

        phi[k] = exp(-|x * (n - 1) - k|^2) / Z

    Z makes them sum to 1.
    """

    bumps: Scratch
    """Shape (n,): working space for the Gaussians of one dimension."""

    def encode(self, observation: Encoded, point: Floats, index: Ints, value: Floats) -> None:
        value[0], count, centres = 1.0, 1, len(self.bumps)
        for i in range(len(point)):
            total = 0.0
            for k in range(centres):
                self.bumps[k] = math.exp(-((point[i] * (centres - 1) - k) ** 2))
                total += self.bumps[k]
            for k in range(centres - 1, -1, -1):
                for j in range(count):
                    value[k * count + j] = value[j] * (self.bumps[k] / total)
            count *= centres


@part
class Fourier(NamedTuple):
    """The Fourier basis (Konidaris, Osentoski and Thomas, 2011), for each c in {0, ..., terms - 1}^d:

        phi[c] = cos(pi c . x) / sqrt(max(1, |c|))

    The paper divides each feature's step size by |c|, so that high frequencies learn more slowly. Dividing the feature
    by the root of that has the same effect.
    """

    damping: Scratch
    """Shape (terms^d,): the factor 1 / sqrt(max(1, |c|))."""
    sines: Scratch
    """Shape (terms^d,): working space for sin(pi c . x), with which angles are added by recurrence."""
    terms: int

    def encode(self, observation: Encoded, point: Floats, index: Ints, value: Floats) -> None:
        value[0], self.sines[0], count = 1.0, 0.0, 1
        for i in range(len(point)):
            cosine, sine = math.cos(math.pi * point[i]), math.sin(math.pi * point[i])
            for j in range(count * (self.terms - 1)):
                value[count + j] = value[j] * cosine - self.sines[j] * sine
                self.sines[count + j] = value[j] * sine + self.sines[j] * cosine
            count *= self.terms
        for j in range(count):
            value[j] *= self.damping[j]


@part
class Affine(NamedTuple):
    """The d + 1 features (2 x - 1, 1). They serve `features=linear`, and are a network's inputs."""

    size: int

    def encode(self, observation: Encoded, point: Floats, index: Ints, value: Floats) -> None:
        for i in range(len(point)):
            value[i] = 2 * point[i] - 1
        value[len(point)] = 1.0


@part
class Identity(NamedTuple):
    """The observation itself, unscaled. It serves for a belief, whose entries are already probabilities."""

    size: int

    def encode(self, observation: Floats, point: Floats, index: Ints, value: Floats) -> None:
        for i in range(self.size):
            value[i] = observation[i]


@part
class UserFeatures(NamedTuple):
    """The features that a user's Python function returns. Compiled code calls back into Python for them."""

    function: int
    """The `id` of a wrapper that calls the user's function on `argument` and fills in `result`."""
    argument: Scratch
    """Room for one encoded observation."""
    result: Scratch
    """Shape (features,). The wrapper stays alive as long as this array does."""

    def code(self) -> Code:
        """Return the user's function as it was given. Compiled code cannot call this."""
        return cast(Code, ctypes.cast(self.function, ctypes.py_object).value.code)

    def encode(self, observation: Encoded, point: Floats, index: Ints, value: Floats) -> None:
        write(self.argument, 0, observation)
        call_python(self.function, 0)
        for i in range(len(value)):
            value[i] = self.result[i]
