"""Compiled simulators: `@simulator` classes, and the engine that steps a batch of their lanes."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bellmesh.core import options as option_tools
from bellmesh.core.arrays import Array, Flags, Ints, Seeds, apart
from bellmesh.core.errors import InputError
from bellmesh.core.jit.fingerprint import fingerprint
from bellmesh.core.jit.intrinsics import read, write
from bellmesh.core.jit.kernels import kernel, with_defaults
from bellmesh.core.objective import Objective
from bellmesh.core.spaces import Box, Space
from bellmesh.core.streams import Stream
from bellmesh.core.user_code.loading import target_of
from bellmesh.envs.description import Description
from bellmesh.envs.environment import OWN_START, Batch, Environment, Session
from bellmesh.envs.validation import CheckedSession


@dataclass(frozen=True)
class Layout:
    """What a simulator's `describe` returns."""

    observations: Space
    actions: Space
    state_size: int = 1
    """The length of the array in which each lane keeps its state."""
    state_type: type = np.int64
    step_limit: int | None = None
    """Episodes are cut off after this many steps."""
    objective: Objective | None = None
    costs: bool = False
    """Report results as costs. `step` still returns rewards: costs with the sign changed."""
    settable_states: int = 0
    """`place` accepts any index below this."""
    hidden: bool = False
    """The observation does not reveal the state."""


class _Defaults:
    def allows(self, state: Array, action: int) -> bool:
        return True


def simulator(cls: Any = None, /, **options: bool) -> Any:
    """Make a NamedTuple a compiled simulator. Its fields are its options. It defines:

    - `describe()`, in plain Python, returning a `Layout`;
    - `reset(state, rng)`, which fills in `state` and returns the observation;
    - `step(state, action, rng)`, which updates `state` and returns (observation, reward, terminated);
    - optionally `allows(state, action)`, and `place(state, index, rng)`, which is `reset` to a given state.
    """
    if cls is None:
        return functools.partial(simulator, **options)
    cls.__simulator__ = True
    return with_defaults(cls, (_Defaults,), ("describe", "reset", "step"), **options)


def is_simulator(cls: Any) -> bool:
    return isinstance(cls, type) and hasattr(cls, "__simulator__")


@kernel
class Simulated(NamedTuple):
    """The engine that steps a simulator's lanes."""

    simulator: Any
    state: Array
    steps_left: Ints
    counters: Seeds
    step_limit: int
    first_action: int
    settable: bool | None
    """None if the simulator has no `place`, so that the call is never compiled."""

    def step(self, batch: Batch, count: int) -> None:
        for lane in range(count):
            observation, reward, terminated = self.simulator.step(
                self.state[lane], batch.action[lane], Stream(self.counters, lane)
            )
            self.steps_left[lane] -= 1
            batch.truncated[lane] = self.steps_left[lane] <= 0
            batch.terminated[lane] = terminated
            batch.reward[lane] = reward
            write(batch.observation, lane, observation)
            _fill_mask(self, batch.legal, lane)

    def reset(self, batch: Batch, count: int) -> None:
        for i in range(count):
            lane = read(batch.lanes, i)
            _begin(self, self.settable, batch.observation, lane, batch.starts[i])
            self.steps_left[lane] = self.step_limit
            batch.terminated[lane] = batch.truncated[lane] = False
            _fill_mask(self, batch.legal, lane)

    @classmethod
    def of(cls, instance: Any, layout: Layout, seeds: Seeds) -> "Simulated":
        state: Array = np.zeros((len(seeds), layout.state_size), layout.state_type)
        limit = layout.step_limit or np.iinfo(np.int64).max
        constants = limit, layout.actions.offset, hasattr(instance, "place") or None
        return cls(instance, state, np.zeros(len(seeds), np.int64), seeds.copy(), *constants)

    def arrays(self, batch: Batch) -> list[Array]:
        """Everything that a snapshot holds."""
        seen = [batch.observation, batch.terminated, batch.truncated]
        return [self.state, self.steps_left, self.counters, *seen, *([] if batch.legal is None else [batch.legal])]


@kernel
def _begin(engine: Simulated, settable: bool | None, observations: Array, lane: int, start: int) -> None:
    state, rng = engine.state[lane], Stream(engine.counters, lane)
    if settable is not None:  # noqa: SIM102
        if start != OWN_START:
            return write(observations, lane, engine.simulator.place(state, start, rng))
    return write(observations, lane, engine.simulator.reset(state, rng))


@kernel
def _fill_mask(engine: Simulated, legal: Flags | None, lane: int) -> None:
    if legal is not None:
        for action in range(legal.shape[1]):
            legal[lane, action] = engine.simulator.allows(engine.state[lane], engine.first_action + action)


class SimulatorEnvironment(Environment):
    """A `@simulator` class with its options."""

    offers = ("a simulator",)

    def __init__(self, name: str, code: Any, options: dict[str, Any]) -> None:
        self._code, self._options = code, options
        instance = self.simulator
        layout = instance.describe()
        if not isinstance(layout, Layout):
            raise InputError(f"{name}: describe() must return a bellmesh.Layout, not {layout!r}.")
        masked = type(instance).allows is not _Defaults.allows
        if masked and isinstance(layout.actions, Box):
            raise InputError(f"{name}: allows() needs discrete actions.")
        if layout.settable_states and not hasattr(instance, "place"):
            raise InputError(f"{name} declares settable states, so it needs a method called 'place'.")
        self.description = Description(
            name,
            layout.observations,
            layout.actions,
            objective=layout.objective,
            masked=masked,
            costs=layout.costs,
            settable_states=layout.settable_states,
            restorable=True,
            hidden=layout.hidden,
            compiled=True,
        )

    @property
    def identity(self) -> str:
        return fingerprint(self.simulator)

    @property
    def definition(self) -> Any:
        return self.simulator

    def open(self, seeds: Seeds) -> Session:
        return _SimulatorSession(self.description, self.simulator, seeds)

    @property
    def simulator(self) -> Any:
        """A new instance."""
        target = target_of(self._code)
        return (
            target if not callable(target) else option_tools.call(target, self._options) if self._options else target()
        )


class _SimulatorSession(CheckedSession):
    def __init__(self, description: Description, instance: Any, seeds: Seeds) -> None:
        super().__init__(description, len(seeds))
        self.drive(apart(Simulated.of(instance, instance.describe(), seeds)))

    def _state(self) -> list[Array]:
        return self.engine.inner.arrays(self.raw)  # type: ignore[no-any-return]
