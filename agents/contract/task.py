"""The problem that a learner is built for."""

from dataclasses import dataclass

from bellmesh.agents.contract.policy import Chooser, Policy, TunableRule
from bellmesh.core.errors import InputError
from bellmesh.core.objective import Objective
from bellmesh.core.spaces import Finite, Space, indexed
from bellmesh.envs.description import Mode
from bellmesh.envs.environment import Environment
from bellmesh.envs.models.sampling import MAX_TABLE


class TooManyStates(InputError):
    """A table cannot have a row for every observation. The learner is then built on the states that it visits."""


def table_shape(observations: Space, actions: Space) -> tuple[int, int] | None:
    """The numbers of states and of actions, if a table can have an entry for each pair."""
    states, choices = indexed(observations), indexed(actions)
    return (states.size, choices.size) if states and choices and states.size * choices.size <= MAX_TABLE else None


@dataclass(frozen=True)
class Task:
    """All that a learner is told about its problem."""

    observations: Space
    actions: Space
    objective: Objective
    """For sizing its parts and for planning. It learns with the discount of each step."""
    mode: Mode = "offline"
    """Online, what it earns while learning counts."""
    lanes: int = 1
    """How many episodes each worker has open at once."""
    workers: int = 1
    policy: Policy | None = None
    """The policy that a passive learner follows."""
    deadline: float | None = None
    """The seconds allowed from an observation to its action."""
    seed: int = 0
    """For whatever a learner draws as it is built. It is the same for all the workers."""
    tuning: TunableRule | None = None
    """The rule whose parameters are searched, in place of a policy of the learner's own."""
    known: Environment | None = None
    """For an agent that plans: its own copy of a POMDP, a game or a simulator. It never sees the hidden state."""

    @property
    def choices(self) -> int:
        """The number of actions, or of dimensions if they are continuous."""
        return self.actions.outputs

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of a table with an entry for each state and action."""
        if shape := table_shape(self.observations, self.actions):
            return shape
        if not isinstance(self.observations, Finite) or not isinstance(self.actions, Finite):
            raise InputError("A table needs discrete observations and actions.")
        size = f"{self.observations.size:,} x {self.actions.size:,}"
        raise TooManyStates(f"A table of {size} is past the limit of {MAX_TABLE:,} entries.")

    def followed(self) -> Chooser:
        """The compiled form of `policy`, for a passive learner to act with."""
        if self.policy is None:
            raise InputError("There is no policy to follow. Give one with --policy.")
        return self.policy.chooser()
