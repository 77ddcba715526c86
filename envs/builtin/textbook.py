"""Small undiscounted problems from Sutton and Barto."""

import numpy as np

from bellmesh.core.options import in_range
from bellmesh.core.spaces import Discrete
from bellmesh.envs.builtin.grids import Cells
from bellmesh.envs.models.mdp import MDP
from bellmesh.envs.tables.building import check_size


def gambler(goal: int = 100, heads: float = 0.4) -> MDP:
    """Stake part of the capital on a coin until it is 0 or `goal`. A state's value is the chance of winning."""
    in_range("goal", goal, 2)
    in_range("heads", heads, 0, 1)
    check_size("gambler", goal, goal**2 / 2)
    capital, stake = np.nonzero(
        np.arange(1, goal // 2 + 1) <= np.minimum(np.arange(goal), goal - np.arange(goal))[:, None]
    )
    after = capital[:, None] + (stake[:, None] + 1) * np.array([1, -1])
    return MDP.from_transitions(
        *(capital[:, None], stake[:, None], after, [heads, 1 - heads], after == goal),
        terminal=after % goal == 0,
        actions=Discrete(goal // 2, start=1),
        name="gambler",
        discount=1.0,
    )


def cliff(width: int = 12, height: int = 4, fall_reward: float = -100.0) -> MDP:
    """Walk along a cliff at -1 a step. A fall pays `fall_reward` and returns to the start."""
    in_range("width", width, 3)
    in_range("height", height, 2)
    check_size("cliff", width * height, 4 * width * height)
    ground = np.ones((height, width), bool)
    ground[-1, 1:-1] = False
    cells = Cells(ground)
    start, goal = cells.grid[-1, [0, -1]]
    falls = np.zeros((len(cells), 4), bool)
    falls[cells.grid[-2, 1:-1], 2] = falls[start, 1] = True
    after = np.where(falls, start, cells.moves())
    after[goal] = goal
    reward = np.where(falls, fall_reward, -1.0) * (np.arange(len(cells)) != goal)[:, None]
    return cells.model(
        "cliff",
        after[..., None],
        np.ones(1),
        reward[..., None],
        terminal=(after == goal)[..., None],
        start=start,
        discount=1.0,
    )


def random_walk(states: int = 5, left_reward: float = 0.0) -> MDP:
    """Step left or right at random from the middle. Leaving on the right pays 1."""
    in_range("states", states, 1)
    check_size("random-walk", states, 2 * states)
    state = np.arange(states)[:, None]
    after = state + np.array([-1, 1])
    return MDP.from_transitions(
        *(state, 0, np.clip(after, 0, states - 1), 0.5, (after == states) + left_reward * (after < 0)),
        terminal=(after < 0) | (after == states),
        states=Discrete(states, start=1),
        actions=["walk"],
        name="random-walk",
        start=states // 2,
        discount=1.0,
    )
