"""A Markov decision process as an environment, which can be built, simulated and saved."""

import functools
from dataclasses import dataclass
from pathlib import Path

from numpy.typing import ArrayLike

from bellmesh.core.arrays import Ints, Seeds
from bellmesh.envs.environment import Environment, Session
from bellmesh.envs.files.formats import write_model
from bellmesh.envs.models.sampling import TableSession, TableSimulator
from bellmesh.envs.tables import building
from bellmesh.envs.tables.building import Matrix, Names
from bellmesh.envs.tables.from_function import Outcomes, from_function
from bellmesh.envs.tables.model import Model


@dataclass(frozen=True, eq=False, repr=False)
class MDP(Model, Environment):
    """A Markov decision process. Build one with `from_transitions`, `from_arrays` or `from_function`."""

    @classmethod
    def of(cls, model: Model) -> MDP:
        """The MDP that has a table's arrays, which are shared and not copied."""
        return cls(**model.__getstate__())

    @classmethod
    def from_transitions(
        cls,
        state: ArrayLike,
        action: ArrayLike,
        next_state: ArrayLike,
        probability: ArrayLike,
        reward: ArrayLike,
        *,
        terminal: ArrayLike | None = None,
        noise: ArrayLike | None = None,
        states: Names = None,
        actions: Names = None,
        name: str = "model",
        costs: bool = False,
        start: ArrayLike | None = None,
        discount: float | None = None,
        step_limit: float | None = None,
        grid: Ints | None = None,
    ) -> MDP:
        """Build an MDP from arrays that broadcast to one entry for each outcome, in any order.

        A pair of state and action that has no entry is illegal. Each pair's probabilities must sum to 1 within 1e-5.

        Args:
            state, action, next_state: Indices, counted from 0.
            probability: The probability of the outcome, given its state and action.
            reward: What the outcome pays.
            terminal: Whether the outcome ends the episode.
            noise: The standard deviation of normal noise on a simulated reward. It is the same within a pair.
            states, actions: A count, a list of names or a `Discrete`. By default, enough for the largest index.
            name: What results and errors call the model.
            costs: Whether `reward` holds costs, which are minimised and reported as costs.
            start: A state's index, or a probability for each state. By default, uniform over those with an action.
            discount: The discount to use when a command is given no objective.
            step_limit: Simulated episodes are cut off after this many steps. Exact values ignore it.
            grid: For drawing, a matrix with the state in each cell, top row first, or -1 for a wall.
        """
        return cls.of(
            building.from_transitions(
                *(state, action, next_state, probability, reward),
                terminal=terminal,
                noise=noise,
                states=states,
                actions=actions,
                name=name,
                costs=costs,
                start=start,
                discount=discount,
                step_limit=step_limit,
                grid=grid,
            )
        )

    @classmethod
    def from_arrays(
        cls,
        P: Matrix,
        R: Matrix,
        *,
        states: Names = None,
        actions: Names = None,
        name: str = "model",
        costs: bool = False,
        start: ArrayLike | None = None,
        discount: float | None = None,
        step_limit: float | None = None,
        grid: Ints | None = None,
    ) -> MDP:
        """Build an MDP with S states and A actions from its transition probabilities and rewards.

        An action is illegal where its row of `P` is empty, or its reward is -inf (its cost +inf). The arrays of a CSR
        matrix with 32-bit indices are shared, not copied: do not change them afterwards.

        Args:
            P: Dense with shape (S, A, S), or SciPy sparse with shape (S * A, S) and row `s * A + a`.
            R: Dense or sparse, with shape (S, A). With either shape of `P`, it has a reward for each transition.

        The keywords are those of `from_transitions`.
        """
        return cls.of(
            building.from_arrays(
                *(P, R),
                states=states,
                actions=actions,
                name=name,
                costs=costs,
                start=start,
                discount=discount,
                step_limit=step_limit,
                grid=grid,
            )
        )

    @classmethod
    def from_function(
        cls,
        outcomes: Outcomes,
        start: object,
        *,
        max_states: int = 1_000_000,
        noise: ArrayLike | None = None,
        name: str = "model",
        costs: bool = False,
        discount: float | None = None,
        step_limit: float | None = None,
        grid: Ints | None = None,
    ) -> MDP:
        """Build an MDP from a function that lists a state's outcomes, by visiting every state that can be reached.

        States and actions may be anything hashable. Numbers, and tuples of numbers, are put in sorted order.

        Args:
            outcomes: `outcomes(state)` yields (action, next_state, probability, reward), with `terminal` as an
                optional fifth item. Where that is true, `next_state` may be None.
            start: A state, or a dict from states to their probabilities.
            max_states: Finding more states than this is an error, so that an unbounded model cannot fill the memory.

        The other keywords are those of `from_transitions`.
        """
        return cls.of(
            from_function(
                *(outcomes, start, max_states),
                noise=noise,
                name=name,
                costs=costs,
                discount=discount,
                step_limit=step_limit,
                grid=grid,
            )
        )

    def save(self, path: Path | str) -> None:
        """Write a `.csv`, `.tsv`, `.npz` or `.mdp` file."""
        write_model(self, Path(path))

    @property
    def model(self) -> MDP:
        return self

    @functools.cached_property
    def simulator(self) -> TableSimulator:
        """The compiled simulator that samples from the table."""
        return TableSimulator.of(self)

    def open(self, seeds: Seeds) -> Session:
        return TableSession(self.description, self.simulator, [self.states.size], seeds)
