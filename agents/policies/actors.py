"""Fixed policies in the form that compiled code follows.

A *chooser* has `choose(view, step, legal, rng)`. A `Player` gives it the observation, or what a filter makes of
the episode so far.
"""

from typing import Any, NamedTuple

import numpy as np

from bellmesh.agents.parts.exploration import any_legal, best_action
from bellmesh.agents.state import Scratch, part
from bellmesh.core.arrays import signed
from bellmesh.core.jit.intrinsics import call_python, keep_alive, read, write
from bellmesh.core.spaces import Box, Space
from bellmesh.core.streams import Stream


@part
class Player(NamedTuple):
    chooser: Any

    def play(self, lane: int, observation: Any, step: int, last: Any, legal: Any, rng: Stream) -> Any:
        """`step` counts the episode's actions so far, and `last` is the latest one."""
        return self.chooser.choose(observation, step, legal, rng)


@part
class FilteringPlayer(NamedTuple):
    chooser: Any
    filter: Any

    def play(self, lane: int, observation: Any, step: int, last: Any, legal: Any, rng: Stream) -> Any:
        if step == 0:
            self.filter.start(lane, observation)
        else:
            self.filter.advance(lane, lane, last, observation)
        return self.chooser.choose(read(self.filter.views, lane), step, legal, rng)


@part
class AtRandom(NamedTuple):
    unused: int = 0

    def choose(self, view: Any, step: int, legal: Any, rng: Stream) -> tuple[int, float]:
        return any_legal(legal, rng)


@part
class Greedy(NamedTuple):
    """Takes the legal action with the highest output."""

    function: Any

    def choose(self, view: Any, step: int, legal: Any, rng: Stream) -> tuple[int, float]:
        return best_action(self.function.values[self.function.locate(0, view)], legal), 1.0


@part
class Actuator(NamedTuple):
    """Turns numbers from -1 to 1 into a continuous action. An open dimension is left as it is."""

    centre: Scratch
    reach: Scratch
    limit: Scratch
    action: Scratch

    @classmethod
    def of(cls, actions: Box) -> "Actuator":
        is_bounded = np.isfinite(actions.low) & np.isfinite(actions.high)
        low, high = np.where(is_bounded, actions.low, -1.0), np.where(is_bounded, actions.high, 1.0)
        return cls(
            (low + high) / 2,
            np.maximum((high - low) / 2, 1e-300),
            np.where(is_bounded, 1.0, np.inf),
            np.zeros((1, len(low))),
        )

    def put(self, i: int, number: float) -> None:
        self.action[0, i] = self.centre[i] + self.reach[i] * self.clipped(i, number)

    def clipped(self, i: int, number: float) -> float:
        return float(min(self.limit[i], max(-self.limit[i], number)))

    def number(self, i: int, action: Any) -> float:
        return float((action[i] - self.centre[i]) / self.reach[i])

    def pick(self, outputs: Any, legal: Any) -> tuple[Any, float]:
        for i in range(len(outputs)):
            self.put(i, outputs[i])
        return read(self.action, 0), 1.0


@part
class Steering(NamedTuple):
    """Takes the outputs as a continuous action."""

    function: Any
    actuator: Actuator

    def choose(self, view: Any, step: int, legal: Any, rng: Stream) -> Any:
        return self.actuator.pick(self.function.values[self.function.locate(0, view)], legal)


@part
class Asker(NamedTuple):
    """Acts by calling Python, which reads `state` and `step` and writes `action`."""

    function: int
    state: Scratch
    step: Scratch
    action: Scratch

    @classmethod
    def of(cls, ask: Any, observations: Space, actions: Space) -> "Asker":
        """`ask(observation, step)` gives a vector, or a dict from the indices of actions to probabilities."""
        state, step, action = observations.array(1), np.zeros(1, np.int64), actions.array(1)

        def call(draw: int) -> None:
            answer = ask(state[0], int(step[0]))
            if not isinstance(actions, Box):
                left = draw / 2**32
                answer = next(
                    (one for one, chance in answer.items() if (left := left - chance) < 0), next(reversed(answer))
                )
            action[0] = answer

        return cls(id(call), state[:], step[:], keep_alive(call, action))

    def choose(self, view: Any, step: int, legal: Any, rng: Stream) -> tuple[Any, float]:
        write(self.state, 0, view)
        self.step[0] = step
        call_python(self.function, signed(rng.halves()[0]))
        return read(self.action, 0), 1.0
