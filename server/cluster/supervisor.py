"""Watching objects on a back end, and replacing any that is lost or hangs."""

import concurrent.futures
import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, NamedTuple

from bellmesh.core.errors import EnvironmentFault, WorkerLost, summarise
from bellmesh.server.cluster.interface import Backend, Handle, Supervised

MOST_LOSSES = 8
"""A run gives up when the same object has been lost this many times in a row."""
_HANG = MOST_LOSSES // 2
"""How many losses a hang counts as, since it takes so long to notice."""
_POLL_SECONDS = 0.1
_PULSE_SECONDS = 0.5
_START_SECONDS = 120.0
_COMPILE_SECONDS = 600.0
_SILENT_SECONDS = 30.0
_STALLED_SECONDS = 120.0

log = logging.getLogger("bellmesh")


@dataclass
class _Member:
    """A supervised object, and what has been seen of it."""

    handle: Handle
    pulse: Future[object] | None = None
    """The open request for its pulse."""
    beat: object = None
    """Its last pulse, or None if it has yet to answer."""
    silent: float = 0.0
    """The seconds for which that request has gone unanswered."""
    stalled: float = 0.0
    """The seconds for which its pulse has stayed the same during a call."""


class _Trouble(NamedTuple):
    """Why an object must be replaced."""

    what: str
    """The end of a sentence about the object, such as "was lost"."""
    losses: int = 1
    """How many losses it counts as."""


class Supervisor:
    """Runs `size` objects on a back end, and repeats a call on a new object if the old one is lost or hangs.

    Each is `factory(*arguments(index))`, made when it is first called. Every call must be safe to repeat. An object has
    hung if it does not answer `pulse` for `timeout` seconds, or if its pulse stays the same in a call for twice that.
    Messages call each one by `title` and its index, as in "Worker 3".
    """

    def __init__(
        self,
        backend: Backend,
        title: str,
        factory: Callable[..., Supervised],
        arguments: Callable[[int], tuple[object, ...]],
        size: int,
        timeout: float | None = None,
    ) -> None:
        self._backend, self._title, self._factory, self._arguments = backend, title, factory, arguments
        self._most_silent, self._most_stalled = timeout or _SILENT_SECONDS, 2 * timeout if timeout else _STALLED_SECONDS
        self._members: dict[int, _Member] = {}
        self._calls: dict[int, Future[Any]] = {}
        self._losses = [0] * size
        self._checked, self._stopping = time.monotonic(), False

    def __len__(self) -> int:
        return len(self._losses)

    def ask(
        self,
        method: str,
        arguments: Sequence[tuple[object, ...]],
        poll: Callable[[], object] = lambda: None,
        recover: Callable[[], bool] = lambda: False,
    ) -> list[Any]:
        """Call a method of the first objects, one for each of `arguments`, and return the results in order.

        `poll` is called while waiting. After an `EnvironmentFault`, `recover` is called, and the call is repeated if
        that returns true.
        """
        results: dict[int, Any] = {}
        self._calls = {}
        while len(results) < len(arguments):
            for index in range(len(arguments)):
                if index not in results and index not in self._calls:
                    self._calls[index] = self._member(index).handle.call(method, *arguments[index])
            concurrent.futures.wait(self._calls.values(), _POLL_SECONDS, concurrent.futures.FIRST_EXCEPTION)
            for index, call in list(self._calls.items()):
                if call.done() and self._calls.get(index) is call:
                    del self._calls[index]
                    try:
                        results[index] = call.result()
                        self._losses[index], self._members[index].stalled = 0, 0.0
                    except WorkerLost as lost:
                        self._replace(index, _Trouble(f"was lost ({lost})"))
                    except EnvironmentFault:
                        if not recover():
                            raise
            if len(results) < len(arguments):
                poll()
                self.check()
        return [results[index] for index in range(len(arguments))]

    def hold(self, method: str) -> list[object]:
        """Call a method of every object, and leave the results on the back end: see `Handle.hold`."""
        return [self._members[index].handle.hold(method) for index in range(len(self))]

    def check(self, wait: bool = False) -> list[int]:
        """Replace the objects that are lost or hung, and return their indices. With `wait`, hear from all first."""
        if wait:
            for member in self._members.values():
                member.pulse = member.handle.pulse()
            concurrent.futures.wait([one.pulse for one in self._members.values() if one.pulse], self._most_silent)
        elif time.monotonic() - self._checked < _PULSE_SECONDS:
            return []
        # A long gap means that this process was itself suspended, and says nothing about the others.
        passed = self._most_silent if wait else min(time.monotonic() - self._checked, 2 * _PULSE_SECONDS)
        self._checked = time.monotonic()
        troubles = {index: self._trouble(index, passed) for index in self._members}
        for index, trouble in troubles.items():
            if trouble:
                self._replace(index, trouble)
        return [index for index, trouble in troubles.items() if trouble]

    def restart(self, index: int) -> bool:
        """Replace an object with a new one, which repeats its open call. Returns whether that is possible."""
        if index in self._members and not self._members[index].handle.kill():
            return False
        self._calls.pop(index, None)
        self._members[index] = _Member(self._backend.start(self._factory, *self._arguments(index), spare=True))
        if self._stopping:
            self._members[index].handle.stop()
        return True

    def stop(self) -> None:
        """Ask every object, and any later replacement, to end its call early."""
        if not self._stopping:
            self._stopping = True
            for member in self._members.values():
                member.handle.stop()

    def close(self) -> None:
        """Close every object. An error in doing so is logged."""
        for index, member in self._members.items():
            try:
                member.handle.close()
            except Exception as error:  # The others must still be closed, and the work is done.
                log.warning("Closing %s %d raised %s", self._title.lower(), index, summarise(error))

    def _member(self, index: int) -> _Member:
        if index not in self._members:
            self._members[index] = _Member(self._backend.start(self._factory, *self._arguments(index)))
        return self._members[index]

    def _trouble(self, index: int, passed: float) -> _Trouble | None:
        """What is wrong with an object, if anything, `passed` seconds after it was last checked."""
        member = self._members[index]
        member.pulse = member.pulse or member.handle.pulse()
        if not member.pulse.done():
            member.silent += passed
            # Starting and compiling take a while, and come before any progress.
            limit = self._most_silent if member.beat or not self._calls else max(self._most_silent, _SILENT_SECONDS)
            limit = _START_SECONDS if member.beat is None and self._calls else limit
            return _Trouble(f"gave no sign of life for {limit:g} s", _HANG) if member.silent >= limit else None
        pulse, member.pulse, member.silent = member.pulse, member.handle.pulse(), 0.0
        if isinstance(error := pulse.exception(), WorkerLost):
            return _Trouble(f"was lost ({error})")
        beat = member.beat if error else pulse.result()  # An object that could not be made says so in its call.
        member.stalled = member.stalled + passed if beat == member.beat and index in self._calls else 0.0
        member.beat, limit = beat, self._most_stalled if beat else max(self._most_stalled, _COMPILE_SECONDS)
        if member.stalled >= limit:
            return _Trouble(f"took no step for {limit:g} s (raise --timeout if steps are that slow)", _HANG)
        return None

    def _replace(self, index: int, trouble: _Trouble) -> None:
        self._losses[index] += trouble.losses
        if self._losses[index] >= MOST_LOSSES:
            raise WorkerLost(f"{self._title} {index} {trouble.what}, and replacing it has not helped.")
        if not self.restart(index):
            raise WorkerLost(f"{self._title} {index} {trouble.what}.")
        log.warning("%s %d %s. Another takes its place.", self._title, index, trouble.what)
