"""DeepMind's dm_env_rpc protocol, in both directions. It needs the extra `bellmesh[dm-env-rpc]`."""

import contextlib
import dataclasses
import functools
import logging
import secrets
import threading
from collections.abc import Iterator
from typing import Any

import grpc
import numpy as np

from bellmesh.core.errors import BellmeshError, EnvironmentFault, InputError
from bellmesh.core.spaces import Box, Discrete, Space, Tuple
from bellmesh.envs.adapters.gym_sessions import GymEnvironment
from bellmesh.envs.adapters.masks import KEY, JointFlags, is_ambiguous
from bellmesh.envs.environment import Environment
from bellmesh.server.rpc.connection import Endpoint, Exchange
from bellmesh.server.rpc.gym_view import GymView
from bellmesh.server.rpc.hosting import MAX_CALLS, Admission, Refusal, Server
from bellmesh.server.rpc.security import Credentials

try:
    from dm_env_rpc.v1 import dm_env_rpc_pb2 as pb
    from dm_env_rpc.v1 import dm_env_rpc_pb2_grpc as rpc
    from dm_env_rpc.v1 import tensor_spec_utils, tensor_utils
except ImportError:
    raise InputError("This protocol needs another package: pip install dm-env-rpc") from None

_ACTION, _OBSERVATION, _REWARD, _DISCOUNT, _LEGAL = 1, 1, 2, 3, 4
_JOINT_KEY = "joint_action_mask"
"""The name of a mask with a flag for each whole action, where one called `action_mask` would be read by parts."""


def connect(name: str, endpoint: Endpoint) -> Environment:
    """The protocol cannot say that a server is a simulator, so it is taken to be online."""
    env = GymEnvironment(name, functools.partial(_World, endpoint), {}, _World(endpoint), (name,), name)
    env.description = dataclasses.replace(env.description, mode="online", max_lanes=MAX_CALLS)
    return env


class _World:
    """One world on a server, with the methods of a Gymnasium environment."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint, self._channel = endpoint, endpoint.channel()
        self._exchange = Exchange(endpoint, rpc.EnvironmentStub(self._channel).Process)
        self._is_answering = True
        self._world = self._ask("create_world").world_name
        specs = self._ask("join_world", world_name=self._world).specs
        self._uids = {spec.name: uid for uid, spec in specs.observations.items()}
        if "reward" not in self._uids or len(specs.actions) != 1:
            raise InputError(f"{endpoint.address} must have one action, and an observation called `reward`.")
        ((self._action_uid, self._action),) = specs.actions.items()
        for name in self._uids.keys() & {"reward", "discount"}:
            if any(abs(size) != 1 for size in specs.observations[self._uids[name]].shape):
                raise InputError(f"The `{name}` of {endpoint.address} must be one number.")
        self._seen = [self._uids[name] for name in sorted(self._uids.keys() - {"reward", "discount", KEY, _JOINT_KEY})]
        self.observation_space = _space([specs.observations[uid] for uid in self._seen])
        self.action_space = _space([self._action])

    def reset(self, *, seed: int | None = None) -> tuple[Any, dict[str, Any]]:
        self._ask("reset")
        observation, _, _, _, info = self._step({})
        return observation, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        dtype = tensor_utils.data_type_to_np_type(self._action.dtype)
        return self._step(
            {self._action_uid: tensor_utils.pack_tensor(np.reshape(action, self._action.shape).astype(dtype))}
        )

    def close(self) -> None:
        try:
            if self._is_answering:
                self._ask("leave_world")
                self._ask("destroy_world", world_name=self._world)
        except BellmeshError as error:  # What was learned is sound, and should not be lost for this.
            logging.getLogger("bellmesh").warning("The world %r may be left on its server: %s", self._world, error)
        self._exchange.close()
        self._channel.close()

    def _step(self, actions: dict[int, Any]) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        reply = self._ask("step", actions=actions, requested_observations=self._uids.values())
        seen = {uid: np.asarray(_unpack(tensor, 2**24)) for uid, tensor in reply.observations.items()}
        observation = np.concatenate([np.ravel(seen[uid]) for uid in self._seen])
        over = reply.state != pb.RUNNING
        # A last step with a discount above 0 is a cut-off, whatever state comes with it.
        discount = seen[self._uids["discount"]].item() if "discount" in self._uids else reply.state == pb.INTERRUPTED
        if not 0 <= discount <= 1:
            raise EnvironmentFault(f"{self._endpoint.address} sent the discount {discount}, which is not from 0 to 1.")
        info = {KEY: seen[self._uids[KEY]]} if KEY in self._uids else {}
        if _JOINT_KEY in self._uids:
            info[KEY] = seen[self._uids[_JOINT_KEY]].view(JointFlags)
        first = int(observation[0]) if isinstance(self.observation_space, Discrete) else observation
        return first, float(seen[self._uids["reward"]].item()), over and discount == 0, over and discount > 0, info

    def _ask(self, kind: str, **fields: Any) -> Any:
        self._exchange.send(pb.EnvironmentRequest(**{kind: fields}))
        self._is_answering = False  # It stays so if no reply comes, and then there is no point in asking more.
        reply = self._exchange.receive()
        self._is_answering = True
        if reply.WhichOneof("payload") != kind:
            raise EnvironmentFault(f"{self._endpoint.address} refused {kind}: {reply.error.message}")
        return getattr(reply, kind)


def _space(specs: list[Any]) -> Space:
    """Bounded integers make a finite space, and anything else a box."""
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


def _bounds(spec: Any) -> tuple[Any, Any]:
    """The protocol gives a float with no bound the limit of its type, which is no range to scale by or draw from."""
    if spec.dtype == pb.BOOL:
        return False, True
    bounds = tensor_spec_utils.bounds(spec)
    if spec.dtype not in (pb.FLOAT, pb.DOUBLE):
        return bounds.min, bounds.max
    most = np.finfo(tensor_utils.data_type_to_np_type(spec.dtype)).max
    low, high = np.asarray(bounds.min), np.asarray(bounds.max)
    return np.where(low <= -most, -np.inf, low), np.where(high >= most, np.inf, high)


def _unpack(tensor: Any, most: int) -> Any:
    """Unpacking allocates whatever shape a tensor claims, so that is checked first."""
    if np.prod(np.abs(tensor.shape), dtype=float) > most:
        raise InputError(f"A tensor of shape {list(tensor.shape)} is too large.")
    try:
        return tensor_utils.unpack_tensor(tensor)
    except (TypeError, ValueError) as error:
        raise InputError(f"A tensor cannot be read: {error}") from None


def serve(env: Environment, listen: str, credentials: Credentials, insecure: bool) -> Server:
    service = _Service(env)
    return Server(
        "dm_env_rpc.v1.Environment",
        lambda to: rpc.add_EnvironmentServicer_to_server(service, to),
        listen,
        credentials,
        insecure,
    )


def _spec(name: str, space: Space) -> Any:
    if isinstance(space, Box):
        spec, low, high = pb.TensorSpec(name=name, dtype=pb.DOUBLE, shape=[space.low.size]), space.low, space.high
    else:
        spec = pb.TensorSpec(name=name, dtype=pb.INT32, shape=[len(space.parts)] * isinstance(space, Tuple))
        low, high = np.reshape([(part.start, part.start + part.size - 1) for part in space.parts], (*spec.shape, 2)).T
    tensor_spec_utils.set_bounds(spec, low, high)
    return spec


class _Service(rpc.EnvironmentServicer):  # type: ignore[misc]
    """A world is a name and a seed. Each connection that joins one gets its own copy of the environment."""

    def __init__(self, env: Environment) -> None:
        self.env, about = env, env.description
        self.specs = pb.ActionObservationSpecs(actions={_ACTION: _spec("action", about.actions)})
        seen = {_OBSERVATION: _spec("observation", about.observations)}
        seen |= {
            uid: pb.TensorSpec(name=name, dtype=pb.DOUBLE)
            for uid, name in ((_REWARD, "reward"), (_DISCOUNT, "discount"))
        }
        if about.masked and not isinstance(about.actions, Box):
            mask_name = _JOINT_KEY if is_ambiguous(about.actions) else KEY
            seen[_LEGAL] = pb.TensorSpec(name=mask_name, dtype=pb.BOOL, shape=[about.actions.size])
        for uid, spec in seen.items():
            self.specs.observations[uid].CopyFrom(spec)
        self.worlds: dict[str, list[int]] = {}
        """For each: its seed, and how often it has been reset."""
        self.lock, self._admission = threading.Lock(), Admission()
        with GymView(env) as view:  # Compile now, and not while a client waits.
            view.warm_up()

    def Process(self, requests: Iterator[Any], context: Any) -> Iterator[Any]:
        with self._admission.call(context), contextlib.closing(_Visitor(self)) as visitor:
            for request in requests:
                kind = request.WhichOneof("payload")
                try:
                    if kind in (None, "extension"):
                        raise Refusal("UNIMPLEMENTED", "This kind of request is not supported.")
                    yield pb.EnvironmentResponse(**{kind: getattr(visitor, kind)(getattr(request, kind)) or {}})
                except BellmeshError as error:
                    usual = (
                        grpc.StatusCode.INVALID_ARGUMENT if isinstance(error, InputError) else grpc.StatusCode.INTERNAL
                    )
                    yield pb.EnvironmentResponse(
                        error={"code": getattr(error, "code", usual).value[0], "message": str(error)}
                    )


class _Visitor:
    """One connection. It has a method for each kind of request."""

    def __init__(self, service: _Service) -> None:
        self._service, self._name = service, ""
        self._view: GymView | None = None
        self._running, self._resets = False, 0
        self._seed: int | None = None

    def create_world(self, request: Any) -> Any:
        seed, name = _seed(request.settings), secrets.token_hex(8)
        with self._service.lock:
            if len(self._service.worlds) >= 100_000:
                raise Refusal("RESOURCE_EXHAUSTED", "There are 100000 worlds, which is the limit. Destroy some.")
            self._service.worlds[name] = [secrets.randbits(63) if seed is None else seed, 0]
        return {"world_name": name}

    def join_world(self, request: Any) -> Any:
        seed, world = _seed(request.settings), self._world(request.world_name)
        if self._view:
            raise Refusal("FAILED_PRECONDITION", "This connection has already joined a world.")
        self._view, self._name, self._running = GymView(self._service.env), request.world_name, False
        self._seed = world[0] if seed is None else seed
        return {"specs": self._service.specs}

    def step(self, request: Any) -> Any:
        view, specs, resets = self._joined(), self._service.specs, self._world(self._name)[1]
        if unknown := set(request.requested_observations) - set(specs.observations):
            raise InputError(f"There is no observation with the UID {unknown.pop()}.")
        reward, terminated, truncated = 0.0, False, False
        if not self._running or resets != self._resets:
            (observation, info), self._seed, self._resets = view.reset(seed=self._seed), None, resets
        elif request.actions:
            observation, reward, terminated, truncated, info = view.step(self._action(request.actions))
        else:  # With no action, time stands still.
            observation, info = view.observe()
        self._running = not (terminated or truncated)
        values = {_OBSERVATION: observation, _REWARD: reward, _DISCOUNT: float(not terminated), _LEGAL: info.get(KEY)}
        packed = {
            uid: tensor_utils.pack_tensor(
                np.asarray(values[uid]).astype(tensor_utils.data_type_to_np_type(specs.observations[uid].dtype))
            )
            for uid in set(request.requested_observations)
        }
        return {
            "state": pb.TERMINATED if terminated else pb.INTERRUPTED if truncated else pb.RUNNING,
            "observations": packed,
        }

    def reset(self, request: Any) -> Any:
        self._joined()
        if (seed := _seed(request.settings)) is not None:
            self._seed = seed
        self._running = False
        return {"specs": self._service.specs}

    def reset_world(self, request: Any) -> None:
        _seed(request.settings)
        self._world(request.world_name)[1] += 1

    def leave_world(self, request: Any = None) -> None:
        if self._view:
            self._view.close()
        self._view, self._name = None, ""

    close = leave_world

    def destroy_world(self, request: Any) -> None:
        self._world(request.world_name)
        if request.world_name == self._name:
            raise Refusal("FAILED_PRECONDITION", "Leave the world before destroying it.")
        self._service.worlds.pop(request.world_name, None)

    def _action(self, actions: Any) -> Any:
        spec = self._service.specs.actions[_ACTION]
        if list(actions) != [_ACTION]:
            raise InputError(f"The only action has the UID {_ACTION}, not {list(actions)}.")
        action = np.asarray(_unpack(actions[_ACTION], int(np.prod(spec.shape))))
        if action.dtype != tensor_utils.data_type_to_np_type(spec.dtype) or list(action.shape) != list(spec.shape):
            raise InputError(f"The action must be {pb.DataType.Name(spec.dtype)} of shape {list(spec.shape)}.")
        return action

    def _joined(self) -> GymView:
        if self._view is None:
            raise Refusal("FAILED_PRECONDITION", "Join a world first.")
        return self._view

    def _world(self, name: str) -> list[int]:
        if (world := self._service.worlds.get(name)) is None:
            raise Refusal("NOT_FOUND", f"There is no world called {name[:80]!r}.")
        return world


def _seed(settings: Any) -> int | None:
    if others := set(settings) - {"seed"}:
        raise InputError(f"The only setting is `seed`, not {others.pop()[:80]!r}.")
    seed = np.asarray(_unpack(settings["seed"], 1)) if "seed" in settings else None
    if seed is not None and (seed.dtype.kind not in "iu" or seed.size != 1 or seed.item() < 0):
        raise InputError("The seed must be one whole number of 0 or more.")
    return None if seed is None else int(seed.item())
