"""The range of the rewards seen, by which learners scale their bonuses and bounds."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bellmesh.agents.state import Derived, part
from bellmesh.core.arrays import Arrays


@part
class RewardRange(NamedTuple):
    """The lowest and the highest reward that any worker has seen."""

    seen: Derived
    """Shape (2,): the lowest and the highest. Before any reward they are +inf and -inf."""

    @classmethod
    def empty(cls) -> RewardRange:
        """Build the range of no rewards."""
        return cls(np.array([np.inf, -np.inf]))

    def note(self, reward: float) -> None:
        """Widen the range to include a reward."""
        self.seen[0], self.seen[1] = min(self.seen[0], reward), max(self.seen[1], reward)

    def spread(self) -> float:
        """Return highest - lowest, or 1 until two rewards have differed."""
        return float(self.seen[1] - self.seen[0]) if self.seen[1] > self.seen[0] else 1.0

    def size(self) -> float:
        """Return the width of the range once it is widened to include 0, or 1 if that is 0."""
        return float(max(self.seen[1], 0.0) - min(self.seen[0], 0.0)) or 1.0

    def hoped(self) -> float:
        """Return an optimistic reward, since the best may be yet to come: the highest seen, or 0, plus `spread`."""
        return (float(self.seen[1]) if self.seen[1] > -np.inf else 0.0) + self.spread()

    def change(self, base: Arrays) -> Arrays:
        """Report this worker's range as one row, so that pooled reports stack."""
        return {"seen": self.seen[None].copy()}

    def merge(self, changes: Sequence[Arrays]) -> RewardRange:
        """Set the range to the union of the workers' ranges."""
        low, high = np.concatenate([one["seen"] for one in changes]).T
        self.seen[:] = low.min(), high.max()
        return self
