"""Making more of a user's Gymnasium environment that behave as it does, here and on a Ray worker.

For an instance, `deepcopy` alone goes wrong in two ways. It makes an `EzPickle` object anew from its constructor's
arguments, without later edits. And it shares functions, so a replaced `step` that calls the old one would step the
original.
"""

import copy
import dataclasses
import io
import logging
import pickle
from types import FunctionType
from typing import Any

import cloudpickle  # type: ignore[import-untyped,unused-ignore]
import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.utils import EzPickle

from bellmesh.core.errors import InputError, some
from bellmesh.core.user_code.loading import UserCode, target_of
from bellmesh.envs.adapters.masks import layers

_Edits = list[tuple[EzPickle, dict[str, object]]]
"""Each `EzPickle` object, with the attributes in which it differs from a new one."""


def registered_spec(env: object) -> EnvSpec | None:
    """The spec from which `gym.make` made the environment, if it did, in a form that another process can use."""
    own = getattr(getattr(env, "unwrapped", env), "spec", None)
    spec = gym.registry.get(own.id) if isinstance(own, EnvSpec) else None
    if spec and isinstance(spec.entry_point, str) and spec.entry_point.startswith("__main__:"):
        creator: Any = load_env_creator(spec.entry_point)
        return dataclasses.replace(spec, entry_point=creator)
    return spec


class Copies:
    """A factory whose every call returns a new copy of an instance, which is given directly or as `UserCode`."""

    def __init__(self, code: object) -> None:
        self._code, self._has_warned = code, False

    def __call__(self) -> Any:
        env = target_of(self._code)
        try:
            made, edits = self._copy_and_edits(env)
            if _has_function_of_itself(env):
                return _edited(*pickle.loads(cloudpickle.dumps((env, edits))))
            return _edited(*copy.deepcopy((env, edits))) if edits else made
        except Exception as error:
            raise InputError(f"This environment cannot be copied ({error}). Pass its class or a factory.") from error

    def __reduce__(self) -> tuple[object, ...]:
        """An instance is sent with its edits. A user's file is not, since a worker runs it and so makes them."""
        return _received, (self._code, [] if isinstance(self._code, UserCode) else self._copy_and_edits(self._code)[1])

    def _copy_and_edits(self, env: object) -> tuple[object, _Edits]:
        """A plain deep copy, and the edits that it lacks."""
        copies: dict[int, Any] = {}
        made, edits, unknown = copy.deepcopy(env, copies), [], []
        # `deepcopy` lists there everything that it has copied. The list grows as the edits are copied in turn.
        for old in copies.get(id(copies), ()):
            if isinstance(old, EzPickle):
                new, changed = copies[id(old)], {}
                for name, value in vars(old).items():
                    if (contents := _Contents(value, [old]).data) is None:
                        unknown.append(name)
                    elif name not in vars(new) or contents != _Contents(vars(new)[name], [new]).data:
                        changed[name] = value
                edits += [(old, changed)] * bool(changed)
                copy.deepcopy(changed, copies)
        if unknown and not self._has_warned:
            self._has_warned = True
            logging.getLogger("bellmesh").warning(
                "This environment's %s cannot be copied, so each lane has what the constructor makes instead. "
                "If you have changed any of that, pass a function that makes the environment and changes it.",
                some(f"`{name}`" for name in unknown),
            )
        return made, edits


class _Contents(cloudpickle.Pickler):  # type: ignore[misc]
    """Everything in a value as bytes to compare, or None if it cannot be pickled. It stops at any of `owners`."""

    def __init__(self, value: object, owners: list[object]) -> None:
        super().__init__(file := io.BytesIO())
        self._owners, self.has_owner = set(map(id, owners)), False
        self.data: bytes | None = None
        try:
            self.dump(value)
        except TypeError, ValueError, RuntimeError, pickle.PicklingError:
            return
        self.data = file.getvalue()

    def persistent_id(self, value: object) -> str | None:
        if id(value) not in self._owners:
            return None
        self.has_owner = True
        return "owner"

    def reducer_override(self, value: object) -> object:
        return (dict, (), vars(value)) if isinstance(value, EzPickle) else super().reducer_override(value)


def _has_function_of_itself(env: object) -> bool:
    """Whether the environment holds a function that refers back to it, such as a replaced `step`."""
    owners = layers(env)
    held = (getattr(value, "__func__", value) for layer in owners for value in getattr(layer, "__dict__", {}).values())
    return any(isinstance(value, FunctionType) and _Contents(value, owners).has_owner for value in held)


def _edited(env: object, edits: _Edits) -> object:
    for owner, changed in edits:
        owner.__dict__.update(changed)
    return env


def _received(code: object, edits: _Edits) -> Copies:
    """The `Copies` on a worker. The sender has already given any warning."""
    copies = Copies(_edited(code, edits))
    copies._has_warned = True
    return copies
