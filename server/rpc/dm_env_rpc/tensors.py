"""Conversions between our spaces and arrays and dm_env_rpc's specs and tensors."""

import numpy as np
from dm_env_rpc.v1 import dm_env_rpc_pb2 as pb
from dm_env_rpc.v1 import tensor_spec_utils, tensor_utils
from numpy.typing import ArrayLike

from bellmesh.core.arrays import Array
from bellmesh.core.errors import InputError
from bellmesh.core.spaces import Box, Discrete, Space, Tuple

JOINT_KEY = "joint_action_mask"
"""The name of a mask with a flag for each whole action, where one called `action_mask` would be read by parts."""


def space_from(specs: list[pb.TensorSpec]) -> Space:
    """The space of these tensors' numbers, end to end. Bounded integers make a finite space, and anything else a box.

    Integers with too many combinations for an index make a box too, since they are usually an image or a counter.
    """
    if not specs or any(spec.dtype in (pb.STRING, pb.PROTO) or min(spec.shape, default=1) < 1 for spec in specs):
        raise InputError("Observations and actions must be numbers of a fixed shape.")
    ends = list(map(_bounds, specs))
    low, high = (
        np.concatenate(
            [np.broadcast_to(end[side], spec.shape).ravel() for end, spec in zip(ends, specs, strict=True)]
        ).astype(float)
        for side in (0, 1)
    )
    if any(spec.dtype in (pb.FLOAT, pb.DOUBLE) for spec in specs) or np.log2(high - low + 1).sum() >= 31:
        return Box(low, high)
    parts = tuple(Discrete(int(top - bottom) + 1, int(bottom)) for bottom, top in zip(low, high, strict=True))
    return parts[0] if len(parts) == 1 else Tuple(parts)


def spec_of(name: str, space: Space) -> pb.TensorSpec:
    """The spec of one tensor that holds a value of `space`."""
    values = space.value_array(1)
    dtype, shape = pb.DOUBLE if values.dtype.kind == "f" else pb.INT32, values.shape[1:]
    spec = pb.TensorSpec(name=name, dtype=dtype, shape=shape)
    tensor_spec_utils.set_bounds(spec, *(end.astype(values.dtype).reshape(shape) for end in space.bounds()))
    return spec


def unpack(tensor: pb.Tensor, most: int) -> Array:
    """A tensor of at most `most` numbers. Unpacking allocates whatever shape it claims, so that is checked first."""
    if np.prod(np.abs(tensor.shape), dtype=float) > most:
        raise InputError(f"A tensor of shape {list(tensor.shape)} is too large.")
    try:
        return np.asarray(tensor_utils.unpack_tensor(tensor))
    except (TypeError, ValueError) as error:
        raise InputError(f"A tensor cannot be read: {error}") from None


def _bounds(spec: pb.TensorSpec) -> tuple[ArrayLike, ArrayLike]:
    """A spec's lowest and highest values.

    The protocol gives a float with no bound the limit of its type. That is no range to scale by or draw from, so it is
    taken as infinite.
    """
    if spec.dtype == pb.BOOL:
        return False, True
    bounds = tensor_spec_utils.bounds(spec)
    if spec.dtype not in (pb.FLOAT, pb.DOUBLE):
        return bounds.min, bounds.max
    most = np.finfo(tensor_utils.data_type_to_np_type(spec.dtype)).max
    low, high = np.asarray(bounds.min), np.asarray(bounds.max)
    return np.where(low <= -most, -np.inf, low), np.where(high >= most, np.inf, high)
