"""The command line."""

import io
import logging
import os
import signal
import sys
from typing import NoReturn

from bellmesh.cli import commands, services
from bellmesh.cli.application import application
from bellmesh.core.errors import BellmeshError
from bellmesh.core.terminal import escaped
from bellmesh.server.interrupts import Terminated

COMMANDS = (*commands.COMMANDS, *services.COMMANDS)


class _Escaping(logging.Formatter):
    """Shows a control character in a message as an escape, so that a name cannot drive the terminal."""

    def format(self, record: logging.LogRecord) -> str:
        return escaped(super().format(record), keep="\n")


def _terminate(number: int, frame: object) -> NoReturn:
    raise Terminated


def main() -> None:
    """Run the command line. An error with a known cause becomes one message and an exit status."""
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # Failures reach the user through our own messages.
    handler = logging.StreamHandler()
    handler.setFormatter(_Escaping())
    logging.getLogger("bellmesh").addHandler(handler)
    logging.getLogger("bellmesh").setLevel(logging.INFO)
    signal.signal(signal.SIGTERM, _terminate)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        application(COMMANDS, sys.argv[1:])(prog_name="bellmesh")
    except (BellmeshError, MemoryError) as error:
        if os.environ.get("BELLMESH_TRACEBACK"):
            raise
        print(f"Error: {error if isinstance(error, BellmeshError) else f'Out of memory. {error}'}", file=sys.stderr)
        sys.exit(getattr(error, "exit_status", 1))
