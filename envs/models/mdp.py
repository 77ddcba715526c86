"""A known model as an environment, which can be simulated and saved."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from bellmesh.core.arrays import Seeds
from bellmesh.envs.environment import Environment, Session
from bellmesh.envs.models.model import Model
from bellmesh.envs.models.sampling import TableSession, TableSimulator


@dataclass(frozen=True, eq=False, repr=False)
class MDP(Model, Environment):
    """A Markov decision process. Build one with `from_transitions`, `from_arrays` or `from_function`."""

    @staticmethod
    def from_transitions(
        state: ArrayLike,
        action: ArrayLike,
        next_state: ArrayLike,
        probability: ArrayLike,
        reward: ArrayLike,
        **more: Any,
    ) -> "MDP":
        """Build a model from one entry for each outcome: see `bellmesh.envs.building.from_transitions`."""
        from bellmesh.envs.models.building import from_transitions

        return from_transitions(state, action, next_state, probability, reward, **more)

    @staticmethod
    def from_arrays(P: Any, R: Any, **more: Any) -> "MDP":
        """Build a model from a transition matrix: see `bellmesh.envs.building.from_arrays`."""
        from bellmesh.envs.models.building import from_arrays

        return from_arrays(P, R, **more)

    @staticmethod
    def from_function(outcomes: Any, start: Any, **more: Any) -> "MDP":
        """Build a model by exploring from the start: see `bellmesh.envs.exploring.from_function`."""
        from bellmesh.envs.models.from_function import from_function

        return from_function(outcomes, start, **more)

    def save(self, path: Path | str) -> None:
        """Write a `.csv`, `.tsv`, `.npz` or `.mdp` file."""
        from bellmesh.envs.files import write_model

        write_model(self, Path(path))

    @property
    def model(self) -> "MDP":
        return self

    @functools.cached_property
    def simulator(self) -> TableSimulator:
        return TableSimulator.of(self)

    def open(self, seeds: Seeds) -> Session:
        return TableSession(self.description, self.simulator, [self.states.size], seeds)
