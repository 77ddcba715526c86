"""The transitions of the current policy, packed together, and ways to solve for its values."""

from typing import Any, NamedTuple

import numpy as np

from ...core.arrays import Floats, Ints, signed, small, unsigned
from ...core.kernels import kernel
from ...core.threads import spread
from .problem import Problem

_MAX_BAND = 2**26
_MAX_FACTORED = 2_000_000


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
        for outcome in range(self.first[state], self.last[state]):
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
        pair = choice[state]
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
def _relax(chain: Chain, discount: float, right: Floats, x: Floats) -> float:
    """A Gauss-Seidel sweep in each direction on (I - discount P) x = right. Returns the last one's change."""
    size, moved = len(x), 0.0
    for backward in range(2):
        moved = 0.0
        for i in range(size):
            state = unsigned(size - 1 - i if backward else i)
            new = (right[state] + discount * chain.elsewhere(state, x)) * (1 / chain.diagonal(state, discount))
            moved = max(moved, abs(new - x[state]))
            x[state] = new
    return moved


@kernel
def _bandwidths(chain: Chain) -> tuple[int, int]:
    """How far below and above its own index a state leads, not counting ends, which are worth 0."""
    below = above = 0
    for state in range(len(chain.pair)):
        for outcome in range(chain.first[state], chain.last[state]):
            if chain.pair[chain.next_state[outcome]] >= 0:
                below = max(below, state - signed(chain.next_state[outcome]))
                above = max(above, signed(chain.next_state[outcome]) - state)
    return below, above


@kernel
def _solve_banded(
    chain: Chain, discount: float, below: int, row: Floats, upper: Floats, slack: Floats, x: Floats
) -> None:
    """Gaussian elimination in place on `x`, without subtraction (Grassmann, Taksar and Heyman, 1985).

    Rows are held as the probabilities of moving on, and each pivot as their sum plus the row's `slack`, so
    a discount near 1 loses no accuracy.
    """
    size, above = upper.shape
    for state in range(size):
        row[:] = 0.0
        spare = 1.0 if chain.pair[state] < 0 else 1 - discount
        for outcome in range(chain.first[state], chain.last[state]):
            target, weight = signed(chain.next_state[outcome]), discount * chain.probability[outcome]
            if chain.pair[target] < 0:
                spare += weight
            else:
                row[below + target - state] += weight
        right = x[state]
        for k in range(max(0, below - state), below):
            weight = row[k]
            if weight != 0:
                earlier = state - below + k
                spare += weight * slack[earlier]
                right += weight * x[earlier]
                for j in range(above):
                    row[unsigned(k + 1 + j)] += weight * upper[earlier, j]
        scale = 1 / (spare + row[below + 1 :].sum())
        slack[state], x[state] = spare * scale, right * scale
        for j in range(above):
            upper[state, j] = row[below + 1 + j] * scale
    for state in range(size - 2, -1, -1):
        for j in range(min(above, size - 1 - state)):
            x[state] += upper[state, j] * x[state + 1 + j]


class Solver:
    """Solves (I - discount P) x = right for one policy after another, remembering which ways were too slow.

    A narrow band is eliminated. Otherwise it tries Gauss-Seidel, then BiCGSTAB, then sparse LU.
    """

    def __init__(self, chain: Chain, discount: float, endless: bool) -> None:
        self._chain, self._discount, self._endless = chain, discount, endless
        self._relaxes = self._iterates = True

    def solve(self, right: Floats, reduction: float, patient: bool = True) -> Floats:
        """Shrink the residual by about `reduction`. Unless `patient`, a few cheap sweeps will do."""
        chain, size = self._chain, len(right)
        below, above = _bandwidths(chain)
        work = size * (below + 4) * (above + 4)
        if work <= 400 * (len(chain.probability) + size) + 100_000 and size * above <= _MAX_BAND:
            x = right.copy()
            scratch = np.empty(below + above + 1), np.empty((size, above)), np.empty(size)
            _solve_banded(chain, self._discount, below, *scratch, x)
            return x
        x = np.zeros(size)
        if self._relaxes or not patient:
            first = moved = _relax(chain, self._discount, right, x)
            for count in range(1, 200 if patient else 4):
                moved = _relax(chain, self._discount, right, x)
                if moved <= reduction * first:
                    return x
                if count >= 12 and moved > first * 0.9**count:
                    break
            if not patient:
                return x
            self._relaxes = False
        if self._iterates:
            x, solved = self._krylov(right, reduction)
            if solved or size > _MAX_FACTORED:
                return x
            self._iterates = False
        return self._factored(right)

    def _krylov(self, right: Floats, reduction: float) -> tuple[Floats, bool]:
        from scipy.sparse.linalg import LinearOperator, bicgstab

        zero = np.zeros_like(right)

        def relaxed(right: Floats, start: Floats) -> Floats:
            x = start.copy()
            _relax(self._chain, self._discount, right, x)
            return x

        # Without ends, a constant is nearly in the null space. Solving for it apart removes that eigenvalue.
        constant: Any = relaxed(zero + 1, zero) if self._endless else 0.0
        operator = LinearOperator((len(right),) * 2, lambda x: x - relaxed(zero, x) + x.mean() * constant, dtype=float)
        scale = np.abs(right).max() or 1.0
        with np.errstate(all="ignore"):
            x, status = bicgstab(operator, relaxed(right / scale, zero), rtol=max(reduction / 10, 1e-12), maxiter=300)
        if not np.isfinite(x).all():
            return zero, False
        return scale * (x + x.mean() / (1 - self._discount) if self._endless else x), status == 0

    def _factored(self, right: Floats) -> Floats:
        from scipy import sparse
        from scipy.sparse.linalg import splu

        chain, size = self._chain, len(right)
        state = np.repeat(np.arange(size), np.diff(chain.first))
        used = np.arange(len(state)) < chain.last[state]
        moves = sparse.csc_array((chain.probability[used], (state[used], chain.next_state[used])), (size, size))
        diagonal = sparse.diags_array((1 - self._discount) + self._discount * chain.leaving)
        return splu((diagonal - self._discount * moves).tocsc()).solve(right)  # type: ignore[no-any-return]
