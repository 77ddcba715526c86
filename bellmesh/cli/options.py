"""The options that several commands share, and job files, which hold the same options."""

import decimal
import re
import tomllib
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from bellmesh.core.errors import InputError, unknown
from bellmesh.core.files import read_bytes
from bellmesh.core.options import parse_pairs

POLICY_HELP = "A run folder, a CSV file, FILE.py:function, optimal or uniform."
CLUSTER_COMMANDS = ("train", "compare", "infer-reward")
_TABLES = ("env_options", "agent_options")
_MOST_JOB_BYTES, _DEEPEST = 2**22, 32
_DEEP_KEY = re.compile(rb"""^[ \t\[]*+(?:(?:[\w-]++|"[^"\n]*+"|'[^'\n]*+')[ \t]*+\.[ \t]*+){100}""", re.MULTILINE)


def count(text: str) -> int:
    """A whole number, which may be written 2e7, 20_000_000 or 20,000,000."""
    try:
        groups = str(text).split(",")
        value = decimal.Decimal("".join(groups) if all(len(group) == 3 for group in groups[1:]) else "?")
        if value.adjusted() < 30 and value == int(value):
            return int(value)
    except (ArithmeticError, ValueError):
        pass
    raise typer.BadParameter(f"{text!r} is not a whole number.")


def read_job(path: Path) -> dict[str, Any]:
    if len(data := read_bytes(path, _MOST_JOB_BYTES + 1)) > _MOST_JOB_BYTES:
        raise InputError(f"{path} is past the limit of {_MOST_JOB_BYTES:,} bytes for a job file.")
    too_deep = InputError(f"{path} nests its lists or tables past the limit of {_DEEPEST} deep.")
    if _DEEP_KEY.search(data):  # The reader's time for a dotted key grows with the square of its length.
        raise too_deep
    try:
        job = tomllib.loads(data.decode("utf-8-sig"))
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML in UTF-8: {error}") from None
    except RecursionError:
        raise too_deep from None
    level: list[Any] = [job]
    for _ in range(_DEEPEST + 1):
        level = [
            inner
            for one in level
            if isinstance(one, dict | list)
            for inner in (one.values() if isinstance(one, dict) else one)
        ]
    if level:
        raise too_deep
    return {"from_" if key == "from" else key.replace("-", "_"): value for key, value in job.items()}


def _load_job(context: typer.Context, path: Path | None) -> None:
    """Make a job file's entries the defaults, so that the command line overrides them."""
    if path is None:
        return
    job = read_job(path)
    if (command := job.pop("command", context.command.name)) != context.command.name:
        raise InputError(f"{path.name} is a job for `{command}`, not for `{context.command.name}`.")
    known = {parameter.name: parameter for parameter in context.command.params if parameter.name != "config"}
    for key, value in job.items():
        if key not in known:
            raise unknown(f"key in {path.name}:", key, map(str, known))
        many = getattr(known[key], "multiple", False)
        if (key in _TABLES) != isinstance(value, dict) or (isinstance(value, list) and not many):
            raise InputError(f"In {path.name}, {key} must be {'a table' if key in _TABLES else 'a single value'}.")
        if key not in _TABLES:  # As text, a value is checked just as it is on the command line.
            job[key] = [str(item) for item in (value if isinstance(value, list) else [value])] if many else str(value)
    context.meta["tables"] = {key: job.pop(key) for key in _TABLES if key in job}
    context.default_map = job


def keywords(context: typer.Context) -> dict[str, Any]:
    """The command's arguments, as its Python function takes them."""
    given = {key: value for key, value in context.params.items() if key not in ("config", "json")}
    for key in given.keys() & _TABLES:
        given[key] = _flat(context.meta.get("tables", {}).get(key, {})) | parse_pairs(given[key])
    return given


def _flat(table: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """TOML reads the key `a.b` as a table within a table."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        flat |= _flat(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat


Env = Annotated[
    str, Argument(metavar="ENV", help="A built-in name, gym:ID, a model file, FILE.py:Name or grpc://HOST:PORT.")
]
EnvOptions = Annotated[
    list[str] | None, Option("-e", "--env-option", metavar="KEY=VALUE", help="An option of the environment.")
]
AgentOptions = Annotated[
    list[str] | None, Option("-a", "--agent-option", metavar="KEY=VALUE", help="An option of the agent.")
]
PassivePolicy = Annotated[str | None, Option("--policy", metavar="POLICY", help=f"For a passive agent. {POLICY_HELP}")]
StateColumns = Annotated[
    str | None, Option("--state", metavar="COL,COL", help="The log's column or columns for the state.")
]
Column = Annotated[str | None, Option(metavar="COL", help="The log's column for it, if that has another name.")]
CaseSensitive = Annotated[bool, Option("--case-sensitive", help="Names such as a and A are meant to differ.")]
Discount = Annotated[
    float | None, Option(help="By default the environment's own, else 0.99. 1 is the total until the end.")
]
Horizon = Annotated[int | None, Option(help="Count only this many steps.")]
Average = Annotated[bool, Option("--average", help="Aim for the long-run average per step.")]
Seed = Annotated[int, Option(help="The same seed gives the same result.")]
Out = Annotated[
    Path | None, Option(metavar="DIR", help="A folder for results. The same command continues a run in it.")
]
Trust = Annotated[
    bool, Option("--trust", help="Let a policy's folder run Python code that your Bellmesh has no record of.")
]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
Config = Annotated[
    Path | None, Option(metavar="JOB.toml", help="A file of these options.", callback=_load_job, is_eager=True)
]
Mode = Annotated[str | None, Option(metavar="offline|online", help="By default offline for a simulator.")]
Timeout = Annotated[
    float | None,
    Option(metavar="SECONDS", help="The longest wait for a server's reply or a worker's step. [default: 60]"),
]
Workers = Annotated[int, Option(help="How many work in parallel.")]
Backend = Annotated[str | None, Option(metavar="local|ray", help="Threads or Ray actors. [default: local]")]
Address = Annotated[
    str | None, Option(metavar="RAY", help="A Ray cluster to join. Without it Bellmesh starts its own.")
]
Listen = Annotated[str, Option(metavar="HOST:PORT", help="Port 0 takes any free one.")]
TlsCert = Annotated[Path | None, Option(metavar="FILE", help="The server's certificate, in PEM form.")]
TlsKey = Annotated[Path | None, Option(metavar="FILE", help="Its private key.")]
TokenFile = Annotated[
    Path | None, Option(metavar="FILE", help="The token that callers must send; or set BELLMESH_TOKEN.")
]
Insecure = Annotated[bool, Option("--insecure", help="Listen beyond loopback without TLS and a token.")]
