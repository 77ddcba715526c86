"""Choosing an action from a row of values."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...core.arrays import Floats
from ...core.kernels import kernel
from ...core.options import in_range
from ...core.streams import Stream
from ..learner import Task
from ..state import part


@kernel
def best_value(values: Floats, legal: Any) -> float:
    """The highest value of a legal action."""
    best = -np.inf
    for action in range(len(legal)):
        value = values[action] if legal[action] else -np.inf
        best = value if value > best else best
    return best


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


@dataclass(frozen=True)
class Exploring:
    """The options that set how a learner explores."""

    epsilon: float = 0.3
    """The probability of a random action."""

    def rule(self, task: Task) -> "EpsilonGreedy":
        in_range("epsilon", self.epsilon, 0, 1)
        return EpsilonGreedy(self.epsilon)


@part
class EpsilonGreedy(NamedTuple):
    """With probability epsilon any legal action, and otherwise any of the best, with no branch to mispredict."""

    epsilon: float

    def choose(self, values: Floats, legal: Any, rng: Stream) -> tuple[int, float]:
        pick, coin = rng.halves()
        best = best_value(values, legal)
        enough = -np.inf if coin < self.epsilon * 2.0**32 else best
        candidates = options = ties = 0
        for action in range(len(legal)):
            candidates += legal[action] & (values[action] >= enough)
            ties += legal[action] & (values[action] >= best)
            options += legal[action]
        rank = (pick * candidates) >> 32
        chosen = 0
        for action in range(len(legal) - 1):
            rank -= legal[action] & (values[action] >= enough)
            chosen += rank >= 0
        return chosen, self.epsilon / options + (1 - self.epsilon) * (values[chosen] >= best) / ties
