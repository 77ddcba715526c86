"""A POMDP's policy as alpha vectors."""

from typing import Any, NamedTuple

import numpy as np

from bellmesh.agents.parts.exploration import any_legal
from bellmesh.agents.planning.action_table import ANY_ACTION
from bellmesh.agents.state import Scratch, part
from bellmesh.core.arrays import Arrays, Floats, read_only, signed, unsigned
from bellmesh.core.errors import InputError
from bellmesh.core.streams import Stream


@part
class Vectors(NamedTuple):
    """Takes the action of the best vector. With a horizon, a vector has a stretch of states for each step."""

    table: Scratch
    action: Scratch
    scores: Scratch

    @classmethod
    def of(cls, arrays: Arrays, pomdp: Any) -> "Vectors":
        vectors, actions = arrays["vectors"], arrays["actions"].astype(np.int64)
        if (
            vectors.ndim != 2
            or actions.shape != vectors.shape[:1]
            or not vectors.size
            or vectors.shape[1] % pomdp.mdp.states.size
        ):
            raise InputError(
                f"The policy's vectors are not for the {pomdp.mdp.states.size:,} states of {pomdp.mdp.name}."
            )
        return cls(read_only(np.ascontiguousarray(vectors.T, float)), read_only(actions), np.zeros(len(actions)))

    def choose(self, belief: Floats, step: int, legal: Any, rng: Stream) -> tuple[int, float]:
        first = min(step, len(self.table) // len(belief) - 1) * len(belief)
        self.scores[:] = 0.0
        for state in range(len(belief)):
            if belief[state] > 0:
                weight, row = belief[state], self.table[unsigned(first + state)]
                for k in range(len(row)):
                    self.scores[k] += weight * row[k]
        action = signed(self.action[self.scores.argmax()])
        return any_legal(legal, rng) if action == ANY_ACTION else (action, 1.0)
