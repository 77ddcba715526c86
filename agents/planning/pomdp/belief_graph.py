"""The beliefs that a search has reached, and the successors of a belief."""

from typing import NamedTuple

import numpy as np

from bellmesh.agents.planning.pomdp.dynamics import Dynamics
from bellmesh.core.arrays import Floats, Ints, signed, unsigned
from bellmesh.core.jit.kernels import kernel

NEGLIGIBLE = 1e-13
"""Probabilities this close count as equal. The bounds are widened to allow for that."""
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
"""2**64 over the golden ratio, for multiplicative hashing."""
_ONE = np.uint64(1)


@kernel(forceinline=False)
class BeliefNodes(NamedTuple):
    """A hash set of sparse beliefs, numbered in order of arrival. Equal beliefs are one node.

    Node n has the entries of `state` and `weight` from `first[n]` up to `first[n + 1]`.
    """

    first: Ints
    state: Ints
    weight: Floats
    slots: Ints
    """The hash table, with linear probing. It holds a node plus 1, or 0 if empty."""
    used: Ints
    """Shape (1,). The number of nodes."""
    dense: Floats
    """Shape (S,). Scratch, all zeros between calls."""

    @classmethod
    def of(cls, states: int, nodes: int, entries: int) -> BeliefNodes:
        """An empty set with room for that many `nodes`, and `entries` among them all."""
        return cls(
            first=np.zeros(nodes + 1, np.int64),
            state=np.zeros(entries, np.uint32),
            weight=np.zeros(entries),
            slots=np.zeros(1 << (2 * nodes - 1).bit_length(), np.int32),
            used=np.zeros(1, np.int64),
            dense=np.zeros(states),
        )

    def has_room(self) -> bool:
        """Whether one more belief is sure to fit."""
        return bool(
            self.used[0] + 1 < len(self.first) and self.first[self.used[0]] + len(self.dense) <= len(self.state)
        )

    def find(self, states: Ints, weights: Floats) -> int:
        """The node of a belief, which is normalised first, and added if it is new."""
        node, total, key = self.used[0], weights.sum(), np.uint64(0)
        begin = end = self.first[node]
        for i in range(len(states)):
            if (weights[i] / total) > NEGLIGIBLE:
                self.state[end], self.weight[end] = states[i], weights[i] / total
                self.dense[states[i]] = self.weight[end]
                rounded = np.uint64(signed(self.weight[end] * 2.0**36 + 0.3) + 1)
                key = np.add(
                    key, np.multiply(np.multiply(rounded, np.uint64(states[i]) * np.uint64(2) + _ONE), HASH_MULTIPLIER)
                )
                end += 1
        slot = signed(key >> np.uint64(32)) & (len(self.slots) - 1)
        while self.slots[slot] and not self.matches(self.slots[slot] - 1, end - begin):
            slot = (slot + 1) & (len(self.slots) - 1)
        for entry in range(begin, end):
            self.dense[self.state[entry]] = 0.0
        if not self.slots[slot]:
            self.slots[slot], self.first[node + 1], self.used[0] = node + 1, end, node + 1
        return signed(self.slots[slot] - 1)

    def matches(self, node: int, size: int) -> bool:
        """Whether a node equals the belief in `dense`, which has `size` entries."""
        is_same = self.first[node + 1] - self.first[node] == size
        for entry in range(self.first[node], self.first[node + 1] * is_same):
            is_same &= abs(self.weight[entry] - self.dense[self.state[entry]]) <= NEGLIGIBLE
        return bool(is_same)


@kernel(forceinline=False)
class Successors(NamedTuple):
    """The beliefs that follow one belief b and action a, one for each observation o.

    Observation o has the entries of `state` and `weight` from `first[o]` up to `first[o + 1]`. They are not normalised,
    so they sum to Pr(o | b, a):

        weight(s') = Z(o | a, s') * sum_s P(s' | s, a) b(s)
    """

    dynamics: Dynamics
    first: Ints
    state: Ints
    weight: Floats
    reached: Ints
    dense: Floats

    @classmethod
    def of(cls, dynamics: Dynamics, observations: int) -> Successors:
        entries = int(np.diff(dynamics.first_emission[:: dynamics.states].astype(np.int64)).max())
        return cls(
            dynamics=dynamics,
            first=np.zeros(observations + 2, np.int64),
            state=np.zeros(entries, np.uint32),
            weight=np.zeros(entries),
            reached=np.zeros(dynamics.states + 1, np.uint32),
            dense=np.zeros(dynamics.states),
        )

    def split(self, nodes: BeliefNodes, node: int, action: int) -> int:
        """Fill in the successors of a node and an action. Returns a rough count of the operations."""
        dynamics, count, work = self.dynamics, 0, len(self.first)
        for entry in range(nodes.first[node], nodes.first[node + 1]):
            for move in dynamics.moves(action, nodes.state[entry]):
                after = self.reached[unsigned(count)] = dynamics.next_state[move]
                count += self.dense[after] == 0
                self.dense[after] += max(1e-300, nodes.weight[entry] * dynamics.probability[move])
                work += 1
        self.first[:] = 0
        for after in self.reached[:count]:
            for emission in dynamics.emissions(action, after):
                self.first[dynamics.observation[emission] + 2] += 1
        for observation in range(2, len(self.first)):
            self.first[observation] += self.first[observation - 1]
        for after in self.reached[:count]:
            for emission in dynamics.emissions(action, after):
                at = unsigned(self.first[dynamics.observation[emission] + 1])
                self.state[at], self.weight[at] = after, self.dense[after] * dynamics.likelihood[emission]
                self.first[dynamics.observation[emission] + 1] += 1
            self.dense[after] = 0.0
        return int(work + 3 * self.first[-1])
