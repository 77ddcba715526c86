"""Compiled simulators: `@simulator` classes, and the engine that steps a batch of their lanes."""

import functools
import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, overload

import numpy as np
from numpy.typing import DTypeLike

from bellmesh.core import options as option_tools
from bellmesh.core.arrays import Array, Flags, Ints, Seeds, apart
from bellmesh.core.errors import (
    BellmeshError,
    InputError,
    is_same_fault,
    raised_in_compiled_code,
    summarise,
    users_frame,
)
from bellmesh.core.jit.fingerprint import fingerprint
from bellmesh.core.jit.intrinsics import read, write
from bellmesh.core.jit.kernels import kernel, with_defaults
from bellmesh.core.jit.plain import as_plain_python
from bellmesh.core.jit.returns import FLAG, OBSERVATION, OBSERVATION_REWARD_TERMINATED
from bellmesh.core.objective import Objective
from bellmesh.core.spaces import Space, indexed
from bellmesh.core.spaces.text import parse_space
from bellmesh.core.streams import Stream
from bellmesh.core.user_code.loading import target_of
from bellmesh.envs.description import Description, check_actions
from bellmesh.envs.environment import OWN_START, Batch, Environment, Session
from bellmesh.envs.validation import CheckedSession

# A failing call may depend on chance, so it is repeated this often in search of its line.
_REPEATS = 1000


@dataclass(frozen=True, init=False)
class Layout:
    """What a simulator's `describe` returns: its spaces, the array that holds its state, and how episodes run.

    A space may be given as text: "0:5" is the numbers 0 to 5, "a,b" are names for 0 and 1, and "stock=0:59,day=0:6"
    has two named parts. Here is a simulator with two state variables:

        Layout("stock=0:59,day=0:6", "0:20", state_size=2, costs=True)
    """

    observations: Space
    """What `reset` and `step` show: a number or, for several parts or a box, a tuple or an array such as the state."""
    actions: Space
    """What `step` is given: a number, or an array for several parts or a box."""
    state_size: int = 1
    """The length of the array in which each lane keeps its state: one entry for each state variable."""
    state_type: DTypeLike = np.int64
    """The NumPy type of that array. A state with fractions needs `np.float64`."""
    step_limit: int | None = None
    """Episodes are cut off after this many steps. With None or 0 they are not."""
    objective: Objective | None = None
    """What to optimise when a command is given no objective."""
    costs: bool = False
    """Report results as costs. `step` still returns rewards: costs with the sign changed."""
    settable_states: int = 0
    """`place` accepts any index below this, for exploring starts."""
    hidden: bool = False
    """The observation does not reveal the state."""

    def __init__(
        self,
        observations: Space | str,
        actions: Space | str,
        state_size: int = 1,
        state_type: DTypeLike = np.int64,
        step_limit: int | None = None,
        objective: Objective | None = None,
        costs: bool = False,
        settable_states: int = 0,
        hidden: bool = False,
    ) -> None:
        if not isinstance(objective, Objective | None):
            raise _wrong("objective", "a bellmesh.Objective, such as Objective(0.95), or None", objective)
        if step_limit is not None:
            _whole("step_limit", step_limit, 0)
        vars(self).update(
            observations=_space("observations", observations),
            actions=_space("actions", actions),
            state_size=_whole("state_size", state_size, 1),
            state_type=_number_type(state_type),
            step_limit=step_limit,
            objective=objective,
            costs=_flag("costs", costs),
            settable_states=_whole("settable_states", settable_states, 0),
            hidden=_flag("hidden", hidden),
        )


def _wrong(field: str, wanted: str, given: object) -> InputError:
    return InputError(f"A Layout's {field} must be {wanted}, not {given!r:.80}.")


def _space(field: str, given: object) -> Space:
    if isinstance(given, Space):
        return given
    if not isinstance(given, str):
        raise _wrong(field, 'a bellmesh.Discrete, Tuple or Box, or text such as "stock=0:59,day=0:6"', given)
    try:
        return parse_space(given)
    except InputError as error:
        raise InputError(f"A Layout's {field} cannot be {given!r:.80}. {error}") from None


def _whole(field: str, given: object, least: int) -> int:
    """A whole number, which may be written 1e6."""
    if not isinstance(given, int | float | np.integer | np.floating) or not least <= given < 2**63 or given % 1:
        raise _wrong(field, f"a whole number that is at least {least}", given)
    return int(given)


def _flag(field: str, given: object) -> bool:
    if not isinstance(given, numbers.Integral | np.bool_) or given not in (0, 1):
        raise _wrong(field, "True or False", given)
    return bool(given)


def _number_type(given: DTypeLike) -> DTypeLike:
    """A type of number, or a record of them."""
    error = _wrong("state_type", "a type of number, such as np.int64 or np.float64", given)
    try:
        kind = np.dtype(given).kind
    except TypeError, ValueError:
        raise error from None
    if kind not in "biufcV":
        raise error
    return given


class Simulator(Protocol):
    """An instance of a `@simulator` class, which says what the methods do. It may also have `place`.

    The types of the action and the observation depend on the spaces.
    """

    def describe(self) -> Layout: ...
    def reset(self, state: Array, rng: Stream, /) -> object: ...
    def step(self, state: Array, action: Any, rng: Stream, /) -> tuple[object, float, bool]: ...
    def allows(self, state: Array, action: int, /) -> bool: ...


class _Defaults:
    def allows(self, state: Array, action: int) -> bool:
        return True


@overload
def simulator[T: type](cls: T, /, **options: bool) -> T: ...
@overload
def simulator[T: type](**options: bool) -> Callable[[T], T]: ...
def simulator(cls: Any = None, /, **options: bool) -> object:
    """Make a NamedTuple a compiled simulator. Its fields are its options. It defines:

    - `describe()`, in plain Python, returning a `Layout`;
    - `reset(state, rng)`, which fills in `state` and returns the observation;
    - `step(state, action, rng)`, which updates `state` and returns (observation, reward, terminated);
    - optionally `allows(state, action)`, and `place(state, index, rng)`, which is `reset` to a given state.

    An observation of several parts is a tuple of numbers, or an array such as `state` itself.
    """
    if cls is None:
        return functools.partial(simulator, **options)
    cls.__simulator__ = True
    returns = {"reset": OBSERVATION, "place": OBSERVATION, "step": OBSERVATION_REWARD_TERMINATED, "allows": FLAG}
    return with_defaults(cls, (_Defaults,), ("describe", "reset", "step"), returns=returns, **options)


def is_simulator(cls: object) -> bool:
    """Whether this is a class that `@simulator` has made."""
    return isinstance(cls, type) and hasattr(cls, "__simulator__")


@kernel
class Simulated(NamedTuple):
    """The engine that steps a simulator's lanes."""

    simulator: Any
    """A `Simulator`, with `place` if `settable` says so."""
    state: Array
    steps_left: Ints
    counters: Seeds
    """The state of each lane's random stream."""
    step_limit: int
    first_action: int
    """The number by which the simulator knows the action of index 0."""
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
    def of(cls, instance: Simulator, layout: Layout, seeds: Seeds) -> Simulated:
        """The engine with one lane for each seed."""
        state: Array = np.zeros((len(seeds), layout.state_size), layout.state_type)
        limit = layout.step_limit or np.iinfo(np.int64).max
        constants = limit, layout.actions.offset, hasattr(instance, "place") or None
        return cls(instance, state, np.zeros(len(seeds), np.int64), seeds.copy(), *constants)

    def arrays(self, batch: Batch) -> list[Array]:
        """The arrays that a snapshot holds."""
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
    """A compiled simulator as an environment. `code` is a `@simulator` class, a factory or an instance."""

    offers = ("a simulator",)

    def __init__(self, name: str, code: object, options: Mapping[str, object]) -> None:
        self._code, self._options = code, dict(options)
        instance = self.simulator
        try:
            layout = instance.describe()
        except BellmeshError:
            raise
        except Exception as error:
            raise InputError(f"{name}: describe() raised {summarise(error)}") from error
        if not isinstance(layout, Layout):
            raise InputError(f"{name}: describe() must return a bellmesh.Layout, not {layout!r}.")
        check_actions(name, layout.actions)
        masked = getattr(type(instance), "allows", None) is not _Defaults.allows
        if masked and not indexed(layout.actions):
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
    def definition(self) -> object:
        return self.simulator

    def open(self, seeds: Seeds) -> Session:
        return _SimulatorSession(self.description, self.simulator, seeds)

    @property
    def simulator(self) -> Simulator:
        """The instance to step. If the environment was given a class or a factory, it is a new one."""
        target = target_of(self._code)
        instance: Simulator = (
            target if not callable(target) else option_tools.call(target, self._options) if self._options else target()
        )
        return instance


class _SimulatorSession(CheckedSession):
    def __init__(self, description: Description, instance: Simulator, seeds: Seeds) -> None:
        super().__init__(description, len(seeds))
        self._simulated = apart(Simulated.of(instance, instance.describe(), seeds))
        self.drive(self._simulated)

    def _state(self) -> list[Array]:
        return self._simulated.arrays(self.raw)

    def _explain(self, error: Exception) -> str:
        """Compiled code does not say which array was too short, so this adds the likeliest cause."""
        text = super()._explain(self._with_line(error))
        size, parts = self._simulated.state.shape[1], self.description.observations.dimensions
        is_wrong_length = type(error) is ValueError and size == 1 < parts
        if not (isinstance(error, IndexError) or is_wrong_length):
            return text
        seen = f", and its observation has {parts} parts" * (parts > 1)
        return f"{text}. Its Layout has state_size={size}{seen}: `state` needs an entry for each state variable."

    def _with_line(self, error: Exception) -> Exception:
        """Machine code leaves no traceback. So the calls are made again as plain Python, on copies of the lanes.

        Returns the same kind of error from there if it recurs, and otherwise the original.
        """
        if not raised_in_compiled_code(error) or users_frame(error):
            return error
        engine, rng = self._simulated, Stream(self._simulated.counters.copy(), 0)
        lanes, seen = np.resize(np.flatnonzero(~self.raw.terminated), _REPEATS), self.raw.observation[:1].copy()
        try:
            with as_plain_python():
                for state, action in zip(engine.state[lanes], self.raw.action[lanes], strict=True):
                    if self.is_resetting:
                        write(seen, 0, engine.simulator.reset(state, rng))
                    elif not self.description.masked or engine.simulator.allows(state, action):
                        write(seen, 0, engine.simulator.step(state, action, rng)[0])
        except Exception as again:
            return again if is_same_fault(again, error) else error
        return error
