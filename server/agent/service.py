"""The Agent service's gRPC methods. No request is answered before it is in the journal."""

import dataclasses
import functools
import json
import threading
import time
from collections.abc import Callable, Iterator, Sized

import grpc

from bellmesh.core.errors import BellmeshError, summarise
from bellmesh.envs.description import Description
from bellmesh.envs.tables.model import Model
from bellmesh.proto import agent_pb2 as pb
from bellmesh.proto import agent_pb2_grpc as rpc
from bellmesh.proto.environment_pb2 import DescribeRequest
from bellmesh.server.agent import journal
from bellmesh.server.agent.dispatcher import MAX_BATCH, Dispatcher, Policies
from bellmesh.server.agent.episodes import Limits
from bellmesh.server.rpc.hosting import Admission, Refusal
from bellmesh.server.rpc.wire import space_message


class AgentService(rpc.AgentServicer):
    """Hands requests to a `Dispatcher` one at a time, and writes each to the journal with its reply.

    `new_dispatcher` makes one that has seen nothing. The journal is replayed into it at the start, and again after any
    failure. A `model` says which actions are legal wherever a caller does not.
    """

    def __init__(
        self,
        description: Description,
        new_dispatcher: Callable[[], Dispatcher],
        policies: Policies,
        limits: Limits,
        events: journal.Journal,
        model: Model | None = None,
    ) -> None:
        self._legal_in = None
        if model and description.masked:
            self._legal_in = functools.lru_cache(2**16)(functools.partial(_legal_values, model))
        self._description, self._new_dispatcher = description, new_dispatcher
        self._policies, self._journal = policies, events
        self._admission, self._lock = Admission(), threading.RLock()
        self._dispatcher: Dispatcher | None = None
        events.append(time.time(), journal.LIMITS, json.dumps(dataclasses.asdict(limits)).encode())
        self._current_dispatcher()

    def with_dispatcher(self, work: Callable[[Dispatcher], None]) -> None:
        """Call `work` with the dispatcher, while no request can reach it."""
        with self._lock:
            work(self._current_dispatcher())

    def _current_dispatcher(self) -> Dispatcher:
        """The dispatcher, which is first rebuilt from the journal if there is none. The lock must be held."""
        if self._dispatcher is None:
            dispatcher = self._new_dispatcher()
            dispatcher.replay(self._journal)
            self._dispatcher = dispatcher
        return self._dispatcher

    def Describe(self, request: DescribeRequest, context: grpc.ServicerContext) -> pb.AgentDescription:
        with self._admission.call(context), self._lock:
            self._record(journal.REWARD, pb.RewardRequest(), Dispatcher.reward)  # So that what is overdue is counted.
            episodes = self._current_dispatcher().episodes
            return pb.AgentDescription(
                observations=space_message(self._description.observations),
                actions=space_message(self._description.actions),
                decisions=episodes.decisions,
                completed=episodes.completed,
                skipped=episodes.skipped,
                open_episodes=len(episodes.open),
            )

    def Decide(self, request: pb.DecideRequest, context: grpc.ServicerContext) -> pb.DecideReply:
        with self._admission.call(context):
            reply = self._decide(request)
            if len(reply.decisions) == 1 and reply.decisions[0].status:
                raise Refusal(reply.decisions[0].status, reply.decisions[0].error)
            return reply

    def DecideStream(
        self, requests: Iterator[pb.DecideRequest], context: grpc.ServicerContext
    ) -> Iterator[pb.DecideReply]:
        with self._admission.call(context):
            yield from map(self._decide, requests)

    def Reward(self, request: pb.RewardRequest, context: grpc.ServicerContext) -> pb.RewardReply:
        with self._admission.call(context):
            _check_size(request.rewards)
            self.with_dispatcher(lambda dispatcher: dispatcher.check_rewards(request))
            return self._record(journal.REWARD, request, Dispatcher.reward)

    def _decide(self, request: pb.DecideRequest) -> pb.DecideReply:
        _check_size(request.steps)
        if self._legal_in:  # This comes before the journal, so that a replay needs no model.
            for step in request.steps:
                if (
                    not (step.legal or step.terminated)
                    and step.observation
                    and (legal := self._legal_in(step.observation[0]))
                ):
                    step.legal.extend(legal)
        return self._record(journal.DECIDE, request, Dispatcher.decide, self._policies)

    def _record[Request: (pb.DecideRequest, pb.RewardRequest), Reply: (pb.DecideReply, pb.RewardReply), *More](
        self, kind: str, request: Request, handle: Callable[[Dispatcher, Request, float, *More], Reply], *args: *More
    ) -> Reply:
        """Pass a request to the dispatcher's method `handle`, and journal it with its reply before returning that."""
        with self._lock:
            # If anything fails, the state is ahead of the journal, and the next request rebuilds it from there.
            dispatcher, self._dispatcher, now = self._current_dispatcher(), None, time.time()
            try:
                reply = handle(dispatcher, request, now, *args)
            except BellmeshError:
                raise
            except Exception as error:
                raise BellmeshError(f"The learner raised {summarise(error)}") from error
            self._journal.append(now, kind, request.SerializeToString(), reply.SerializeToString())
            self._dispatcher = dispatcher
            return reply


def _legal_values(model: Model, observation: int) -> list[int]:
    """The values of the actions that the model allows. As in a request, none are listed if all are legal.

    None are listed for an observation outside the model either, since that is refused later.
    """
    state = observation - model.states.start
    legal = model.actions_in(state) if 0 <= state < model.states.size else []
    return [model.actions.start + action for action in legal] if len(legal) < model.actions.size else []


def _check_size(items: Sized) -> None:
    if len(items) > MAX_BATCH:
        raise Refusal("RESOURCE_EXHAUSTED", f"A batch has at most {MAX_BATCH} entries, not {len(items)}.")
