"""Alpha vectors: a lower bound on a POMDP's values, and a policy."""

from typing import NamedTuple

import numpy as np

from bellmesh.core.arrays import Flags, Floats, Ints
from bellmesh.core.jit.kernels import kernel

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
