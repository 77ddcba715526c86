"""Answering callers' requests, and replaying a journal through the same steps."""

import hashlib
import json
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from bellmesh.core.errors import InputError
from bellmesh.core.spaces import Space, indexed
from bellmesh.proto import agent_pb2 as pb
from bellmesh.server.agent import journal
from bellmesh.server.agent.deciders import Fixed, Learning, Playing
from bellmesh.server.agent.episodes import WITHIN_LIMIT, Episodes, Limits, Member, Record, Refused

MAX_BATCH = 65_536

type Choice = tuple[Member, float]
"""An action and the probability with which it was chosen."""


@dataclass(frozen=True)
class Policies:
    """The fixed policies that a served agent consults besides its learner."""

    frozen: Fixed | None = None
    """The policy that takes the learner's place."""
    baseline: Fixed | None = None
    """The policy whose actions callers get instead of the agent's."""
    explore_share: float = 0.0
    """The share of episodes in which they get the agent's all the same."""
    seed: int = 0

    def explores(self, episode: str) -> bool:
        """Whether an episode is among the `explore_share`. That is the same at each step, and after a restart."""
        digest = hashlib.blake2b(f"{self.seed} {episode}".encode(), digest_size=8).digest()
        return int.from_bytes(digest) < self.explore_share * 2**64


class Dispatcher:
    """Passes each request through the episodes' bookkeeping to whatever chooses the actions, and makes the reply.

    With no `learning`, actions come from a frozen policy or from the journal, and settled decisions go to `settle`.
    """

    def __init__(
        self,
        observations: Space,
        actions: Space,
        learning: Learning | Playing | None,
        settle: Callable[[Record], None] | None = None,
    ) -> None:
        self.learning, self._first_action = learning, actions.offset
        self._is_continuous = indexed(actions) is None
        begin = learning.begin if learning else lambda lane: None
        self.episodes = Episodes(
            observations, actions, begin, learning.settle if learning else settle or (lambda record: None)
        )

    def replay(self, events: Iterable[journal.Event]) -> None:
        """Handle a journal's requests again, at their recorded times and with their recorded answers.

        What was once accepted stays so, even if it is past today's limit on the size of a number.
        """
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
    ) -> pb.DecideReply:
        """Answer a batch of steps. A step that is refused gets its status in the reply, and changes nothing.

        With a `past` reply from the journal, the answers are taken from that, whatever the policies would say now.
        Below, `own` is the agent's choice and `safe` the baseline's.
        """
        episodes, learning, first = self.episodes, self.learning, self._first_action
        episodes.expire(now)
        answers: list[Record | Refused | None] = []
        asked: list[tuple[Record, Choice | None, Choice | None]] = []
        frozen, baseline = policies.frozen, policies.baseline
        for index, step in enumerate(request.steps):
            if past and past.decisions[index].status:
                continue
            name, number = step.episode, step.number
            try:
                message = episodes.read(step)
                if episodes.is_repeat(name, number, message):
                    answers.append(episodes.open[name].last if name in episodes.open else None)
                    continue
                own: Choice | None = None
                safe: Choice | None = None
                if past:
                    given = past.decisions[index]
                    own, safe = (given.suggestion - first, given.probability), (given.action - first, given.probability)
                    if self._is_continuous:
                        own, safe = (
                            (tuple(given.suggestion_vector), given.probability),
                            (tuple(given.action_vector), given.probability),
                        )
                    safe = safe if given.from_baseline else None
                elif frozen or baseline:
                    state, legal, _, _, terminated, truncated = message
                    if state is not None and not (terminated or truncated):
                        if frozen:
                            own = frozen.choose(state, number, legal)
                        if baseline and not policies.explores(name):
                            safe = baseline.choose(state, number, legal)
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
        suggestions: Iterable[Choice | None] = learning.answers() if learning else [None] * len(asked)
        for (record, own, safe), suggested in zip(asked, suggestions, strict=True):
            own = own or suggested
            assert own  # There is a learner, a frozen policy or a past reply.
            record.suggestion, _ = own
            record.action, record.probability = safe or own
            record.from_baseline, record.is_answered = safe is not None, True
        if past:
            return past
        reply = pb.DecideReply()
        for answer in answers:
            decision = reply.decisions.add()
            if type(answer) is Record:
                decision.id, decision.policy_version = answer.id, answer.version
                decision.probability = answer.probability
                action: Any = answer.action  # Whether it is a vector follows from its space, which is quicker to test.
                suggestion: Any = answer.suggestion
                if self._is_continuous:
                    decision.action_vector[:], decision.suggestion_vector[:] = action, suggestion
                else:
                    decision.action, decision.suggestion = action + first, suggestion + first
                if answer.from_baseline:
                    decision.from_baseline = True
            elif isinstance(answer, Refused):
                decision.status, decision.error = answer.status, answer.reason
        return reply

    def reward(self, request: pb.RewardRequest, now: float) -> pb.RewardReply:
        """Count late rewards, and learn from the steps that they complete."""
        self.episodes.expire(now)
        counted = [self.episodes.reward(late.decision, late.reward) for late in request.rewards]
        if self.learning:
            self.learning.answers()
        return pb.RewardReply(counted=counted)

    def check_rewards(self, request: pb.RewardRequest) -> None:
        """Raise `InputError` if any reward is unusable or for no decision, before any of them is counted."""
        for late in request.rewards:
            if not 0 < late.decision <= self.episodes.decisions:
                raise InputError(f"There is no decision {late.decision}.")
            if not abs(late.reward) <= self.episodes.largest:
                raise InputError(
                    f"The reward {late.reward} for decision {late.decision} is not a finite number {WITHIN_LIMIT}."
                )
