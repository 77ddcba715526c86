"""Alpha vectors: a lower bound on a POMDP's values, and a policy."""

from typing import Any, NamedTuple

import numpy as np

from ...core.arrays import Arrays, Flags, Floats, Ints, read_only, signed, unsigned
from ...core.errors import InputError
from ...core.kernels import kernel
from ...core.streams import Stream
from ..parts.exploration import any_legal
from ..policy import ANY_ACTION
from ..state import Scratch, part

_BLOCK = 512


@kernel(fastmath=True, forceinline=False)
class Alphas(NamedTuple):
    """Each vector is the value of a plan from every state. They are columns, so that many are scored at once."""

    table: Floats
    action: Ints
    is_used: Flags
    used: Ints
    scores: Floats

    @classmethod
    def of(cls, columns: Floats, actions: Ints, room: int) -> "Alphas":
        room |= 8  # Rows a power of two apart would share cache lines.
        table, more = np.zeros((len(columns), room)), (0, room - len(actions))
        table[:, : len(actions)] = columns
        return cls(
            table,
            np.pad(actions.astype(np.int64), more),
            np.zeros(room, bool),
            np.array([len(actions)]),
            np.zeros(_BLOCK),
        )

    def best(self, states: Ints, weights: Floats, first: int, value: float, chosen: int) -> tuple[float, int]:
        """The best of the vectors from `first` on, if it beats `value`."""
        for begin in range(first, self.used[0], _BLOCK):
            size = min(_BLOCK, self.used[0] - begin)
            scores = self.scores[:size]
            scores[:] = 0.0
            for i in range(len(states)):
                weight, row = weights[i], self.table[states[i], begin : begin + size]
                for k in range(size):
                    scores[k] += weight * row[k]
            for k in range(size):
                if scores[k] > value:
                    value, chosen = scores[k], begin + k
        return value, chosen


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
