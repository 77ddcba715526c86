"""Solving (I - discount P) x = right for a policy's chain, by whichever way is cheapest."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from bellmesh.agents.planning.chain import Chain
from bellmesh.core.arrays import Floats, signed, unsigned
from bellmesh.core.jit.kernels import kernel

_MAX_BAND = 2**26
_MAX_FACTORED = 2_000_000
_STRANDS = 2
_FEW_SWEEPS = 10
_PROGRESS = 0.1
_CAUTION = 3.0


class _OutOfTime(Exception):
    """Stops SciPy's iteration."""


class Solver:
    """Serves one policy after another, and remembers which ways were too slow.

    It eliminates when that is cheap. Otherwise it gives Gauss-Seidel, and then BiCGSTAB, a share of what
    elimination would cost. Costs are rough counts of nanoseconds, and `left` gives the seconds that remain.
    """

    def __init__(self, chain: Chain, discount: float, endless: bool, relaxes: bool, left: Callable[[], float]) -> None:
        self._left = left
        self._chain, self.discount, self._endless = chain, discount, endless
        self._relaxes, self._iterates = relaxes, True
        self._width: int | None = None

    def solve(self, right: Floats, reduction: float, flux: float) -> Floats:
        """Shrink the residual by about `reduction`.

        `flux` is the share of states whose choice has just changed. While it is high, a few sweeps will do.
        """
        chain, size = self._chain, len(right)
        below, above, upward = _shape(chain)
        sweep = 2000 + 3 * size + len(chain.probability) / 2
        banded = size * (15 + 1.5 * (below + above) + 0.15 * below * above) if size * above <= _MAX_BAND else math.inf
        if banded <= 30 * sweep:
            return self._banded(right, below, above)
        # A sweep against the policy's flow achieves little.
        directions = (True,) if upward > 0.7 else (False,) if upward < 0.3 else (False, True)
        x, progress = np.zeros(size), max(_PROGRESS, reduction)
        if self._width is None:
            if self._relaxes and (self._relax(right, x, directions, reduction, _FEW_SWEEPS) <= progress or flux > 0.05):
                return x
            self._width = max(below, above) if max(below, above) ** 2 <= 4 * size else self._narrowest()
        factored = size * (170 + 0.04 * self._width**2) if size <= _MAX_FACTORED else math.inf
        # Elimination cannot be stopped, so it is begun only if it is sure to end in time.
        banded, factored = (cost if _CAUTION * cost < 1e9 * self._left() else math.inf for cost in (banded, factored))
        budget = min(banded, factored) / sweep
        if self._relaxes:
            if flux * min(budget, 2000) > 2:
                self._relax(right, x, directions, reduction, _FEW_SWEEPS)
                return x
            if self._relax(right, x, directions, reduction, int(min(budget / 4, 300))) <= progress:
                return x
            self._relaxes = budget > 400
        if budget == math.inf or (self._iterates and budget > 1000):
            x, solved = self._krylov(right, reduction, int(min(budget / 10, 1000)))
            if solved or budget == math.inf or _CAUTION * budget * sweep > 1e9 * self._left():
                self._relaxes &= not solved
                return x
            self._iterates = False
        return self._banded(right, below, above) if banded < factored else self._factored(right)

    def _relax(self, right: Floats, x: Floats, directions: tuple[bool, ...], reduction: float, sweeps: int) -> float:
        """Improve `x`, and return about how far the residual has shrunk."""
        scale, shrunk = np.abs(right).max() or 1.0, 1.0
        for count in range(sweeps):
            shrunk = _relax(self._chain, self.discount, right, x, directions[count % len(directions)]) / scale
            if shrunk <= reduction or self._left() <= 0:
                break
        return shrunk

    def _banded(self, right: Floats, below: int, above: int) -> Floats:
        x = right.copy()
        scratch = np.empty(below + above + 1), np.empty((len(x), above)), np.empty(len(x))
        _solve_banded(self._chain, self.discount, below, *scratch, x)
        return x

    def _krylov(self, right: Floats, reduction: float, steps: int) -> tuple[Floats, bool]:
        from scipy.sparse.linalg import LinearOperator, bicgstab

        zero = np.zeros_like(right)

        def relaxed(right: Floats, start: Floats) -> Floats:
            x = start.copy()
            for backward in (False, True):
                _relax(self._chain, self.discount, right, x, backward)
            return x

        # Without ends, a constant is nearly in the null space. Solving for it apart removes that eigenvalue.
        constant: Any = relaxed(zero + 1, zero) if self._endless else 0.0
        operator = LinearOperator((len(right),) * 2, lambda x: x - relaxed(zero, x) + x.mean() * constant, dtype=float)
        scale = np.abs(right).max() or 1.0
        limits = {"rtol": max(reduction / 10, 1e-12), "maxiter": steps, "callback": self._stop_if_late}
        try:
            with np.errstate(all="ignore"):
                x, status = bicgstab(operator, relaxed(right / scale, zero), **limits)
        except _OutOfTime:  # Part way, its answer can be far worse than none.
            return zero, False
        if not np.isfinite(x).all():
            return zero, False
        return scale * (x + x.mean() / (1 - self.discount) if self._endless else x), status == 0

    def _stop_if_late(self, x: Floats) -> None:
        if self._left() <= 0:
            raise _OutOfTime

    def _matrix(self) -> Any:
        from scipy import sparse

        chain, size = self._chain, len(self._chain.pair)
        used = np.arange(len(chain.probability)) < np.repeat(chain.last, np.diff(chain.first))
        first = np.concatenate([[0], np.cumsum(chain.last - chain.first[:-1])]).astype(np.int32)
        moves = sparse.csr_array((chain.probability[used], chain.next_state[used].view(np.int32), first), (size, size))
        return sparse.diags_array((1 - self.discount) + self.discount * chain.leaving) - self.discount * moves

    def _narrowest(self) -> int:
        """The bandwidth with the states in a good order, which predicts how much a factorisation fills in."""
        from scipy.sparse.csgraph import reverse_cuthill_mckee

        if len(self._chain.pair) > _MAX_FACTORED:
            return len(self._chain.pair)
        matrix = self._matrix().tocsr()
        place = np.argsort(reverse_cuthill_mckee(matrix))
        return int(np.abs(np.repeat(place, np.diff(matrix.indptr)) - place[matrix.indices]).max())

    def _factored(self, right: Floats) -> Floats:
        from scipy.sparse.linalg import splu

        try:  # The diagonal dominates, so no pivoting is needed.
            factors = splu(self._matrix().tocsc(), diag_pivot_thresh=0, relax=1, panel_size=1)
        except RuntimeError:  # The policy ends so rarely that its matrix is singular in floating point.
            return np.zeros_like(right)
        return factors.solve(right)  # type: ignore[no-any-return]


@kernel
def _relax(chain: Chain, discount: float, right: Floats, x: Floats, backward: bool) -> float:
    """A Gauss-Seidel sweep. Returns the largest change.

    Each state waits for the one before, so several stretches of states are swept in turn to fill that time.
    """
    size, moved = len(x), 0.0
    stretch = -(-size // _STRANDS)
    for offset in range(stretch):
        for strand in range(_STRANDS):
            i = min(offset + strand * stretch, size - 1)
            state = unsigned(size - 1 - i if backward else i)
            new = (right[state] + discount * chain.elsewhere(state, x)) / chain.diagonal(state, discount)
            change = abs(new - x[state])
            moved = change if change > moved else moved
            x[state] = new
    return moved


@kernel
def _shape(chain: Chain) -> tuple[int, int, float]:
    """How far below and above its own index a state leads, and the share of all movement that is upward.

    Ends are worth 0, so moves to them do not count.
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
