"""`serve-agent`: let a live system ask for actions, and learn from what follows."""

import contextlib
import dataclasses
import functools
import logging
import os
from pathlib import Path
from typing import Self

from bellmesh.agents import state as learner_state
from bellmesh.agents.agent import Agent
from bellmesh.agents.contract import Task, arrays_with_nan
from bellmesh.agents.policies.loading import load_followed, load_policy
from bellmesh.agents.policies.matching import spaces_of
from bellmesh.agents.policies.stored_names import record_names
from bellmesh.commands.folders import folder_for
from bellmesh.commands.listening import server_credentials
from bellmesh.commands.unused import idle_agent_options, not_used, refuse_unless_continuing, trust_notes
from bellmesh.core.arrays import prefixed
from bellmesh.core.errors import Divergence, InputError, some
from bellmesh.core.objective import Objective, choose_objective
from bellmesh.core.spaces import Tuple, indexed
from bellmesh.core.spaces.text import parse_space
from bellmesh.envs.description import Description
from bellmesh.envs.environment import Described, Environment
from bellmesh.options.declaration import takes
from bellmesh.options.services import ServeAgentOptions
from bellmesh.proto import agent_pb2_grpc as rpc
from bellmesh.results.run import learned_fields
from bellmesh.results.tables import Tables
from bellmesh.server.agent.deciders import Fixed, Learning, Playing
from bellmesh.server.agent.dispatcher import Dispatcher, Policies
from bellmesh.server.agent.episodes import Limits
from bellmesh.server.agent.journal import Journal
from bellmesh.server.agent.service import AgentService
from bellmesh.server.agent.start import START, starting_state
from bellmesh.server.resolve import resolve
from bellmesh.server.rpc.hosting import Server
from bellmesh.server.rpc.wire import identity_of
from bellmesh.server.runs.folder import FINAL, RunFolder
from bellmesh.server.runs.format_1 import agent_identity


class ServedAgent:
    """A running agent service. It has `address` and `stop()`, and works in a `with` block.

    Stopping writes the policy to the folder.
    """

    def __init__(self, server: Server, cleanup: contextlib.ExitStack) -> None:
        self.address, self._server, self._cleanup = server.address, server, cleanup

    def stop(self, grace: float = 0.0) -> None:
        with self._cleanup:
            self._server.stop(grace)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()


@takes(ServeAgentOptions)
def serve_agent(options: ServeAgentOptions) -> ServedAgent:
    """Start serving in the background. The same call with the same `out` takes up where it stopped."""
    credentials, env = server_credentials(options), _spaces(options)
    description = env.description
    observations, choices = description.observations, description.actions
    if isinstance(choices, Tuple):
        raise InputError("A served agent's actions must be one discrete choice, or continuous.")
    objective = choose_objective(description.objective, options.discount, options.horizon, options.average)
    seed, max_episodes, trust = options.seed, options.max_episodes, options.trust
    served = load_policy(options.from_, env, objective, trust) if options.frozen else None
    policies = Policies(
        None if served is None or served.always_answers else Fixed(served, 2 * seed),
        None if options.baseline is None else Fixed(load_policy(options.baseline, env, objective, trust), 2 * seed + 1),
        options.explore_share,
        seed,
    )
    learner = None if options.frozen else Agent.named(options.agent, options.agent_options)
    task = _task(options, learner, env, objective)
    origin = _origin(options) if learner else None
    folder = _folder(options, learner, env, objective)
    _require_used(options, learner, task, folder)
    with contextlib.ExitStack() as stack:
        stack.enter_context(folder)
        start = starting_state(folder, origin, learner, task, env) if learner else None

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
            Limits(max_episodes, options.episode_timeout, options.reward_wait),
            journal,
            env.model,
        )
        server = Server(
            "bellmesh.v1.Agent",
            lambda to: rpc.add_AgentServicer_to_server(service, to),
            options.listen,
            credentials,
            options.insecure,
        )
        stack.callback(lambda: service.with_dispatcher(functools.partial(_save, folder, env, task, learner)))
        return ServedAgent(server, stack.pop_all())


def _spaces(options: ServeAgentOptions) -> Environment:
    """An environment that has the live system's spaces. It is never stepped."""
    if options.like is not None:
        return resolve(options.like, options.env_options)
    assert options.state is not None and options.actions is not None
    return Described(
        Description("the served system", parse_space(options.state), parse_space(options.actions), "online")
    )


def _task(options: ServeAgentOptions, agent: Agent | None, env: Environment, objective: Objective) -> Task:
    """What the learner is set to do, with a lane for each episode that can be open. A misfit is refused now."""
    about, known = env.description, agent.knowledge_of(env) if agent else None
    task = Task(
        about.observations, about.actions, objective, "online", options.max_episodes, seed=options.seed, known=known
    )
    if agent and agent.cls.needs.passive:
        if options.baseline is None or options.explore_share:
            raise InputError(f"{agent.name} learns the values of a --baseline, with no share that explores.")
        followed = "uniform" if indexed(about.actions) else options.baseline
        task = dataclasses.replace(task, policy=load_followed(followed, env, objective, options.trust))
    if agent:
        agent.build(task)
    return task


def _origin(options: ServeAgentOptions) -> Path | None:
    """The folder of the run that a learner goes on from, if there is one."""
    if options.from_ is not None and not isinstance(options.from_, str | os.PathLike):
        raise InputError("A learner starts from a run's folder. Only with --frozen can --from be any other policy.")
    return Path(options.from_).expanduser() if options.from_ else None


def _folder(options: ServeAgentOptions, agent: Agent | None, env: Environment, objective: Objective) -> RunFolder:
    spaces = env.description.observations, env.description.actions
    derived = {
        "agent": agent and agent.name,
        "agent_options": agent and agent.options,
        "agent_identity": agent and agent_identity(agent),
        "spaces": [str(space) for space in spaces],
        "spaces_identity": [identity_of(space) for space in spaces],
        "costs": env.description.costs,
        "objective": str(objective),
        "started_from_a_run": bool(agent and (options.from_ or (Path(options.out).expanduser() / START).exists())),
        "names": agent.names_in(env) if agent else record_names(spaces_of(*spaces)),
    }
    definitions = {"agent": agent and agent.definition, "features": agent and agent.features}
    return folder_for(options, options.out, derived, definitions)


def _require_used(options: ServeAgentOptions, agent: Agent | None, task: Task, folder: RunFolder) -> None:
    """Refuse the options for a learner that have no effect, and log the harmless ones, since there is no result."""
    policies = options.baseline, None if agent else options.from_
    complaint, notes = idle_agent_options(agent, task) if agent else None, trust_notes(options, *policies)
    if not agent:
        if flags := options.stated("agent", "agent_options"):
            complaint = (
                f"--frozen serves the policy of --from with no learner, so {' and '.join(flags)} would have no effect. "
                "To go on learning from that run, leave out --frozen."
            )
        if not any(isinstance(policy, str) and policy == "optimal" for policy in policies):
            notes += not_used(options.stated("discount", "horizon", "average"), "A frozen policy learns nothing")
    for note in refuse_unless_continuing(complaint, folder) + notes:
        logging.getLogger("bellmesh").warning("%s", note)


def _save(folder: RunFolder, env: Environment, task: Task, agent: Agent | None, dispatcher: Dispatcher) -> None:
    """Write what has been learned, as `train` does, so that the folder can be used as a policy."""
    if agent and isinstance(dispatcher.learning, Learning):
        learner, about = dispatcher.learning.learner, env.description
        if spoilt := arrays_with_nan(learner) - arrays_with_nan(agent.build(task)):
            raise Divergence(f"{agent.name} has diverged: {some(sorted(spoilt))} holds NaN, so no policy is saved.")
        folder.write_arrays(FINAL, prefixed("shared.", learner_state.shared(learner)))
        fields = learned_fields(env, agent.estimate(learner, task, env), learner.uncertainty(task))
        Tables(environment=about.name, objective=str(task.objective), costs=about.costs, seconds=0.0, **fields).save(
            folder
        )
