"""Sines and cosines for kernels. They are good to 1e-14 for angles of a few turns, and have no call and no branch."""

import math

import numpy as np

from bellmesh.core.jit.kernels import kernel

_TERMS = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(10))


@kernel
def wrapped(angle: float) -> float:
    """The same angle, from -pi to pi."""
    return float(angle - 2 * math.pi * np.rint(angle * (0.5 / math.pi)))


@kernel
def sine(angle: float) -> float:
    angle = wrapped(angle)
    return _series(math.copysign(math.pi / 2 - abs(math.pi / 2 - abs(angle)), angle))


@kernel
def cosine(angle: float) -> float:
    return _series(math.pi / 2 - abs(wrapped(angle)))


@kernel(fastmath=True)
def _series(x: float) -> float:
    """Taylor's series for the sine, for x within a quarter turn of 0, grouped so that its parts overlap in time."""
    t, a, b = _TERMS, x * x, x * x * x * x
    low = t[0] + t[1] * a + b * (t[2] + t[3] * a)
    return float(x * (low + b * b * (t[4] + t[5] * a + b * (t[6] + t[7] * a) + b * b * (t[8] + t[9] * a))))
