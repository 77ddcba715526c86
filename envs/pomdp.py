"""A partially observable model: a hidden MDP and a sensor."""

import dataclasses
import functools
import hashlib
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..core.arrays import Ints, Seeds
from ..core.spaces import Discrete
from ..core.streams import Stream
from .environment import Description, Environment, Session
from .model import MDP
from .sampling import AliasTable, TableSession, TableSimulator
from .simulator import Layout, simulator

NOTHING_YET = "(start)"


@dataclass(frozen=True, eq=False, repr=False)
class POMDP(Environment):
    """As an environment it shows only observations, with one more, `(start)`, before the first action."""

    mdp: MDP
    """The problem as it would be if the state could be seen."""
    observations: Discrete
    sensor: Any
    """A SciPy CSR array whose row `action * states + next_state` is the distribution of the observation."""

    @functools.cached_property
    def description(self) -> Description:  # type: ignore[override]
        shown = Discrete(self.observations.size + 1, names=(*self.observations.labels(), NOTHING_YET))
        return dataclasses.replace(self.mdp.description, observations=shown, settable_states=0, hidden=True)

    @functools.cached_property
    def identity(self) -> str:
        sensor = self.sensor.data.tobytes() + self.sensor.indices.tobytes() + self.sensor.indptr.tobytes()
        return hashlib.sha256(self.mdp.identity.encode() + sensor).hexdigest()[:32]

    @functools.cached_property
    def simulator(self) -> "HiddenSimulator":
        sensor = AliasTable.of(self.sensor.indptr, self.sensor.data, self.sensor.indices, np.zeros(self.sensor.nnz))
        return HiddenSimulator(self.mdp.simulator, sensor, self.mdp.states.size, self.observations.size)

    def __repr__(self) -> str:
        return f"<POMDP {self.mdp.name}: {self.mdp.states.size:,} states, {self.observations.size:,} observations>"

    def __reduce__(self) -> tuple[Any, ...]:
        return POMDP, (self.mdp, self.observations, self.sensor)

    def open(self, seeds: Seeds) -> Session:
        return TableSession(self.description, self.simulator, [self.mdp.states.size], seeds)


@simulator
class HiddenSimulator(NamedTuple):
    hidden: TableSimulator
    sensor: AliasTable
    states: int
    nothing_yet: int

    def reset(self, state: Ints, rng: Stream) -> int:
        self.hidden.reset(state, rng)
        return self.nothing_yet

    def step(self, state: Ints, action: int, rng: Stream) -> tuple[int, float, bool]:
        next_state, reward, terminated = self.hidden.step(state, action, rng)
        return self.sensor.draw(action * self.states + next_state, rng)[0], reward, terminated

    def allows(self, state: Ints, action: int) -> bool:
        return self.hidden.allows(state, action)

    def describe(self) -> Layout:
        return dataclasses.replace(self.hidden.describe(), observations=Discrete(self.nothing_yet + 1))
