"""What the parts that learners are composed of offer, so that each update rule is written once."""

from typing import Any, Protocol

from bellmesh.agents.contract.step import Legal, Transition
from bellmesh.core.arrays import Array, Floats
from bellmesh.core.streams import Stream


class ValueFunction(Protocol):
    """A table or a function of features, with a row of outputs for each observation, such as one for each action.

    An update rule asks it to `locate` an observation, reads that row of `values`, and calls `update`.
    """

    @property
    def values(self) -> Floats:
        """By row and output. A function's row holds good until two other observations are located in its lane."""

    def locate(self, lane: int, observation: Any, /) -> int:
        """The row of `values` for an observation. For a table it is the state; a function works the row out."""

    def note(self, step: Transition) -> None:
        """Call this with every step. A function takes the scales of its inputs and outputs from them."""

    def update(self, row: int, column: int, target: float) -> None:
        """Move an output toward `target`, by the step size."""

    def unfamiliarity(self, row: int, column: int) -> float:
        """Count a visit to an output, and return about 1 / sqrt(visits)."""


class Explorer(Protocol):
    """A behaviour policy over a row of action values, such as epsilon-greedy."""

    def choose(self, state: Any, values: Floats, legal: Legal, rng: Stream) -> tuple[int, float]:
        """A legal action, and the probability with which it was chosen."""

    def expected(self, state: Any, values: Floats, legal: Legal) -> float:
        """The mean of `values` under the probabilities of `choose`."""

    def observe(self, step: Transition) -> None:
        """Call this with every step, so that exploration can decay."""


class EligibilityTraces(Protocol):
    """Passes each TD error back to the earlier steps of its episode, fading by lambda times each step's discount."""

    def clear(self, lane: int) -> None:
        """An episode starts."""

    def update(self, values: Any, lane: int, state: Any, column: int, target: float, discount: float, /) -> None:
        """Move an output, and those that led to it, toward `target`. `discount` is that of the step from `state`."""

    def finish(self, values: Any, lane: int, /) -> None:
        """The episode is over, so any updates that were waiting are made."""


class Filter(Protocol):
    """Sums up an episode so far as a *view*, such as its last few observations or a belief."""

    @property
    def views(self) -> Array:
        """One in each row."""

    def start(self, row: int, observation: Any) -> None:
        """Set a row to the view at an episode's first observation."""

    def advance(self, row: int, source: int, action: Any, observation: Any) -> None:
        """Set a row to the view in row `source`, carried on by one step."""
