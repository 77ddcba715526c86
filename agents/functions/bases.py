"""Sets of features. Each has `encode(observation, point, index, value)`, which lists the active ones.

`point` is the observation scaled to the unit cube. Each set fills all of `index` and `value`.
"""

import ctypes
import math
from typing import Any, NamedTuple, cast

import numpy as np

from bellmesh.agents.contract import Code
from bellmesh.agents.state import Scratch, part
from bellmesh.core.arrays import Floats, Ints, signed
from bellmesh.core.jit.intrinsics import call_python, write

_SCATTER = np.uint64(0x9E3779B97F4A7C15)


@part
class OneHot(NamedTuple):
    size: int

    def encode(self, observation: int, point: Floats, index: Ints, value: Floats) -> None:
        index[0], value[0] = observation, 1.0


@part
class Tiles(NamedTuple):
    """Offset grids, with one cell of each active (Albus, 1975). With one tiling it is a plain grid."""

    offsets: Scratch
    """By tiling and dimension, in cells."""
    cells: int
    side: int
    shift: int
    """If above 0, tiles are hashed to 64 - shift bits."""

    def encode(self, observation: Any, point: Floats, index: Ints, value: Floats) -> None:
        for tiling in range(len(index)):
            tile = np.uint64(tiling)
            for i in range(len(point)):
                cell = min(signed(point[i] * self.cells + self.offsets[tiling, i]), self.side - 1)
                tile = np.add(np.multiply(tile, np.uint64(self.side | (self.shift > 0))), np.uint64(cell))
            index[tiling] = signed(np.multiply(tile, _SCATTER) >> np.uint64(self.shift) if self.shift else tile)
            value[tiling] = 1.0


@part
class Fuzzy(NamedTuple):
    """Triangular memberships multiplied across the dimensions, which interpolates between the nearest centres."""

    centres: int

    def encode(self, observation: Any, point: Floats, index: Ints, value: Floats) -> None:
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
    """Gaussians on a grid, as wide as their spacing allows, and normalised to sum to 1."""

    bumps: Scratch

    def encode(self, observation: Any, point: Floats, index: Ints, value: Floats) -> None:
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
    """cos(pi c . x) for each vector c of small whole numbers (Konidaris, Osentoski and Thomas, 2011).

    Each is divided by the root of the length of c, so that high frequencies learn more slowly, as they advise.
    """

    damping: Scratch
    sines: Scratch
    terms: int

    def encode(self, observation: Any, point: Floats, index: Ints, value: Floats) -> None:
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
    """The scaled observation, from -1 to 1, and a constant."""

    size: int

    def encode(self, observation: Any, point: Floats, index: Ints, value: Floats) -> None:
        for i in range(len(point)):
            value[i] = 2 * point[i] - 1
        value[len(point)] = 1.0


@part
class Raw(NamedTuple):
    """The observation as it is: a belief."""

    size: int

    def encode(self, observation: Floats, point: Floats, index: Ints, value: Floats) -> None:
        for i in range(self.size):
            value[i] = observation[i]


@part
class Own(NamedTuple):
    """A user's function, which reads `asked` and writes `answer` when it is called through its `id`."""

    function: int
    asked: Scratch
    answer: Scratch

    def code(self) -> Code:
        """In Python: the user's function as it was given."""
        return cast(Code, ctypes.cast(self.function, ctypes.py_object).value.code)

    def encode(self, observation: Any, point: Floats, index: Ints, value: Floats) -> None:
        write(self.asked, 0, observation)
        call_python(self.function, 0)
        for i in range(len(value)):
            value[i] = self.answer[i]
