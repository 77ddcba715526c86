"""A Ray cluster that lasts as long as one job. The head is this process, and each node is a command.

A node is told the address and the token on its standard input, so the token is never in a file or on a command
line. It stops when that input closes, so nothing is left behind even if the launcher is killed.
"""

import contextlib
import json
import logging
import os
import select
import shlex
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import psutil

from bellmesh.core.errors import BellmeshError, InputError
from bellmesh.core.options import in_range
from bellmesh.core.threads import usable_cores
from bellmesh.server.cluster.addresses import head_address
from bellmesh.server.cluster.ray_cluster import QUIET, descendants, end, private_ray, temporary_folder
from bellmesh.server.interrupts import uninterrupted

_JOIN_SECONDS = 120.0
_LEAVE_SECONDS = 10.0
_ANY_PORT = ("min-worker", "max-worker", "dashboard-agent-listen")

log = logging.getLogger("bellmesh")


@contextlib.contextmanager
def cluster(commands: Sequence[str], host: str | None) -> Iterator[None]:
    """Run a cluster for the block, with a node for each of `commands`. The block begins once all have joined.

    The head has no CPUs of its own. `host` is the address at which the nodes reach it.
    """
    nodes: list[subprocess.Popen[bytes]] = []
    with contextlib.ExitStack() as closing, private_ray(0, head_address(host)) as address:
        import ray

        invitation = json.dumps({"address": address, "token": os.environ["RAY_AUTH_TOKEN"]}) + "\n"
        plain = {name: value for name, value in os.environ.items() if name != "RAY_AUTH_TOKEN"}
        try:
            for command in commands:
                nodes.append(_started(command, plain))
                assert nodes[-1].stdin
                with contextlib.suppress(BrokenPipeError):  # It has already ended, which is reported below.
                    os.write(nodes[-1].stdin.fileno(), invitation.encode())
            give_up = time.monotonic() + _JOIN_SECONDS
            while (joined := sum(node["Alive"] for node in ray.nodes()) - 1) < len(nodes):
                for command, node in zip(commands, nodes, strict=True):
                    if node.poll() is not None:
                        raise BellmeshError(f"`{command}` ended with status {node.returncode} before the job began.")
                if time.monotonic() > give_up:
                    raise BellmeshError(
                        f"Only {joined} of {len(nodes)} nodes reached {address} in {_JOIN_SECONDS:g} s."
                    )
                time.sleep(0.2)
            log.info("%d nodes have joined, with %g CPUs.", joined, ray.cluster_resources().get("CPU", 0))
            yield
        finally:
            # Ray prints that it has lost each node, which must not follow the job's result on standard output.
            closing.enter_context(contextlib.redirect_stdout(sys.stderr))
            with uninterrupted():
                _dismiss(nodes)


def serve_as_node(cpus: int | None) -> None:
    """Join the cluster that standard input names, and stay in it until that input closes."""
    try:
        invitation = json.loads(sys.stdin.readline())
        address, token = str(invitation["address"]), str(invitation["token"])
        host, _, port = address.rpartition(":")
        with socket.create_connection((host.strip("[]"), int(port)), timeout=10) as probe:
            own_address = probe.getsockname()[0]
    except ValueError, KeyError, TypeError:
        raise InputError("A node is started by `bellmesh launch --node`, which tells it what to join.") from None
    except OSError as error:
        raise BellmeshError(f"{socket.gethostname()} cannot reach the head at {address}: {error}.") from None
    cpus = _confine_to(cpus)
    with temporary_folder() as folder, (Path(folder) / "start.log").open("w+") as output:
        options = {"address": address, "node-ip-address": own_address, "num-cpus": cpus, "num-gpus": 0}
        options |= {"temp-dir": folder} | {f"{name}-port": 0 for name in _ANY_PORT}
        ray = subprocess.Popen(
            [sys.executable, "-P", "-m", "ray.scripts.scripts", "start", "--block"]
            + [f"--{name}={value}" for name, value in options.items()],
            env=os.environ | QUIET | {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": token},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
        )
        root = psutil.Process(ray.pid)
        started = {root}
        try:
            while ray.poll() is None:
                started = {one for one in started if one.is_running()} | descendants({root})
                if select.select([sys.stdin], [], [], 1.0)[0] and not os.read(sys.stdin.fileno(), 4096):
                    return
            output.seek(0)
            raise BellmeshError(f"Ray stopped on {socket.gethostname()}: {output.read().strip()[-500:]}")
        finally:
            with uninterrupted():
                end(descendants(started))


def _confine_to(cpus: int | None) -> int:
    """Pin this process to the `cpus` least busy cores, since Ray only counts CPUs. Returns how many it has."""
    if cpus is None:
        return usable_cores()
    in_range("cpus", cpus, 1, whole=True)
    load = dict(enumerate(psutil.cpu_percent(0.1, percpu=True)))
    chosen = sorted(os.sched_getaffinity(0), key=lambda core: (load.get(core, 0), hash((core, os.getpid()))))[:cpus]
    os.sched_setaffinity(0, chosen)
    return len(chosen)


def _started(command: str, environment: dict[str, str]) -> subprocess.Popen[bytes]:
    """Start a node's command in a session of its own, so that Ctrl-C reaches the job first and it can save."""
    try:
        return subprocess.Popen(
            shlex.split(command), stdin=subprocess.PIPE, stdout=sys.__stderr__, env=environment, start_new_session=True
        )
    except (OSError, ValueError, IndexError) as error:
        raise InputError(f"Cannot run `{command}`: {error}") from None


def _dismiss(nodes: Sequence[subprocess.Popen[bytes]]) -> None:
    """Tell the nodes to stop by closing their input, and kill any that has not done so in time."""
    for node in nodes:
        assert node.stdin
        node.stdin.close()
    give_up = time.monotonic() + _LEAVE_SECONDS
    for node in nodes:
        try:
            node.wait(max(0.0, give_up - time.monotonic()))
        except subprocess.TimeoutExpired:
            node.kill()
            node.wait()
