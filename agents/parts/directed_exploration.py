"""Exploring by planning a route to the least-visited state."""

from typing import Any, NamedTuple

import numpy as np

from bellmesh.agents.parts.counts import ACTION, NONE, SAME_TARGET, STATE, Counts
from bellmesh.agents.parts.queue import Queue
from bellmesh.agents.state import Kept, explores, part

_GOAL, _AGE, _ARRIVED = range(3)
# A route costs a pass over the counts, so it is followed for at least a step for each this many entries.
_ENTRIES_PER_STEP = 256


@explores
@part
class DirectedExploration(NamedTuple):
    """With no states, it is switched off."""

    route: Kept
    cost: Kept
    progress: Kept
    queue: Queue

    @classmethod
    def of(cls, states: int) -> "DirectedExploration":
        return cls(np.full(states, NONE, np.int32), np.zeros(states), np.array([NONE, 0, 1]), Queue.of(states))

    def advise(self, counts: Counts, state: int, legal: Any) -> int:
        """The next action on the route, or at its end the least tried; NONE if there is no known way."""
        if len(self.route) == 0:
            return NONE
        progress = self.progress
        progress[_AGE] += 1
        is_due = progress[_ARRIVED] or progress[_AGE] > 4 * len(self.route)
        if is_due and progress[_AGE] * _ENTRIES_PER_STEP > counts.used[0] + counts.visits.size:
            self.plan(counts)
        least = NONE
        for action in range(len(legal)):
            if legal[action] and (least == NONE or counts.visits[state, action] < counts.visits[state, least]):
                least = action
        progress[_ARRIVED] |= state == progress[_GOAL]
        if state == progress[_GOAL] or counts.visits[state, least] == 0:
            return least
        return int(self.route[state]) if self.route[state] != NONE and legal[self.route[state]] else NONE

    def plan(self, counts: Counts) -> None:
        """Dijkstra's search back from the goal, where an edge costs the tries that it is expected to take."""
        goal, fewest = 0, np.inf
        for state in range(len(self.route)):
            self.route[state], self.cost[state] = NONE, np.inf
            if counts.of_target[state] != NONE and counts.visits[state].sum() < fewest:
                goal, fewest = state, counts.visits[state].sum()
        self.progress[_GOAL], self.progress[_AGE], self.progress[_ARRIVED] = goal, 0, fewest == np.inf
        self.cost[goal] = 0
        self.queue.push(goal, 0.0)
        while not self.queue.is_empty():
            state = self.queue.pop()
            edge = counts.of_target[state]
            while edge != NONE:
                source, action = counts.edges[edge, STATE], counts.edges[edge, ACTION]
                cost = self.cost[state] + counts.visits[source, action] / counts.times[edge]
                if cost < self.cost[source]:
                    self.cost[source], self.route[source] = cost, action
                    self.queue.push(source, -cost)
                edge = counts.edges[edge, SAME_TARGET]
