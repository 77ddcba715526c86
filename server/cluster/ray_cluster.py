"""Starting a Ray that stays on this machine, or joining one that someone else started."""

import contextlib
import logging
import os
import secrets
import signal
import site
import socket
import tempfile
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path

import psutil

from bellmesh.core.errors import BellmeshError
from bellmesh.core.threads import usable_cores
from bellmesh.server.interrupts import uninterrupted

QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
    # Where ray[default] is installed, Ray sends its metrics to an agent of its own, through any proxy that is set.
    "RAY_enable_metrics_collection": "0",
}
_LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
# A node that is cut off is given up after about 15 s, not 65.
_PROMPT = {"RAY_health_check_period_ms": "1000", "RAY_health_check_timeout_ms": "2000"}
# Ray's socket paths add about 65 characters to its folder, and cannot pass 107.
_LONGEST_TEMP = 22


def quiet_home(folder: Path) -> dict[str, str]:
    """Variables under which Ray's head does not probe the cloud metadata addresses.

    It probes them unless the home folder has this file, and has no switch for that.
    """
    (folder / "ray_bootstrap_config.yaml").write_text("{}\n")
    return {"HOME": str(folder), "PYTHONUSERBASE": site.getuserbase(), **QUIET}


def temporary_folder() -> tempfile.TemporaryDirectory[str]:
    """A folder for Ray's files, whose path is short enough for Ray's sockets."""
    parent = None if len(tempfile.gettempdir()) <= _LONGEST_TEMP else "/tmp"
    return tempfile.TemporaryDirectory(prefix="bellmesh-", dir=parent, ignore_cleanup_errors=True)


@contextlib.contextmanager
def private_ray(objects: int, host: str | None = None) -> Iterator[str]:
    """A Ray with a token of its own, of which nothing outlives the block. Yields its address.

    It listens on loopback, unless `host` is the address at which other nodes reach this one.
    """
    home = {"HOME": os.path.expanduser("~")}
    secret = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    with temporary_folder() as folder, _environment(QUIET | secret | (_PROMPT if host else _LOOPBACK)), _own_signals():
        import ray
        from ray._private import ray_constants
        from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

        others = set(psutil.Process().children())
        # Ray reads both once, which may have been before we set them.
        routable, ray_constants.ENABLE_RAY_CLUSTER = ray_constants.ENABLE_RAY_CLUSTER, host is not None
        AuthenticationTokenLoader.instance().reset_cache()
        started: set[psutil.Process] = set()
        try:
            with uninterrupted(), _environment(quiet_home(Path(folder))):
                try:
                    ray.init(
                        address="local",
                        num_cpus=min(objects, usable_cores()),
                        num_gpus=0,
                        include_dashboard=False,
                        logging_level=logging.ERROR,
                        runtime_env=None if host else {"env_vars": home},
                        _temp_dir=folder,
                        _node_ip_address=host or "127.0.0.1",
                    )
                finally:
                    started = set(psutil.Process().children()) - others
            yield ray.get_runtime_context().gcs_address
        finally:
            with uninterrupted():
                everyone = descendants(started)
                ray.shutdown()
                end(everyone)
                ray_constants.ENABLE_RAY_CLUSTER = routable
                AuthenticationTokenLoader.instance().reset_cache()


@contextlib.contextmanager
def joined_ray(address: str) -> Iterator[None]:
    """Be connected to the cluster at `address` for the block."""
    host, _, port = address.rpartition("://")[2].rpartition(":")
    try:
        if port.isdecimal():  # Ray itself would go on trying for many minutes.
            socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
        with _environment(QUIET), _own_signals():
            import ray

            ray.init(address=address, logging_level=logging.ERROR)
    except Exception as error:
        raise BellmeshError(f"Cannot join the Ray cluster at {address}: {error}") from error
    try:
        yield
    finally:
        ray.shutdown()


def descendants(roots: set[psutil.Process]) -> set[psutil.Process]:
    """These processes and all that they have started, as far as those still run."""
    found = set(roots)
    for root in roots:
        with contextlib.suppress(psutil.Error):
            found.update(root.children(recursive=True))
    return found


def end(processes: set[psutil.Process]) -> None:
    """Kill these processes, and wait up to five seconds for each to go."""
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill()  # psutil makes sure that the id has not passed to another process.
    for process in processes:
        with contextlib.suppress(psutil.Error):
            for _ in range(500):
                if process.status() == psutil.STATUS_ZOMBIE:
                    break
                threading.Event().wait(0.01)


@contextlib.contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set environment variables for the block."""
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            os.environ.pop(name, None) if value is None else os.environ.update({name: value})


@contextlib.contextmanager
def _own_signals() -> Iterator[None]:
    """Undo Ray's change to the handling of SIGTERM."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if threading.current_thread() is threading.main_thread() and handler is not None:
            signal.signal(signal.SIGTERM, handler)
