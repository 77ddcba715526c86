"""Bayesian inverse reinforcement learning (Ramachandran and Amir, 2007), by Hamiltonian Monte Carlo.

Each state's reward has a normal prior, and the demonstrator picks actions with odds of exp(rationality * Q*). The
chain moves in the space of optimal values, from which rewards follow by one backup and no planning (Bajgar and
others, 2024). That change of variables has the Jacobian det(I - discount * P), under the optimal policy.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from bellmesh.agents.planning.problem import Problem
from bellmesh.core.arrays import Floats, Ints, Seeds
from bellmesh.core.jit.kernels import kernel
from bellmesh.core.streams import Stream, Use, spawn
from bellmesh.envs.models.model import Model

MOST_STATES = 2000
_ACCEPTANCE = 0.7
_LONGEST = 100


@kernel(fastmath=True)
class Density(NamedTuple):
    """The log posterior of the values, less its Jacobian. A state with no action is worth 0."""

    problem: Problem
    live: Ints
    shown: Floats
    """How often each pair was demonstrated."""
    values: Floats
    slope: Floats
    ahead: Floats
    odds: Floats
    best: Ints
    rewards: Floats
    discount: float
    sharpness: float

    def at(self, point: Floats, gradient: Floats) -> float:
        problem, total = self.problem, 0.0
        self.slope[:] = 0.0
        for i, state in enumerate(self.live):
            self.values[state] = point[i]
        for i, state in enumerate(self.live):
            best, spread, count = np.int64(problem.first_pair[state]), 0.0, 0.0
            for pair in problem.pairs(state):
                self.ahead[pair], count = self.discount * problem.expected(pair, self.values), count + self.shown[pair]
                best = np.int64(pair) if self.ahead[pair] > self.ahead[best] else best
            self.best[i], self.rewards[i] = best, point[i] - self.ahead[best]
            total -= self.rewards[i] ** 2 / 2
            self.slope[state] -= self.rewards[i]
            for pair in problem.pairs(state):
                self.odds[pair] = math.exp(self.sharpness * (self.ahead[pair] - self.ahead[best])) if count else 1.0
                spread += self.odds[pair]
            for pair in problem.pairs(state):
                self.odds[pair] /= spread
                total += self.shown[pair] * self.sharpness * (self.ahead[pair] - self.ahead[best])
                pull = self.sharpness * (self.shown[pair] - count * self.odds[pair]) + self.rewards[i] * (
                    np.int64(pair) == best
                )
                for outcome in problem.outcomes(pair):
                    self.slope[problem.next_state[outcome]] += self.discount * pull * problem.probability[outcome]
            total -= count * math.log(spread)
        for i, state in enumerate(self.live):
            gradient[i] = self.slope[state]
        return total


@kernel(fastmath=True)
def _leap(
    density: Density, root: Floats, point: Floats, work: Floats, size: float, leaps: int, counters: Seeds
) -> float:
    """Move `point` along a trajectory. Returns the gain in the log of the density and of the momentum's."""
    momentum, gradient = work[0], work[1]
    gain = -density.at(point, gradient)
    for i in range(len(point)):
        momentum[i] = Stream(counters, 0).normal()
        gain += momentum[i] ** 2 / 2
    end = 0.0
    for leap in range(leaps + 1):
        kick = size / 2 if leap == 0 or leap == leaps else size
        for i in range(len(point)):
            push = 0.0
            for j in range(i + 1):
                push += root[i, j] * gradient[j]
            momentum[i] += kick * push
        if leap < leaps:
            for i in range(len(point)):
                for j in range(i + 1):
                    point[j] += size * momentum[i] * root[i, j]
            end = density.at(point, gradient)
    for i in range(len(point)):
        gain -= momentum[i] ** 2 / 2
    return gain + end


class Chains:
    """Runs any chain, each from its own seed. Rewards are in units of the prior's standard deviation."""

    def __init__(self, model: Model, shown: Floats, discount: float, sharpness: float, seed: int) -> None:
        from scipy import sparse

        problem, live, self._seed, self._beat = Problem.of(model), model.live_states, seed, 0
        by_pair = (
            np.array(shown),
            np.zeros(problem.size),
            np.zeros(problem.size),
            np.zeros(len(shown)),
            np.zeros(len(shown)),
        )
        self._density = Density(
            problem, live, *by_pair, np.zeros(len(live), np.int64), np.zeros(len(live)), discount, sharpness
        )
        outcomes = problem.probability, problem.next_state.astype(np.int64), problem.first_outcome.astype(np.int64)
        self._moves = discount * sparse.csr_array(outcomes, (len(shown), problem.size))[:, live]
        self._dense = self._moves.toarray() if len(live) <= 200 else None
        self._owner, self._is_stopping = np.searchsorted(live, model.pair_state), False
        self._jacobians: dict[bytes, float] = {}
        _leap(
            self._density,
            np.eye(len(live)),
            np.zeros(len(live)),
            np.zeros((2, len(live))),
            0.0,
            0,
            np.zeros(1, np.uint64),
        )

    def run(self, chain: int, warm_up: int, draws: int) -> Floats:
        """The rewards at each draw. While it warms up, it fits its steps to the posterior's shape."""
        density, count = self._density, len(self._density.live)
        counters = spawn(self._seed, Use.INFERENCE, 2, chain)
        rng, work = np.random.default_rng(counters[1]), np.zeros((2, count))
        point, kept, size = rng.standard_normal(count), np.empty((draws, count)), 0.1
        density.at(point, work[1])
        rewards, jacobian, curvature = density.rewards.copy(), self._jacobian(), [self._curvature()]
        root, refits = _inverse_root(curvature), {warm_up * share // 20 for share in (1, 2, 4, 7, 12)}
        for step in range(warm_up + draws):
            if self._is_stopping:
                break
            proposal, leaps = point.copy(), int(rng.integers(1, 2 + int(min(_LONGEST, 4 / size))))
            gain = _leap(density, root, proposal, work, size * rng.uniform(0.7, 1.2), leaps, counters)
            after = self._jacobian() if gain > -100 else 0.0
            chance = math.exp(min(0.0, gain + after - jacobian)) if gain > -100 else 0.0
            if rng.random() < chance:
                point, rewards, jacobian = proposal, density.rewards.copy(), after
            if step >= warm_up:
                kept[step - warm_up] = rewards
            else:
                # The Jacobian's jumps reject some moves however short the step, so they do not count against it.
                smooth = math.exp(min(0.0, gain)) if gain > -100 else 0.0
                size = min(2.0, size * math.exp((smooth - _ACCEPTANCE) * (0.3 if 5 * step < 4 * warm_up else 0.05)))
                if step % 10 == 0:
                    density.at(point, work[1])
                    curvature.append(self._curvature())
                if step in refits:
                    root, curvature = _inverse_root(curvature), curvature[-1:]
            self._beat += 1
        return kept

    def prepare(self) -> None:
        """Returns once it has compiled."""

    def pulse(self) -> int:
        return self._beat

    def stop(self) -> None:
        self._is_stopping = True

    def close(self) -> None:
        """It holds nothing."""

    def _jacobian(self) -> float:
        from scipy import sparse

        best = self._density.best
        if (key := best.tobytes()) not in self._jacobians:
            if len(self._jacobians) * len(best) > 10**7:
                self._jacobians.clear()
            if self._dense is not None:
                self._jacobians[key] = float(np.linalg.slogdet(np.eye(len(best)) - self._dense[best])[1])
            else:
                factors = sparse.linalg.splu(sparse.csc_array(sparse.eye_array(len(best)) - self._moves[best]))
                self._jacobians[key] = float(np.log(np.abs(factors.U.diagonal())).sum())
        return self._jacobians[key]

    def _curvature(self) -> Any:
        """The prior's precision, plus the demonstrations' Fisher information, at the last point looked at."""
        from scipy import sparse

        density, owner = self._density, self._owner
        backup, counts = (
            sparse.eye_array(len(density.live)) - self._moves[density.best],
            np.bincount(owner, density.shown),
        )
        mean = sparse.csr_array((density.odds, (owner, np.arange(len(owner))))) @ self._moves
        centred = self._moves - mean[owner]
        return backup.T @ backup + centred.T @ (
            centred * (density.sharpness**2 * counts[owner] * density.odds)[:, None]
        )


def _inverse_root(curvatures: list[Any]) -> Floats:
    """Lower triangular, with root' root as the covariance."""
    from scipy import linalg

    mean = (sum(curvatures[1:], curvatures[0]) / len(curvatures)).toarray()
    return np.ascontiguousarray(
        linalg.solve_triangular(linalg.cholesky(mean, lower=True), np.eye(len(mean)), lower=True)
    )
