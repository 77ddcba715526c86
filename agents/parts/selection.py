"""Picking among legal actions: the best, or any."""

import numpy as np

from bellmesh.agents.contract import Legal
from bellmesh.core.arrays import Floats
from bellmesh.core.jit.kernels import kernel
from bellmesh.core.streams import Stream


# Folders of format 1 hold a digest of this function's bytecode, so its body, local names and docstring must not change.
@kernel
def best_value(values: Floats, legal: Legal) -> float:
    """The highest value of a legal action."""
    best = -np.inf
    for action in range(len(legal)):
        value = values[action] if legal[action] else -np.inf
        best = value if value > best else best
    return best


@kernel
def best_action(values: Floats, legal: Legal) -> int:
    """Return the legal action with the highest value, or the first of several that tie.

    `values` has shape (actions,), such as a row of a table. `legal` has a flag for each action, as `act` is given it.
    """
    best, chosen, searching = best_value(values, legal), 0, True
    for action in range(len(legal) - 1):
        searching &= not (legal[action] & (values[action] >= best))
        chosen += searching
    return chosen


@kernel
def any_legal(legal: Legal, rng: Stream) -> tuple[int, float]:
    """Draw one of the legal actions uniformly, and return it with its probability."""
    options = 0
    for action in range(len(legal)):
        options += legal[action]
    rank, chosen = rng.below(options), 0
    for action in range(len(legal) - 1):
        rank -= legal[action]
        chosen += rank >= 0
    return chosen, 1 / options
