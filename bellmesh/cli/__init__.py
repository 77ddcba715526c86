"""The command line."""

import logging
import os
import signal
import sys
from typing import Annotated, Any, NoReturn

import typer
from typer import Option

import bellmesh
from bellmesh.cli import commands, services
from bellmesh.core.errors import BellmeshError
from bellmesh.core.terminal import escaped
from bellmesh.server.interrupts import Terminated

app = typer.Typer(
    help="Solve and learn Markov decision processes, in one process or across a cluster.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


app.add_typer(commands.commands)
app.add_typer(services.commands)


def _version(asked: bool) -> None:
    if asked:
        print(bellmesh.__version__)
        raise typer.Exit


@app.callback()
def _root(version: Annotated[bool, Option("--version", callback=_version, help="Print the version.")] = False) -> None:
    pass


class _Escaping(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return escaped(super().format(record), keep="\n")


def _terminate(number: int, frame: Any) -> NoReturn:
    raise Terminated


def main() -> None:
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # Failures reach the user through our own messages.
    handler = logging.StreamHandler()
    handler.setFormatter(_Escaping())
    logging.getLogger("bellmesh").addHandler(handler)
    logging.getLogger("bellmesh").setLevel(logging.INFO)
    signal.signal(signal.SIGTERM, _terminate)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="bellmesh")
    except (BellmeshError, MemoryError) as error:
        if os.environ.get("BELLMESH_TRACEBACK"):
            raise
        print(f"Error: {error if isinstance(error, BellmeshError) else f'Out of memory. {error}'}", file=sys.stderr)
        sys.exit(getattr(error, "exit_status", 1))
