"""The transitions of the current policy, packed together."""

from typing import NamedTuple

import numpy as np

from bellmesh.agents.planning.problem import AHEAD, Problem
from bellmesh.core.arrays import Floats, Ints, signed, small, unsigned
from bellmesh.core.jit.kernels import kernel
from bellmesh.core.threads import spread


@kernel
class Chain(NamedTuple):
    """Each state has room for its widest pair, so a change of policy copies only the rows that changed.

    Outcomes that stay in place are left out; `leaving` is the probability of the others.
    """

    pair: Ints
    first: Ints
    last: Ints
    next_state: Ints
    probability: Floats
    leaving: Floats
    reward: Floats

    @classmethod
    def room_for(cls, problem: Problem) -> "Chain":
        size = problem.size
        first = np.empty(size + 1, np.uint32)
        _make_room(problem, first)
        outcomes = np.empty(first[-1], np.uint32), np.empty(first[-1])
        return cls(np.full(size, -1, np.int32), first, first[:-1].copy(), *outcomes, np.ones(size), np.zeros(size))

    def follow(self, problem: Problem, choice: Ints) -> None:
        spread(_follow, len(choice), len(self.probability), self, problem, choice)

    def elsewhere(self, state: int, values: Floats) -> float:
        total = 0.0
        for outcome in range(unsigned(self.first[state]), unsigned(self.last[state])):
            total += self.probability[outcome] * values[self.next_state[outcome]]
        return total

    def diagonal(self, state: int, discount: float) -> float:
        return (1 - discount) + discount * float(self.leaving[state])


@kernel
def _make_room(problem: Problem, first: Ints) -> None:
    first[0] = 0
    for state in range(len(first) - 1):
        widest = 0
        for pair in problem.pairs(state):
            widest = max(widest, signed(problem.first_outcome[pair + small(1)]) - problem.first_outcome[pair])
        first[state + 1] = first[state] + widest


@kernel
def _follow(begin: int, end: int, chain: Chain, problem: Problem, choice: Ints) -> None:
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
    begin: int, end: int, chain: Chain, discount: float, damping: float, values: Floats, out: Floats
) -> tuple[float, float]:
    """One step of the policy's Bellman operator. Returns the least and the greatest change."""
    low, high = np.inf, -np.inf
    for state in range(unsigned(begin), unsigned(end)):
        change = chain.reward[state] + discount * chain.elsewhere(state, values)
        change -= chain.diagonal(state, discount) * values[state]
        out[state] = values[state] + damping * change
        low = change if change < low else low
        high = change if change > high else high
    return low, high


@kernel
def sweep_repeatedly(
    repeats: int, chain: Chain, discount: float, damping: float, values: Floats, out: Floats
) -> tuple[float, float]:
    """An odd number of sweeps, back and forth between the two arrays."""
    for _ in range(repeats):
        changes = sweep(0, len(values), chain, discount, damping, values, out)
        values, out = out, values
    return changes
