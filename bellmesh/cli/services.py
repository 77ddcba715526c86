"""The commands that serve, or that start a cluster."""

import contextlib
import sys
import threading
from pathlib import Path

import bellmesh
from bellmesh.cli import commands
from bellmesh.cli.application import application
from bellmesh.cli.options import Command, Invocation
from bellmesh.core.errors import InputError
from bellmesh.options.declaration import Options
from bellmesh.options.job_file import cluster_command, read_job
from bellmesh.options.services import ExportLogOptions, LaunchOptions, NodeOptions, ServeAgentOptions, ServeEnvOptions

_DRAIN_SECONDS = 10.0


def _launch(given: Invocation) -> None:
    options = LaunchOptions(**given.keywords)
    job = read_job(path := Path(options.job))
    command = cluster_command(job, path)
    if options.node and ("address" in job or any(word.partition("=")[0] == "--address" for word in given.extra)):
        raise InputError("--node makes a Ray cluster for the job, so no --address would be joined. Give only one.")
    from bellmesh.server.cluster.nodes import cluster

    with cluster(options.node, options.host) if options.node else contextlib.nullcontext():
        words = [command, "--config", str(path), "--backend", "ray", *given.extra]
        application(commands.COMMANDS, words)(words, prog_name="bellmesh")


def _node(given: Invocation) -> None:
    options = NodeOptions(**given.keywords)
    from bellmesh.server.cluster.nodes import serve_as_node

    serve_as_node(options.cpus)


def _serving(options: type[Options]) -> Command:
    """A command that serves until Ctrl-C or SIGTERM, and then lets open calls finish."""

    def run(given: Invocation) -> None:
        results = sys.stdout
        with contextlib.redirect_stdout(sys.stderr):
            server = getattr(bellmesh, options.command.replace("-", "_"))(**given.keywords)
            with contextlib.suppress(KeyboardInterrupt):
                print(f"listening on {server.address}", file=results, flush=True)
                threading.Event().wait()
            server.stop(_DRAIN_SECONDS)

    return Command(options, run, has_json=False)


COMMANDS = (
    Command(LaunchOptions, _launch, has_json=False, has_job_file=False, passes_on=True),
    Command(NodeOptions, _node, has_json=False, has_job_file=False),
    _serving(ServeEnvOptions),
    _serving(ServeAgentOptions),
    Command(ExportLogOptions, lambda given: bellmesh.export_log(**given.keywords), has_json=False, has_job_file=False),
)
