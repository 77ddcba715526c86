"""The environment behind `dm-env-rpc://`."""

import dataclasses
import functools
import logging
from typing import Any

import numpy as np
from dm_env_rpc.v1 import dm_env_rpc_pb2 as pb
from dm_env_rpc.v1 import dm_env_rpc_pb2_grpc as rpc
from dm_env_rpc.v1 import tensor_utils
from numpy.typing import ArrayLike

from bellmesh.core.arrays import Array
from bellmesh.core.errors import BellmeshError, EnvironmentFault, InputError
from bellmesh.core.spaces import Discrete
from bellmesh.envs.adapters.gym_sessions import GymEnvironment
from bellmesh.envs.adapters.masks import KEY, JointFlags
from bellmesh.server.rpc.connection import Endpoint, Exchange
from bellmesh.server.rpc.dm_env_rpc.tensors import JOINT_KEY, space_from, unpack
from bellmesh.server.rpc.hosting import MAX_CALLS

_LARGEST_TENSOR = 2**24


class DmEnvironment(GymEnvironment):
    """An environment that a dm_env_rpc server runs, with a world for each lane.

    The protocol cannot say that a server is a simulator, so it is taken to be online.
    """

    is_remote = True

    def __init__(self, name: str, endpoint: Endpoint) -> None:
        super().__init__(name, functools.partial(_World, endpoint), {}, _World(endpoint), (name,), name)
        self.description = dataclasses.replace(self.description, mode="online", max_lanes=MAX_CALLS)


class _World:
    """One world on a server, with the methods of a Gymnasium environment."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint, self._channel = endpoint, endpoint.channel()
        self._exchange: Exchange[pb.EnvironmentRequest, pb.EnvironmentResponse] = Exchange(
            endpoint, rpc.EnvironmentStub(self._channel).Process
        )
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
        self._seen = [self._uids[name] for name in sorted(self._uids.keys() - {"reward", "discount", KEY, JOINT_KEY})]
        self.observation_space = space_from([specs.observations[uid] for uid in self._seen])
        self.action_space = space_from([self._action])

    def reset(self, *, seed: int | None = None) -> tuple[int | Array, dict[str, Array]]:
        self._ask("reset")
        observation, _, _, _, info = self._step({})
        return observation, info

    def step(self, action: ArrayLike) -> tuple[int | Array, float, bool, bool, dict[str, Array]]:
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

    def _step(self, actions: dict[int, pb.Tensor]) -> tuple[int | Array, float, bool, bool, dict[str, Array]]:
        reply = self._ask("step", actions=actions, requested_observations=self._uids.values())
        seen = {uid: unpack(tensor, _LARGEST_TENSOR) for uid, tensor in reply.observations.items()}
        observation = np.concatenate([np.ravel(seen[uid]) for uid in self._seen])
        over = reply.state != pb.RUNNING
        # A last step with a discount above 0 is a cut-off, whatever state comes with it.
        discount = seen[self._uids["discount"]].item() if "discount" in self._uids else reply.state == pb.INTERRUPTED
        if not 0 <= discount <= 1:
            raise EnvironmentFault(f"{self._endpoint.address} sent the discount {discount}, which is not from 0 to 1.")
        info = {KEY: seen[self._uids[KEY]]} if KEY in self._uids else {}
        if JOINT_KEY in self._uids:
            info[KEY] = seen[self._uids[JOINT_KEY]].view(JointFlags)
        value = int(observation[0]) if isinstance(self.observation_space, Discrete) else observation
        return value, float(seen[self._uids["reward"]].item()), over and discount == 0, over and discount > 0, info

    def _ask(self, kind: str, **fields: object) -> Any:
        """Send a request of this kind, such as "step", and return the reply of the same kind."""
        self._exchange.send(pb.EnvironmentRequest(**{kind: fields}))
        self._is_answering = False  # It stays so if no reply comes, and then there is no point in asking more.
        reply = self._exchange.receive()
        self._is_answering = True
        if reply.WhichOneof("payload") != kind:
            raise EnvironmentFault(f"{self._endpoint.address} refused {kind}: {reply.error.message}")
        return getattr(reply, kind)
