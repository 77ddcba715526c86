"""Turning an observation into a point of the unit cube."""

import math
from typing import Any, NamedTuple, Protocol

import numpy as np

from bellmesh.agents.state import Derived, Scratch, Summed, part
from bellmesh.core.arrays import Floats
from bellmesh.core.jit.kernels import kernel
from bellmesh.core.spaces import Finite, Space, indexed

CALIBRATION_STEPS = 1000
# A box's bound beyond this is taken to stand for infinity, as the largest float does in many environments.
_FAR = 1e6
_DEVIATIONS = 3.0
# Beyond this size, numbers are taken as no larger, so that their squares and the sums of those stay finite.
_HUGE = 1e100


class Scaling(Protocol):
    """A map from encoded observations, which are indices or vectors, to points of the unit cube."""

    def is_ready(self) -> bool:
        """Whether the map is final. Until it is, nothing should be learned."""

    def note(self, observation: Any) -> None:
        """Add an observation to any statistics that the map is estimated from."""

    def fill(self, observation: Any, point: Floats) -> None:
        """Write the scaled observation into `point`, which has shape (dimensions,)."""

    def span(self) -> tuple[Floats, Floats]:
        """Return the lowest and highest coordinates that a plot should show."""


def scaler_for(space: Space, waits: bool = True) -> Scaling:
    """Choose the scaling for a space. Without `waits` it is ready at once, for features that do not use it."""
    if finite := indexed(space):
        return Coordinates(np.array([one.size for one in finite.parts], np.int64))
    low, high = space.bounds()
    is_open = (low < -_FAR) | (high > _FAR)
    if isinstance(space, Finite):
        # As in `Coordinates`, a part's range is meant however wide it is, and each number is the middle of a cell.
        low, high, is_open = low - 0.5, high + 0.5, np.zeros_like(is_open)
    low, high = np.where(is_open, 0.0, low), np.where(is_open, 0.0, high)
    rate = np.divide(1.0, high - low, out=np.zeros(len(low)), where=high - low > np.finfo(float).tiny)
    return Scaler(is_open, (low + high) / 2, rate, np.zeros((3, len(low))), np.array([not (waits and is_open.any())]))


@kernel
def _clipped(value: float) -> float:
    """Clip a value to within `_HUGE` of 0. NaN becomes one of the two ends."""
    return value if abs(value) <= _HUGE else math.copysign(_HUGE, value)


@part
class Scaler(NamedTuple):
    """The `Scaling` of vectors. With z = (observation - centre) * rate in each dimension:

        bounded:  x = 1/2 + clip(z, -1/2, 1/2)       rate = 1 / (high - low)
        open:     x = 1/2 + z / (2 sqrt(1 + z^2))    rate = 1 / (3 standard deviations)

    An open dimension takes its mean and deviation from the first `CALIBRATION_STEPS` or more observations. Until then
    the scaler is not ready, so its learner acts at random and learns nothing.

    Features turn the point into indices that nothing checks, so every observation must give one inside the cube.
    """

    is_open: Scratch
    """Shape (dimensions,), as are `centre` and `rate`: whether a dimension lacks a usable bound."""
    centre: Derived
    rate: Derived
    moments: Summed
    """Shape (3, dimensions): the count, sum and sum of squares of the observations before it was ready."""
    ready: Derived

    def is_ready(self) -> bool:
        return bool(self.ready[0])

    def note(self, observation: Floats) -> None:
        for i in range(0 if self.ready[0] else len(self.centre)):
            value = _clipped(float(observation[i]))
            self.moments[0, i] += 1
            self.moments[1, i] += value
            self.moments[2, i] += value**2

    def fill(self, observation: Floats, point: Floats) -> None:
        for i in range(len(self.centre)):
            z = _clipped((observation[i] - self.centre[i]) * self.rate[i])
            point[i] = 0.5 + (0.5 * z / math.sqrt(1 + z * z) if self.is_open[i] else min(0.5, max(-0.5, z)))

    def settle(self) -> None:
        """After a round: if enough observations have been seen, fix the open dimensions' scales for good."""
        if not self.ready[0] and (count := self.moments[0, 0]) >= CALIBRATION_STEPS:
            mean = self.moments[1] / count
            deviation = np.sqrt(np.maximum(0, self.moments[2] / count - mean**2))
            deviation = np.where(deviation > 1e-6 * np.abs(mean), deviation, np.maximum(1, np.abs(mean)))
            self.centre[self.is_open] = mean[self.is_open]
            self.rate[self.is_open] = 1 / (_DEVIATIONS * deviation[self.is_open])
            self.ready[0] = True

    def span(self) -> tuple[Floats, Floats]:
        """Return the bounds or, for an open dimension, three standard deviations on either side of the mean."""
        reach = np.where(self.is_open, 1.0, 0.5) / np.where(self.rate > 0, self.rate, 1.0)
        return self.centre - reach, self.centre + reach


@part
class Coordinates(NamedTuple):
    """The `Scaling` of an index, which it splits into its parts: x = (position in the part + 1/2) / size."""

    sizes: Scratch
    """Shape (dimensions,): the number of values in each part."""

    def is_ready(self) -> bool:
        return True

    def note(self, observation: int) -> None:
        pass

    def fill(self, observation: int, point: Floats) -> None:
        for i in range(len(self.sizes) - 1, -1, -1):
            point[i] = (observation % self.sizes[i] + 0.5) / self.sizes[i]
            observation //= self.sizes[i]

    def span(self) -> tuple[Floats, Floats]:
        return np.full(len(self.sizes), -0.5), self.sizes - 0.5
