"""Point-based search for bounds on a POMDP's value, in the family of HSVI (Smith and Simmons, 2005) and SARSOP.

A node keeps, for each action and observation, an *edge* with the bounds on what follows. Each edge remembers how
many vectors and points it has been checked against, so a visit looks only at those that are new.
"""

from typing import NamedTuple

import numpy as np

from bellmesh.agents.planning.pomdp.alpha_vectors import Alphas
from bellmesh.agents.planning.pomdp.belief_graph import Nodes, Sawtooth, Successors, dot
from bellmesh.agents.planning.pomdp.dynamics import Dynamics
from bellmesh.core.arrays import Array, Floats, Ints, Seeds, signed
from bellmesh.core.jit.intrinsics import now
from bellmesh.core.jit.kernels import kernel
from bellmesh.core.streams import Stream
from bellmesh.envs.models.pomdp import POMDP

BOUNDS = np.dtype(
    [(name, np.float64) for name in ("lower", "upper", "chance")]
    + [(name, np.int32) for name in ("alpha", "alphas_seen", "points_seen", "tag")],
    align=True,
)
"""`tag` is an edge's observation, or a node's latest point plus 1."""
WORK, EDGES, EXPANDED, BACKUPS, FULL = range(5)
_DEEPEST = 20_000
# A trial aims to leave this share of the gap at the start.
_AIM = 0.7
_LOWEST = -1e300


@kernel(forceinline=False)
class PointBasedSearch(NamedTuple):
    nodes: Nodes
    alphas: Alphas
    sawtooth: Sawtooth
    after: Successors
    rewards: Floats
    own: Array
    edges: Array
    first_edge: Ints
    """By node and action, with one more column."""
    paid: Floats
    hope: Floats
    """The upper bound on each node's actions."""
    path: Ints
    chosen: Ints
    ahead: Floats
    tally: Ints
    counters: Seeds
    discount: float
    least_gain: float

    @classmethod
    def of(
        cls, pomdp: POMDP, alphas: Alphas, informed: Floats, discount: float, least_gain: float, memory: float
    ) -> "PointBasedSearch":
        """Its arrays are as long as `memory` allows. The system supplies their pages only as they are used."""
        (actions, states), observations = informed.shape, pomdp.observations.size
        count = int(min(2**20, memory / 4 / (100 + 24 * actions)))
        nodes = Nodes.of(states, count, int(memory / 4 / 12) + 2 * states)
        after = Successors.of(Dynamics.of(pomdp), observations)
        bounds = (
            np.zeros(count, BOUNDS),
            np.zeros(int(memory / 2 / BOUNDS.itemsize) + 2 * actions * observations, BOUNDS),
        )
        by_action = np.zeros((count, actions + 1), np.int64), np.zeros((count, actions)), np.zeros((count, actions))
        room = np.zeros(_DEEPEST, np.int64), np.zeros(observations, np.int64), np.zeros(states), np.zeros(5, np.int64)
        parts = nodes, alphas, Sawtooth.of(informed, 2 * count), after, pomdp.rewards, *bounds, *by_action, *room
        search = cls._make((*parts, np.zeros(1, np.uint64), float(discount), float(least_gain)))
        start = np.flatnonzero(pomdp.mdp.start)
        _begin(search, start.astype(np.uint32), pomdp.mdp.start[start])
        return search

    def has_room(self) -> bool:
        """For one more node."""
        has_edges = self.tally[EDGES] + len(self.rewards) * len(self.chosen) <= len(self.edges)
        self.tally[FULL] |= not (has_edges and self.nodes.has_room())
        return not self.tally[FULL]

    def can_store(self) -> bool:
        return bool(self.alphas.used[0] < len(self.alphas.action) and self.sawtooth.used[0] < len(self.sawtooth.node))

    def reach(self, states: Ints, weights: Floats) -> int:
        """The node of a belief, with its edges."""
        node, after = self.nodes.find(states, weights), self.after
        if node < self.tally[EXPANDED]:
            return node
        begin, end = self.nodes.first[node], self.nodes.first[node + 1]
        own_states, own_weights = self.nodes.state[begin:end], self.nodes.weight[begin:end]
        self.own[node]["lower"], self.own[node]["upper"] = _LOWEST, self.sawtooth.loose(own_states, own_weights)
        for action in range(len(self.rewards)):
            self.tally[WORK] += after.split(self.nodes, node, action) * (1 + len(self.rewards) // 3)
            self.first_edge[node, action] = self.tally[EDGES]
            self.hope[node, action] = self.paid[node, action] = dot(self.rewards[action], own_states, own_weights)
            for observation in range(len(self.chosen)):
                begin, end = after.first[observation], after.first[observation + 1]
                if end > begin:
                    edge = self.edges[self.tally[EDGES]]
                    edge["tag"], edge["chance"], edge["lower"] = observation, after.weight[begin:end].sum(), _LOWEST
                    edge["upper"] = self.sawtooth.loose(after.state[begin:end], after.weight[begin:end])
                    self.hope[node, action] += self.discount * edge["upper"]
                    self.tally[EDGES] += 1
        self.first_edge[node, -1], self.tally[EXPANDED] = self.tally[EDGES], node + 1
        return node

    def follow(self, observation: int) -> int:
        """The node after the last `refresh`."""
        begin, end = self.after.first[observation], self.after.first[observation + 1]
        return self.reach(self.after.state[begin:end], self.after.weight[begin:end])

    def tighten(self, bounds: Array, at: int, states: Ints, weights: Floats, lower: bool, upper: bool) -> None:
        one = bounds[at]
        if lower:
            self.tally[WORK] += len(states) * (4 + (self.alphas.used[0] - one["alphas_seen"]) // 6)
            one["lower"], one["alpha"] = self.alphas.best(
                states, weights, signed(one["alphas_seen"]), one["lower"], signed(one["alpha"])
            )
            one["alphas_seen"] = self.alphas.used[0]
        if upper:
            one["upper"], work = self.sawtooth.bound(
                self.nodes, states, weights, signed(one["points_seen"]), one["upper"]
            )
            one["points_seen"] = self.sawtooth.used[0]
            self.tally[WORK] += work

    def review(self, node: int, upper: bool) -> None:
        """Bring a node's own bounds up to date."""
        begin, end = self.nodes.first[node], self.nodes.first[node + 1]
        self.tighten(self.own, node, self.nodes.state[begin:end], self.nodes.weight[begin:end], True, upper)

    def refresh(self, node: int, action: int, lower: bool, upper: bool) -> float:
        """Bring an action's edges up to date, and return the lower bound on its value."""
        after, below, above = self.after, 0.0, 0.0
        self.tally[WORK] += 50 + after.split(self.nodes, node, action)
        for at in range(self.first_edge[node, action], self.first_edge[node, action + 1]):
            begin, end = after.first[self.edges[at]["tag"]], after.first[self.edges[at]["tag"] + 1]
            self.tighten(self.edges, at, after.state[begin:end], after.weight[begin:end], lower, upper)
            below, above = below + self.edges[at]["lower"], above + self.edges[at]["upper"]
        self.hope[node, action] = self.paid[node, action] + self.discount * above
        return float(self.paid[node, action] + self.discount * below)

    def most_hopeful(self, node: int) -> int:
        """Old upper bounds still hold, so only an action that is in the lead needs refreshing."""
        action, before = signed(self.hope[node].argmax()), -1
        while action != before:
            self.refresh(node, action, False, True)
            action, before = signed(self.hope[node].argmax()), action
        return action

    def back_up(self, node: int, upper: bool) -> None:
        own, sawtooth = self.own[node], self.sawtooth
        self.review(node, upper)
        self.tally[BACKUPS] += 1
        if upper and self.hope[node, self.most_hopeful(node)] < own["upper"] - self.least_gain:
            begin, end = self.nodes.first[node], self.nodes.first[node + 1]
            if own["tag"]:
                sawtooth.drop[own["tag"] - 1] = 0.0
            own["upper"] = self.hope[node, self.hope[node].argmax()]
            own["tag"] = 1 + sawtooth.add(node, self.nodes.state[begin:end], self.nodes.weight[begin:end], own["upper"])
        best, chosen = own["lower"] + self.least_gain, -1
        for action in range(len(self.rewards)):
            if self.hope[node, action] > best:
                value = self.refresh(node, action, True, False)
                if value > best:
                    best, chosen = value, action
        if chosen >= 0:
            self.add_alpha(node, chosen)

    def add_alpha(self, node: int, action: int) -> None:
        """The plan that takes `action` and then follows each edge's best vector."""
        alphas, dynamics, new = self.alphas, self.after.dynamics, self.alphas.used[0]
        self.chosen[:] = self.own[node]["alpha"]
        for at in range(self.first_edge[node, action], self.first_edge[node, action + 1]):
            self.chosen[self.edges[at]["tag"]] = self.edges[at]["alpha"]
            alphas.is_used[self.edges[at]["alpha"]] = True
        for state in range(len(self.ahead)):
            total = 0.0
            for signal in dynamics.signals(action, state):
                total += dynamics.chance[signal] * alphas.table[state, self.chosen[dynamics.observation[signal]]]
            self.ahead[state] = total
        for state in range(len(self.ahead)):
            total = 0.0
            for move in dynamics.moves(action, state):
                total += dynamics.probability[move] * self.ahead[dynamics.next_state[move]]
            alphas.table[state, new] = self.rewards[action, state] + self.discount * total
        alphas.action[new], alphas.used[0] = action, new + 1
        self.tally[WORK] += 10 * len(self.ahead) + (len(dynamics.chance) + len(dynamics.probability)) // len(
            self.rewards
        )

    def descend(self, tolerance: float, deadline: float) -> int:
        """Follow the most hopeful action, and the observation with the most gap to spare. Returns the depth."""
        node, depth = 0, 0
        allowed = max(0.99 * tolerance, _AIM * (self.own[0]["upper"] - self.own[0]["lower"]))
        while depth < min(len(self.path), 100 + self.tally[BACKUPS] // 4) and now() < deadline:
            self.path[depth], depth, action = node, depth + 1, self.most_hopeful(node)
            self.refresh(node, action, True, False)
            going_on = 0.0
            for at in range(self.first_edge[node, action], self.first_edge[node, action + 1]):
                going_on += self.edges[at]["chance"]
            allowed /= max(1e-300, self.discount * going_on)
            widest, observation = 0.0, -1
            for at in range(self.first_edge[node, action], self.first_edge[node, action + 1]):
                edge = self.edges[at]
                if edge["upper"] - edge["lower"] - edge["chance"] * allowed > widest:
                    widest, observation = edge["upper"] - edge["lower"] - edge["chance"] * allowed, edge["tag"]
            if observation < 0 or not self.has_room():
                break
            node = self.follow(observation)
        return depth

    def wander(self, deadline: float) -> int:
        """Play an episode, mixing the best plan so far with the true state's best (Shani and others, 2007)."""
        rng, dynamics, node, depth = Stream(self.counters, 0), self.after.dynamics, 0, 0
        state = self.nodes.state[_pick(self.nodes.weight, 0, self.nodes.first[1], rng)]
        length, knowing = rng.uniform() * 2 / max(0.02, 1 - self.discount), rng.uniform() ** 2
        while now() < deadline:
            self.path[depth], depth, coin = node, depth + 1, rng.uniform()
            self.review(node, False)
            action = self.alphas.action[self.own[node]["alpha"]]
            if coin > 0.9 or action < 0:
                action = rng.below(len(self.rewards))
            elif coin < knowing:
                action = self.sawtooth.informed[:, state].argmax()
            row = action * dynamics.states + state
            move = _pick(dynamics.probability, dynamics.first_move[row], dynamics.first_move[row + 1], rng)
            if depth > length or move < 0 or not self.has_room():
                break
            state = dynamics.next_state[move]
            row = action * dynamics.states + state
            signal = _pick(dynamics.chance, dynamics.first_signal[row], dynamics.first_signal[row + 1], rng)
            self.after.split(self.nodes, node, action)
            observation = signed(dynamics.observation[max(0, signal)])
            if self.after.first[observation + 1] == self.after.first[observation]:
                break
            node = self.follow(observation)
        return depth


@kernel
def _pick(weights: Floats, begin: int, end: int, rng: Stream) -> int:
    """An entry by its probability, or -1 with what is left over."""
    left = rng.uniform() * (1 - 1e-9)
    for entry in range(signed(begin), signed(end)):
        left -= weights[entry]
        if left < 0:
            return entry
    return -1


@kernel
def _begin(search: PointBasedSearch, states: Ints, weights: Floats) -> None:
    search.reach(states, weights)


@kernel
def work_on(search: PointBasedSearch, upper: bool, work: int, tolerance: float, deadline: float) -> None:
    """Run trials, for both bounds or only the lower, until about `work` is done or the arrays need tidying."""
    goal, start = search.tally[WORK] + work, search.own[0]
    search.review(0, upper)
    while (
        search.tally[WORK] < goal
        and start["upper"] - start["lower"] > tolerance
        and now() < deadline
        and search.can_store()
    ):
        for depth in range((search.descend(tolerance, deadline) if upper else search.wander(deadline)) - 1, -1, -1):
            if search.can_store() and now() < deadline:
                search.back_up(search.path[depth], upper)
        search.review(0, upper)


@kernel
def mark_best(search: PointBasedSearch) -> None:
    """Mark each vector that is the best at some node."""
    for node in range(search.tally[EXPANDED]):
        search.review(node, False)
        search.alphas.is_used[search.own[node]["alpha"]] = True


@kernel
def lower_corners(search: PointBasedSearch) -> None:
    """Once the search has lowered the values of sure beliefs by a good part of the gap, measure from those."""
    nodes, sawtooth, fall = search.nodes, search.sawtooth, 0.0
    for is_setting in (False, True):
        for node in range(search.tally[EXPANDED]):
            if nodes.first[node + 1] - nodes.first[node] == 1:
                state = nodes.state[nodes.first[node]]
                fall = max(fall, sawtooth.corner[state] - search.own[node]["upper"])
                sawtooth.corner[state] = min(
                    sawtooth.corner[state], search.own[node]["upper"] if is_setting else np.inf
                )
        if fall < (search.own[0]["upper"] - search.own[0]["lower"]) / 4:
            return
    for point in range(sawtooth.used[0]):
        node = sawtooth.node[point]
        begin, end = nodes.first[node], nodes.first[node + 1]
        if sawtooth.drop[point] > 0:
            plane = dot(sawtooth.corner, nodes.state[begin:end], nodes.weight[begin:end])
            sawtooth.drop[point] = max(0.0, plane - search.own[node]["upper"])
    for edge in search.edges[: search.tally[EDGES]]:
        edge["points_seen"] = 0


def without_unused(search: PointBasedSearch, most: int, spare: int) -> PointBasedSearch:
    """Drop the vectors that nothing has needed since the last call, and the points that were replaced."""
    mark_best(search)
    alphas, sawtooth = search.alphas, search.sawtooth
    keep, live = alphas.is_used[: alphas.used[0]], sawtooth.drop[: sawtooth.used[0]] > 0
    kept_before, live_before = (np.append(0, np.cumsum(flags)) for flags in (keep, live))
    own = search.own[: search.tally[EXPANDED]]
    own["tag"] = np.where(np.append(False, live)[own["tag"]], live_before[own["tag"]], 0)
    for bounds in (own, search.edges[: search.tally[EDGES]]):
        _renumber(bounds, keep, kept_before, live_before)
    for array in (sawtooth.node, sawtooth.drop, sawtooth.support):
        array[: live_before[-1]] = array[: len(live)][live]
    sawtooth.used[0], kept = live_before[-1], np.flatnonzero(keep)
    room = max(
        len(kept), min(most, 2 * len(kept) + max(64, spare, min(len(own) // 4, 2000), 20_000 // len(alphas.table)))
    )
    return search._replace(alphas=Alphas.of(alphas.table[:, kept], alphas.action[kept], room))


@kernel
def _renumber(bounds: Array, keep: Array, kept_before: Ints, live_before: Ints) -> None:
    for one in bounds:
        if keep[one["alpha"]]:
            one["alpha"], one["alphas_seen"] = kept_before[one["alpha"]], kept_before[one["alphas_seen"]]
        else:
            one["alpha"], one["alphas_seen"], one["lower"] = 0, 0, _LOWEST
        one["points_seen"] = live_before[one["points_seen"]]
