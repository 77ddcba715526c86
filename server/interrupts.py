"""Putting off Ctrl-C and SIGTERM until it is safe to stop."""

import contextlib
import signal
import threading
import time
from collections.abc import Callable, Iterator
from types import FrameType

_STOP_SECONDS = 3.0


class Terminated(KeyboardInterrupt):
    """SIGTERM arrived. It is handled like Ctrl-C."""


class Interruption:
    """A record of the first signal that has arrived. It is true once there is one."""

    def __init__(self) -> None:
        self._signal: int | None = None
        self._at = 0.0

    def __bool__(self) -> bool:
        return self._signal is not None

    def note(self, number: int, frame: FrameType | None = None) -> None:
        """Record a signal. This is the signal handler."""
        if self._signal is None:
            self._signal, self._at = number, time.monotonic()

    def pass_to(self, stop: Callable[[], None]) -> None:
        """If a signal has come, call `stop`, and raise if the work still goes on a few seconds after the signal."""
        if self:
            stop()
            self.raise_after(_STOP_SECONDS)

    def raise_after(self, seconds: float = 0.0) -> None:
        """Raise `KeyboardInterrupt` or `Terminated` if a signal came at least `seconds` ago."""
        if self._signal is not None and time.monotonic() - self._at >= seconds:
            raise KeyboardInterrupt if self._signal == signal.SIGINT else Terminated


@contextlib.contextmanager
def uninterrupted() -> Iterator[Interruption]:
    """Hold back Ctrl-C and SIGTERM until the block ends, and raise then. The block can see whether one has come."""
    interruption, previous = Interruption(), {}
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM):
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                previous[number] = signal.signal(number, interruption.note)
    try:
        yield interruption
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
    interruption.raise_after()
