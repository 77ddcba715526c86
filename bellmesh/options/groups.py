"""The options that several commands share. A command's class inherits the groups that it takes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from bellmesh.core.errors import InputError
from bellmesh.options.declaration import Option, Options
from bellmesh.server.cluster.backends import BACKENDS, MAX_WORKERS

if TYPE_CHECKING:
    from bellmesh.server.resolve import EnvironmentLike

POLICY_HELP = "A run folder, a CSV file, FILE.py:function, optimal or uniform."
ENV = Option(
    "A built-in name, gym:ID, a model file, FILE.py:Name or grpc://HOST:PORT.",
    "ENV",
    argument=True,
    identity="environment_identity",
)
ENV_OPTIONS = Option(
    "An option of the environment.", "KEY=VALUE", ("-e", "--env-option"), identity="environment_identity"
)
AGENT = Option("A built-in learner or FILE.py:Name.", "NAME", identity="agent_identity")
AGENT_OPTIONS = Option("An option of the agent.", "KEY=VALUE", ("-a", "--agent-option"), identity="agent_options")
PASSIVE_POLICY = Option(f"For a passive agent. {POLICY_HELP}", "POLICY", identity="policy_identity")
MODE = Option("By default offline for a simulator.", "offline|online", choices=("offline", "online"))
DISCOUNT = Option(
    "By default the environment's own, else 0.99. 1 is the total until the end.", low=0, high=1, identity="objective"
)
AVERAGE = Option("Aim for the long-run average per step.", identity="objective")
WORKERS = Option("How many work in parallel.", low=1, high=MAX_WORKERS)
STATE_COLUMNS = Option("The log's column or columns for the state.", "COL,COL", identity="log_identity")
COLUMN = Option("The log's column for it, if that has another name.", "COL", identity="log_identity")


@dataclass(frozen=True, eq=False)
class EnvArgument(Options):
    """The environment, as the first positional argument."""

    env: Annotated["EnvironmentLike", ENV]


@dataclass(frozen=True, kw_only=True, eq=False)
class WithEnvOptions(Options):
    """The environment's own options."""

    env_options: Annotated[Mapping[str, object] | None, ENV_OPTIONS] = None


@dataclass(frozen=True, kw_only=True, eq=False)
class WithObjective(Options):
    """What a policy is to maximise."""

    discount: Annotated[float | None, DISCOUNT] = None
    horizon: Annotated[int | None, Option("Count only this many steps.", low=1, identity="objective")] = None
    average: Annotated[bool, AVERAGE] = False


@dataclass(frozen=True, kw_only=True, eq=False)
class WithSeed(Options):
    """The source of all chance."""

    seed: Annotated[int, Option("The same seed gives the same result.", low=0, identity=True)] = 0


@dataclass(frozen=True, kw_only=True, eq=False)
class WithTrust(Options):
    """Permission for a stored policy's code."""

    trust: Annotated[bool, Option("Let a policy's folder run Python code that your Bellmesh has no record of.")] = False


@dataclass(frozen=True, kw_only=True, eq=False)
class WithWorkers(Options):
    """How many workers there are, and where they run."""

    workers: Annotated[int, WORKERS] = 1
    backend: Annotated[str | None, Option("Threads or Ray actors. [default: local]", "local|ray", choices=BACKENDS)] = (
        None
    )
    address: Annotated[str | None, Option("A Ray cluster to join. Without it Bellmesh starts its own.", "RAY")] = None

    def check_together(self) -> None:
        super().check_together()
        if self.address and self.backend == "local":
            raise InputError(
                "--address names a Ray cluster, so it cannot go with the local back end. Use --backend ray."
            )


@dataclass(frozen=True, kw_only=True, eq=False)
class WithTimeout(Options):
    """How long to wait."""

    timeout: Annotated[
        float | None,
        Option("The longest wait for a server's reply or a worker's step. [default: 60]", "SECONDS", low=0.001),
    ] = None


@dataclass(frozen=True, kw_only=True, eq=False)
class WithFolder(Options):
    """Where the results are saved."""

    out: Annotated[
        Path | str | None, Option("A folder for results. The same command continues a run in it.", "DIR")
    ] = None


@dataclass(frozen=True, kw_only=True, eq=False)
class WithProgress(Options):
    """A function that is told the share of the work that is done. For a POMDP, `solve` also gives it a line of text."""

    on_progress: Annotated[Callable[..., object] | None, Option("Called as the work goes on.", python_only=True)] = None


@dataclass(frozen=True, kw_only=True, eq=False)
class WithListener(Options):
    """Where a server listens, and who may connect."""

    listen: Annotated[str, Option("Port 0 takes any free one.", "HOST:PORT")] = "127.0.0.1:0"
    tls_cert: Annotated[Path | str | None, Option("The server's certificate, in PEM form.", "FILE")] = None
    tls_key: Annotated[Path | str | None, Option("Its private key.", "FILE")] = None
    token_file: Annotated[
        Path | str | None, Option("The token that callers must send; or set BELLMESH_TOKEN.", "FILE")
    ] = None
    insecure: Annotated[bool, Option("Listen beyond loopback without TLS and a token.")] = False

    def check_together(self) -> None:
        super().check_together()
        if self.insecure and self.tls_cert and self.tls_key and self.token_file:
            raise InputError(
                "--insecure allows a server to lack TLS or a token, and this one has both, so it has no effect. "
                "Leave it out, or to serve without them leave out --tls-cert, --tls-key or --token-file."
            )
