"""The environment behind `grpc://`: one or more servers, driven in lock step."""

import dataclasses
import io
from collections.abc import Callable, Sequence
from typing import NamedTuple

import grpc
import numpy as np

from bellmesh.core.arrays import Ints, Seeds
from bellmesh.core.errors import EnvironmentFault, InputError
from bellmesh.envs.description import MAX_LANES, Description, Mode
from bellmesh.envs.environment import Environment, Session
from bellmesh.envs.validation import CheckedSession
from bellmesh.proto import environment_pb2 as pb
from bellmesh.proto import environment_pb2_grpc as rpc
from bellmesh.server.rpc import wire
from bellmesh.server.rpc.connection import Endpoint, Exchange
from bellmesh.server.rpc.hosting import MAX_CALLS

# A round trip takes as long as stepping and learning from about this many lanes.
_LANES_OFFLINE = 8192
_UNDECLARED = "`legal` forbids an action, though its description does not say `masked`."


class RemoteEnvironment(Environment):
    """An environment that one or more servers of the Environment service run.

    Lanes are spread evenly over the servers, in as many sessions as each server's limit requires.
    """

    is_remote = True

    def __init__(self, name: str, endpoints: Sequence[Endpoint]) -> None:
        self.endpoints = tuple(endpoints)
        messages = [_describe(endpoint) for endpoint in self.endpoints]
        _share_part_names([message.observations for message in messages])
        _share_part_names([message.actions for message in messages])
        first, *others = messages
        try:
            description = wire.description_from(first, name)
        except InputError as error:
            raise EnvironmentFault(f"{name} gave a description that cannot be used. {error}") from None
        self._definition = f"{first.name} {first.definition or first.identity}"
        for message in messages:  # Copies that have run for a while may differ in counters of their own.
            message.ClearField("definition")
        if any(other != first for other in others):
            raise InputError(f"The servers of {name} describe different environments.")
        self._identity = f"{first.name} {first.identity}"
        self._session_lanes = wire.lanes_that_fit(description)
        if not self._session_lanes:
            raise InputError(f"One lane of {name} does not fit in a message of {wire.MAX_MESSAGE:,} bytes.")
        most = min(MAX_LANES, self._session_lanes * MAX_CALLS * len(self.endpoints))
        self.description = dataclasses.replace(description, max_lanes=most)

    @property
    def identity(self) -> str:
        return self._identity

    @property
    def definition(self) -> str:
        return self._definition

    def default_lanes(self, mode: Mode) -> int:
        return max(
            len(self.endpoints), min(lanes_over_grpc(self.description, mode), self._session_lanes * len(self.endpoints))
        )

    def open(self, seeds: Seeds) -> Session:
        sessions = []
        for endpoint, lanes in zip(
            self.endpoints, np.array_split(np.arange(len(seeds)), len(self.endpoints)), strict=True
        ):
            for begin in lanes[:: self._session_lanes].tolist():
                sessions.append((endpoint, begin, min(begin + self._session_lanes, int(lanes[-1]) + 1)))
        return _RemoteSession(self.description, sessions, seeds)


def lanes_over_grpc(description: Description, mode: Mode) -> int:
    """The default number of lanes for an environment that is reached over gRPC."""
    if mode == "online":
        return 1
    return min(description.max_lanes, _LANES_OFFLINE if description.compiled else 64)


def _describe(endpoint: Endpoint) -> pb.Description:
    with endpoint.channel() as channel:
        try:
            describe = rpc.EnvironmentStub(channel).Describe
            reply: pb.Description = describe(pb.DescribeRequest(), timeout=endpoint.timeout, metadata=endpoint.metadata)
        except grpc.RpcError as error:
            raise endpoint.fault(error) from None
    return reply


def _share_part_names(spaces: Sequence[pb.Space]) -> None:
    """Fill in the parts' names where a server left them out, as an older server of the same environment does."""
    names = next((list(space.part_names) for space in spaces if space.part_names), [])
    for space in spaces:
        if not space.part_names:
            space.part_names.extend(names)


class _ServerSession(NamedTuple):
    """One session on a server, holding the lanes from `begin` to `end`."""

    exchange: Exchange[pb.SessionRequest, pb.SessionReply]
    begin: int
    end: int


class _RemoteSession(CheckedSession):
    """A batch of lanes, divided among sessions on servers. Each of `sessions` is (server, first lane, end).

    A request goes to all of them before any reply is awaited, so the servers work at the same time.
    """

    def __init__(self, description: Description, sessions: list[tuple[Endpoint, int, int]], seeds: Seeds) -> None:
        super().__init__(description, len(seeds), wire.packed_array)
        raw, self.needs_gil = self.raw, len(seeds) < wire.MANY_LANES
        arrays = {"observations": raw.observation, "legal": raw.legal, "rewards": raw.reward}
        self._replied = [wire.Rows(field, array) for field, array in arrays.items() if array is not None]
        self._endings = [wire.Rows("terminated", raw.terminated), wire.Rows("truncated", raw.truncated)]
        self._actions = wire.Rows("actions", raw.action)
        self.host(self._step, self._reset)
        self._channels = {endpoint: endpoint.channel() for endpoint in {endpoint for endpoint, _, _ in sessions}}
        self._sessions = [
            _ServerSession(Exchange(endpoint, rpc.EnvironmentStub(self._channels[endpoint]).Session), begin, end)
            for endpoint, begin, end in sessions
        ]
        try:
            self._ask_all(
                lambda session: pb.SessionRequest(open=pb.Open(seeds=seeds[session.begin : session.end].tolist()))
            )
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        for session in self._sessions:
            session.exchange.close()
        for channel in self._channels.values():
            channel.close()

    def snapshot(self) -> bytes:
        """The servers' snapshots in order. If there are several, each follows its length in 8 bytes."""
        replies = self._ask_all(lambda _: pb.SessionRequest(snapshot=pb.Snapshot()))
        if len(replies) == 1:  # The environment's own bytes, so that a run can continue with or without a server.
            return replies[0].snapshot
        return b"".join(len(reply.snapshot).to_bytes(8, "little") + reply.snapshot for reply in replies)

    def _restore(self, snapshot: bytes) -> None:
        source = io.BytesIO(snapshot)

        def request(_: _ServerSession) -> pb.SessionRequest:
            size = len(snapshot) if len(self._sessions) == 1 else int.from_bytes(source.read(8), "little")
            return pb.SessionRequest(restore=pb.Restore(snapshot=source.read(size)))

        for session, reply in zip(self._sessions, self._ask_all(request), strict=True):
            self._take_starts(reply, np.arange(session.begin, session.end))

    def _ask_all(self, request: Callable[[_ServerSession], pb.SessionRequest]) -> list[pb.SessionReply]:
        for session in self._sessions:
            session.exchange.send(request(session))
        return [session.exchange.receive() for session in self._sessions]

    def _step(self, count: int) -> None:
        sessions = (
            self._sessions
            if count == self._sessions[-1].end
            else [_ServerSession(it, begin, min(end, count)) for it, begin, end in self._sessions if begin < count]
        )
        for exchange, begin, end in sessions:
            request = pb.SessionRequest()
            request.step.actions = self._actions.get(begin, end)
            exchange.send(request)
        is_unmasked = self.raw.legal is None
        for exchange, begin, end in sessions:
            reply = exchange.receive()
            try:
                if is_unmasked and 0 in reply.legal:
                    raise InputError(_UNDECLARED)
                for rows in self._replied:
                    rows.put(getattr(reply, rows.field), begin, end - begin)
                for rows in self._endings:
                    rows.put(getattr(reply, rows.field) or bytes(end - begin), begin, end - begin)
            except InputError as error:
                raise self._malformed(error) from None

    def _reset(self, count: int) -> None:
        lanes, starts, asked = self.raw.lanes[:count], self.raw.starts[:count], []
        for exchange, begin, end in self._sessions:
            inside = slice(None) if len(self._sessions) == 1 else (lanes >= begin) & (lanes < end)
            if len(own := lanes[inside]):
                states = wire.pack(starts[inside]) if self.description.settable_states else b""
                exchange.send(pb.SessionRequest(reset=pb.Reset(lanes=wire.pack(own - begin), states=states)))
                asked.append((exchange, own))
        for exchange, own in asked:
            self._take_starts(exchange.receive(), own)

    def _take_starts(self, reply: pb.SessionReply, lanes: Ints) -> None:
        """Copy the observations and masks in the reply to a reset or a restore into these lanes."""
        try:
            if self.raw.legal is None and 0 in reply.legal:
                raise InputError(_UNDECLARED)
            for rows, array in zip(self._replied, (self.raw.observation, self.raw.legal), strict=False):
                if array is not None:
                    array[lanes] = rows.unpack(getattr(reply, rows.field), len(lanes))
        except InputError as error:
            raise self._malformed(error) from None

    def _malformed(self, error: InputError) -> EnvironmentFault:
        return EnvironmentFault(f"{self.description.name} sent a reply in which {error}")
