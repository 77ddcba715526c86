"""A policy that is a user's function."""

import inspect
import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..core.arrays import Array
from ..core.errors import InputError, summarise
from ..core.spaces import Box, Finite, Space
from ..core.user_code import target_of
from .players import Asker
from .policy import Policy

_MAX_TABULATED = 20_000_000
_REPEATED_CALLS = 2000


class Rule:
    """A user's function from a state to an action, or to a dict of actions' probabilities.

    If it has a parameter called `step`, it is also told how many steps the episode has had.
    """

    def __init__(
        self, name: str, code: Any, observations: Space, actions: Space, keywords: Mapping[str, Any] | None = None
    ) -> None:
        self.name, self.code, self.keywords = name, code, keywords or {}
        self._observations, self._actions = observations, actions
        self.takes_step = "step" in inspect.signature(target_of(code)).parameters

    def ask(self, observation: Any, step: int = 0) -> Any:
        """From what a learner would see to a vector, or to a dict from the indices of actions to probabilities."""
        state = observation.copy() if isinstance(self._observations, Box) else self._observations.item(int(observation))
        answer = self.answer(state, step)
        try:
            return self._understand(answer)
        except (ValueError, TypeError) as error:
            raise InputError(f"In state {state!r}, {self.name} returned {answer!r:.80}. {error}") from None

    def answer(self, state: Any, step: int = 0) -> Any:
        """What the function itself returns."""
        try:
            return target_of(self.code)(state, **self.keywords, **{"step": step} if self.takes_step else {})
        except Exception as error:
            raise InputError(f"In state {state!r}, {self.name} raised {summarise(error)}") from error

    def chooser(self) -> Asker:
        return Asker.of(self.ask, self._observations, self._actions)

    def table(self, states: Array, steps: int = 1) -> Policy | None:
        """The rule's answers in `states`, or None if it answers at random. Where it fails, the table has a gap."""
        assert not isinstance(self._observations, Box)
        size, steps = self._observations.size, steps if self.takes_step else 1
        if len(states) * steps > _MAX_TABULATED:
            raise InputError(
                f"{self.name} would be called {len(states) * steps:,} times; the limit is {_MAX_TABULATED:,}."
            )
        answers, reasons = {}, {}
        for step in range(steps):
            for state in states.tolist():
                try:
                    answers[step * size + state] = self.ask(state, step)
                except InputError as error:
                    reasons[state] = str(error)
        rows = list(answers)
        for row in np.random.default_rng(0).choice(rows, _REPEATED_CALLS).tolist() if rows else ():
            if self.ask(row % size, row // size) != answers[row]:
                return None
        entries = [(row, *entry) for row, answer in answers.items() for entry in answer.items()]
        row, action, probability = np.array(entries).reshape(-1, 3).T
        return Policy.from_entries(row, action, probability, size, steps, reasons)

    def _understand(self, answer: Any) -> Any:
        if isinstance(self._actions, Box):
            vector = np.asarray(answer, float).reshape(self._actions.low.size)
            if not np.isfinite(vector).all():
                raise InputError("An action must be finite.")
            return vector
        if isinstance(answer, np.ndarray | list):
            answer = tuple(answer) if np.ndim(answer) else np.asarray(answer).item()
        chances = answer if isinstance(answer, Mapping) else {answer: 1.0}
        if not (abs(sum(chances.values()) - 1) <= 1e-6 and min(chances.values()) >= 0):
            raise InputError("Probabilities must be 0 or more and sum to 1.")
        return {_action_index(self._actions, action): float(chance) for action, chance in chances.items()}


def _action_index(actions: Finite, action: Any) -> int:
    """By name or value; or by position, if no action's name is a number."""
    is_position = isinstance(action, numbers.Integral) and 0 <= int(action) < actions.size
    return int(action) if is_position and not actions.has_numbers else actions.index(action, "action")
