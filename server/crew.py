"""The workers of one run, and the environment services started beside them."""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from typing import Self

from ..core.arrays import Arrays
from ..envs.environment import Environment
from .backends import Backend, Handle, gather
from .security import Credentials
from .worker import Job, Report, Worker


class Crew:
    def __init__(self, backend: Backend, job: Job, env: Environment, env_servers: int, timeout: float | None) -> None:
        self._backend, self._job = backend, job
        self._handles: list[Handle] = []
        self._workers: list[Handle] = []
        self._env, self._env_servers, self._timeout = env, env_servers, timeout

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for handle in reversed(self._handles):
            with contextlib.suppress(Exception):
                handle.close()

    def prepare(self, own: Sequence[Arrays | None]) -> list[Arrays]:
        """Start everything, and return each worker's empty change."""
        envs = [self._backend.share(env) for env in (self._serve() if self._env_servers else [self._env])]
        job = self._backend.share(self._job)
        self._workers = [self._start(Worker, job, envs[i % len(envs)], i) for i in range(len(own))]
        return gather([worker.call("prepare", saved) for worker, saved in zip(self._workers, own, strict=True)])

    def run(
        self, number: int, steps: Sequence[int], shared: Arrays, own: Sequence[Arrays | None], poll: Callable[[], None]
    ) -> list[Report]:
        common = self._backend.share(shared)
        calls = zip(self._workers, steps, own, strict=True)
        return gather([worker.call("run", number, quota, common, saved) for worker, quota, saved in calls], poll)

    def stop(self) -> None:
        """Ask the workers to end their round early."""
        for worker in self._workers:
            worker.stop()

    def _start(self, factory: Callable[..., object], *args: object) -> Handle:
        self._handles.append(self._backend.start(factory, *args))
        return self._handles[-1]

    def _serve(self) -> list[Environment]:
        """One environment for each worker to connect to, which together use all the services."""
        from .connection import DEFAULT_TIMEOUT, Endpoint
        from .env_client import RemoteEnvironment

        private, workers = self._backend.private, self._job.task.workers
        credentials, env = Credentials.private(tls=not private), self._backend.share(self._env)
        sessions = 8 + 2 * workers
        arguments = env, credentials, private, sessions
        servers = [self._start(_EnvServer, *arguments) for _ in range(self._env_servers)]
        trust = dataclasses.replace(credentials, key=None)
        endpoints = [
            Endpoint(address, not private, trust, self._timeout or DEFAULT_TIMEOUT)
            for address in gather([server.call("address") for server in servers])
        ]
        name = self._env.description.name
        return [RemoteEnvironment(name, endpoints[i::workers]) for i in range(min(workers, len(endpoints)))]


class _EnvServer:
    def __init__(self, env: Environment, credentials: Credentials, private: bool, sessions: int) -> None:
        from .env_service import serve_environment

        host = "127.0.0.1"
        if not private:
            import ray

            host = ray.util.get_node_ip_address()
        listen = f"[{host}]:0" if ":" in host else f"{host}:0"
        self._server = serve_environment(env, listen, None, credentials, max_sessions=sessions)

    def address(self) -> str:
        return self._server.address

    def stop(self) -> None:
        """It has no round to end."""

    def close(self) -> None:
        self._server.stop()
