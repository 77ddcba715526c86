"""Point-based search for bounds on a POMDP's value, in the family of HSVI (Smith and Simmons, 2005) and SARSOP.

It keeps L(b) <= v*(b) <= U(b) at every belief, with L from alpha vectors and U from a sawtooth. A *trial* walks down
from the start belief, and then backs up each belief on its path, last first. With b_ao the belief after the action a
and the observation o, a backup applies this to V = U, which adds a point, and to V = L, which adds a vector:

    V(b) <- max_a [r(b, a) + discount * sum_o Pr(o | b, a) V(b_ao)]

It departs from HSVI in these ways:

- Equal beliefs are one node, so they form a graph and not a tree.
- A node keeps, for each action and observation, an *edge* with the bounds on what follows. Each edge remembers how many
  vectors and points it has been checked against, so a visit looks only at those that are new.
- A trial aims at a share of the present gap, and not at the final tolerance. Its depth is limited, and the limit grows
  with the backups done.
- A second kind of trial samples an episode, and works on L alone.
- Vectors are pruned when no node or backup has needed them, and not by dominance.
"""

from typing import NamedTuple

import numpy as np

from bellmesh.agents.planning.pomdp.alpha_vectors import AlphaVectors
from bellmesh.agents.planning.pomdp.belief_graph import BeliefNodes, Successors
from bellmesh.agents.planning.pomdp.dynamics import Dynamics
from bellmesh.agents.planning.pomdp.sawtooth import Sawtooth, dot
from bellmesh.core.arrays import Array, Floats, Ints, Seeds, signed
from bellmesh.core.jit.intrinsics import now
from bellmesh.core.jit.kernels import kernel
from bellmesh.core.streams import Stream
from bellmesh.envs.models.pomdp import POMDP

BOUNDS = np.dtype(
    [(name, np.float64) for name in ("lower", "upper", "probability")]
    + [(name, np.int32) for name in ("alpha", "alphas_seen", "points_seen", "tag")],
    align=True,
)
"""The record of a node or an edge.

`lower` and `upper` bound its value, and for an edge are multiplied by its `probability`, Pr(o | b, a). `alpha` is the
vector that gives `lower`. `tag` is an edge's observation, or a node's latest point plus 1.
"""
WORK, EDGES, EXPANDED, BACKUPS, FULL = range(5)
"""Places in `tally`: operations done, edges, nodes with edges, backups, and whether the graph's arrays are full."""
_DEEPEST = 20_000
# A trial aims to shrink the gap at the start belief to this share of what it is.
_AIM = 0.7
_LOWEST = -1e300


@kernel(forceinline=False)
class PointBasedSearch(NamedTuple):
    """The belief graph and both bounds. Node 0 is the start belief."""

    nodes: BeliefNodes
    alphas: AlphaVectors
    sawtooth: Sawtooth
    after: Successors
    """The successors of the node and action that were last split."""
    rewards: Floats
    """Shape (A, S)."""
    node_bounds: Array
    """A `BOUNDS` record for each node, as `edges` has for each edge."""
    edges: Array
    first_edge: Ints
    """Shape (nodes, A + 1). A node's action a has the edges from column a up to column a + 1."""
    expected_reward: Floats
    """Shape (nodes, A). r(b, a)."""
    q_upper: Floats
    """Shape (nodes, A). An upper bound on Q*(b, a)."""
    path: Ints
    """The nodes of the current trial."""
    chosen: Ints
    ahead: Floats
    """Scratch for `add_alpha`, of shape (S,), as is `chosen`, of shape (O,)."""
    tally: Ints
    counters: Seeds
    """The state of the random stream for sampled trials. It always starts at 0."""
    discount: float
    least_gain: float
    """A backup stores a vector or a point only if it improves its bound by more than this."""

    @classmethod
    def of(
        cls, pomdp: POMDP, alphas: AlphaVectors, informed: Floats, discount: float, least_gain: float, memory: float
    ) -> PointBasedSearch:
        """A search that has only the start belief. `informed`, of shape (A, S), is the first upper bound.

        Its arrays are as long as `memory` bytes allow. The system supplies their pages only as they are used.
        """
        (actions, states), observations = informed.shape, pomdp.observations.size
        count = int(min(2**20, memory / 4 / (100 + 24 * actions)))
        search = cls(
            nodes=BeliefNodes.of(states, count, int(memory / 4 / 12) + 2 * states),
            alphas=alphas,
            sawtooth=Sawtooth.of(informed, 2 * count),
            after=Successors.of(Dynamics.of(pomdp), observations),
            rewards=pomdp.rewards,
            node_bounds=np.zeros(count, BOUNDS),
            edges=np.zeros(int(memory / 2 / BOUNDS.itemsize) + 2 * actions * observations, BOUNDS),
            first_edge=np.zeros((count, actions + 1), np.int64),
            expected_reward=np.zeros((count, actions)),
            q_upper=np.zeros((count, actions)),
            path=np.zeros(_DEEPEST, np.int64),
            chosen=np.zeros(observations, np.int64),
            ahead=np.zeros(states),
            tally=np.zeros(5, np.int64),
            counters=np.zeros(1, np.uint64),
            discount=float(discount),
            least_gain=float(least_gain),
        )
        start = np.flatnonzero(pomdp.mdp.start)
        _begin(search, start.astype(np.uint32), pomdp.mdp.start[start])
        return search

    def has_room(self) -> bool:
        """Whether one more node and its edges fit. Once they do not, the graph is marked as full."""
        has_edges = self.tally[EDGES] + len(self.rewards) * len(self.chosen) <= len(self.edges)
        self.tally[FULL] |= not (has_edges and self.nodes.has_room())
        return not self.tally[FULL]

    def can_store(self) -> bool:
        """Whether one more vector and one more point fit."""
        return bool(self.alphas.used[0] < len(self.alphas.action) and self.sawtooth.used[0] < len(self.sawtooth.node))

    def reach(self, states: Ints, weights: Floats) -> int:
        """The node of a belief. A new one gets its edges, with the fast informed bound as their upper bound."""
        node, after = self.nodes.find(states, weights), self.after
        if node < self.tally[EXPANDED]:
            return node
        begin, end = self.nodes.first[node], self.nodes.first[node + 1]
        own_states, own_weights = self.nodes.state[begin:end], self.nodes.weight[begin:end]
        self.node_bounds[node]["lower"] = _LOWEST
        self.node_bounds[node]["upper"] = self.sawtooth.informed_bound(own_states, own_weights)
        for action in range(len(self.rewards)):
            self.tally[WORK] += after.split(self.nodes, node, action) * (1 + len(self.rewards) // 3)
            self.first_edge[node, action] = self.tally[EDGES]
            self.q_upper[node, action] = self.expected_reward[node, action] = dot(
                self.rewards[action], own_states, own_weights
            )
            for observation in range(len(self.chosen)):
                begin, end = after.first[observation], after.first[observation + 1]
                if end > begin:
                    edge = self.edges[self.tally[EDGES]]
                    edge["tag"], edge["probability"], edge["lower"] = (
                        observation,
                        after.weight[begin:end].sum(),
                        _LOWEST,
                    )
                    edge["upper"] = self.sawtooth.informed_bound(after.state[begin:end], after.weight[begin:end])
                    self.q_upper[node, action] += self.discount * edge["upper"]
                    self.tally[EDGES] += 1
        self.first_edge[node, -1], self.tally[EXPANDED] = self.tally[EDGES], node + 1
        return node

    def follow(self, observation: int) -> int:
        """The node that an observation leads to, from the node and action that were last split."""
        begin, end = self.after.first[observation], self.after.first[observation + 1]
        return self.reach(self.after.state[begin:end], self.after.weight[begin:end])

    def tighten(self, bounds: Array, at: int, states: Ints, weights: Floats, lower: bool, upper: bool) -> None:
        """Check the record `bounds[at]` against new vectors if `lower`, and against new points if `upper`."""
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

    def refresh_node(self, node: int, upper: bool) -> None:
        """Bring a node's lower bound up to date, and its upper bound too if `upper`."""
        begin, end = self.nodes.first[node], self.nodes.first[node + 1]
        self.tighten(self.node_bounds, node, self.nodes.state[begin:end], self.nodes.weight[begin:end], True, upper)

    def refresh_edges(self, node: int, action: int, lower: bool, upper: bool) -> float:
        """Bring an action's edges and `q_upper` up to date, and return the lower bound on Q*(b, a)."""
        after, below, above = self.after, 0.0, 0.0
        self.tally[WORK] += 50 + after.split(self.nodes, node, action)
        for at in range(self.first_edge[node, action], self.first_edge[node, action + 1]):
            begin, end = after.first[self.edges[at]["tag"]], after.first[self.edges[at]["tag"] + 1]
            self.tighten(self.edges, at, after.state[begin:end], after.weight[begin:end], lower, upper)
            below, above = below + self.edges[at]["lower"], above + self.edges[at]["upper"]
        self.q_upper[node, action] = self.expected_reward[node, action] + self.discount * above
        return float(self.expected_reward[node, action] + self.discount * below)

    def optimistic_action(self, node: int) -> int:
        """The action with the greatest upper bound. Old bounds still hold, so only a leader needs refreshing."""
        action, before = signed(self.q_upper[node].argmax()), -1
        while action != before:
            self.refresh_edges(node, action, False, True)
            action, before = signed(self.q_upper[node].argmax()), action
        return action

    def back_up(self, node: int, upper: bool) -> None:
        """Back up L at a node, and U too if `upper`. An action whose upper bound cannot beat L is skipped."""
        own, sawtooth = self.node_bounds[node], self.sawtooth
        self.refresh_node(node, upper)
        self.tally[BACKUPS] += 1
        if upper and self.q_upper[node, self.optimistic_action(node)] < own["upper"] - self.least_gain:
            begin, end = self.nodes.first[node], self.nodes.first[node + 1]
            if own["tag"]:
                sawtooth.drop[own["tag"] - 1] = 0.0
            own["upper"] = self.q_upper[node, self.q_upper[node].argmax()]
            own["tag"] = 1 + sawtooth.add(node, self.nodes.state[begin:end], self.nodes.weight[begin:end], own["upper"])
        best, chosen = own["lower"] + self.least_gain, -1
        for action in range(len(self.rewards)):
            if self.q_upper[node, action] > best:
                value = self.refresh_edges(node, action, True, False)
                if value > best:
                    best, chosen = value, action
        if chosen >= 0:
            self.add_alpha(node, chosen)

    def add_alpha(self, node: int, action: int) -> None:
        """Add the vector of the plan that takes `action` and, on seeing o, follows that edge's best vector alpha_o:

            alpha(s) = r(s, a) + discount * sum_s' P(s' | s, a) sum_o Z(o | a, s') alpha_o(s')

        An observation that is impossible from this node is given the node's own best vector.
        """
        alphas, dynamics, new = self.alphas, self.after.dynamics, self.alphas.used[0]
        self.chosen[:] = self.node_bounds[node]["alpha"]
        for at in range(self.first_edge[node, action], self.first_edge[node, action + 1]):
            self.chosen[self.edges[at]["tag"]] = self.edges[at]["alpha"]
            alphas.is_used[self.edges[at]["alpha"]] = True
        for state in range(len(self.ahead)):
            total = 0.0
            for emission in dynamics.emissions(action, state):
                total += (
                    dynamics.likelihood[emission] * alphas.table[state, self.chosen[dynamics.observation[emission]]]
                )
            self.ahead[state] = total
        for state in range(len(self.ahead)):
            total = 0.0
            for move in dynamics.moves(action, state):
                total += dynamics.probability[move] * self.ahead[dynamics.next_state[move]]
            alphas.table[state, new] = self.rewards[action, state] + self.discount * total
        alphas.action[new], alphas.used[0] = action, new + 1
        self.tally[WORK] += 10 * len(self.ahead) + (len(dynamics.likelihood) + len(dynamics.probability)) // len(
            self.rewards
        )

    def heuristic_trial(self, tolerance: float, deadline: float) -> int:
        """Fill `path` by HSVI's rule, and return its length.

        It takes the optimistic action, then the observation with the greatest Pr(o | b, a) * (U(b_ao) - L(b_ao) -
        allowed), and stops when none is positive. At each step the allowed gap is divided by the discount and by the
        probability that the episode goes on.
        """
        node, depth = 0, 0
        allowed = max(0.99 * tolerance, _AIM * (self.node_bounds[0]["upper"] - self.node_bounds[0]["lower"]))
        while depth < min(len(self.path), 100 + self.tally[BACKUPS] // 4) and now() < deadline:
            self.path[depth], depth, action = node, depth + 1, self.optimistic_action(node)
            self.refresh_edges(node, action, True, False)
            going_on = 0.0
            for at in range(self.first_edge[node, action], self.first_edge[node, action + 1]):
                going_on += self.edges[at]["probability"]
            allowed /= max(1e-300, self.discount * going_on)
            widest, observation = 0.0, -1
            for at in range(self.first_edge[node, action], self.first_edge[node, action + 1]):
                edge = self.edges[at]
                if edge["upper"] - edge["lower"] - edge["probability"] * allowed > widest:
                    widest, observation = edge["upper"] - edge["lower"] - edge["probability"] * allowed, edge["tag"]
            if observation < 0 or not self.has_room():
                break
            node = self.follow(observation)
        return depth

    def sampled_trial(self, deadline: float) -> int:
        """Fill `path` by simulating an episode of random length, and return its length.

        Forward search value iteration (Shani and others, 2007) takes the best action for the true state. This does so,
        by the fast informed bound, on a share of its steps that is drawn for each trial. On a tenth it acts at random,
        and on the rest it follows the best vector.
        """
        rng, dynamics, node, depth = Stream(self.counters, 0), self.after.dynamics, 0, 0
        state = self.nodes.state[_pick(self.nodes.weight, 0, self.nodes.first[1], rng)]
        length, informed_share = rng.uniform() * 2 / max(0.02, 1 - self.discount), rng.uniform() ** 2
        while now() < deadline:
            self.path[depth], depth, coin = node, depth + 1, rng.uniform()
            self.refresh_node(node, False)
            action = self.alphas.action[self.node_bounds[node]["alpha"]]
            if coin > 0.9 or action < 0:
                action = rng.below(len(self.rewards))
            elif coin < informed_share:
                action = self.sawtooth.informed[:, state].argmax()
            row = action * dynamics.states + state
            move = _pick(dynamics.probability, dynamics.first_move[row], dynamics.first_move[row + 1], rng)
            if depth > length or move < 0 or not self.has_room():
                break
            state = dynamics.next_state[move]
            row = action * dynamics.states + state
            emission = _pick(dynamics.likelihood, dynamics.first_emission[row], dynamics.first_emission[row + 1], rng)
            self.after.split(self.nodes, node, action)
            observation = signed(dynamics.observation[max(0, emission)])
            if self.after.first[observation + 1] == self.after.first[observation]:
                break
            node = self.follow(observation)
        return depth


@kernel
def _pick(weights: Floats, begin: int, end: int, rng: Stream) -> int:
    """Draw an index from `begin` up to `end` with the probabilities `weights`, or -1 with what they leave over."""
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
def run_trials(search: PointBasedSearch, upper: bool, work: int, tolerance: float, deadline: float) -> None:
    """Run heuristic trials on both bounds if `upper`, and otherwise sampled trials on the lower.

    It stops after about `work` operations, when the gap at the start is within `tolerance`, at the `deadline`, or when
    the vectors or points need pruning.
    """
    goal, start = search.tally[WORK] + work, search.node_bounds[0]
    search.refresh_node(0, upper)
    while (
        search.tally[WORK] < goal
        and start["upper"] - start["lower"] > tolerance
        and now() < deadline
        and search.can_store()
    ):
        for depth in range(
            (search.heuristic_trial(tolerance, deadline) if upper else search.sampled_trial(deadline)) - 1, -1, -1
        ):
            if search.can_store() and now() < deadline:
                search.back_up(search.path[depth], upper)
        search.refresh_node(0, upper)


@kernel
def mark_best(search: PointBasedSearch) -> None:
    """Mark each vector that is the best at some node."""
    for node in range(search.tally[EXPANDED]):
        search.refresh_node(node, False)
        search.alphas.is_used[search.node_bounds[node]["alpha"]] = True


@kernel
def tighten_corners(search: PointBasedSearch) -> None:
    """Lower the sawtooth's corners to the bounds found at sure beliefs, and measure the points' drops anew.

    Every edge must then look at every point again, so it waits until a corner can fall by a quarter of the start's gap.
    """
    nodes, sawtooth, fall = search.nodes, search.sawtooth, 0.0
    for is_setting in (False, True):
        for node in range(search.tally[EXPANDED]):
            if nodes.first[node + 1] - nodes.first[node] == 1:
                state = nodes.state[nodes.first[node]]
                fall = max(fall, sawtooth.corner[state] - search.node_bounds[node]["upper"])
                sawtooth.corner[state] = min(
                    sawtooth.corner[state], search.node_bounds[node]["upper"] if is_setting else np.inf
                )
        if fall < (search.node_bounds[0]["upper"] - search.node_bounds[0]["lower"]) / 4:
            return
    for point in range(sawtooth.used[0]):
        node = sawtooth.node[point]
        begin, end = nodes.first[node], nodes.first[node + 1]
        if sawtooth.drop[point] > 0:
            plane = dot(sawtooth.corner, nodes.state[begin:end], nodes.weight[begin:end])
            sawtooth.drop[point] = max(0.0, plane - search.node_bounds[node]["upper"])
    for edge in search.edges[: search.tally[EDGES]]:
        edge["points_seen"] = 0


def pruned(search: PointBasedSearch, most: int, spare: int) -> PointBasedSearch:
    """The search without the vectors that nothing has needed since the last call, or the points that were replaced.

    It makes room for at least `spare` more vectors, up to about `most` in all. The old search must not be used again.
    """
    mark_best(search)
    alphas, sawtooth = search.alphas, search.sawtooth
    keep, live = alphas.is_used[: alphas.used[0]], sawtooth.drop[: sawtooth.used[0]] > 0
    kept_before, live_before = (np.append(0, np.cumsum(flags)) for flags in (keep, live))
    own = search.node_bounds[: search.tally[EXPANDED]]
    own["tag"] = np.where(np.append(False, live)[own["tag"]], live_before[own["tag"]], 0)
    for bounds in (own, search.edges[: search.tally[EDGES]]):
        _renumber(bounds, keep, kept_before, live_before)
    for array in (sawtooth.node, sawtooth.drop, sawtooth.support):
        array[: live_before[-1]] = array[: len(live)][live]
    sawtooth.used[0], kept = live_before[-1], np.flatnonzero(keep)
    room = max(
        len(kept), min(most, 2 * len(kept) + max(64, spare, min(len(own) // 4, 2000), 20_000 // len(alphas.table)))
    )
    return search._replace(alphas=AlphaVectors.of(alphas.table[:, kept], alphas.action[kept], room))


@kernel
def _renumber(bounds: Array, keep: Array, kept_before: Ints, live_before: Ints) -> None:
    """Point each record at its vector's new index. One whose vector was dropped forgets its lower bound."""
    for one in bounds:
        if keep[one["alpha"]]:
            one["alpha"], one["alphas_seen"] = kept_before[one["alpha"]], kept_before[one["alphas_seen"]]
        else:
            one["alpha"], one["alphas_seen"], one["lower"] = 0, 0, _LOWEST
        one["points_seen"] = live_before[one["points_seen"]]
