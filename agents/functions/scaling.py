"""Turning an observation into a point of the unit cube."""

import math
from typing import Any, NamedTuple

import numpy as np

from bellmesh.agents.state import Derived, Scratch, Summed, part
from bellmesh.core.arrays import Floats
from bellmesh.core.jit.kernels import kernel
from bellmesh.core.spaces import Finite, Space, indexed

CALIBRATION_STEPS = 1000
_FAR = 1e6
_DEVIATIONS = 3.0
# Beyond this size, numbers are taken as no larger, so that their squares and the sums of those stay finite.
_HUGE = 1e100


def scaler_for(space: Space, waits: bool = True) -> Any:
    """Features that do their own scaling need not wait for ours."""
    if finite := indexed(space):
        return Coordinates(np.array([one.size for one in finite.parts], np.int64))
    low, high = space.bounds()
    if isinstance(space, Finite):  # Each whole number is the middle of its own stretch, as in `Coordinates`.
        low, high = low - 0.5, high + 0.5
    is_open = (low < -_FAR) | (high > _FAR)
    low, high = np.where(is_open, 0.0, low), np.where(is_open, 0.0, high)
    rate = np.divide(1.0, high - low, out=np.zeros(len(low)), where=high - low > np.finfo(float).tiny)
    return Scaler(is_open, (low + high) / 2, rate, np.zeros((3, len(low))), np.array([not (waits and is_open.any())]))


@kernel
def _tamed(value: float) -> float:
    """The value within `_HUGE` of 0, even if it is NaN."""
    return value if abs(value) <= _HUGE else math.copysign(_HUGE, value)


@part
class Scaler(NamedTuple):
    """A bounded dimension is scaled by its bounds, and a value outside them counts as the nearest bound.

    An open one is squashed smoothly, with three standard deviations of the first observations filling most of the
    range. Until those are known it is not ready, and its learner acts at random and learns nothing.

    Features turn the point into indices that nothing checks, so every observation must give one inside the cube.
    """

    is_open: Scratch
    centre: Derived
    rate: Derived
    moments: Summed
    ready: Derived

    def is_ready(self) -> bool:
        return bool(self.ready[0])

    def note(self, observation: Floats) -> None:
        for i in range(0 if self.ready[0] else len(self.centre)):
            value = _tamed(float(observation[i]))
            self.moments[0, i] += 1
            self.moments[1, i] += value
            self.moments[2, i] += value**2

    def fill(self, observation: Floats, point: Floats) -> None:
        for i in range(len(self.centre)):
            z = _tamed((observation[i] - self.centre[i]) * self.rate[i])
            point[i] = 0.5 + (0.5 * z / math.sqrt(1 + z * z) if self.is_open[i] else min(0.5, max(-0.5, z)))

    def settle(self) -> None:
        if not self.ready[0] and (count := self.moments[0, 0]) >= CALIBRATION_STEPS:
            mean = self.moments[1] / count
            deviation = np.sqrt(np.maximum(0, self.moments[2] / count - mean**2))
            deviation = np.where(deviation > 1e-6 * np.abs(mean), deviation, np.maximum(1, np.abs(mean)))
            self.centre[self.is_open] = mean[self.is_open]
            self.rate[self.is_open] = 1 / (_DEVIATIONS * deviation[self.is_open])
            self.ready[0] = True

    def span(self) -> tuple[Floats, Floats]:
        """The lowest and highest observations worth drawing."""
        reach = np.where(self.is_open, 1.0, 0.5) / np.where(self.rate > 0, self.rate, 1.0)
        return self.centre - reach, self.centre + reach


@part
class Coordinates(NamedTuple):
    """The parts of a discrete observation, each taken as a position along its own axis."""

    sizes: Scratch

    def is_ready(self) -> bool:
        return True

    def note(self, observation: int) -> None:
        pass

    def fill(self, observation: int, point: Floats) -> None:
        for i in range(len(self.sizes) - 1, -1, -1):
            point[i] = (observation % self.sizes[i] + 0.5) / self.sizes[i]
            observation //= self.sizes[i]
