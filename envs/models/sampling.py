"""The compiled simulator of a transition table: one random draw and one cache line for each step."""

from typing import NamedTuple

import numpy as np

from bellmesh.core.arrays import Array, Floats, Ints, Seeds, apart, read_only, signed, small, unsigned
from bellmesh.core.errors import InputError
from bellmesh.core.jit.intrinsics import read
from bellmesh.core.jit.kernels import kernel
from bellmesh.core.spaces import Discrete, require_indexed
from bellmesh.core.streams import Stream
from bellmesh.envs.description import Description
from bellmesh.envs.environment import Batch, Session
from bellmesh.envs.simulator import Layout, Simulated, Simulator, simulator
from bellmesh.envs.tables.model import Model

MAX_TABLE = 2**29
"""The most pairs of state and action, legal or not, that a simulator or a learner's table can have."""

# Walker's alias method gives each transition a slot with two outcomes. The first is taken if the draw is
# below its threshold. `target` is twice the next state, plus 1 if the episode ends.
_OUTCOME = np.dtype([("reward", np.float64), ("target", np.uint32), ("threshold", np.uint32)], align=True)


@kernel
class AliasTable(NamedTuple):
    """Many discrete distributions, each sampled in constant time by Walker's alias method.

    Row `i` has the slots from `first[i]` to `first[i + 1]`. `draw` returns an outcome's target and its reward.
    """

    first: Ints
    outcomes: Array

    def draw(self, row: int, rng: Stream) -> tuple[int, float]:
        pick, coin = rng.halves()
        first = read(self.first, row)
        slot = unsigned(first + ((pick * (read(self.first, row + 1) - first)) >> 32))
        chosen = self.outcomes[slot, unsigned(coin >= self.outcomes[slot, 0]["threshold"])]
        return signed(chosen["target"]), chosen["reward"]

    @classmethod
    def of(cls, first: Ints, probability: Floats, target: Ints, reward: Floats) -> AliasTable:
        # The spare slot keeps a draw from an empty last row inside the array.
        outcomes = np.zeros((len(probability) + 1, 2), _OUTCOME)
        first = first.astype(np.uint32)
        widest = int(np.diff(first).max())
        scratch = np.empty(widest), np.empty(widest, np.int64)
        _fill_slots(first, read_only(probability), target.astype(np.uint32), read_only(reward), outcomes, *scratch)
        return cls(read_only(first), read_only(outcomes))


@kernel
def _fill_slots(
    first: Ints, probability: Floats, target: Ints, reward: Floats, outcomes: Array, share: Floats, work: Ints
) -> None:
    """Vose's construction. `work` holds underfull slots from its front and overfull ones from its back."""
    for row in range(len(first) - 1):
        offset = read(first, row)
        size = read(first, row + 1) - offset
        short, large = 0, size
        for i in range(size):
            share[i] = probability[offset + i] * size
            for side in range(2):
                outcomes[offset + i, side]["target"] = target[offset + i]
                outcomes[offset + i, side]["reward"] = reward[offset + i]
            if share[i] < 1:
                work[short] = i
                short += 1
            else:
                large -= 1
                work[large] = i
        while short > 0 and large < size:
            short -= 1
            needy, donor = work[short], work[large]
            outcomes[offset + needy, 0]["threshold"] = min(share[needy] * 2.0**32 + 0.5, 2.0**32 - 1)
            outcomes[offset + needy, 1]["target"] = target[offset + donor]
            outcomes[offset + needy, 1]["reward"] = reward[offset + donor]
            share[donor] -= 1 - share[needy]
            if share[donor] < 1:
                work[short] = donor
                short += 1
                large += 1


@kernel
def _noisy(reward: float, noise: Floats | None, row: int, rng: Stream) -> float:
    if noise is None:
        return reward
    return reward + float(noise[row]) * rng.normal()


@simulator
class TableSimulator(NamedTuple):
    """The simulator of a `Model`. A lane's state is one number, the index of the model's state."""

    transitions: AliasTable
    """Row `state * actions + action`."""
    starts: AliasTable
    """One row, the distribution of the start state."""
    live_states: Ints
    noise: Floats | None
    actions: int
    step_limit: int

    def reset(self, state: Ints, rng: Stream) -> int:
        state[0] = self.starts.draw(0, rng)[0]
        return signed(state[0])

    def place(self, state: Ints, index: int, rng: Stream) -> int:
        state[0] = self.live_states[index]
        return signed(state[0])

    def step(self, state: Ints, action: int, rng: Stream) -> tuple[int, float, bool]:
        row = signed(small(state[0] * self.actions + action))
        target, reward = self.transitions.draw(row, rng)
        state[0] = target >> 1
        return target >> 1, _noisy(reward, self.noise, row, rng), (target & 1) == 1

    def allows(self, state: Ints, action: int) -> bool:
        row = state[0] * self.actions + action
        return bool(self.transitions.first[row + 1] > self.transitions.first[row])

    def describe(self) -> Layout:
        states = (len(self.transitions.first) - 1) // self.actions
        return Layout(Discrete(states), Discrete(self.actions), step_limit=self.step_limit)

    @classmethod
    def of(cls, model: Model) -> TableSimulator:
        actions = model.actions.size
        size = model.states.size * actions
        if size > MAX_TABLE:
            raise InputError(f"{model.name} has {size:,} pairs of state and action; {MAX_TABLE:,} can be simulated.")
        rows = model.pair_state.astype(np.int64) * actions + model.action
        first = np.zeros(size + 1, np.int64)
        first[rows + 1] = np.diff(model.first_outcome)
        target = 2 * model.next_state.astype(np.int64) + (0 if model.terminal is None else model.terminal)
        transitions = AliasTable.of(np.cumsum(first), model.probability, target, model.outcome_rewards())
        possible = np.flatnonzero(model.start)
        starts = AliasTable.of(np.array([0, len(possible)]), model.start[possible], possible, np.zeros(len(possible)))
        noise = None
        if model.noise is not None:
            noise = np.zeros(size)
            noise[rows] = model.noise
            noise = read_only(noise)
        return cls(transitions, starts, read_only(model.live_states), noise, actions, model.step_limit or 0)


class TableSession(Session):
    """A session of a known model. The model was checked when it was built, so it needs no validation gate.

    Only a snapshot is checked: each entry of a lane's state must be from 0 to just below its entry in `limits`.
    """

    engine: Simulated

    def __init__(self, description: Description, instance: Simulator, limits: list[int], seeds: Seeds) -> None:
        self.description, self._limits = description, limits
        self.batch = apart(Batch.empty(description, len(seeds)))
        self.engine = apart(Simulated.of(instance, instance.describe(), seeds))

    def restore(self, snapshot: bytes) -> None:
        before = self.snapshot()
        super().restore(snapshot)
        observations = require_indexed(self.description.observations, "A model")
        for array, limits in ((self.engine.state, self._limits), (self.batch.observation, observations.size)):
            if not ((array >= 0) & (array < limits)).all():
                super().restore(before)
                raise InputError("The snapshot holds a state that this model does not have.")

    def _state(self) -> list[Array]:
        return self.engine.arrays(self.batch)
