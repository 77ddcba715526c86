"""The `ray` back end: each object lives in an actor."""

import concurrent.futures
import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any

from ..core.errors import BellmeshError, WorkerLost
from .backends import Backend, Handle
from .ray_cluster import joined_ray, private_ray

_START_SECONDS = 120.0
_FREEING_SECONDS = 10.0


@contextlib.contextmanager
def ray_backend(address: str | None, objects: int) -> Iterator[Backend]:
    """Join the cluster at `address`, or use the Ray that this program has started, or start a private one."""
    running = "ray" in sys.modules and sys.modules["ray"].is_initialized()
    with contextlib.nullcontext() if running else joined_ray(address) if address else private_ray(objects):
        yield _Actors(objects, private=not (running or address))


class _Host:
    """The actor. It returns our errors as values, so that they arrive as they were raised."""

    def __init__(self) -> None:
        self._object: Any = None
        self._busy = threading.Lock()

    def ready(self) -> None:
        """Returns once the actor has been placed and has started."""

    def call(self, method: str | Callable[..., Any], *args: Any) -> tuple[Any, BellmeshError | None]:
        try:
            with self._busy:
                if isinstance(method, str):
                    return getattr(self._object, method)(*args), None
                self._object = method(*args)
                return None, None
        except BellmeshError as error:
            return None, error

    def stop(self) -> None:
        if self._object is not None:
            self._object.stop()


class _Actors(Backend):
    def __init__(self, objects: int, private: bool) -> None:
        import ray

        self.private = private
        # Actors that ask for more CPUs than are free would wait for ever, so they share what there is.
        give_up = time.monotonic() + _FREEING_SECONDS
        while not (free := ray.available_resources().get("CPU", 0)):
            if time.monotonic() > give_up:
                total = ray.cluster_resources().get("CPU", 0)
                raise BellmeshError(f"The Ray cluster has {total:g} CPUs and none is free.")
            time.sleep(0.05)
        share = 1.0 if objects <= free else int(1e4 / -(-objects // max(1, int(free))) * min(1, free)) / 1e4
        self._actor = ray.remote(num_cpus=share, max_concurrency=2, scheduling_strategy="SPREAD")(_Host)  # type: ignore[call-overload]

    def start(self, factory: Callable[..., Any], *args: Any) -> Handle:
        return _Actor(self._actor.remote(), factory, args)

    def share(self, value: Any) -> Any:
        import ray

        small = isinstance(value, dict) and sum(getattr(item, "nbytes", 0) for item in value.values()) < 50_000
        return value if small else ray.put(value)


class _Actor(Handle):
    def __init__(self, actor: Any, factory: Callable[..., Any], args: tuple[Any, ...]) -> None:
        self._actor = actor
        self._placed = actor.ready.remote().future()
        self._made = self._submit(factory, *args)

    def call(self, method: str, *args: Any) -> "Future[Any]":
        if not self._made.done() and not concurrent.futures.wait([self._placed], _START_SECONDS).done:
            raise BellmeshError(f"Ray did not start a worker within {_START_SECONDS:g} s. Is the cluster full?")
        return self._made if self._made.exception() else self._submit(method, *args)

    def stop(self) -> None:
        self._actor.stop.remote()

    def close(self) -> None:
        import ray

        if self._made.done():
            self.stop()
            concurrent.futures.wait([self.call("close")], 2.0)
        ray.kill(self._actor)

    def _submit(self, method: str | Callable[..., Any], *args: Any) -> "Future[Any]":
        import ray

        result: Future[Any] = Future()

        def unwrap(reply: "Future[Any]") -> None:
            try:
                value, error = reply.result()
            except (ray.exceptions.RayActorError, ray.exceptions.ObjectLostError) as lost:
                error = WorkerLost(f"A Ray worker was lost: {str(lost).splitlines()[0]}")
            except BaseException as other:
                error = other
            result.set_exception(error) if error else result.set_result(value)

        self._actor.call.remote(method, *args).future().add_done_callback(unwrap)
        return result
