"""The beliefs that a search has reached, and the upper bound that their values give."""

from typing import NamedTuple

import numpy as np

from bellmesh.agents.planning.pomdp.dynamics import Dynamics
from bellmesh.core.arrays import Floats, Ints, Seeds, read_only, signed, unsigned
from bellmesh.core.jit.kernels import kernel

NEGLIGIBLE = 1e-13
"""Probabilities this close count as equal. The bounds are widened to allow for that."""
_SCATTER = np.uint64(0x9E3779B97F4A7C15)
_ONE = np.uint64(1)


@kernel(forceinline=False)
class Nodes(NamedTuple):
    """Belief `n` has the entries from `first[n]` to `first[n + 1]`. Equal beliefs are one node."""

    first: Ints
    state: Ints
    weight: Floats
    slots: Ints
    used: Ints
    dense: Floats

    @classmethod
    def of(cls, states: int, nodes: int, entries: int) -> "Nodes":
        listed = np.zeros(nodes + 1, np.int64), np.zeros(entries, np.uint32), np.zeros(entries)
        return cls(
            *listed, np.zeros(1 << (2 * nodes - 1).bit_length(), np.int32), np.zeros(1, np.int64), np.zeros(states)
        )

    def has_room(self) -> bool:
        return bool(
            self.used[0] + 1 < len(self.first) and self.first[self.used[0]] + len(self.dense) <= len(self.state)
        )

    def find(self, states: Ints, weights: Floats) -> int:
        """The node of a belief that need not sum to 1. It is added if it is new."""
        node, total, key = self.used[0], weights.sum(), np.uint64(0)
        begin = end = self.first[node]
        for i in range(len(states)):
            if (weights[i] / total) > NEGLIGIBLE:
                self.state[end], self.weight[end] = states[i], weights[i] / total
                self.dense[states[i]] = self.weight[end]
                rounded = np.uint64(signed(self.weight[end] * 2.0**36 + 0.3) + 1)
                key = np.add(
                    key, np.multiply(np.multiply(rounded, np.uint64(states[i]) * np.uint64(2) + _ONE), _SCATTER)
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
        is_same = self.first[node + 1] - self.first[node] == size
        for entry in range(self.first[node], self.first[node + 1] * is_same):
            is_same &= abs(self.weight[entry] - self.dense[self.state[entry]]) <= NEGLIGIBLE
        return bool(is_same)


@kernel(forceinline=False)
class Successors(NamedTuple):
    """What follows a belief and an action. Observation `o` has the entries from `first[o]` to `first[o + 1]`.

    Each belief is left weighted by the probability of its observation.
    """

    dynamics: Dynamics
    first: Ints
    state: Ints
    weight: Floats
    reached: Ints
    dense: Floats

    @classmethod
    def of(cls, dynamics: Dynamics, observations: int) -> "Successors":
        entries = int(np.diff(dynamics.first_signal[:: dynamics.states].astype(np.int64)).max())
        listed = np.zeros(observations + 2, np.int64), np.zeros(entries, np.uint32), np.zeros(entries)
        return cls(dynamics, *listed, np.zeros(dynamics.states + 1, np.uint32), np.zeros(dynamics.states))

    def split(self, nodes: Nodes, node: int, action: int) -> int:
        """Returns the work done."""
        dynamics, count, work = self.dynamics, 0, len(self.first)
        for entry in range(nodes.first[node], nodes.first[node + 1]):
            for move in dynamics.moves(action, nodes.state[entry]):
                after = self.reached[unsigned(count)] = dynamics.next_state[move]
                count += self.dense[after] == 0
                self.dense[after] += max(1e-300, nodes.weight[entry] * dynamics.probability[move])
                work += 1
        self.first[:] = 0
        for after in self.reached[:count]:
            for signal in dynamics.signals(action, after):
                self.first[dynamics.observation[signal] + 2] += 1
        for observation in range(2, len(self.first)):
            self.first[observation] += self.first[observation - 1]
        for after in self.reached[:count]:
            for signal in dynamics.signals(action, after):
                at = unsigned(self.first[dynamics.observation[signal] + 1])
                self.state[at], self.weight[at] = after, self.dense[after] * dynamics.chance[signal]
                self.first[dynamics.observation[signal] + 1] += 1
            self.dense[after] = 0.0
        return int(work + 3 * self.first[-1])


@kernel(forceinline=False)
class Sawtooth(NamedTuple):
    """Values are convex, so a belief that contains a share of a node gains that share of the node's drop.

    The drop is measured from the plane through the values of the sure beliefs (Hauskrecht, 2000).
    """

    informed: Floats
    corner: Floats
    node: Ints
    drop: Floats
    """0 once a later point has replaced this one."""
    support: Seeds
    used: Ints
    dense: Floats

    @classmethod
    def of(cls, informed: Floats, points: int) -> "Sawtooth":
        listed = np.zeros(points, np.int64), np.zeros(points), np.zeros(points, np.uint64)
        return cls(
            read_only(informed), informed.max(axis=0), *listed, np.zeros(1, np.int64), np.zeros(informed.shape[1])
        )

    def loose(self, states: Ints, weights: Floats) -> float:
        best = -np.inf
        for vector in self.informed:
            best = max(best, dot(vector, states, weights))
        return best

    def add(self, node: int, states: Ints, weights: Floats, value: float) -> int:
        point = self.used[0]
        self.node[point], self.drop[point] = node, dot(self.corner, states, weights) - value
        self.support[point], self.used[0] = _signature(states), point + 1
        return signed(point)

    def bound(self, nodes: Nodes, states: Ints, weights: Floats, first: int, value: float) -> tuple[float, int]:
        """The bound from the points from `first` on, if it is below `value`. Also returns the work done."""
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
    total = 0.0
    for i in range(len(states)):
        total += vector[states[i]] * weights[i]
    return total


@kernel
def _signature(states: Ints) -> np.uint64:
    """A bit for each state, with large spaces folded."""
    bits = np.uint64(0)
    for state in states:
        bits |= _ONE << (np.uint64(state) if state < 64 else np.multiply(np.uint64(state), _SCATTER) >> np.uint64(58))
    return bits
