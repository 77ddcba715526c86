"""Alpha vectors: a lower bound on a POMDP's values, and a policy."""

from typing import NamedTuple

import numpy as np

from bellmesh.core.arrays import Flags, Floats, Ints
from bellmesh.core.jit.kernels import kernel

_BLOCK = 512


@kernel(fastmath=True, forceinline=False)
class AlphaVectors(NamedTuple):
    """A set of vectors, which gives the lower bound L(b) = max_alpha sum_s alpha(s) b(s).

    Each vector is the value from every state of a conditional plan, or a lower bound on that. The policy takes the
    first action of the plan that is best at the belief.
    """

    table: Floats
    """Shape (S, capacity). The vectors are columns, so that many are scored at once."""
    action: Ints
    """Shape (capacity,). Each plan's first action, or `ANY_ACTION` for one at random."""
    is_used: Flags
    """Shape (capacity,). Whether each vector has been needed since the last pruning."""
    used: Ints
    """Shape (1,). How many columns are filled."""
    scores: Floats

    @classmethod
    def of(cls, columns: Floats, actions: Ints, room: int) -> AlphaVectors:
        """A set with the `columns`, of shape (S, n), and a capacity of at least `room`."""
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
        """The value and index of the best vector from `first` on, or `value` and `chosen` if none beats that."""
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
