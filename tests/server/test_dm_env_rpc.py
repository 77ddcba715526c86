"""dm_env_rpc's own compliance suite against our server, and learning from a server built on its library."""

from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
import sims
from dm_env_rpc.v1 import compliance, connection, dm_env_rpc_pb2_grpc, spec_manager, tensor_spec_utils, tensor_utils
from dm_env_rpc.v1 import dm_env_rpc_pb2 as pb

import bellmesh


class Connected:
    creates = joins = False
    has_multiple_world_support = True
    required_world_settings = property(lambda self: {})
    invalid_world_settings = invalid_join_settings = property(lambda self: {"nonsense": tensor_utils.pack_tensor(1)})
    connection = property(lambda self: self._connection)
    world_name = property(lambda self: self._world)
    specs = property(lambda self: self._specs)

    def setUp(self):
        server = self.enterContext(bellmesh.serve_env("gym:Taxi-v4", protocol="dm-env-rpc"))
        channel = self.enterContext(grpc.insecure_channel(server.address, [("grpc.enable_http_proxy", 0)]))
        self._connection = self.enterContext(connection.Connection(channel))
        self._world = self.connection.send(pb.CreateWorldRequest()).world_name
        self._specs = self.join_world_now() if self.joins else None

    def join_world_now(self):
        return self.connection.send(pb.JoinWorldRequest(world_name=self.world_name)).specs


class TestCreateDestroyWorld(Connected, compliance.CreateDestroyWorld):
    pass


class TestJoinLeaveWorld(Connected, compliance.JoinLeaveWorld):
    pass


class TestReset(Connected, compliance.Reset):
    join_world = Connected.join_world_now


class TestResetWorld(Connected, compliance.ResetWorld):
    pass


class TestStep(Connected, compliance.Step):
    joins = True


class Theirs(dm_env_rpc_pb2_grpc.EnvironmentServicer):
    """Pays the action, from -1 to 1, and is interrupted every third step."""

    def Process(self, requests, context):
        specs = pb.ActionObservationSpecs(
            actions={7: pb.TensorSpec(name="push", dtype=pb.INT8)},
            observations={
                1: pb.TensorSpec(name="cell", dtype=pb.INT64),
                2: pb.TensorSpec(name="reward", dtype=pb.FLOAT),
            },
        )
        tensor_spec_utils.set_bounds(specs.actions[7], -1, 1)
        tensor_spec_utils.set_bounds(specs.observations[1], 4, 4)
        actions, observations = map(spec_manager.SpecManager, (specs.actions, specs.observations))
        age = -1
        for request in requests:
            kind = request.WhichOneof("payload")
            age = age + 1 if kind == "step" else -1
            reply = {"specs": specs} if kind in ("join_world", "reset") else {}
            if kind == "step":
                seen = {"cell": 4, "reward": np.float32(actions.unpack(request.step.actions).get("push", 0))}
                reply = {"state": pb.INTERRUPTED if age == 3 else pb.RUNNING, "observations": observations.pack(seen)}
            yield pb.EnvironmentResponse(**{kind: reply})


def test_we_learn_from_their_server_and_an_interruption_keeps_the_future():
    server = grpc.server(ThreadPoolExecutor(4))
    dm_env_rpc_pb2_grpc.add_EnvironmentServicer_to_server(Theirs(), server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    found = bellmesh.train(f"dm-env-rpc://127.0.0.1:{port}", "adp", steps=300, discount=0.9).to_json()
    server.stop(0)
    assert (found["policy"], found["values"]) == ({"4": "1"}, {"4": pytest.approx(10)})


def test_endings_cut_offs_and_masks_survive_the_round_trip():
    for env, options, value in (
        (sims.Loop, {"ends": False}, 10),
        (sims.Loop, {"ends": True}, 2.5),
        (sims.Masked, {}, -10),
    ):
        with bellmesh.serve_env(env, env_options=options, protocol="dm-env-rpc") as server:
            run = bellmesh.train(f"dm-env-rpc://{server.address}", "adp", steps=300, discount=0.9)
        assert np.nanmax(run.values) == pytest.approx(value)
