"""The gate between a learner and an environment that we do not control.

Compiled code checks no bounds, so everything such an environment says is checked here, once for Python,
remote and users' compiled environments alike, while its values are turned into indices.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from bellmesh.core.arrays import Array, Flags, Floats, Ints, apart
from bellmesh.core.jit.intrinsics import call_python
from bellmesh.core.jit.kernels import kernel
from bellmesh.core.objective import MAX_REWARD
from bellmesh.core.spaces import Box, Space
from bellmesh.envs.description import Description
from bellmesh.envs.environment import Batch, Session
from bellmesh.envs.rewards import why_unsound

_OUTSIDE_SPACE, _BAD_REWARD, _NO_LEGAL_ACTION = 1, 2, 3
_BEGUN, _UNDER_WAY = range(2)
BOX_SLACK = 1e-6
"""Bounds stated in single precision are often passed by a rounding error."""


class _Breach(Exception):
    """The environment broke its contract. `Checked.breach` says how."""


@kernel
class _FiniteCodec(NamedTuple):
    given: Ints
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
class _BoxCodec(NamedTuple):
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


def codec(space: Space, values: Array) -> Any:
    """Converts lanes between `values`, which it holds, and what a learner sees."""
    if isinstance(space, Box):
        return _BoxCodec(values, space.low, space.high)
    starts, sizes = np.array([(part.start, part.size) for part in space.parts], np.int64).T.copy()
    return _FiniteCodec(values[:], values.reshape(len(values), -1), starts, sizes)


def observation_codec(space: Space, values: Array) -> Any:
    """As `codec`, but a box takes any finite vector as it is. Gymnasium does not enforce bounds, and many pass them."""
    if isinstance(space, Box):
        space = Box(np.full_like(space.low, -np.inf), np.full_like(space.high, np.inf))
    return codec(space, values)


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
    """An engine around `inner`, which works in the environment's own values on the batch `raw`."""

    inner: Any
    raw: Batch
    observations: Any
    actions: Any
    breach: Ints
    resets: Ints
    """How many have _BEGUN, and whether one is _UNDER_WAY."""

    def step(self, batch: Batch, count: int) -> None:
        for lane in range(count):
            self.actions.decode(lane, batch.action)
        self.inner.step(self.raw, count)
        for lane in range(count):
            if not abs(batch.reward[lane]) <= MAX_REWARD:
                self.refuse(_BAD_REWARD, lane)
            self.admit(batch, lane)

    def reset(self, batch: Batch, count: int) -> None:
        self.resets[_BEGUN] += count > 0
        self.resets[_UNDER_WAY] = 1
        self.inner.reset(self.raw, count)
        for i in range(count):
            lane = batch.lanes[i]
            batch.terminated[lane] = batch.truncated[lane] = False
            self.admit(batch, lane)
        self.resets[_UNDER_WAY] = 0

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
    """A session whose environment reads and writes `raw`. Subclasses call `drive` or `host`."""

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

    def drive(self, inner: Any) -> None:
        observations = observation_codec(self.description.observations, self.raw.observation)
        actions = codec(self.description.actions, self.raw.action)
        breach, resets = np.zeros(2, np.int64), apart(np.zeros(2, np.int64))
        self.engine = Checked(inner, self.raw, observations, actions, breach, resets)

    def host(self, step: Callable[[int], None], reset: Callable[[int], None]) -> None:
        self._hosted = step, reset
        self.drive(Hosted(id(step), id(reset)))

    def restore(self, snapshot: bytes) -> None:
        self._restore(snapshot)
        _admit_all(self.engine, self.batch)

    def _restore(self, snapshot: bytes) -> None:
        super().restore(snapshot)

    def moment(self, ticks: Ints) -> str:
        if not self.engine.resets[_UNDER_WAY]:
            return super().moment(ticks)
        later = f"In the reset after step {ticks[0]:,}" if ticks[0] else "In a later reset"
        return {1: "In the first reset", 2: "In the second reset"}.get(int(self.engine.resets[_BEGUN]), later)

    def _explain(self, error: Exception) -> str:
        self.engine.resets[_UNDER_WAY] = 0
        if not isinstance(error, _Breach):
            return super()._explain(error)
        reason, lane = self.engine.breach
        seen, reward, space = self.raw.observation[lane].tolist(), self.raw.reward[lane], self.description.observations
        wrong = "is not finite" if isinstance(space, Box) else f"is outside {space}"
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
