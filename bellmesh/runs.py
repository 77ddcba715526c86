"""The result of `train`."""

import dataclasses
import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .agents.learner import Estimate, rms_error
from .agents.planning import planner
from .agents.policy import Policy
from .core.arrays import Arrays, Floats, Ints
from .core.errors import InputError
from .envs.environment import Environment, Mode
from .results import HIDDEN, OPTIONAL, Tables, shown, table_fields
from .server.coordinator import Progress
from .server.job import Job
from .server.run_folder import RunFolder


@dataclass(frozen=True, kw_only=True)
class Run(Tables):
    agent: str
    mode: Mode
    workers: int
    lanes: int
    seed: int
    steps: int
    episodes: int
    total_reward: float
    """Earned while learning; a cost if `costs`."""
    unvisited: int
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
    curve: Arrays = field(repr=False, metadata=HIDDEN)
    """The running totals after each round."""
    estimate: Estimate = field(repr=False, metadata=HIDDEN)
    learner: Any = field(repr=False, metadata=HIDDEN)

    def save(self, folder: RunFolder) -> None:
        from .envs.files.csv_output import write_csv

        with folder.writing("curve.csv") as file:
            write_csv(file, self.curve)
        super().save(folder)

    def _view(self) -> Arrays:
        return super()._view() | ({} if self.estimate.visits is None else {"visits": self.estimate.visits})

    def _q_entries(self) -> tuple[Ints, Ints, Floats] | None:
        if self.estimate.q is None:
            return None
        state, action = np.nonzero(~np.isnan(self.estimate.q))
        return state, action, shown(self.env, self.estimate.q[state, action])


def run_of(job: Job, env: Environment, progress: Progress, notes: tuple[str, ...], **more: Any) -> Run:
    estimate, curve, task = progress.learner.estimate(job.task), progress.columns(), job.task
    curve["total_reward"] = shown(env, curve["total_reward"])
    for column, is_counted in (("regret", job.gaps is not None), ("deadline_misses", task.deadline is not None)):
        if not is_counted:
            del curve[column]
    unvisited = np.isnan(estimate.values)
    if env.model is not None:
        unvisited, notes = unvisited[env.model.live_states], notes + env.model.notes
    if job.description.hidden:
        notes += ("The state is hidden, and this policy sees only the last observation. It may be far from optimal.",)
    run = Run(
        environment=job.description.name,
        objective=str(task.objective),
        costs=job.description.costs,
        notes=notes,
        env=env,
        **table_fields(env, estimate.values, estimate.actions),
        **{column: values[-1].item() for column, values in curve.items()},
        agent=job.agent.name,
        mode=task.mode,
        workers=task.workers,
        lanes=task.lanes,
        seed=job.seed,
        unvisited=int(unvisited.sum()),
        curve=curve,
        estimate=estimate,
        learner=progress.learner,
        **more,
    )
    return _scored(run, job)


def _scored(run: Run, job: Job) -> Run:
    """With the exact values, on the model that applied last. What was learned is never lost for want of them."""
    ticks = run.steps / (run.workers * run.lanes)
    models = [model for first, model in run.env.phases() if first < ticks]
    if not models:
        return run
    objective, policy = job.task.objective, job.task.policy
    if policy is None and run.actions is None:
        return run
    found: dict[str, Any] = {"policy_value": math.nan, "notes": run.notes}
    try:
        if policy is None:
            found["optimal_value"] = math.nan
            found["optimal_value"] = shown(run.env, planner.plan(models[-1], objective).start_value)
        exact = planner.evaluate(models[-1], objective, policy or Policy.deterministic(np.asarray(run.actions)))
        planner.require_value(exact, "the policy")
        found["policy_value"] = shown(run.env, exact.start_value)
        if policy:
            found["rms_error"] = rms_error(run.estimate, exact.values)
    except InputError as error:
        found["notes"] += (str(error),)
    return dataclasses.replace(run, **found)
