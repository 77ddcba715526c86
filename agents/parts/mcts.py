"""Monte-Carlo tree search over histories of actions and observations (Kocsis and Szepesvari, 2006)."""

import math
from typing import NamedTuple, Protocol

import numpy as np

from bellmesh.agents.contract import Legal
from bellmesh.agents.parts.budget import Budget
from bellmesh.agents.state import Scratch, part
from bellmesh.core.errors import InputError
from bellmesh.core.jit.intrinsics import read
from bellmesh.core.options import in_range
from bellmesh.core.streams import Stream

_NONE = 0
_MOST_ENTRIES = 2**26
_CLOCK_EVERY = 16


class World(Protocol):
    """A simulation of the future from the agent's present state or belief: what a `Tree` searches."""

    def restart(self, rng: Stream) -> None:
        """Begin a simulation at the root, drawing whatever is hidden there."""

    def step(self, action: int, rng: Stream) -> tuple[int, float, bool]:
        """Take an action, and return the observation, the reward and whether the simulation has ended."""

    def allows(self, action: int) -> bool:
        """Whether an action is legal in the simulated state."""

    def advice(self, rng: Stream) -> int:
        """Return the rollout policy's action in the simulated state."""

    def rest(self, depth: int) -> float:
        """Estimate the value of the simulated state, where a simulation is cut off after `depth` steps."""


@part
class Tree(NamedTuple):
    """A UCT search tree, built anew for each decision. A node is a history h, and node 0 is the root.

    Each simulation adds at most one node. Within the tree it takes the action with the highest

        Q(h, a) + width * sigma * sqrt(ln(N(h) + 1) / N(h, a))

    where sigma is the standard deviation of this search's returns so far, so `width` does not depend on the rewards'
    units.

    In UCT, Q is the mean of the returns. Here a history is worth V(h) = Q(h, its most tried action), and Q(h, a) is the
    mean of r + discount * V(next history) with each V as it now stands. So exploring a bad action does not count
    against the way there.
    """

    visits: Scratch
    """Shape (nodes, actions): N(h, a)."""
    value: Scratch
    """Shape (nodes, actions): Q(h, a)."""
    child: Scratch
    """Shape (nodes, actions): the first of the nodes that follow an action, or 0 if there is none."""
    sibling: Scratch
    """Shape (nodes,): the next node with the same parent and action, or 0."""
    label: Scratch
    """Shape (nodes,): the observation that leads to each node."""
    total: Scratch
    """Shape (nodes,): N(h)."""
    weighted_value: Scratch
    """Shape (nodes,): (N(h) + 1) * V(h), which is what a node contributes to the sum behind its parent's Q."""
    most_tried: Scratch
    """Shape (nodes,): each node's most tried action."""
    path: Scratch
    """Shape (depth, 2): the node and action of each of this simulation's steps within the tree."""
    rewards: Scratch
    """Shape (depth,): this simulation's rewards."""
    discount: float
    width: float

    @classmethod
    def of(cls, actions: int, simulations: int, depth: int, discount: float, width: float) -> Tree:
        """Build a tree with room for that many simulations, each of at most `depth` steps."""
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

    def search(self, world: World, legal: Legal, depth: int, plays_out: bool, budget: Budget, rng: Stream) -> int:
        """Simulate until the tree is full or the budget is spent, and return the root's most tried legal action.

        With `plays_out`, a simulation goes on beyond the tree by the world's `advice`, to `depth` steps in all.
        """
        self.clear(0)
        nodes, mean, squares = 1, 0.0, 0.0
        for done in range(len(self.total) - 1):
            if done % _CLOCK_EVERY == 1 and not budget.lasts():
                break
            world.restart(rng)
            nodes, sampled_return = self.simulate(
                world,
                legal,
                min(depth, len(self.rewards)),
                plays_out,
                nodes,
                self.width * math.sqrt(squares / max(1, done)),
                rng,
            )
            squares += (sampled_return - mean) ** 2 * done / (done + 1)
            mean += (sampled_return - mean) / (done + 1)
        chosen, most, best = 0, -1.0, -np.inf
        for action in range(len(legal)):
            visits, value = self.visits[0, action], self.value[0, action]
            if legal[action] and (visits > most or (visits == most and value > best)):
                chosen, most, best = action, visits, value
        return chosen

    def simulate(
        self, world: World, legal: Legal, depth: int, plays_out: bool, nodes: int, width: float, rng: Stream
    ) -> tuple[int, float]:
        """Run one simulation and back it up. Return the number of nodes then in use, and its discounted return.

        `width` has already been multiplied by sigma.
        """
        node = inside = steps = 0
        is_inside, ended = True, False
        while steps < depth and not ended and (is_inside or plays_out):
            action = self.select(node, world, legal, width, rng) if is_inside else world.advice(rng)
            observation, self.rewards[steps], ended = world.step(action, rng)
            steps += 1
            if is_inside:
                self.path[inside, 0], self.path[inside, 1] = node, action
                inside += 1
                successor = self.child[node, action]
                while successor != _NONE and self.label[successor] != observation:
                    successor = self.sibling[successor]
                if successor == _NONE and not ended and steps < depth:
                    self.clear(nodes)
                    self.label[nodes], self.sibling[nodes] = observation, self.child[node, action]
                    self.child[node, action], is_inside = nodes, False
                    nodes += 1
                node = successor
        sampled_return = 0.0 if ended else world.rest(steps)
        for step in range(steps - 1, inside - 1, -1):
            sampled_return = self.rewards[step] + self.discount * sampled_return
        backup = sampled_return
        if not is_inside:
            self.weighted_value[nodes - 1] = sampled_return
        for step in range(inside - 1, -1, -1):
            node, action = read(self.path[step], 0), read(self.path[step], 1)
            sampled_return = self.rewards[step] + self.discount * sampled_return
            backup = self.rewards[step] + self.discount * backup
            self.total[node] += 1
            self.visits[node, action] += 1
            self.value[node, action] += (backup - self.value[node, action]) / self.visits[node, action]
            if self.visits[node, action] > self.visits[node, self.most_tried[node]]:
                self.most_tried[node] = action
            backup = (self.total[node] + 1) * self.value[node, self.most_tried[node]] - self.weighted_value[node]
            self.weighted_value[node] += backup
        return nodes, sampled_return

    def select(self, node: int, world: World, legal: Legal, width: float, rng: Stream) -> int:
        """Choose an action at a node.

        The first is the world's advice, except at the root. Then come the untried actions in random order, and then the
        one with the highest upper bound.
        """
        if self.total[node] == 0 and node:
            return world.advice(rng)
        chosen, best, scale = 0, -np.inf, width * math.sqrt(math.log(self.total[node] + 1))
        for action in range(len(legal)):
            if world.allows(action) if node else legal[action]:
                visits = self.visits[node, action]
                bound = self.value[node, action] + scale / math.sqrt(visits) if visits else 1e300 * (1 + rng.uniform())
                if bound > best:
                    chosen, best = action, bound
        return chosen

    def clear(self, node: int) -> None:
        """Reset a node to have no visits and no children."""
        self.total[node], self.weighted_value[node], self.most_tried[node] = 0, 0, 0
        for action in range(self.visits.shape[1]):
            self.visits[node, action], self.value[node, action], self.child[node, action] = 0, 0, _NONE
