"""A tabular learner on a space that is too large for a table: it has rows only for the states that it visits."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bellmesh.agents.contract import (
    ActionTable,
    Choice,
    Chooser,
    Estimate,
    Learner,
    Legal,
    Task,
    Transition,
    Uncertainty,
    checked_estimate,
)
from bellmesh.agents.parts.state_index import StateIndex
from bellmesh.agents.policies.table import NO_ADVICE, TablePolicy, UniformPolicy
from bellmesh.agents.state import part
from bellmesh.core.arrays import Floats, Ints
from bellmesh.core.jit.kernels import kernel
from bellmesh.core.options import in_range
from bellmesh.core.spaces import Discrete, Encoded, Finite, Members, indexed, require_indexed
from bellmesh.core.streams import Stream
from bellmesh.envs.models.sampling import MAX_TABLE

_USUAL_ENTRIES = 2**24
# With several workers some first visits always come too early. Up to this share of the steps, that is not worth a note.
_FEW = 0.01


@part
class OnVisitedStates(NamedTuple):
    """A learner that sees each observation as its row in a `StateIndex`."""

    inner: Learner
    rows: StateIndex
    followed: Chooser | None
    """The policy of a passive learner, which must see the observations themselves."""

    @classmethod
    def of(cls, build: Callable[[Task], Learner], task: Task, most: int | None, usual: int) -> OnVisitedStates:
        """`most` is the number of states that can have a row. By default it is `usual`, or fewer with many actions."""
        most = max(1, min(usual, _USUAL_ENTRIES // task.choices)) if most is None else most
        in_range("max_states", most, 1, MAX_TABLE // task.choices - 1, whole=True)
        index = StateIndex.of(task.observations, most, task.workers)
        return cls(build(_on_rows(task, index)), index, task.followed() if task.policy else None)

    def begin(self, lane: int) -> None:
        self.inner.begin(lane)

    def catch_up(self, lane: int, steps: int, taken: Encoded) -> None:
        self.inner.catch_up(lane, steps, taken)

    def act(self, lane: int, state: Encoded, legal: Legal, rng: Stream) -> Choice:
        return _act(self.inner, self.rows, self.followed, lane, state, legal, rng)

    def learn(self, lane: int, step: Transition, rng: Stream) -> None:
        row = self.rows.row(step.state)
        self.rows.note(row)
        self.inner.learn(lane, step.seen_as(row, 0 if step.terminated else self.rows.row(step.next_state)), rng)

    def pass_over(self, lane: int, step: Transition) -> None:
        self.inner.pass_over(lane, step.seen_as(self.rows.row(step.state), self.rows.row(step.next_state)))

    def uncertainty(self, task: Task) -> Uncertainty | None:
        if (found := self.inner.uncertainty(_on_rows(task, self.rows))) is None:
            return None
        rows, best = _sorted_rows(self.rows), found.probability_best
        return Uncertainty(found.low[rows], found.high[rows], None if best is None else best[rows], found.notes)

    def estimate(self, task: Task) -> Estimate:
        """By the states that were seen, in order."""
        found, rows = checked_estimate(self.inner, _on_rows(task, self.rows)), _sorted_rows(self.rows)
        assert isinstance(task.observations, Finite)
        states = Members(task.observations, self.rows.listed()[rows - 1])
        values, q, visits = (None if one is None else one[rows] for one in (found.values, found.q, found.visits))
        actions = None if found.actions is None else found.actions[..., rows]
        policy = None
        if actions is not None:
            table, choices = ActionTable.deterministic(actions), require_indexed(task.actions, "A table of actions")
            policy = TablePolicy(task.observations, choices, table, NO_ADVICE, states.encoded)
        notes = (*_notes(self.rows, task.observations, visits), *found.notes)
        return Estimate(values, actions, q, visits, policy, states, found.details, notes=notes)


@kernel
def _act(
    inner: Learner, index: StateIndex, followed: Chooser | None, lane: int, state: Encoded, legal: Legal, rng: Stream
) -> Choice:
    if followed is None:
        return inner.act(lane, index.row(state), legal, rng)
    return followed.choose(state, 0, legal, rng)


def _on_rows(task: Task, index: StateIndex) -> Task:
    """The task as the inner learner sees it. A passive one is never asked to act."""
    rows = Discrete(len(index.keys))
    idle = UniformPolicy(rows, indexed(task.actions) or Discrete(1)) if task.policy else None
    return dataclasses.replace(task, observations=rows, policy=idle)


def _sorted_rows(index: StateIndex) -> Ints:
    """The rows that are in use, in the order of their observations."""
    return np.lexsort(index.keys[1 : index.used[0] + 1].T[::-1]) + 1


def _notes(index: StateIndex, observations: Finite, visits: Floats | None) -> list[str]:
    too_early, no_room = index.shares_without_rows()
    notes = [f"The table has the {index.used[0]:,} states that were seen, of {observations.size:,}."]
    remedy = "Use more --steps, or generalise between states with -a features=tiles or -a features=network."
    if no_room:
        notes.append(
            f"It is full: {100 * no_room:.3g}% of the steps were in states that found no room, and shared one row. "
            "Raise -a max_states, or generalise between states with -a features=tiles or -a features=network."
        )
    elif visits is not None and (fresh := np.count_nonzero(visits <= 1) / max(1.0, visits.sum())) > _FEW:
        # Good and Turing's estimate of the chance that the next state is new.
        notes.append(
            f"About {min(1.0, fresh):.0%} of the steps still meet a new state, where it has no advice. {remedy}"
        )
    if too_early > _FEW:
        notes.append(
            f"{too_early:.0%} of the steps were in states that the workers had yet to number, and shared one row. "
            "Use more --steps, or one worker."
        )
    return notes
