"""Monte-Carlo tree search over histories of actions and observations (Kocsis and Szepesvari, 2006)."""

import math
from typing import Any, NamedTuple

import numpy as np

from bellmesh.agents.state import Scratch, part
from bellmesh.core.errors import InputError
from bellmesh.core.jit.intrinsics import read
from bellmesh.core.options import in_range
from bellmesh.core.streams import Stream

_NONE = 0
_MOST_ENTRIES = 2**26
_CLOCK_EVERY = 16


@part
class Tree(NamedTuple):
    """Each simulation adds one node. Node 0 is the root.

    A history is worth its most tried action, not the mean of all that were tried, so exploring a bad action does not
    count against the way there.

    A *world* has `restart(rng)`; `step(action, rng)`, which gives an observation, a reward and whether that ends it;
    `allows(action)`; `advice(rng)`, an action for beyond the tree; and `rest(depth)`, the value of stopping there.
    """

    visits: Scratch
    value: Scratch
    child: Scratch
    sibling: Scratch
    label: Scratch
    total: Scratch
    worth: Scratch
    """Each node's value, times the simulations that have reached it."""
    favourite: Scratch
    path: Scratch
    rewards: Scratch
    discount: float
    width: float

    @classmethod
    def of(cls, actions: int, simulations: int, depth: int, discount: float, width: float) -> "Tree":
        in_range("simulations", simulations, 1)
        in_range("depth", depth, 1, 10**6)
        in_range("width", width, 0)
        if (simulations + 1) * actions > _MOST_ENTRIES:
            raise InputError(f"Simulations times actions is past the limit of {_MOST_ENTRIES:,}.")
        nodes = simulations + 1
        by_action = np.zeros((nodes, actions)), np.zeros((nodes, actions)), np.zeros((nodes, actions), np.int32)
        by_node = (
            np.zeros(nodes, np.int32),
            np.zeros(nodes, np.int64),
            np.zeros(nodes),
            np.zeros(nodes),
            np.zeros(nodes, np.int32),
        )
        return cls(*by_action, *by_node, np.zeros((depth, 2), np.int32), np.zeros(depth), float(discount), float(width))

    def search(self, world: Any, legal: Any, depth: int, plays_out: bool, budget: Any, rng: Stream) -> int:
        """The root's most tried action. It explores in proportion to the spread of the returns that it has seen."""
        self.clear(0)
        nodes, mean, scatter = 1, 0.0, 0.0
        for done in range(len(self.total) - 1):
            if done % _CLOCK_EVERY == 1 and not budget.lasts():
                break
            world.restart(rng)
            nodes, worth = self.simulate(
                world,
                legal,
                min(depth, len(self.rewards)),
                plays_out,
                nodes,
                self.width * math.sqrt(scatter / max(1, done)),
                rng,
            )
            scatter += (worth - mean) ** 2 * done / (done + 1)
            mean += (worth - mean) / (done + 1)
        chosen, most, best = 0, -1.0, -np.inf
        for action in range(len(legal)):
            visits, value = self.visits[0, action], self.value[0, action]
            if legal[action] and (visits > most or (visits == most and value > best)):
                chosen, most, best = action, visits, value
        return chosen

    def simulate(
        self, world: Any, legal: Any, depth: int, plays_out: bool, nodes: int, width: float, rng: Stream
    ) -> tuple[int, float]:
        node = inside = steps = 0
        is_inside, ended = True, False
        while steps < depth and not ended and (is_inside or plays_out):
            action = self.select(node, world, legal, width, rng) if is_inside else world.advice(rng)
            observation, self.rewards[steps], ended = world.step(action, rng)
            steps += 1
            if is_inside:
                self.path[inside, 0], self.path[inside, 1] = node, action
                inside += 1
                below = self.child[node, action]
                while below != _NONE and self.label[below] != observation:
                    below = self.sibling[below]
                if below == _NONE and not ended and steps < depth:
                    self.clear(nodes)
                    self.label[nodes], self.sibling[nodes] = observation, self.child[node, action]
                    self.child[node, action], is_inside = nodes, False
                    nodes += 1
                node = below
        worth = 0.0 if ended else world.rest(steps)
        for step in range(steps - 1, inside - 1, -1):
            worth = self.rewards[step] + self.discount * worth
        gain = worth
        if not is_inside:
            self.worth[nodes - 1] = worth
        for step in range(inside - 1, -1, -1):
            node, action = read(self.path[step], 0), read(self.path[step], 1)
            worth, gain = self.rewards[step] + self.discount * worth, self.rewards[step] + self.discount * gain
            self.total[node] += 1
            self.visits[node, action] += 1
            self.value[node, action] += (gain - self.value[node, action]) / self.visits[node, action]
            if self.visits[node, action] > self.visits[node, self.favourite[node]]:
                self.favourite[node] = action
            gain = (self.total[node] + 1) * self.value[node, self.favourite[node]] - self.worth[node]
            self.worth[node] += gain
        return nodes, worth

    def select(self, node: int, world: Any, legal: Any, width: float, rng: Stream) -> int:
        """The world's advice first, then each untried action, then the highest upper bound."""
        if self.total[node] == 0 and node:
            return world.advice(rng)  # type: ignore[no-any-return]
        chosen, best, reach = 0, -np.inf, width * math.sqrt(math.log(self.total[node] + 1))
        for action in range(len(legal)):
            if world.allows(action) if node else legal[action]:
                visits = self.visits[node, action]
                bound = self.value[node, action] + reach / math.sqrt(visits) if visits else 1e300 * (1 + rng.uniform())
                if bound > best:
                    chosen, best = action, bound
        return chosen

    def clear(self, node: int) -> None:
        self.total[node], self.worth[node], self.favourite[node] = 0, 0, 0
        for action in range(self.visits.shape[1]):
            self.visits[node, action], self.value[node, action], self.child[node, action] = 0, 0, _NONE
