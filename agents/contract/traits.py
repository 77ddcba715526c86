"""What a learner says about itself, so that the code around it never has to guess."""

from dataclasses import dataclass
from typing import Literal

from bellmesh.agents import state
from bellmesh.agents.contract.task import Task, table_shape
from bellmesh.core.objective import Kind

FREQUENT_MERGES = 2**12
"""Workers' weights drift apart, so they are averaged after this many steps each."""
PLANNED_STATES = 2**12
"""`Needs.usual_states` where every plan passes over every row, used or not."""


@dataclass(frozen=True)
class Needs:
    """What a class of learners asks of its problem. A problem that does not fit is refused before it is built."""

    objectives: tuple[Kind, ...] = ("discounted", "total")
    """Any of "discounted", "total", "horizon" and "average"."""
    passive: bool = False
    """It estimates the values of `Task.policy` and does not choose its own actions."""
    longest_round: int = 2**24
    """The most steps that a worker should take between merges: under a second's work."""
    continuous_observations: bool = False
    """It takes observations that are vectors, as well as indices."""
    actions: Literal["discrete", "continuous", "any"] = "discrete"
    knows: Literal["a game", "a simulator"] | None = None
    """What it must be given as `Task.known`."""
    whole_episodes: bool = False
    """It judges episodes from the environment's own start, so it has no use for exploring starts."""
    usual_steps: int = 1_000_000
    """The length of a run if the user gives none."""
    usual_states: int = 2**18
    """Its rows by default, if a table cannot have one for every state. Fewer suit one that plans over them all."""
    lanes: int | None = None
    """Its default number of lanes, if the environment's does not suit it."""


@dataclass(frozen=True)
class Traits:
    """What a built learner is like, which may depend on its options. It or any part may define `traits(task)`."""

    tabular: bool = True
    """It has an action for each state, learned apart from the others."""
    history: int | None = 1
    """How many of the last observations it takes as its state. None if a belief sums up them all."""
    longest_round: int | None = None
    """The most steps between merges that this part can bear."""
    waits_for_merges: bool = False
    """It cannot learn about what is new until a merge, so its first rounds are short, whatever a merge costs."""


def traits_of(learner: object, task: Task) -> Traits:
    """The traits of a learner and all its parts together."""
    stated: list[Traits] = [hook(task) for hook in state.hooks(learner, "traits")]
    rounds = [one.longest_round for one in stated if one.longest_round is not None]
    has_table = table_shape(task.observations, task.actions) is not None
    if not (rounds or has_table or task.tuning or (task.known and not any(one.history != 1 for one in stated))):
        rounds = [FREQUENT_MERGES if task.workers > 1 else 2**20]
    return Traits(
        tabular=has_table and all(one.tabular for one in stated),
        history=next((one.history for one in stated if one.history != 1), 1),
        longest_round=min(rounds, default=None),
        waits_for_merges=any(one.waits_for_merges for one in stated),
    )
