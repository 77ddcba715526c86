"""Epsilon-greedy and softmax `Explorer`s, and the schedules by which they decay."""

import math
from typing import Any, NamedTuple

import numpy as np

from bellmesh.agents.contract import Transition
from bellmesh.agents.parts.selection import best_value
from bellmesh.agents.state import Averaged, Scratch, Summed, explores, part
from bellmesh.core.arrays import Floats, signed, unsigned
from bellmesh.core.jit.kernels import kernel
from bellmesh.core.streams import Stream


@part
class ConstantSchedule(NamedTuple):
    share: float

    def at(self, state: int) -> float:
        return self.share

    def observe(self, step: Transition) -> None:
        pass


@part
class StateSchedule(NamedTuple):
    """Each state's share is worked out as it is left, so that choosing an action need not wait for it."""

    visits: Summed
    share: Averaged
    rate: float

    def at(self, state: int) -> float:
        return float(self.share[state])

    def observe(self, step: Transition) -> None:
        visits = self.visits[step.state] + 1
        self.visits[step.state] = visits
        self.share[step.state] = np.float32(1) / np.sqrt(np.float32(1 + self.rate * visits))


@part
class StepSchedule(NamedTuple):
    steps: Summed
    rate: float

    def at(self, state: Any) -> float:
        return 1 / math.sqrt(1 + self.rate * self.steps[0])

    def observe(self, step: Transition) -> None:
        self.steps[0] += 1


@explores
@part
class EpsilonGreedy(NamedTuple):
    """With probability epsilon any legal action, and otherwise any of the best, with no branch to mispredict."""

    schedule: Any
    epsilon: float

    def choose(self, state: int, values: Floats, legal: Any, rng: Stream) -> tuple[int, float]:
        pick, coin = rng.halves()
        epsilon, best = self.epsilon * self.schedule.at(state), best_value(values, legal)
        enough = -np.inf if coin < epsilon * 2.0**32 else best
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
        return chosen, epsilon / options + (1 - epsilon) * (values[chosen] >= best) / ties

    def expected(self, state: int, values: Floats, legal: Any) -> float:
        epsilon, total, options = self.epsilon * self.schedule.at(state), 0.0, 0
        for action in range(len(legal)):
            total += values[action] if legal[action] else 0.0
            options += legal[action]
        return float(epsilon * total / options + (1 - epsilon) * best_value(values, legal))

    def observe(self, step: Transition) -> None:
        self.schedule.observe(step)


@explores
@part
class Softmax(NamedTuple):
    """Odds of exp(value / temperature), mixed with a share epsilon of uniform choice."""

    schedule: Any
    running: Scratch
    epsilon: float
    temperature: float
    relative: float
    """Added to the temperature, as a multiple of the spread of the values."""

    def coldness(self, state: int, values: Floats, legal: Any) -> float:
        worst = np.inf
        for action in range(len(legal)):
            value = values[action] if legal[action] else np.inf
            worst = value if value < worst else worst
        spread = best_value(values, legal) - worst
        return float(_PER_UNIT / (self.schedule.at(state) * (self.temperature + self.relative * spread) + 1e-290))

    def choose(self, state: int, values: Floats, legal: Any, rng: Stream) -> tuple[int, float]:
        pick, coin = rng.halves()
        best, total, chosen = best_value(values, legal), 0.0, 0
        # With no coldness, every legal action has the same odds.
        coldness = self.coldness(state, values, legal) * (coin >= self.epsilon * 2.0**32 * self.schedule.at(state))
        for action in range(len(legal)):
            total += _decay(coldness * (best - values[action])) if legal[action] else 0.0
            self.running[action] = total
        for action in range(len(legal) - 1):
            chosen += self.running[action] <= pick * 2.0**-32 * total
        return chosen, self.mean(state, values, legal, chosen)

    def expected(self, state: int, values: Floats, legal: Any) -> float:
        return self.mean(state, values, legal, -1)

    def mean(self, state: int, values: Floats, legal: Any, only: int) -> float:
        """The mean value of the action chosen or, for `only` of 0 or more, the probability of that action."""
        best, coldness = best_value(values, legal), self.coldness(state, values, legal)
        weighted = total = plain = options = 0.0
        for action in range(len(legal)):
            if legal[action]:
                weight = _decay(coldness * (best - values[action]))
                worth = values[action] if only < 0 else 1.0 * (action == only)
                weighted, total, plain, options = weighted + weight * worth, total + weight, plain + worth, options + 1
        epsilon = self.epsilon * self.schedule.at(state)
        return float((1 - epsilon) * weighted / total + epsilon * plain / options)

    def observe(self, step: Transition) -> None:
        self.schedule.observe(step)


_PIECES, _PER_UNIT = 1023, 48
_MIDDLES = np.arange(_PIECES + 1) + 0.5
_SLOPES = np.exp(-_MIDDLES / _PER_UNIT) / _PER_UNIT * (_MIDDLES < _PIECES)
_INTERCEPTS = _SLOPES * (_PER_UNIT + _MIDDLES)


@kernel
def _decay(x: float) -> float:
    """exp(-x / _PER_UNIT) for x of 0 or more, from a table of tangents, to within 1e-4 of itself or 1e-9."""
    x = x if x < _PIECES else _PIECES
    piece = unsigned(signed(x))
    return float(_INTERCEPTS[piece] - _SLOPES[piece] * x)
