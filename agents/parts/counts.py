"""Counts of the transitions seen so far, stored sparsely, and the model that they estimate."""

from collections.abc import Sequence
from typing import Annotated, NamedTuple

import numpy as np

from bellmesh.agents.contract import Estimate, Legal, Task, Transition
from bellmesh.agents.parts.estimated_model import solution_of
from bellmesh.agents.state import GROWS, Derived, Summed, part
from bellmesh.core.arrays import Array, Arrays, Floats, Ints, read_only, signed
from bellmesh.core.jit.kernels import kernel
from bellmesh.core.options import in_range
from bellmesh.envs.models.mdp import MDP
from bellmesh.envs.tables.model import Model

NONE = -1
# The columns of `Counts.edges`. SAME_PAIR and SAME_TARGET link to the next edge of a list, or are NONE.
STATE, ACTION, TARGET, SAME_PAIR, SAME_TARGET = range(5)
_TOTALS = "visits", "reward"
_SCATTER = np.uint64(0x9E3779B97F4A7C15)


@part
class Counts(NamedTuple):
    """The sufficient statistics of a tabular model, for model-based learners. Call `record` with every step.

        P(s' | s, a) = times[edge(s, a, s')] / visits[s, a]
        R(s, a) = reward[s, a] / visits[s, a]

    A *pair* is a state and an action. An *edge* is a pair and a *target*: the next state, or `end()` if the episode
    ended. Only edges that were seen take memory. Each is on two linked lists, those of its pair and of its target:

        edge = counts.of_pair[state, action]
        while edge != NONE:
            ...  # counts.edges[edge, TARGET] was reached counts.times[edge] times.
            edge = counts.edges[edge, SAME_PAIR]

    Edges are numbered in the order in which they were first seen, and listed newest first, so no result depends on the
    table's capacity.
    """

    visits: Derived
    """Shape (states, actions): how often each pair was taken."""
    reward: Derived
    """Shape (states, actions): the sum of each pair's rewards."""
    barred: Summed
    """Shape (states, actions): above 0 for an action that was seen to be illegal."""
    edges: Annotated[Derived, GROWS]
    """Shape (capacity, 5), with the columns STATE, ACTION, TARGET, SAME_PAIR and SAME_TARGET."""
    times: Annotated[Derived, GROWS]
    """Shape (capacity,): how often each edge was seen."""
    used: Derived
    """Shape (1,): the number of edges."""
    of_pair: Derived
    """Shape (states, actions): the first edge on each pair's list, or NONE."""
    of_target: Derived
    """Shape (states + 1,): the first edge on each target's list, or NONE."""
    slots: Annotated[Derived, GROWS]
    """Shape (2 * capacity,): a hash table of edges' numbers, with linear probing."""
    faded: Derived
    """Shape (states, actions): the share of each pair's counts at the last merge that has not been forgotten."""
    memory: float
    """A pair's counts are halved when its visits reach twice this. Infinity forgets nothing."""
    discount: float
    """The task's discount, for planning on the model."""

    @classmethod
    def of(cls, task: Task, memory: float | None = None) -> Counts:
        """Build empty counts. With a `memory`, each pair rests on about that many recent visits."""
        if memory is not None:
            in_range("memory", memory, 1)
        shape = task.shape
        lists = np.full(shape, NONE, np.int32), np.full(shape[0] + 1, NONE, np.int32), np.zeros(0, np.int32)
        edges = np.zeros((0, 5), np.int32), np.zeros(0), np.zeros(1, np.int64)
        pairs = np.zeros(shape), np.zeros(shape), np.zeros(shape, np.int32)
        return cls(
            *pairs, *edges, *lists, np.ones(shape, np.float32), float(memory or np.inf), task.objective.discount
        ).grown(task.lanes)

    def forget(self, state: int, action: int) -> None:
        """Halve a pair's visits, reward and edge counts, which leaves its estimates as they are."""
        self.visits[state, action] /= 2
        self.reward[state, action] /= 2
        self.faded[state, action] /= 2
        edge = self.of_pair[state, action]
        while edge != NONE:
            self.times[edge] /= 2
            edge = self.edges[edge, SAME_PAIR]

    def end(self) -> int:
        """Return the target that stands for the end of an episode: the number of states."""
        return len(self.visits)

    def record(self, step: Transition) -> int:
        """Count a step and return its target."""
        target = self.end() if step.terminated else step.next_state
        self.times[self.edge(step.state, step.action, target)] += 1
        self.visits[step.state, step.action] += 1
        self.reward[step.state, step.action] += step.reward
        if self.visits[step.state, step.action] >= 2 * self.memory:
            self.forget(step.state, step.action)
        return target

    def note_legal(self, state: int, legal: Legal) -> bool:
        """Record which actions are illegal in a state, and return whether any was not known to be."""
        news = False
        for action in range(len(legal)):
            if not legal[action] and self.barred[state, action] == 0:
                self.barred[state, action] = 1
                news = True
        return news

    def is_open(self, state: int, action: int) -> bool:
        """Whether the action is legal, as far as is known: it has been taken, or was never seen to be illegal."""
        return bool((self.barred[state, action] == 0) | (self.visits[state, action] > 0))

    def expected(self, state: int, action: int, values: Floats) -> float:
        """Return the sum of P(s' | state, action) * values[s']. The pair must have been visited.

        `values` has shape (states + 1,). Its last entry is the value of an ending, usually 0.
        """
        total, edge = 0.0, self.of_pair[state, action]
        while edge != NONE:
            total += self.times[edge] * values[self.edges[edge, TARGET]]
            edge = self.edges[edge, SAME_PAIR]
        return float(total / self.visits[state, action])

    def edge(self, state: int, action: int, target: int) -> int:
        """Return an edge's number, after adding it with a count of 0 if it is new. There must be room for it."""
        slot = self.slot(state, action, target)
        if self.slots[slot] == NONE:
            new = self.slots[slot] = self.used[0]
            self.used[0] += 1
            self.edges[new, STATE], self.edges[new, ACTION], self.edges[new, TARGET] = state, action, target
            self.edges[new, SAME_PAIR], self.of_pair[state, action] = self.of_pair[state, action], new
            self.edges[new, SAME_TARGET], self.of_target[target] = self.of_target[target], new
        edge: int = self.slots[slot]
        return edge

    def slot(self, state: int, action: int, target: int) -> int:
        """Return the place in `slots` that holds an edge, or the empty place where it would go."""
        key = np.uint64((signed(state) * self.visits.shape[1] + action) * (self.end() + 1) + target)
        mask = len(self.slots) - 1
        slot = signed(np.multiply(key, _SCATTER) >> np.uint64(32)) & mask
        while self.slots[slot] != NONE:
            row = self.edges[self.slots[slot]]
            if (row[STATE] == state) & (row[ACTION] == action) & (row[TARGET] == target):
                break
            slot = (slot + 1) & mask
        return slot

    def has_room(self, steps: int) -> bool:
        """Whether that many more steps can be recorded, even if each is a new edge."""
        return bool(self.used[0] + steps <= len(self.times))

    def grown(self, steps: int) -> Counts:
        """Return counts with room for that many more steps. Compiled code cannot allocate, so Python calls this."""
        if self.has_room(steps):
            return self
        capacity = 1 << max(8, int(self.used[0] + steps - 1).bit_length())
        more = capacity - len(self.times)
        larger = self._replace(
            edges=np.pad(self.edges, ((0, more), (0, 0))),
            times=np.pad(self.times, (0, more)),
            slots=np.full(2 * capacity, NONE, np.int32),
        )
        _rehash(larger)
        return larger

    def change(self, base: Arrays) -> Arrays:
        """Report what this worker has counted since the round began with the arrays `base`.

        "pairs.index" has the flat index of each pair that changed. "pairs.by" has a row for each: the visits and the
        reward added, and how often its old counts were halved. "edges.index" has the rising keys pair * (states + 1) +
        target, and "edges.by" the count added to each.
        """
        faded, known = self.faded.reshape(-1), base["used"][0]
        pairs = np.flatnonzero((self.visits != base["visits"]) | (self.faded != 1))
        added = [getattr(self, name).flat[pairs] - faded[pairs] * base[name].flat[pairs] for name in _TOTALS]
        halvings = -np.log2(np.maximum(faded[pairs], 2.0**-126))
        by = self.times[: self.used[0]].copy()
        by[:known] -= base["times"][:known] * self._of_edges(self.faded)[:known]
        state, action, target = self.edges[(changed := np.flatnonzero(by)), : TARGET + 1].T.astype(np.int64)
        order = np.argsort(keys := (state * self.visits.shape[1] + action) * (self.end() + 1) + target)
        found = {"pairs.index": pairs, "pairs.by": np.column_stack([*added, halvings])}
        return found | {"edges.index": keys[order], "edges.by": by[changed[order], None]}

    def _of_edges(self, of_pairs: Array) -> Array:
        """Give each edge its pair's entry in an array of shares not forgotten. With no `memory` they are all 1."""
        return (
            of_pairs[self.edges[: self.used[0], STATE], self.edges[: self.used[0], ACTION]]
            if self.memory < np.inf
            else np.ones(self.used[0])
        )

    def faded_by(self, changes: Sequence[Arrays]) -> Floats:
        """Return the share of each pair's old counts that is left after all the workers' halvings."""
        faded = np.ones(self.visits.shape)
        for one in changes:
            faded.flat[one["pairs.index"]] *= 0.5 ** one["pairs.by"][:, -1]
        return faded

    def merge(self, changes: Sequence[Arrays]) -> Counts:
        """Apply the workers' halvings to the old counts, and add their new counts. The result may have grown."""
        faded = self.faded_by(changes)
        self.times[: self.used[0]] *= self._of_edges(faded)
        for column, name in enumerate(_TOTALS):
            getattr(self, name)[:] *= faded
            for one in changes:
                getattr(self, name).reshape(-1)[one["pairs.index"]] += one["pairs.by"][:, column]
        merged = self
        for one in changes:
            done, keys = 0, read_only(one["edges.index"])
            while (done := _add_edges(merged, keys, read_only(one["edges.by"]), done)) < len(keys):
                merged = merged.grown(1)
        return merged

    def solved(self, task: Task) -> Estimate:
        """Solve the estimated model exactly, among the actions tried, for a learner's `estimate`."""
        return solution_of(self.model(task), task, self.visits)

    def model(self, task: Task) -> Model | None:
        """Return the maximum-likelihood model, or None before any step.

        Entering a state from which nothing was ever tried is taken to end the episode.
        """
        seen = np.flatnonzero(self.times)
        if not len(seen):
            return None
        state, action, target = self.edges[seen, : TARGET + 1].T
        ends = ~np.append(self.visits.any(axis=1), False)[target]
        visits = self.visits[state, action]
        return MDP.from_transitions(
            *(
                state,
                action,
                np.where(ends, state, target),
                self.times[seen] / visits,
                self.reward[state, action] / visits,
            ),
            terminal=ends,
            states=task.shape[0],
            actions=task.shape[1],
        )


@kernel
def _rehash(counts: Counts) -> None:
    """Enter every edge in an empty hash table."""
    for edge in range(counts.used[0]):
        row = counts.edges[edge]
        counts.slots[counts.slot(row[STATE], row[ACTION], row[TARGET])] = edge


@kernel
def _add_edges(counts: Counts, keys: Ints, by: Floats, done: int) -> int:
    """Add `by` to the edges with these `keys`, from number `done` on while there is room. Return how many are done."""
    while done < len(by) and counts.has_room(1):
        pair, target = divmod(keys[done], counts.end() + 1)
        state, action = divmod(pair, counts.visits.shape[1])
        counts.times[counts.edge(state, action, target)] += by[done, 0]
        done += 1
    return done
