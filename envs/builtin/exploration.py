"""Problems that are hard to explore."""

import numpy as np

from bellmesh.core.options import in_range
from bellmesh.envs.models.mdp import MDP
from bellmesh.envs.tables.building import check_size


def chain(states: int = 5, slip: float = 0.2) -> MDP:
    """Strens's chain: `a` moves on, and pays 10 at the far end; `b` returns to the start for 2."""
    in_range("states", states, 1)
    in_range("slip", slip, 0, 1)
    check_size("chain", states, 4 * states)
    state, action, happens = np.indices((states, 2, 2))
    after = np.where(happens == 0, np.minimum(state + 1, states - 1), 0)
    reward = np.where(happens == 0, 10.0 * (state == states - 1), 2.0)
    probability = np.where(happens == action, 1 - slip, slip)
    return MDP.from_transitions(state, action, after, probability, reward, actions=["a", "b"], name="chain", start=0)


def double_loop() -> MDP:
    """Two loops of five steps. The easy one pays 1; the other pays 2, but a wrong action leaves it."""
    after = [[1, 5], [2, 2], [3, 3], [4, 4], [0, 0], [0, 6], [0, 7], [0, 8], [0, 0]]
    state, action = np.indices((9, 2))
    return MDP.from_transitions(
        state, action, after, 1.0, (state == 4) + 2.0 * (state == 8), name="double-loop", start=0
    )


def riverswim(states: int = 6) -> MDP:
    """Osband's RiverSwim: a trifle on the left bank, and a large reward upstream."""
    in_range("states", states, 2)
    check_size("riverswim", states, 4 * states)
    state, action, move = np.indices((states, 2, 3))
    probability = np.tile([[1, 0, 0], [0.05, 0.6, 0.35]], (states, 1, 1))
    probability[0, 1], probability[-1, 1] = [0, 0.4, 0.6], [0.4, 0.6, 0]
    reward = 0.005 * ((state == 0) & (action == 0)) + ((state == states - 1) & (action == 1))
    after = np.clip(state + move - 1, 0, states - 1)
    return MDP.from_transitions(
        state, action, after, probability, reward, actions=["left", "right"], name="riverswim", start=0
    )


def deep_sea(size: int = 10, seed: int = 0) -> MDP:
    """bsuite's DeepSea: only going right at every one of `size` steps pays, and going right costs a little."""
    in_range("size", size, 1)
    in_range("seed", seed, 0)
    check_size("deep-sea", size**2 / 2, size**2)
    row, column = (index[:, None] for index in np.tril_indices(size))
    right = np.arange(2) == np.random.default_rng(seed).integers(2, size=row.shape)
    state, last = np.arange(len(row))[:, None], row == size - 1
    after = np.where(last, state, (row + 1) * (row + 2) // 2 + np.maximum(0, column + 2 * right - 1))
    return MDP.from_transitions(
        *(state, np.arange(2), after, 1.0, right * ((column == size - 1) - 0.01 / size)),
        terminal=last,
        states=[f"({r}, {c})" for r, c in zip(row.ravel().tolist(), column.ravel().tolist(), strict=True)],
        name="deep-sea",
        start=0,
        discount=1.0,
    )


def bandit(arms: int = 10, means: tuple[float, ...] | None = None, noise: float | None = None, seed: int = 0) -> MDP:
    """One pull an episode. An arm pays 1 with its probability in `means`, or that mean plus normal `noise`."""
    in_range("arms", arms, 1, 10**7)
    in_range("seed", seed, 0)
    mean = np.random.default_rng(seed).random(arms) if means is None else np.atleast_1d(means)
    arm = np.arange(len(mean))[:, None]
    if noise is None:
        probability, reward = np.stack([mean, 1 - mean], axis=1), np.array([1.0, 0.0])
    else:
        in_range("noise", noise, 0)
        probability, reward = np.ones(1), mean[:, None]
    return MDP.from_transitions(0, arm, 0, probability, reward, terminal=True, noise=noise, name="bandit", discount=1.0)
