"""Random streams: one 64-bit counter each, so they are cheap to keep for every lane and to save."""

import enum
import math
from typing import NamedTuple

import numpy as np

from bellmesh.core.arrays import Seeds, signed
from bellmesh.core.jit.kernels import kernel

_INCREMENT = np.uint64(0x9E3779B97F4A7C15)
_FIRST_MIX = np.uint64(0xBF58476D1CE4E5B9)
_SECOND_MIX = np.uint64(0x94D049BB133111EB)
_LAYERS, _TAIL = 256, 3.6541528853610088


def _ziggurat() -> list[float]:
    """The half-widths of boxes of equal area that cover exp(-x^2 / 2). The lowest includes the tail."""
    height = math.exp(-(_TAIL**2) / 2)
    area = _TAIL * height + math.sqrt(math.pi / 2) * math.erfc(_TAIL / math.sqrt(2))
    edges = [area / height, _TAIL]
    while len(edges) < _LAYERS:
        height += area / edges[-1]
        edges.append(math.sqrt(-2 * math.log(height)))
    return [*edges, 0.0]


_EDGES = np.array(_ziggurat())
_HEIGHTS = np.exp(-(_EDGES**2) / 2)


class Use(enum.IntEnum):
    """What a family of streams is for. Different uses of one seed are independent."""

    ENVIRONMENT = 0
    LEARNER = 1
    EVALUATION = 2
    EVALUATED_POLICY = 3
    INFERENCE = 4


def spawn(seed: int, use: Use, count: int, *key: int) -> Seeds:
    """Derive the counters of `count` independent streams from a seed.

    The first few do not depend on how many are asked for. `key` tells apart families with the same use.
    """
    return np.asarray(np.random.SeedSequence(seed, spawn_key=(use, *key)).generate_state(count, np.uint64), np.uint64)


@kernel
class Stream(NamedTuple):
    """The SplitMix64 generator (Steele, Lea and Flood, 2014) on `counters[lane]`."""

    counters: Seeds
    lane: int

    def bits(self) -> np.uint64:
        # Advances the stream and returns 64 random bits.
        # Unlike + and *, the ufuncs wrap around without a warning when this runs as plain Python.
        x = np.add(self.counters[self.lane], _INCREMENT)
        self.counters[self.lane] = x
        x = np.multiply(x ^ (x >> np.uint64(30)), _FIRST_MIX)
        x = np.multiply(x ^ (x >> np.uint64(27)), _SECOND_MIX)
        return np.uint64(x ^ (x >> np.uint64(31)))

    def halves(self) -> tuple[int, int]:
        """Two independent integers below 2**32, from one draw."""
        x = self.bits()
        return signed(x >> np.uint64(32)), signed(x & np.uint64(0xFFFFFFFF))

    def uniform(self) -> float:
        """A number in [0, 1)."""
        return float(signed(self.bits() >> np.uint64(11))) * 2.0**-53

    def below(self, n: int) -> int:
        """An integer from 0 to n - 1, for n up to 2**31."""
        return (self.halves()[0] * n) >> 32

    def normal(self) -> float:
        """A standard normal number, by the ziggurat method (Marsaglia and Tsang, 2000)."""
        while True:
            bits = self.bits()
            layer = signed(bits & np.uint64(_LAYERS - 1))
            x = (float(signed(bits >> np.uint64(11))) * 2.0**-52 - 1) * _EDGES[layer]
            if abs(x) < _EDGES[layer + 1]:
                return float(x)
            if layer == 0:  # The tail, by rejection from a Rayleigh distribution.
                while True:
                    far = math.sqrt(_TAIL**2 - 2 * math.log(1 - self.uniform()))
                    if self.uniform() * far < _TAIL:
                        return math.copysign(far, x)
            if _HEIGHTS[layer] + self.uniform() * (_HEIGHTS[layer + 1] - _HEIGHTS[layer]) < math.exp(-x * x / 2):
                return float(x)

    def gamma(self, shape: float) -> float:
        """A gamma number of scale 1 (Marsaglia and Tsang, 2000)."""
        shrink = 1.0
        if shape < 1:
            shrink = math.exp(math.log(1 - self.uniform()) / shape) if shape > 0 else 0.0
            shape += 1
        d = shape - 1 / 3
        c = 1 / math.sqrt(9 * d)
        while True:
            x, u = self.normal(), 1 - self.uniform()
            v = (1 + c * x) ** 3
            if v > 0 and (u < 1 - 0.0331 * x**4 or math.log(u) < x * x / 2 + d * (1 - v + math.log(v))):
                return d * v * shrink
