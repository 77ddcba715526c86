"""A policy that is a user's function."""

import dataclasses
import dis
import functools
import inspect
import itertools
import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np

from bellmesh.agents.contract import ActionTable, Advice, Chooser, Code, Policy, StoredPolicy, UsersRule, table_shape
from bellmesh.agents.policies.actors import PythonChooser
from bellmesh.agents.policies.base import BasePolicy
from bellmesh.agents.policies.rule_state import Generators, Snapshot
from bellmesh.core.errors import InputError, summarise
from bellmesh.core.options import parameters_of
from bellmesh.core.spaces import Encoded, Finite, Space
from bellmesh.core.user_code.loading import UserCode, target_of
from bellmesh.envs.environment import Environment
from bellmesh.envs.tables.model import Model

MAX_TABULATED = 20_000_000
_FEWEST_REPEATS, _MOST_REPEATS = 2000, 100_000


@dataclass(eq=False, repr=False)
class RulePolicy(BasePolicy):
    """A user's function from a state to an action, or to a dict of actions' probabilities.

    If it has a parameter called `step`, it is also told how many steps the episode has had. It is its own `UsersRule`.
    """

    code: Code | None
    """None only while a stored policy is being checked, before its code may run."""
    keywords: Mapping[str, float] = field(default_factory=dict)
    """Its tuned parameters."""
    title: str | None = None
    numbered_by: Space | None = None
    """For an answer that is a position: the actions that it counts along, if those are not `actions`."""
    has_memory: bool = field(default=False, init=False)

    @classmethod
    def restore(cls, stored: StoredPolicy, observations: Space, actions: Space) -> RulePolicy:
        return cls(observations, actions, stored.code, stored.recipe["parameters"])

    @property
    def name(self) -> str:
        return self.title or name_of(self.code)

    @property
    def reads_step(self) -> bool:
        return self._takes_step and not _ignores(target_of(self.code), "step")

    @property
    def users_rule(self) -> UsersRule:
        return self

    @property
    def definition(self) -> object:
        return self.code, dict(self.keywords)

    def advice(self, observation: Encoded, step: int, legal: Sequence[int] = ()) -> Advice:
        state = self.observations.item(observation)
        answer = self.answer(state, step)
        try:
            return self._understand(answer)
        except (ValueError, TypeError) as error:
            raise InputError(f"In state {state!r}, {self.name} returned {answer!r:.80}. {error}") from None

    def answer(self, state: object, step: int = 0) -> Any:
        """What the function itself returns."""
        try:
            return self._function(state, **self.keywords, **{"step": step} if self._takes_step else {})
        except Exception as error:
            raise InputError(f"In state {state!r}, {self.name} raised {summarise(error)}") from error

    def chooser(self) -> Chooser:
        if (watched := self._at_first) is None:
            return PythonChooser.of(self.advice, self.observations, self.actions)

        def ask_and_watch(observation: Encoded, step: int) -> Advice:
            advice = self.advice(observation, step)
            self.has_memory = self.has_memory or watched.seems_changed()
            return advice

        return PythonChooser.of(ask_and_watch, self.observations, self.actions)

    def as_table(self, model: Model | None, steps: int | None = None) -> ActionTable | None:
        """Where the rule fails, there is a gap. It has no table if it keeps a memory or draws its answers."""
        if not (shape := table_shape(self.observations, self.actions)) or not (
            steps := steps if self.reads_step else 1
        ):
            return None
        size = shape[0]
        if (calls := (len(model.live_states) if model else size) * steps) > MAX_TABULATED:
            raise InputError(f"{self.name} would be called {calls:,} times; the limit is {MAX_TABULATED:,}.")
        states, before = model.live_states.tolist() if model else range(size), self.random_state()
        answers: dict[int, Advice] = {}
        reasons = {}
        for step, state in itertools.product(range(steps), states):
            try:
                answers[step * size + state] = self.advice(state, step)
            except InputError as error:
                reasons[state] = str(error)
        if self.random_state() != before or not self._repeats(answers, size):
            return None
        entries = [(row, *entry) for row, one in answers.items() if isinstance(one, dict) for entry in one.items()]
        row, action, probability = np.array(entries).reshape(-1, 3).T
        return ActionTable.from_entries(row, action, probability, size, steps, reasons)

    def for_environment(self, env: Environment) -> Policy:
        """A rule is given items and answers with them, so it needs no matching."""
        return dataclasses.replace(self._moved_to(env), numbered_by=self.numbered_by or self.actions)

    def notes(self) -> tuple[str, ...]:
        if not (self._at_first and self.has_memory):
            return ()
        if self._at_first.can_be_copied:
            return (f"{self.name} changes as it is called, so each episode began with a new copy of it.",)
        return (
            f"{self.name} changes as it is called and cannot be copied, so what it remembers passes from each episode "
            "to the next. Give it a `step` parameter, and clear its memory at step 0.",
        )

    def stored(self) -> StoredPolicy:
        return StoredPolicy({"kind": "rule", "parameters": dict(self.keywords)}, {}, self.code)

    def keep_as_it_is(self) -> None:
        vars(self)["_at_first"] = Snapshot(self._function)

    def begin_episode(self) -> None:
        """The user's own function is never put back."""
        if self._at_first and self.has_memory:
            vars(self)["_function"] = self._at_first.copy() or self._function

    def has_changed(self) -> bool:
        self.has_memory = self.has_memory or bool(self._at_first and self._at_first.has_changed())
        return self.has_memory

    def random_state(self) -> list[object]:
        return self._generators.state()

    @functools.cached_property
    def _function(self) -> Callable[..., object]:
        return cast(Callable[..., object], target_of(self.code))

    @functools.cached_property
    def _takes_step(self) -> bool:
        return "step" in parameters_of(target_of(self.code)) and "step" not in self.keywords

    @functools.cached_property
    def _generators(self) -> Generators:
        return Generators(self.code)

    @functools.cached_property
    def _at_first(self) -> Snapshot | None:
        """Set by `keep_as_it_is`."""
        return None

    def _repeats(self, answers: dict[int, Advice], size: int) -> bool:
        """Whether it gives the same answers when asked again in another order, and stays as it is meanwhile.

        By now it has been asked once in every state, so any cache of its own is full.
        """
        rows = np.random.default_rng(0).permutation(np.fromiter(answers, np.int64))
        again = np.resize(rows, np.clip(len(rows), _FEWEST_REPEATS, _MOST_REPEATS)) if len(rows) else rows
        snapshot = Snapshot(self._function)
        for row in again.tolist():
            if self.advice(row % size, row // size) != answers[row] or snapshot.seems_changed():
                return False
        return not snapshot.has_changed()

    def _understand(self, answer: Any) -> Advice:
        if not isinstance(actions := self.actions, Finite):
            return np.asarray(actions.encode(answer, "action"), float)
        if isinstance(answer, np.ndarray | list):
            answer = tuple(answer) if np.ndim(answer) else np.asarray(answer).item()
        chances = answer if isinstance(answer, Mapping) else {answer: 1.0}
        if not (abs(sum(chances.values()) - 1) <= 1e-6 and min(chances.values()) >= 0):
            raise InputError("Probabilities must be 0 or more and sum to 1.")
        return {self._action_index(action, actions): float(chance) for action, chance in chances.items()}

    def _action_index(self, action: object, actions: Finite) -> int:
        """By name or value; or by position, if no action's name is a number."""
        numbered = self.numbered_by if isinstance(self.numbered_by, Finite) else actions
        if not actions.has_numbers and isinstance(action, numbers.Integral) and 0 <= int(action) < numbered.size:
            if numbered is actions or numbered.has_numbers:
                return int(action) if int(action) < actions.size else actions.index(action, "action")
            action = numbered.label(int(action))
        return actions.index(action, "action")


def name_of(code: object) -> str:
    """What messages call a user's function."""
    return str(code) if isinstance(code, UserCode) else getattr(code, "__name__", "the rule")


def _ignores(function: object, parameter: str) -> bool:
    """Whether a plain function never mentions one of its parameters."""
    if not inspect.isfunction(function) or parameter not in function.__code__.co_varnames:
        return False
    used = (one.argval if isinstance(one.argval, tuple) else (one.argval,) for one in dis.get_instructions(function))
    return not any({parameter, "locals", "vars"} & {name for name in names if isinstance(name, str)} for names in used)
