"""Questions about a problem that depend only on which outcomes are possible."""

from typing import NamedTuple

import numpy as np

from bellmesh.agents.planning.problem import Problem
from bellmesh.core.arrays import Flags, Ints, signed
from bellmesh.core.jit.kernels import kernel


@kernel
class Graph(NamedTuple):
    problem: Problem
    owner: Ints
    first_incoming: Ints
    incoming: Ints
    """For each state, the pairs of other states that can lead to it."""
    moves: Flags
    """The pairs that can leave their state."""

    @classmethod
    def of(cls, problem: Problem) -> "Graph":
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
        return range(self.first_incoming[state], self.first_incoming[state + 1])

    def distances(self, targets: Ints, usable: Flags) -> Ints:
        """The fewest steps in which `usable` pairs can reach a target from each state, or -1."""
        distance, queue = np.full((2, self.problem.size), -1, np.int32)
        distance[targets], queue[: len(targets)] = 0, targets
        _spread_back(self, usable, distance, queue, len(targets))
        return distance

    def toward(self, targets: Ints, usable: Flags) -> Ints:
        """A usable pair for each state that heads for the targets, or -1 if it is one or cannot reach one."""
        choice = np.full(self.problem.size, -1, np.int32)
        _head_for(self.problem, usable, self.distances(targets, usable), choice)
        return choice

    def end_components(self, usable: Flags) -> tuple[Ints, Flags]:
        """The largest sets of states in which `usable` pairs can wander for ever, from any one to any other.

        Returns a label for each state (-1 if it is in none) and the pairs that stay inside.
        """
        inside = self.endless(usable)
        if not inside.any():
            return np.full(self.problem.size, -1), inside
        while True:
            label = self.strong_components(inside)
            staying = inside & ~self.crossing(label)
            if (staying == inside).all():
                return np.where(np.bincount(self.owner[inside], minlength=len(label)) > 0, label, -1), inside
            inside = self.endless(staying)

    def endless(self, usable: Flags) -> Flags:
        """`usable` without some pairs that are in no end component: those that can lead to a dead stop."""
        return self._pruned(usable, np.zeros(self.problem.size, bool))

    def sure_to_end(self) -> Flags:
        """The pairs after which some policy reaches an end with probability 1."""
        ends = self.problem.ends
        is_end = np.diff(self.problem.first_pair) == 0
        usable = np.ones(len(self.owner), bool)
        while (lost := usable & (self.distances(ends, usable) < 0)[self.owner]).any():
            usable = self._pruned(usable & ~lost, is_end)
        return usable

    def strong_components(self, usable: Flags) -> Ints:
        from scipy import sparse
        from scipy.sparse.csgraph import connected_components

        pairs = np.flatnonzero(usable)
        kept = self.problem.subset(pairs, self.owner[pairs])
        first = kept.first_outcome[kept.first_pair].astype(np.int32)
        edges = sparse.csr_array((kept.probability.copy(), kept.next_state.astype(np.int32), first), (kept.size,) * 2)
        edges.sum_duplicates()  # SciPy's search does not end on a graph that repeats an edge.
        return connected_components(edges, connection="strong")[1]  # type: ignore[no-any-return]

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


def members(label: Ints) -> list[Ints]:
    """The indices that share each label other than -1."""
    labelled = np.flatnonzero(label >= 0)
    ordered = labelled[np.argsort(label[labelled], kind="stable")]
    return np.split(ordered, np.flatnonzero(np.diff(label[ordered])) + 1) if len(ordered) else []


def component(graph: Graph, pairs: Ints, numbering: Ints) -> tuple[Ints, Problem]:
    """The states of `pairs`, which lead nowhere else, and their own problem. `numbering` is scratch."""
    states = np.unique(graph.owner[pairs])
    numbering[states] = np.arange(len(states))
    return states, graph.problem.subset(pairs, numbering[graph.owner[pairs]], len(states), numbering)


@kernel
def _index_incoming(graph: Graph) -> None:
    """A counting sort. The first pass counts; the second fills, moving each offset into its place."""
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
def _spread_back(graph: Graph, usable: Flags, distance: Ints, queue: Ints, count: int) -> None:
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
def _head_for(problem: Problem, usable: Flags, distance: Ints, choice: Ints) -> None:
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
