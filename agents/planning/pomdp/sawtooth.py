"""The sawtooth upper bound on a POMDP's values (Hauskrecht, 2000)."""

from typing import NamedTuple

import numpy as np

from bellmesh.agents.planning.pomdp.belief_graph import HASH_MULTIPLIER, BeliefNodes
from bellmesh.core.arrays import Floats, Ints, Seeds, read_only, signed, unsigned
from bellmesh.core.jit.kernels import kernel

_ONE = np.uint64(1)


@kernel(forceinline=False)
class Sawtooth(NamedTuple):
    """Upper bounds u_i at some beliefs b_i, the *points*, extended to every belief because v* is convex.

    With c(s) an upper bound at the belief that is sure of s, and drop_i = c . b_i - u_i:

        U(b) = c . b - max_i [drop_i * min_{s: b_i(s) > 0} b(s) / b_i(s)]

    The minimum is the largest share of b_i that b contains. This is looser than the convex hull of the points, but
    needs no linear program.
    """

    informed: Floats
    """Shape (A, S). The vectors of the fast informed bound."""
    corner: Floats
    """Shape (S,). The values c."""
    node: Ints
    """Shape (capacity,), as are `drop` and `support`. The node that holds each point's belief."""
    drop: Floats
    """It is set to 0 once a later point has replaced this one."""
    support: Seeds
    """Each point's states as bits, to rule out quickly the points of which a belief contains no share."""
    used: Ints
    dense: Floats

    @classmethod
    def of(cls, informed: Floats, points: int) -> Sawtooth:
        return cls(
            informed=read_only(informed),
            corner=informed.max(axis=0),
            node=np.zeros(points, np.int64),
            drop=np.zeros(points),
            support=np.zeros(points, np.uint64),
            used=np.zeros(1, np.int64),
            dense=np.zeros(informed.shape[1]),
        )

    def informed_bound(self, states: Ints, weights: Floats) -> float:
        """The fast informed bound at a belief, which uses no points."""
        best = -np.inf
        for vector in self.informed:
            best = max(best, dot(vector, states, weights))
        return best

    def add(self, node: int, states: Ints, weights: Floats, value: float) -> int:
        """Record that the value of a node's belief is at most `value`. Returns the new point's index."""
        point = self.used[0]
        self.node[point], self.drop[point] = node, dot(self.corner, states, weights) - value
        self.support[point], self.used[0] = _signature(states), point + 1
        return signed(point)

    def bound(self, nodes: BeliefNodes, states: Ints, weights: Floats, first: int, value: float) -> tuple[float, int]:
        """The lesser of `value` and U(b) over the points from `first` on, and a rough count of the operations."""
        if first == self.used[0]:
            return value, 1
        plane, total, missing = dot(self.corner, states, weights), weights.sum(), ~_signature(states)
        best, work = max(0.0, plane - value), 4 * len(states) + self.used[0] - first
        for i in range(len(states)):
            self.dense[states[i]] = weights[i]
        for point in range(self.used[0] - 1, first - 1, -1):
            drop = self.drop[unsigned(point)]
            if (drop * total > best) & (self.support[unsigned(point)] & missing == 0):
                node, share, least = unsigned(self.node[unsigned(point)]), total, best / drop
                for entry in range(unsigned(nodes.first[node]), unsigned(nodes.first[node + _ONE])):
                    have, work = self.dense[nodes.state[entry]], work + 4
                    if have <= least * nodes.weight[entry]:
                        break
                    share = min(share, have / nodes.weight[entry])
                else:
                    best = share * drop
        for state in states:
            self.dense[state] = 0.0
        return min(value, plane - best), work


@kernel
def dot(vector: Floats, states: Ints, weights: Floats) -> float:
    """The product of a dense vector and a sparse belief."""
    total = 0.0
    for i in range(len(states)):
        total += vector[states[i]] * weights[i]
    return total


@kernel
def _signature(states: Ints) -> np.uint64:
    """A set of states as 64 bits. States from 64 on are hashed to a bit, which others may share."""
    bits = np.uint64(0)
    for state in states:
        bits |= _ONE << (
            np.uint64(state) if state < 64 else np.multiply(np.uint64(state), HASH_MULTIPLIER) >> np.uint64(58)
        )
    return bits
