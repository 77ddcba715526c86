"""The `local` back end: each object lives in a thread of this process."""

import concurrent.futures
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from bellmesh.core.errors import InputError
from bellmesh.server.cluster.interface import Backend, Handle, Supervised


class ThreadBackend(Backend):
    """Starts a thread for each object."""

    def start(self, factory: Callable[..., Supervised], *args: object, spare: bool = False) -> Handle:
        return _Thread(factory, args)


class _Thread(Handle):
    """A thread that makes an object and then runs its calls in order.

    It is a daemon, unlike a pool's threads, so the process can exit while a user's environment is stuck.
    """

    def __init__(self, factory: Callable[..., Supervised], args: tuple[object, ...]) -> None:
        self._made: Future[Supervised] = Future()
        self._calls: queue.SimpleQueue[tuple[Future[Any], Callable[[], object]] | None] = queue.SimpleQueue()
        self._calls.put((self._made, lambda: factory(*args)))
        try:
            threading.Thread(target=self._serve, name="bellmesh-worker", daemon=True).start()
        except RuntimeError as error:
            raise InputError("This machine allows no more threads. Use fewer workers, or a cluster.") from error

    def call(self, method: str, *args: object) -> Future[Any]:
        future: Future[Any] = Future()
        self._calls.put((future, lambda: getattr(self._made.result(), method)(*args)))
        return future

    def pulse(self) -> Future[object]:
        answer: Future[object] = Future()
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
