"""The epsilon-greedy and softmax `Explorer`s. Both choose by `values` of shape (actions,)."""

from typing import NamedTuple

import numpy as np

from bellmesh.agents.contract import Legal, Transition
from bellmesh.agents.parts.schedules import Schedule
from bellmesh.agents.parts.selection import best_value
from bellmesh.agents.state import Scratch, explores, part
from bellmesh.core.arrays import Floats, signed, unsigned
from bellmesh.core.jit.kernels import kernel
from bellmesh.core.spaces import Encoded
from bellmesh.core.streams import Stream


@explores
@part
class EpsilonGreedy(NamedTuple):
    """Takes a uniformly random legal action with probability epsilon * f, and otherwise one of the best:

        p(a) = epsilon f / (legal actions) + (1 - epsilon f) * [a is a best action] / (best actions)

    Here f is the schedule's factor in the state.
    """

    schedule: Schedule
    epsilon: float

    def choose(self, state: Encoded, values: Floats, legal: Legal, rng: Stream) -> tuple[int, float]:
        """Draw an action and return it with p(a). Counting replaces branching, which the processor would mispredict."""
        pick, coin = rng.halves()
        epsilon, best = self.epsilon * self.schedule.at(state), best_value(values, legal)
        threshold = -np.inf if coin < epsilon * 2.0**32 else best
        candidates = options = ties = 0
        for action in range(len(legal)):
            candidates += legal[action] & (values[action] >= threshold)
            ties += legal[action] & (values[action] >= best)
            options += legal[action]
        rank = (pick * candidates) >> 32
        chosen = 0
        for action in range(len(legal) - 1):
            rank -= legal[action] & (values[action] >= threshold)
            chosen += rank >= 0
        return chosen, epsilon / options + (1 - epsilon) * (values[chosen] >= best) / ties

    def expected(self, state: Encoded, values: Floats, legal: Legal) -> float:
        """Return the sum of p(a) * values[a]."""
        epsilon, total, options = self.epsilon * self.schedule.at(state), 0.0, 0
        for action in range(len(legal)):
            total += values[action] if legal[action] else 0.0
            options += legal[action]
        return float(epsilon * total / options + (1 - epsilon) * best_value(values, legal))

    def observe(self, step: Transition) -> None:
        """Advance the schedule by a step."""
        self.schedule.observe(step)


@explores
@part
class Softmax(NamedTuple):
    """Boltzmann exploration over the legal actions, mixed with a uniform choice:

        p(a) = (1 - epsilon f) * softmax(values / T)[a] + epsilon f / (legal actions)
        T = f * (temperature + relative * (highest value - lowest value))

    Here f is the schedule's factor in the state.
    """

    schedule: Schedule
    cumulative: Scratch
    """Shape (actions,): working space for the cumulative weights."""
    epsilon: float
    temperature: float
    relative: float
    """The part of the temperature that is a multiple of the values' range, and so does not depend on their units."""

    def inverse_temperature(self, state: Encoded, values: Floats, legal: Legal) -> float:
        """Return 1 / T, times `_PER_UNIT` as `_exp_minus` needs. It is finite even where T is 0."""
        worst = np.inf
        for action in range(len(legal)):
            value = values[action] if legal[action] else np.inf
            worst = value if value < worst else worst
        spread = best_value(values, legal) - worst
        return float(_PER_UNIT / (self.schedule.at(state) * (self.temperature + self.relative * spread) + 1e-290))

    def choose(self, state: Encoded, values: Floats, legal: Legal, rng: Stream) -> tuple[int, float]:
        """Draw an action and return it with p(a)."""
        pick, coin = rng.halves()
        best, total, chosen = best_value(values, legal), 0.0, 0
        # At an inverse temperature of 0, every legal action has the same odds.
        follows_values = coin >= self.epsilon * 2.0**32 * self.schedule.at(state)
        beta = self.inverse_temperature(state, values, legal) * follows_values
        for action in range(len(legal)):
            total += _exp_minus(beta * (best - values[action])) if legal[action] else 0.0
            self.cumulative[action] = total
        for action in range(len(legal) - 1):
            chosen += self.cumulative[action] <= pick * 2.0**-32 * total
        return chosen, self.mean(state, values, legal, chosen)

    def expected(self, state: Encoded, values: Floats, legal: Legal) -> float:
        """Return the sum of p(a) * values[a]."""
        return self.mean(state, values, legal, -1)

    def mean(self, state: Encoded, values: Floats, legal: Legal, only: int) -> float:
        """Return p(only) or, if `only` is -1, the sum of p(a) * values[a]."""
        best, beta = best_value(values, legal), self.inverse_temperature(state, values, legal)
        weighted = total = unweighted = options = 0.0
        for action in range(len(legal)):
            if legal[action]:
                weight = _exp_minus(beta * (best - values[action]))
                term = values[action] if only < 0 else 1.0 * (action == only)
                weighted, total = weighted + weight * term, total + weight
                unweighted, options = unweighted + term, options + 1
        epsilon = self.epsilon * self.schedule.at(state)
        return float((1 - epsilon) * weighted / total + epsilon * unweighted / options)

    def observe(self, step: Transition) -> None:
        """Advance the schedule by a step."""
        self.schedule.observe(step)


_PIECES, _PER_UNIT = 1023, 48
_MIDDLES = np.arange(_PIECES + 1) + 0.5
_SLOPES = np.exp(-_MIDDLES / _PER_UNIT) / _PER_UNIT * (_MIDDLES < _PIECES)
_INTERCEPTS = _SLOPES * (_PER_UNIT + _MIDDLES)


@kernel
def _exp_minus(x: float) -> float:
    """Return exp(-x / _PER_UNIT) for x >= 0 from a table of tangents, to a relative 1e-4 or an absolute 1e-9."""
    x = x if x < _PIECES else _PIECES
    piece = unsigned(signed(x))
    return float(_INTERCEPTS[piece] - _SLOPES[piece] * x)
