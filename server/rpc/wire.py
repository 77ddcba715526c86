"""Converting between our objects and protocol messages."""

from typing import Any

import numpy as np

from bellmesh.core.arrays import Array
from bellmesh.core.errors import InputError
from bellmesh.core.objective import Objective
from bellmesh.core.spaces import Box, Discrete, Space, Tuple
from bellmesh.envs.description import MAX_LANES, Description
from bellmesh.proto import environment_pb2 as pb

MANY_LANES = 256
"""From here on, a batch takes long enough to be worth releasing the GIL for."""
MAX_MESSAGE = 256 * 2**20
_MAX_NAMES = 5_000_000
_PACKED: dict[str, np.dtype[Any]] = {"i": np.dtype("<i4"), "f": np.dtype("<f8"), "b": np.dtype("u1")}


def pack(array: Array) -> bytes:
    return array.astype(_PACKED[array.dtype.kind], copy=False).tobytes()


def packed_array(space: Space, lanes: int) -> Array:
    """Room for each lane's value, laid out as it travels."""
    array = space.value_array(lanes)
    return array.astype(_PACKED[array.dtype.kind])


class Rows:
    """The bytes of an array that is laid out as it travels. With one lane, a call to NumPy would be felt."""

    def __init__(self, field: str, array: Array) -> None:
        self.field, self._array, self._size = field, array, len(array)
        self._bytes, self._width = array.data.cast("B"), array.nbytes // len(array)

    def get(self, begin: int, end: int) -> bytes:
        whole = end - begin == self._size
        return (self._bytes if whole else self._bytes[begin * self._width : end * self._width]).tobytes()

    def count(self, data: bytes, wanted: int | None = None) -> int:
        """The rows in `data`, which must be `wanted`, or else from 1 to all."""
        count, extra = divmod(len(data), self._width)
        if extra or not (1 <= count <= len(self._array) if wanted is None else count == wanted):
            lanes = f"1 to {len(self._array)}" if wanted is None else wanted
            raise InputError(f"`{self.field}` has {len(data)} bytes, not {self._width} for each of {lanes} lanes.")
        return count

    def put(self, data: bytes, begin: int = 0, wanted: int | None = None) -> int:
        width = self._width
        count = wanted if wanted and len(data) == wanted * width else self.count(data, wanted)
        self._bytes[begin * width : (begin + count) * width] = data
        return count

    def unpack(self, data: bytes, wanted: int | None = None) -> Array:
        return np.frombuffer(
            data, self._array.dtype, self.count(data, wanted) * self._width // self._array.itemsize
        ).reshape(-1, *self._array.shape[1:])


def lanes_that_fit(description: Description) -> int:
    """How many lanes one message can carry, with as much again to spare for a snapshot."""
    spaces = description.observations, description.actions
    row = 32 + 8 * sum(space.low.size if isinstance(space, Box) else len(space.parts) for space in spaces)
    if description.masked and not isinstance(description.actions, Box):
        row += description.actions.size
    return min(description.max_lanes, MAX_LANES, MAX_MESSAGE // (2 * row))


def space_message(space: Space) -> pb.Space:
    if isinstance(space, Box):
        return pb.Space(box=pb.Box(low=space.low.tolist(), high=space.high.tolist()))
    parts = [
        pb.Discrete(size=part.size, start=part.start, names=part.names if part.size <= _MAX_NAMES else None)
        for part in space.parts
    ]
    return pb.Space(tuple=pb.Tuple(parts=parts)) if isinstance(space, Tuple) else pb.Space(discrete=parts[0])


def space_from(message: pb.Space) -> Space:
    def discrete(part: pb.Discrete) -> Discrete:
        return Discrete(part.size, part.start, tuple(part.names) or None)

    match message.WhichOneof("kind"):
        case "discrete":
            return discrete(message.discrete)
        case "tuple":
            return Tuple(tuple(map(discrete, message.tuple.parts)))
        case "box":
            return Box(np.array(message.box.low), np.array(message.box.high))
    raise InputError("A space must be discrete, a tuple or a box, and one was left empty.")


def description_message(description: Description, identity: str) -> pb.Description:
    objective: Any = description.objective
    return pb.Description(
        name=description.name,
        observations=space_message(description.observations),
        actions=space_message(description.actions),
        offline=description.mode == "offline",
        max_lanes=description.max_lanes,
        masked=description.masked,
        settable_states=description.settable_states,
        restorable=description.restorable,
        objective=objective and pb.Objective(**vars(objective)),
        costs=description.costs,
        fast=description.compiled,
        identity=identity,
        hidden=description.hidden,
    )


def description_from(message: pb.Description, name: str) -> Description:
    own, actions = message.objective, space_from(message.actions)
    if message.masked and isinstance(actions, Box):
        raise InputError("Only discrete actions can be masked.")
    return Description(
        name,
        space_from(message.observations),
        actions,
        mode="offline" if message.offline else "online",
        objective=Objective(own.discount, own.horizon or None, own.average) if message.HasField("objective") else None,
        masked=message.masked,
        costs=message.costs,
        settable_states=min(message.settable_states, 2**31 - 1) * message.offline,
        restorable=message.restorable and message.offline,
        hidden=message.hidden,
        compiled=message.fast,
        max_lanes=max(1, message.max_lanes),
    )
