"""`serve-agent` and `export-log`: let a live system ask for actions, and read back what happened."""

import contextlib
import dataclasses
import functools
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from bellmesh.agents import state as learner_state
from bellmesh.agents.contract import Task, arrays_with_nan
from bellmesh.agents.policies.loading import load_followed, load_policy
from bellmesh.agents.policies.matching import spaces_of
from bellmesh.agents.policies.stored_names import record_names
from bellmesh.agents.registry import Agent
from bellmesh.core.arrays import prefixed
from bellmesh.core.errors import Divergence, InputError, some
from bellmesh.core.files import replacing
from bellmesh.core.objective import choose_objective
from bellmesh.core.options import in_range
from bellmesh.core.spaces import Tuple, indexed
from bellmesh.core.spaces.text import parse_space
from bellmesh.envs.description import MAX_LANES, Description
from bellmesh.envs.environment import Described, Environment
from bellmesh.proto import agent_pb2_grpc as rpc
from bellmesh.results.run import learned_fields
from bellmesh.results.tables import Tables
from bellmesh.server.agent.deciders import Fixed, Learning, Playing
from bellmesh.server.agent.dispatcher import Dispatcher, Policies
from bellmesh.server.agent.episodes import Limits
from bellmesh.server.agent.export import export
from bellmesh.server.agent.journal import Journal
from bellmesh.server.agent.service import AgentService
from bellmesh.server.agent.start import START, starting_state
from bellmesh.server.resolve import resolve
from bellmesh.server.rpc.hosting import Server
from bellmesh.server.rpc.security import Credentials, split_address
from bellmesh.server.rpc.wire import identity_of
from bellmesh.server.runs.folder import FINAL, RunFolder
from bellmesh.server.runs.format_1 import agent_identity


class ServedAgent:
    """Has `address` and `stop()`, and works in a `with` block. Stopping writes the policy to the folder."""

    def __init__(self, server: Server, cleanup: contextlib.ExitStack) -> None:
        self.address, self._server, self._cleanup = server.address, server, cleanup

    def stop(self, grace: float = 0.0) -> None:
        with self._cleanup:
            self._server.stop(grace)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()


def serve_agent(
    agent: Any = None,
    *,
    out: Path | str,
    like: Any = None,
    state: str | None = None,
    actions: str | None = None,
    env_options: Mapping[str, Any] | None = None,
    agent_options: Mapping[str, Any] | None = None,
    from_: Path | str | None = None,
    frozen: bool = False,
    trust: bool = False,
    baseline: Any = None,
    explore_share: float = 0.0,
    discount: float | None = None,
    horizon: int | None = None,
    average: bool = False,
    seed: int = 0,
    max_episodes: int = Limits.max_episodes,
    episode_timeout: float = Limits.episode_timeout,
    reward_wait: float = Limits.reward_wait,
    listen: str = "127.0.0.1:0",
    tls_cert: Path | None = None,
    tls_key: Path | None = None,
    token_file: Path | None = None,
    insecure: bool = False,
) -> ServedAgent:
    """Start serving in the background. The same call with the same `out` takes up where it stopped."""
    in_range("explore_share", explore_share, 0, 1)
    in_range("seed", seed, 0, whole=True)
    in_range("max_episodes", max_episodes, 1, MAX_LANES, whole=True)
    in_range("episode_timeout", episode_timeout, 1e-3)
    in_range("reward_wait", reward_wait, 1e-3)
    if explore_share and baseline is None:
        raise InputError("--explore-share is the share of episodes that leave the baseline, so it needs --baseline.")
    if (from_ if frozen else agent) is None:
        raise InputError("--frozen needs --from, the policy to serve." if frozen else "Name a learner with --agent.")
    credentials = Credentials.for_server(tls_cert, tls_key, token_file)
    credentials.check_exposure(split_address(listen)[0], insecure)
    env = _spaces(like, env_options, state, actions)
    description = env.description
    observations, choices = description.observations, description.actions
    if isinstance(choices, Tuple):
        raise InputError("A served agent's actions must be one discrete choice, or continuous.")
    objective = choose_objective(description.objective, discount, horizon, average)

    served = load_policy(from_, env, objective, trust) if frozen else None
    policies = Policies(
        None if served is None or served.always_answers else Fixed(served, 2 * seed),
        None if baseline is None else Fixed(load_policy(baseline, env, objective, trust), 2 * seed + 1),
        explore_share,
        seed,
    )
    learner = None if frozen else Agent.named(agent, agent_options)
    task = Task(
        observations,
        choices,
        objective,
        "online",
        max_episodes,
        seed=seed,
        known=learner.knowledge_of(env) if learner else None,
    )
    if learner and learner.cls.needs.passive:
        if baseline is None or explore_share:
            raise InputError(f"{learner.name} learns the values of a --baseline, with no share that explores.")
        task = dataclasses.replace(
            task, policy=load_followed("uniform" if indexed(choices) else baseline, env, objective, trust)
        )
    if learner:
        learner.build(task)
    settings = {
        "command": "serve-agent",
        "agent": learner and learner.name,
        "agent_options": learner and learner.options,
        "agent_identity": learner and agent_identity(learner),
        "spaces": [str(observations), str(choices)],
        "spaces_identity": [identity_of(space) for space in (observations, choices)],
        "costs": description.costs,
        "objective": str(objective),
        "seed": seed,
        "max_episodes": max_episodes,
        "started_from_a_run": bool(learner and (from_ or (Path(out).expanduser() / START).exists())),
        "names": learner.names_in(env) if learner else record_names(spaces_of(observations, choices)),
    }
    definitions = {"agent": learner and learner.definition, "features": learner and learner.features}
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(RunFolder(out, settings, definitions=definitions))
        start = (
            starting_state(folder, Path(from_).expanduser() if from_ else None, learner, task, env) if learner else None
        )

        def new_dispatcher() -> Dispatcher:
            if learner is None:
                return Dispatcher(
                    observations,
                    choices,
                    Playing(served, max_episodes, seed) if served and served.always_answers else None,
                )
            loaded = learner_state.warm_start(learner.build(task), start) if start else learner.build(task)
            return Dispatcher(observations, choices, Learning(loaded, task, learner.cls.needs.longest_round))

        journal = stack.enter_context(contextlib.closing(Journal(folder.path)))
        service = AgentService(
            description,
            new_dispatcher,
            policies,
            Limits(max_episodes, episode_timeout, reward_wait),
            journal,
            env.model,
        )
        server = Server(
            "bellmesh.v1.Agent", lambda to: rpc.add_AgentServicer_to_server(service, to), listen, credentials, insecure
        )
        stack.callback(lambda: service.with_dispatcher(functools.partial(_save, folder, env, task, learner)))
        return ServedAgent(server, stack.pop_all())


def export_log(folder: Path | str, *, out: Path | str | None = None) -> int:
    """Write a served agent's steps as CSV, to `out` or standard output, even while it serves. Returns how many."""
    if out is None:
        return export(Path(folder), sys.stdout.buffer, for_terminal=sys.stdout.isatty())
    try:
        with replacing(Path(out)) as file:
            return export(Path(folder), file)
    except OSError as error:
        raise InputError(f"Cannot write {out}: {error.strerror}.") from None


def _spaces(like: Any, env_options: Mapping[str, Any] | None, state: str | None, actions: str | None) -> Environment:
    if like is not None and state is None and actions is None:
        return resolve(like, env_options)
    if like is not None or state is None or actions is None or env_options:
        raise InputError("Give the spaces with either --like ENV, or both --state and --actions.")
    return Described(Description("the served system", parse_space(state), parse_space(actions), "online"))


def _save(folder: RunFolder, env: Environment, task: Task, agent: Agent | None, dispatcher: Dispatcher) -> None:
    if agent and isinstance(dispatcher.learning, Learning):
        learner, about = dispatcher.learning.learner, env.description
        if spoilt := arrays_with_nan(learner) - arrays_with_nan(agent.build(task)):
            raise Divergence(f"{agent.name} has diverged: {some(sorted(spoilt))} holds NaN, so no policy is saved.")
        folder.write_arrays(FINAL, prefixed("shared.", learner_state.shared(learner)))
        fields = learned_fields(env, agent.estimate(learner, task, env), learner.uncertainty(task))
        Tables(environment=about.name, objective=str(task.objective), costs=about.costs, seconds=0.0, **fields).save(
            folder
        )
