"""The Environment service: any of our environments behind gRPC."""

import dataclasses
from collections.abc import Iterator

import grpc

from bellmesh.core.user_code.data_files import digests_of
from bellmesh.core.user_code.definition import Definition
from bellmesh.envs.description import Mode, in_mode
from bellmesh.envs.environment import Environment
from bellmesh.proto import environment_pb2 as pb
from bellmesh.proto import environment_pb2_grpc as rpc
from bellmesh.server.rpc import wire
from bellmesh.server.rpc.hosting import MAX_CALLS, Admission, Refusal, Server
from bellmesh.server.rpc.security import Credentials
from bellmesh.server.rpc.served_session import ServedSession


def serve_environment(
    env: Environment,
    listen: str = "127.0.0.1:0",
    mode: Mode | None = None,
    credentials: Credentials = Credentials(),  # noqa: B008
    insecure: bool = False,
    max_sessions: int = MAX_CALLS,
) -> Server:
    """Start serving `env` in the background. With the mode "online", clients cannot set or restore its state."""
    service = _Service(env, mode, max_sessions)

    def register(server: grpc.Server) -> None:
        rpc.add_EnvironmentServicer_to_server(service, server)

    return Server("bellmesh.v1.Environment", register, listen, credentials, insecure, max_sessions)


class _Service(rpc.EnvironmentServicer):
    """Gives each `Session` stream its own lanes of one environment."""

    def __init__(self, env: Environment, mode: Mode | None, max_sessions: int) -> None:
        description = in_mode(env.description, mode)
        self._env, self._admission = env, Admission(max_sessions)
        self._description = dataclasses.replace(
            description,
            max_lanes=wire.lanes_that_fit(description),
            restorable=description.restorable and description.mode == "offline",
        )
        self._message = wire.description_message(self._description, env.identity)
        self._message.definition = Definition(env.definition, sorted(digests_of(env.data_files).values())).digest
        if description.compiled:  # Compile now, and not while a client waits.
            ServedSession(env, description, [0]).warm_up()

    def Describe(self, request: pb.DescribeRequest, context: grpc.ServicerContext) -> pb.Description:
        return self._message

    def Session(
        self, requests: Iterator[pb.SessionRequest], context: grpc.ServicerContext
    ) -> Iterator[pb.SessionReply]:
        with self._admission.call(context):
            first = next(requests, None)
            if first is None:
                return
            if not first.HasField("open"):
                raise Refusal("FAILED_PRECONDITION", "A session starts with Open.")
            served = ServedSession(self._env, self._description, first.open.seeds)
            try:
                yield pb.SessionReply()
                with served.session.faults(served.ticks):
                    for request in requests:
                        yield served.answer(request)
            finally:
                served.session.close()
