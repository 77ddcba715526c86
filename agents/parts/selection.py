"""Picking among legal actions: the best, or any."""

from typing import Any

import numpy as np

from bellmesh.core.arrays import Floats
from bellmesh.core.jit.kernels import kernel
from bellmesh.core.streams import Stream


@kernel
def best_value(values: Floats, legal: Any) -> float:
    """The highest value of a legal action."""
    best = -np.inf
    for action in range(len(legal)):
        value = values[action] if legal[action] else -np.inf
        best = value if value > best else best
    return best


@kernel
def best_action(values: Floats, legal: Any) -> int:
    """The first of the best legal actions."""
    best, chosen, searching = best_value(values, legal), 0, True
    for action in range(len(legal) - 1):
        searching &= not (legal[action] & (values[action] >= best))
        chosen += searching
    return chosen


@kernel
def any_legal(legal: Any, rng: Stream) -> tuple[int, float]:
    """A legal action at random, and its probability."""
    options = 0
    for action in range(len(legal)):
        options += legal[action]
    rank, chosen = rng.below(options), 0
    for action in range(len(legal) - 1):
        rank -= legal[action]
        chosen += rank >= 0
    return chosen, 1 / options
