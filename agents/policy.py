"""A policy as a sparse table."""

from dataclasses import dataclass

import numpy as np

from ..core.arrays import Flags, Floats, Ints
from ..core.errors import InputError
from ..core.objective import Objective
from ..envs.model import MDP

ANY_ACTION = -1
"""In place of an action: the policy has no advice here, so every legal action is equally likely."""


@dataclass(frozen=True)
class Policy:
    """Row `step * states + state` has the entries from `first[row]` to `first[row + 1]`.

    A policy that does not depend on time has one step. A row with no entries is a gap.
    """

    first: Ints
    action: Ints
    probability: Floats
    steps: int = 1

    @classmethod
    def deterministic(cls, actions: Ints) -> "Policy":
        """From an action for each state, or for each step and state."""
        steps = len(actions) if actions.ndim == 2 else 1
        return cls(np.arange(actions.size + 1), actions.ravel().astype(np.int64), np.ones(actions.size), steps)

    @classmethod
    def stochastic(cls, probabilities: Floats) -> "Policy":
        """From a probability for each state and action."""
        state, action = np.nonzero(probabilities)
        return cls(np.searchsorted(state, np.arange(len(probabilities) + 1)), action, probabilities[state, action])

    @classmethod
    def uniform(cls, states: int) -> "Policy":
        return cls.deterministic(np.full(states, ANY_ACTION))

    @property
    def states(self) -> int:
        return (len(self.first) - 1) // self.steps

    @property
    def rows(self) -> Ints:
        """The row of each entry."""
        return np.repeat(np.arange(len(self.first) - 1), np.diff(self.first))

    def check_steps(self, objective: Objective) -> None:
        if self.steps > 1 and objective.horizon != self.steps:
            raise InputError(f"The policy depends on time, so it needs a horizon of {self.steps}.")

    def gaps(self, model: MDP) -> Flags:
        """The states that need an action and, at some step, get none."""
        empty = (np.diff(self.first) == 0).reshape(self.steps, -1).any(axis=0)
        return empty & (np.diff(model.first_pair) > 0)  # type: ignore[no-any-return]

    def weights(self, model: MDP, step: int = 0) -> Floats:
        """The probability of each pair of `model`."""
        first = self.first[step * self.states : (step + 1) * self.states + 1]
        state = np.repeat(np.arange(self.states), np.diff(first))
        action, probability = self.action[first[0] : first[-1]], self.probability[first[0] : first[-1]]
        choices, owner, free = np.diff(model.first_pair), model.pair_state, action == ANY_ACTION
        weights = (np.bincount(state[free], probability[free], self.states) / np.maximum(choices, 1))[owner]
        named = ~free & (choices[state] > 0)
        keys, wanted = (owner.astype(np.int64) * model.actions.size + model.action, state * model.actions.size + action)
        pair = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
        if (illegal := named & (keys[pair] != wanted)).any():
            at = illegal.argmax()
            raise InputError(
                f"The policy takes the action {model.actions.label(action[at])!r} in state "
                f"{model.states.label(state[at])!r}, where it is not legal."
            )
        return weights + np.bincount(pair[named], probability[named], len(keys))
