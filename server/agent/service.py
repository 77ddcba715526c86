"""The gRPC face of a served agent. Nothing is acknowledged before it is in the journal."""

import dataclasses
import functools
import json
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from ...core.errors import BellmeshError, summarise
from ...envs.environment import Description
from ...envs.model import MDP
from ...proto import agent_pb2 as pb
from ...proto import agent_pb2_grpc as rpc
from ..hosting import Admission, Refusal
from ..wire import space_message
from . import journal
from .desk import MAX_BATCH, Desk, Policies
from .ledger import Limits


class AgentService(rpc.AgentServicer):
    def __init__(
        self,
        description: Description,
        new_desk: Callable[[], Desk],
        policies: Policies,
        limits: Limits,
        events: journal.Journal,
        model: MDP | None = None,
    ) -> None:
        """A `model` says which actions are legal wherever a caller does not."""
        self._legal_in = None
        if model and description.masked:
            self._legal_in = functools.lru_cache(2**16)(functools.partial(_legal_values, model))
        self._description, self._new_desk, self._policies, self._journal = description, new_desk, policies, events
        self._admission, self._lock = Admission(), threading.RLock()
        self._desk: Desk | None = None
        events.append(time.time(), journal.LIMITS, json.dumps(dataclasses.asdict(limits)).encode())
        self._current_desk()

    def with_desk(self, work: Callable[[Desk], None]) -> None:
        """Do something to the desk while no request can."""
        with self._lock:
            work(self._current_desk())

    def _current_desk(self) -> Desk:
        """The state that the journal leads to. The lock must be held."""
        if self._desk is None:
            desk = self._new_desk()
            desk.replay(self._journal)
            self._desk = desk
        return self._desk

    def Describe(self, request: Any, context: Any) -> pb.AgentDescription:
        with self._admission.call(context), self._lock:
            self._record(journal.REWARD, pb.RewardRequest(), Desk.reward)  # So that what is overdue is counted.
            ledger = self._current_desk().ledger
            return pb.AgentDescription(
                observations=space_message(self._description.observations),
                actions=space_message(self._description.actions),
                decisions=ledger.decisions,
                completed=ledger.completed,
                skipped=ledger.skipped,
                open_episodes=len(ledger.open),
            )

    def Decide(self, request: pb.DecideRequest, context: Any) -> pb.DecideReply:
        with self._admission.call(context):
            reply = self._decide(request)
            if len(reply.decisions) == 1 and reply.decisions[0].status:
                raise Refusal(reply.decisions[0].status, reply.decisions[0].error)
            return reply

    def DecideStream(self, requests: Iterator[pb.DecideRequest], context: Any) -> Iterator[pb.DecideReply]:
        with self._admission.call(context):
            yield from map(self._decide, requests)

    def Reward(self, request: pb.RewardRequest, context: Any) -> pb.RewardReply:
        with self._admission.call(context):
            _check_size(request.rewards)
            self.with_desk(lambda desk: desk.check_rewards(request))
            return self._record(journal.REWARD, request, Desk.reward)  # type: ignore[no-any-return]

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
        return self._record(journal.DECIDE, request, Desk.decide, self._policies)  # type: ignore[no-any-return]

    def _record(self, kind: str, request: Any, handle: Callable[..., Any], *args: Any) -> Any:
        with self._lock:
            # If anything fails, the state is ahead of the journal, and the next request rebuilds it from there.
            desk, self._desk, now = self._current_desk(), None, time.time()
            try:
                reply = handle(desk, request, now, *args)
            except BellmeshError:
                raise
            except Exception as error:
                raise BellmeshError(f"The learner raised {summarise(error)}") from error
            self._journal.append(now, kind, request.SerializeToString(), reply.SerializeToString())
            self._desk = desk
            return reply


def _legal_values(model: MDP, observation: int) -> list[int]:
    """Empty if all are legal, as in a request. So it is for a bad observation, which is refused later."""
    state = observation - model.states.start
    legal = model.actions_in(state) if 0 <= state < model.states.size else []
    return [model.actions.start + action for action in legal] if len(legal) < model.actions.size else []


def _check_size(items: Any) -> None:
    if len(items) > MAX_BATCH:
        raise Refusal("RESOURCE_EXHAUSTED", f"A batch has at most {MAX_BATCH} entries, not {len(items)}.")
