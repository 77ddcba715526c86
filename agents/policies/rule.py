"""A policy that is a user's function."""

import dis
import inspect
import numbers
from collections.abc import Mapping
from typing import Any, cast

import numpy as np

from bellmesh.agents.planning.action_table import ActionTable
from bellmesh.agents.policies.actors import Asker
from bellmesh.agents.policies.rule_state import Chance, Memory
from bellmesh.core.arrays import Array
from bellmesh.core.errors import InputError, summarise
from bellmesh.core.spaces import Box, Finite, Space
from bellmesh.core.user_code.loading import target_of

_MAX_TABULATED = 20_000_000
_FEWEST_REPEATS, _MOST_REPEATS = 2000, 100_000


class Rule:
    """A user's function from a state to an action, or to a dict of actions' probabilities.

    If it has a parameter called `step`, it is also told how many steps the episode has had.
    """

    def __init__(
        self,
        name: str,
        code: Any,
        observations: Space,
        actions: Space,
        keywords: Mapping[str, Any] | None = None,
        numbered_by: Space | None = None,
    ) -> None:
        """An answer that is a position counts along `numbered_by`, by default the `actions`."""
        self.name, self.code, self.keywords = name, code, keywords or {}
        self._observations, self._actions, self._numbered_by = observations, actions, numbered_by or actions
        self._function = target_of(code)
        self.remembers = False
        """Whether it has been seen to change since `keep_as_it_is`."""
        self._at_first: Memory | None = None
        self.takes_step = "step" in inspect.signature(target_of(code)).parameters and "step" not in self.keywords
        self.reads_step = self.takes_step and not _ignores(target_of(code), "step")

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
            return self._function(state, **self.keywords, **{"step": step} if self.takes_step else {})
        except Exception as error:
            raise InputError(f"In state {state!r}, {self.name} raised {summarise(error)}") from error

    def chooser(self) -> Asker:
        def ask_and_watch(observation: Any, step: int) -> Any:
            answer = self.ask(observation, step)
            self.remembers = self.remembers or watched.seems_changed()
            return answer

        if self._at_first is None:
            return Asker.of(self.ask, self._observations, self._actions)
        watched = self._at_first
        return Asker.of(ask_and_watch, self._observations, self._actions)

    def keep_as_it_is(self) -> None:
        """Call this before the rule is first asked, so that `begin_episode` can return it to now."""
        self._at_first = Memory(self._function)

    def begin_episode(self) -> None:
        """A rule that has changed itself is replaced by a copy of what it was. The user's own is never put back."""
        if self._at_first and self.remembers:
            self._function = self._at_first.copy() or self._function

    def has_changed(self) -> bool:
        """A sure answer, which `remembers` keeps. While the rule is being asked, it is looked over only at times."""
        self.remembers = self.remembers or bool(self._at_first and self._at_first.has_changed())
        return self.remembers

    @property
    def notes(self) -> tuple[str, ...]:
        if not (self._at_first and self.remembers):
            return ()
        if self._at_first.can_be_copied:
            return (f"{self.name} changes as it is called, so each episode began with a new copy of it.",)
        return (
            f"{self.name} changes as it is called and cannot be copied, so what it remembers passes from each episode "
            "to the next. Give it a `step` parameter, and clear its memory at step 0.",
        )

    def chance(self) -> Chance:
        return Chance(self.code)

    def table(self, states: Array, steps: int | None = None) -> ActionTable | None:
        """The rule's answers in `states`, for each of `steps` if it reads the step. Where it fails, there is a gap.

        None if no table would be true to it: it remembers, draws its answers, or reads a step that has no end.
        """
        assert not isinstance(self._observations, Box)
        if not (steps := steps if self.reads_step else 1):
            return None
        if len(states) * steps > _MAX_TABULATED:
            raise InputError(
                f"{self.name} would be called {len(states) * steps:,} times; the limit is {_MAX_TABULATED:,}."
            )
        size, chance, answers, reasons = self._observations.size, self.chance(), {}, {}
        before = chance.state()
        for step in range(steps):
            for state in states.tolist():
                try:
                    answers[step * size + state] = self.ask(state, step)
                except InputError as error:
                    reasons[state] = str(error)
        if chance.state() != before or not self._repeats(answers, size):
            return None
        entries = [(row, *entry) for row, answer in answers.items() for entry in answer.items()]
        row, action, probability = np.array(entries).reshape(-1, 3).T
        return ActionTable.from_entries(row, action, probability, size, steps, reasons)

    def _repeats(self, answers: dict[int, Any], size: int) -> bool:
        """Whether it gives the same answers when asked again in another order, and stays as it is meanwhile.

        By now it has been asked once in every state, so any cache of its own is full.
        """
        rows = np.random.default_rng(0).permutation(np.fromiter(answers, np.int64))
        again = np.resize(rows, np.clip(len(rows), _FEWEST_REPEATS, _MOST_REPEATS)) if len(rows) else rows
        memory = Memory(self._function)
        for row in again.tolist():
            if self.ask(row % size, row // size) != answers[row] or memory.seems_changed():
                return False
        return not memory.has_changed()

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
        return {self._action_index(action): float(chance) for action, chance in chances.items()}

    def _action_index(self, action: Any) -> int:
        """By name or value; or by position, if no action's name is a number."""
        actions, numbered = cast(Finite, self._actions), cast(Finite, self._numbered_by)
        if isinstance(action, numbers.Integral) and 0 <= int(action) < numbered.size and not actions.has_numbers:
            if numbered is actions or numbered.has_numbers:
                return int(action) if int(action) < actions.size else actions.index(action, "action")
            action = numbered.label(int(action))
        return actions.index(action, "action")


def _ignores(function: Any, parameter: str) -> bool:
    """Whether a plain function never mentions one of its parameters."""
    if not inspect.isfunction(function) or parameter not in function.__code__.co_varnames:
        return False
    used = (one.argval if isinstance(one.argval, tuple) else (one.argval,) for one in dis.get_instructions(function))
    return not any({parameter, "locals", "vars"} & {name for name in names if isinstance(name, str)} for names in used)
