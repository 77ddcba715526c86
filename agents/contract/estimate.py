"""What a learner reports having learned."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from bellmesh.agents.contract.policy import Policy
from bellmesh.core.arrays import Array, Floats, Ints
from bellmesh.core.spaces import Space


@dataclass(frozen=True)
class Estimate:
    """What a learner has learned, in rewards. Where it has no experience, values are NaN and the action is -1."""

    values: Floats | None = None
    """The value of each state, if the states can be listed."""
    actions: Ints | None = None
    """The index of the action to take in each state; with a horizon, a row for each step. None if it is passive."""
    q: Floats | None = None
    """By state and action."""
    visits: Floats | None = None
    """How often it acted in each state."""
    policy: Policy | Callable[..., object] | None = None
    """Its policy, if `actions` cannot say it. A function `policy(state, legal)` that returns an action serves."""
    states: Space | None = None
    """What `values` and `actions` are by, if that is not the observation."""
    details: Mapping[str, object] = field(default_factory=dict)
    """More for the result's JSON."""
    span: Floats | None = None
    """For drawing: the lowest and highest continuous observations that matter."""
    value_function: Callable[[Array], Floats] | None = None
    """For drawing: a function from an array of observations to their values."""
    notes: tuple[str, ...] = ()
    """What the result must say about it, such as any fallback."""

    @classmethod
    def greedy(cls, q: Floats, visits: Floats) -> Estimate:
        """The best of the actions that have been tried in each state."""
        tried = visits > 0
        known = np.where(tried, q, -np.inf)
        actions = known.argmax(axis=1)
        values = np.take_along_axis(known, actions[:, None], axis=1)[:, 0]
        reached = values != -np.inf
        shown = np.where(reached, values, np.nan), np.where(reached, actions, -1), np.where(tried, q, np.nan)
        return cls(*shown, visits.sum(axis=1))

    @classmethod
    def passive(cls, values: Floats, visits: Floats) -> Estimate:
        """The values of the states that have been visited."""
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
    """The root-mean-square error, over the states that have both an estimate and a true value."""
    errors = np.asarray(estimate.values) - truth
    return float(np.sqrt(np.mean(errors[known] ** 2))) if (known := ~np.isnan(errors)).any() else np.nan
