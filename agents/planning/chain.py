"""The Markov chain of a deterministic policy, packed so that it is quick to sweep and to change."""

from typing import NamedTuple

import numpy as np

from bellmesh.agents.planning.problem import AHEAD, Problem
from bellmesh.core.arrays import Floats, Ints, signed, small, unsigned
from bellmesh.core.jit.kernels import kernel
from bellmesh.core.threads import spread


@kernel
class PolicyChain(NamedTuple):
    """The transitions P_pi and rewards r_pi of the current policy, as sparse rows without the diagonal.

    Each state has room for the outcomes of its widest pair, so a change of policy copies only the rows that changed.
    """

    pair: Ints
    """Shape (S,). The pair whose row each state holds, or -1 at an end."""
    first: Ints
    last: Ints
    """State s has the entries of `next_state` and `probability` from `first[s]` up to `last[s]`."""
    next_state: Ints
    probability: Floats
    leaving: Floats
    """Shape (S,). 1 - P_pi(s | s), summed from the other outcomes so as not to lose digits. It is 1 at an end."""
    reward: Floats

    @classmethod
    def allocate(cls, problem: Problem) -> PolicyChain:
        """An empty chain with room for any policy of `problem`."""
        size = problem.size
        first = np.empty(size + 1, np.uint32)
        _make_room(problem, first)
        outcomes = np.empty(first[-1], np.uint32), np.empty(first[-1])
        return cls(np.full(size, -1, np.int32), first, first[:-1].copy(), *outcomes, np.ones(size), np.zeros(size))

    def follow(self, problem: Problem, choice: Ints) -> None:
        """Become the chain of the policy that takes the pair `choice[s]` in each state."""
        spread(_follow, len(choice), len(self.probability), self, problem, choice)

    def off_diagonal(self, state: int, values: Floats) -> float:
        """sum_{s' != s} P_pi(s' | s) values[s'], for the state s."""
        total = 0.0
        for outcome in range(unsigned(self.first[state]), unsigned(self.last[state])):
            total += self.probability[outcome] * values[self.next_state[outcome]]
        return total

    def diagonal(self, state: int, discount: float) -> float:
        """The state's diagonal entry in I - discount P_pi."""
        return (1 - discount) + discount * float(self.leaving[state])


@kernel
def _make_room(problem: Problem, first: Ints) -> None:
    """Fill `first` with the offsets that give each state room for its widest pair."""
    first[0] = 0
    for state in range(len(first) - 1):
        widest = 0
        for pair in problem.pairs(state):
            widest = max(widest, signed(problem.first_outcome[pair + small(1)]) - problem.first_outcome[pair])
        first[state + 1] = first[state] + widest


@kernel
def _follow(begin: int, end: int, chain: PolicyChain, problem: Problem, choice: Ints) -> None:
    for state in range(begin, end):
        pair, coming = choice[state], min(state + AHEAD, end - 1)
        if choice[coming] != chain.pair[coming]:
            problem.prefetch(choice[coming])
        if pair != chain.pair[state]:
            slot, leaving = unsigned(chain.first[state]), 0.0
            for outcome in problem.outcomes(pair):
                if problem.next_state[outcome] != state:
                    chain.next_state[slot] = problem.next_state[outcome]
                    chain.probability[slot] = problem.probability[outcome]
                    leaving += problem.probability[outcome]
                    slot += unsigned(1)
            chain.pair[state], chain.last[state] = pair, slot
            chain.leaving[state], chain.reward[state] = leaving, problem.reward[pair]


@kernel
def sweep(
    begin: int, end: int, chain: PolicyChain, discount: float, damping: float, values: Floats, out: Floats
) -> tuple[float, float]:
    """Set out = v + damping * (T_pi v - v) for a range of states. Returns the least and greatest of T_pi v - v."""
    low, high = np.inf, -np.inf
    for state in range(unsigned(begin), unsigned(end)):
        change = chain.reward[state] + discount * chain.off_diagonal(state, values)
        change -= chain.diagonal(state, discount) * values[state]
        out[state] = values[state] + damping * change
        low = change if change < low else low
        high = change if change > high else high
    return low, high


@kernel
def sweep_repeatedly(
    repeats: int, chain: PolicyChain, discount: float, damping: float, values: Floats, out: Floats
) -> tuple[float, float]:
    """Sweep back and forth between the two arrays. `repeats` must be odd, so that the result is in `out`."""
    for _ in range(repeats):
        changes = sweep(0, len(values), chain, discount, damping, values, out)
        values, out = out, values
    return changes
