"""Faults, security and fuzzing, over real sockets."""

import contextlib
import json
import random
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import bellmesh
from bellmesh.proto import environment_pb2 as pb
from bellmesh.proto import environment_pb2_grpc as rpc
from bellmesh.server.rpc import security
from tests.support import sims
from tests.support.helpers import BELLMESH, Conversation, assert_same_tables, served


class Minimal(rpc.EnvironmentServicer):
    """One online lane, whose reward is the number of the step. `fault` strikes at step 3."""

    def __init__(self, fault=None, offline=False):
        self.fault, self.offline, self.steps, self.sessions = fault, offline, 0, 0

    def Describe(self, request, context):
        two = {"discrete": {"size": 2}}
        return pb.Description(observations=two, actions=two, offline=self.offline)

    def Session(self, requests, context):
        self.sessions += 1
        for request in requests:
            reply = pb.SessionReply(observations=bytes(4))
            if request.HasField("step"):
                self.steps += 1
                reply.rewards = np.float64(self.steps).tobytes()
                if self.steps == 3 and self.fault:
                    self.fault(reply, context)
            yield reply


@contextlib.contextmanager
def outside(service):
    server = grpc.server(ThreadPoolExecutor(8))
    rpc.add_EnvironmentServicer_to_server(service, server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    yield f"grpc://127.0.0.1:{port}"
    server.stop(0)


def test_more_lanes_use_more_sessions_spread_over_the_servers():
    one, other = Minimal(), Minimal()
    with outside(one) as first, outside(other) as second:
        run = bellmesh.train(f"{first},{second}", "adp", steps=600, lanes=6)
    assert (run.mode, one.sessions, other.sessions, one.steps, other.steps) == ("online", 3, 3, 300, 300)


def test_a_server_that_stops_answering_is_named_and_no_step_is_invented(tmp_path):
    service = Minimal(lambda reply, context: time.sleep(3))
    with outside(service) as url, pytest.raises(bellmesh.EnvironmentFault, match=r"At step 3, .* timeout of 1 s"):
        bellmesh.train(url, "adp", steps=100, timeout=1, out=tmp_path)
    with np.load(tmp_path / "checkpoint.npz") as saved:
        assert (saved["shared.counts.visits"].sum(), saved["shared.counts.reward"].sum(), service.steps) == (
            2,
            1 + 2,
            3,
        )


def test_a_dropped_online_step_is_neither_learned_nor_sent_again():
    service = Minimal(lambda reply, context: context.abort(grpc.StatusCode.UNAVAILABLE, "gone"))
    with outside(service) as url:
        run = bellmesh.train(url, "adp", steps=10)
    assert (run.learner.counts.visits.sum(), run.total_reward, service.sessions) == (10, sum(range(12)) - 3, 2)


def test_a_restarted_simulator_leaves_the_run_as_if_unbroken():
    servers, settings = [bellmesh.serve_env("garnet")], {"steps": 20_000, "lanes": 64, "workers": 2}

    def restart(share):
        if share > 0.4 and len(servers) == 1:
            servers[0].stop()
            servers.append(bellmesh.serve_env("garnet", listen=servers[0].address))

    broken = bellmesh.train(f"grpc://{servers[0].address}", "sarsa", on_progress=restart, **settings)
    servers[1].stop()
    assert_same_tables(broken, bellmesh.train("garnet", "sarsa", **settings))


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("observations", b"\x09\0\0\0", "outside"),
        ("observations", b"\0", "1 bytes"),
        ("rewards", np.float64("nan").tobytes(), "nan"),
    ],
)
def test_a_servers_bad_reply_is_named_by_train_and_by_check(field, value, message):
    def spoil(reply, context):
        setattr(reply, field, value)

    with outside(Minimal(spoil)) as url, pytest.raises(bellmesh.EnvironmentFault, match=f"At step 3, .*{message}"):
        bellmesh.train(url, "q-learning", steps=10)
    with outside(Minimal(spoil)) as url:
        (finding,) = bellmesh.check(url).findings
    assert not finding.passed
    assert message in finding.detail


def test_a_mask_that_a_server_did_not_declare_is_not_lost():
    with outside(Minimal(lambda reply, context: setattr(reply, "legal", bytes([1, 0])))) as address:
        assert "does not say `masked`" in bellmesh.check(address).findings[0].detail


def test_check_passes_sound_environments_and_says_what_to_fix_in_others():
    with bellmesh.serve_env("gym:Taxi-v4") as server:
        for env in (f"grpc://{server.address}", "gym:Pendulum-v1", sims.Masked):
            assert bellmesh.check(env, steps=250).passed
    with outside(Minimal(offline=True)) as url:
        failed = {
            one.check: one.detail for one in bellmesh.check(url, steps=20, deadline=1e-9).findings if not one.passed
        }
    assert failed.keys() == {"seeding", "deadlines"}
    assert "Draw all chance from the seed" in failed["seeding"]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("env", ["gym:Taxi-v4", "gym:Blackjack-v1", "gym:Pendulum-v1", sims.Signed])
def test_remote_env_passes_gymnasiums_checker(env):
    with bellmesh.serve_env(env) as server, bellmesh.RemoteEnv(server.address) as remote:
        check_env(remote, skip_render_check=True)
        assert remote.reset(seed=1)[0] in remote.observation_space


def test_beyond_loopback_needs_tls_and_a_token(tmp_path):
    (tmp_path / "token").write_text("secret\n")
    for more in ({}, {"token_file": tmp_path / "token"}):
        with pytest.raises(bellmesh.InputError, match="needs TLS"):
            bellmesh.serve_env("grid4x3", listen="0.0.0.0:0", **more)
    with pytest.raises(bellmesh.InputError, match="needs TLS"):
        bellmesh.serve_agent("adp", like="grid4x3", out=tmp_path / "out", listen="0.0.0.0:0")


def test_tls_and_the_token_are_enforced_and_the_token_is_never_stored(tmp_path, monkeypatch):
    monkeypatch.setattr(security, "PRIVATE_NAME", "localhost")
    made = security.Credentials.private(tls=True)
    for name, content in (("cert", made.certificate), ("key", made.key), ("token", made.token.encode())):
        (tmp_path / name).write_bytes(content)
    files = {"tls_cert": tmp_path / "cert", "tls_key": tmp_path / "key", "token_file": tmp_path / "token"}
    with bellmesh.serve_env("grid4x3", **files) as server:
        url = f"grpcs://localhost:{server.address.split(':')[1]}"
        with pytest.raises(bellmesh.EnvironmentFault, match="cannot be reached"):
            bellmesh.make(url)
        monkeypatch.setenv("BELLMESH_TLS_CA", str(tmp_path / "cert"))
        monkeypatch.setenv("BELLMESH_TOKEN", "wrong")
        with pytest.raises(bellmesh.InputError, match="refused the token"):
            bellmesh.make(url)
        monkeypatch.setenv("BELLMESH_TOKEN", made.token)
        assert bellmesh.train(url, "q-learning", steps=10_000, out=tmp_path / "run").steps == 10_000
    assert not any(made.token.encode() in path.read_bytes() for path in (tmp_path / "run").iterdir())


def test_a_fuzz_leaves_the_environment_service_serving():
    rng = random.Random(0)

    def ints():
        return np.array([rng.choice([0, 1, 1, 2, -1, 49, 2**31 - 1]) for _ in range(rng.randrange(4))], "<i4").tobytes()

    with served([*BELLMESH, "serve-env", "gambler"]) as (process, address):
        stub = rpc.EnvironmentStub(grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]))
        for _ in range(400):
            with Conversation(stub.Session) as ask, contextlib.suppress(grpc.RpcError):
                ask(pb.SessionRequest(open={"seeds": [1, 2]}))
                ask(pb.SessionRequest(reset={"lanes": np.arange(2, dtype="<i4").tobytes()}))
                snapshot = bytearray(ask(pb.SessionRequest(snapshot={})).snapshot)
                for _ in range(10):
                    snapshot[rng.randrange(len(snapshot))] = rng.randrange(256)
                    kinds = [
                        {"step": {"actions": ints()}},
                        {"reset": {"lanes": ints(), "states": ints()}},
                        {"restore": {"snapshot": bytes(snapshot)}},
                    ]
                    ask(pb.SessionRequest(**rng.choice(kinds)))
        assert process.poll() is None
        assert bellmesh.check(f"grpc://{address}", steps=50).passed


@pytest.mark.skipif(not shutil.which("grpcurl"), reason="grpcurl is not installed.")
def test_grpcurl_lists_and_calls_both_services(tmp_path):
    def grpcurl(*arguments):
        return subprocess.check_output(["grpcurl", "-plaintext", *arguments], text=True)

    with bellmesh.serve_env("grid4x3") as env, bellmesh.serve_agent("adp", like="grid4x3", out=tmp_path) as agent:
        assert "bellmesh.v1.Environment" in grpcurl(env.address, "list")
        assert json.loads(grpcurl(env.address, "bellmesh.v1.Environment/Describe"))["name"] == "grid4x3"
        assert "bellmesh.v1.Agent.Decide" in grpcurl(agent.address, "list", "bellmesh.v1.Agent")
        step = json.dumps({"steps": [{"episode": "a", "observation": [0]}]})
        assert json.loads(grpcurl("-d", step, agent.address, "bellmesh.v1.Agent/Decide"))["decisions"][0]["id"] == "1"
