"""Choosing an action from a row of values.

Every rule has `choose(state, values, legal, rng)`, `expected(state, values, legal)`, which is the mean value
of its choice, and `observe(transition)`.
"""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from ...core.arrays import Floats, signed, unsigned
from ...core.kernels import kernel
from ...core.options import in_range
from ...core.streams import Stream
from ..learner import Task, Transition
from ..state import Scratch, Summed, part
from .table import Stepping, Table

_DECAY_VISITS = 100.0
_RELATIVE_TEMPERATURE = 0.5


@dataclass(frozen=True)
class Exploring:
    """The options that set how a learner explores."""

    explore: Literal["epsilon-greedy", "softmax"] | None = None
    epsilon: float | None = None
    """The probability of a random action. If given, it is constant unless `decay` is given too."""
    temperature: float | None = None
    """Of the softmax, likewise. By default half the spread of the state's values, so that units do not matter."""
    decay: float | None = None
    """After n visits to a state, epsilon and temperature are divided by sqrt(1 + n / decay). 0 turns this off."""
    optimism: float = 0.0
    """The value that every action starts with."""
    curiosity: Literal["count", "error"] | None = None
    curiosity_weight: float = 1.0
    memory: float | None = None
    """Rest on about this many recent visits, for a world that changes. Exploration then stops decaying."""

    def greedy_unless_stated(self) -> "Exploring":
        """For a learner that explores through its own optimism."""
        return dataclasses.replace(self, epsilon=self.epsilon or 0.0)

    def rule(self, task: Task, on_policy: bool = False, default: str = "epsilon-greedy", usual: float = 0.3) -> Any:
        """Exploration decays by default where it would otherwise bias the values or, online, cost reward."""
        states, actions = task.shape
        is_softmax = (self.explore or ("softmax" if self.temperature is not None else default)) == "softmax"
        is_stated = self.epsilon is not None or self.temperature is not None or self.memory is not None
        decay = (
            _DECAY_VISITS * ((on_policy or task.mode == "online") and not is_stated)
            if self.decay is None
            else self.decay
        )
        epsilon = (0.0 if self.temperature is not None else usual) if self.epsilon is None else self.epsilon
        in_range("epsilon", epsilon, 0, 1)
        in_range("decay", decay, 0)
        schedule: Any = _Decaying(np.zeros(states), 1 / decay) if decay else _Constant(1.0)
        rule: Any = EpsilonGreedy(schedule, float(epsilon))
        if is_softmax:
            in_range("temperature", self.temperature or 0, 0)
            scale = (0.0, _RELATIVE_TEMPERATURE) if self.temperature is None else (float(self.temperature), 0.0)
            rule = Softmax(schedule, np.zeros(actions), float(epsilon), *scale)
        if self.curiosity is None:
            return rule
        in_range("curiosity_weight", self.curiosity_weight, 0)
        discount = min(task.objective.discount, 0.99)
        novelty = Table.of(task, Stepping(memory=10), task.shape, 1.0)
        seen = np.zeros((states, actions, 3))
        return Curious(
            rule, novelty, seen, np.zeros(actions), self.curiosity_weight, discount, self.curiosity == "error"
        )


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


@part
class _Constant(NamedTuple):
    share: float

    def at(self, state: int) -> float:
        return self.share

    def observe(self, step: Transition) -> None:
        pass


@part
class _Decaying(NamedTuple):
    visits: Summed
    rate: float

    def at(self, state: int) -> float:
        return 1 / math.sqrt(1 + self.rate * self.visits[state])

    def observe(self, step: Transition) -> None:
        self.visits[step.state] += 1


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


@part
class Softmax(NamedTuple):
    """Odds of exp(value / temperature), mixed with a share epsilon of uniform choice."""

    schedule: Any
    weight: Scratch
    epsilon: float
    temperature: float
    relative: float
    """Added to the temperature, as a multiple of the spread of the values."""

    def weigh(self, state: int, values: Floats, legal: Any) -> tuple[float, float, float]:
        """Returns `scale`, `floor` and `total`: a legal action has the odds `scale * weight + floor` in `total`."""
        share, best, worst, options = self.schedule.at(state), best_value(values, legal), np.inf, 0
        for action in range(len(legal)):
            value = values[action] if legal[action] else np.inf
            worst = value if value < worst else worst
            options += legal[action]
        coldness, total = 1 / (share * (self.temperature + self.relative * (best - worst)) + 1e-300), 0.0
        for action in range(len(legal)):
            weight = _decay(coldness * (best - values[action])) if legal[action] else 0.0
            self.weight[action] = weight
            total += weight
        return 1 - self.epsilon * share, self.epsilon * share * total * (1 / options), total

    def choose(self, state: int, values: Floats, legal: Any, rng: Stream) -> tuple[int, float]:
        draw = (rng.halves()[0] + 0.5) * 2.0**-32
        scale, floor, total = self.weigh(state, values, legal)
        odds, chosen = 0.0, 0
        for action in range(len(legal) - 1):
            odds += scale * self.weight[action] + floor * legal[action]
            chosen += odds <= draw * total
        return chosen, (scale * self.weight[chosen] + floor) / total

    def expected(self, state: int, values: Floats, legal: Any) -> float:
        scale, floor, total = self.weigh(state, values, legal)
        mean = 0.0
        for action in range(len(legal)):
            mean += (scale * self.weight[action] + floor) * values[action] if legal[action] else 0.0
        return mean / total

    def observe(self, step: Transition) -> None:
        self.schedule.observe(step)


_DECAYS = np.append(np.exp(-(np.arange(1023) + 0.5) / 48), 0.0)


@kernel
def _decay(x: float) -> float:
    """exp(-x) for x of 0 or more, from a table, to within 1e-4 of itself. Past 21 it is 0."""
    scaled = 48 * x if 48 * x < 1023.0 else 1023.0
    step = signed(scaled)
    return float(_DECAYS[unsigned(step)] * ((1 + 0.5 / 48) - (scaled - step) * (1 / 48)))


_VISITS, _REWARDS, _CODES = range(3)


@part
class Curious(NamedTuple):
    """Adds to another rule's values the novelty that lies ahead, which is learned apart so that they stay true.

    A step's novelty is 1 / sqrt(visits) or, with `by_error`, the error of predicting its reward and next state
    from their means so far. That error fades where the world is predictable, and only there.
    """

    inner: Any
    novelty: Table
    seen: Summed
    row: Scratch
    weight: float
    discount: float
    by_error: bool

    def choose(self, state: int, values: Floats, legal: Any, rng: Stream) -> tuple[int, float]:
        for action in range(len(legal)):
            self.row[action] = values[action] + self.weight * self.novelty.values[state, action]
        return self.inner.choose(state, self.row, legal, rng)  # type: ignore[no-any-return]

    def expected(self, state: int, values: Floats, legal: Any) -> float:
        return self.inner.expected(state, values, legal)  # type: ignore[no-any-return]

    def observe(self, step: Transition) -> None:
        self.inner.observe(step)
        seen = self.seen[step.state, step.action]
        visits = max(1.0, seen[_VISITS])
        # The next state is predicted through a fixed random number for each, as in random network distillation.
        code = 0.0 if step.terminated else math.sin(12.9898 * (step.next_state + 1))
        miss = abs(code - seen[_CODES] / visits)
        miss += abs(step.reward - seen[_REWARDS] / visits) / (abs(step.reward) + 1e-12)
        error = min(1.0, miss) if seen[_VISITS] else 1.0
        seen[_VISITS] += 1
        seen[_REWARDS] += step.reward
        seen[_CODES] += code
        bonus = error if self.by_error else 1 / math.sqrt(seen[_VISITS])
        ahead = 0.0 if step.terminated else best_value(self.novelty.values[step.next_state], step.next_legal)
        self.novelty.update(step.state, step.action, (1 - self.discount) * bonus + self.discount * ahead)
