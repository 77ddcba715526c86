"""Running a gRPC service with health checks, reflection, limits and a token."""

import contextlib
import hmac
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Self

import grpc
from grpc_health.v1 import health, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from bellmesh.core.errors import BellmeshError, InputError
from bellmesh.server.rpc.security import Credentials, split_address
from bellmesh.server.rpc.wire import MAX_MESSAGE

MAX_CALLS = 256
_SPARE_THREADS = 32

OWN_PING_SECONDS = 20
"""Our servers ping their clients this often, and allow as much in return."""


def connection_options(ping_seconds: int) -> list[tuple[str, int | str]]:
    """gRPC's options for either end. An idle connection is pinged, so that a peer that has vanished is noticed."""
    return [
        ("grpc.max_receive_message_length", MAX_MESSAGE),
        ("grpc.keepalive_time_ms", 1000 * ping_seconds),
        # On Linux this is also how long a message may go unacknowledged, however rare the pings are.
        ("grpc.keepalive_timeout_ms", 20_000),
        ("grpc.http2.max_pings_without_data", 0),
    ]


class Server:
    """A gRPC server that runs in the background until `stop`. `address` is where it listens.

    `register` adds the service whose full name is `service`. Health checks and reflection are added beside it.
    """

    def __init__(
        self,
        service: str,
        register: Callable[[grpc.Server], None],
        listen: str,
        credentials: Credentials,
        insecure: bool = False,
        max_calls: int = MAX_CALLS,
    ) -> None:
        host, _ = split_address(listen)
        credentials.check_exposure(host, insecure)
        self._service = service
        # Each open call holds a thread. The spare ones keep health checks and refusals prompt.
        self._threads = ThreadPoolExecutor(max_calls + _SPARE_THREADS, "bellmesh-grpc")
        self._server = grpc.server(
            self._threads,
            interceptors=[_TokenCheck(credentials.token)] if credentials.token else [],
            options=[
                *connection_options(OWN_PING_SECONDS),
                ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
                ("grpc.so_reuseport", 0),
            ],
        )
        register(self._server)
        self._health = health.HealthServicer()
        self._health.set(service, "SERVING")
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        reflection.enable_server_reflection((service, health.SERVICE_NAME, reflection.SERVICE_NAME), self._server)
        try:
            if credentials.key:
                tls = grpc.ssl_server_credentials([(credentials.key, credentials.certificate)])
                port = self._server.add_secure_port(listen, tls)
            else:
                port = self._server.add_insecure_port(listen)
        except RuntimeError:
            tls_hint = ", or the certificate and key are not a pair in PEM form" * bool(credentials.key)
            raise InputError(
                f"Cannot listen on {listen}: the port is taken or the host is not this one{tls_hint}."
            ) from None
        self.address = f"{host}:{port}"
        self._server.start()

    def stop(self, grace: float = 0.0) -> None:
        """Refuse new calls at once, and cancel the open ones after `grace` seconds."""
        self._health.enter_graceful_shutdown()
        self._server.stop(grace).wait()
        self._threads.shutdown(wait=False, cancel_futures=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()


class Admission:
    """Limits how many calls are open at once, and turns our errors inside one into a gRPC status."""

    def __init__(self, limit: int = MAX_CALLS) -> None:
        self._limit = limit
        self._free = threading.BoundedSemaphore(limit)

    @contextlib.contextmanager
    def call(self, context: grpc.ServicerContext) -> Iterator[None]:
        """Hold one of the places for the block, which is the body of a call."""
        if not self._free.acquire(blocking=False):
            context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, f"The server is at its limit of {self._limit} sessions.")
        try:
            yield
        except Refusal as refusal:
            context.abort(refusal.code, str(refusal))
        except InputError as error:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))
        except BellmeshError as error:
            context.abort(grpc.StatusCode.INTERNAL, str(error))
        finally:
            self._free.release()


class Refusal(InputError):
    """A bad request with a more exact status than INVALID_ARGUMENT. `code` is that status's name."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = grpc.StatusCode[code]


class _TokenCheck(grpc.ServerInterceptor):  # type: ignore[misc]
    """Refuses every call that lacks the token, except a health check."""

    def __init__(self, token: str) -> None:
        self._expected = f"Bearer {token}".encode()

    def intercept_service(
        self, continuation: Callable[[grpc.HandlerCallDetails], grpc.RpcMethodHandler], details: grpc.HandlerCallDetails
    ) -> grpc.RpcMethodHandler:
        given = dict(details.invocation_metadata or ()).get("authorization", "").encode()
        # Probes, such as those of Kubernetes, cannot send a token. Check holds no thread, unlike Watch.
        if hmac.compare_digest(given, self._expected) or details.method == "/grpc.health.v1.Health/Check":
            return continuation(details)
        return grpc.stream_stream_rpc_method_handler(
            lambda _, context: context.abort(grpc.StatusCode.UNAUTHENTICATED, "The token is missing or wrong.")
        )
