"""A priority queue of states."""

from typing import NamedTuple

import numpy as np

from bellmesh.agents.state import Derived, part
from bellmesh.core.arrays import signed

_ABSENT = -1


@part
class Queue(NamedTuple):
    """A binary heap that holds each state at most once, highest priority first."""

    heap: Derived
    """Shape (states,): the queued states, in heap order."""
    position: Derived
    """Shape (states,): each state's place in `heap`, or -1."""
    priority: Derived
    """Shape (states,): the priority at each place in `heap`."""
    length: Derived
    """Shape (1,): the number of queued states."""

    @classmethod
    def of(cls, states: int) -> Queue:
        """Build an empty queue for that many states."""
        return cls(
            np.zeros(states, np.int32), np.full(states, _ABSENT, np.int32), np.zeros(states), np.zeros(1, np.int64)
        )

    def is_empty(self) -> bool:
        return bool(self.length[0] == 0)

    def push(self, state: int, priority: float) -> None:
        """Add a state or, if it is queued with a lower priority, raise that."""
        at = signed(self.position[state])
        if at == _ABSENT:
            at = self.length[0]
            self.length[0] += 1
        elif priority <= self.priority[at]:
            return
        while at > 0 and self.priority[(at - 1) >> 1] < priority:
            parent = (at - 1) >> 1
            self.put(at, self.heap[parent], self.priority[parent])
            at = parent
        self.put(at, state, priority)

    def pop(self) -> int:
        """Remove and return the state with the highest priority. The queue must not be empty."""
        top = signed(self.heap[0])
        self.length[0] -= 1
        length = self.length[0]
        state, priority, at = self.heap[length], self.priority[length], 0
        while 2 * at + 1 < length:
            child = 2 * at + 1
            child += child + 1 < length and self.priority[child + 1] > self.priority[child]
            if self.priority[child] <= priority:
                break
            self.put(at, self.heap[child], self.priority[child])
            at = child
        self.put(at, state, priority)
        self.position[top] = _ABSENT
        return top

    def put(self, at: int, state: int, priority: float) -> None:
        """Store a state at a place in the heap."""
        self.heap[at], self.priority[at], self.position[state] = state, priority, at
