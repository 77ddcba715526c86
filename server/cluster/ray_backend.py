"""The `ray` back end: each object lives in an actor."""

import concurrent.futures
import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, NamedTuple

from bellmesh.core.errors import BellmeshError, WorkerLost
from bellmesh.server.cluster.autoscaling import cpus_requested
from bellmesh.server.cluster.interface import Backend, Handle, Supervised
from bellmesh.server.cluster.ray_cluster import joined_ray, private_ray

if TYPE_CHECKING:
    from ray import ObjectRef
    from ray.actor import ActorHandle

# Each actor leaves a sliver of its CPU free, so that a spare one fits even after a node is lost.
_CPU_TAKEN, _SLIVER = 0.99, 1e-4
_FREEING_SECONDS = 10.0


@contextlib.contextmanager
def ray_backend(address: str | None, objects: int) -> Iterator[Backend]:
    """Join the cluster at `address`, or use the Ray that this program has started, or start a private one."""
    running = "ray" in sys.modules and sys.modules["ray"].is_initialized()
    with contextlib.nullcontext() if running else joined_ray(address) if address else private_ray(objects):
        private = not (running or address)
        with contextlib.nullcontext() if private else cpus_requested(objects):
            yield _RayBackend(objects, private)


class _Outcome(NamedTuple):
    """What a call returned, or else the error of ours that it raised."""

    value: object
    error: BellmeshError | None = None


class _Host:
    """The actor that holds an object. It returns our errors as values, so that they arrive as they were raised."""

    def __init__(self, factory: Callable[..., Supervised], *args: object) -> None:
        self._busy = threading.Lock()
        self._object, self._error = _outcome(factory, *args)

    def call(self, method: str, *args: object) -> _Outcome:
        """Call a method, after any call in progress."""
        with self._busy:
            return self.at_once(method, *args)

    def at_once(self, method: str, *args: object) -> _Outcome:
        """Call a method, even while another is in progress."""
        return _Outcome(None, self._error) if self._error else _outcome(getattr(self._object, method), *args)

    def bare_result(self, method: str) -> object:
        """Call a method and return just its result, which a task can then take as an argument."""
        return getattr(self._object, method)()


def _outcome(function: Callable[..., object], *args: object) -> _Outcome:
    try:
        return _Outcome(function(*args))
    except BellmeshError as error:
        return _Outcome(None, error)


def _apply(function: Callable[..., object], *args: object) -> object:
    return function(*args)


class _RayBackend(Backend):
    """Starts an actor for each object, with an equal share of the cluster's free CPUs."""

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
        self._share = max(_SLIVER, int(1e4 * _CPU_TAKEN / -(-objects // int(free))) / 1e4) if free >= 1 else _SLIVER
        self._actor = ray.remote(max_concurrency=2, scheduling_strategy="SPREAD")(_Host)  # type: ignore[call-overload]
        self._task = ray.remote(num_cpus=_SLIVER, max_retries=0)(_apply)

    def start(self, factory: Callable[..., Supervised], *args: object, spare: bool = False) -> Handle:
        return _Actor(self._actor.options(num_cpus=_SLIVER if spare else self._share).remote(factory, *args))

    def share(self, value: object) -> object:
        import ray

        small = isinstance(value, dict) and sum(getattr(item, "nbytes", 0) for item in value.values()) < 50_000
        return value if small else ray.put(value)

    def apply(self, function: Callable[..., object], *held: object) -> object:
        return self._task.remote(function, *held)

    def fetch(self, held: Sequence[Any], seconds: float) -> list[Any]:
        import ray

        with _as_our_errors():
            return ray.get(list(held), timeout=seconds)


class _Actor(Handle):
    """The handle of an object in a `_Host`."""

    def __init__(self, actor: ActorHandle[_Host]) -> None:
        self._actor = actor

    def call(self, method: str, *args: object) -> Future[Any]:
        return _unwrapped(self._actor.call.remote(method, *args))

    def hold(self, method: str) -> object:
        return self._actor.bare_result.remote(method)

    def pulse(self) -> Future[object]:
        return _unwrapped(self._actor.at_once.remote("pulse"))

    def stop(self) -> None:
        self._actor.at_once.remote("stop")

    def close(self) -> None:
        self.stop()
        concurrent.futures.wait([self.call("close")], 2.0)
        self.kill()

    def kill(self) -> bool:
        import ray

        # Ray waits for the node to confirm, which one that is cut off never does.
        killing = threading.Thread(target=lambda: ray.is_initialized() and ray.kill(self._actor), daemon=True)
        killing.start()
        killing.join(2.0)
        return True


def _unwrapped(reference: ObjectRef[_Outcome]) -> Future[object]:
    """A future for the value in an actor's `_Outcome`, which raises the error in it instead if there is one."""
    result: Future[object] = Future()

    def unwrap(reply: Future[_Outcome]) -> None:
        error: BaseException | None
        try:
            with _as_our_errors():
                value, error = reply.result()
        except BaseException as failure:
            error = failure
        result.set_exception(error) if error else result.set_result(value)

    reference.future().add_done_callback(unwrap)
    return result


@contextlib.contextmanager
def _as_our_errors() -> Iterator[None]:
    """Turn Ray's errors for a lost actor, node or result into `WorkerLost`, and one for a failed start into ours."""
    from ray import exceptions as ray

    try:
        yield
    except ray.RayError as error:
        cause: BaseException = error
        while isinstance(cause, ray.RayTaskError) and cause.cause is not cause:
            cause = cause.cause
        lines = [line for line in str(cause).splitlines() if line.strip()] or [type(cause).__name__]
        if getattr(error, "actor_init_failed", False):
            raise BellmeshError(f"A worker could not be made: {lines[-1]}") from None
        if isinstance(cause, ray.RayError | WorkerLost):
            raise WorkerLost(lines[0]) from None
        raise
