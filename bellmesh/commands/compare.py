"""`compare`: agents and their options over many independent seeds."""

import contextlib
import dataclasses
import functools
import logging
import re
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from bellmesh.agents.contract import Task
from bellmesh.agents.evaluation.regret import Gaps, gaps_for
from bellmesh.agents.planning import planner
from bellmesh.agents.policies.loading import load_followed
from bellmesh.commands.sweeps import Contestant, contestants
from bellmesh.core.arrays import Floats
from bellmesh.core.errors import InputError
from bellmesh.core.objective import choose_objective
from bellmesh.core.options import count_of, in_range
from bellmesh.core.streams import Use, spawn
from bellmesh.core.user_code.data_files import digests_of
from bellmesh.envs.description import Description, Mode, in_mode
from bellmesh.envs.environment import Environment
from bellmesh.results.base import shown
from bellmesh.results.comparison import Comparison, Scores, shard_name
from bellmesh.server.cluster.backends import MAX_WORKERS, open_backend
from bellmesh.server.cluster.supervisor import Supervisor
from bellmesh.server.interrupts import uninterrupted
from bellmesh.server.resolve import resolve
from bellmesh.server.runs.folder import Checkpoints, RunFolder
from bellmesh.server.runs.job import Job
from bellmesh.server.runs.trials import Trials

MAX_TRIALS, MAX_STEPS = 2_000_000, 10**12
_POINTS = 50
_OWN_AIMS = {"discounted": "discount=0.99", "average": "average=true"}
_WAVE_SECONDS = 0.5
_SHARD_WAIT_SECONDS = 120.0

log = logging.getLogger("bellmesh")


def compare(
    env: Any,
    agent: Any,
    *,
    seeds: int,
    steps: int,
    env_options: Mapping[str, Any] | None = None,
    agent_options: Mapping[str, Any] | None = None,
    mode: Mode = "online",
    policy: Any = None,
    trust: bool = False,
    discount: float | None = None,
    horizon: int | None = None,
    average: bool = False,
    seed: int = 0,
    workers: int = 1,
    backend: str | None = None,
    address: str | None = None,
    shard: str | tuple[int, int] | None = None,
    timeout: float | None = None,
    out: Path | str | None = None,
    on_progress: Callable[[float], None] | None = None,
) -> Comparison:
    """Run each of a list of agents for `steps` on each of `seeds`. A list in `agent_options` sweeps that option.

    A seed's result depends on its number and on `seed`, and not on the workers, the back end or the shard.
    """
    seeds, steps = count_of("seeds", seeds), count_of("steps", steps)
    in_range("steps", steps, 1, MAX_STEPS, whole=True)
    in_range("seed", seed, 0, whole=True)
    in_range("workers", workers, 1, MAX_WORKERS, whole=True)
    index, shards = _shard(shard, seeds)
    entrants = contestants(agent if isinstance(agent, list | tuple) else [agent], agent_options or {})
    if (trials := len(entrants) * seeds) > MAX_TRIALS:
        raise InputError(f"Agents times seeds is {trials:,}; the limit is {MAX_TRIALS:,}.")
    environment = resolve(env, env_options, timeout)
    description = in_mode(environment.description, mode)
    objective = choose_objective(description.objective, discount, horizon, average)
    table = None if policy is None else load_followed(policy, environment, objective, trust)
    task = Task(description.observations, description.actions, objective, description.mode, policy=table)
    jobs = [_job(entrant, description, task, int(seed), environment) for entrant in entrants]
    gaps, truth, notes = _yardsticks(environment, task)
    jobs = [dataclasses.replace(job, gaps=gaps) for job in jobs]
    about = {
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
    settings: dict[str, Any] = {
        "command": "compare",
        "environment_identity": environment.identity,
        "objective": str(objective),
    }
    settings |= {"agents": about["labels"], "agents_identity": [job.settings for job in jobs], "seed": seed}
    settings["data_files"] = {} if out is None else digests_of(environment.data_files)
    definitions = {
        "environment": environment.definition,
        "agents": [(job.definitions, job.task.mode, str(job.task.objective)) for job in jobs],
    }
    with contextlib.ExitStack() as stack:
        folder = None if out is None else stack.enter_context(_folder(Path(out), settings, definitions, index, shards))
        if folder:
            _take_up(folder, scores)
        checkpoints = Checkpoints((lambda: folder.save_checkpoint(scores.arrays())) if folder else None)
        if not scores.done.all():
            size = min(int(workers), len(scores.seeds))
            hosts = stack.enter_context(open_backend(backend, address, size))
            arguments = hosts.share(jobs), hosts.share(environment), marks, truth
            supervisor = stack.enter_context(
                contextlib.closing(Supervisor(hosts, "Worker", Trials, lambda _: arguments, size, timeout))
            )
            _run(supervisor, scores, int(seed), functools.partial(shown, environment), checkpoints, on_progress)
        comparison = Comparison.of(scores)
        if folder:
            comparison.save(folder)
    return comparison


def _run(
    supervisor: Supervisor,
    scores: Scores,
    seed: int,
    signed: Callable[[Floats], Floats],
    checkpoints: Checkpoints,
    on_progress: Callable[[float], None] | None,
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
                    scores.table[job, share[: len(table)], 0] = signed(table[:, 0])
                    done[share[: len(table)]] = True
                    scores.failures |= {(job, int(scores.seeds[share[i]])): why for i, why in failures.items()}
                scores.seconds, finished = scores.seconds + took, finished + len(wave)
                each = max(1, int(each * min(16, _WAVE_SECONDS / took)))
                checkpoints.changed()
                if on_progress:
                    on_progress(finished / scores.done.size)


def _job(entrant: Contestant, description: Description, task: Task, seed: int, env: Environment) -> Job:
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
    if shard is None:
        return 0, None
    text = "/".join(map(str, shard)) if isinstance(shard, tuple) else str(shard)
    match = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", text)
    if not match or int(match[1]) >= int(match[2]):
        raise InputError(f"A shard is I/N with I from 0 to N - 1, not {text!r}.")
    if int(match[2]) > seeds:
        raise InputError(f"{seeds:,} seeds cannot be split into {int(match[2]):,} shards.")
    return int(match[1]), int(match[2])


def _folder(
    out: Path, settings: dict[str, Any], definitions: dict[str, Any], index: int, shards: int | None
) -> RunFolder:
    settings = settings | {"shards": shards}
    if shards is None:
        return RunFolder(out, settings, definitions=definitions)
    with RunFolder(out, settings, _SHARD_WAIT_SECONDS, definitions) as parent:
        (own := parent.path / shard_name(index, shards)).mkdir(exist_ok=True)
    return RunFolder(own, settings | {"shard": index}, definitions=definitions)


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
