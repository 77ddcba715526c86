"""`solve`: the optimal policy of a known model."""

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from bellmesh.agents.contract import Policy
from bellmesh.agents.parts.filters.belief import belief_filter
from bellmesh.agents.planning.planner import Plan, plan
from bellmesh.agents.policies.filtered import with_memory
from bellmesh.agents.policies.vectors import VectorPolicy
from bellmesh.core.arrays import Floats, Ints
from bellmesh.core.errors import InputError, some
from bellmesh.core.objective import Objective, choose_objective
from bellmesh.core.timing import stopwatch
from bellmesh.envs.models.pomdp import POMDP
from bellmesh.results.base import HIDDEN, OPTIONAL, Result, shown
from bellmesh.results.tables import Tables, plan_entries, save_controller, table_fields
from bellmesh.server.resolve import resolve
from bellmesh.server.runs.folder import RunFolder


@dataclass(frozen=True, kw_only=True)
class Solution(Tables):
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


def solve(
    env: Any,
    *,
    env_options: Mapping[str, Any] | None = None,
    method: str = "auto",
    tolerance: float | None = None,
    time_limit: float | None = None,
    discount: float | None = None,
    horizon: int | None = None,
    average: bool = False,
    out: Path | str | None = None,
    on_progress: Callable[..., None] | None = None,
) -> Any:
    """Solve a model to within `tolerance`. Look at `converged` if you set a time limit.

    An MDP gives a `Solution`, by default to 1e-6. A POMDP gives a `POMDPSolution`, by default to 1e-4 or for a minute.
    """
    environment = resolve(env, env_options)
    model, name = environment.mdp if isinstance(environment, POMDP) else environment.model, environment.description.name
    if model is None:
        raise InputError(f"{name} has no transition table that can be trusted, so it cannot be solved. Use `train`.")
    objective = choose_objective(model.objective, discount, horizon, average)
    with contextlib.ExitStack() as stack:
        if out is not None:
            settings = {"command": "solve", "environment_identity": environment.identity, "objective": str(objective)}
            folder = stack.enter_context(RunFolder(out, settings))
        if isinstance(environment, POMDP):
            bounded = _bounded(environment, objective, method, tolerance, time_limit, on_progress)
            if out is not None:
                bounded.save(folder)
            return bounded
        with stopwatch() as elapsed:
            found = plan(model, objective, method, tolerance, time_limit)
            tables = table_fields(environment, found.values, found.actions)
        notes = model.notes + found.notes
        if objective.kind == "total" and len(lost := np.flatnonzero(np.isnan(found.values)).tolist()):
            names = some(map(model.states.label, lost))
            notes += (f"No policy is sure to end from these states, so they have no value: {names}.",)
        start_value = shown(environment, found.start_value)
        solution = Solution(
            environment=name,
            objective=str(objective),
            costs=model.costs,
            seconds=elapsed(),
            notes=notes,
            env=environment,
            **tables,
            start_value=start_value,
            gain=start_value if objective.average else None,
            error_bound=found.answer.error_bound,
            converged=found.converged,
            method=method,
            iterations=found.iterations,
            plan=found,
        )
        if out is not None:
            solution.save(folder)
    return solution


def _bounded(
    pomdp: POMDP, objective: Objective, method: str, tolerance: float | None, time_limit: float | None, on_progress: Any
) -> POMDPSolution:
    from bellmesh.agents.planning.pomdp import solver

    def show(*bounds: float) -> None:
        if on_progress:
            lower, upper = sorted(shown(pomdp, bound) for bound in bounds)
            on_progress(
                elapsed() / (time_limit or solver.DEFAULT_SECONDS),
                f"{lower:.7g} to {upper:.7g}, gap {upper - lower:.3g}",
            )

    with stopwatch() as elapsed:
        found = solver.solve(pomdp, objective, method, tolerance, time_limit, show)
    about, beliefs = pomdp.description, belief_filter(pomdp, 1)[1]
    policy = VectorPolicy(beliefs, pomdp.mdp.actions, found.vectors, found.actions)
    first = found.actions[(found.vectors[:, : pomdp.mdp.states.size] @ pomdp.mdp.start).argmax()]
    lower, upper = sorted(shown(pomdp, bound) for bound in (found.lower, found.upper))
    return POMDPSolution(
        environment=about.name,
        objective=str(objective),
        costs=about.costs,
        seconds=elapsed(),
        notes=pomdp.mdp.notes + found.notes,
        lower=lower,
        upper=upper,
        converged=found.converged,
        method=method,
        iterations=found.backups,
        vectors=len(found.actions),
        first_action="any" if first < 0 else pomdp.mdp.actions.label(int(first)),
        controller=with_memory(policy, "belief", about.observations, about.actions, pomdp),
    )
