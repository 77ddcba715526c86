"""Discounted problems of several shapes as (P, R, discount), built with SciPy alone so that a peer can load them."""

import numpy as np
from scipy import sparse, stats


def _matrix(successors, probability):
    """From arrays that broadcast to (state, action, outcome)."""
    successors, probability = np.broadcast_arrays(successors, probability)
    states, actions, outcomes = successors.shape
    rows = np.repeat(np.arange(states * actions), outcomes)
    P = sparse.csr_matrix((probability.ravel(), (rows, successors.ravel())), shape=(states * actions, states))
    P.eliminate_zeros()
    return P


def random(states, actions=10, outcomes=10, discount=0.99):
    rng = np.random.default_rng(1)
    P = _matrix(
        rng.integers(states, size=(states, actions, outcomes)), rng.dirichlet([1] * outcomes, (states, actions))
    )
    return P, rng.random((states, actions)), discount


def inventory(capacity=300, most=40, discount=0.995):
    stock, order, demand = np.ogrid[: capacity + 1, : most + 1, :60]
    chance = stats.poisson(20).pmf(demand) / stats.poisson(20).cdf(59)
    held = np.minimum(stock + order, capacity)
    profit = 5 * np.minimum(held, demand) - 0.05 * held - 2 * order - 10 * (order > 0)
    return _matrix(np.maximum(held - demand, 0), chance), (chance * profit).sum(2), discount


def chain(states=20_000, discount=0.9999):
    """A current runs against the way to the one large reward."""
    state = np.arange(states)[:, None, None]
    reward = np.zeros((states, 2))
    reward[0, 0], reward[-1, 1] = 0.001, 1
    moves = np.clip(state + np.array([-1, 0, 1]), 0, states - 1)
    return _matrix(moves, np.array([[1, 0, 0], [0.05, 0.35, 0.6]])), reward, discount


def queue(places=5000, discount=0.999):
    """Choose one of four service rates."""
    length, service = np.arange(places + 1)[:, None, None], np.array([0.2, 0.3, 0.4, 0.5])
    chance = np.stack([service, 0.65 - service, np.full(4, 0.35)], axis=1)
    cost = 0.01 * length[:, 0] + 10 * service**2
    return _matrix(np.clip(length + np.array([-1, 0, 1]), 0, places), chance), -cost, discount


def tandem(places=120, discount=0.999):
    """Two queues in a row share one server."""
    first, second = np.divmod(np.arange((places + 1) ** 2), places + 1)
    here = first * (places + 1) + second
    arrive = here + (first < places) * (places + 1)
    serve = np.stack([here - places * ((first > 0) & (second < places)), here - (second > 0)], axis=1)
    successors = np.stack([np.stack([arrive] * 2, axis=1), serve], axis=2)
    return _matrix(successors, np.array([0.3, 0.7])), -0.01 * np.stack([first + 2 * second] * 2, axis=1), discount


def replacement(states=10_000, discount=0.9999):
    """Wear grows by up to 3 a step, and replacing jumps back to 0."""
    wear, more = np.arange(states)[:, None], np.arange(4)
    successors = np.stack([np.minimum(wear + more, states - 1), 0 * wear + more], axis=1)
    return _matrix(successors, np.full(4, 0.25)), -np.hstack([wear / states, 0 * wear + 500.0]), discount


def shuffled(problem):
    """The same problem with its states in a random order."""
    P, R, discount = problem
    order = np.random.default_rng(2).permutation(len(R))
    return P[(order[:, None] * R.shape[1] + np.arange(R.shape[1])).ravel()][:, order], R[order], discount


PROBLEMS = {
    "inventory, 301 x 41": inventory,
    "chain of 20,000, discount 0.9999": chain,
    "queue of 5,000, discount 0.999": queue,
    "the queue, states shuffled": lambda: shuffled(queue()),
    "tandem queues, 121 x 121, discount 0.999": tandem,
    "replacement, 10,000 states, discount 0.9999": replacement,
    "random, 20,000 x 4 x 3, discount 0.9999": lambda: random(20_000, 4, 3, 0.9999),
}
