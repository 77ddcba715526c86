"""Errors whose message is meant for the user, and ways to say where an error in a user's code came from."""

import difflib
import os
import traceback
from collections.abc import Iterable, Iterator

from bellmesh.core.origin import is_users
from bellmesh.core.terminal import escaped

_COMPILED = "_raised_in_compiled_code"


class BellmeshError(Exception):
    """A failure with a known cause. The command line prints it without a traceback."""

    exit_status = 1

    def __str__(self) -> str:
        return escaped(super().__str__(), keep="\n\t")


class InputError(BellmeshError, ValueError):
    """A name, option or file cannot be used."""

    exit_status = 2


class DamagedError(InputError):
    """A file or folder that Bellmesh stored is incomplete or corrupt."""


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


def causes(error: BaseException) -> Iterator[BaseException]:
    """An error, then the one that it was raised `from`, and so on."""
    seen = set()
    link: BaseException | None = error
    while link is not None and id(link) not in seen:
        seen.add(id(link))
        yield link
        link = link.__cause__


def note_compiled(error: BaseException) -> None:
    """Record that machine code raised this error, so that its traceback lacks the line."""
    vars(error)[_COMPILED] = True


def raised_in_compiled_code(error: BaseException) -> bool:
    """Whether a running kernel raised this error or one of its causes. `jit.plain` can then find the line."""
    return any(_COMPILED in vars(one) for one in causes(error))


def is_same_fault(again: BaseException, first: BaseException) -> bool:
    """Whether running the code once more raised the same kind of error, or one that explains it."""
    return type(again) is type(first) or isinstance(again.__cause__, type(first))


def users_frame(error: BaseException) -> traceback.FrameSummary | None:
    """The innermost frame that is neither Bellmesh's nor a library's.

    Bellmesh's own errors often wrap the user's, so for them the causes are searched first.
    """
    chain = list(causes(error))
    wrappers = [one for one in reversed(chain) if isinstance(one, BellmeshError)]
    for one in (*(one for one in chain if not isinstance(one, BellmeshError)), *wrappers):
        if frames := [(frame, line) for frame, line in traceback.walk_tb(one.__traceback__) if is_users(frame, line)]:
            frame, line = frames[-1]
            return traceback.FrameSummary(frame.f_code.co_filename, line, frame.f_code.co_name)
    return None


def summarise(error: BaseException) -> str:
    """One line for an exception from a user's code: its type, its text and the user's line, or else the last one."""
    frame = users_frame(error)
    if frame is None and _COMPILED not in vars(error):
        frame = next(reversed(traceback.extract_tb(error.__traceback__)), None)
    where = [f"{os.path.basename(frame.filename)}, line {frame.lineno}"] if frame else []
    if _COMPILED in vars(error):
        where.append("in compiled code" if frame else "in compiled code: NUMBA_DISABLE_JIT=1 shows the line")
    return f"{type(error).__name__}: {error}" + (f" ({', '.join(where)})" if where else "")
