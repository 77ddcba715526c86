"""The commands that serve, or that start a cluster."""

import contextlib
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Context, Option

import bellmesh
from bellmesh.cli import options as o
from bellmesh.core.errors import unknown

_DRAIN_SECONDS = 10.0
commands = typer.Typer()


@commands.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def launch(
    context: Context,
    job: Annotated[Path, typer.Argument(metavar="JOB.toml", help="Its `command` is train by default.")],
    node: Annotated[
        list[str] | None, Option(metavar="COMMAND", help="A command that runs `bellmesh node` on another machine.")
    ] = None,
    host: Annotated[str | None, Option(metavar="IP", help="This machine, as those nodes reach it.")] = None,
) -> None:
    """Run a job file on Ray: on this machine, or on nodes that last as long as the job. Other options go to the job."""
    command = str(o.read_job(job).get("command", "train"))
    if command not in o.CLUSTER_COMMANDS:
        raise unknown(f"command in {job.name}:", command, o.CLUSTER_COMMANDS)
    from bellmesh.server.cluster.nodes import cluster

    with cluster(node, host) if node else contextlib.nullcontext():
        context.find_root().command(
            [command, "--config", str(job), "--backend", "ray", *context.args], prog_name="bellmesh"
        )


@commands.command()
def node(cpus: Annotated[int | None, Option(help="By default, all that this process may use.")] = None) -> None:
    """Be a node of a cluster that `launch` starts, until standard input closes."""
    from bellmesh.server.cluster.nodes import serve_as_node

    serve_as_node(cpus)


@commands.command()
def serve_env(
    context: Context,
    env: o.Env,
    env_options: o.EnvOptions = None,
    listen: o.Listen = "127.0.0.1:0",
    mode: o.Mode = None,
    protocol: Annotated[str, Option(metavar="bellmesh|dm-env-rpc", help="What the clients speak.")] = "bellmesh",
    tls_cert: o.TlsCert = None,
    tls_key: o.TlsKey = None,
    token_file: o.TokenFile = None,
    insecure: o.Insecure = False,
    config: o.Config = None,
) -> None:
    """Serve an environment over gRPC."""
    _serve(lambda: bellmesh.serve_env(**o.keywords(context)))


@commands.command()
def serve_agent(
    context: Context,
    out: Annotated[Path, Option(metavar="DIR", help="The folder for the journal. The same command takes it up again.")],
    agent: Annotated[str | None, Option(metavar="NAME", help="A built-in learner or FILE.py:Name.")] = None,
    like: Annotated[str | None, Option(metavar="ENV", help="Take the spaces from this environment.")] = None,
    state: Annotated[str | None, Option(metavar="stock=0:59,day=0:6", help="Or give the observations,")] = None,
    actions: Annotated[str | None, Option(metavar="A,B", help="and the actions.")] = None,
    env_options: o.EnvOptions = None,
    agent_options: o.AgentOptions = None,
    from_: Annotated[Path | None, Option("--from", metavar="DIR", help="Start from this run.")] = None,
    frozen: Annotated[bool, Option("--frozen", help="Serve the policy of --from without learning.")] = False,
    trust: o.Trust = False,
    baseline: Annotated[
        str | None, Option(metavar="POLICY", help="Today's rule, which callers get by default.")
    ] = None,
    explore_share: Annotated[float, Option(help="The share of episodes that get the agent's actions instead.")] = 0.0,
    discount: o.Discount = None,
    horizon: o.Horizon = None,
    average: o.Average = False,
    seed: o.Seed = 0,
    max_episodes: Annotated[int, Option(help="Open, or waiting for rewards, at one time.")] = 10_000,
    episode_timeout: Annotated[float, Option(metavar="SECONDS", help="A silent episode expires after this.")] = 86_400,
    reward_wait: Annotated[float, Option(metavar="SECONDS", help="A step is skipped if its reward is later.")] = 86_400,
    listen: o.Listen = "127.0.0.1:0",
    tls_cert: o.TlsCert = None,
    tls_key: o.TlsKey = None,
    token_file: o.TokenFile = None,
    insecure: o.Insecure = False,
    config: o.Config = None,
) -> None:
    """Answer a live system's requests for actions, and learn from it."""
    _serve(lambda: bellmesh.serve_agent(**o.keywords(context)))


@commands.command()
def export_log(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The folder of a served agent.")],
    out: Annotated[Path | None, Option(metavar="LOG.csv", help="By default, standard output.")] = None,
) -> None:
    """Write a served agent's steps as CSV."""
    bellmesh.export_log(folder, out=out)


def _serve(start: Callable[[], Any]) -> None:
    """Serve until Ctrl-C or SIGTERM, then let open calls finish."""
    results = sys.stdout
    with contextlib.redirect_stdout(sys.stderr):
        server = start()
        with contextlib.suppress(KeyboardInterrupt):
            print(f"listening on {server.address}", file=results, flush=True)
            threading.Event().wait()
        server.stop(_DRAIN_SECONDS)
