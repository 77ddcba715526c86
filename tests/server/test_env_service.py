import signal

import grpc
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

import bellmesh
from bellmesh.proto import environment_pb2 as pb
from bellmesh.proto import environment_pb2_grpc as rpc
from tests.support import sims
from tests.support.helpers import BELLMESH, Conversation, assert_same_tables, served

Code = grpc.StatusCode
UP, RIGHT = 0, 1


def ints(*values):
    return np.array(values, "<i4").tobytes()


def channel(address):
    return grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)])


def session(address):
    return Conversation(rpc.EnvironmentStub(channel(address)).Session)


def request(kind, **fields):
    return pb.SessionRequest(**{kind: fields})


OPEN, RESET = request("open", seeds=[1, 2]), request("reset", lanes=ints(0, 1))


@pytest.fixture(scope="module")
def corridor():
    """Three cells in a row, with the exit last. Episodes are cut off after two steps."""
    import dataclasses

    model = dataclasses.replace(bellmesh.make("grid", map="S.+", slip=0), step_limit=2)
    with bellmesh.serve_env(model) as server:
        yield server.address


def test_a_session_reports_endings_and_cut_offs_apart_with_the_true_last_observation(corridor):
    with session(corridor) as ask:
        ask(OPEN)
        assert ask(request("reset", lanes=ints(1, 0), states=ints(2, -1))).observations == ints(2, 0)
        reply = ask(request("step", actions=ints(RIGHT, UP)))
        assert (reply.observations, reply.terminated, reply.truncated) == (ints(1, 2), b"\0\1", b"\0\0")
        assert np.frombuffer(reply.rewards, "<f8").tolist() == [-0.04, 1]
        reply = ask(request("step", actions=ints(RIGHT)))
        assert (reply.observations, reply.terminated, reply.truncated) == (ints(2), b"\0", b"\1")


def test_a_restored_session_repeats_its_random_steps():
    def walk(ask):
        return [ask(request("step", actions=ints(0, 1))).observations for _ in range(20)]

    with bellmesh.serve_env("garnet") as server, session(server.address) as ask, session(server.address) as other:
        ask(OPEN)
        start = ask(RESET).observations
        snapshot = ask(request("snapshot")).snapshot
        other(request("open", seeds=[8, 9]))
        assert other(request("restore", snapshot=snapshot)).observations == start
        assert walk(other) == walk(ask)


@pytest.mark.parametrize(
    ("requests", "code", "message"),
    [
        ([RESET], Code.FAILED_PRECONDITION, "starts with Open"),
        ([request("open")], Code.INVALID_ARGUMENT, "needs a seed"),
        ([request("open", seeds=range(70_000))], Code.RESOURCE_EXHAUSTED, "at most 65536 lanes"),
        ([OPEN, OPEN], Code.FAILED_PRECONDITION, "After Open"),
        ([OPEN, request("step", actions=ints(0, 0))], Code.FAILED_PRECONDITION, "Reset it first"),
        ([OPEN, request("reset", lanes=ints(2))], Code.INVALID_ARGUMENT, "from 0 to 1"),
        ([OPEN, request("reset", lanes=ints(0, 0))], Code.INVALID_ARGUMENT, "distinct"),
        ([OPEN, request("reset", lanes=ints(0), states=ints(3))], Code.INVALID_ARGUMENT, "from -1 to 2"),
        ([OPEN, RESET, request("step", actions=ints(0, 4))], Code.INVALID_ARGUMENT, "4 for lane 1 is outside"),
        ([OPEN, RESET, request("step", actions=b"abc")], Code.INVALID_ARGUMENT, "3 bytes"),
        ([OPEN, request("restore", snapshot=b"abc")], Code.INVALID_ARGUMENT, "not from this environment"),
        ([OPEN, request("restore", snapshot=b"\x7f" * 68)], Code.INVALID_ARGUMENT, "does not have"),
    ],
)
def test_a_bad_request_gets_a_precise_status_and_harms_no_other_session(corridor, requests, code, message):
    with session(corridor) as bystander, session(corridor) as ask:
        bystander(OPEN)
        with pytest.raises(grpc.RpcError) as caught:
            list(map(ask, requests))
        assert caught.value.code() == code
        assert message in caught.value.details()
        assert bystander(RESET).observations == ints(0, 0)


@pytest.mark.parametrize("forbidden", [request("reset", lanes=ints(0), states=ints(1)), request("snapshot")])
def test_an_online_server_refuses_to_set_or_replay_its_state(forbidden):
    with bellmesh.serve_env("grid4x3", mode="online") as server, session(server.address) as ask:
        ask(OPEN)
        with pytest.raises(grpc.RpcError, match="is online"):
            ask(forbidden)
        with pytest.raises(bellmesh.InputError, match="cannot be used offline"):
            bellmesh.train(f"grpc://{server.address}", "q-learning", mode="offline")


def test_an_illegal_action_is_refused():
    with bellmesh.serve_env(sims.Masked) as server, session(server.address) as ask:
        ask(OPEN)
        reply = ask(RESET)
        assert (reply.observations, reply.legal) == (ints(1, 3, 1, 3), b"\0\1\1" * 2)
        with pytest.raises(grpc.RpcError, match="not legal"):
            ask(request("step", actions=ints(1, 0)))


@pytest.mark.parametrize(
    "env", ["gym:Taxi-v4", "gym:Blackjack-v1", sims.Signed, sims.Masked, pytest.param(sims.Corridor, id="Corridor")]
)
def test_learning_over_grpc_equals_learning_in_process(env):
    settings = {"steps": 1501, "lanes": 8, "workers": 2, "seed": 3}
    with bellmesh.serve_env(env) as server:
        remote = bellmesh.train(f"grpc://{server.address}", "q-learning", **settings)
    local = bellmesh.train(env, "q-learning", **settings)
    assert_same_tables(local, remote)
    assert local.to_json()["policy"] == remote.to_json()["policy"]


def test_a_served_environments_fault_reaches_the_learner_with_its_step():
    with (
        bellmesh.serve_env(sims.Faulty, env_options={"fault": "raise"}) as server,
        pytest.raises(bellmesh.EnvironmentFault, match=r"At step 3.*the pump jammed"),
    ):
        bellmesh.train(f"grpc://{server.address}", "q-learning", steps=1000)


def test_the_command_serves_health_and_reflection_and_stops_on_sigterm():
    with served([*BELLMESH, "serve-env", "grid4x3"]) as (process, address), channel(address) as link:
        assert address.startswith("127.0.0.1:")
        health = health_pb2_grpc.HealthStub(link).Check(health_pb2.HealthCheckRequest(), timeout=30)
        assert health.status == health_pb2.HealthCheckResponse.SERVING
        assert "bellmesh.v1.Environment" in ProtoReflectionDescriptorDatabase(link).get_services()
        with pytest.raises(bellmesh.InputError, match="port is taken"):
            bellmesh.serve_env("grid4x3", listen=address)
        process.send_signal(signal.SIGTERM)
        assert process.wait(30) == 0
