"""What a learner is: a NamedTuple of arrays and parts, with `build`, `act`, `learn` and `estimate`."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from bellmesh.agents.state import declare_roles
from bellmesh.core.arrays import Floats, Ints
from bellmesh.core.errors import InputError
from bellmesh.core.jit.kernels import kernel, with_defaults
from bellmesh.core.objective import Kind, Objective
from bellmesh.core.spaces import Box, Space
from bellmesh.envs.description import Mode
from bellmesh.envs.models.sampling import MAX_TABLE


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
    tuning: Any = None
    """The `Tuning` whose rule is searched, in place of a policy of the learner's own."""
    known: Any = None
    """For an agent that plans: its own copy of a POMDP, a game or a simulator. It never sees the hidden state."""

    @property
    def choices(self) -> int:
        """The number of actions, or of dimensions if they are continuous."""
        return self.actions.outputs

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

    values: Floats | None
    """None unless the observations are discrete states."""
    actions: Ints | None = None
    """The action to take in each state; with a horizon, a row for each step. None for a passive learner."""
    q: Floats | None = None
    visits: Floats | None = None
    """How often it acted in each state."""
    controller: Any = None
    """Its policy as a `Controller`, if that is not a table of states."""
    states: Space | None = None
    """What `values` and `actions` are by, if that is not the observation."""
    details: Mapping[str, Any] = field(default_factory=dict)
    """More for the result's JSON."""
    span: Floats | None = None
    """For drawing: the lowest and highest continuous observations that matter."""
    value_function: Any = None
    """For drawing: a function from an array of observations to their values."""
    notes: tuple[str, ...] = ()
    """What the result must say about it, such as any fallback."""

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
        return cls(np.where(visits.ravel() > 0, values.ravel(), np.nan), visits=visits.ravel())


@dataclass(frozen=True)
class Uncertainty:
    """What a posterior says about each state. NaN where it says nothing."""

    low: Floats
    high: Floats
    """The ends of a 95% credible interval for the value."""
    probability_best: Floats | None = None
    """By state and action."""
    notes: tuple[str, ...] = ()


def rms_error(estimate: Estimate, truth: Floats) -> float:
    """Over the states that have both an estimate and a true value."""
    errors = np.asarray(estimate.values) - truth
    return float(np.sqrt(np.mean(errors[known] ** 2))) if (known := ~np.isnan(errors)).any() else np.nan


@dataclass(frozen=True)
class Needs:
    """What a learner asks of its problem."""

    objectives: tuple[Kind, ...] = ("discounted", "total")
    passive: bool = False
    """It estimates the values of `Task.policy` and does not choose its own actions."""
    longest_round: int = 2**24
    """The most steps that a worker should take between merges: under a second's work."""
    continuous_observations: bool = False
    actions: Literal["discrete", "continuous", "any"] = "discrete"
    knows: Literal["a game", "a simulator"] | None = None
    """What it must be given as `Task.known`."""
    whole_episodes: bool = False
    """It judges episodes from the environment's own start, one at a time."""
    usual_steps: int = 1_000_000
    lanes: int | None = None
    """Its default, if the environment's does not suit it."""


class _Defaults:
    def begin(self, lane: int) -> None:
        """An episode starts in this lane."""

    def has_room(self, steps: int) -> bool:
        """Whether this many more steps can be learned without `grown`."""
        return True

    def grown(self, steps: int) -> Any:
        """In Python: this learner with room for `steps` more."""
        return self

    def uncertainty(self, task: Task) -> Uncertainty | None:
        """In Python: what its posterior says, if it has one."""
        return None


def learner(cls: Any = None, /, *, needs: Needs = Needs(), defaults: type = object, **options: bool) -> Any:
    """Make a NamedTuple a learner. Each array field declares its role: see `agents.state`. It defines:

    - `build(task, **options)`, a class method in plain Python;
    - `act(lane, state, legal, rng)`, returning an action and the probability with which it was chosen;
    - `learn(lane, transition, rng)`, which is told the action really taken;
    - `estimate(task)`, in plain Python, returning an `Estimate`;
    - optionally, any method of `_Defaults`. Any that it lacks are taken from `defaults`, then from there;
    - optionally, in plain Python, `rebuild()`, which brings derived arrays up to date after several workers' changes
      are merged, and `settle()`, which runs after every round.
    """
    if cls is None:
        return functools.partial(learner, needs=needs, defaults=defaults, **options)
    cls.needs = needs
    return declare_roles(with_defaults(cls, (defaults, _Defaults), ("build", "act", "learn", "estimate"), **options))
