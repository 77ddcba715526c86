"""Problems whose state is hidden."""

import itertools

import numpy as np

from bellmesh.core.options import in_range
from bellmesh.core.spaces import Discrete
from bellmesh.envs.models.mdp import MDP
from bellmesh.envs.models.pomdp import POMDP
from bellmesh.envs.tables.building import check_size

_PUBLISHED = {
    (4, 4): [(3, 1), (2, 1), (1, 3), (1, 0)],
    (7, 8): [(2, 0), (0, 1), (3, 1), (6, 3), (2, 4), (3, 4), (5, 5), (1, 6)],
}
_MOVES = {"north": (0, 1), "east": (1, 0), "south": (0, -1), "west": (-1, 0)}


def tiger(accuracy: float = 0.85) -> POMDP:
    """A tiger is behind one of two doors. Listening costs 1; opening pays 10, or -100 for it, and starts over."""
    in_range("accuracy", accuracy, 0, 1)
    state, action, after = np.indices((2, 3, 2))
    reward = np.where(action == 0, -1.0, np.where(action == state + 1, -100.0, 10.0))
    doors, actions = ["tiger-left", "tiger-right"], ["listen", "open-left", "open-right"]
    model = MDP.from_transitions(
        state,
        action,
        after,
        np.where(action == 0, state == after, 0.5),
        reward,
        name="tiger",
        discount=0.95,
        states=doors,
        actions=actions,
    )
    sensor = np.full((3, 2, 2), 0.5)
    sensor[0] = [[accuracy, 1 - accuracy], [1 - accuracy, accuracy]]
    return POMDP.of(model, sensor, doors)


def rock_sample(size: int = 4, rocks: int = 4, half_distance: float = 20.0, seed: int = 0) -> POMDP:
    """Smith and Simmons's rover: +10 for sampling a good rock and for leaving by the east, -10 for a bad rock.

    Checking a rock is sure from beside it, and half as telling at `half_distance`. Any other exit, and sampling where
    there is no rock, costs 100 and ends.
    """
    in_range("size", size, 1)
    in_range("rocks", rocks, 1, min(30, size * size))
    in_range("half_distance", half_distance, 1e-9)
    in_range("seed", seed, 0)
    count, actions = size * size * 2**rocks, [*_MOVES, "sample", *(f"check-{rock}" for rock in range(rocks))]
    check_size("rock-sample", count, 4 * count * len(actions))
    drawn = np.random.default_rng(seed).choice(size * size, rocks, replace=False)
    places = np.array(_PUBLISHED.get((size, rocks) if seed == 0 else (0, 0)) or np.stack(np.divmod(drawn, size), 1))
    x, y, good = (index.ravel() for index in np.indices((size, size, 2**rocks)))
    after, reward = np.tile(np.arange(count + 1)[:, None], len(actions)), np.zeros((count + 1, len(actions)))
    for action, (east, north) in enumerate(_MOVES.values()):
        inside = (x + east >= 0) & (x + east < size) & (y + north >= 0) & (y + north < size)
        after[:-1, action] = np.where(inside, ((x + east) * size + y + north) * 2**rocks + good, count)
        reward[:-1, action] = np.where(inside, 0.0, 10.0 if east > 0 else -100.0)
    after[:-1, 4], reward[:-1, 4] = count, -100.0
    sensor = np.zeros((len(actions), count + 1, 3))
    sensor[:, :, 0] = 1.0
    for rock, (at_x, at_y) in enumerate(places):
        is_good, here = (good >> rock) & 1, np.flatnonzero((x == at_x) & (y == at_y))
        after[here, 4], reward[here, 4] = here & ~(1 << rock), 20.0 * is_good[here] - 10
        right = (1 + 2 ** (-np.hypot(x - at_x, y - at_y) / half_distance)) / 2
        says_good = np.where(is_good, right, 1 - right)
        sensor[5 + rock, :-1] = np.stack([0 * right, says_good, 1 - says_good], 1)
    start = np.append((x == 0) & (y == size // 2), False) / 2**rocks
    kinds = ["".join("G" if code >> rock & 1 else "b" for rock in range(rocks)) for code in range(2**rocks)]
    names = (*(f"({i},{j}) {kind}" for i, j, kind in itertools.product(range(size), range(size), kinds)), "gone")
    model = MDP.from_transitions(
        np.arange(count + 1)[:, None],
        np.arange(len(actions)),
        after,
        1.0,
        reward,
        terminal=after == count,
        states=Discrete(count + 1, names=names),
        actions=actions,
        name="rock-sample",
        start=start,
        discount=0.95,
    )
    return POMDP.of(model, sensor, ["nothing", "good", "bad"])
