"""Putting together the result of `train`, and scoring its policy."""

import dataclasses
import math

import numpy as np

from bellmesh.agents.contract import ActionTable, rms_error
from bellmesh.agents.planning import planner
from bellmesh.commands.evaluate import evaluate
from bellmesh.core.errors import InputError
from bellmesh.envs.environment import Environment
from bellmesh.results.base import shown
from bellmesh.results.run import Run, learned_fields
from bellmesh.server.runs.coordinator import Progress
from bellmesh.server.runs.job import Job


def run_of(job: Job, env: Environment, progress: Progress, notes: tuple[str, ...]) -> Run:
    """The result of a run that has made this `progress`."""
    task, curve = job.task, progress.columns()
    estimate = job.agent.estimate(progress.learner, task, env)
    curve["total_reward"] = shown(env, curve["total_reward"])
    for column, is_counted in (("regret", job.gaps is not None), ("deadline_misses", task.deadline is not None)):
        if not is_counted:
            del curve[column]
    if env.model is not None:
        notes += env.model.notes
    unvisited = None
    if estimate.values is not None:
        listed = env.model.live_states if env.model and not estimate.states else slice(None)
        unvisited = int(np.isnan(estimate.values[listed]).sum())
    if job.description.hidden and task.known is None and job.traits.history:
        seen = f"last {job.traits.history} observations".replace("last 1 observations", "last observation")
        notes += (f"The state is hidden, and this policy sees only the {seen}. It may be far from optimal.",)
    run = Run(
        environment=job.description.name,
        objective=str(task.objective),
        costs=job.description.costs,
        **learned_fields(env, estimate, progress.learner.uncertainty(task), notes),
        **{column: values[-1].item() for column, values in curve.items()},
        agent=job.agent.name,
        mode=task.mode,
        workers=task.workers,
        lanes=task.lanes,
        seed=job.seed,
        details=estimate.details,
        curve=curve,
        estimate=estimate,
        learner=progress.learner,
        unvisited=unvisited,
    )
    return _scored(_judged(run, job) if task.tuning else run, job)


def _judged(run: Run, job: Job) -> Run:
    """Add a tuned rule's value on fresh episodes. A real system is not made to run more episodes for this."""
    if job.task.mode == "online":
        return run

    objective = job.task.objective
    try:
        value = evaluate(
            run.env,
            run,
            episodes=None if job.description.compiled else 100,
            seed=job.seed,
            discount=None if objective.average else objective.discount,
            horizon=objective.horizon,
            average=objective.average,
        ).value
    except InputError as error:
        return dataclasses.replace(run, notes=(*run.notes, str(error)))
    return dataclasses.replace(run, value=value)


def _scored(run: Run, job: Job) -> Run:
    """Add the exact values, on the model that applied last. If they cannot be found, the run gets a note instead."""
    ticks = run.steps / (run.workers * run.lanes)
    models = [model for first, model in run.env.phases() if first < ticks]
    if not models:
        return run
    objective, policy = job.task.objective, job.task.policy
    if policy:
        table = policy.as_table(run.env.model)
    else:
        table = None if run.actions is None or run.states else ActionTable.deterministic(run.actions)
        table = table or (run.controller.as_table(models[-1]) if run.controller and not job.task.tuning else None)
    if table is None:
        return run
    run = dataclasses.replace(run, policy_value=math.nan, optimal_value=None if policy else math.nan)
    try:
        if policy is None:
            optimum = planner.plan(models[-1], objective).start_value
            run = dataclasses.replace(run, optimal_value=shown(run.env, optimum))
        exact = planner.evaluate(models[-1], objective, table)
        planner.require_value(exact, "the policy")
        error = rms_error(run.estimate, exact.values) if policy else None
        return dataclasses.replace(run, policy_value=shown(run.env, exact.start_value), rms_error=error)
    except InputError as refusal:
        return dataclasses.replace(run, notes=(*run.notes, str(refusal)))
