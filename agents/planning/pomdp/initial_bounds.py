"""Quick bounds on a POMDP's values, from which the search starts.

Each is a set of vectors over the states, and its bound at a belief b is the greatest of their products with b.
"""

import math

import numpy as np

from bellmesh.agents.contract import ANY_ACTION, ActionTable
from bellmesh.agents.planning import planner
from bellmesh.agents.planning.pomdp.dynamics import Dynamics
from bellmesh.core.arrays import Floats, Ints
from bellmesh.core.errors import BellmeshError, UnboundedError
from bellmesh.core.jit.kernels import kernel
from bellmesh.core.objective import Objective
from bellmesh.core.timing import stopwatch
from bellmesh.envs.models.pomdp import POMDP

_MOST_SWEEPS = 10_000
_MOST_WORK = 5e8
_NO_BOUND = "With discount 1 this POMDP has no finite bounds. Use a discount below 1, or a horizon."


def qmdp(pomdp: POMDP, objective: Objective, seconds: float, steps: int | None = None) -> Floats:
    """The QMDP upper bound, of shape (A, S): the underlying MDP's Q* (Littman, Cassandra and Kaelbling, 1995).

    It is the value if the state were seen from the next step on. The planner's error bound is added, so that it holds
    even if `seconds` run out. `steps` is the most that an episode can last, if that is known.
    """
    found = planner.plan(pomdp.mdp, objective, time_limit=seconds)
    if not np.isfinite(q := found.q_values() + found.answer.error_bound).all():
        q = np.full(len(q), _trivial_bound(max(0.0, pomdp.rewards.max()), steps, not found.converged))
    return np.ascontiguousarray(q.reshape(pomdp.rewards.T.shape).T)


def informed(pomdp: POMDP, discount: float, above: Floats, tolerance: float, seconds: float) -> Floats:
    """The fast informed upper bound, of shape (A, S), in which the state is seen one step late (Hauskrecht, 2000):

        Q(s, a) <- r(s, a) + discount * sum_o max_a' sum_s' P(s' | s, a) Z(o | a, s') Q(s', a')

    It starts from the upper bound `above` and only ever lowers an entry, so it is a true bound after every sweep. It
    stops when no entry falls by more than `tolerance`, or at a limit of time or work.
    """
    q, dynamics, actions = np.ascontiguousarray(above.T), Dynamics.of(pomdp), len(above)
    room = np.zeros((pomdp.observations.size, actions)), np.zeros(pomdp.observations.size + 1, np.int64)
    work = actions * float(np.diff(pomdp.sensor.indptr).mean()) * (pomdp.moves.nnz + q.size)
    with stopwatch() as elapsed:
        for _ in range(min(_MOST_SWEEPS, math.ceil(_MOST_WORK / work))):
            if (
                elapsed() + 1e-9 * work > seconds
                or _informed_sweep(dynamics, pomdp.rewards, discount, q, *room) <= tolerance
            ):
                break
    return np.ascontiguousarray(q.T)


def blind(
    pomdp: POMDP, objective: Objective, seconds: float | None = None, steps: int | None = None
) -> tuple[Floats, Ints]:
    """A lower bound from the blind policies: always taking one action, and acting uniformly at random.

    Returns their values less the planner's error bound, of shape (n, S), and their actions, of shape (n,). A policy is
    left out if it has no finite values or if there is no time for it. `steps` is as for `qmdp`.
    """
    vectors, actions, size, left = [], [], pomdp.mdp.states.size, seconds
    with stopwatch() as elapsed:
        for action in (*range(pomdp.mdp.actions.size), ANY_ACTION):
            found = planner.evaluate(
                pomdp.mdp, objective, ActionTable.deterministic(np.full(size, action)), time_limit=left
            )
            if np.isfinite(values := found.values - found.answer.error_bound).all():
                vectors.append(values)
                actions.append(action)
            if seconds is not None and (left := seconds - elapsed()) <= 0:
                break
    if not vectors:
        worst = _trivial_bound(min(0.0, pomdp.rewards.min()), steps, left is not None and left <= 0)
        return np.full((1, size), worst), np.array([ANY_ACTION])
    return np.array(vectors), np.array(actions)


def _trivial_bound(reward: float, steps: int | None, is_late: bool) -> float:
    """The total of `reward` at every step, for when the planner has found no bound. Raises if `steps` is unknown."""
    if steps:
        return float(reward * steps)
    raise BellmeshError("The time limit passed before there was any bound.") if is_late else UnboundedError(_NO_BOUND)


@kernel
def _informed_sweep(
    dynamics: Dynamics, rewards: Floats, discount: float, q: Floats, sums: Floats, listed: Ints
) -> float:
    """One sweep of the fast informed bound, in place on `q` of shape (S, A). Returns the largest fall.

    `sums`, of shape (O, A), and `listed` are scratch, all zeros between calls.
    """
    fall = 0.0
    for state in range(len(q) - 1, -1, -1):
        for action in range(q.shape[1]):
            ahead = 0.0
            for is_adding in (True, False):
                for move in dynamics.moves(action, state):
                    after = dynamics.next_state[move]
                    for emission in dynamics.emissions(action, after):
                        seen, weight = (
                            dynamics.observation[emission],
                            dynamics.probability[move] * dynamics.likelihood[emission],
                        )
                        if is_adding:
                            listed[seen] = 1
                            for other in range(q.shape[1]):
                                sums[seen, other] += weight * q[after, other]
                        elif listed[seen]:
                            ahead, listed[seen] = ahead + sums[seen, sums[seen].argmax()], 0
                            sums[seen] = 0.0
            value = min(q[state, action], rewards[action, state] + discount * ahead)
            fall, q[state, action] = max(fall, q[state, action] - value), value
    return fall
