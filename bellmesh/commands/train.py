"""`train`: learn a policy from experience."""

import contextlib
import dataclasses
import logging
import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from bellmesh.agents import state
from bellmesh.agents.contract import Learner, Task
from bellmesh.agents.evaluation.gap import gap_finder
from bellmesh.agents.evaluation.regret import gaps_for
from bellmesh.agents.policies.loading import load_followed
from bellmesh.agents.policies.stored import is_savable
from bellmesh.agents.policies.stored_names import about_folder
from bellmesh.agents.policies.tuning import Tuning
from bellmesh.agents.registry import Agent
from bellmesh.commands.train_result import run_of
from bellmesh.core.archives import read_arrays
from bellmesh.core.errors import DamagedError, InputError
from bellmesh.core.objective import choose_objective
from bellmesh.core.options import count_of, in_range
from bellmesh.core.user_code.data_files import digests_of
from bellmesh.envs.description import Description, Mode, in_mode
from bellmesh.envs.environment import Environment
from bellmesh.results.run import Run
from bellmesh.results.tables import NOT_SAVED
from bellmesh.server.cluster.backends import MAX_WORKERS, open_backend
from bellmesh.server.resolve import resolve
from bellmesh.server.runs.coordinator import Coordinator, Progress, curve_in
from bellmesh.server.runs.folder import FINAL, RunFolder
from bellmesh.server.runs.job import Job
from bellmesh.server.runs.worker_group import WorkerGroup

# The gap is looked at each time that the steps have grown by this factor.
_GAP_CHECKS = 1.25
# The coordinator holds the state of every lane.
MAX_ALL_LANES = 2**25
_BYTES_A_LANE = 150

log = logging.getLogger("bellmesh")


def train(
    env: Any,
    agent: Any,
    *,
    steps: int | None = None,
    until_gap: float | None = None,
    env_options: Mapping[str, Any] | None = None,
    agent_options: Mapping[str, Any] | None = None,
    mode: Mode | None = None,
    deadline: float | None = None,
    policy: Any = None,
    trust: bool = False,
    tune: str | Mapping[str, Any] | None = None,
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
    on_progress: Callable[[float], None] | None = None,
) -> Run:
    """Train `agent` for `steps` in all, over `workers` that each drive `lanes`.

    On one type of processor, the same seed, workers and lanes give the same tables on every back end, unless there is
    a `deadline`.
    With `out`, the same call continues an unfinished run, and more steps extend it.
    """
    in_range("seed", seed, 0, whole=True)
    in_range("workers", workers, 1, MAX_WORKERS, whole=True)
    in_range("env_servers", env_servers, 0, MAX_WORKERS, whole=True)
    if round_steps is not None:
        in_range("round_steps", round_steps, 1, 2**62, whole=True)
    learner, environment = Agent.named(agent, agent_options), resolve(env, env_options, timeout)
    description = in_mode(environment.description, mode)
    budget = _steps(steps, until_gap, description, learner)
    _check_mode(description.mode, until_gap, deadline, policy)
    tuning, policy = (None, policy) if tune is None else (Tuning.of(policy, tune), None)
    objective = choose_objective(description.objective, discount, horizon, average)
    lanes = _lanes(learner.cls.needs.lanes if lanes is None else lanes, environment, description, env_servers)
    task = Task(
        description.observations,
        description.actions,
        objective,
        description.mode,
        lanes,
        int(workers),
        deadline=deadline,
        seed=int(seed),
        tuning=tuning,
        known=learner.knowledge_of(environment),
    )
    if policy is not None:
        task = dataclasses.replace(task, policy=load_followed(policy, environment, objective, trust))
    if workers * lanes > MAX_ALL_LANES:
        raise InputError(f"Workers times lanes is {workers * lanes:,}; the limit is {MAX_ALL_LANES:,}.")
    job = Job(
        description, learner, task, int(seed), round_steps, audited=until_gap is not None and not environment.model
    )
    progress = Progress.of(job)
    gaps, notes = gaps_for(environment, task)
    job = dataclasses.replace(job, gaps=gaps)
    watch = None if until_gap is None else _GapWatch(gap_finder(environment, task, job.seed, job.traits), until_gap)

    def after_round(progress: Progress) -> bool:
        if on_progress:
            on_progress(progress.steps / budget)
        return watch is not None and watch.is_reached(progress)

    with contextlib.ExitStack() as stack:
        folder = None
        if out is not None:
            settings = {"command": "train", "environment_identity": environment.identity, **job.settings}
            settings["environment_servers"] = env_servers if env_servers > workers else None  # They split the lanes.
            settings["names"] = learner.names_in(environment)
            settings["data_files"] = digests_of(environment.data_files)
            definitions = {"environment": environment.definition, **job.definitions}
            folder = stack.enter_context(RunFolder(out, settings, definitions=definitions))
            with about_folder(folder.path):
                progress = _stored(folder, job, budget) or progress
        if progress.steps < budget and not (watch and progress.steps and watch.is_reached(progress)):
            with (
                open_backend(backend, address, workers + env_servers, _bytes_held(progress.learner, task)) as hosts,
                WorkerGroup(hosts, job, environment, env_servers, timeout) as group,
            ):
                Coordinator(job, group, progress, folder.save_checkpoint if folder else None).run(budget, after_round)
            job.require_numbers(progress.learner)
            if folder:
                folder.write_arrays(FINAL, progress.arrays())
        verdict = {"converged": watch.is_reached(progress, now=True), "gap": watch.gap} if watch else {}
        run = run_of(job, environment, progress, tuple(dict.fromkeys(notes)), **verdict)
        if folder:
            if run.learned and not is_savable(run.learned):
                run = dataclasses.replace(run, notes=(*run.notes, NOT_SAVED))
            run.save(folder)
    return run


class _GapWatch:
    def __init__(self, find: Callable[[Learner], float], wanted: float) -> None:
        self._find, self._wanted = find, wanted
        self._looked_at, self.gap = 0, math.inf

    def is_reached(self, progress: Progress, now: bool = False) -> bool:
        if progress.steps > self._looked_at * (1 if now else _GAP_CHECKS):
            self._looked_at, self.gap = progress.steps, self._find(progress.learner)
        return self.gap <= self._wanted


def _bytes_held(learner: Learner, task: Task) -> int:
    """About the least that the workers hold between them."""
    arrays = state.shared(learner) | state.kept(learner)
    return task.workers * (sum(array.nbytes for array in arrays.values()) + _BYTES_A_LANE * task.lanes)


def _steps(steps: float | None, until_gap: float | None, description: Description, agent: Agent) -> int:
    if steps is None:
        return agent.usual_steps(description) * (1 if until_gap is None else 10_000 if description.compiled else 100)
    return count_of("steps", steps)


def _check_mode(mode: Mode, until_gap: float | None, deadline: float | None, policy: Any) -> None:
    for name, value, needed in (("until_gap", until_gap, "offline"), ("deadline", deadline, "online")):
        if value is not None:
            in_range(name, value, 1e-300)
            if mode != needed:
                raise InputError(f"--{name.replace('_', '-')} is for {needed} runs, and this one is {mode}.")
    if until_gap is not None and policy is not None:
        raise InputError("A given policy does not improve, so --until-gap cannot go with --policy.")


def _lanes(lanes: int | None, env: Environment, description: Description, env_servers: int) -> int:
    if env_servers and env.is_remote:
        raise InputError(f"{description.name} is already a server, so there are no environment servers to start.")
    if lanes is None and env_servers:
        from bellmesh.server.rpc.env_client import lanes_over_grpc

        return lanes_over_grpc(description, description.mode)
    lanes = env.default_lanes(description.mode) if lanes is None else lanes
    in_range(f"lanes for {description.name}", lanes, 1, description.max_lanes, whole=True)
    return int(lanes)


def _stored(folder: RunFolder, job: Job, steps: int) -> Progress | None:
    """The finished run if it has just these steps, and otherwise the last checkpoint."""
    try:
        final = read_arrays(folder.path / FINAL)
    except DamagedError as error:
        log.warning("%s The run is made again from its last checkpoint, or from the start.", error)
        final = None
    checkpoint = folder.load_checkpoint()
    final_steps, reached = (0 if one is None else int(curve_in(one)["steps"][-1]) for one in (final, checkpoint))
    if (done := max(final_steps, reached)) > steps:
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
