"""Choosing an action from a row of values.

Every rule has `choose(state, values, legal, rng)`, `expected(state, values, legal)`, which is the mean value
of its choice, and `observe(transition)`.
"""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from bellmesh.agents.contract.learner import Task, Transition
from bellmesh.agents.functions.features import TABLE, FeatureOptions
from bellmesh.agents.state import Averaged, Scratch, Summed, explores, part
from bellmesh.core.arrays import Floats, signed, unsigned
from bellmesh.core.jit.kernels import kernel
from bellmesh.core.objective import MAX_REWARD
from bellmesh.core.options import in_range
from bellmesh.core.streams import Stream

_DECAY_VISITS = 100.0
_DECAY_STEPS = 1000.0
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
    """After n visits to a state, epsilon and temperature are divided by sqrt(1 + n / decay). 0 turns this off.
    With features, n counts all steps.
    """
    optimism: float = 0.0
    """The value that every action starts with."""
    curiosity: Literal["count", "error"] | None = None
    curiosity_weight: float = 1.0
    memory: float | None = None
    """Rest on about this many recent visits, for a world that changes. Exploration then stops decaying."""

    def greedy_unless_stated(self) -> "Exploring":
        """For a learner that explores through its own optimism."""
        return dataclasses.replace(self, epsilon=self.epsilon or 0.0)

    def rule(
        self,
        task: Task,
        on_policy: bool = False,
        default: str = "epsilon-greedy",
        usual: float = 0.3,
        feature_options: FeatureOptions = TABLE,
    ) -> Any:
        """Exploration decays by default where it would otherwise bias the values or, online, cost reward."""
        actions, is_table = task.choices, feature_options.kind(task.observations) == "table"
        is_softmax = (self.explore or ("softmax" if self.temperature is not None else default)) == "softmax"
        is_stated = self.epsilon is not None or self.temperature is not None or self.memory is not None
        decays = (on_policy or task.mode == "online" or not is_table) and not is_stated
        decay = (_DECAY_VISITS if is_table else _DECAY_STEPS) * decays if self.decay is None else self.decay
        epsilon = (0.0 if self.temperature is not None else usual) if self.epsilon is None else self.epsilon
        in_range("epsilon", epsilon, 0, 1)
        in_range("decay", decay, 0)
        in_range("optimism", self.optimism, -MAX_REWARD, MAX_REWARD)
        schedule: Any = _Constant(1.0)
        if decay and is_table:
            schedule = _Decaying(np.zeros(task.shape[0]), np.ones(task.shape[0]), 1 / decay)
        elif decay:
            schedule = _Ageing(np.zeros(1), 1 / decay)
        rule: Any = EpsilonGreedy(schedule, float(epsilon))
        if is_softmax:
            in_range("temperature", self.temperature or 0, 0, MAX_REWARD)
            scale = (0.0, _RELATIVE_TEMPERATURE) if self.temperature is None else (float(self.temperature), 0.0)
            rule = Softmax(schedule, np.zeros(actions), float(epsilon), *scale)
        if self.curiosity is None:
            return rule
        in_range("curiosity_weight", self.curiosity_weight, 0, MAX_REWARD)
        from bellmesh.agents.parts.curiosity import Curiosity

        return Curiosity.of(task, feature_options, rule, self.curiosity_weight, self.curiosity == "error")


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
class _Ageing(NamedTuple):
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
