"""A partially observable model: a hidden MDP and a sensor."""

import dataclasses
import functools
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bellmesh.core.arrays import Floats, Ints, Seeds, read_only
from bellmesh.core.errors import InputError
from bellmesh.core.spaces import Discrete
from bellmesh.core.streams import Stream
from bellmesh.envs.description import Description
from bellmesh.envs.environment import Environment, Session
from bellmesh.envs.models.mdp import MDP
from bellmesh.envs.models.sampling import AliasTable, TableSession, TableSimulator
from bellmesh.envs.simulator import Layout, simulator
from bellmesh.envs.tables.building import SUM_TOLERANCE, Matrix

if TYPE_CHECKING:
    from scipy import sparse

NOTHING_YET = "(start)"
_MOST_UNROLLED = 20_000_000


@dataclass(frozen=True, eq=False, repr=False)
class POMDP(Environment):
    """A partially observable MDP: a hidden MDP, and a sensor that gives P(observation | action, next state).

    Build one with `POMDP.of`. As an environment it shows only observations, with one more, `(start)`, before the first
    action.
    """

    mdp: MDP
    """The problem as it would be if the state could be seen."""
    observations: Discrete
    sensor: sparse.csr_array
    """A SciPy CSR array whose row `action * states + next_state` is the distribution of the observation."""

    offers = ("a simulator",)

    @classmethod
    def of(cls, mdp: MDP, sensor: Matrix, observations: Sequence[str] | None = None) -> POMDP:
        """Build a POMDP from an MDP that allows every action everywhere, a sensor, and the observations' names.

        `sensor` is dense with shape (actions, next states, observations), or sparse with row `action * states + state`.
        """
        from scipy import sparse

        rows = mdp.actions.size * mdp.states.size
        if not sparse.issparse(sensor) and np.shape(sensor)[:-1] == (mdp.actions.size, mdp.states.size):
            sensor = np.reshape(sensor, (rows, -1))
        if np.ndim(sensor) != 2 or np.shape(sensor)[0] != rows:
            raise InputError("A sensor has a distribution over the observations for each action and next state.")
        matrix = sparse.csr_array(sensor, dtype=float, copy=True)
        matrix.check_format()
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        if not ((matrix.data > 0).all() and np.allclose(sums := matrix.sum(axis=1), 1, rtol=0, atol=SUM_TOLERANCE)):
            raise InputError("Each of a sensor's distributions must be 0 or more and sum to 1.")
        if len(mdp.action) != rows:
            raise InputError("The legal actions would reveal the state, so a POMDP must allow every action everywhere.")
        matrix.data /= np.repeat(sums, np.diff(matrix.indptr))
        return cls(mdp, Discrete(matrix.shape[1], names=None if observations is None else tuple(observations)), matrix)

    @functools.cached_property
    def rewards(self) -> Floats:
        """The expected rewards, with shape (actions, states)."""
        return read_only(np.ascontiguousarray(self.mdp.reward.reshape(self.mdp.states.size, -1).T))

    @functools.cached_property
    def moves(self) -> sparse.csr_array:
        """A CSR array with row `action * states + state`, of the moves after which the episode goes on."""
        return self.transitions(ending=False)

    def transitions(self, ending: bool) -> sparse.csr_array:
        """The transitions that end the episode, or those that do not, as a CSR array like `moves`."""
        from scipy import sparse

        mdp, states = self.mdp, self.mdp.states.size
        row = np.repeat(mdp.action.astype(np.int64) * states + mdp.pair_state, np.diff(mdp.first_outcome))
        kept = np.full(len(row), not ending) if mdp.terminal is None else mdp.terminal == ending
        return sparse.csr_array((mdp.probability[kept], (row[kept], mdp.next_state[kept])), (len(mdp.action), states))

    def unrolled(self, horizon: int) -> POMDP:
        """The same problem with the time in its state, `step * states + state`, ending after `horizon` steps."""
        mdp, states = self.mdp, self.mdp.states.size
        if horizon * len(mdp.next_state) > _MOST_UNROLLED:
            raise InputError(
                f"The horizon times the transitions is past the limit of {_MOST_UNROLLED:,}. Use a discount."
            )
        step, pair = np.arange(horizon)[:, None], np.repeat(np.arange(len(mdp.action)), np.diff(mdp.first_outcome))
        longer = MDP.from_transitions(
            *(
                step * states + mdp.pair_state[pair],
                mdp.action[pair],
                np.minimum(step + 1, horizon - 1) * states + mdp.next_state,
            ),
            *(mdp.probability, mdp.reward[pair]),
            terminal=(step == horizon - 1) | (False if mdp.terminal is None else mdp.terminal),
            name=mdp.name,
            start=np.pad(mdp.start, (0, (horizon - 1) * states)),
        )
        rows = np.arange(mdp.actions.size)[:, None] * states + np.tile(np.arange(states), horizon)
        return POMDP(longer, self.observations, self.sensor[rows.ravel()])

    @functools.cached_property
    def description(self) -> Description:
        shown = Discrete(
            self.observations.size + 1, names=(*self.observations.labels(), NOTHING_YET), title=self.observations.title
        )
        return dataclasses.replace(self.mdp.description, observations=shown, settable_states=0, hidden=True)

    @functools.cached_property
    def identity(self) -> str:
        sensor = self.sensor.data.tobytes() + self.sensor.indices.tobytes() + self.sensor.indptr.tobytes()
        return hashlib.sha256(self.mdp.identity.encode() + sensor).hexdigest()[:32]

    @functools.cached_property
    def simulator(self) -> HiddenSimulator:
        sensor = AliasTable.of(self.sensor.indptr, self.sensor.data, self.sensor.indices, np.zeros(self.sensor.nnz))
        return HiddenSimulator(self.mdp.simulator, sensor, self.mdp.states.size, self.observations.size)

    def __repr__(self) -> str:
        return f"<POMDP {self.mdp.name}: {self.mdp.states.size:,} states, {self.observations.size:,} observations>"

    def __reduce__(self) -> tuple[object, ...]:
        return POMDP, (self.mdp, self.observations, self.sensor)

    def open(self, seeds: Seeds) -> Session:
        return TableSession(self.description, self.simulator, [self.mdp.states.size], seeds)


@simulator
class HiddenSimulator(NamedTuple):
    """The simulator of a POMDP. It steps the hidden MDP, and then draws an observation from the sensor."""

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
