"""Refusing a reward or cost that is too large, in the same words wherever it comes from."""

import math

import numpy as np

from bellmesh.core.arrays import Array
from bellmesh.core.objective import MAX_REWARD


def first_unsound(amounts: Array, least: float = -MAX_REWARD) -> int | None:
    """The index of the first amount that is not a number from `least` to `MAX_REWARD`, if there is one."""
    if not amounts.size or (float(amounts.min()) >= least and float(amounts.max()) <= MAX_REWARD):
        return None
    wide = amounts.astype(np.float64, copy=False)
    return int(np.argmin((wide >= least) & (wide <= MAX_REWARD)))


def why_unsound(amount: float) -> str:
    """What is wrong with an amount that `first_unsound` found, as the end of a sentence about it."""
    if not math.isfinite(amount):
        return "is not a finite number"
    if abs(amount) > MAX_REWARD:
        return f"is larger in size than the limit of {MAX_REWARD:g}"
    return "is negative"
