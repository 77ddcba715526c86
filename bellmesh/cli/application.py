"""The Typer application that reads one command line."""

from collections.abc import Iterable, Sequence
from typing import Annotated

import typer

import bellmesh
from bellmesh.cli.options import Command


def application(commands: Iterable[Command], words: Sequence[str]) -> typer.Typer:
    """An application with all of `commands`. To start quickly, only the one that `words` name gets its options."""
    app = typer.Typer(
        help="Solve and learn Markov decision processes, in one process or across a cluster.",
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    app.callback()(_root)
    named = next((word for word in words if not word.startswith("-")), None)
    for command in commands:
        command.add_to(app, with_options=command.options.command == named)
    return app


def _version(asked: bool) -> None:
    if asked:
        print(bellmesh.__version__)
        raise typer.Exit


def _root(
    version: Annotated[bool, typer.Option("--version", callback=_version, help="Print the version.")] = False,
) -> None:
    pass
