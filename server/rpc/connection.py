"""The client's end of a gRPC connection. Every wait has a deadline, and every failure becomes one of our errors."""

import contextlib
import math
import queue
import threading
import time
from dataclasses import dataclass

import grpc

from bellmesh.core.errors import ConnectionLost, EnvironmentFault, InputError
from bellmesh.server.rpc.hosting import OWN_PING_SECONDS, connection_options
from bellmesh.server.rpc.security import PRIVATE_NAME, Credentials, is_loopback, split_address

DEFAULT_TIMEOUT = 60.0
# A server or proxy with gRPC's default settings drops a client that pings more often.
_OUTSIDE_PING_SECONDS = 300


@dataclass(frozen=True)
class Endpoint:
    """A server's address, with all that a client needs to connect to it."""

    address: str
    tls: bool = False
    credentials: Credentials = Credentials()  # noqa: RUF009
    timeout: float = DEFAULT_TIMEOUT
    """The longest wait for one reply, in seconds."""

    def channel(self) -> grpc.Channel:
        """A new channel to the server, which the caller must close."""
        is_own = self.credentials.server_name == PRIVATE_NAME  # This job started it, on a node of its cluster.
        options = connection_options(OWN_PING_SECONDS if is_own else _OUTSIDE_PING_SECONDS)
        # A proxy variable would otherwise be obeyed even for loopback, and channels would share a back-off.
        options += [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
        target = f"dns:///{self.address}"
        if not self.tls:
            return grpc.insecure_channel(target, options)
        if name := self.credentials.server_name:
            options.append(("grpc.ssl_target_name_override", name))
        return grpc.secure_channel(target, grpc.ssl_channel_credentials(self.credentials.certificate), options)

    @property
    def metadata(self) -> tuple[tuple[str, str], ...]:
        """The headers of each call. They carry the token, unless it would cross a network in clear."""
        is_safe = self.tls or is_loopback(split_address(self.address)[0])
        return (("authorization", f"Bearer {self.credentials.token}"),) if self.credentials.token and is_safe else ()

    def fault(self, error: grpc.RpcError) -> Exception:
        """The error to raise for a failed call. `ConnectionLost` means that a new connection may work."""
        code, details = error.code(), error.details()
        if code == grpc.StatusCode.DEADLINE_EXCEEDED:
            return self.timeout_fault()
        if code == grpc.StatusCode.UNAUTHENTICATED:
            return InputError(f"{self.address} refused the token. Set BELLMESH_TOKEN or BELLMESH_TOKEN_FILE.")
        if code in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED):
            return ConnectionLost(f"{self.address} cannot be reached: {details}")
        return EnvironmentFault(f"{self.address} answered {code.name}: {details}")

    def timeout_fault(self) -> EnvironmentFault:
        return EnvironmentFault(f"{self.address} did not answer within the timeout of {self.timeout:g} s.")


class Exchange[Request, Reply]:
    """A bidirectional stream on which each request gets one reply."""

    def __init__(self, endpoint: Endpoint, method: grpc.StreamStreamMultiCallable) -> None:
        self._endpoint = endpoint
        self._outbox: queue.SimpleQueue[Request | None] = queue.SimpleQueue()
        self._replies = method(iter(self._outbox.get, None), metadata=endpoint.metadata)
        self._due, self._timed_out = math.inf, False
        self._closed = threading.Event()
        # A gRPC deadline would cover the whole stream, so a thread watches each wait instead.
        threading.Thread(target=self._watch, name="bellmesh-watchdog", daemon=True).start()

    def send(self, request: Request) -> None:
        self._outbox.put(request)

    def receive(self) -> Reply:
        """Wait for the next reply, for at most the endpoint's timeout."""
        self._due = time.monotonic() + self._endpoint.timeout
        try:
            reply: Reply = next(self._replies)
        except StopIteration:
            raise ConnectionLost(f"{self._endpoint.address} ended the session.") from None
        except grpc.RpcError as error:
            raise (self._endpoint.timeout_fault() if self._timed_out else self._endpoint.fault(error)) from None
        finally:
            self._due = math.inf
        return reply

    def close(self) -> None:
        """End the stream, and give the server a moment to release what it holds."""
        self._outbox.put(None)
        self._due = time.monotonic() + min(1.0, self._endpoint.timeout)
        with contextlib.suppress(grpc.RpcError, ValueError):
            next(self._replies, None)
        self._replies.cancel()
        self._closed.set()

    def _watch(self) -> None:
        while not self._closed.wait(min(0.5, self._endpoint.timeout / 8)):
            if time.monotonic() > self._due:
                self._timed_out = True
                self._replies.cancel()
                return
