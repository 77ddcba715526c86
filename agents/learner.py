"""What a learner is: a NamedTuple of arrays and parts, with `build`, `act`, `learn` and `estimate`."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..core.arrays import Floats, Ints
from ..core.errors import InputError
from ..core.kernels import kernel, with_defaults
from ..core.objective import Kind, Objective
from ..core.spaces import Box, Space
from ..envs.environment import Mode
from ..envs.sampling import MAX_TABLE
from .state import declare_roles


@dataclass(frozen=True)
class Task:
    """All that a learner is told about its problem."""

    observations: Space
    actions: Space
    objective: Objective
    mode: Mode = "offline"
    lanes: int = 1
    workers: int = 1
    policy: Any = None
    """The `Policy` that a passive learner follows."""
    deadline: float | None = None
    """The seconds allowed from an observation to its action."""
    seed: int = 0
    """For whatever a learner draws as it is built. It is the same for all the workers."""

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of a table with an entry for each state and action."""
        if isinstance(self.observations, Box) or isinstance(self.actions, Box):
            raise InputError("A table needs discrete observations and actions.")
        states, actions = self.observations.size, self.actions.size
        if states * actions > MAX_TABLE:
            raise InputError(f"A table of {states:,} x {actions:,} is past the limit of {MAX_TABLE:,} entries.")
        return states, actions


class Transition(NamedTuple):
    """One step. After `terminated` nothing follows; after `truncated` alone the future still counts."""

    state: Any
    legal: Any
    action: Any
    reward: float
    next_state: Any
    next_legal: Any
    terminated: bool
    truncated: bool
    imposed: bool = False
    """The action was not the one that the learner chose."""


@kernel
def target(step: Transition, discount: float, future: float) -> float:
    """The reward, plus the discounted `future` unless the episode has ended."""
    return step.reward + (0.0 if step.terminated else discount * future)


@dataclass(frozen=True)
class Estimate:
    """What a learner has learned. Where it has no experience, values are NaN and the action is -1."""

    values: Floats
    actions: Ints | None = None
    """The action to take in each state; with a horizon, a row for each step. None for a passive learner."""
    q: Floats | None = None
    visits: Floats | None = None
    """How often it acted in each state."""

    @classmethod
    def greedy(cls, q: Floats, visits: Floats) -> "Estimate":
        """The best of the actions that have been tried in each state."""
        tried = visits > 0
        known = np.where(tried, q, -np.inf)
        actions = known.argmax(axis=1)
        values = np.take_along_axis(known, actions[:, None], axis=1)[:, 0]
        reached = values != -np.inf
        shown = np.where(reached, values, np.nan), np.where(reached, actions, -1), np.where(tried, q, np.nan)
        return cls(*shown, visits.sum(axis=1))

    @classmethod
    def passive(cls, values: Floats, visits: Floats) -> "Estimate":
        return cls(np.where(visits > 0, values, np.nan).ravel(), visits=visits.ravel())


def rms_error(estimate: Estimate, truth: Floats) -> float:
    """Over the states that have both an estimate and a true value."""
    errors = estimate.values - truth
    return float(np.sqrt(np.mean(errors[known] ** 2))) if (known := ~np.isnan(errors)).any() else np.nan


@dataclass(frozen=True)
class Needs:
    """What a learner asks of its problem."""

    objectives: tuple[Kind, ...] = ("discounted", "total")
    passive: bool = False
    """It estimates the values of `Task.policy` and does not choose its own actions."""
    longest_round: int = 2**24
    """The most steps that a worker should take between merges: under a second's work."""


class _Defaults:
    def begin(self, lane: int) -> None:
        """An episode starts in this lane."""

    def has_room(self, steps: int) -> bool:
        """Whether this many more steps can be learned without `grown`."""
        return True

    def grown(self, steps: int) -> Any:
        """In Python: this learner with room for `steps` more."""
        return self

    def rebuild(self) -> None:
        """In Python, after several workers' changes are merged: bring the derived arrays up to date."""

    def settle(self) -> None:
        """In Python, after every round: a step of learning that needs all the round's experience."""


def settles(learner: Any) -> bool:
    return type(learner).settle is not _Defaults.settle


def learner(cls: Any = None, /, *, needs: Needs = Needs(), **options: bool) -> Any:
    """Make a NamedTuple a learner. Each array field declares its role: see `agents.state`. It defines:

    - `build(task, **options)`, a class method in plain Python;
    - `act(lane, state, legal, rng)`, returning an action and the probability with which it was chosen;
    - `learn(lane, transition, rng)`, which is told the action really taken;
    - `estimate(task)`, in plain Python, returning an `Estimate`;
    - optionally, any method of `_Defaults`.
    """
    if cls is None:
        return functools.partial(learner, needs=needs, **options)
    cls.needs = needs
    return declare_roles(with_defaults(cls, _Defaults, ("build", "act", "learn", "estimate"), **options))
