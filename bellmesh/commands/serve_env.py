"""`serve-env`: put an environment behind gRPC. `RemoteEnv`: use one from other libraries."""

from bellmesh.commands.listening import server_credentials
from bellmesh.options.declaration import takes
from bellmesh.options.services import ServeEnvOptions
from bellmesh.server.resolve import resolve
from bellmesh.server.rpc.env_service import serve_environment
from bellmesh.server.rpc.gym_view import GymView
from bellmesh.server.rpc.hosting import Server


@takes(ServeEnvOptions)
def serve_env(options: ServeEnvOptions) -> Server:
    """Start serving in the background. The result has `address` and `stop()`, and works in a `with` block."""
    credentials, environment = server_credentials(options), resolve(options.env, options.env_options)
    if options.protocol == "dm-env-rpc":
        from bellmesh.server.rpc.dm_env_rpc.service import serve

        return serve(environment, options.listen, credentials, options.insecure)
    return serve_environment(environment, options.listen, options.mode, credentials, options.insecure)


class RemoteEnv(GymView):
    """A Gymnasium environment that steps one lane of a server, given as `grpc://HOST:PORT` or `HOST:PORT`."""

    def __init__(self, address: str, timeout: float | None = None) -> None:
        super().__init__(resolve(address if "://" in address else f"grpc://{address}", timeout=timeout))
