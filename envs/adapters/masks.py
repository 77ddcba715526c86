"""The legal actions of a Gymnasium environment: where it says them, and in what form."""

import functools
import re
import sys
from collections.abc import Mapping, Sequence
from typing import Any, TypeGuard

import gymnasium as gym
import numpy as np

from bellmesh.core.arrays import Array, Flags
from bellmesh.core.errors import EnvironmentFault, InputError
from bellmesh.core.spaces import Finite, Space, indexed

KEY = "action_mask"
_METHOD = "action_masks"


class JointFlags(np.ndarray[Any, Any]):
    """A mask that has a flag for each whole action, even where its length would also fit flags for each part."""


def is_ambiguous(actions: Finite) -> bool:
    """Whether a flat mask has the same length in both forms, as for two parts of two values each."""
    return len(actions.parts) > 1 and sum(part.size for part in actions.parts) == actions.size


def layers(env: object) -> list[Any]:
    """An environment's wrappers from the outside in, and then the environment itself."""
    found = [env]
    while isinstance(found[-1], gym.Wrapper):
        found.append(found[-1].env)
    inner = getattr(found[-1], "unwrapped", found[-1])
    return found if inner is found[-1] else [*found, inner]


class MaskReader:
    """Reads the masks of one instance, which has been reset: from the outermost `action_masks`, or else from `info`."""

    def __init__(self, env: object, name: str, actions: Space) -> None:
        self._name, self._layers = name, layers(env)
        finite = indexed(actions)
        self._sizes = tuple(part.size for part in finite.parts) if finite else ()
        self._shape = (actions.flags,)
        self._is_ambiguous = finite is not None and is_ambiguous(finite)
        self._owner = next((layer for layer in self._layers if _has(layer, _METHOD)), None)
        taxi = sys.modules.get("gymnasium.envs.toy_text.taxi")
        self._is_taxi = taxi is not None and type(self._layers[-1]) is taxi.TaxiEnv
        self._is_plain_taxi = self._is_taxi and all(map(is_as_shipped, self._layers))

    def is_masked(self, info: object) -> bool:
        """Whether the environment gives masks, judging by the `info` of a reset."""
        masked = self._owner is not None or self._in_info(info)
        if masked and not self._sizes:
            raise InputError(f"{self._name} gives action masks, but its actions are continuous. Make them discrete.")
        return masked

    def unread(self, info: object) -> list[str]:
        """The attributes and `info` keys that are named like a mask, but are not among those that are read."""
        owners = self._layers[:-1] if self._is_taxi else self._layers
        names = {f"`{name}`" for layer in owners for name in dir(layer) if not name.startswith("_")}
        names |= {f'info["{key}"]' for key in (info if isinstance(info, Mapping) else ()) if key != KEY}
        return sorted(name for name in names if re.search(r"(?i)action.?masks?\b", name))

    def read(self, info: object) -> Flags:
        """The current mask, with a flag for each whole action."""
        if self._owner is None:
            if not (isinstance(info, Mapping) and KEY in info):
                raise EnvironmentFault(f'{self._name} left out info["{KEY}"]. Give it at every reset and step.')
            return self._flags(info[KEY])
        mask = getattr(self._owner, _METHOD)
        legal = self._flags(mask() if callable(mask) else mask)
        # One that does not fit these actions belongs to an environment inside a wrapper that has changed them.
        other = self._joint(info[KEY]) if self._in_info(info) else None
        if other is not None and (legal > other).any():
            raise EnvironmentFault(
                f'{self._name} allows an action in {_METHOD}() that it forbids in info["{KEY}"]. '
                "Make them agree, or give only one."
            )
        return legal

    def require_none(self, info: object) -> None:
        """Refuse a mask from an environment that began without one. The learner was built to ignore it."""
        if self._owner is not None or self._in_info(info):
            raise EnvironmentFault(
                f"{self._name} gave an action mask, but had none after its first reset. Give one from every reset, "
                f"with every flag set if all actions are legal, or define {_METHOD}()."
            )

    def _in_info(self, info: object) -> TypeGuard[Mapping[str, object]]:
        """Whether `info` holds a mask.

        Gymnasium's Taxi marks the actions that change something. The others are legal too, so that is no mask.
        """
        if self._is_plain_taxi or not (info and isinstance(info, Mapping) and KEY in info):
            return False
        inner = self._layers[-1]
        return not (self._is_taxi and np.array_equal(info[KEY], type(inner).action_mask(inner, inner.s)))

    def _flags(self, mask: object) -> Flags:
        if (flags := self._joint(mask)) is None:
            sizes = self._sizes
            by_part = f", or for each value of each part ({' + '.join(map(str, sizes))})" * (len(sizes) > 1)
            raise EnvironmentFault(
                f"{self._name} gave the action mask {mask!r:.200}, not a flag for each action "
                f"({self._shape[0]:,}){by_part}. A flag is 0, 1, False or True."
            )
        return flags

    def _joint(self, mask: Any) -> Flags | None:
        """The mask as a flag for each whole action, or None if it is in no known form."""
        whole = _as_flags(mask)
        if whole is not None and whole.shape == self._shape and (not self._is_ambiguous or type(mask) is JointFlags):
            return whole
        sizes = self._sizes
        if whole is not None and whole.shape == (sum(sizes),):
            return _combined(np.split(whole, np.cumsum(sizes[:-1])))
        if (isinstance(mask, tuple | list) or np.ndim(mask) > 0) and len(mask) == len(sizes):
            parts = [np.ones(n, bool) if one is None else _as_flags(one) for one, n in zip(mask, sizes, strict=True)]
            fitting = [part for part, n in zip(parts, sizes, strict=True) if part is not None and part.shape == (n,)]
            if len(fitting) == len(sizes):
                return _combined(fitting)
        return whole.ravel() if whole is not None and whole.shape == sizes else None


def is_as_shipped(layer: Any) -> bool:
    """Whether this is one of Gymnasium's own classes, with no method replaced in the class or in the instance."""
    cls = type(layer)
    if not cls.__module__.startswith("gymnasium.") or any(callable(getattr(cls, name, None)) for name in vars(layer)):
        return False
    # `functools.wraps` copies a function's names, but not its globals.
    homes = (getattr(method, "__globals__", {}).get("__name__", "") for method in (cls.step, cls.reset))
    return all(home.startswith("gymnasium.") for home in homes)


def _has(layer: object, name: str) -> bool:
    """Whether an object has an attribute. Unlike `hasattr`, this counts a property that raises."""
    return getattr(type(layer), name, None) is not None or getattr(layer, name, None) is not None


def _as_flags(mask: object) -> Flags | None:
    """The mask as booleans, or None unless it is an array of nothing but 0 and 1."""
    try:
        array: Array = np.asarray(mask)
    except ValueError:  # Its rows differ in length.
        return None
    if (kind := array.dtype.kind) == "b":
        return array
    if kind not in "iuf":
        return None
    if array.itemsize == 1:  # Gymnasium's usual type, for which this is much the quickest test.
        return None if array.tobytes().strip(b"\0\1") else array.view(bool)
    flags = array.astype(bool)
    return None if np.count_nonzero(flags != array) else flags


def _combined(parts: Sequence[Flags]) -> Flags:
    """The mask of whole actions from a mask for each part. A whole action is legal if each of its parts is."""
    return np.ravel(functools.reduce(np.logical_and.outer, parts))
