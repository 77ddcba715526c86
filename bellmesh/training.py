"""`train`: learn a policy from experience."""

import contextlib
import dataclasses
import logging
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from .agents.learner import Estimate, Task
from .agents.planning import planner
from .agents.policy import Policy
from .agents.registry import Agent
from .core.arrays import Arrays, Floats, Ints
from .core.errors import InputError
from .core.objective import choose_objective
from .core.options import in_range
from .envs.environment import Environment, Mode, in_mode
from .results import HIDDEN, OPTIONAL, Tables, shown, table_fields
from .server.backends import open_backend
from .server.coordinator import Coordinator, Progress
from .server.crew import Crew
from .server.resolve import resolve
from .server.run_folder import FINAL, RunFolder, read_arrays
from .server.worker import Job

DEFAULT_STEPS = 1_000_000
MAX_WORKERS = 4096

log = logging.getLogger("bellmesh")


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
    policy_value: float | None = field(default=None, metadata=OPTIONAL)
    """With a known model: the exact value from the start, acting at random in unvisited states."""
    optimal_value: float | None = field(default=None, metadata=OPTIONAL)
    curve: Arrays = field(repr=False, metadata=HIDDEN)
    """The running totals after each round."""
    estimate: Estimate = field(repr=False, metadata=HIDDEN)
    learner: Any = field(repr=False, metadata=HIDDEN)

    def save(self, folder: RunFolder) -> None:
        from .envs.files.csv_output import write_csv

        with folder.writing("curve.csv") as file:
            write_csv(file, self.curve)
        super().save(folder)

    def _q_entries(self) -> tuple[Ints, Ints, Floats] | None:
        if self.estimate.q is None:
            return None
        state, action = np.nonzero(~np.isnan(self.estimate.q))
        return state, action, shown(self.env, self.estimate.q[state, action])


def train(
    env: Any,
    agent: Any,
    *,
    steps: int = DEFAULT_STEPS,
    env_options: Mapping[str, Any] | None = None,
    agent_options: Mapping[str, Any] | None = None,
    mode: Mode | None = None,
    discount: float | None = None,
    horizon: int | None = None,
    average: bool = False,
    seed: int = 0,
    workers: int = 1,
    lanes: int | None = None,
    round_steps: int | None = None,
    backend: str | None = None,
    address: str | None = None,
    env_servers: int = 0,
    timeout: float | None = None,
    out: Path | str | None = None,
    on_progress: Callable[[int], None] | None = None,
) -> Run:
    """Train `agent` for `steps` in all, over `workers` that each drive `lanes`.

    The same seed, workers and lanes give the same tables on every back end. With `out`, the same call
    continues an unfinished run, and more steps extend it.
    """
    steps = int(steps) if isinstance(steps, float) and steps % 1 == 0 else steps
    in_range("steps", steps, 1, 2**62, whole=True)
    in_range("seed", seed, 0, whole=True)
    in_range("workers", workers, 1, MAX_WORKERS, whole=True)
    in_range("env_servers", env_servers, 0, MAX_WORKERS, whole=True)
    if round_steps is not None:
        in_range("round_steps", round_steps, 1, 2**62, whole=True)
    learner, environment = Agent.named(agent, agent_options), resolve(env, env_options, timeout)
    description = in_mode(environment.description, mode)
    if env_servers and hasattr(environment, "endpoints"):
        raise InputError(f"{description.name} is already a server, so there are no environment servers to start.")
    if lanes is None and env_servers:
        from .server.env_client import lanes_over_grpc

        lanes = lanes_over_grpc(description, description.mode)
    lanes = environment.default_lanes(description.mode) if lanes is None else lanes
    in_range(f"lanes for {description.name}", lanes, 1, description.max_lanes, whole=True)
    objective = choose_objective(description.objective, discount, horizon, average)
    task = Task(description.observations, description.actions, objective, description.mode, int(lanes), int(workers))
    job = Job(description, learner, task, int(seed), round_steps)
    progress = Progress.of(job)

    with contextlib.ExitStack() as stack:
        folder = None if out is None else stack.enter_context(RunFolder(out, _settings(job, environment)))
        if folder:
            progress = _stored(folder, job, steps) or progress
        if progress.steps < steps:

            def after_round(progress: Progress) -> bool:
                if on_progress:
                    on_progress(progress.steps)
                return False

            with (
                open_backend(backend, address, workers + env_servers) as hosts,
                Crew(hosts, job, environment, env_servers, timeout) as crew,
            ):
                Coordinator(job, crew, progress, folder.save_checkpoint if folder else None).run(steps, after_round)
            if folder:
                folder.write_arrays(FINAL, progress.arrays())
        run = _scored(_run(job, environment, progress), job)
        if folder:
            run.save(folder)
    return run


def _settings(job: Job, env: Environment) -> dict[str, Any]:
    """What must be the same for a run to be continued."""
    task = job.task
    return {
        "command": "train",
        "agent": job.agent.name,
        "agent_options": job.agent.options,
        "agent_identity": job.agent.identity,
        "environment_identity": env.identity,
        "spaces": [str(task.observations), str(task.actions)],
        "objective": str(task.objective),
        "mode": task.mode,
        "seed": job.seed,
        "workers": task.workers,
        "lanes": task.lanes,
        "round_steps": job.round_steps,
    }


def _stored(folder: RunFolder, job: Job, steps: int) -> Progress | None:
    """The finished run if it has just these steps, and otherwise the last checkpoint."""
    final = read_arrays(folder.path / FINAL)
    final_steps = int(final["curve.steps"][-1]) if final else 0
    checkpoint = folder.load_checkpoint()
    if (done := max(final_steps, int(checkpoint["curve.steps"][-1]) if checkpoint else 0)) > steps:
        raise InputError(
            f"{folder.path} already holds {done:,} steps. Ask for at least that many, or use another folder."
        )
    if final_steps == steps:
        return Progress.of(job, final)
    if not checkpoint:
        return None
    progress = Progress.of(job, checkpoint)
    cut = "" if job.description.restorable else " The environment cannot be restored, so its open episodes are cut off."
    log.info("Continuing from step %s.%s", f"{progress.steps:,}", cut)
    return progress


def _run(job: Job, env: Environment, progress: Progress) -> Run:
    estimate, curve, task = progress.learner.estimate(job.task), progress.columns(), job.task
    curve["total_reward"] = shown(env, curve["total_reward"])
    unvisited = np.isnan(estimate.values)
    if env.model is not None:
        unvisited = unvisited[env.model.live_states]
    return Run(
        environment=job.description.name,
        objective=str(task.objective),
        costs=job.description.costs,
        seconds=progress.seconds,
        notes=env.model.notes if env.model else (),
        env=env,
        **table_fields(env, estimate.values, estimate.actions),
        agent=job.agent.name,
        mode=task.mode,
        workers=task.workers,
        lanes=task.lanes,
        seed=job.seed,
        steps=progress.steps,
        episodes=int(curve["episodes"][-1]),
        total_reward=float(curve["total_reward"][-1]),
        unvisited=int(unvisited.sum()),
        curve=curve,
        estimate=estimate,
        learner=progress.learner,
    )


def _scored(run: Run, job: Job) -> Run:
    """With the exact values, where the model is known. What was learned is never lost for want of them."""
    model, objective = run.env.model, job.task.objective
    if model is None or run.actions is None:
        return run
    found: dict[str, Any] = {"policy_value": math.nan, "optimal_value": math.nan, "notes": run.notes}
    try:
        found["optimal_value"] = shown(run.env, planner.plan(model, objective).start_value)
        learned = planner.evaluate(model, objective, Policy.deterministic(run.actions))
        planner.require_value(learned, "the learned policy")
        found["policy_value"] = shown(run.env, learned.start_value)
    except InputError as error:
        found["notes"] += (str(error),)
    return dataclasses.replace(run, **found)
