"""dm_env_rpc's own compliance suite against our server, and learning from a server built on its library."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
from dm_env_rpc.v1 import compliance, connection, dm_env_rpc_pb2_grpc, spec_manager, tensor_spec_utils, tensor_utils
from dm_env_rpc.v1 import dm_env_rpc_pb2 as pb

import bellmesh
from tests.support import sims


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


class Fixed(dm_env_rpc_pb2_grpc.EnvironmentServicer):
    """Always shows the same, is over after each step, and may refuse one kind of request."""

    def __init__(self, action, seen, bounds=None, refuses=None):
        self.seen, self.refuses, self.actions = dict(enumerate(seen.values(), 1)), refuses, []
        self.specs = pb.ActionObservationSpecs(actions={1: action})
        for uid, (name, value) in enumerate(seen.items(), 1):
            dtype = tensor_utils.np_type_to_data_type(value.dtype)
            self.specs.observations[uid].CopyFrom(pb.TensorSpec(name=name, dtype=dtype, shape=value.shape))
            if name in (bounds or {}):
                tensor_spec_utils.set_bounds(self.specs.observations[uid], *np.array(bounds[name], value.dtype))

    def Process(self, requests, context):
        for request in requests:
            kind = request.WhichOneof("payload")
            reply = {"specs": self.specs} if kind in ("join_world", "reset") else {}
            if kind == "step":
                self.actions += [tensor_utils.unpack_tensor(one).tolist() for one in request.step.actions.values()]
                seen = {uid: tensor_utils.pack_tensor(value) for uid, value in self.seen.items()}
                reply = {"state": pb.TERMINATED if request.step.actions else pb.RUNNING, "observations": seen}
            yield pb.EnvironmentResponse(**{"error": {"message": "no"}} if kind == self.refuses else {kind: reply})


def whole_numbers(high, shape=()):
    spec = pb.TensorSpec(name="push", dtype=pb.INT32, shape=shape)
    tensor_spec_utils.set_bounds(spec, 0, high)
    return spec


@contextlib.contextmanager
def serving(service):
    server = grpc.server(ThreadPoolExecutor(4))
    dm_env_rpc_pb2_grpc.add_EnvironmentServicer_to_server(service, server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        yield f"dm-env-rpc://127.0.0.1:{port}"
    finally:
        server.stop(0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_float_with_no_bounds_is_unbounded(dtype):
    action = pb.TensorSpec(name="push", dtype=tensor_utils.np_type_to_data_type(dtype), shape=[1])
    seen = {"a": np.zeros(1, dtype), "b": np.full(1, 7, dtype), "reward": np.zeros((), dtype)}
    with serving(Fixed(action, seen, {"b": (0, np.finfo(dtype).max)})) as url:
        about = bellmesh.make(url).description
    assert (about.observations.low.tolist(), about.observations.high.tolist()) == ([-np.inf, 0], [np.inf, np.inf])
    assert (about.actions.low.tolist(), about.actions.high.tolist()) == ([-np.inf], [np.inf])


@pytest.mark.parametrize(("discount", "value"), [(0.0, 3), (1.0, 6)])
def test_a_reward_and_a_discount_may_have_shape_one(discount, value):
    seen = {"cell": np.array(False), "reward": np.array([3.0]), "discount": np.array([discount])}
    with serving(Fixed(whole_numbers(0), seen)) as url:
        assert bellmesh.train(url, "adp", steps=50, discount=0.5).values[0] == pytest.approx(value)
    with (
        serving(Fixed(whole_numbers(0), seen | {"reward": np.zeros(2)})) as url,
        pytest.raises(bellmesh.InputError, match=r"`reward` .* must be one number"),
    ):
        bellmesh.make(url)


def test_their_observations_may_pass_their_bounds_and_their_masks_are_by_parts():
    seen = {"x": np.array([5.0]), "reward": np.array(0.0), "action_mask": np.array([True, False, True, True])}
    with serving(service := Fixed(whole_numbers(1, [2]), seen, {"x": (0, 1)})) as url:
        checkup = bellmesh.check(url, steps=40)
    assert checkup.passed
    assert "5 in dimension 0 (0 to 1)" in checkup.findings[0].detail
    assert set(map(tuple, service.actions)) == {(0, 0), (0, 1)}


def test_a_world_that_cannot_be_destroyed_is_reported(caplog):
    seen = {"cell": np.array(False), "reward": np.array(0.0)}
    with serving(Fixed(whole_numbers(1), seen, refuses="destroy_world")) as url:
        bellmesh.make(url)
    assert "may be left on its server" in caplog.text


def test_we_learn_from_their_server_and_an_interruption_keeps_the_future():
    with serving(Theirs()) as url:
        found = bellmesh.train(url, "adp", steps=300, discount=0.9).to_json()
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


@pytest.mark.parametrize(
    ("value", "bounds"),
    [
        (np.zeros(4, np.int32), (0, 999)),
        (np.zeros(4, np.int64), (0, 2**40)),
        (np.zeros(8, np.uint8), None),
        (np.zeros((4, 4), np.uint8), (0, 255)),
    ],
)
def test_integers_with_no_index_are_a_box(value, bounds):
    service = Fixed(whole_numbers(999, [4]), {"x": value, "reward": np.array(0.0)}, bounds and {"x": bounds})
    with serving(service) as url:
        about = bellmesh.make(url).description
    assert (type(about.observations), type(about.actions)) == (bellmesh.Box, bellmesh.Box)
