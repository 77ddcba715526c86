"""Bayesian inverse reinforcement learning (Ramachandran and Amir, 2007), by Hamiltonian Monte Carlo.

Each state's reward r(s) has a standard normal prior, and the demonstrator takes actions with the probabilities pi(. |
s) = softmax(rationality * Q*(s, .)). The paper walks among rewards and plans at each step. Here the chain moves among
optimal values v, from which the rewards follow with no planning (Bajgar and others, 2024):

    r(s) = v(s) - max_a discount * sum_s' P(s' | s, a) v(s')
    log p(v) = -sum_s r(s)^2 / 2 + sum_{s, a} n(s, a) log pi(a | s) + log det(I - discount * P*) + constant

n counts the demonstrations, and P* is the greedy policy's transition matrix. The determinant is the Jacobian of the
change of variables. It is piecewise constant, so it enters the Metropolis test but not the gradient.

Shapes use S for the states, L for those that have an action, and K for the state-action pairs.
"""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bellmesh.agents.planning.problem import Problem
from bellmesh.core.arrays import Floats, Ints, Seeds
from bellmesh.core.jit.kernels import kernel
from bellmesh.core.streams import Stream, Use, spawn
from bellmesh.envs.tables.model import Model

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MOST_STATES = 2000
_TARGET_ACCEPTANCE = 0.7
_MOST_LEAPS = 100


@kernel(fastmath=True)
class LogPosterior(NamedTuple):
    """log p(v) without its Jacobian term, and its gradient. A state with no action has the value 0.

    The fields from `values` to `rewards` describe the point that was last given to `at`.
    """

    problem: Problem
    live: Ints
    """Shape (L,). The states that have an action."""
    demonstrated: Floats
    """Shape (K,). How often each pair was demonstrated."""
    values: Floats
    slope: Floats
    """Shape (S,), as is `values`. The gradient."""
    ahead: Floats
    """Shape (K,). discount * P v, which is Q* less the state's reward."""
    policy: Floats
    """Shape (K,). pi(a | s) in the states that have demonstrations, and uniform in the others."""
    best: Ints
    """Shape (L,), as is `rewards`. The greedy pair of each state."""
    rewards: Floats
    discount: float
    rationality: float

    def at(self, point: Floats, gradient: Floats) -> float:
        """Return the log density at the values `point`, and fill in its `gradient`. Both have shape (L,)."""
        problem, total = self.problem, 0.0
        self.slope[:] = 0.0
        for i, state in enumerate(self.live):
            self.values[state] = point[i]
        for i, state in enumerate(self.live):
            best, normaliser, count = np.int64(problem.first_pair[state]), 0.0, 0.0
            for pair in problem.pairs(state):
                self.ahead[pair], count = (
                    self.discount * problem.expected(pair, self.values),
                    count + self.demonstrated[pair],
                )
                best = np.int64(pair) if self.ahead[pair] > self.ahead[best] else best
            self.best[i], self.rewards[i] = best, point[i] - self.ahead[best]
            total -= self.rewards[i] ** 2 / 2
            self.slope[state] -= self.rewards[i]
            for pair in problem.pairs(state):
                self.policy[pair] = math.exp(self.rationality * (self.ahead[pair] - self.ahead[best])) if count else 1.0
                normaliser += self.policy[pair]
            for pair in problem.pairs(state):
                self.policy[pair] /= normaliser
                total += self.demonstrated[pair] * self.rationality * (self.ahead[pair] - self.ahead[best])
                pull = self.rationality * (self.demonstrated[pair] - count * self.policy[pair]) + self.rewards[i] * (
                    np.int64(pair) == best
                )
                for outcome in problem.outcomes(pair):
                    self.slope[problem.next_state[outcome]] += self.discount * pull * problem.probability[outcome]
            total -= count * math.log(normaliser)
        for i, state in enumerate(self.live):
            gradient[i] = self.slope[state]
        return total


@kernel(fastmath=True)
def _leapfrog(
    posterior: LogPosterior, root: Floats, point: Floats, work: Floats, size: float, leaps: int, counters: Seeds
) -> float:
    """Draw a momentum, and move `point` by `leaps` leapfrog steps of this `size`.

    The inverse mass matrix is root' root, and `work` is scratch of shape (2, L). Returns the fall in the Hamiltonian,
    which is the log of the Metropolis ratio without the Jacobian.
    """
    momentum, gradient = work[0], work[1]
    log_ratio = -posterior.at(point, gradient)
    for i in range(len(point)):
        momentum[i] = Stream(counters, 0).normal()
        log_ratio += momentum[i] ** 2 / 2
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
            end = posterior.at(point, gradient)
    for i in range(len(point)):
        log_ratio -= momentum[i] ** 2 / 2
    return log_ratio + end


class Chains:
    """A worker that runs any of the sampler's Markov chains, each from its own seed.

    Rewards are in units of the prior's standard deviation, so `rationality` must already be multiplied by that.
    """

    def __init__(self, model: Model, demonstrated: Floats, discount: float, rationality: float, seed: int) -> None:
        from scipy import sparse

        problem, live, self._seed, self._steps_done = Problem.of(model), model.live_states, seed, 0
        self._posterior = LogPosterior(
            problem=problem,
            live=live,
            demonstrated=np.array(demonstrated),
            values=np.zeros(problem.size),
            slope=np.zeros(problem.size),
            ahead=np.zeros(len(demonstrated)),
            policy=np.zeros(len(demonstrated)),
            best=np.zeros(len(live), np.int64),
            rewards=np.zeros(len(live)),
            discount=discount,
            rationality=rationality,
        )
        outcomes = problem.probability, problem.next_state.astype(np.int64), problem.first_outcome.astype(np.int64)
        self._moves = discount * sparse.csr_array(outcomes, (len(demonstrated), problem.size))[:, live]
        self._dense = self._moves.toarray() if len(live) <= 200 else None
        self._owner, self._is_stopping = np.searchsorted(live, model.pair_state), False
        self._log_jacobians: dict[bytes, float] = {}
        _leapfrog(
            self._posterior,
            np.eye(len(live)),
            np.zeros(len(live)),
            np.zeros((2, len(live))),
            0.0,
            0,
            np.zeros(1, np.uint64),
        )

    def run(self, chain: int, warm_up: int, draws: int) -> Floats:
        """Run chain number `chain`, and return its draws of the rewards, of shape (draws, L).

        The number of leaps is drawn for each proposal. During the warm-up, the step size is tuned toward an acceptance
        rate of 0.7, and the mass matrix is set several times to the mean curvature at the points visited.
        """
        posterior, count = self._posterior, len(self._posterior.live)
        counters = spawn(self._seed, Use.INFERENCE, 2, chain)
        rng, work = np.random.default_rng(counters[1]), np.zeros((2, count))
        point, kept, size = rng.standard_normal(count), np.empty((draws, count)), 0.1
        posterior.at(point, work[1])
        rewards, jacobian, curvature = posterior.rewards.copy(), self._log_jacobian(), [self._curvature()]
        root, refits = _inverse_root(curvature), {warm_up * share // 20 for share in (1, 2, 4, 7, 12)}
        for step in range(warm_up + draws):
            if self._is_stopping:
                break
            proposal, leaps = point.copy(), int(rng.integers(1, 2 + int(min(_MOST_LEAPS, 4 / size))))
            log_ratio = _leapfrog(posterior, root, proposal, work, size * rng.uniform(0.7, 1.2), leaps, counters)
            after = self._log_jacobian() if log_ratio > -100 else 0.0
            acceptance = math.exp(min(0.0, log_ratio + after - jacobian)) if log_ratio > -100 else 0.0
            if rng.random() < acceptance:
                point, rewards, jacobian = proposal, posterior.rewards.copy(), after
            if step >= warm_up:
                kept[step - warm_up] = rewards
            else:
                # The Jacobian's jumps reject some moves however short the step, so they do not count against it.
                smooth = math.exp(min(0.0, log_ratio)) if log_ratio > -100 else 0.0
                size = min(
                    2.0, size * math.exp((smooth - _TARGET_ACCEPTANCE) * (0.3 if 5 * step < 4 * warm_up else 0.05))
                )
                if step % 10 == 0:
                    posterior.at(point, work[1])
                    curvature.append(self._curvature())
                if step in refits:
                    root, curvature = _inverse_root(curvature), curvature[-1:]
            self._steps_done += 1
        return kept

    def prepare(self) -> None:
        """Do nothing. The constructor compiles the kernels, so a reply to this shows that the worker is ready."""

    def pulse(self) -> int:
        """A count that rises while a chain runs, by which a supervisor tells that the worker is alive."""
        return self._steps_done

    def stop(self) -> None:
        """Make `run` return at its next step. Its draws are then not to be used."""
        self._is_stopping = True

    def close(self) -> None:
        """Do nothing, since there is nothing to release."""

    def _log_jacobian(self) -> float:
        """log det(I - discount * P*) at the last point evaluated. It is cached by greedy policy."""
        from scipy import sparse

        best = self._posterior.best
        if (key := best.tobytes()) not in self._log_jacobians:
            if len(self._log_jacobians) * len(best) > 10**7:
                self._log_jacobians.clear()
            if self._dense is not None:
                self._log_jacobians[key] = float(np.linalg.slogdet(np.eye(len(best)) - self._dense[best])[1])
            else:
                factors = sparse.linalg.splu(sparse.csc_array(sparse.eye_array(len(best)) - self._moves[best]))
                self._log_jacobians[key] = float(np.log(np.abs(factors.U.diagonal())).sum())
        return self._log_jacobians[key]

    def _curvature(self) -> csr_array:
        """The prior's precision plus the demonstrations' Fisher information, at the last point evaluated.

        It has shape (L, L). With B = I - discount * P*, and n(s) the number of demonstrations in s, it is:

            B' B + rationality^2 * sum_s n(s) Cov_{a ~ pi(. | s)} [discount * P(. | s, a)]
        """
        from scipy import sparse

        posterior, owner = self._posterior, self._owner
        backup, counts = (
            sparse.eye_array(len(posterior.live)) - self._moves[posterior.best],
            np.bincount(owner, posterior.demonstrated),
        )
        mean = sparse.csr_array((posterior.policy, (owner, np.arange(len(owner))))) @ self._moves
        centred = self._moves - mean[owner]
        return backup.T @ backup + centred.T @ (
            centred * (posterior.rationality**2 * counts[owner] * posterior.policy)[:, None]
        )


def _inverse_root(curvatures: list[csr_array]) -> Floats:
    """The lower triangular `root` for which root' root is the inverse of the mean curvature."""
    from scipy import linalg

    mean = (sum(curvatures[1:], curvatures[0]) / len(curvatures)).toarray()
    return np.ascontiguousarray(
        linalg.solve_triangular(linalg.cholesky(mean, lower=True), np.eye(len(mean)), lower=True)
    )
