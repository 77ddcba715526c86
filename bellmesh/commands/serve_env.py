"""`serve-env`: put an environment behind gRPC. `RemoteEnv`: use one from other libraries."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bellmesh.core.errors import unknown
from bellmesh.envs.description import Mode
from bellmesh.server.resolve import resolve
from bellmesh.server.rpc.env_service import serve_environment
from bellmesh.server.rpc.gym_view import GymView
from bellmesh.server.rpc.hosting import Server
from bellmesh.server.rpc.security import Credentials


def serve_env(
    env: Any,
    *,
    env_options: Mapping[str, Any] | None = None,
    listen: str = "127.0.0.1:0",
    mode: Mode | None = None,
    protocol: str = "bellmesh",
    tls_cert: Path | None = None,
    tls_key: Path | None = None,
    token_file: Path | None = None,
    insecure: bool = False,
) -> Server:
    """Start serving in the background. The result has `address` and `stop()`, and works in a `with` block."""
    credentials = Credentials.for_server(tls_cert, tls_key, token_file)
    if protocol == "dm-env-rpc":
        from bellmesh.server.rpc.dm_env_rpc.service import serve

        return serve(resolve(env, env_options), listen, credentials, insecure)
    if protocol != "bellmesh":
        raise unknown("protocol", protocol, ("bellmesh", "dm-env-rpc"))
    return serve_environment(resolve(env, env_options), listen, mode, credentials, insecure)


class RemoteEnv(GymView):
    """A Gymnasium environment that steps one lane of a server, given as `grpc://HOST:PORT` or `HOST:PORT`."""

    def __init__(self, address: str, timeout: float | None = None) -> None:
        super().__init__(resolve(address if "://" in address else f"grpc://{address}", timeout=timeout))
