"""`solve`: the optimal policy of a known model."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from .agents.planning.planner import Plan, plan
from .core.arrays import Floats, Ints
from .core.errors import InputError, some
from .core.objective import choose_objective
from .core.timing import stopwatch
from .results import HIDDEN, OPTIONAL, Tables, plan_entries, shown, table_fields
from .server.resolve import resolve
from .server.run_folder import RunFolder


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
) -> Solution:
    """Solve a model to within `tolerance` (by default 1e-6). Look at `converged` if you set a time limit."""
    environment = resolve(env, env_options)
    model, name = environment.model, environment.description.name
    if model is None:
        raise InputError(f"{name} has no transition table that can be trusted, so it cannot be solved. Use `train`.")
    objective = choose_objective(model.objective, discount, horizon, average)
    with contextlib.ExitStack() as stack:
        if out is not None:
            settings = {"command": "solve", "environment_identity": model.identity, "objective": str(objective)}
            folder = stack.enter_context(RunFolder(out, settings))
        with stopwatch() as elapsed:
            found = plan(model, objective, method, tolerance, time_limit)
            tables = table_fields(environment, found.values, found.actions)
        notes = model.notes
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
