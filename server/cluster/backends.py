"""Choosing and opening a back end by its name."""

import contextlib
import sys
from collections.abc import Iterator

from bellmesh.core.errors import InputError, unknown
from bellmesh.server.cluster.interface import Backend
from bellmesh.server.cluster.thread_backend import ThreadBackend

BACKENDS = ("local", "ray")
MAX_WORKERS = 4096
_BYTES_PER_ACTOR = 2**27


@contextlib.contextmanager
def open_backend(name: str | None, address: str | None, objects: int, held: int = 0) -> Iterator[Backend]:
    """The back end called `name`, for the block. By default it is local, or Ray if there is an `address`.

    `objects` is how many will be started, and `held` the bytes that they will hold between them. If they are to run on
    this machine and cannot fit in its memory, they are refused.
    """
    if name is not None and name not in BACKENDS:
        raise unknown("back end", name, BACKENDS)
    if address and name == "local":
        raise InputError("An address names a Ray cluster, so it cannot go with the local back end.")
    if not (address or (name == "ray" and "ray" in sys.modules and sys.modules["ray"].is_initialized())):
        _require_memory(objects, held + objects * _BYTES_PER_ACTOR * (name == "ray"))
    if address or name == "ray":
        from bellmesh.server.cluster.ray_backend import ray_backend

        with ray_backend(address, objects) as backend:
            yield backend
    else:
        yield ThreadBackend()


def _require_memory(objects: int, needed: int) -> None:
    if needed > 2**28:  # Not worth an import otherwise.
        import psutil

        if needed > (total := psutil.virtual_memory().total):
            raise InputError(
                f"{objects:,} workers would need over {needed / 2**30:,.0f} GiB, and this machine has "
                f"{total / 2**30:,.0f}. Use fewer workers or lanes, or a cluster."
            )
