"""A finite MDP as flat arrays, the form that the planners work on."""

from typing import NamedTuple

import numpy as np

from bellmesh.core.arrays import Array, Floats, Ints, read_only, signed, small, unsigned
from bellmesh.core.jit.intrinsics import prefetch
from bellmesh.core.jit.kernels import kernel
from bellmesh.core.threads import spread
from bellmesh.envs.tables.model import Model

AHEAD = 12
"""How many pairs before its use a scattered one is prefetched."""
EPSILON = float(np.finfo(float).eps)


@kernel
class Problem(NamedTuple):
    """An MDP listed by state-action pairs, with its transitions as compressed sparse rows.

    A state with no pairs is an *end*: it is terminal, and its value is 0. Indices are unsigned 32-bit integers, and all
    arrays are read-only.
    """

    first_pair: Ints
    """Shape (S + 1,). State s has the pairs from `first_pair[s]` up to `first_pair[s + 1]`."""
    reward: Floats
    """Shape (K,). The expected reward of each pair."""
    first_outcome: Ints
    """Shape (K + 1,). Pair k has the outcomes from `first_outcome[k]` up to `first_outcome[k + 1]`."""
    next_state: Ints
    probability: Floats
    """Shape (N,), as is `next_state`. Each pair's probabilities sum to 1."""

    def expected(self, pair: int, values: Array) -> float:
        """The expected value of the next state: sum_s' P(s' | pair) values[s']."""
        total = 0.0
        for outcome in range(unsigned(self.first_outcome[pair]), unsigned(self.first_outcome[pair + small(1)])):
            total += self.probability[outcome] * values[self.next_state[outcome]]
        return total

    def prefetch(self, pair: int) -> None:
        """Ask the processor to load a pair's first outcomes into its cache."""
        outcome = signed(self.first_outcome[pair])
        for ahead in (0, 8):
            prefetch(self.next_state, outcome + ahead)
            prefetch(self.probability, outcome + ahead)

    def pairs(self, state: int) -> range:
        return range(unsigned(self.first_pair[state]), unsigned(self.first_pair[state + 1]))

    def outcomes(self, pair: int) -> range:
        return range(unsigned(self.first_outcome[pair]), unsigned(self.first_outcome[pair + small(1)]))

    @classmethod
    def new(
        cls, first_pair: Ints, reward: Floats, first_outcome: Ints, next_state: Ints, probability: Floats
    ) -> Problem:
        """Build a problem with the array types that the kernels are compiled for."""
        indices = [
            read_only(a.astype(np.int32, copy=False).view(np.uint32)) for a in (first_pair, first_outcome, next_state)
        ]
        return cls(indices[0], read_only(reward), indices[1], indices[2], read_only(probability))

    @classmethod
    def of(cls, model: Model) -> Problem:
        """The problem of a model. If episodes can end, each terminal outcome leads to one extra last state."""
        first_pair, next_state = model.first_pair, model.next_state
        if model.terminal is not None:
            first_pair = np.append(first_pair, first_pair[-1])
            next_state = np.where(model.terminal, np.int32(model.states.size), next_state)
        return cls.new(first_pair, model.reward, model.first_outcome, next_state, model.probability)

    @property
    def size(self) -> int:
        """The number of states, S."""
        return len(self.first_pair) - 1

    @property
    def ends(self) -> Ints:
        """The indices of the states that have no pairs."""
        return np.flatnonzero(self.first_pair[1:] == self.first_pair[:-1])

    @property
    def owner(self) -> Ints:
        """Shape (K,). The state of each pair."""
        return np.repeat(np.arange(self.size, dtype=np.int32), np.diff(self.first_pair))

    def with_rewards(self, reward: Floats) -> Problem:
        """The same transitions with other rewards, of shape (K,)."""
        return self._replace(reward=read_only(reward))

    def subset(self, pairs: Ints, owner: Ints, size: int | None = None, rename: Ints | None = None) -> Problem:
        """The problem of `size` states that has only `pairs`.

        `owner` gives each pair's state in the new problem, and must be sorted. `rename` maps old next states to new
        ones.
        """
        begin = self.first_outcome[pairs].astype(np.int64)
        counts = self.first_outcome[pairs + 1] - begin
        first_outcome = np.concatenate([[0], np.cumsum(counts)])
        outcomes = np.repeat(begin - first_outcome[:-1], counts) + np.arange(first_outcome[-1])
        next_state = self.next_state[outcomes] if rename is None else rename[self.next_state[outcomes]]
        first_pair = np.concatenate([[0], np.cumsum(np.bincount(owner, minlength=size or self.size))])
        return Problem.new(first_pair, self.reward[pairs], first_outcome, next_state, self.probability[outcomes])

    def following(self, weights: Floats) -> Problem:
        """The Markov reward process of the policy that takes each pair with the probability in `weights`.

        Each state has one pair, the mixture of its own. A state whose weights are all 0 becomes an end.
        """
        pairs = np.flatnonzero(weights)
        taken = self.subset(pairs, self.owner[pairs])
        acts = np.diff(taken.first_pair) > 0
        leading = taken.first_pair[:-1][acts]
        return Problem.new(
            np.concatenate([[0], np.cumsum(acts)]),
            np.add.reduceat(weights[pairs] * taken.reward, leading) if len(pairs) else np.zeros(0),
            np.append(taken.first_outcome[leading], taken.first_outcome[-1]),
            taken.next_state,
            taken.probability * np.repeat(weights[pairs], np.diff(taken.first_outcome)),
        )

    def q_values(self, values: Floats, discount: float) -> Floats:
        """Shape (K,). Q(s, a) = r(s, a) + discount * sum_s' P(s' | s, a) values[s']."""
        q = np.empty(len(self.reward))
        spread(_q_values, len(q), len(self.next_state), self, values, discount, q)
        return q

    def shaped(self, values: Floats, discount: float) -> tuple[Problem, Problem]:
        """Two problems whose optimal values are a lower and an upper bound on v* - `values`.

        This is reward shaping with `values`, which must be 0 at the ends, as the potential v:

            r'(s, a) = r(s, a) + discount * sum_s' P(s' | s, a) v(s') - v(s)

        It lowers every policy's values by v, and leaves a long-run average as it is. When v is nearly optimal the new
        values are tiny, and so are the rounding errors in solving for them. The first problem has each r' moved down,
        and the second up, by the most that rounding can have changed it.
        """
        advantage, error = np.empty((2, len(self.reward)))
        spread(_advantages, self.size, len(self.next_state), self, values, discount, advantage, error)
        return self.with_rewards(advantage - error), self.with_rewards(advantage + error)


def rounding(widest: int) -> float:
    """A bound on the relative error of an expectation over `widest` outcomes.

    It allows for probabilities whose sum misses 1 by rounding.
    """
    return (1.5 * widest + 4) * EPSILON


@kernel
def _q_values(begin: int, end: int, problem: Problem, values: Floats, discount: float, q: Floats) -> None:
    for pair in range(begin, end):
        q[pair] = problem.reward[pair] + discount * problem.expected(pair, values)


@kernel
def _advantages(
    begin: int, end: int, problem: Problem, values: Floats, discount: float, advantage: Floats, error: Floats
) -> None:
    """Fill in the rewards r' of `Problem.shaped`, and a bound on the rounding error of each.

    It sums differences v(s') - v(s), so that the error scales with those and not with v.
    """
    for state in range(begin, end):
        decay = (1 - discount) * values[state]
        for pair in problem.pairs(state):
            rise = size = 0.0
            for outcome in problem.outcomes(pair):
                term = problem.probability[outcome] * (values[problem.next_state[outcome]] - values[state])
                rise += term
                size += abs(term)
            advantage[pair] = problem.reward[pair] + discount * rise - decay
            own = 2 * EPSILON * (abs(problem.reward[pair]) + abs(decay))
            error[pair] = own + _rounding(len(problem.outcomes(pair))) * size


_rounding = kernel(rounding)
