"""Following a table of actions' probabilities in compiled code."""

from typing import NamedTuple

import numpy as np

from bellmesh.agents.contract import ANY_ACTION, ActionTable, Legal, Policy
from bellmesh.agents.parts.selection import any_legal
from bellmesh.agents.parts.state_index import Key, StateIndex
from bellmesh.agents.state import Scratch, part
from bellmesh.core.arrays import Array, read_only, signed
from bellmesh.core.errors import InputError
from bellmesh.core.spaces import Encoded, Space
from bellmesh.core.streams import Stream


class PolicyGap(InputError):
    """The policy has no legal action for the state in `Follower.stuck`."""


@part
class Follower(NamedTuple):
    """A `Chooser` that draws from the rows of an `ActionTable`, whose fields it has."""

    first: Scratch
    action: Scratch
    probability: Scratch
    stuck: Scratch
    """The state in which it last raised `PolicyGap`."""
    states: int
    steps: int

    @classmethod
    def of(cls, policy: ActionTable | Policy) -> Follower:
        """From a table, or from a policy that has one, such as `Task.policy` on a small discrete problem."""
        if not isinstance(policy, ActionTable):
            if (table := policy.as_table(None)) is None:
                raise InputError("This policy is not a table of states. Act with task.followed() instead.")
            policy = table
        arrays = policy.first.astype(np.int64), policy.action.astype(np.int64), policy.probability
        first, action, probability = map(read_only, arrays)
        return cls(first, action, probability, np.zeros(1, np.int64), policy.states, policy.steps)

    def choose(self, state: int, step: int, legal: Legal, rng: Stream) -> tuple[int, float]:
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


@part
class ListedFollower(NamedTuple):
    """Follows a table that has rows for only some states of a large space. Row 0 is for all the others."""

    key: Key
    keys: Scratch
    slots: Scratch
    follower: Follower

    @classmethod
    def of(cls, listed: Array, observations: Space, table: ActionTable) -> ListedFollower:
        """State i + 1 of `table` is the encoded observation `listed[i]`."""
        index = StateIndex.of(observations, len(listed), workers=1)
        index.add_all(listed)
        return cls(index.key, index.keys, index.slots, Follower.of(table))

    def choose(self, state: Encoded, step: int, legal: Legal, rng: Stream) -> tuple[int, float]:
        return self.follower.choose(signed(self.slots[self.key.slot(state, self.keys, self.slots)]), step, legal, rng)
