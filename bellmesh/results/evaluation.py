"""The result of `evaluate`."""

from dataclasses import dataclass, field

from bellmesh.agents.planning import planner
from bellmesh.core.arrays import Floats, Ints
from bellmesh.core.intervals import Interval
from bellmesh.results.base import HIDDEN, OPTIONAL
from bellmesh.results.tables import Tables, plan_entries


@dataclass(frozen=True, kw_only=True)
class Evaluation(Tables):
    """What a policy is worth, alone or against another.

    `values` and `q_values` are there when the evaluation is exact.
    """

    value: Interval
    """From the start."""
    against: Interval | None = field(default=None, metadata=OPTIONAL)
    difference: Interval | None = field(default=None, metadata=OPTIONAL)
    """The policy's value minus the other's. With costs, a negative difference is a saving."""
    exact: bool
    episodes: int | None = field(default=None, metadata=OPTIONAL)
    plan: planner.Plan | None = field(default=None, repr=False, metadata=HIDDEN)

    def _q_entries(self) -> tuple[Ints, Ints, Floats] | None:
        return plan_entries(self.plan) if self.plan else None
