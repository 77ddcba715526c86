"""What a learner is: a NamedTuple of arrays and parts, with `build`, `act`, `learn` and `estimate`."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, Protocol, overload

from bellmesh.agents.contract.estimate import Estimate, Uncertainty
from bellmesh.agents.contract.step import Choice, Legal, Transition
from bellmesh.agents.contract.task import Task
from bellmesh.agents.contract.traits import Needs
from bellmesh.agents.state import declare_roles
from bellmesh.core.errors import InputError
from bellmesh.core.jit.kernels import with_defaults
from bellmesh.core.jit.returns import ACTION_AND_PROBABILITY
from bellmesh.core.streams import Stream


class OptionalMethods(Protocol):
    """The methods that a learner may leave out, with what they then do."""

    def begin(self, lane: int) -> None:
        """Compiled: an episode starts in this lane."""
        return

    def catch_up(self, lane: int, steps: int, taken: Any) -> None:
        """Compiled, when served, before `act`: the episode has had `steps` actions, of which the last was `taken`.

        In training `learn` follows each `act`. In service a reward can come late, so `learn` may lag far behind.
        """
        return

    def pass_over(self, lane: int, step: Transition) -> None:
        """Compiled, when served: in place of `learn`, for a step whose reward never came."""
        self.begin(lane)

    def uncertainty(self, task: Task) -> Uncertainty | None:
        """What its posterior says, if it has one."""
        return None


class Learner(OptionalMethods, Protocol):
    """The whole contract of a learner. `learner` makes a NamedTuple into one.

    It and each of its parts may also define:

    - `traits(task)`, which returns its `Traits`;
    - `rebuild()`, which brings `Derived` arrays up to date after several workers' changes are merged;
    - `settle()`, which runs on the merged state after every round;
    - `has_room(steps)`, compiled, and `grown(steps)`, if it has arrays of its own that must grow between steps.
    """

    def act(self, lane: int, state: Any, legal: Legal, rng: Stream) -> Choice:
        """Compiled: a legal action for a lane's episode, and the probability with which it was chosen."""

    def learn(self, lane: int, step: Transition, rng: Stream) -> None:
        """Compiled: learn from a step of a lane's episode."""

    def estimate(self, task: Task) -> Estimate:
        """What it has learned so far."""


class LearnerClass(Protocol):
    """A class that `learner` has decorated."""

    needs: Needs
    build: Callable[..., Learner]
    """A class method, `build(task, **options)`. Its keywords are the learner's options."""


@overload
def learner[T](cls: type[T], /) -> type[T]: ...
@overload
def learner[T](*, needs: Needs = ..., defaults: type = ..., **options: bool) -> Callable[[type[T]], type[T]]: ...
def learner(cls: type | None = None, /, *, needs: Needs = Needs(), defaults: type = object, **options: bool) -> object:
    """Make a NamedTuple a `Learner`. Each of its arrays is annotated with a role: see `agents.state`.

    Any method that it lacks is taken from the class `defaults`, and then from `OptionalMethods`. Other keywords go to
    `kernel`.
    """
    if cls is None:
        return functools.partial(learner, needs=needs, defaults=defaults, **options)
    if not isinstance(needs, Needs):
        raise InputError(f"needs must be a bellmesh.Needs, not {needs!r}.")
    required, returns = ("build", "act", "learn", "estimate"), {"act": ACTION_AND_PROBABILITY}
    cls = with_defaults(cls, (defaults, OptionalMethods), required, returns=returns, **options)
    if inspect.isfunction(build := vars(cls).get("build")) and build.__code__.co_varnames[:1] in (("cls",), ("self",)):
        raise InputError(f"{cls.__qualname__}.build must be a @classmethod, as in build(cls, task).")
    type.__setattr__(cls, "needs", needs)
    return declare_roles(cls)
