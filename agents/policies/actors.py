"""The compiled forms of policies: the parts behind the `Actor` and `Chooser` protocols."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bellmesh.agents.contract import Advice, Choice, Chooser, Filter, Legal, ValueFunction
from bellmesh.agents.parts.selection import any_legal, best_action
from bellmesh.agents.state import Scratch, part
from bellmesh.core.arrays import Flags, Floats, signed
from bellmesh.core.jit.intrinsics import call_python, keep_alive, read, write
from bellmesh.core.spaces import Encoded, Space
from bellmesh.core.streams import Stream


@part
class Memoryless(NamedTuple):
    """An actor that chooses on the observation alone."""

    chooser: Chooser

    def play(self, lane: int, observation: Encoded, step: int, last: Encoded, legal: Legal, rng: Stream) -> Choice:
        return self.chooser.choose(observation, step, legal, rng)


@part
class Filtering(NamedTuple):
    """An actor that chooses on what a filter makes of the episode so far."""

    chooser: Chooser
    filter: Filter

    def play(self, lane: int, observation: Encoded, step: int, last: Encoded, legal: Legal, rng: Stream) -> Choice:
        if step == 0:
            self.filter.start(lane, observation)
        else:
            self.filter.advance(lane, lane, last, observation)
        return self.chooser.choose(read(self.filter.views, lane), step, legal, rng)


@part
class AtRandom(NamedTuple):
    """Takes any legal action with equal probability."""

    unused: int = 0

    def choose(self, view: Encoded, step: int, legal: Legal, rng: Stream) -> tuple[int, float]:
        return any_legal(legal, rng)


@part
class Actuator(NamedTuple):
    """Turns numbers from -1 to 1 into a continuous action. An open dimension is left as it is."""

    centre: Scratch
    reach: Scratch
    limit: Scratch
    action: Scratch

    @classmethod
    def of(cls, actions: Space) -> Actuator:
        low, high = actions.bounds()
        is_bounded = np.isfinite(low) & np.isfinite(high)
        low, high = np.where(is_bounded, low, -1.0), np.where(is_bounded, high, 1.0)
        return cls(
            (low + high) / 2,
            np.maximum((high - low) / 2, 1e-300),
            np.where(is_bounded, 1.0, np.inf),
            np.zeros((1, len(low))),
        )

    def put(self, i: int, number: float) -> None:
        """Set dimension i of `action`."""
        self.action[0, i] = self.centre[i] + self.reach[i] * self.clipped(i, number)

    def clipped(self, i: int, number: float) -> float:
        return float(min(self.limit[i], max(-self.limit[i], number)))

    def number(self, i: int, action: Floats) -> float:
        """The inverse of `put`."""
        return float((action[i] - self.centre[i]) / self.reach[i])

    def pick(self, outputs: Floats, legal: Legal) -> Choice:
        """The action for a row of outputs."""
        for i in range(len(outputs)):
            self.put(i, outputs[i])
        return read(self.action, 0), 1.0


@part
class Argmax(NamedTuple):
    """Turns a row of outputs into a discrete action: the legal one with the highest."""

    unused: int = 0

    def pick(self, outputs: Floats, legal: Legal) -> Choice:
        return best_action(outputs, legal), 1.0


def picker_for(actions: Space) -> Argmax | Actuator:
    """What turns a function's outputs into one of these actions."""
    return Actuator.of(actions) if actions.is_continuous else Argmax()


@part
class ByFunction(NamedTuple):
    """Chooses by a function's outputs."""

    function: ValueFunction
    picker: Argmax | Actuator

    def choose(self, view: Encoded, step: int, legal: Legal, rng: Stream) -> Choice:
        return self.picker.pick(self.function.values[self.function.locate(0, view)], legal)


@part
class PythonChooser(NamedTuple):
    """Acts by calling Python, which reads `state`, `step` and `legal` and writes `action`."""

    function: int
    state: Scratch
    step: Scratch
    legal: Scratch
    action: Scratch

    @classmethod
    def of(
        cls, ask: Callable[[Encoded, int], Advice], observations: Space, actions: Space, legal: Flags | None = None
    ) -> PythonChooser:
        """`ask(observation, step)` gives the advice that an action is drawn from. It may read the flags `legal`."""
        state, step, action = observations.array(1), np.zeros(1, np.int64), actions.array(1)

        def call(draw: int) -> None:
            answer = ask(state[0], int(step[0]))
            if isinstance(answer, dict):
                left = draw / 2**32
                drawn = (one for one, chance in answer.items() if (left := left - chance) < 0)
                action[0] = next(drawn, next(reversed(answer)))
            else:
                action[0] = answer

        return cls(
            id(call), state[:], step[:], np.zeros(0, bool) if legal is None else legal[:], keep_alive(call, action)
        )

    def choose(self, view: Encoded, step: int, legal: Legal, rng: Stream) -> Choice:
        write(self.state, 0, view)
        self.step[0] = step
        for action in range(len(self.legal)):
            self.legal[action] = legal[action]
        call_python(self.function, signed(rng.halves()[0]))
        return read(self.action, 0), 1.0
