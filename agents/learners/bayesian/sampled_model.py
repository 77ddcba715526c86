"""An MDP in preallocated arrays, which compiled code can overwrite with a posterior's draw or mean."""

from typing import Annotated, NamedTuple

import numpy as np

from bellmesh.agents.state import GROWS, Kept, part
from bellmesh.core.arrays import Floats, signed, unsigned
from bellmesh.core.spaces import Discrete
from bellmesh.envs.models.mdp import MDP


@part
class SampledModel(NamedTuple):
    """Pair `p` has the entries from `first[p]` to `first[p + 1]`. Its reward is -inf if it is not legal."""

    first: Kept
    target: Annotated[Kept, GROWS]
    """The state after the last one is the end of the episode."""
    weight: Annotated[Kept, GROWS]
    reward: Kept
    diffuse: Kept
    """The probability that is spread evenly over the first `targets`."""
    targets: Kept

    @classmethod
    def of(cls, shape: tuple[int, int], entries: int) -> "SampledModel":
        pairs = shape[0] * shape[1]
        listed = np.zeros(pairs + 1, np.uint32), np.zeros(entries, np.uint32), np.zeros(entries)
        return cls(*listed, np.zeros(pairs), np.zeros(pairs), np.full(1, shape[0]))

    def grown(self, entries: int) -> "SampledModel":
        more = (0, max(0, entries - len(self.target)))
        return self._replace(target=np.pad(self.target, more), weight=np.pad(self.weight, more)) if more[1] else self

    def pick(self, pair: int, uniform: float) -> int:
        """The target that a number from 0 to 1 stands for."""
        for entry in range(unsigned(self.first[pair]), unsigned(self.first[pair + 1])):
            uniform -= self.weight[entry]
            if uniform < 0:
                return signed(self.target[entry])
        return signed(min(self.targets[0] - 1.0, uniform / (self.diffuse[pair] + 1e-300) * self.targets[0]))

    def normalise(self, pair: int, begin: int, end: int) -> None:
        total = self.diffuse[pair]
        for entry in range(begin, end):
            total += self.weight[entry]
        for entry in range(begin, end):
            self.weight[entry] /= total
        self.diffuse[pair] /= total

    def expected(self, pair: int, values: Floats, mean: float) -> float:
        total = self.diffuse[pair] * mean
        for entry in range(unsigned(self.first[pair]), unsigned(self.first[pair + 1])):
            total += self.weight[entry] * values[self.target[entry]]
        return float(total)

    def model(self, shape: tuple[int, int]) -> MDP | None:
        """It must have nothing diffuse. A move into a state with no action is dropped or, if all are, ends."""
        (states, actions), is_open = shape, self.reward > -np.inf
        if not len(pairs := np.flatnonzero(is_open)):
            return None
        first = self.first[np.append(pairs, len(is_open))].astype(np.int64)
        choices = is_open.reshape(shape).sum(axis=1)
        target, weight = self.target[: first[-1]], self.weight[: first[-1]]
        weight = weight * np.where(np.append(choices, 1)[target] > 0, 1.0, 1e-200)
        weight /= np.repeat(np.add.reduceat(weight, first[:-1]), np.diff(first))
        kept = weight > 1e-12
        first, target = np.append(0, np.cumsum(kept))[first], target[kept]
        ends = np.append(choices, 0)[target] == 0
        spaces = Discrete(states), Discrete(actions), np.append(0, np.cumsum(choices)), pairs % actions
        outcomes = (
            first,
            np.where(ends, 0, target),
            weight[kept] / np.repeat(np.add.reduceat(weight[kept], first[:-1]), np.diff(first)),
        )
        start = (choices > 0) / np.count_nonzero(choices)
        return MDP("a draw", *spaces, self.reward[pairs], *outcomes, start, terminal=ends if ends.any() else None)
