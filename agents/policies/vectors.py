"""A POMDP's policy as alpha vectors."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bellmesh.agents.contract import ANY_ACTION, Chooser, Legal, StoredPolicy
from bellmesh.agents.parts.selection import any_legal
from bellmesh.agents.policies.base import BasePolicy
from bellmesh.agents.policies.table import checked_actions
from bellmesh.agents.state import Scratch, part
from bellmesh.core.arrays import Floats, Ints, read_only, signed, unsigned
from bellmesh.core.errors import InputError
from bellmesh.core.spaces import Finite, Space, require_indexed
from bellmesh.core.spaces.naming import places
from bellmesh.core.streams import Stream


@part
class BestVector(NamedTuple):
    """Takes the action of the best vector. With a horizon, a vector has a stretch of states for each step."""

    table: Scratch
    """The vectors, as columns."""
    action: Scratch
    scores: Scratch

    def choose(self, belief: Floats, step: int, legal: Legal, rng: Stream) -> tuple[int, float]:
        first = min(step, len(self.table) // len(belief) - 1) * len(belief)
        self.scores[:] = 0.0
        for state in range(len(belief)):
            if belief[state] > 0:
                weight, row = belief[state], self.table[unsigned(first + state)]
                for k in range(len(row)):
                    self.scores[k] += weight * row[k]
        action = signed(self.action[self.scores.argmax()])
        return any_legal(legal, rng) if action == ANY_ACTION else (action, 1.0)


@dataclass(eq=False, repr=False)
class VectorPolicy(BasePolicy):
    """A policy over beliefs b: it takes the action of the vector alpha with the highest alpha . b."""

    actions: Finite
    vectors: Floats
    """By vector and hidden state. With a horizon, a vector has a stretch of states for each step."""
    chosen: Ints
    """The action of each vector."""

    @classmethod
    def restore(cls, stored: StoredPolicy, observations: Space, actions: Space) -> VectorPolicy:
        vectors, chosen = stored.arrays["vectors"], checked_actions(stored.arrays["actions"], actions)
        states = observations.dimensions
        if vectors.ndim != 2 or chosen.shape != vectors.shape[:1] or not vectors.size or vectors.shape[1] % states:
            raise InputError(f"The policy's vectors are not for {states:,} hidden states.")
        return cls(observations, require_indexed(actions, "A POMDP's policy"), vectors, chosen)

    @property
    def definition(self) -> object:
        return self.vectors, self.chosen

    def chooser(self) -> Chooser:
        table = read_only(np.ascontiguousarray(self.vectors.T, float))
        return BestVector(table, read_only(self.chosen.astype(np.int64)), np.zeros(len(self.chosen)))

    def reordered(self, own: Finite, states: Finite, actions: Finite) -> VectorPolicy:
        """The same policy, whose hidden states are `own`, for a model that lists them and its actions otherwise."""
        place, action = places(own, states, "hidden state"), places(self.actions, actions, "action")
        if len(place) != states.size:
            raise InputError(f"It is for {len(place):,} hidden states, not {states.size:,}.")
        by_step = self.vectors.reshape(len(self.vectors), -1, len(place))[:, :, np.argsort(place)]
        chosen = np.append(action, ANY_ACTION)[self.chosen]
        return VectorPolicy(self.observations, actions, by_step.reshape(self.vectors.shape), chosen)

    def stored(self) -> StoredPolicy:
        return StoredPolicy({"kind": "vectors"}, {"vectors": self.vectors, "actions": self.chosen})
