"""The results of `solve`."""

from dataclasses import dataclass, field

from bellmesh.agents.contract import Policy
from bellmesh.agents.planning.planner import Plan
from bellmesh.core.arrays import Floats, Ints
from bellmesh.results.base import HIDDEN, OPTIONAL, Result
from bellmesh.results.tables import Tables, plan_entries, save_controller
from bellmesh.server.runs.folder import RunFolder


@dataclass(frozen=True, kw_only=True)
class Solution(Tables):
    """The optimal values and policy of an MDP, with a proven bound on their error."""

    start_value: float
    """The optimal value of the objective from the start."""
    gain: float | None = field(metadata=OPTIONAL)
    """The long-run average, if that is the objective. `values` are then relative to the start."""
    error_bound: float
    """No value, or for the average no gain, is further than this from the truth."""
    converged: bool
    method: str
    iterations: int
    plan: Plan = field(repr=False, metadata=HIDDEN)

    def _q_entries(self) -> tuple[Ints, Ints, Floats]:
        return plan_entries(self.plan)


@dataclass(frozen=True, kw_only=True)
class POMDPSolution(Result):
    """A policy for a POMDP, with bounds on the optimal value from the start belief."""

    lower: float
    upper: float
    """The optimal value from the start belief lies between these. With costs, they bound the cost."""
    converged: bool
    method: str
    iterations: int
    vectors: int
    first_action: str
    controller: Policy = field(repr=False, metadata=HIDDEN)
    """The policy. It tracks a belief through each episode."""

    def save(self, folder: RunFolder) -> None:
        save_controller(folder, self.controller)
        super().save(folder)
