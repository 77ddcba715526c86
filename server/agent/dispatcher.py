"""Answering callers' requests, and replaying a journal through the same steps."""

import hashlib
import json
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from bellmesh.core.errors import InputError
from bellmesh.core.spaces import Box, Space
from bellmesh.proto import agent_pb2 as pb
from bellmesh.server.agent import journal
from bellmesh.server.agent.deciders import Fixed, Learning, Playing
from bellmesh.server.agent.episodes import WITHIN_LIMIT, Episodes, Limits, Record, Refused

MAX_BATCH = 65_536

Choice = tuple[Any, float] | None


@dataclass(frozen=True)
class Policies:
    frozen: Fixed | None = None
    """Takes the learner's place."""
    baseline: Fixed | None = None
    explore_share: float = 0.0
    seed: int = 0

    def explores(self, episode: str) -> bool:
        """The same for every step of an episode, and after a restart."""
        digest = hashlib.blake2b(f"{self.seed} {episode}".encode(), digest_size=8).digest()
        return int.from_bytes(digest) < self.explore_share * 2**64


class Dispatcher:
    def __init__(
        self,
        observations: Space,
        actions: Space,
        learning: Learning | Playing | None,
        settle: Callable[[Record], None] | None = None,
    ) -> None:
        self.learning, self._first_action = learning, actions.offset
        self._is_continuous = isinstance(actions, Box)
        begin = learning.begin if learning else lambda lane: None
        self.episodes = Episodes(
            observations, actions, begin, learning.settle if learning else settle or (lambda record: None)
        )

    def replay(self, events: Iterable[tuple[float, str, bytes, bytes]]) -> None:
        """What was once accepted stays so, even if it is past today's limit on the size of a number."""
        largest, self.episodes.largest = self.episodes.largest, sys.float_info.max
        for time, kind, request, reply in events:
            if kind == journal.LIMITS:
                self.episodes.limits = Limits(**json.loads(request))
            elif kind == journal.REWARD:
                self.reward(pb.RewardRequest.FromString(request), time)
            else:
                self.decide(pb.DecideRequest.FromString(request), time, Policies(), pb.DecideReply.FromString(reply))
        self.episodes.largest = largest

    def decide(
        self, request: pb.DecideRequest, now: float, policies: Policies, past: pb.DecideReply | None = None
    ) -> Any:
        """With a `past` reply, the answers are taken from it, whatever the policies would say now."""
        episodes, learning, first = self.episodes, self.learning, self._first_action
        episodes.expire(now)
        answers: list[Record | Refused | None] = []
        asked: list[tuple[Record, Any, Any]] = []
        for index, step in enumerate(request.steps):
            if past and past.decisions[index].status:
                continue
            name, number = step.episode, step.number
            try:
                message = episodes.read(step)
                if episodes.is_repeat(name, number, message):
                    answers.append(episodes.open[name].last if name in episodes.open else None)
                    continue
                own: Choice = None
                safe: Choice = None
                if past:
                    given = past.decisions[index]
                    own, safe = (given.suggestion - first, given.probability), (given.action - first, given.probability)
                    if self._is_continuous:
                        own, safe = (
                            (tuple(given.suggestion_vector), given.probability),
                            (tuple(given.action_vector), given.probability),
                        )
                    safe = safe if given.from_baseline else None
                elif not (message[4] or message[5]):
                    if policies.frozen:
                        own = policies.frozen.choose(message[0], number, message[1])
                    if policies.baseline and not policies.explores(name):
                        safe = policies.baseline.choose(message[0], number, message[1])
            except Refused as refusal:
                answers.append(refusal)
                continue
            record = episodes.advance(name, message, now)
            answers.append(record)
            if record:
                asked.append((record, own, safe))
                if learning:
                    record.version = learning.version
                    learning.ask(record)
                elif past:
                    record.version = past.decisions[index].policy_version
        suggestions: Iterable[Any] = learning.answers() if learning else asked
        for (record, own, safe), suggested in zip(asked, suggestions, strict=True):
            own = own or suggested
            record.suggestion, record.from_baseline = own[0], safe is not None
            record.action, record.probability = safe or own
            record.is_answered = True
        if past:
            return past
        reply = pb.DecideReply()
        for answer in answers:
            decision = reply.decisions.add()
            if type(answer) is Record:
                decision.id, decision.policy_version = answer.id, answer.version
                decision.probability = answer.probability
                if self._is_continuous:
                    decision.action_vector[:], decision.suggestion_vector[:] = answer.action, answer.suggestion
                else:
                    decision.action, decision.suggestion = answer.action + first, answer.suggestion + first
                if answer.from_baseline:
                    decision.from_baseline = True
            elif answer:
                decision.status, decision.error = answer.args  # type: ignore[union-attr]
        return reply

    def reward(self, request: pb.RewardRequest, now: float) -> pb.RewardReply:
        self.episodes.expire(now)
        counted = [self.episodes.reward(late.decision, late.reward) for late in request.rewards]
        if self.learning:
            self.learning.answers()
        return pb.RewardReply(counted=counted)

    def check_rewards(self, request: pb.RewardRequest) -> None:
        for late in request.rewards:
            if not 0 < late.decision <= self.episodes.decisions:
                raise InputError(f"There is no decision {late.decision}.")
            if not abs(late.reward) <= self.episodes.largest:
                raise InputError(
                    f"The reward {late.reward} for decision {late.decision} is not a finite number {WITHIN_LIMIT}."
                )
