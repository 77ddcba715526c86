"""An MDP in preallocated arrays, which compiled code can overwrite with a posterior's draw or mean."""

from typing import Annotated, NamedTuple

import numpy as np

from bellmesh.agents.state import GROWS, Kept, part
from bellmesh.core.arrays import Array, Floats, Ints, signed, unsigned
from bellmesh.core.spaces import Discrete
from bellmesh.envs.models.mdp import MDP


@part
class SampledModel(NamedTuple):
    """An MDP in compressed sparse rows, with a row for each pair p = s A + a."""

    first: Kept
    """Pair p has the entries from `first[p]` up to `first[p + 1]`. Its shape is (S A + 1,)."""
    target: Annotated[Kept, GROWS]
    """Each entry's next state, or S for the end of the episode."""
    weight: Annotated[Kept, GROWS]
    """Each entry's probability, once its row has been normalised."""
    reward: Kept
    """Each pair's mean reward, or -inf if the action is not legal. Its shape is (S A,)."""
    diffuse: Kept
    """Each pair's remaining probability, which is spread evenly over the first `targets[0]` states."""
    targets: Kept
    """The number of possible next states, of shape (1,): S, or S + 1 if episodes can end."""

    @classmethod
    def of(cls, shape: tuple[int, int], entries: int) -> SampledModel:
        pairs = shape[0] * shape[1]
        listed = np.zeros(pairs + 1, np.uint32), np.zeros(entries, np.uint32), np.zeros(entries)
        return cls(*listed, np.zeros(pairs), np.zeros(pairs), np.full(1, shape[0]))

    def with_capacity(self, entries: int) -> SampledModel:
        """The same model, with room for at least this many entries."""
        more = (0, max(0, entries - len(self.target)))
        return self._replace(target=np.pad(self.target, more), weight=np.pad(self.weight, more)) if more[1] else self

    def pick(self, pair: int, uniform: float) -> int:
        """Draw a pair's next state by inversion, from a uniform number between 0 and 1."""
        for entry in range(unsigned(self.first[pair]), unsigned(self.first[pair + 1])):
            uniform -= self.weight[entry]
            if uniform < 0:
                return signed(self.target[entry])
        return signed(min(self.targets[0] - 1.0, uniform / (self.diffuse[pair] + 1e-300) * self.targets[0]))

    def normalise(self, pair: int, begin: int, end: int) -> None:
        """Scale a pair's entries, from `begin` up to `end`, and its diffuse weight to add up to 1."""
        total = self.diffuse[pair]
        for entry in range(begin, end):
            total += self.weight[entry]
        for entry in range(begin, end):
            self.weight[entry] /= total
        self.diffuse[pair] /= total

    def expected(self, pair: int, values: Floats, mean: float) -> float:
        """The expectation of `values` at a pair's next state. `mean` is their mean over all the possible ones."""
        total = self.diffuse[pair] * mean
        for entry in range(unsigned(self.first[pair]), unsigned(self.first[pair + 1])):
            total += self.weight[entry] * values[self.target[entry]]
        return float(total)

    def as_mdp(self, shape: tuple[int, int]) -> MDP | None:
        """A copy for the exact planners, or None if no action is legal. The model must have no diffuse probability.

        A transition into a state with no action is dropped or, if its pair has no others, ends the episode.
        """
        (states, actions), is_open = shape, self.reward > -np.inf
        if not len(pairs := np.flatnonzero(is_open)):
            return None
        first = self.first[np.append(pairs, len(is_open))].astype(np.int64)
        choices = is_open.reshape(shape).sum(axis=1)
        target, weight = self.target[: first[-1]], self.weight[: first[-1]]
        weight = _normalised(weight * np.where(np.append(choices, 1)[target] > 0, 1.0, 1e-200), first)
        kept = weight > 1e-12
        first, target = _starts(kept)[first], target[kept]
        ends = np.append(choices, 0)[target] == 0
        spaces = Discrete(states), Discrete(actions), _starts(choices), pairs % actions
        outcomes = first, np.where(ends, 0, target), _normalised(weight[kept], first)
        start = (choices > 0) / np.count_nonzero(choices)
        return MDP("a draw", *spaces, self.reward[pairs], *outcomes, start, terminal=ends if ends.any() else None)


def _normalised(weight: Floats, first: Ints) -> Floats:
    """The weights, scaled so that those from each of `first` up to the next add up to 1."""
    return weight / np.add.reduceat(weight, first[:-1]).repeat(first[1:] - first[:-1])


def _starts(lengths: Array) -> Ints:
    """Where each of some runs of these lengths starts, and then where the last one ends."""
    starts = np.zeros(len(lengths) + 1, np.int64)
    lengths.cumsum(out=starts[1:])
    return starts
