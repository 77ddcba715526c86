"""Random streams: one 64-bit counter each, so they are cheap to keep for every lane and to save."""

import enum
import math
from typing import NamedTuple

import numpy as np

from .arrays import Seeds, signed
from .kernels import kernel

_INCREMENT = np.uint64(0x9E3779B97F4A7C15)
_FIRST_MIX = np.uint64(0xBF58476D1CE4E5B9)
_SECOND_MIX = np.uint64(0x94D049BB133111EB)


class Use(enum.IntEnum):
    """What a family of streams is for. Different uses of one seed are independent."""

    ENVIRONMENT = 0
    LEARNER = 1
    EVALUATION = 2
    EVALUATED_POLICY = 3


def spawn(seed: int, use: Use, count: int, *key: int) -> Seeds:
    """Counters for `count` streams. The first few do not depend on how many are asked for."""
    return np.asarray(np.random.SeedSequence(seed, spawn_key=(use, *key)).generate_state(count, np.uint64), np.uint64)


@kernel
class Stream(NamedTuple):
    """The SplitMix64 generator (Steele, Lea and Flood, 2014) on `counters[lane]`."""

    counters: Seeds
    lane: int

    def bits(self) -> np.uint64:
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
        """A standard normal number, by the Box-Muller transform."""
        return math.sqrt(-2.0 * math.log(1.0 - self.uniform())) * math.cos(2.0 * math.pi * self.uniform())
