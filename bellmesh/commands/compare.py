"""`compare`: agents and their options over many independent seeds."""

import contextlib
import dataclasses
import functools
import logging
import re
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from bellmesh.agents.contract import Task
from bellmesh.agents.evaluation.regret import Gaps, gaps_for
from bellmesh.agents.planning import planner
from bellmesh.agents.policies.loading import load_followed
from bellmesh.commands.folders import folder_for
from bellmesh.commands.sweeps import Contestant, contestants, idle_options
from bellmesh.commands.unused import agent_complaint, refuse_unless_continuing, trust_notes, workers_for
from bellmesh.core.arrays import Floats
from bellmesh.core.errors import InputError
from bellmesh.core.objective import choose_objective
from bellmesh.core.streams import Use, spawn
from bellmesh.core.user_code.data_files import digests_of
from bellmesh.envs.description import Description, in_mode
from bellmesh.envs.environment import Environment
from bellmesh.options.commands import CompareOptions
from bellmesh.options.declaration import takes
from bellmesh.results.base import shown
from bellmesh.results.comparison import About, Comparison, Scores, shard_name
from bellmesh.server.cluster.backends import open_backend
from bellmesh.server.cluster.supervisor import Supervisor
from bellmesh.server.interrupts import uninterrupted
from bellmesh.server.resolve import resolve
from bellmesh.server.runs.folder import Checkpoints, RunFolder
from bellmesh.server.runs.job import Job
from bellmesh.server.runs.trials import Trials

MAX_TRIALS = 2_000_000
_POINTS = 50
_OWN_AIMS = {"discounted": "discount=0.99", "average": "average=true"}
_WAVE_SECONDS = 0.5
_SHARD_WAIT_SECONDS = 120.0

log = logging.getLogger("bellmesh")


@takes(CompareOptions)
def compare(options: CompareOptions) -> Comparison:
    """Run each of a list of agents for `steps` on each of `seeds`. A list in `agent_options` sweeps that option.

    A seed's result depends on its number and on `seed`, and not on the workers, the back end or the shard.
    """
    seeds, steps, agent = options.seeds, options.steps, options.agent
    index, shards = _shard(options.shard, seeds)
    entrants = contestants(agent if isinstance(agent, list | tuple) else [agent], options.agent_options or {})
    if (trials := len(entrants) * seeds) > MAX_TRIALS:
        raise InputError(f"Agents times seeds is {trials:,}; the limit is {MAX_TRIALS:,}.")
    environment = resolve(options.env, options.env_options, options.timeout)
    description = in_mode(environment.description, options.mode)
    objective = choose_objective(description.objective, options.discount, options.horizon, options.average)
    table = None if options.policy is None else load_followed(options.policy, environment, objective, options.trust)
    task = Task(description.observations, description.actions, objective, description.mode, policy=table)
    jobs = [_job(entrant, description, task, options.seed, environment) for entrant in entrants]
    gaps, truth, notes = _yardsticks(environment, task)
    jobs = [dataclasses.replace(job, gaps=gaps) for job in jobs]
    about: About = {
        "environment": description.name,
        "objective": str(objective),
        "costs": description.costs,
        "seeds": seeds,
        "labels": [entrant.label for entrant in entrants],
        "measures": ["total_reward", *["regret"] * (gaps is not None), *["rms_error"] * (truth is not None)],
        "notes": [*notes, *(f"{one.label} pursues {one.objective}." for one in entrants if one.objective)],
    }
    marks = np.unique([-(-steps * point // _POINTS) for point in range(1, _POINTS + 1)])
    scores = Scores.empty(about, marks, np.arange(index, seeds, shards or 1))
    idle = idle_options(entrants, [job.task for job in jobs])
    complaint = agent_complaint(idle, "any agent that it goes to" if len(idle) == 1 else "any agent that they go to")
    folders = None if options.out is None else _folders(options, Path(options.out), environment, about, jobs, shards)
    unused = refuse_unless_continuing(complaint, folders(None) if folders else None) + trust_notes(
        options, options.policy
    )
    with contextlib.ExitStack() as stack:
        folder = None
        if folders:
            if shards is not None:
                with folders(None) as parent:
                    (parent.path / shard_name(index, shards)).mkdir(exist_ok=True)
            folder = stack.enter_context(folders(None if shards is None else index))
            _take_up(folder, scores)
        checkpoints = Checkpoints((lambda: folder.save_checkpoint(scores.arrays())) if folder else None)
        if not scores.done.all():
            size = workers_for(options, len(scores.seeds), "seed")
            hosts = stack.enter_context(open_backend(options.backend, options.address, size))
            arguments = hosts.share(jobs), hosts.share(environment), marks, truth
            supervisor = stack.enter_context(
                contextlib.closing(Supervisor(hosts, "Worker", Trials, lambda _: arguments, size, options.timeout))
            )
            _run(supervisor, scores, options.seed, environment, checkpoints, options.on_progress)
        comparison = Comparison.of(scores, (*(folder.notes if folder else ()), *unused))
        if folder:
            comparison.save(folder)
    return comparison


def _run(
    supervisor: Supervisor,
    scores: Scores,
    seed: int,
    env: Environment,
    checkpoints: Checkpoints,
    on_progress: Callable[[float], object] | None,
) -> None:
    """Deal out the seeds in waves that grow to about half a second, saving between them."""
    streams = [spawn(seed, use, int(scores.seeds[-1]) + 1)[scores.seeds] for use in (Use.ENVIRONMENT, Use.LEARNER)]
    finished = int(scores.done.sum())
    with uninterrupted() as interruption, checkpoints:
        poll = functools.partial(interruption.pass_to, supervisor.stop)
        for job, done in enumerate(scores.done):
            waiting, each = np.flatnonzero(~done), 1
            if len(waiting) and not interruption:
                supervisor.ask("prepare", [(job,)] * len(supervisor), poll)
            while len(waiting) and not interruption:
                wave, waiting = np.split(waiting, [each * len(supervisor)])
                shares, began = np.array_split(wave, min(len(supervisor), len(wave))), time.perf_counter()
                answers = supervisor.ask("run", [(job, streams[0][share], streams[1][share]) for share in shares], poll)
                took = time.perf_counter() - began
                for share, (table, failures) in zip(shares, answers, strict=True):
                    scores.table[job, share[: len(table)]] = table
                    scores.table[job, share[: len(table)], 0] = shown(env, table[:, 0])
                    done[share[: len(table)]] = True
                    scores.failures |= {(job, int(scores.seeds[share[i]])): why for i, why in failures.items()}
                scores.seconds, finished = scores.seconds + took, finished + len(wave)
                each = max(1, int(each * min(16, _WAVE_SECONDS / took)))
                checkpoints.changed()
                if on_progress:
                    on_progress(finished / scores.done.size)


def _job(entrant: Contestant, description: Description, task: Task, seed: int, env: Environment) -> Job:
    """What one contestant is set to do. It is built once now, so that a misfit is refused before anything runs."""
    own = task.objective if entrant.objective is None else entrant.objective
    job = Job(
        description,
        entrant.agent,
        dataclasses.replace(task, objective=own, known=entrant.agent.knowledge_of(env)),
        seed,
        cut_at=task.objective.horizon,
    )
    try:
        job.build()
    except InputError as error:
        kinds, name = entrant.agent.cls.needs.objectives, entrant.agent.name
        if own.kind not in kinds and (way := _OWN_AIMS.get(kinds[0])) and not entrant.agent.cls.needs.passive:
            raise InputError(f"{error} Or let it pursue its own objective, with -a {name}.{way}.") from None
        raise
    return job


def _yardsticks(env: Environment, task: Task) -> tuple[Gaps | None, Floats | None, list[str]]:
    """What regret is counted with, or else the true values of the given policy, and why there is neither."""
    if task.policy is None:
        gaps, notes = gaps_for(env, task)
        return gaps, None, notes
    if env.model is None:
        raise InputError("Passive learners are compared by their error, which needs a known model.")
    table = task.policy.as_table(env.model)
    assert table
    exact = planner.evaluate(env.model, task.objective, table)
    planner.require_value(exact, "the policy")
    return None, exact.values, ["The error is the root mean square over the states that have an estimate."]


def _shard(shard: str | tuple[int, int] | None, seeds: int) -> tuple[int, int | None]:
    """This shard's index and the number of shards, which is None if the comparison is not split."""
    if shard is None:
        return 0, None
    text = "/".join(map(str, shard)) if isinstance(shard, tuple) else str(shard)
    match = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", text)
    if not match or int(match[1]) >= int(match[2]):
        raise InputError(f"A shard is I/N with I from 0 to N - 1, not {text!r}.")
    if int(match[2]) > seeds:
        raise InputError(f"{seeds:,} seeds cannot be split into {int(match[2]):,} shards.")
    return int(match[1]), int(match[2])


def _folders(
    options: CompareOptions, out: Path, env: Environment, about: About, jobs: list[Job], shards: int | None
) -> Callable[[int | None], RunFolder]:
    """A function that gives the folder of one shard, or for None that of the whole comparison."""
    derived = {
        "environment_identity": env.identity,
        "objective": about["objective"],
        "agents": about["labels"],
        "agents_identity": [job.settings for job in jobs],
        "data_files": digests_of(env.data_files),
        "shards": shards,
    }
    definitions = {
        "environment": env.definition,
        "agents": [(job.definitions, job.task.mode, str(job.task.objective)) for job in jobs],
    }

    @functools.cache
    def folder(shard: int | None) -> RunFolder:
        if shard is None or shards is None:  # Shards start together, and each holds the whole folder for a moment.
            return folder_for(options, out, derived, definitions, _SHARD_WAIT_SECONDS if shards else 0.0)
        return folder_for(options, out / shard_name(shard, shards), derived | {"shard": shard}, definitions)

    return folder


def _take_up(folder: RunFolder, scores: Scores) -> None:
    """Keep the seeds that the folder holds. With more steps they are all run again, to the same results so far."""
    if (arrays := folder.load_checkpoint()) is None:
        return
    stored = Scores.of(arrays)
    if stored.marks[-1] > scores.marks[-1] or len(stored.seeds) > len(scores.seeds):
        held = f"{len(stored.seeds):,} seeds of {stored.marks[-1]:,} steps"
        raise InputError(f"{folder.path} already holds {held}. Ask for at least that many, or use another folder.")
    if stored.marks[-1] == scores.marks[-1]:
        scores.take(stored)
        if not scores.done.all():
            log.info("Continuing: %s of %s runs are done.", f"{scores.done.sum():,}", f"{scores.done.size:,}")
