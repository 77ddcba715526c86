"""Channel allocation in a cellular network (Singh and Bertsekas, 1997)."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bellmesh.core.arrays import Ints
from bellmesh.core.options import in_range
from bellmesh.core.spaces import Box, Discrete
from bellmesh.core.streams import Stream
from bellmesh.envs.environment import Environment
from bellmesh.envs.models.mdp import MDP
from bellmesh.envs.simulator import Layout, SimulatorEnvironment, simulator

_NOBODY = -1
_MOST_LISTED = 10_000


def channel_allocation(
    rows: int = 2, columns: int = 2, channels: int = 2, load: float = 1.0, listed: bool | None = None
) -> Environment:
    """Give each call a channel that no neighbouring cell is using, or refuse it. Each call accepted pays 1.

    The state is the calling cell, or -1, and then a flag for each cell and channel. `load` is each cell's
    traffic in erlangs. Up to 10,000 states it is a model; beyond that, or with `listed=false`, a simulator.
    """
    for name, value in (("rows", rows), ("columns", columns), ("channels", channels)):
        in_range(name, value, 1, 100)
    in_range("load", load, 1e-9)
    network = Network(rows, columns, channels, float(load))
    if not (network.count_states() <= _MOST_LISTED if listed is None else listed):
        return SimulatorEnvironment("channel-allocation", network, {})
    return MDP.from_function(network.outcomes, (_NOBODY, *[0] * network.slots()), name="channel-allocation")


@simulator
class Network(NamedTuple):
    """Each step has one event: a call in some cell, or the end of whatever call holds some cell's channel."""

    rows: int
    columns: int
    channels: int
    load: float

    def slots(self) -> int:
        return self.rows * self.columns * self.channels

    def reset(self, state: Ints, rng: Stream) -> Ints:
        state[:] = 0
        state[0] = _NOBODY
        return state

    def allows(self, state: Ints, action: int) -> bool:
        if action == self.channels or state[0] == _NOBODY:
            return action == self.channels
        row, column = divmod(state[0], self.columns)
        for down, across in ((0, 0), (0, 1), (1, 0), (0, -1), (-1, 0)):
            inside = 0 <= row + down < self.rows and 0 <= column + across < self.columns
            if inside and state[1 + ((row + down) * self.columns + column + across) * self.channels + action]:
                return False
        return True

    def step(self, state: Ints, action: int, rng: Stream) -> tuple[Ints, float, bool]:
        is_call = rng.uniform() * (self.load + self.channels) < self.load
        return state, self.advance(state, action, is_call, rng.below(self.slots())), False

    def advance(self, state: Ints, action: int, is_call: bool, slot: int) -> float:
        if action < self.channels:
            state[1 + state[0] * self.channels + action] = 1
        state[0] = slot // self.channels if is_call else _NOBODY
        state[1 + slot] *= is_call
        return 1.0 if action < self.channels else 0.0

    def describe(self) -> Layout:
        observations = Box(
            np.append(_NOBODY, np.zeros(self.slots())), np.append(self.rows * self.columns - 1, np.ones(self.slots()))
        )
        return Layout(observations, Discrete(self.channels + 1, names=self.action_names()), state_size=1 + self.slots())

    def action_names(self) -> tuple[str, ...]:
        return (*map(str, range(self.channels)), "refuse")

    def outcomes(self, state: tuple[int, ...]) -> Iterator[tuple[str, tuple[int, ...], float, float]]:
        for action, name in enumerate(self.action_names()):
            if self.allows(np.array(state), action):
                for is_call, slot in itertools.product((True, False), range(self.slots())):
                    after = np.array(state)
                    reward = self.advance(after, action, is_call, slot)
                    odds = self.load if is_call else self.channels
                    yield name, tuple(after.tolist()), odds / (self.load + self.channels) / self.slots(), reward

    def count_states(self) -> float:
        cells = self.rows * self.columns
        if cells > 16:
            return float("inf")
        busy = ((np.arange(2**cells)[:, None] >> np.arange(cells)) & 1).reshape(-1, self.rows, self.columns)
        clashes = (busy[:, 1:] & busy[:, :-1]).any(axis=(1, 2)) | (busy[:, :, 1:] & busy[:, :, :-1]).any(axis=(1, 2))
        return int(np.count_nonzero(~clashes)) ** self.channels * (cells + 1)  # type: ignore[no-any-return]
