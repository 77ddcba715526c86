"""From a command's declared options to Typer's parameters, and from what was typed back to Python's keywords."""

import decimal
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer

from bellmesh.core.errors import InputError, unknown
from bellmesh.core.options import parse_pairs
from bellmesh.options.declaration import REQUIRED, Declared, Options, declared
from bellmesh.options.job_file import flattened, read_job

_METAVARS: dict[object, str] = {(int,): "<int>", (float,): "<float>"}


class Invocation(NamedTuple):
    """What a command line asks of its command."""

    keywords: dict[str, Any]
    """The options as the Python function takes them. It is the one that checks them."""
    json: bool
    extra: list[str]
    """The words that the command does not know, if it passes them on."""


class Command(NamedTuple):
    """One command of the command line."""

    options: type[Options]
    run: Callable[[Invocation], object]
    has_json: bool = True
    has_job_file: bool = True
    passes_on: bool = False
    """Options that it does not know are kept for it, and not refused."""

    def add_to(self, app: typer.Typer, with_options: bool) -> None:
        """Register it. Without its options, which take time to build, it can only be listed."""
        known = {name: one for name, one in declared(self.options).items() if not one.option.python_only}

        def invoke(context: typer.Context, **_: object) -> None:
            self.run(Invocation(_keywords(known, context), context.params.get("json", False), context.args))

        def load_job(context: typer.Context, path: Path | None) -> None:
            if path is not None:
                _load_job(known, context, path)

        parameters = [_keyword("context", typer.Context, REQUIRED)]
        if with_options:
            parameters += map(_parameter, known.values())
            if self.has_job_file:
                config = typer.Option(
                    metavar="JOB.toml", help="A file of these options.", callback=load_job, is_eager=True
                )
                parameters.append(_keyword("config", Annotated[Path | None, config], None))
            if self.has_json:
                json = typer.Option("--json", help="Print one JSON object.")
                parameters.append(_keyword("json", Annotated[bool, json], False))
        vars(invoke)["__signature__"] = inspect.Signature(parameters)
        invoke.__annotations__ = {one.name: one.annotation for one in parameters}
        settings = dict.fromkeys(("allow_extra_args", "ignore_unknown_options"), self.passes_on)
        app.command(self.options.command, help=self.options.__doc__, context_settings=settings)(invoke)


def _parameter(one: Declared) -> inspect.Parameter:
    """The parameter that Typer reads an option into. All but a flag are read as text, and checked later."""
    option, is_flag, is_list = one.option, one.kinds == (bool,), one.is_table or one.option.repeated
    metavar = option.metavar or _METAVARS.get(one.kinds)
    about = (
        typer.Argument(metavar=metavar, help=option.help)
        if option.argument
        else typer.Option(*option.flags or [one.flag], metavar=metavar, help=option.help)
    )
    kind = bool if is_flag else list[str] if is_list else Path if Path in one.kinds else str
    is_shown = one.default is REQUIRED or isinstance(one.default, str | int | float)
    return _keyword(one.name, Annotated[kind, about], one.default if is_shown else None)


def _keyword(name: str, annotation: object, default: object) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _keywords(known: dict[str, Declared], context: typer.Context) -> dict[str, object]:
    keywords: dict[str, object] = {}
    for name, one in known.items():
        value = context.params[name]
        if one.is_table:
            keywords[name] = flattened(context.meta.get("tables", {}).get(name, {})) | parse_pairs(value)
        elif value is not None and value != ():
            keywords[name] = _number(str(value), one.kinds == (int,)) if one.kinds in ((int,), (float,)) else value
    return keywords


def _number(text: str, whole: bool) -> object:
    """The number that was typed. A whole one may be written 2e7, 20_000_000 or 20,000,000.

    Text that is no number is returned as it is, so that it is refused in the same words as in Python.
    """
    groups = text.split(",")
    try:
        if whole and all(len(group) == 3 for group in groups[1:]):
            exact = decimal.Decimal("".join(groups))
            if exact.adjusted() < 300 and exact == int(exact):
                return int(exact)
    except ArithmeticError, ValueError:
        pass  # It may still be a float, such as nan.
    try:
        return float(text)
    except ValueError:
        return text


def _load_job(known: dict[str, Declared], context: typer.Context, path: Path) -> None:
    """Make a job file's entries the defaults, so that the command line overrides them."""
    job = read_job(path)
    if (command := job.pop("command", context.command.name)) != context.command.name:
        raise InputError(f"{path.name} is a job for `{command}`, not for `{context.command.name}`.")
    keys = [str(parameter.name) for parameter in context.command.params if parameter.name != "config"]
    tables, defaults = {}, dict[str, object]()
    for key, value in job.items():
        if key not in keys:
            raise unknown(f"key in {path.name}:", key, keys)
        is_table, many = (known[key].is_table, known[key].option.repeated) if key in known else (False, False)
        if is_table != isinstance(value, dict) or (isinstance(value, list) and not many):
            raise InputError(f"In {path.name}, {key} must be {'a table' if is_table else 'a single value'}.")
        if is_table:
            tables[key] = value
        else:  # As text, a value is read just as it is on the command line.
            defaults[key] = list(map(str, value if isinstance(value, list) else [value])) if many else str(value)
    context.meta["tables"], context.default_map = tables, defaults
