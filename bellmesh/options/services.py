"""The options of the commands that serve, or that start a cluster. Each class's docstring is its line in the help."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Optional

from bellmesh.core.errors import InputError
from bellmesh.options import groups
from bellmesh.options.declaration import Option, Options
from bellmesh.options.groups import EnvArgument, WithEnvOptions, WithListener, WithObjective, WithSeed, WithTrust

if TYPE_CHECKING:
    from bellmesh.envs.description import Mode
    from bellmesh.options.sources import AgentLike, PolicyLike
    from bellmesh.server.resolve import EnvironmentLike


@dataclass(frozen=True, kw_only=True, eq=False)
class LaunchOptions(Options):
    """Run a job file on Ray: on this machine, or on nodes that last as long as the job. Other options go to the job."""

    command = "launch"

    job: Annotated[Path | str, Option("Its `command` is train by default.", "JOB.toml", argument=True)]
    node: Annotated[
        Sequence[str] | None,
        Option("A command that runs `bellmesh node` on another machine.", "COMMAND", repeated=True),
    ] = None
    host: Annotated[str | None, Option("This machine, as those nodes reach it.", "IP")] = None

    def check_together(self) -> None:
        if self.host is not None and not self.node:
            raise InputError("--host is the address at which other nodes reach this machine, so it needs --node.")


@dataclass(frozen=True, kw_only=True, eq=False)
class NodeOptions(Options):
    """Be a node of a cluster that `launch` starts, until standard input closes."""

    command = "node"

    cpus: Annotated[int | None, Option("By default, all that this process may use.", low=1)] = None


@dataclass(frozen=True, kw_only=True, eq=False)
class ServeEnvOptions(WithEnvOptions, WithListener, EnvArgument):
    """Serve an environment over gRPC."""

    command = "serve-env"

    mode: Annotated[Optional["Mode"], groups.MODE] = None
    protocol: Annotated[
        str, Option("What the clients speak.", "bellmesh|dm-env-rpc", choices=("bellmesh", "dm-env-rpc"))
    ] = "bellmesh"

    def check_together(self) -> None:
        super().check_together()
        if self.mode is not None and self.protocol == "dm-env-rpc":
            raise InputError(
                "--mode has no effect with dm-env-rpc, which cannot tell a client the mode. "
                "Leave it out, or use --protocol bellmesh."
            )


@dataclass(frozen=True, eq=False)
class _ServeAgentArguments(Options):
    agent: Annotated[Optional["AgentLike"], groups.AGENT] = None


@dataclass(frozen=True, kw_only=True, eq=False)
class ServeAgentOptions(WithTrust, WithObjective, WithSeed, WithListener, _ServeAgentArguments):
    """Answer a live system's requests for actions, and learn from it."""

    command = "serve-agent"

    out: Annotated[Path | str, Option("The folder for the journal. The same command takes it up again.", "DIR")]
    like: Annotated[
        Optional["EnvironmentLike"], Option("Take the spaces from this environment.", "ENV", identity="spaces")
    ] = None
    state: Annotated[str | None, Option("Or give the observations,", "stock=0:59,day=0:6", identity="spaces")] = None
    actions: Annotated[str | None, Option("and the actions.", "A,B", identity="spaces")] = None
    env_options: Annotated[Mapping[str, object] | None, groups.ENV_OPTIONS._replace(identity="spaces")] = None
    agent_options: Annotated[Mapping[str, object] | None, groups.AGENT_OPTIONS] = None
    from_: Annotated[Optional["PolicyLike"], Option("Start from this run.", "DIR", identity="started_from_a_run")] = (
        None
    )
    frozen: Annotated[bool, Option("Serve the policy of --from without learning.", identity="agent")] = False
    baseline: Annotated[Optional["PolicyLike"], Option("Today's rule, which callers get by default.", "POLICY")] = None
    explore_share: Annotated[
        float, Option("The share of episodes that get the agent's actions instead.", low=0, high=1)
    ] = 0.0
    max_episodes: Annotated[
        int, Option("Open, or waiting for rewards, at one time.", low=1, high=65_536, identity=True)
    ] = 10_000
    episode_timeout: Annotated[float, Option("A silent episode expires after this.", "SECONDS", low=0.001)] = 86_400
    reward_wait: Annotated[float, Option("A step is skipped if its reward is later.", "SECONDS", low=0.001)] = 86_400

    def check_together(self) -> None:
        super().check_together()
        if self.explore_share and self.baseline is None:
            raise InputError(
                "--explore-share is the share of episodes that leave the baseline, so it needs --baseline."
            )
        if self.frozen and self.from_ is None:
            raise InputError("--frozen needs --from, the policy to serve.")
        if not self.frozen and self.agent is None:
            raise InputError("Name a learner with --agent.")
        if len(self.stated("state", "actions")) != (2 if self.like is None else 0):
            raise InputError("Give the spaces with either --like ENV, or both --state and --actions.")
        if self.env_options and self.like is None:
            raise InputError("-e sets an option of the environment that --like names, so it needs --like ENV.")


@dataclass(frozen=True, eq=False)
class _ExportLogArguments(Options):
    folder: Annotated[Path | str, Option("The folder of a served agent.", "DIR", argument=True)]


@dataclass(frozen=True, kw_only=True, eq=False)
class ExportLogOptions(_ExportLogArguments):
    """Write a served agent's steps as CSV."""

    command = "export-log"

    out: Annotated[Path | str | None, Option("By default, standard output.", "LOG.csv")] = None
