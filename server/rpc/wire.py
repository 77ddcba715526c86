"""Conversions between spaces, descriptions and arrays and the messages of `proto/environment.proto`."""

from collections.abc import Sequence

import numpy as np

from bellmesh.core.arrays import Array
from bellmesh.core.errors import InputError
from bellmesh.core.objective import Objective
from bellmesh.core.spaces import MAX_INDEX, Box, Discrete, Finite, Space, Tuple, require_indexed
from bellmesh.core.spaces.labels import checked_part_names
from bellmesh.envs.description import MAX_LANES, Description
from bellmesh.proto import environment_pb2 as pb

MANY_LANES = 256
"""From here on, a batch takes long enough to be worth releasing the GIL for."""
MAX_MESSAGE = 256 * 2**20
_MAX_NAMES = 5_000_000
"""The values of a larger discrete space travel without their names."""
_PACKED: dict[str, np.dtype[np.generic]] = {"i": np.dtype("<i4"), "f": np.dtype("<f8"), "b": np.dtype("u1")}


def pack(array: Array) -> bytes:
    """An array's bytes as they travel: little-endian int32, float64, or one byte for each flag."""
    return array.astype(_PACKED[array.dtype.kind], copy=False).tobytes()


def packed_array(space: Space, lanes: int) -> Array:
    """An array with room for a value in each lane, of the type in which such values travel."""
    array = space.value_array(lanes)
    return array.astype(_PACKED[array.dtype.kind])


class Rows:
    """Copies lanes between an array and the bytes of the message field called `field`.

    The array already has the layout that travels. It is copied through a `memoryview`, because with one lane the cost
    of a call to NumPy would be a noticeable part of a step.
    """

    def __init__(self, field: str, array: Array) -> None:
        self.field, self._array, self._size = field, array, len(array)
        self._bytes, self._width = array.data.cast("B"), array.nbytes // len(array)

    def get(self, begin: int, end: int) -> bytes:
        """The bytes of the lanes from `begin` up to `end`."""
        whole = end - begin == self._size
        return (self._bytes if whole else self._bytes[begin * self._width : end * self._width]).tobytes()

    def count(self, data: bytes, wanted: int | None = None) -> int:
        """The number of rows in `data`. It must be `wanted` if that is given, and otherwise from 1 to all."""
        count, extra = divmod(len(data), self._width)
        if extra or not (1 <= count <= len(self._array) if wanted is None else count == wanted):
            lanes = f"1 to {len(self._array)}" if wanted is None else wanted
            raise InputError(f"`{self.field}` has {len(data)} bytes, not {self._width} for each of {lanes} lanes.")
        return count

    def put(self, data: bytes, begin: int = 0, wanted: int | None = None) -> int:
        """Copy `data` into the lanes from `begin` on, and return how many it filled. It is checked as in `count`."""
        width = self._width
        count = wanted if wanted and len(data) == wanted * width else self.count(data, wanted)
        self._bytes[begin * width : (begin + count) * width] = data
        return count

    def unpack(self, data: bytes, wanted: int | None = None) -> Array:
        """`data` as a read-only array of rows like these. It is checked as in `count`."""
        return np.frombuffer(
            data, self._array.dtype, self.count(data, wanted) * self._width // self._array.itemsize
        ).reshape(-1, *self._array.shape[1:])


def lanes_that_fit(description: Description) -> int:
    """How many lanes one message can carry, with as much again to spare for a snapshot."""
    row = 32 + 8 * (description.observations.dimensions + description.actions.dimensions)
    if description.masked:
        row += description.actions.flags
    return min(description.max_lanes, MAX_LANES, MAX_MESSAGE // (2 * row))


def space_message(space: Space) -> pb.Space:
    """A space as a message, with the names of its parts."""
    message = _without_part_names(space)
    message.part_names.extend(space.part_names)
    return message


def identity_of(space: Space) -> str:
    """The text by which a served agent's folder records a space: its message in hex, without the parts' names.

    Folders of release 0.1.0 hold these same bytes, so they must not change when the message gains a field.
    """
    return _without_part_names(space).SerializeToString().hex()


def space_from_identity(identity: str) -> Space:
    """The space that `identity_of` recorded. Its parts have no names."""
    return space_from(pb.Space.FromString(bytes.fromhex(identity)))


def _without_part_names(space: Space) -> pb.Space:
    if not isinstance(space, Finite):
        low, high = space.bounds()
        return pb.Space(box=pb.Box(low=low.tolist(), high=high.tolist()))
    parts = [
        pb.Discrete(size=part.size, start=part.start, names=part.names if part.size <= _MAX_NAMES else None)
        for part in space.parts
    ]
    return pb.Space(tuple=pb.Tuple(parts=parts)) if isinstance(space, Tuple) else pb.Space(discrete=parts[0])


def space_from(message: pb.Space) -> Space:
    """The space in a message. Raises `InputError` if it is malformed, or if its parts' names are."""
    names = tuple(message.part_names)
    match message.WhichOneof("kind"):
        case "discrete":
            return _parts_from([message.discrete], names)[0]
        case "tuple":
            return Tuple(_parts_from(message.tuple.parts, names))
        case "box":
            return Box(np.array(message.box.low), np.array(message.box.high), names or None)
    raise InputError("A space must be discrete, a tuple or a box, and one was left empty.")


def _parts_from(messages: Sequence[pb.Discrete], names: Sequence[str]) -> list[Discrete]:
    titles = checked_part_names(names, len(messages)) if names else (None,) * len(messages)
    return [
        Discrete(part.size, part.start, tuple(part.names) or None, title=title)
        for part, title in zip(messages, titles, strict=True)
    ]


def description_message(description: Description, identity: str) -> pb.Description:
    """What a server answers to `Describe`."""
    objective = description.objective
    return pb.Description(
        name=description.name,
        observations=space_message(description.observations),
        actions=space_message(description.actions),
        offline=description.mode == "offline",
        max_lanes=description.max_lanes,
        masked=description.masked,
        settable_states=min(description.settable_states, MAX_INDEX),  # `Reset` names a state in 32 bits.
        restorable=description.restorable,
        objective=pb.Objective(**vars(objective)) if objective else None,
        costs=description.costs,
        fast=description.compiled,
        identity=identity,
        hidden=description.hidden,
    )


def description_from(message: pb.Description, name: str) -> Description:
    """What a server's answer to `Describe` means. An online server's states are never set or restored."""
    own, actions = message.objective, space_from(message.actions)
    if isinstance(actions, Finite):
        require_indexed(actions, "Choosing an action")
    elif message.masked:
        raise InputError("Only discrete actions can be masked.")
    return Description(
        name,
        space_from(message.observations),
        actions,
        mode="offline" if message.offline else "online",
        objective=Objective(own.discount, own.horizon or None, own.average) if message.HasField("objective") else None,
        masked=message.masked,
        costs=message.costs,
        settable_states=min(message.settable_states, MAX_INDEX) * message.offline,
        restorable=message.restorable and message.offline,
        hidden=message.hidden,
        compiled=message.fast,
        max_lanes=max(1, message.max_lanes),
    )
