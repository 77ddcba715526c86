"""Reachability and end components: what depends only on which transitions are possible.

A set of pairs, such as `usable`, is a mask of shape (K,). A `label` has shape (S,).
"""

from typing import NamedTuple

import numpy as np

from bellmesh.agents.planning.problem import Problem
from bellmesh.core.arrays import Flags, Ints, signed
from bellmesh.core.jit.kernels import kernel


@kernel
class Graph(NamedTuple):
    """A problem with an index of each state's predecessors."""

    problem: Problem
    owner: Ints
    """Shape (K,). The state of each pair."""
    first_incoming: Ints
    incoming: Ints
    """The pairs of other states that can lead to each state, starting at `first_incoming[state]`."""
    moves: Flags
    """Shape (K,). Whether each pair can leave its state."""

    @classmethod
    def of(cls, problem: Problem) -> Graph:
        first = np.zeros(problem.size + 2, np.int32)
        graph = cls(
            problem,
            problem.owner,
            first,
            np.empty(len(problem.next_state), np.int32),
            np.zeros(len(problem.reward), bool),
        )
        _index_incoming(graph)
        return graph

    def leading_to(self, state: int) -> range:
        """The positions in `incoming` of the pairs that can lead to `state`."""
        return range(self.first_incoming[state], self.first_incoming[state + 1])

    def distances(self, targets: Ints, usable: Flags) -> Ints:
        """The fewest steps in which `usable` pairs can reach a target from each state, or -1."""
        distance, queue = np.full((2, self.problem.size), -1, np.int32)
        distance[targets], queue[: len(targets)] = 0, targets
        _breadth_first_back(self, usable, distance, queue, len(targets))
        return distance

    def policy_toward(self, targets: Ints, usable: Flags) -> Ints:
        """For each state, a usable pair that can get nearer the targets; -1 if it is one or cannot reach one."""
        choice = np.full(self.problem.size, -1, np.int32)
        _choose_toward(self.problem, usable, self.distances(targets, usable), choice)
        return choice

    def end_components(self, usable: Flags) -> tuple[Ints, Flags]:
        """The maximal end components: sets of states that `usable` pairs connect strongly and need never leave.

        Returns a label for each state (-1 if it is in none) and the pairs that stay inside.
        """
        inside = self.without_dead_ends(usable)
        if not inside.any():
            return np.full(self.problem.size, -1), inside
        while True:
            label = self.strong_components(inside)
            staying = inside & ~self.crossing(label)
            if (staying == inside).all():
                return np.where(np.bincount(self.owner[inside], minlength=len(label)) > 0, label, -1), inside
            inside = self.without_dead_ends(staying)

    def without_dead_ends(self, usable: Flags) -> Flags:
        """Drop from `usable` some of the pairs that are in no end component, which is quicker than finding all.

        A pair is dropped if it can lead to another state that no remaining pair leaves.
        """
        return self._pruned(usable, np.zeros(self.problem.size, bool))

    def almost_surely_ending(self) -> Flags:
        """The pairs after which some policy reaches an end with probability 1."""
        ends = self.problem.ends
        is_end = np.diff(self.problem.first_pair) == 0
        usable = np.ones(len(self.owner), bool)
        while (lost := usable & (self.distances(ends, usable) < 0)[self.owner]).any():
            usable = self._pruned(usable & ~lost, is_end)
        return usable

    def strong_components(self, usable: Flags) -> Ints:
        """A label for each state's strongly connected component, in the graph of the `usable` pairs."""
        from scipy import sparse
        from scipy.sparse.csgraph import connected_components

        pairs = np.flatnonzero(usable)
        kept = self.problem.subset(pairs, self.owner[pairs])
        first = kept.first_outcome[kept.first_pair].astype(np.int32)
        edges = sparse.csr_array((kept.probability.copy(), kept.next_state.astype(np.int32), first), (kept.size,) * 2)
        edges.sum_duplicates()  # SciPy's search does not end on a graph that repeats an edge.
        return np.asarray(connected_components(edges, connection="strong")[1])

    def crossing(self, label: Ints) -> Flags:
        """The pairs that can lead to a state with another label."""
        first = self.problem.first_outcome
        differs = label[self.problem.next_state] != np.repeat(label[self.owner], np.diff(first))
        return np.logical_or.reduceat(differs, first[:-1].astype(np.int64))

    def closed_classes(self, usable: Flags) -> Ints:
        """A label for each state of a strong component that no usable pair leaves, and -1 for the others."""
        label = self.strong_components(usable)
        return np.where(np.isin(label, label[self.owner[usable & self.crossing(label)]]), -1, label)

    def chosen(self, choice: Ints) -> Flags:
        """The mask of the pairs that a policy takes."""
        usable = np.zeros(len(self.owner), bool)
        usable[choice[choice >= 0]] = True
        return usable

    def _pruned(self, usable: Flags, spared: Flags) -> Flags:
        """Repeatedly drop the pairs that can lead to a state, not `spared`, that no usable pair leaves."""
        usable = usable.copy()
        exits = np.bincount(self.owner[usable & self.moves], minlength=len(spared))
        stuck = np.flatnonzero((exits == 0) & ~spared)
        _prune(self, usable, exits, np.resize(stuck, len(spared)), len(stuck))
        return usable


def group_by_label(label: Ints) -> list[Ints]:
    """For each label other than -1, the indices that have it."""
    labelled = np.flatnonzero(label >= 0)
    ordered = labelled[np.argsort(label[labelled], kind="stable")]
    return np.split(ordered, np.flatnonzero(np.diff(label[ordered])) + 1) if len(ordered) else []


def subproblem(graph: Graph, pairs: Ints, numbering: Ints) -> tuple[Ints, Problem]:
    """The states that own `pairs`, and the problem of those alone, renumbered from 0.

    The pairs must lead to no other state. `numbering` is scratch of shape (S,).
    """
    states = np.unique(graph.owner[pairs])
    numbering[states] = np.arange(len(states))
    return states, graph.problem.subset(pairs, numbering[graph.owner[pairs]], len(states), numbering)


@kernel
def _index_incoming(graph: Graph) -> None:
    """Fill in the predecessors by a counting sort. The first pass counts; the second fills and moves each offset."""
    first, problem = graph.first_incoming, graph.problem
    for filling in range(2):
        for pair in range(len(graph.owner)):
            for outcome in problem.outcomes(pair):
                target = signed(problem.next_state[outcome])
                if target != graph.owner[pair]:
                    if filling:
                        graph.incoming[first[target + 1]] = pair
                        graph.moves[pair] = True
                    first[target + 2 - filling] += 1
        if not filling:
            for state in range(1, len(first)):
                first[state] += first[state - 1]


@kernel
def _breadth_first_back(graph: Graph, usable: Flags, distance: Ints, queue: Ints, count: int) -> None:
    """Fill in `distance` by a breadth-first search backward from the first `count` states of `queue`."""
    done = 0
    while done < count:
        state = queue[done]
        done += 1
        for edge in graph.leading_to(state):
            pair = graph.incoming[edge]
            if usable[pair] and distance[graph.owner[pair]] < 0:
                distance[graph.owner[pair]] = distance[state] + 1
                queue[count] = graph.owner[pair]
                count += 1


@kernel
def _choose_toward(problem: Problem, usable: Flags, distance: Ints, choice: Ints) -> None:
    """Of the pairs that can get closer, take the one that leaves the least distance on average."""
    for state in range(len(choice)):
        least = np.inf
        for pair in problem.pairs(state):
            closer = False
            for outcome in problem.outcomes(pair):
                closer |= 0 <= distance[problem.next_state[outcome]] < distance[state]
            left = problem.expected(pair, distance)
            if closer and usable[pair] and left < least:
                least, choice[state] = left, pair


@kernel
def _prune(graph: Graph, usable: Flags, exits: Ints, stack: Ints, count: int) -> None:
    """Drop the pairs that lead to the states on `stack`, and push each state that this leaves with no `exits`."""
    while count > 0:
        count -= 1
        for edge in graph.leading_to(stack[count]):
            pair = graph.incoming[edge]
            if usable[pair]:
                usable[pair] = False
                exits[graph.owner[pair]] -= 1
                if exits[graph.owner[pair]] == 0:
                    stack[count] = graph.owner[pair]
                    count += 1
