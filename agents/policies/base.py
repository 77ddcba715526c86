"""What the kinds of policy share: being called from Python, and the usual answers of the `Policy` protocol."""

import abc
import dataclasses
import functools
import numbers
import random
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from bellmesh.agents.contract import ANY_ACTION, ActionTable, Actor, Advice, Chooser, Policy, StoredPolicy, UsersRule
from bellmesh.agents.policies.actors import Memoryless
from bellmesh.agents.policies.matching import require_same_names, require_shapes, shapes_of, spaces_of
from bellmesh.core.arrays import Array, Flags, Seeds
from bellmesh.core.errors import InputError
from bellmesh.core.jit.intrinsics import read, write
from bellmesh.core.jit.kernels import kernel
from bellmesh.core.objective import Objective
from bellmesh.core.spaces import Encoded, Space, require_indexed
from bellmesh.core.streams import Stream, Use, spawn
from bellmesh.envs.environment import Environment
from bellmesh.envs.tables.model import Model

REFUSE, ANY_LEGAL, GENERALISE = "refuse", "any legal action", "generalise"
"""Values of `Policy.otherwise`."""


@dataclass(eq=False, repr=False)
class BasePolicy(abc.ABC):
    """A kind of policy defines `chooser` or `actor`, and `definition`. `Policy` says what each method does."""

    observations: Space
    actions: Space
    model: Model | None = field(default=None, kw_only=True)
    """The known model of its environment, which says what is legal unless the caller does."""

    @property
    def name(self) -> str:
        return "The policy"

    @property
    def otherwise(self) -> str:
        return GENERALISE

    @property
    def remembers(self) -> bool:
        return False

    @property
    def reads_step(self) -> bool:
        return False

    @property
    def always_answers(self) -> bool:
        return False

    @property
    def users_rule(self) -> UsersRule | None:
        return None

    @property
    @abc.abstractmethod
    def definition(self) -> object: ...

    def __call__(
        self, observation: object, step: int | Iterable[object] = 0, legal: Iterable[object] | None = None
    ) -> Any:
        if isinstance(step, Iterable):  # Most policies have no use for the step, so `legal` may take its place.
            return self(observation, 0, step)
        advice, _ = self._asked(observation, step, legal)
        if not isinstance(advice, dict):
            return self.actions.clip(advice)
        (action,) = random.choices(list(advice), list(advice.values())) if len(advice) > 1 else advice
        return None if action == ANY_ACTION else self.actions.item(action)

    def probabilities(
        self, observation: object, step: int = 0, legal: Iterable[object] | None = None
    ) -> dict[Any, float]:
        if self.remembers:
            raise InputError("This policy remembers, so one observation does not settle its probabilities.")
        advice, allowed = self._asked(observation, step, legal)
        if not isinstance(advice, dict):
            raise InputError("A continuous action has no probability.")
        return {
            self.actions.item(one): p
            for one, p in with_legal_actions(advice, allowed or range(self.actions.flags)).items()
        }

    def reset(self) -> None:
        vars(self).pop("_caller", None)

    def advice(self, observation: Encoded, step: int, legal: Sequence[int]) -> Advice:
        """By default, what its actor does."""
        action = self._caller.act(observation, None if self.remembers else step, legal)
        return action if action.ndim else {int(action): 1.0}

    def chooser(self) -> Chooser:
        raise InputError("This policy remembers, so a state has no one action or value under it. Use `evaluate`.")

    def actor(self, lanes: int) -> Actor:
        return Memoryless(self.chooser())

    def as_table(self, model: Model | None, steps: int | None = None) -> ActionTable | None:
        return None

    def for_environment(self, env: Environment) -> Policy:
        """By default it goes by position, so the environment must list the same names in the same order."""
        require_shapes(shapes_of(self.observations, self.actions), env)
        moved = self._moved_to(env)
        require_same_names(spaces_of(self.observations, self.actions), spaces_of(moved.observations, moved.actions))
        return moved

    def require_objective(self, objective: Objective) -> None:
        return

    def refusal(self, compiled: object) -> str:
        return f"{self.name} chose an action that is not legal in its state."

    def notes(self) -> tuple[str, ...]:
        return ()

    def stored(self) -> StoredPolicy | None:
        return None

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {' and '.join(shapes_of(self.observations, self.actions))}>"

    def __getstate__(self) -> dict[str, object]:
        """Its compiled forms hold addresses in this process, so they are left behind."""
        return {one.name: getattr(self, one.name) for one in dataclasses.fields(self)}

    def _moved_to(self, env: Environment) -> Self:
        """With the environment's spaces and model, and no check."""
        about = env.description
        return dataclasses.replace(self, observations=about.observations, actions=about.actions, model=env.model)

    def _asked(self, observation: object, step: int, legal: Iterable[object] | None) -> tuple[Advice, list[int]]:
        """Its advice for a caller's observation, and the indices of the legal actions if those are known."""
        if not isinstance(step, numbers.Integral) or step < 0:
            raise InputError(f"The step must be a whole number from 0, not {step!r}.")
        seen = self.observations.encode(observation, "observation")
        if legal is None:
            allowed = self.model.actions_in(int(seen)) if self.model else []
        elif not (allowed := [require_indexed(self.actions, "`legal`").index(one, "action") for one in legal]):
            raise InputError("`legal` must list at least one action.")
        return self._checked(self.advice(seen, step, allowed), [] if legal is None else allowed, observation), allowed

    def _checked(self, advice: Advice, legal: list[int], observation: object) -> Advice:
        """The advice, unless it is a refusal or strays from the actions that the caller has listed."""
        if isinstance(advice, dict) and (not advice or (legal and advice.keys() - {ANY_ACTION, *legal})):
            raise InputError(f"{self.name} has no {'legal ' * bool(advice)}action for the observation {observation!r}.")
        return advice

    @functools.cached_property
    def _caller(self) -> _Caller:
        return _Caller(self.actor(1), self.observations, self.actions)


def with_legal_actions(advice: Mapping[int, float], legal: Sequence[int]) -> dict[int, float]:
    """The probabilities that are above 0, with that of `ANY_ACTION` shared equally among the legal actions."""
    chances = dict(advice)
    if free := chances.pop(ANY_ACTION, 0.0):
        for action in legal:
            chances[action] = chances.get(action, 0.0) + free / len(legal)
    return {action: chance for action, chance in chances.items() if chance}


class _Caller:
    """One lane of an actor, asked from Python."""

    def __init__(self, actor: Actor, observations: Space, actions: Space) -> None:
        self._actor, self._counters, self._steps = actor, spawn(0, Use.EVALUATED_POLICY, 1), 0
        self._seen, self._taken, self._flags = observations.array(1), actions.array(1), actions.flags

    def act(self, observation: Encoded, step: int | None, legal: Sequence[int]) -> Array:
        """With no `step`, it is the number of calls so far."""
        mask = np.full(self._flags, not legal)
        mask[list(legal)], self._seen[0] = True, observation
        _play(self._actor, self._seen, self._steps if step is None else int(step), self._taken, mask, self._counters)
        self._steps += 1
        return np.array(self._taken[0])


@kernel
def _play(actor: Actor, seen: Array, step: int, taken: Array, legal: Flags, counters: Seeds) -> None:
    write(taken, 0, actor.play(0, read(seen, 0), step, read(taken, 0), legal, Stream(counters, 0))[0])
