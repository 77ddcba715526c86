"""Errors whose message is meant for the user."""

import difflib
import os
import traceback
from collections.abc import Iterable

from bellmesh.core.terminal import escaped

IN_COMPILED_CODE = "in compiled code"


class BellmeshError(Exception):
    """A failure with a known cause. The command line prints it without a traceback."""

    exit_status = 1

    def __str__(self) -> str:
        return escaped(super().__str__(), keep="\n\t")


class InputError(BellmeshError, ValueError):
    """A name, option or file cannot be used."""

    exit_status = 2


class DamagedError(InputError):
    """Something that Bellmesh stored is no longer whole."""


class UnboundedError(InputError):
    """The objective has no single finite value on this model."""


class EnvironmentFault(BellmeshError):
    """An environment raised, broke its contract or could not be reached."""


class ConnectionLost(EnvironmentFault):
    """The connection to a remote environment dropped. A new one may work."""


class Divergence(BellmeshError):
    """A learner's numbers have grown without bound. What it learned since the last round is worthless."""


class WorkerLost(BellmeshError):
    """A worker's process or machine has gone."""


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a name that is not among `known`, with the nearest one as a suggestion."""
    names = {candidate.lower(): candidate for candidate in known}
    if close := difflib.get_close_matches(name.lower(), names, n=1):
        hint = f"Did you mean {names[close[0]]!r}?"
    else:
        hint = f"Known: {some(sorted(names.values()), 30)}." if names else "There are none."
    return InputError(f"Unknown {kind} {name!r}. {hint}")


def some(names: Iterable[object], limit: int = 5) -> str:
    """The first few of `names`, and how many more there are."""
    listed = list(names)
    more = f" and {len(listed) - limit:,} more" if len(listed) > limit else ""
    return escaped(", ".join(map(str, listed[:limit]))) + more


def summarise(error: BaseException) -> str:
    """One line for an exception from a user's code: its type, its text and where it was raised."""
    frames = traceback.extract_tb(error.__traceback__)
    where = f" ({os.path.basename(frames[-1].filename)}, line {frames[-1].lineno})" if frames else ""
    if frames and frames[-1].filename.endswith(os.path.join("jit", "kernels.py")):
        where = f" ({IN_COMPILED_CODE}: NUMBA_DISABLE_JIT=1 shows the line)"
    return f"{type(error).__name__}: {error}{where}"
