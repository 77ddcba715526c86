"""Objects on a back end that are watched, and replaced if they are lost or hang."""

import concurrent.futures
import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from bellmesh.core.errors import EnvironmentFault, WorkerLost, summarise
from bellmesh.server.cluster.backends import Backend, Handle

MOST_LOSSES = 8
"""In a row, for one member. A hang counts as half of them."""
_POLL_SECONDS = 0.1
_PULSE_SECONDS = 0.5
_START_SECONDS = 120.0
_COMPILE_SECONDS = 600.0
_SILENT_SECONDS = 30.0
_STALLED_SECONDS = 120.0

log = logging.getLogger("bellmesh")


@dataclass
class _Member:
    handle: Handle
    pulse: "Future[Any] | None" = None
    beat: Any = None
    """Its last pulse, or None if it has yet to answer."""
    silent: float = 0.0
    stalled: float = 0.0


class Supervisor:
    """`size` objects, each `factory(*arguments(index))`, made when first asked. Any call must be safe to repeat.

    One has hung if it gives no sign of life for `timeout`, or makes no progress in a call for twice that.
    """

    def __init__(
        self,
        backend: Backend,
        title: str,
        factory: Callable[..., Any],
        arguments: Callable[[int], tuple[Any, ...]],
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
        arguments: Sequence[tuple[Any, ...]],
        poll: Callable[[], object] = lambda: None,
        mend: Callable[[], bool] = lambda: False,
    ) -> list[Any]:
        """Call the first members, each with its arguments, and return the results in order.

        `poll` is called while waiting. After an environment's fault, the call is repeated if `mend` says so.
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
                        self._replace(index, f"was lost ({lost})", 1)
                    except EnvironmentFault:
                        if not mend():
                            raise
            if len(results) < len(arguments):
                poll()
                self.check()
        return [results[index] for index in range(len(arguments))]

    def hold(self, method: str) -> list[Any]:
        return [self._members[index].handle.hold(method) for index in range(len(self))]

    def check(self, wait: bool = False) -> list[int]:
        """Replace those that are lost or hung, and return them. With `wait`, hear from every member first."""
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
                self._replace(index, *trouble)
        return [index for index, trouble in troubles.items() if trouble]

    def restart(self, index: int) -> bool:
        """Put a new object in a member's place, which takes over its open call. Returns whether that can be done."""
        if index in self._members and not self._members[index].handle.kill():
            return False
        self._calls.pop(index, None)
        self._members[index] = _Member(self._backend.start(self._factory, *self._arguments(index), spare=True))
        if self._stopping:
            self._members[index].handle.stop()
        return True

    def stop(self) -> None:
        """Ask them all to end their call early."""
        if not self._stopping:
            self._stopping = True
            for member in self._members.values():
                member.handle.stop()

    def close(self) -> None:
        for member in self._members.values():
            try:
                member.handle.close()
            except Exception as error:  # The others must still be closed, and the work is done.
                log.warning("Closing a %s raised %s", self._title.lower(), summarise(error))

    def _member(self, index: int) -> _Member:
        if index not in self._members:
            self._members[index] = _Member(self._backend.start(self._factory, *self._arguments(index)))
        return self._members[index]

    def _trouble(self, index: int, passed: float) -> tuple[str, int] | None:
        """What is wrong with a member, and how many losses that counts as."""
        member = self._members[index]
        member.pulse = member.pulse or member.handle.pulse()
        if not member.pulse.done():
            member.silent += passed
            # Starting and compiling take a while, and come before any progress.
            limit = self._most_silent if member.beat or not self._calls else max(self._most_silent, _SILENT_SECONDS)
            limit = _START_SECONDS if member.beat is None and self._calls else limit
            return (f"gave no sign of life for {limit:g} s", MOST_LOSSES // 2) if member.silent >= limit else None
        pulse, member.pulse, member.silent = member.pulse, member.handle.pulse(), 0.0
        if isinstance(error := pulse.exception(), WorkerLost):
            return f"was lost ({error})", 1
        beat = member.beat if error else pulse.result()
        member.stalled = member.stalled + passed if beat == member.beat and index in self._calls else 0.0
        member.beat, limit = beat, self._most_stalled if beat else max(self._most_stalled, _COMPILE_SECONDS)
        if member.stalled >= limit:
            return f"took no step for {limit:g} s (raise --timeout if steps are that slow)", MOST_LOSSES // 2
        return None

    def _replace(self, index: int, trouble: str, weight: int) -> None:
        self._losses[index] += weight
        if self._losses[index] >= MOST_LOSSES:
            raise WorkerLost(f"{self._title} {index} {trouble}, and replacing it has not helped.")
        if not self.restart(index):
            raise WorkerLost(f"{self._title} {index} {trouble}.")
        log.warning("%s %d %s. Another takes its place.", self._title, index, trouble)
