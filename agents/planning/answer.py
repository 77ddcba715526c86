"""What a planner finds."""

from dataclasses import dataclass

import numpy as np

from bellmesh.agents.planning.problem import EPSILON
from bellmesh.core.arrays import Floats, Ints


@dataclass(frozen=True)
class Answer:
    values: Floats
    """For each state of the problem. NaN where the objective has no finite value."""
    choice: Ints
    """The pair to take in each state, or -1. With a horizon, a row for each step."""
    error_bound: float
    """No value, or for the average no gain, is further than this from the truth."""
    gains: Floats | None = None
    """The long-run average from each state, if that is the objective. `values` are then relative."""
    later: Floats | None = None
    """With a horizon, the values from the second step."""

    @classmethod
    def between(cls, base: Floats | float, lower: Floats, upper: Floats, choice: Ints) -> "Answer":
        """The answer for values known to exceed `base` by between `lower` and `upper`."""
        values = base + (lower + upper) / 2
        return cls(values, choice, float((upper - lower).max() / 2 + 2 * EPSILON * np.abs(values).max()))
