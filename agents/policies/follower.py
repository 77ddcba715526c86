"""ActorOptions on a fixed policy."""

from typing import Any, NamedTuple

import numpy as np

from bellmesh.agents.parts.exploration import any_legal
from bellmesh.agents.planning.action_table import ANY_ACTION, ActionTable
from bellmesh.agents.state import Scratch, part
from bellmesh.core.arrays import read_only, signed
from bellmesh.core.errors import InputError
from bellmesh.core.streams import Stream


class PolicyGap(InputError):
    """The policy has no legal action for the state in `Follower.stuck`."""


@part
class Follower(NamedTuple):
    first: Scratch
    action: Scratch
    probability: Scratch
    stuck: Scratch
    states: int
    steps: int

    @classmethod
    def of(cls, policy: ActionTable) -> "Follower":
        arrays = policy.first.astype(np.int64), policy.action.astype(np.int64), policy.probability
        first, action, probability = map(read_only, arrays)
        return cls(first, action, probability, np.zeros(1, np.int64), policy.states, policy.steps)

    def choose(self, state: int, step: int, legal: Any, rng: Stream) -> tuple[int, float]:
        row = min(step, self.steps - 1) * self.states + state
        entry, end = self.first[row], self.first[row + 1]
        if end - entry > 1:
            left = rng.uniform() - self.probability[entry]
            while left >= 0 and entry < end - 1:
                entry += 1
                left -= self.probability[entry]
        if entry == end or not (self.action[entry] == ANY_ACTION or legal[self.action[entry]]):
            self.stuck[0] = state
            raise PolicyGap
        if self.action[entry] == ANY_ACTION:
            action, chance = any_legal(legal, rng)
            return action, chance * self.probability[entry]
        return signed(self.action[entry]), self.probability[entry]
