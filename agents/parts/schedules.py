"""The schedules by which exploration decays."""

import math
from typing import Any, NamedTuple, Protocol

import numpy as np

from bellmesh.agents.contract import Transition
from bellmesh.agents.state import Averaged, Summed, part
from bellmesh.core.spaces import Encoded


class Schedule(Protocol):
    """A factor between 0 and 1 that multiplies an explorer's epsilon and temperature."""

    def at(self, state: Any) -> float:
        """Return the factor in a state."""

    def observe(self, step: Transition) -> None:
        """Count a step."""


@part
class ConstantSchedule(NamedTuple):
    """A `Schedule` that does not decay."""

    factor: float

    def at(self, state: Encoded) -> float:
        return self.factor

    def observe(self, step: Transition) -> None:
        pass


@part
class StateSchedule(NamedTuple):
    """A `Schedule` of 1 / sqrt(1 + rate * n), where n counts the visits to the state."""

    visits: Summed
    """Shape (states,): n."""
    share: Averaged
    """Shape (states,): the factor. It is computed as a state is left, so that choosing an action need not wait for it.
    """
    rate: float

    def at(self, state: int) -> float:
        return float(self.share[state])

    def observe(self, step: Transition) -> None:
        visits = self.visits[step.state] + 1
        self.visits[step.state] = visits
        self.share[step.state] = np.float32(1) / np.sqrt(np.float32(1 + self.rate * visits))


@part
class StepSchedule(NamedTuple):
    """A `Schedule` of 1 / sqrt(1 + rate * t), where t counts all steps. It serves where states cannot be counted."""

    steps: Summed
    """Shape (1,): t."""
    rate: float

    def at(self, state: Encoded) -> float:
        return 1 / math.sqrt(1 + self.rate * self.steps[0])

    def observe(self, step: Transition) -> None:
        self.steps[0] += 1
