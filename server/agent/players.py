"""What chooses a served action: a learner, or a fixed policy."""

import random
import struct
from typing import Any

import numpy as np

from ...agents.learner import Transition
from ...agents.loop import IllegalAction
from ...agents.policy import ANY_ACTION, Policy
from ...agents.policy_sources import Rule
from ...core.arrays import Flags, Floats, Ints, Seeds
from ...core.errors import InputError
from ...core.intrinsics import is_allowed
from ...core.kernels import kernel
from ...core.streams import Stream, Use, spawn
from ...envs.environment import Description
from .ledger import Legal, Record, Refused

_BEGIN, _ACT, _LEARN = range(3)
_WIDTH = 10
_ROW = struct.Struct(f"{_WIDTH}q").pack


class Learning:
    """Collects a request's work for a learner, and does it in one compiled call."""

    def __init__(self, learner: Any, actions: int, lanes: int, seed: int) -> None:
        self.learner, self.version = learner, 0
        self._actions, self._counters = actions, spawn(seed, Use.LEARNER, lanes)
        self._work = bytearray()
        self._rewards: list[float] = []
        self._masks: dict[Legal, int] = {(): 0}
        self._asked = 0
        self.answers()

    def begin(self, lane: int) -> None:
        self._work += _ROW(_BEGIN, lane, 0, 0, 0, 0, 0, 0, 0, 0)

    def settle(self, record: Record) -> None:
        if not record.given_up:
            assert record.outcome and record.reward is not None
            (state, legal, terminated, truncated), masks = record.outcome, self._masks
            mask = masks.setdefault(record.legal, len(masks)) if record.legal else 0
            next_mask = masks.setdefault(legal, len(masks)) if legal else 0
            imposed = record.action != record.suggestion
            self._work += _ROW(
                _LEARN,
                record.episode.lane,
                record.state,
                mask,
                record.action,
                state,
                next_mask,
                terminated,
                truncated,
                imposed,
            )
            self._rewards.append(record.reward)
            self.version += 1

    def ask(self, record: Record) -> None:
        mask = self._masks.setdefault(record.legal, len(self._masks)) if record.legal else 0
        self._work += _ROW(_ACT, record.episode.lane, record.state, mask, 0, 0, 0, 0, 0, 0)
        self._asked += 1

    def answers(self) -> list[tuple[int, float]]:
        """An action and its probability for each `ask` since the last call."""
        masks = np.zeros((len(self._masks), self._actions), bool)
        for legal, row in self._masks.items():
            masks[row, list(legal) or slice(None)] = True
        work, rewards = np.frombuffer(self._work, np.int64).reshape(-1, _WIDTH), np.array(self._rewards, float)
        actions, chances = np.empty(self._asked, np.int64), np.empty(self._asked)
        self._work, self._rewards, self._masks, self._asked = bytearray(), [], {(): 0}, 0
        self.learner = self.learner.grown(len(rewards))
        _serve(self.learner, self._counters, work, masks, rewards, actions, chances)
        return list(zip(actions.tolist(), chances.tolist(), strict=True))


@kernel
def _serve(
    learner: Any, counters: Seeds, work: Ints, masks: Flags, rewards: Floats, actions: Ints, chances: Floats
) -> None:
    learned = asked = 0
    for row in work:
        lane, state, legal = row[1], row[2], masks[row[3]]
        if row[0] == _BEGIN:
            learner.begin(lane)
        elif row[0] == _ACT:
            actions[asked], chances[asked] = learner.act(lane, state, legal, Stream(counters, lane))
            if not is_allowed(actions[asked], legal):
                raise IllegalAction("The learner chose an action that is not legal.")
            asked += 1
        else:
            step = Transition(
                state, legal, row[4], rewards[learned], row[5], masks[row[6]], row[7] > 0, row[8] > 0, row[9] > 0
            )
            learner.learn(lane, step, Stream(counters, lane))
            learned += 1


class Fixed:
    """A table or a rule. It is asked before a step is accepted, so that its failure changes nothing."""

    def __init__(self, policy: Policy | Rule, description: Description, seed: int) -> None:
        self._policy, self._description, self._random = policy, description, random.Random(seed)

    def choose(self, state: int, number: int, legal: Legal) -> tuple[int, float]:
        policy = self._policy
        try:
            chances = policy.ask(state, number) if isinstance(policy, Rule) else policy.chances(state, number)
        except InputError as error:
            raise Refused("INTERNAL", str(error)) from None
        if free := chances.pop(ANY_ACTION, 0.0):
            for action in (choices := legal or range(self._description.actions.size)):  # type: ignore[union-attr]
                chances[action] = chances.get(action, 0.0) + free / len(choices)
        chances = {action: chance for action, chance in chances.items() if chance}
        if not chances or (legal and not chances.keys() <= set(legal)):
            raise Refused("FAILED_PRECONDITION", "The fixed policy has no legal action for this observation.")
        action = self._random.choices(list(chances), list(chances.values()))[0]
        return action, chances[action]
