"""The method, the limits and the counts that all the iterations of one solve share."""

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from bellmesh.core.options import in_range
from bellmesh.core.timing import stopwatch

type Evaluation = Literal["none", "sweeps", "exact", "auto"]
"""How far the greedy policy is evaluated between backups. See `iteration`."""

MAX_ITERATIONS = 1_000_000


@dataclass
class IterationBudget:
    """How one solve is to iterate, how long it may take, and how many backups it has made."""

    evaluation: Evaluation = "auto"
    seconds_left: Callable[[], float] = lambda: math.inf
    iterations: int = 0
    notes: list[str] = field(default_factory=list)

    def note(self, text: str) -> None:
        """Record, once, that a step of the method failed and was done without."""
        if text not in self.notes:
            self.notes.append(text)

    @property
    def is_late(self) -> bool:
        """Whether the time limit has passed."""
        return self.seconds_left() <= 0

    @property
    def is_spent(self) -> bool:
        """Whether the time or the iterations have run out."""
        return self.iterations >= MAX_ITERATIONS or self.is_late


@contextlib.contextmanager
def time_budget(evaluation: Evaluation, seconds: float | None) -> Iterator[IterationBudget]:
    """A budget of `seconds` from now, or with no time limit. Its clock stops while kernels are compiled."""
    if seconds is None:
        yield IterationBudget(evaluation)
        return
    in_range("The time limit", seconds, 0)
    with stopwatch() as elapsed:
        yield IterationBudget(evaluation, lambda: seconds - elapsed())
