"""Serving any of our environments to dm_env_rpc's clients."""

import contextlib
import dataclasses
import secrets
import threading
from collections.abc import Iterator, Mapping

import grpc
import numpy as np
from dm_env_rpc.v1 import dm_env_rpc_pb2 as pb
from dm_env_rpc.v1 import dm_env_rpc_pb2_grpc as rpc
from dm_env_rpc.v1 import tensor_utils

from bellmesh.core.arrays import Array
from bellmesh.core.errors import BellmeshError, InputError
from bellmesh.core.spaces import indexed
from bellmesh.envs.adapters.masks import KEY, is_ambiguous
from bellmesh.envs.environment import Environment
from bellmesh.server.rpc.dm_env_rpc.tensors import JOINT_KEY, spec_of, unpack
from bellmesh.server.rpc.gym_view import GymView
from bellmesh.server.rpc.hosting import Admission, Refusal, Server
from bellmesh.server.rpc.security import Credentials

_ACTION, _OBSERVATION, _REWARD, _DISCOUNT, _LEGAL = 1, 1, 2, 3, 4
"""The UIDs of our tensors. Actions and observations are numbered apart."""
_MAX_WORLDS = 100_000


def serve(env: Environment, listen: str, credentials: Credentials, insecure: bool) -> Server:
    """Start serving `env` in the background."""
    service = _Service(env)
    return Server(
        "dm_env_rpc.v1.Environment",
        lambda to: rpc.add_EnvironmentServicer_to_server(service, to),
        listen,
        credentials,
        insecure,
    )


@dataclasses.dataclass
class _World:
    """What `CreateWorld` makes. It holds no environment: each connection that joins it gets its own copy."""

    seed: int
    resets: int = 0
    """How often `ResetWorld` has been called. A connection that sees this change starts a new episode."""


class _Service:
    """The specs and the worlds, which all connections share. An error is a reply, and leaves its stream open."""

    def __init__(self, env: Environment) -> None:
        self.env, about = env, env.description
        self.specs = pb.ActionObservationSpecs(actions={_ACTION: spec_of("action", about.actions)})
        seen = {_OBSERVATION: spec_of("observation", about.observations)}
        seen |= {
            uid: pb.TensorSpec(name=name, dtype=pb.DOUBLE)
            for uid, name in ((_REWARD, "reward"), (_DISCOUNT, "discount"))
        }
        if about.masked and (actions := indexed(about.actions)) is not None:
            mask_name = JOINT_KEY if is_ambiguous(actions) else KEY
            seen[_LEGAL] = pb.TensorSpec(name=mask_name, dtype=pb.BOOL, shape=[actions.size])
        for uid, spec in seen.items():
            self.specs.observations[uid].CopyFrom(spec)
        self.worlds: dict[str, _World] = {}
        self.lock, self._admission = threading.Lock(), Admission()
        with GymView(env) as view:  # Compile now, and not while a client waits.
            view.warm_up()

    def Process(
        self, requests: Iterator[pb.EnvironmentRequest], context: grpc.ServicerContext
    ) -> Iterator[pb.EnvironmentResponse]:
        with self._admission.call(context), contextlib.closing(_Connection(self)) as connection:
            for request in requests:
                kind = request.WhichOneof("payload")
                try:
                    if kind in (None, "extension"):
                        raise Refusal("UNIMPLEMENTED", "This kind of request is not supported.")
                    yield pb.EnvironmentResponse(**{kind: getattr(connection, kind)(getattr(request, kind)) or {}})
                except BellmeshError as error:
                    usual = (
                        grpc.StatusCode.INVALID_ARGUMENT if isinstance(error, InputError) else grpc.StatusCode.INTERNAL
                    )
                    yield pb.EnvironmentResponse(
                        error={"code": getattr(error, "code", usual).value[0], "message": str(error)}
                    )


class _Connection:
    """One client's stream. It has a method for each kind of request, which returns the fields of the reply."""

    def __init__(self, service: _Service) -> None:
        self._service, self._name = service, ""
        self._view: GymView | None = None
        self._running, self._resets = False, 0
        self._seed: int | None = None

    def create_world(self, request: pb.CreateWorldRequest) -> dict[str, object]:
        seed, name = _seed(request.settings), secrets.token_hex(8)
        with self._service.lock:
            if len(self._service.worlds) >= _MAX_WORLDS:
                raise Refusal(
                    "RESOURCE_EXHAUSTED", f"There are {_MAX_WORLDS} worlds, which is the limit. Destroy some."
                )
            self._service.worlds[name] = _World(secrets.randbits(63) if seed is None else seed)
        return {"world_name": name}

    def join_world(self, request: pb.JoinWorldRequest) -> dict[str, object]:
        seed, world = _seed(request.settings), self._world(request.world_name)
        if self._view:
            raise Refusal("FAILED_PRECONDITION", "This connection has already joined a world.")
        self._view, self._name, self._running = GymView(self._service.env), request.world_name, False
        self._seed = world.seed if seed is None else seed
        return {"specs": self._service.specs}

    def step(self, request: pb.StepRequest) -> dict[str, object]:
        """Take a step. As the protocol requires, the first after a reset or an ending only starts an episode."""
        view, specs, resets = self._joined(), self._service.specs, self._world(self._name).resets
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

    def reset(self, request: pb.ResetRequest) -> dict[str, object]:
        self._joined()
        if (seed := _seed(request.settings)) is not None:
            self._seed = seed
        self._running = False
        return {"specs": self._service.specs}

    def reset_world(self, request: pb.ResetWorldRequest) -> None:
        _seed(request.settings)
        self._world(request.world_name).resets += 1

    def leave_world(self, request: pb.LeaveWorldRequest | None = None) -> None:
        if self._view:
            self._view.close()
        self._view, self._name = None, ""

    close = leave_world

    def destroy_world(self, request: pb.DestroyWorldRequest) -> None:
        self._world(request.world_name)
        if request.world_name == self._name:
            raise Refusal("FAILED_PRECONDITION", "Leave the world before destroying it.")
        self._service.worlds.pop(request.world_name, None)

    def _action(self, actions: Mapping[int, pb.Tensor]) -> Array:
        spec = self._service.specs.actions[_ACTION]
        if list(actions) != [_ACTION]:
            raise InputError(f"The only action has the UID {_ACTION}, not {list(actions)}.")
        action = unpack(actions[_ACTION], int(np.prod(spec.shape)))
        if action.dtype != tensor_utils.data_type_to_np_type(spec.dtype) or list(action.shape) != list(spec.shape):
            raise InputError(f"The action must be {pb.DataType.Name(spec.dtype)} of shape {list(spec.shape)}.")
        return action

    def _joined(self) -> GymView:
        if self._view is None:
            raise Refusal("FAILED_PRECONDITION", "Join a world first.")
        return self._view

    def _world(self, name: str) -> _World:
        if (world := self._service.worlds.get(name)) is None:
            raise Refusal("NOT_FOUND", f"There is no world called {name[:80]!r}.")
        return world


def _seed(settings: Mapping[str, pb.Tensor]) -> int | None:
    """The seed in a request's settings, if it has one. Any other setting is refused."""
    if others := set(settings) - {"seed"}:
        raise InputError(f"The only setting is `seed`, not {others.pop()[:80]!r}.")
    seed = unpack(settings["seed"], 1) if "seed" in settings else None
    if seed is not None and (seed.dtype.kind not in "iu" or seed.size != 1 or seed.item() < 0):
        raise InputError("The seed must be one whole number of 0 or more.")
    return None if seed is None else int(seed.item())
