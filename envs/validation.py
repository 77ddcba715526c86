"""The gate between a learner and an environment that we do not control.

Compiled code checks no bounds, so everything such an environment says is checked here, once for Python,
remote and users' compiled environments alike, while its values are encoded for the learner.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from bellmesh.core.arrays import Array, Flags, Floats, Ints, apart
from bellmesh.core.jit.intrinsics import call_python
from bellmesh.core.jit.kernels import kernel
from bellmesh.core.objective import MAX_REWARD
from bellmesh.core.spaces import Box, Finite, Space
from bellmesh.envs.description import Description
from bellmesh.envs.environment import Batch, Engine, Session
from bellmesh.envs.rewards import why_unsound

_OUTSIDE_SPACE, _BAD_REWARD, _NO_LEGAL_ACTION = 1, 2, 3
_BEGUN, _UNDER_WAY = range(2)
_RESET, _STEP = 1, 2
BOX_SLACK = 1e-6
"""Bounds stated in single precision are often passed by a rounding error."""


class _Breach(Exception):
    """The environment broke its contract. `Checked.breach` says how."""


class Codec(Protocol):
    """A `@kernel` class that converts a lane between the environment's `values` and the encoded form of a learner."""

    @property
    def values(self) -> Array:
        """A row for each lane, and a column for each dimension of the space."""

    def encode(self, lane: int, encoded: Array, /) -> bool:
        """Write the lane's value into `encoded`, and return whether it is in the space."""

    def decode(self, lane: int, encoded: Array, /) -> None:
        """Write the lane's entry of `encoded` into `values`."""


@kernel
class _IndexCodec(NamedTuple):
    """The codec of an indexed space. An index is a mixed-radix number whose digits are the parts."""

    given: Ints
    """The values in the shape in which they were given."""
    values: Ints
    """The same, with a column for each part."""
    starts: Ints
    sizes: Ints

    def encode(self, lane: int, indices: Ints) -> bool:
        index, inside = 0, True
        for i in range(len(self.sizes)):
            value = self.values[lane, i]
            inside &= self.starts[i] <= value < self.starts[i] + self.sizes[i]
            index = index * self.sizes[i] + value - self.starts[i]
        indices[lane] = index if inside else 0
        return inside

    def decode(self, lane: int, indices: Ints) -> None:
        index = indices[lane]
        for i in range(len(self.sizes) - 1, 0, -1):
            self.values[lane, i] = self.starts[i] + index % self.sizes[i]
            index //= self.sizes[i]
        self.values[lane, 0] = self.starts[0] + index


@kernel
class _PartsCodec(NamedTuple):
    """The codec of a tuple space that is too large to index. It checks each part, and passes the values on."""

    given: Ints
    values: Ints
    starts: Ints
    sizes: Ints

    def encode(self, lane: int, vectors: Ints) -> bool:
        inside = True
        for i in range(len(self.sizes)):
            value = self.values[lane, i]
            fits = self.starts[i] <= value < self.starts[i] + self.sizes[i]
            vectors[lane, i] = value if fits else self.starts[i]
            inside &= fits
        return inside

    def decode(self, lane: int, vectors: Ints) -> None:
        for i in range(len(self.sizes)):
            self.values[lane, i] = vectors[lane, i]


@kernel
class _BoxCodec(NamedTuple):
    """The codec of a box. It checks a vector that it encodes, and clips one that it decodes."""

    values: Floats
    low: Floats
    high: Floats

    def encode(self, lane: int, vectors: Floats) -> bool:
        inside = True
        for i in range(len(self.low)):
            value = vectors[lane, i] = self.values[lane, i]
            slack = BOX_SLACK * max(1.0, abs(value))
            inside &= math.isfinite(value) and self.low[i] - slack <= value <= self.high[i] + slack
        return inside

    def decode(self, lane: int, vectors: Floats) -> None:
        for i in range(len(self.low)):
            self.values[lane, i] = min(max(vectors[lane, i], self.low[i]), self.high[i])


def codec(space: Space, values: Array) -> Codec:
    """The codec of a space. It shares `values`, which has a row for each lane."""
    if not isinstance(space, Finite):
        return _BoxCodec(values, *space.bounds())
    starts, sizes = np.array([(part.start, part.size) for part in space.parts], np.int64).T.copy()
    kind = _IndexCodec if space.is_indexed else _PartsCodec
    return kind(values[:], values.reshape(len(values), -1), starts, sizes)


def observation_codec(space: Space, values: Array) -> Codec:
    """As `codec`, but a box takes any finite vector as it is. Gymnasium does not enforce bounds, and many pass them."""
    if isinstance(space, Box):
        space = Box(np.full_like(space.low, -np.inf), np.full_like(space.high, np.inf))
    return codec(space, values)


def _why_outside(space: Space, value: Array) -> str:
    """Why `observation_codec` refused a value, as the end of a sentence about it."""
    if not isinstance(space, Finite):
        return "is not finite"
    if space.dimensions > 1:
        for place, (part, number) in enumerate(zip(space.parts, value.tolist(), strict=True)):
            last = part.start + part.size - 1
            if not part.start <= number <= last:
                return f"is outside {space}: {part.title or f'part {place}'} must be from {part.start} to {last}"
    return f"is outside {space}"


@kernel
def _has_choice(legal: Flags | None, lane: int) -> bool:
    if legal is None:
        return True
    for action in range(legal.shape[1]):  # noqa: SIM110
        if legal[lane, action]:
            return True
    return False


@kernel
class Checked(NamedTuple):
    """An engine that checks and encodes all that `inner` says. `inner` works in plain values, on the batch `raw`."""

    inner: Engine
    raw: Batch
    observations: Codec
    actions: Codec
    breach: Ints
    """The reason for the last refusal, and its lane."""
    calls: Ints
    """How many resets have _BEGUN, and which call is _UNDER_WAY, so that an error can say whose it is and when."""

    def step(self, batch: Batch, count: int) -> None:
        for lane in range(count):
            self.actions.decode(lane, batch.action)
        self.calls[_UNDER_WAY] = _STEP
        self.inner.step(self.raw, count)
        for lane in range(count):
            if not abs(batch.reward[lane]) <= MAX_REWARD:
                self.refuse(_BAD_REWARD, lane)
            self.admit(batch, lane)
        self.calls[_UNDER_WAY] = 0

    def reset(self, batch: Batch, count: int) -> None:
        self.calls[_BEGUN] += count > 0
        self.calls[_UNDER_WAY] = _RESET
        self.inner.reset(self.raw, count)
        for i in range(count):
            lane = batch.lanes[i]
            batch.terminated[lane] = batch.truncated[lane] = False
            self.admit(batch, lane)
        self.calls[_UNDER_WAY] = 0

    def admit(self, batch: Batch, lane: int) -> None:
        if not self.observations.encode(lane, batch.observation):
            self.refuse(_OUTSIDE_SPACE, lane)
        if not batch.terminated[lane] and not _has_choice(batch.legal, lane):
            self.refuse(_NO_LEGAL_ACTION, lane)

    def refuse(self, reason: int, lane: int) -> None:
        self.breach[0] = reason
        self.breach[1] = lane
        raise _Breach


@kernel
class Hosted(NamedTuple):
    """An engine whose work is done by two Python functions, named by their `id`."""

    stepper: int
    resetter: int

    def step(self, batch: Batch, count: int) -> None:
        call_python(self.stepper, count)

    def reset(self, batch: Batch, count: int) -> None:
        call_python(self.resetter, count)


class CheckedSession(Session):
    """A session behind the gate. Its environment reads and writes values in `raw`, and learners see `batch`.

    A subclass calls `drive` or `host` as it starts. `room` makes the arrays of `raw`, for one that needs another type.
    """

    engine: Checked

    def __init__(
        self,
        description: Description,
        lanes: int,
        room: Callable[[Space, int], Array] = lambda space, lanes: space.value_array(lanes),
    ) -> None:
        self.description = description
        self.batch = apart(Batch.empty(description, lanes))
        self.raw = self.batch._replace(
            observation=room(description.observations, lanes), action=room(description.actions, lanes)
        )

    def drive(self, inner: Engine) -> None:
        """Step the environment by a compiled engine."""
        observations = observation_codec(self.description.observations, self.raw.observation)
        actions = codec(self.description.actions, self.raw.action)
        breach, calls = np.zeros(2, np.int64), apart(np.zeros(2, np.int64))
        self.engine = Checked(inner, self.raw, observations, actions, breach, calls)

    def host(self, step: Callable[[int], None], reset: Callable[[int], None]) -> None:
        """Step the environment by two Python functions, each of which takes a count of lanes."""
        self._hosted = step, reset
        self.drive(Hosted(id(step), id(reset)))

    def restore(self, snapshot: bytes) -> None:
        self._restore(snapshot)
        _admit_all(self.engine, self.batch)

    def _restore(self, snapshot: bytes) -> None:
        super().restore(snapshot)

    @property
    def is_at_work(self) -> bool:
        return bool(self.engine.calls[_UNDER_WAY])

    @property
    def is_resetting(self) -> bool:
        return bool(self.engine.calls[_UNDER_WAY] == _RESET)

    def moment(self, ticks: Ints) -> str:
        if not self.is_resetting:
            return super().moment(ticks)
        later = f"In the reset after step {ticks[0]:,}" if ticks[0] else "In a later reset"
        return {1: "In the first reset", 2: "In the second reset"}.get(int(self.engine.calls[_BEGUN]), later)

    def _explain(self, error: Exception) -> str:
        self.engine.calls[_UNDER_WAY] = 0
        if not isinstance(error, _Breach):
            return super()._explain(error)
        reason, lane = self.engine.breach
        seen, reward, space = self.raw.observation[lane].tolist(), self.raw.reward[lane], self.description.observations
        wrong = _why_outside(space, self.raw.observation[lane])
        what = {
            _OUTSIDE_SPACE: f"the observation {seen}, which {wrong}",
            _BAD_REWARD: f"the reward {reward}, which {why_unsound(reward)}",
            _NO_LEGAL_ACTION: f"the observation {seen} with no legal action, though the episode has not ended",
        }[reason]
        return f"{self.description.name} returned {what} (lane {lane})."


@kernel
def _admit_all(engine: Checked, batch: Batch) -> None:
    for lane in range(len(batch.reward)):
        engine.admit(batch, lane)
