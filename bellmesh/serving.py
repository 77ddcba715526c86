"""`serve-env`: put an environment behind gRPC."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .envs.environment import Mode
from .server.env_service import serve_environment
from .server.hosting import Server
from .server.resolve import resolve
from .server.security import Credentials


def serve_env(
    env: Any,
    *,
    env_options: Mapping[str, Any] | None = None,
    listen: str = "127.0.0.1:0",
    mode: Mode | None = None,
    tls_cert: Path | None = None,
    tls_key: Path | None = None,
    token_file: Path | None = None,
    insecure: bool = False,
) -> Server:
    """Start serving in the background. The result has `address` and `stop()`, and works in a `with` block."""
    credentials = Credentials.for_server(tls_cert, tls_key, token_file)
    return serve_environment(resolve(env, env_options), listen, mode, credentials, insecure)
