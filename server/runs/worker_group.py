"""The workers of one run, and the environment services started beside them."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Self

from bellmesh.agents.state.pooling import pooled
from bellmesh.core.arrays import Arrays, Seeds
from bellmesh.core.errors import WorkerLost
from bellmesh.envs.environment import Environment, Session
from bellmesh.server.cluster.interface import Backend
from bellmesh.server.cluster.supervisor import MOST_LOSSES, Supervisor
from bellmesh.server.rpc.security import Credentials
from bellmesh.server.runs.job import Job
from bellmesh.server.runs.worker import MOST_DIRECT, RoundReport, Worker

if TYPE_CHECKING:
    from bellmesh.server.rpc.connection import Endpoint

FAN_IN = 4
"""How many changes are pooled at each node of the tree."""
_POOLING_SECONDS = 300.0


class WorkerGroup:
    """Runs a job's workers a round at a time, and `env_servers` servers of its environment for them to use.

    With no servers, each worker steps the environment in its own process.
    """

    def __init__(self, backend: Backend, job: Job, env: Environment, env_servers: int, timeout: float | None) -> None:
        self._backend, self._job, self._env, self._timeout = backend, job, env, timeout
        self._credentials = Credentials.private(tls=not backend.private) if env_servers else Credentials()
        self._shared_job, self._shared_env = backend.share(job), backend.share(env)
        self._addresses: list[str] = []
        serving = self._shared_env, self._credentials, backend.private, 8 + 4 * job.task.workers
        self._servers = Supervisor(backend, "Environment server", _EnvServer, lambda _: serving, env_servers, timeout)
        self._workers = Supervisor(backend, "Worker", Worker, self._worker_arguments, job.task.workers, timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._workers.close()
        self._servers.close()

    def prepare(self, own: Sequence[Arrays | None]) -> list[Arrays]:
        """Start the servers and workers, each worker from its saved state in `own`. Returns an empty change from
        each.
        """
        self._addresses = self._servers.ask("address", [()] * len(self._servers))
        return self._workers.ask("prepare", [(saved,) for saved in own], self._check_servers, self._check_servers_now)

    def run(
        self, number: int, steps: Sequence[int], shared: Arrays, own: Sequence[Arrays | None], poll: Callable[[], None]
    ) -> tuple[list[RoundReport], list[Arrays]]:
        """Run round `number` from the `shared` arrays, and return the workers' reports and the changes to merge.

        `steps` and `own` have each worker's number of steps and its own state. A worker that is lost is replaced, and
        the new one runs the round again.
        """
        common = self._backend.share(shared)
        calls = [(number, quota, common, saved) for quota, saved in zip(steps, own, strict=True)]

        def watch() -> None:
            poll()
            self._check_servers()

        losses = 0
        while True:
            reports = self._workers.ask("run", calls, watch, self._check_servers_now)
            try:
                if any(report.error for report in reports) and self._check_servers_now():
                    raise WorkerLost("Environment servers keep being lost.")
                return reports, self._pooled() if len(reports) > MOST_DIRECT else [one.change for one in reports]
            except WorkerLost:
                if (losses := losses + 1) >= MOST_LOSSES:
                    raise

    def stop(self) -> None:
        """Ask the workers to end their round early."""
        self._workers.stop()

    def _pooled(self) -> list[Arrays]:
        """Pool the changes in a tree whose shape depends only on the number of workers."""
        held = self._workers.hold("hand_over")
        while len(held) > FAN_IN:
            held = [self._backend.apply(_pool, *held[i : i + FAN_IN]) for i in range(0, len(held), FAN_IN)]
        return self._backend.fetch(held, _POOLING_SECONDS)

    def _check_servers_now(self) -> bool:
        return self._check_servers(wait=True)

    def _check_servers(self, wait: bool = False) -> bool:
        """Replace any lost server, and with it the workers that are connected to it. Returns whether any was lost."""
        if lost := self._servers.check(wait):
            before, self._addresses = self._addresses, self._servers.ask("address", [()] * len(self._servers))
            moved = {*lost, *(i for i, address in enumerate(before) if address != self._addresses[i])}
            for worker in range(len(self._workers)):
                if moved & set(self._servers_of(worker)):
                    self._workers.restart(worker)
        return bool(lost)

    def _servers_of(self, worker: int) -> range:
        """The indices of the servers that a worker uses. Between them, the workers use every server."""
        servers, workers = len(self._servers), len(self._workers)
        return range(worker % min(servers, workers), servers, workers)

    def _worker_arguments(self, worker: int) -> tuple[object, ...]:
        if not self._addresses:
            return self._shared_job, self._shared_env, worker
        from bellmesh.server.rpc.connection import DEFAULT_TIMEOUT, Endpoint

        trust = dataclasses.replace(self._credentials, key=None)
        tls, timeout = not self._backend.private, self._timeout or DEFAULT_TIMEOUT
        endpoints = [Endpoint(self._addresses[i], tls, trust, timeout) for i in self._servers_of(worker)]
        return self._shared_job, _LazyRemote(self._env.description.name, endpoints), worker


def _pool(*changes: Arrays) -> Arrays:
    return pooled(changes)


class _LazyRemote(Environment):
    """A remote environment that makes no connection until a worker opens it.

    So it is the worker, which can retry or be replaced, that meets a server's failure, and not the coordinator.
    """

    is_remote = True

    def __init__(self, name: str, endpoints: list[Endpoint]) -> None:
        self._name, self._endpoints = name, endpoints

    def open(self, seeds: Seeds) -> Session:
        from bellmesh.server.rpc.env_client import RemoteEnvironment

        return RemoteEnvironment(self._name, self._endpoints).open(seeds)


class _EnvServer:
    """A supervised object that serves the environment over gRPC, on a free port of its node."""

    def __init__(self, env: Environment, credentials: Credentials, private: bool, sessions: int) -> None:
        from bellmesh.server.rpc.env_service import serve_environment

        host = "127.0.0.1"
        if not private:
            import ray

            host = ray.util.get_node_ip_address()
        listen = f"[{host}]:0" if ":" in host else f"{host}:0"
        self._server = serve_environment(env, listen, None, credentials, max_sessions=sessions)

    def address(self) -> str:
        return self._server.address

    def pulse(self) -> int:
        """Always 0. A server makes no progress of its own, and answering shows that it is alive."""
        return 0

    def stop(self) -> None:
        """Do nothing, since the workers need their servers until they have ended their own rounds."""

    def close(self) -> None:
        self._server.stop()
