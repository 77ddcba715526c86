"""Back ends start stateful objects and call their methods. They know nothing of learning."""

import abc
import concurrent.futures
import contextlib
import queue
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any

from bellmesh.core.errors import InputError, unknown

BACKENDS = ("local", "ray")
MAX_WORKERS = 4096
_BYTES_AN_ACTOR = 2**27


class Handle(abc.ABC):
    """An object that lives in a thread or an actor. It has the methods `pulse`, `stop` and `close`."""

    @abc.abstractmethod
    def call(self, method: str, *args: Any) -> "Future[Any]":
        """Make one call at a time. Its future raises `WorkerLost` if the object has gone."""

    def hold(self, method: str) -> Any:
        """As `call`, but the result stays where it is made, for `Backend.apply` or `Backend.fetch`."""
        return self.call(method).result()

    @abc.abstractmethod
    def pulse(self) -> "Future[Any]":
        """Call the object's `pulse` without waiting for the call in progress."""

    @abc.abstractmethod
    def stop(self) -> None:
        """Call the object's `stop` without waiting for the call in progress."""

    @abc.abstractmethod
    def close(self) -> None:
        """Call its `close`, if it answers promptly, and let it go."""

    def kill(self) -> bool:
        """End it at once. Returns whether that can be done."""
        return False


class Backend(abc.ABC):
    private = True
    """Everything runs on this machine."""

    @abc.abstractmethod
    def start(self, factory: Callable[..., Any], *args: Any, spare: bool = False) -> Handle:
        """Make `factory(*args)`. An error in doing so is raised by the first call. A `spare` shares a CPU."""

    def apply(self, function: Callable[..., Any], *held: Any) -> Any:
        """Call a function on held results, and hold its own."""
        return function(*held)

    def fetch(self, held: Sequence[Any], seconds: float) -> list[Any]:
        return list(held)

    def share(self, value: Any) -> Any:
        """A stand-in for an argument that many calls will receive."""
        return value


@contextlib.contextmanager
def open_backend(name: str | None, address: str | None, objects: int, held: int = 0) -> Iterator[Backend]:
    """`objects` is how many will be started, and `held` the bytes that they will hold between them."""
    if name is not None and name not in BACKENDS:
        raise unknown("back end", name, BACKENDS)
    if address and name == "local":
        raise InputError("An address names a Ray cluster, so it cannot go with the local back end.")
    if not (address or (name == "ray" and "ray" in sys.modules and sys.modules["ray"].is_initialized())):
        _require_memory(objects, held + objects * _BYTES_AN_ACTOR * (name == "ray"))
    if address or name == "ray":
        from bellmesh.server.cluster.ray_backend import ray_backend

        with ray_backend(address, objects) as backend:
            yield backend
    else:
        yield _Threads()


def _require_memory(objects: int, needed: int) -> None:
    if needed > 2**28:  # Not worth an import otherwise.
        import psutil

        if needed > (total := psutil.virtual_memory().total):
            raise InputError(
                f"{objects:,} workers would need over {needed / 2**30:,.0f} GiB, and this machine has "
                f"{total / 2**30:,.0f}. Use fewer workers or lanes, or a cluster."
            )


class _Threads(Backend):
    def start(self, factory: Callable[..., Any], *args: Any, spare: bool = False) -> Handle:
        return _Thread(factory, args)


class _Thread(Handle):
    """A daemon thread, unlike a pool's, lets the process exit while a user's environment is stuck."""

    def __init__(self, factory: Callable[..., Any], args: tuple[Any, ...]) -> None:
        self._made: Future[Any] = Future()
        self._calls: queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = queue.SimpleQueue()
        self._calls.put((self._made, lambda: factory(*args)))
        try:
            threading.Thread(target=self._serve, name="bellmesh-worker", daemon=True).start()
        except RuntimeError as error:
            raise InputError("This machine allows no more threads. Use fewer workers, or a cluster.") from error

    def call(self, method: str, *args: Any) -> "Future[Any]":
        future: Future[Any] = Future()
        self._calls.put((future, lambda: getattr(self._made.result(), method)(*args)))
        return future

    def pulse(self) -> "Future[Any]":
        answer: Future[Any] = Future()
        answer.set_result(self._made.result().pulse() if self._made.done() and not self._made.exception() else 0)
        return answer

    def stop(self) -> None:
        if self._made.done() and not self._made.exception():
            self._made.result().stop()

    def close(self) -> None:
        self.stop()
        closed = self.call("close")
        self._calls.put(None)
        concurrent.futures.wait([closed], 2.0)

    def _serve(self) -> None:
        for future, work in iter(self._calls.get, None):
            try:
                future.set_result(work())
            except BaseException as error:
                future.set_exception(error)
