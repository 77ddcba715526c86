"""The probabilities of actions in numbered states: a policy in the form that planners evaluate."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from bellmesh.core.arrays import Array, Floats, Ints
from bellmesh.core.errors import InputError, some
from bellmesh.core.objective import Objective
from bellmesh.core.spaces import Space, require_indexed
from bellmesh.envs.description import Description
from bellmesh.envs.tables.model import Model

ANY_ACTION = -1
"""In place of an action: the policy has no advice here, so every legal action is equally likely."""


@dataclass(frozen=True)
class ActionTable:
    """Row `step * states + state` has the entries from `first[row]` to `first[row + 1]`.

    A policy that does not depend on time has one step. A row with no entries is a *gap*: the policy refuses to act
    there.
    """

    first: Ints
    action: Ints
    probability: Floats
    steps: int = 1
    reasons: Mapping[int, str] = field(default_factory=dict)
    """Why some states have gaps."""

    @classmethod
    def from_entries(
        cls,
        row: Array,
        action: Array,
        probability: Floats,
        states: int,
        steps: int = 1,
        reasons: Mapping[int, str] | None = None,
    ) -> ActionTable:
        """From a row, an action and a probability for each entry, in any order."""
        order = np.flatnonzero(probability)[np.argsort(row[probability != 0], kind="stable")]
        first = np.searchsorted(row[order], np.arange(steps * states + 1))
        return cls(first, action[order].astype(np.int64), probability[order], steps, reasons or {})

    @classmethod
    def deterministic(cls, actions: Ints) -> ActionTable:
        """From an action for each state, or for each step and state."""
        steps = len(actions) if actions.ndim == 2 else 1
        return cls(np.arange(actions.size + 1), actions.ravel().astype(np.int64), np.ones(actions.size), steps)

    @classmethod
    def stochastic(cls, probabilities: Floats) -> ActionTable:
        """From a probability for each state and action."""
        state, action = np.nonzero(probabilities)
        return cls.from_entries(state, action, probabilities[state, action], len(probabilities))

    @classmethod
    def uniform(cls, states: int) -> ActionTable:
        """With no advice in any state."""
        return cls.deterministic(np.full(states, ANY_ACTION))

    @property
    def states(self) -> int:
        return (len(self.first) - 1) // self.steps

    @property
    def rows(self) -> Ints:
        """The row of each entry."""
        return np.repeat(np.arange(len(self.first) - 1), np.diff(self.first))

    def take(self, states: Ints, others: ActionTable) -> ActionTable:
        """A table whose state i is this one's `states[i]`, or where that is -1 the one state of `others`."""
        steps = np.arange(self.steps)[:, None]
        beyond = self.steps * self.states + np.minimum(steps, others.steps - 1)
        rows = np.where(states >= 0, steps * self.states + states, beyond).ravel()
        first = np.append(self.first, self.first[-1] + others.first[1:])
        counts = first[rows + 1] - first[rows]
        ends = np.cumsum(counts)
        entries = np.repeat(first[rows] - ends + counts, counts) + np.arange(counts.sum())
        action, probability = np.append(self.action, others.action), np.append(self.probability, others.probability)
        return ActionTable(np.append(0, ends), action[entries], probability[entries], self.steps)

    def check_steps(self, objective: Objective) -> None:
        """Raise if it depends on time, and the objective has another horizon."""
        if self.steps > 1 and objective.horizon != self.steps:
            raise InputError(f"The policy depends on time, so it needs a horizon of {self.steps}.")

    def chances(self, state: int, step: int) -> dict[int, float]:
        """The probability of each action in a state. It is empty at a gap."""
        row = min(step, self.steps - 1) * self.states + state
        found: dict[int, float] = {}
        for entry in range(self.first[row], self.first[row + 1]):
            found[int(self.action[entry])] = found.get(int(self.action[entry]), 0.0) + float(self.probability[entry])
        return found

    def lacks_advice(self, model: Model | None) -> bool:
        """Whether it leaves the choice to chance in some states, but not in all."""
        free = self.action == ANY_ACTION
        matters = free if model is None else free & (np.diff(model.first_pair) > 1)[self.rows % self.states]
        return bool(matters.any() and not free.all())

    def complaint(self, state: int, description: Description) -> str:
        """Why the policy cannot be followed in one of an environment's states."""
        return self.refusal(
            state, require_indexed(description.observations, "A table").label(state), description.actions
        )

    def refusal(self, state: int, label: str, actions: Space) -> str:
        """The same for a state that has this `label`."""
        where = f"state {label!r}, which it can reach"
        if state in self.reasons:
            return self.reasons[state]
        if not len(chosen := np.unique(self.action[self.rows % self.states == state])):
            return f"The policy has no action for {where}. Add a row for it, or give the state * an action."
        names = some(repr(require_indexed(actions, "A table").label(action)) for action in chosen)
        return f"In {where}, the policy takes an action that is not legal there: {names}."

    def weights(self, model: Model, step: int = 0) -> Floats:
        """The probability of each pair of `model`. Illegal actions are left out."""
        first = self.first[step * self.states : (step + 1) * self.states + 1]
        state = np.repeat(np.arange(self.states), np.diff(first))
        action, probability = self.action[first[0] : first[-1]], self.probability[first[0] : first[-1]]
        choices, owner, free = np.diff(model.first_pair), model.pair_state, action == ANY_ACTION
        weights = (np.bincount(state[free], probability[free], self.states) / np.maximum(choices, 1))[owner]
        keys, wanted = owner.astype(np.int64) * model.actions.size + model.action, state * model.actions.size + action
        pair = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
        named = ~free & (keys[pair] == wanted)
        return weights + np.bincount(pair[named], probability[named], len(keys))
