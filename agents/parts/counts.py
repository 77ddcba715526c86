"""The transitions seen so far, in one keyed table whose size follows their number."""

from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np

from bellmesh.agents.contract import Estimate, Task, Transition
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
    """An *edge* is a state, an action and a target: the next state, or `end` if the episode ended.

    Edges are numbered and listed in the order in which they were first seen, so no result depends on the
    table's capacity.
    """

    visits: Derived
    reward: Derived
    """The sum of the rewards of each state and action."""
    barred: Summed
    """Above 0 for an action that was seen to be illegal."""
    edges: Annotated[Derived, GROWS]
    times: Annotated[Derived, GROWS]
    used: Derived
    of_pair: Derived
    of_target: Derived
    slots: Annotated[Derived, GROWS]
    """A hash table of edges, at most half full."""
    faded: Derived
    """The share of each pair's counts at the last merge that has not been forgotten."""
    memory: float
    """A pair's counts are halved when its visits reach twice this."""
    discount: float
    """The model's discount, the same for every step, with which planning on it is done."""

    @classmethod
    def of(cls, task: Task, memory: float | None = None) -> "Counts":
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
        self.visits[state, action] /= 2
        self.reward[state, action] /= 2
        self.faded[state, action] /= 2
        edge = self.of_pair[state, action]
        while edge != NONE:
            self.times[edge] /= 2
            edge = self.edges[edge, SAME_PAIR]

    def end(self) -> int:
        return len(self.visits)

    def record(self, step: Transition) -> int:
        """Count a transition and return its target."""
        target = self.end() if step.terminated else step.next_state
        self.times[self.edge(step.state, step.action, target)] += 1
        self.visits[step.state, step.action] += 1
        self.reward[step.state, step.action] += step.reward
        if self.visits[step.state, step.action] >= 2 * self.memory:
            self.forget(step.state, step.action)
        return target

    def note_legal(self, state: int, legal: Any) -> bool:
        """Returns whether this is news."""
        news = False
        for action in range(len(legal)):
            if not legal[action] and self.barred[state, action] == 0:
                self.barred[state, action] = 1
                news = True
        return news

    def is_open(self, state: int, action: int) -> bool:
        """Whether the action is legal, as far as is known."""
        return (self.barred[state, action] == 0) | (self.visits[state, action] > 0)  # type: ignore[no-any-return]

    def expected(self, state: int, action: int, values: Floats) -> float:
        """The mean of `values` over the targets seen. The pair must have been visited."""
        total, edge = 0.0, self.of_pair[state, action]
        while edge != NONE:
            total += self.times[edge] * values[self.edges[edge, TARGET]]
            edge = self.edges[edge, SAME_PAIR]
        return total / self.visits[state, action]  # type: ignore[no-any-return]

    def edge(self, state: int, action: int, target: int) -> int:
        """Find an edge, or add it with a count of 0."""
        slot = self.slot(state, action, target)
        if self.slots[slot] == NONE:
            new = self.slots[slot] = self.used[0]
            self.used[0] += 1
            self.edges[new, STATE], self.edges[new, ACTION], self.edges[new, TARGET] = state, action, target
            self.edges[new, SAME_PAIR], self.of_pair[state, action] = self.of_pair[state, action], new
            self.edges[new, SAME_TARGET], self.of_target[target] = self.of_target[target], new
        return self.slots[slot]  # type: ignore[no-any-return]

    def slot(self, state: int, action: int, target: int) -> int:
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
        return self.used[0] + steps <= len(self.times)  # type: ignore[no-any-return]

    def grown(self, steps: int) -> "Counts":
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
        """How much of the old counts was forgotten, and what was added to the rest."""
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

    def _of_edges(self, of_pairs: Array) -> Any:
        return (
            of_pairs[self.edges[: self.used[0], STATE], self.edges[: self.used[0], ACTION]]
            if self.memory < np.inf
            else np.ones(self.used[0])
        )

    def faded_by(self, changes: Sequence[Arrays]) -> Floats:
        """The share of each pair's old counts that none of the workers has forgotten."""
        faded = np.ones(self.visits.shape)
        for one in changes:
            faded.flat[one["pairs.index"]] *= 0.5 ** one["pairs.by"][:, -1]
        return faded

    def merge(self, changes: Sequence[Arrays]) -> "Counts":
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
        """The exact solution of the estimated model, among the actions tried."""
        return solution_of(self.model(task), task, self.visits)

    def model(self, task: Task) -> Model | None:
        """The model that the counts estimate, or None before any step.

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
    for edge in range(counts.used[0]):
        row = counts.edges[edge]
        counts.slots[counts.slot(row[STATE], row[ACTION], row[TARGET])] = edge


@kernel
def _add_edges(counts: Counts, keys: Ints, by: Floats, done: int) -> int:
    """Continue from `done` while there is room, and return how many are done then."""
    while done < len(by) and counts.has_room(1):
        pair, target = divmod(keys[done], counts.end() + 1)
        state, action = divmod(pair, counts.visits.shape[1])
        counts.times[counts.edge(state, action, target)] += by[done, 0]
        done += 1
    return done
