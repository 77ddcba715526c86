"""`solve`: the optimal policy of a known model."""

import contextlib
from typing import Any

import numpy as np

from bellmesh.agents.parts.filters.belief import belief_filter
from bellmesh.agents.planning.planner import plan
from bellmesh.agents.policies.filtered import with_memory
from bellmesh.agents.policies.vectors import VectorPolicy
from bellmesh.commands.folders import folder_for
from bellmesh.core.errors import InputError, some
from bellmesh.core.objective import Objective, choose_objective
from bellmesh.core.timing import stopwatch
from bellmesh.envs.environment import Environment
from bellmesh.envs.models.pomdp import POMDP
from bellmesh.envs.tables.model import Model
from bellmesh.options.commands import SolveOptions
from bellmesh.options.declaration import takes
from bellmesh.results.base import shown
from bellmesh.results.solution import POMDPSolution, Solution
from bellmesh.results.tables import table_fields
from bellmesh.server.resolve import resolve


@takes(SolveOptions)
def solve(options: SolveOptions) -> Any:
    """Solve a model to within `tolerance`. Look at `converged` if you set a time limit.

    An MDP gives a `Solution`, by default to 1e-6. A POMDP gives a `POMDPSolution`, by default to 1e-4 or for a minute.
    """
    environment = resolve(options.env, options.env_options)
    model, name = environment.mdp if isinstance(environment, POMDP) else environment.model, environment.description.name
    if model is None:
        raise InputError(f"{name} has no transition table that can be trusted, so it cannot be solved. Use `train`.")
    objective = choose_objective(model.objective, options.discount, options.horizon, options.average)
    with contextlib.ExitStack() as stack:
        folder = None
        if options.out is not None:
            derived = {"environment_identity": environment.identity, "objective": str(objective)}
            folder = stack.enter_context(folder_for(options, options.out, derived))
        solution = (
            _solve_pomdp(environment, objective, options)
            if isinstance(environment, POMDP)
            else _solve_mdp(environment, model, objective, options)
        )
        if folder:
            solution.save(folder)
    return solution


def _solve_mdp(env: Environment, model: Model, objective: Objective, options: SolveOptions) -> Solution:
    with stopwatch() as elapsed:
        found = plan(model, objective, options.method, options.tolerance, options.time_limit)
        tables = table_fields(env, found.values, found.actions)
    notes = model.notes + found.notes
    if objective.kind == "total" and len(lost := np.flatnonzero(np.isnan(found.values)).tolist()):
        names = some(map(model.states.label, lost))
        notes += (f"No policy is sure to end from these states, so they have no value: {names}.",)
    start_value = shown(env, found.start_value)
    return Solution(
        environment=env.description.name,
        objective=str(objective),
        costs=model.costs,
        seconds=elapsed(),
        notes=notes,
        env=env,
        **tables,
        start_value=start_value,
        gain=start_value if objective.average else None,
        error_bound=found.answer.error_bound,
        converged=found.converged,
        method=options.method,
        iterations=found.iterations,
        plan=found,
    )


def _solve_pomdp(pomdp: POMDP, objective: Objective, options: SolveOptions) -> POMDPSolution:
    """Bound the optimal value from the start belief. The policy is that of the lower bound's alpha vectors."""
    from bellmesh.agents.planning.pomdp import solver

    def show(*bounds: float) -> None:
        if options.on_progress:
            lower, upper = sorted(shown(pomdp, bound) for bound in bounds)
            options.on_progress(
                elapsed() / (options.time_limit or solver.DEFAULT_SECONDS),
                f"{lower:.7g} to {upper:.7g}, gap {upper - lower:.3g}",
            )

    with stopwatch() as elapsed:
        found = solver.solve(pomdp, objective, options.method, options.tolerance, options.time_limit, show)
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
        method=options.method,
        iterations=found.backups,
        vectors=len(found.actions),
        first_action="any" if first < 0 else pomdp.mdp.actions.label(int(first)),
        controller=with_memory(policy, "belief", about.observations, about.actions, pomdp),
    )
