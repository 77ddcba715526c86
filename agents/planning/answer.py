"""The solution of a `Problem`: values, a policy and a bound on the error."""

from dataclasses import dataclass

import numpy as np

from bellmesh.agents.planning.problem import EPSILON
from bellmesh.core.arrays import Floats, Ints


@dataclass(frozen=True)
class Answer:
    """What the solver for each objective returns."""

    values: Floats
    """Shape (S,). The value of each state, or NaN where the objective has no finite value."""
    choice: Ints
    """Shape (S,), or (horizon, S). The pair to take in each state, or -1 where there is none."""
    error_bound: float
    """No value, or for the average no gain, is further than this from the truth."""
    gains: Floats | None = None
    """Shape (S,). The long-run average from each state, if that is the objective. `values` are then relative."""
    next_values: Floats | None = None
    """Shape (S,). With a horizon, the values at the second step, which give the first step's Q-values."""

    @classmethod
    def between(cls, base: Floats | float, lower: Floats, upper: Floats, choice: Ints) -> Answer:
        """The midpoint answer for true values v with `base + lower <= v <= base + upper`."""
        values = base + (lower + upper) / 2
        return cls(values, choice, float((upper - lower).max() / 2 + 2 * EPSILON * np.abs(values).max()))
