"""Users' environments, sound and faulty, for the tests to load as FILE.py:Name."""

import time
from typing import NamedTuple

import gymnasium as gym
import numpy as np

import bellmesh


class Signed(gym.Env):
    """Pays minus the action, of -1, 0 and 1, and moves between the observations 5 and 6."""

    observation_space = gym.spaces.Discrete(2, start=5)
    action_space = gym.spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 5, {}

    def step(self, action):
        assert action in (-1, 0, 1)
        return self.np_random.integers(5, 7), -action, False, False, {}


class Loop(gym.Env):
    """Pays 1 for ever, and every third step is cut off or, with `ends`, is the end."""

    observation_space = action_space = gym.spaces.Discrete(1)

    def __init__(self, ends=False):
        self.ends = ends

    def reset(self, *, seed=None, options=None):
        self.age = 0
        return 0, {}

    def step(self, action):
        self.age += 1
        return 0, 1.0, self.ends and self.age == 3, self.age == 3, {}


class Masked(gym.Env):
    """Action 0 would pay most, but is never legal."""

    observation_space = gym.spaces.Tuple([gym.spaces.Discrete(2), gym.spaces.Discrete(2, start=3)])
    action_space = gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        return (1, 3), {"action_mask": np.array([0, 1, 1], np.int8)}

    def step(self, action):
        assert action != 0
        return (1, 3), (5, -1, -2)[action], False, False, {"action_mask": np.array([0, 1, 1], np.int8)}


class Faulty(gym.Env):
    """Goes wrong at its step number `at`."""

    observation_space = action_space = gym.spaces.Discrete(2)

    def __init__(self, fault, at=3):
        self.fault, self.at, self.steps = fault, at, 0

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        self.steps += 1
        if self.steps != self.at:
            return 0, 1.0, False, False, {}
        if self.fault == "raise":
            raise RuntimeError("the pump jammed")
        if self.fault == "hang":
            time.sleep(5)
        return {
            "nan": (0, float("nan"), False, False, {}),
            "outside": (2, 0.0, False, False, {}),
            "negative": (-1, 0.0, False, False, {}),
            "huge": (2**32, 0.0, False, False, {}),
            "fraction": (0.5, 0.0, False, False, {}),
            "old": (0, 0.0, False, {}),
            "hang": (0, 1.0, False, False, {}),
        }[self.fault]


@bellmesh.simulator
class Corridor(NamedTuple):
    """Walk from 0 to `length` at a cost of 1 a step. Stepping left at 0 is illegal."""

    length: int = 4
    fault: int = 0

    def describe(self):
        return bellmesh.Layout(bellmesh.Discrete(self.length + 1), bellmesh.Discrete(3, start=-1))

    def reset(self, state, rng):
        state[0] = 0
        return 0

    def allows(self, state, action):
        return state[0] + action >= 0

    def step(self, state, action, rng):
        state[0] += action
        if self.fault == 1:
            state[7] = 0
        return (state[0] + 100 * (self.fault == 2), -1.0 if self.fault != 3 else np.nan, state[0] == self.length)
