"""The result of `train`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bellmesh.agents.contract import Estimate, Learner, Policy, Uncertainty
from bellmesh.agents.policies.base import BasePolicy
from bellmesh.agents.policies.function import FunctionPolicy
from bellmesh.core.arrays import Arrays, Floats, Ints
from bellmesh.core.intervals import Interval
from bellmesh.core.spaces import Space
from bellmesh.envs.description import Mode
from bellmesh.envs.environment import Environment
from bellmesh.results.base import HIDDEN, OPTIONAL, shown
from bellmesh.results.tables import TableFields, Tables, UncertaintyFields, table_fields, uncertainty_fields
from bellmesh.results.value_surface import plane
from bellmesh.server.runs.folder import RunFolder


@dataclass(frozen=True, kw_only=True)
class Run(Tables):
    """What `train` learned, and how the learning went."""

    agent: str
    mode: Mode
    workers: int
    lanes: int
    seed: int
    steps: int
    episodes: int
    total_reward: float
    """Earned while learning; a cost if `costs`."""
    unvisited: int | None = field(default=None, metadata=OPTIONAL)
    """How many states the learner never acted in. They have no value and no action."""
    regret: float | None = field(default=None, metadata=OPTIONAL)
    """Online, with a known model: the sum of V*(s) - Q*(s, a) over the steps taken."""
    deadline_misses: int | None = field(default=None, metadata=OPTIONAL)
    policy_value: float | None = field(default=None, metadata=OPTIONAL)
    """With a known model: the exact value from the start, acting at random in unvisited states."""
    optimal_value: float | None = field(default=None, metadata=OPTIONAL)
    rms_error: float | None = field(default=None, metadata=OPTIONAL)
    """For a passive learner with a known model: the error of `values`, over the states that have one."""
    gap: float | None = field(default=None, metadata=OPTIONAL)
    """With `until_gap`: a bound on the policy's loss from the start."""
    converged: bool | None = field(default=None, metadata=OPTIONAL)
    value: Interval | None = field(default=None, metadata=OPTIONAL)
    """For a tuned rule: its value on episodes that the search never saw."""
    details: Mapping[str, Any] = field(repr=False, metadata=HIDDEN)
    """What only this agent reports. Its keys are attributes too, and are in the JSON."""
    curve: Arrays = field(repr=False, metadata=HIDDEN)
    """The running totals after each round."""
    estimate: Estimate = field(repr=False, metadata=HIDDEN)
    learner: Learner = field(repr=False, metadata=HIDDEN)

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("details", ()):
            raise AttributeError(name)
        return self.details[name]

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {name: self._json(name, value) for name, value in self.details.items()}

    def save(self, folder: RunFolder) -> None:
        from bellmesh.envs.files.csv_output import write_csv

        with folder.writing("curve.csv") as file:
            write_csv(file, self.curve)
        super().save(folder)

    def _view(self) -> Arrays:
        if self.values is None:
            return plane(self.env, self.estimate)
        return super()._view() | ({} if self.estimate.visits is None else {"visits": self.estimate.visits})

    def _q_entries(self) -> tuple[Ints, Ints, Floats] | None:
        if self.estimate.q is None:
            return None
        state, action = np.nonzero(~np.isnan(self.estimate.q))
        return state, action, shown(self.env, self.estimate.q[state, action])


class LearnedFields(TableFields, UncertaintyFields):
    """The fields of `Tables` that come from a learner."""

    notes: tuple[str, ...]
    env: Environment
    learned: Policy | None
    states: Space | None


def learned_fields(
    env: Environment, estimate: Estimate, uncertainty: Uncertainty | None, notes: tuple[str, ...] = ()
) -> LearnedFields:
    """The fields of `Tables`, from what a learner has estimated. Its own notes follow `notes`."""
    policy = estimate.policy
    assert policy is None or isinstance(policy, BasePolicy)  # `Agent.estimate` has wrapped any other kind.
    if uncertainty and env.description.masked and isinstance(estimate.policy, FunctionPolicy):
        uncertainty, notes = None, (*notes, "With features there are no intervals where some actions are illegal.")
    return {
        "notes": (*notes, *estimate.notes, *(uncertainty.notes if uncertainty else ())),
        "env": env,
        "learned": policy,
        "states": None if estimate.values is None else estimate.states,
        **table_fields(env, estimate.values, estimate.actions),
        **uncertainty_fields(env, uncertainty),
    }
