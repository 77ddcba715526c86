"""What a back end offers: it starts stateful objects, on threads or in actors, and calls their methods."""

import abc
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, Protocol


class Supervised(Protocol):
    """What an object must offer, besides its own work, to live on a back end and be watched there.

    `pulse` and `stop` are called from another thread while a call is in progress.
    """

    def pulse(self) -> object:
        """A value that changes while the work makes progress. It is false, such as 0, until the first step."""

    def stop(self) -> None:
        """End the call in progress early."""

    def close(self) -> None:
        """Release whatever the object holds."""


class Handle(abc.ABC):
    """A reference to a `Supervised` object that lives in a thread or an actor."""

    @abc.abstractmethod
    def call(self, method: str, *args: object) -> Future[Any]:
        """Call a method once the earlier calls have ended. The future raises `WorkerLost` if the object has gone."""

    def hold(self, method: str) -> object:
        """Call a method but leave its result where it is made. Returns what `Backend.apply` and `fetch` take."""
        return self.call(method).result()

    @abc.abstractmethod
    def pulse(self) -> Future[object]:
        """Call the object's `pulse` without waiting for the call in progress."""

    @abc.abstractmethod
    def stop(self) -> None:
        """Call the object's `stop` without waiting for the call in progress."""

    @abc.abstractmethod
    def close(self) -> None:
        """Call the object's `close`, wait briefly for it, and then give up its thread or actor."""

    def kill(self) -> bool:
        """End the object at once, and return whether that is possible. A thread cannot be ended."""
        return False


class Backend(abc.ABC):
    """A place to run objects. The defaults suit one whose objects share this process's memory."""

    private = True
    """Whether everything runs on this machine."""

    @abc.abstractmethod
    def start(self, factory: Callable[..., Supervised], *args: object, spare: bool = False) -> Handle:
        """Make `factory(*args)`. An error in doing so is raised by the first call.

        A `spare` replaces a lost object. It shares a CPU, since the lost one's may have gone with it.
        """

    def apply(self, function: Callable[..., object], *held: object) -> object:
        """Call a function on results from `Handle.hold` or `apply`, and leave its own result where it is made."""
        return function(*held)

    def fetch(self, held: Sequence[object], seconds: float) -> list[Any]:
        """Bring results from `Handle.hold` or `apply` to this process, waiting for at most `seconds`."""
        return list(held)

    def share(self, value: object) -> object:
        """A stand-in for an argument that many calls will receive, so that it is sent only once."""
        return value
