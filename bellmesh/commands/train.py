"""`train`: learn a policy from experience."""

import contextlib
import dataclasses
import logging
import math
from collections.abc import Callable
from pathlib import Path

from bellmesh.agents import state
from bellmesh.agents.agent import Agent
from bellmesh.agents.contract import Learner, Task
from bellmesh.agents.evaluation.gap import gap_finder
from bellmesh.agents.evaluation.regret import gaps_for
from bellmesh.agents.policies.loading import load_followed
from bellmesh.agents.policies.stored import is_savable
from bellmesh.agents.policies.stored_names import about_folder
from bellmesh.agents.policies.tuning import Tuning
from bellmesh.commands.folders import folder_for
from bellmesh.commands.train_result import run_of
from bellmesh.commands.unused import idle_agent_options, refuse_unless_continuing, trust_notes
from bellmesh.core.archives import read_arrays
from bellmesh.core.errors import DamagedError, InputError
from bellmesh.core.objective import choose_objective
from bellmesh.core.options import in_range
from bellmesh.core.user_code.data_files import digests_of
from bellmesh.envs.description import Description, in_mode
from bellmesh.envs.environment import Environment
from bellmesh.options.commands import TrainOptions
from bellmesh.options.declaration import takes
from bellmesh.results.run import Run
from bellmesh.results.tables import NOT_SAVED
from bellmesh.server.cluster.backends import open_backend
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


@takes(TrainOptions)
def train(options: TrainOptions) -> Run:
    """Train `agent` for `steps` in all, over `workers` that each drive `lanes`.

    On one type of processor, the same seed, workers and lanes give the same tables on every back end, unless there is
    a `deadline`.
    With `out`, the same call continues an unfinished run, and more steps extend it.
    """
    agent = Agent.named(options.agent, options.agent_options)
    environment = resolve(options.env, options.env_options, options.timeout)
    job = _job(options, agent, environment)
    budget, progress = _steps(options, job.description, agent), Progress.of(job)
    folder = None if options.out is None else _folder(options, options.out, job, environment)
    unused = refuse_unless_continuing(idle_agent_options(agent, job.task), folder) + trust_notes(
        options, options.policy
    )
    gaps, notes = gaps_for(environment, job.task)
    job = dataclasses.replace(job, gaps=gaps)
    watch = None
    if options.until_gap is not None:
        watch = _GapWatch(gap_finder(environment, job.task, job.seed), options.until_gap)
    with folder or contextlib.nullcontext():
        if folder:
            with about_folder(folder.path):
                progress = _stored(folder, job, budget) or progress
        if progress.steps < budget and not (watch and progress.steps and watch.is_reached(progress)):
            _learn(options, job, environment, progress, budget, watch, folder)
        run = run_of(job, environment, progress, (*(folder.notes if folder else ()), *dict.fromkeys(notes), *unused))
        if watch:
            run = dataclasses.replace(run, converged=watch.is_reached(progress, now=True), gap=watch.gap)
        if folder:
            if run.learned and not is_savable(run.learned):
                run = dataclasses.replace(run, notes=(*run.notes, NOT_SAVED))
            run.save(folder)
    return run


def _job(options: TrainOptions, agent: Agent, env: Environment) -> Job:
    """What the learner is set to do, with every default that depends on the environment filled in."""
    description = in_mode(env.description, options.mode)
    for name, needed in (("until_gap", "offline"), ("deadline", "online")):
        if description.mode != needed and (flags := options.stated(name)):
            raise InputError(f"{flags[0]} is for {needed} runs, and this one is {description.mode}.")
    tuning = None if options.tune is None else Tuning.of(options.policy, options.tune)
    objective = choose_objective(description.objective, options.discount, options.horizon, options.average)
    lanes = _lanes(options.lanes or agent.cls.needs.lanes, env, description, options.env_servers)
    task = Task(
        description.observations,
        description.actions,
        objective,
        description.mode,
        lanes,
        options.workers,
        deadline=options.deadline,
        seed=options.seed,
        tuning=tuning,
        known=agent.knowledge_of(env),
    )
    if options.policy is not None and tuning is None:
        task = dataclasses.replace(task, policy=load_followed(options.policy, env, objective, options.trust))
    if task.workers * lanes > MAX_ALL_LANES:
        raise InputError(f"Workers times lanes is {task.workers * lanes:,}; the limit is {MAX_ALL_LANES:,}.")
    audited = options.until_gap is not None and not env.model
    return Job(description, agent, task, options.seed, options.round_steps, audited=audited)


def _folder(options: TrainOptions, out: Path | str, job: Job, env: Environment) -> RunFolder:
    derived = {
        "environment_identity": env.identity,
        **job.settings,
        # Servers that outnumber the workers split their lanes, and only that changes the run.
        "environment_servers": options.env_servers if options.env_servers > options.workers else None,
        "names": job.agent.names_in(env),
        "data_files": digests_of(env.data_files),
    }
    return folder_for(options, out, derived, {"environment": env.definition, **job.definitions})


def _learn(
    options: TrainOptions,
    job: Job,
    env: Environment,
    progress: Progress,
    budget: int,
    watch: _GapWatch | None,
    folder: RunFolder | None,
) -> None:
    """Start the workers, and advance `progress` until it has `budget` steps or the gap is reached."""

    def after_round(progress: Progress) -> bool:
        if options.on_progress:
            options.on_progress(progress.steps / budget)
        return watch is not None and watch.is_reached(progress)

    processes, held = options.workers + options.env_servers, _bytes_held(progress.learner, job.task)
    with (
        open_backend(options.backend, options.address, processes, held) as hosts,
        WorkerGroup(hosts, job, env, options.env_servers, options.timeout) as group,
    ):
        Coordinator(job, group, progress, folder.save_checkpoint if folder else None).run(budget, after_round)
    job.require_numbers(progress.learner)
    if folder:
        folder.write_arrays(FINAL, progress.arrays())


class _GapWatch:
    """Tells whether the policy is within `wanted` of optimal. That is slow, so it is asked ever more rarely."""

    def __init__(self, find: Callable[[Learner], float], wanted: float) -> None:
        self._find, self._wanted = find, wanted
        self._looked_at, self.gap = 0, math.inf

    def is_reached(self, progress: Progress, now: bool = False) -> bool:
        if progress.steps > self._looked_at * (1 if now else _GAP_CHECKS):
            self._looked_at, self.gap = progress.steps, self._find(progress.learner)
        return self.gap <= self._wanted


def _bytes_held(learner: Learner, task: Task) -> int:
    """A rough lower bound on the memory that the workers need between them."""
    arrays = state.shared(learner) | state.kept(learner)
    return task.workers * (sum(array.nbytes for array in arrays.values()) + _BYTES_A_LANE * task.lanes)


def _steps(options: TrainOptions, description: Description, agent: Agent) -> int:
    """The most steps to take. A run that stops at a gap is by default allowed far more."""
    factor = 1 if options.until_gap is None else 10_000 if description.compiled else 100
    return options.steps or agent.usual_steps(description) * factor


def _lanes(lanes: int | None, env: Environment, description: Description, env_servers: int) -> int:
    """Each worker's lanes: those asked for, or else as many as suit the environment."""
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
