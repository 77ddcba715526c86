"""A Markov decision process as a sparse table."""

import dataclasses
import functools
import hashlib
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from bellmesh.core.arrays import Flags, Floats, Ints, read_only
from bellmesh.core.objective import Objective
from bellmesh.core.spaces import Discrete
from bellmesh.envs.description import Description

if TYPE_CHECKING:
    from scipy import sparse

_ARRAYS = {
    "first_pair": np.int32,
    "action": np.int32,
    "reward": np.float64,
    "noise": np.float64,
    "first_outcome": np.int32,
    "next_state": np.int32,
    "probability": np.float64,
    "outcome_reward": np.float64,
    "terminal": np.bool_,
    "start": np.float64,
}


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """The transition table of a finite MDP, which is what planners take. `MDP` makes an environment of it.

    It is stored like a CSR matrix with two levels. Each state has a run of *pairs*, one for each legal action in order,
    and each pair has a run of *outcomes*. Memory is proportional to the number of outcomes. A state with no pair can
    only be entered as the episode ends.

    The constructor trusts its input, where `MDP.from_transitions` and `MDP.from_arrays` check theirs.
    """

    name: str
    states: Discrete
    actions: Discrete
    first_pair: Ints
    """State `s` has the pairs from `first_pair[s]` to `first_pair[s + 1]`."""
    action: Ints
    """The action of each pair."""
    reward: Floats
    """The expected reward of each pair. Costs are held with the sign changed."""
    first_outcome: Ints
    """Pair `p` has the outcomes from `first_outcome[p]` to `first_outcome[p + 1]`."""
    next_state: Ints
    """The state that each outcome leads to."""
    probability: Floats
    """The probability of each outcome, given its pair."""
    start: Floats
    """The probability that an episode starts in each state."""
    outcome_reward: Floats | None = None
    """The reward of each outcome, where it differs within a pair."""
    terminal: Flags | None = None
    """The outcomes that end the episode, if any do."""
    noise: Floats | None = None
    """The standard deviation of normal noise added to each pair's reward."""
    objective: Objective | None = None
    costs: bool = False
    step_limit: int | None = None
    """Simulated episodes are cut off after this many steps. Exact values ignore it."""
    grid: Ints | None = None
    """For drawing: the state in each cell, top row first, or -1 for a wall."""
    notes: tuple[str, ...] = ()
    """What was adjusted while the model was read."""

    def __post_init__(self) -> None:
        for name, dtype in _ARRAYS.items():
            if (array := getattr(self, name)) is not None:
                object.__setattr__(self, name, read_only(np.ascontiguousarray(array, dtype)))

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}: {self.states.size:,} states, {self.actions.size:,} actions>"

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self.__post_init__()

    @functools.cached_property
    def description(self) -> Description:
        """How the model looks as an environment."""
        return Description(
            self.name,
            self.states,
            self.actions,
            objective=self.objective,
            masked=len(self.action) < len(self.live_states) * self.actions.size,
            costs=self.costs,
            settable_states=len(self.live_states),
            restorable=True,
            compiled=True,
        )

    @functools.cached_property
    def identity(self) -> str:
        """A digest of the arrays and the step limit, by which a stored run recognises its model."""
        digest = hashlib.sha256(repr((self.step_limit, self.costs, self.actions.size)).encode())
        for name in _ARRAYS:
            digest.update(b"-" if (array := getattr(self, name)) is None else array)
        return digest.hexdigest()[:32]

    @property
    def live_states(self) -> Ints:
        """The states that have an action."""
        return np.flatnonzero(np.diff(self.first_pair))

    @property
    def pair_state(self) -> Ints:
        """The state of each pair."""
        return np.repeat(np.arange(self.states.size, dtype=np.int32), np.diff(self.first_pair))

    @property
    def has_actions(self) -> Flags:
        """For each state, whether any action can be taken there."""
        return self.first_pair[1:] > self.first_pair[:-1]

    @property
    def exits(self) -> Flags:
        """The states in which every action ends the episode."""
        going_on = np.ones(len(self.next_state), bool) if self.terminal is None else ~self.terminal
        owner = np.repeat(self.pair_state, np.diff(self.first_outcome))
        return np.logical_not(np.bincount(owner, going_on, self.states.size))

    def actions_in(self, state: int) -> list[int]:
        """The indices of the actions that are legal in a state."""
        legal: list[int] = self.action[self.first_pair[state] : self.first_pair[state + 1]].tolist()
        return legal

    def outcome_rewards(self) -> Floats:
        """The reward of each outcome, even where only each pair's is stored."""
        if self.outcome_reward is None:
            return np.repeat(self.reward, np.diff(self.first_outcome))
        return self.outcome_reward


class ModelWithSensor(NamedTuple):
    """The arrays of a partially observable model, as a file gives them. `POMDP` explains the fields."""

    model: Model
    observations: Discrete
    sensor: sparse.csr_array
