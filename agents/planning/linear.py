"""Policy evaluation: solving (I - discount P_pi) x = rhs by whichever method is likely to be cheapest.

The methods are banded elimination, Gauss-Seidel, BiCGSTAB and sparse LU. `x` and `rhs` have shape (S,). No solution is
trusted: the caller's next backup measures the error.
"""

import math
from typing import TYPE_CHECKING

import numpy as np

from bellmesh.agents.planning.budget import IterationBudget
from bellmesh.agents.planning.chain import PolicyChain
from bellmesh.core.arrays import Floats, signed, unsigned
from bellmesh.core.jit.kernels import kernel

if TYPE_CHECKING:
    from scipy.sparse import csr_array

SINGULAR = "A policy's equations were singular in floating point, so it was not evaluated exactly."
# The most numbers that banded elimination may store, and the most states for sparse LU.
_MAX_BAND = 2**26
_MAX_FACTORED = 2_000_000
_STRANDS = 2
_FEW_SWEEPS = 10
# Gauss-Seidel has done enough for one round if it shrinks the residual by this factor.
_PROGRESS = 0.1
# Elimination may take this many times its estimated cost.
_TIME_MARGIN = 3.0


class _OutOfTime(Exception):
    """Raised from a callback to stop SciPy's iteration at the time limit."""


class Solver:
    """Solves the systems of one policy after another, and remembers which methods were too slow.

    It eliminates at once when the matrix has a narrow band. Otherwise it gives Gauss-Seidel, and then BiCGSTAB, a share
    of what elimination would cost, before it falls back on that. Costs are rough counts of nanoseconds.
    """

    def __init__(
        self, chain: PolicyChain, discount: float, has_no_ends: bool, tries_gauss_seidel: bool, budget: IterationBudget
    ) -> None:
        self._budget = budget
        self._chain, self.discount, self._has_no_ends = chain, discount, has_no_ends
        self._tries_gauss_seidel, self._tries_krylov = tries_gauss_seidel, True
        self._width: int | None = None

    def solve(self, rhs: Floats, reduction: float, changed_share: float) -> Floats:
        """An x for the chain's current policy whose residual is about `reduction` times `rhs`, if time allows.

        `changed_share` is the share of states whose choice has just changed. While it is high, a few sweeps will do.
        """
        chain, size = self._chain, len(rhs)
        below, above, upward = _bandwidths(chain)
        sweep = 2000 + 3 * size + len(chain.probability) / 2
        banded = size * (15 + 1.5 * (below + above) + 0.15 * below * above) if size * above <= _MAX_BAND else math.inf
        if banded <= 30 * sweep:
            return self._banded(rhs, below, above)
        # A sweep against the policy's flow achieves little.
        directions = (True,) if upward > 0.7 else (False,) if upward < 0.3 else (False, True)
        x, progress = np.zeros(size), max(_PROGRESS, reduction)
        if self._width is None:
            if self._tries_gauss_seidel and (
                self._gauss_seidel(rhs, x, directions, reduction, _FEW_SWEEPS) <= progress or changed_share > 0.05
            ):
                return x
            self._width = max(below, above) if max(below, above) ** 2 <= 4 * size else self._reordered_bandwidth()
        factored = size * (170 + 0.04 * self._width**2) if size <= _MAX_FACTORED else math.inf
        # Elimination cannot be stopped, so it is begun only if it is sure to end in time.
        banded, factored = (
            cost if _TIME_MARGIN * cost < 1e9 * self._budget.seconds_left() else math.inf for cost in (banded, factored)
        )
        allowance = min(banded, factored) / sweep
        if self._tries_gauss_seidel:
            if changed_share * min(allowance, 2000) > 2:
                self._gauss_seidel(rhs, x, directions, reduction, _FEW_SWEEPS)
                return x
            if self._gauss_seidel(rhs, x, directions, reduction, int(min(allowance / 4, 300))) <= progress:
                return x
            self._tries_gauss_seidel = allowance > 400
        if allowance == math.inf or (self._tries_krylov and allowance > 1000):
            x, solved = self._krylov(rhs, reduction, int(min(allowance / 10, 1000)))
            if solved or allowance == math.inf or _TIME_MARGIN * allowance * sweep > 1e9 * self._budget.seconds_left():
                self._tries_gauss_seidel &= not solved
                return x
            self._tries_krylov = False
        return self._banded(rhs, below, above) if banded < factored else self._factored(rhs)

    def _gauss_seidel(
        self, rhs: Floats, x: Floats, directions: tuple[bool, ...], reduction: float, sweeps: int
    ) -> float:
        """Improve `x` in place. Returns the last sweep's largest change, as a share of the largest |rhs|."""
        scale, shrunk = np.abs(rhs).max() or 1.0, 1.0
        for count in range(sweeps):
            shrunk = _gauss_seidel(self._chain, self.discount, rhs, x, directions[count % len(directions)]) / scale
            if shrunk <= reduction or self._budget.seconds_left() <= 0:
                break
        return shrunk

    def _banded(self, rhs: Floats, below: int, above: int) -> Floats:
        """Solve by elimination, for a matrix with that many diagonals `below` and `above` the main one."""
        x = rhs.copy()
        scratch = np.empty(below + above + 1), np.empty((len(x), above)), np.empty(len(x))
        _solve_banded(self._chain, self.discount, below, *scratch, x)
        return x

    def _krylov(self, rhs: Floats, reduction: float, steps: int) -> tuple[Floats, bool]:
        """Run BiCGSTAB, preconditioned by a Gauss-Seidel sweep in each direction. Also returns whether it converged."""
        from scipy.sparse.linalg import LinearOperator, bicgstab

        zero = np.zeros_like(rhs)

        def relaxed(rhs: Floats, start: Floats) -> Floats:
            x = start.copy()
            for backward in (False, True):
                _gauss_seidel(self._chain, self.discount, rhs, x, backward)
            return x

        # Without ends, a constant is nearly in the null space. Solving for it apart removes that eigenvalue.
        constant: Floats | float = relaxed(zero + 1, zero) if self._has_no_ends else 0.0
        operator = LinearOperator((len(rhs),) * 2, lambda x: x - relaxed(zero, x) + x.mean() * constant, dtype=float)
        scale = np.abs(rhs).max() or 1.0
        limits = {"rtol": max(reduction / 10, 1e-12), "maxiter": steps, "callback": self._stop_if_late}
        try:
            with np.errstate(all="ignore"):
                x, status = bicgstab(operator, relaxed(rhs / scale, zero), **limits)
        except _OutOfTime:  # Part way, its answer can be far worse than none.
            return zero, False
        if not np.isfinite(x).all():
            return zero, False
        return scale * (x + x.mean() / (1 - self.discount) if self._has_no_ends else x), status == 0

    def _stop_if_late(self, x: Floats) -> None:
        if self._budget.seconds_left() <= 0:
            raise _OutOfTime

    def _matrix(self) -> csr_array:
        """I - discount P_pi, of shape (S, S)."""
        from scipy import sparse

        chain, size = self._chain, len(self._chain.pair)
        used = np.arange(len(chain.probability)) < np.repeat(chain.last, np.diff(chain.first))
        first = np.concatenate([[0], np.cumsum(chain.last - chain.first[:-1])]).astype(np.int32)
        moves = sparse.csr_array((chain.probability[used], chain.next_state[used].view(np.int32), first), (size, size))
        return sparse.diags_array((1 - self.discount) + self.discount * chain.leaving) - self.discount * moves

    def _reordered_bandwidth(self) -> int:
        """The bandwidth in reverse Cuthill-McKee order, which predicts how much a factorisation fills in."""
        from scipy.sparse.csgraph import reverse_cuthill_mckee

        if len(self._chain.pair) > _MAX_FACTORED:
            return len(self._chain.pair)
        matrix = self._matrix().tocsr()
        place = np.argsort(reverse_cuthill_mckee(matrix))
        return int(np.abs(np.repeat(place, np.diff(matrix.indptr)) - place[matrix.indices]).max())

    def _factored(self, rhs: Floats) -> Floats:
        """Solve by sparse LU. If the matrix is singular, note that in the budget and return zeros."""
        from scipy.sparse.linalg import splu

        try:  # The diagonal dominates, so no pivoting is needed.
            factors = splu(self._matrix().tocsc(), diag_pivot_thresh=0, relax=1, panel_size=1)
        except RuntimeError:  # The policy ends so rarely that its matrix is singular in floating point.
            self._budget.note(SINGULAR)
            return np.zeros_like(rhs)
        return np.asarray(factors.solve(rhs))


@kernel
def _gauss_seidel(chain: PolicyChain, discount: float, rhs: Floats, x: Floats, backward: bool) -> float:
    """One Gauss-Seidel sweep on `x`. Returns the largest change.

    Each update depends on the one before, which stalls the processor, so several stretches of states are interleaved.
    """
    size, moved = len(x), 0.0
    stretch = -(-size // _STRANDS)
    for offset in range(stretch):
        for strand in range(_STRANDS):
            i = min(offset + strand * stretch, size - 1)
            state = unsigned(size - 1 - i if backward else i)
            new = (rhs[state] + discount * chain.off_diagonal(state, x)) / chain.diagonal(state, discount)
            change = abs(new - x[state])
            moved = change if change > moved else moved
            x[state] = new
    return moved


@kernel
def _bandwidths(chain: PolicyChain) -> tuple[int, int, float]:
    """The lower and the upper bandwidth of P_pi, and the share of its off-diagonal mass above the diagonal.

    Ends have the value 0, so moves to them do not count.
    """
    below = above = 0
    upward = total = 1e-300
    for state in range(len(chain.pair)):
        for outcome in range(chain.first[state], chain.last[state]):
            if chain.pair[chain.next_state[outcome]] >= 0:
                rise = signed(chain.next_state[outcome]) - state
                below, above = max(below, -rise), max(above, rise)
                upward += chain.probability[outcome] * (rise > 0)
                total += chain.probability[outcome]
    return below, above, upward / total


@kernel
def _solve_banded(
    chain: PolicyChain, discount: float, below: int, row: Floats, upper: Floats, slack: Floats, x: Floats
) -> None:
    """Gaussian elimination without subtraction (Grassmann, Taksar and Heyman, 1985). `x` holds rhs, then the solution.

    The paper finds a stationary distribution; here its device is applied to values. A row is held as its off-diagonal
    probabilities and its `slack`, the probability of ending or of being discounted away. The pivot is their sum, and
    not 1 minus the diagonal, so a discount near 1 loses no accuracy. `row`, `upper` and `slack` are scratch, of shapes
    (below + above + 1,), (S, above) and (S,).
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
        rhs = x[state]
        for k in range(max(0, below - state), below):
            weight = row[k]
            if weight != 0:
                earlier = state - below + k
                spare += weight * slack[earlier]
                rhs += weight * x[earlier]
                for j in range(above):
                    row[unsigned(k + 1 + j)] += weight * upper[earlier, j]
        scale = 1 / (spare + row[below + 1 :].sum())
        slack[state], x[state] = spare * scale, rhs * scale
        for j in range(above):
            upper[state, j] = row[below + 1 + j] * scale
    for state in range(size - 2, -1, -1):
        for j in range(min(above, size - 1 - state)):
            x[state] += upper[state, j] * x[state + 1 + j]
