"""Exploring by planning a route to the least-visited state."""

from typing import NamedTuple

import numpy as np

from bellmesh.agents.contract import Legal
from bellmesh.agents.parts.counts import ACTION, NONE, SAME_TARGET, STATE, Counts
from bellmesh.agents.parts.queue import Queue
from bellmesh.agents.state import Kept, explores, part

_GOAL, _AGE, _ARRIVED = range(3)
# A route costs a pass over the counts, so it is followed for at least a step for each this many entries.
_ENTRIES_PER_STEP = 256


@explores
@part
class DirectedExploration(NamedTuple):
    """Steers toward the least-visited state that has been reached, along the shortest route in the estimated model.

    The route is planned again once the goal is reached, or after four steps for each state. Built for 0 states, it is
    switched off.
    """

    route: Kept
    """Shape (states,): the action that leads toward the goal, or NONE."""
    cost: Kept
    """Shape (states,): the cost of the route from each state."""
    progress: Kept
    """Shape (3,): the goal, the steps since the route was planned, and whether the goal has been reached."""
    queue: Queue

    @classmethod
    def of(cls, states: int) -> DirectedExploration:
        return cls(np.full(states, NONE, np.int32), np.zeros(states), np.array([NONE, 0, 1]), Queue.of(states))

    def advise(self, counts: Counts, state: int, legal: Legal) -> int:
        """Return the route's action, or NONE if it has no legal one here.

        At the goal, and wherever a legal action is untried, return the least tried action instead.
        """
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
        """Choose the goal, and run Dijkstra's search back from it. An edge costs its expected tries, 1 / P."""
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
