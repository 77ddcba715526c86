import csv
import random
import signal
import time

import grpc
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

import bellmesh
from bellmesh.proto import agent_pb2 as pb
from tests.support.helpers import BELLMESH, Caller, Conversation, cli, served

SHOP = {"state": "stock=0:3,day=1:2", "actions": "wait,order", "discount": 0.5}
Code = grpc.StatusCode


def serve(folder, agent="q-learning", **more):
    return bellmesh.serve_agent(agent, out=folder, **SHOP | more)


def rows(path):
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))


def learned(folder):
    with np.load(folder / "final.npz") as arrays:
        return arrays["shared.q.values"], arrays["shared.q.visits"]


def test_interleaved_episodes_and_resent_messages_are_learned_once(tmp_path):
    with serve(tmp_path) as server:
        ask = Caller(server.address)
        first, other = ask("a", 0, legal=[1]), ask("b", 0, (3, 2))
        assert (first.action, first.probability, first.id, other.id) == (1, 1, 1, 2)
        second = ask("a", 1, (1, 1), reward=4)
        assert ask("a", 1, (1, 1), reward=4) == second
        assert second.policy_version == 1
        for _ in range(2):
            assert ask("b", 1, (), reward=-2, taken=1 - other.action, terminated=True).id == 0
        assert ask("c", 0, terminated=True).id == 0
        assert ask.counts() == (3, 2, 0, 1)
    values, visits = learned(tmp_path)
    assert (values[0, 1], values[7, 1 - other.action], visits.sum()) == (4, -2, 2)


@pytest.mark.parametrize(
    ("step", "code"),
    [
        ({"number": 1, "observation": [0]}, Code.INVALID_ARGUMENT),
        ({"number": 1, "observation": [4, 1]}, Code.INVALID_ARGUMENT),
        ({"number": 1, "reward": float("nan")}, Code.INVALID_ARGUMENT),
        ({"number": 1, "legal": [2]}, Code.INVALID_ARGUMENT),
        ({"number": 1, "taken": 0}, Code.INVALID_ARGUMENT),
        ({"number": 2}, Code.FAILED_PRECONDITION),
        ({"number": 0, "observation": [1, 1]}, Code.ALREADY_EXISTS),
        ({"number": 3, "episode": "never opened"}, Code.NOT_FOUND),
        ({"number": 0, "episode": "one too many"}, Code.RESOURCE_EXHAUSTED),
    ],
)
def test_a_bad_step_gets_a_precise_status_and_changes_nothing(tmp_path, step, code):
    with serve(tmp_path, max_episodes=1) as server:
        ask, bad = Caller(server.address), {"episode": "a", "observation": [0, 1]} | step
        ask("a", 0, legal=[1])
        with pytest.raises(grpc.RpcError) as caught:
            ask.batch(bad)
        assert caught.value.code() == code
        refused, answered = ask.batch(bad, {"episode": "a", "number": 1, "observation": [2, 2], "reward": 1})
        assert (refused.status, answered.id, ask.counts()) == (code.name, 2, (2, 1, 0, 1))


def test_late_rewards_count_once_in_any_order_and_across_a_restart(tmp_path):
    with serve(tmp_path, "sarsa") as server:
        ask = Caller(server.address)
        ask("a", 0, legal=[0]), ask("a", 1, (1, 1), legal=[1]), ask("a", 2, terminated=True)
        assert ask.reward((2, 8), (2, 100)) == [True, False]
        assert ask.counts() == (2, 0, 0, 0)
    with serve(tmp_path, "sarsa") as server:
        ask = Caller(server.address)
        assert ask.reward((1, 3), (2, 100), (1, 100)) == [True, False, False]
        with pytest.raises(grpc.RpcError, match="no decision 9"):
            ask.reward((9, 1))
    values, visits = learned(tmp_path)
    assert (values[0, 0], values[2, 1], visits.sum()) == (3, 8, 2)


def test_a_reward_that_never_comes_is_skipped_and_an_abandoned_episode_expires(tmp_path):
    with serve(tmp_path, reward_wait=0.01, episode_timeout=2, max_episodes=1) as server:
        ask = Caller(server.address)
        ask("a", 0), ask("a", 1)
        time.sleep(2.1)
        assert ask.reward((1, 5)) == [False]
        assert ask.counts() == (2, 0, 2, 0)
        assert ask("b", 0).id == 3
    assert learned(tmp_path)[1].sum() == 0


def test_every_acknowledged_step_survives_a_kill_and_is_exported_while_serving(tmp_path):
    command = [
        *BELLMESH,
        "serve-agent",
        "--agent",
        "adp",
        "--state",
        SHOP["state"],
        "--actions",
        SHOP["actions"],
        "--out",
        tmp_path / "run",
    ]
    with served(command) as (process, address):
        ask = Caller(address)
        answers = [ask("=a", n, (n % 4, 2), reward=n or None) for n in range(50)]
        process.send_signal(signal.SIGKILL)
        process.wait()
    with served(command) as (process, address):
        ask = Caller(address)
        assert ask("=a", 49, (1, 2), reward=49) == answers[-1]
        assert ask.counts() == (50, 49, 0, 1)
        log = list(csv.DictReader(cli("export-log", tmp_path / "run").stdout.splitlines()))
        process.terminate()
        assert process.wait(60) == 0
    assert [(row["action"], float(row["probability"]), int(row["policy_version"])) for row in log] == [
        (("wait", "order")[one.action], one.probability, one.policy_version) for one in answers
    ]
    assert [log[1][key] for key in ("episode", "state", "next_state", "reward")] == ["'=a", "(1, 2)", "(2, 2)", "2.0"]
    assert (log[-1]["next_state"], log[-1]["reward"]) == ("", "")
    assert (tmp_path / "run/policy.csv").exists()


@pytest.mark.parametrize("share", [0, 0.3])
def test_a_baseline_is_in_charge_except_in_a_share_of_whole_episodes(tmp_path, share):
    with serve(tmp_path, baseline=lambda state: "order" if state[0] == 0 else "wait", explore_share=share) as server:
        ask = Caller(server.address)
        first = ask.batch(*({"episode": str(i), "observation": [0, 1]} for i in range(2000)))
        second = ask.batch(*({"episode": str(i), "number": 1, "observation": [2, 1], "reward": 1} for i in range(2000)))
        assert ask.counts()[1] == 2000
    assert [one.from_baseline for one in first] == [one.from_baseline for one in second]
    assert np.mean([not one.from_baseline for one in first]) == pytest.approx(share, abs=0.03 * bool(share))
    assert {
        (one.action, two.action, one.probability) for one, two in zip(first, second, strict=True) if one.from_baseline
    } == {(1, 0, 1)}
    assert {one.suggestion for one in first} == {0, 1}


@pytest.mark.parametrize("frozen", [False, True])
def test_it_can_start_from_a_run(tmp_path, frozen):
    run = bellmesh.train("grid4x3", "q-learning", out=tmp_path / "run")
    more = {"like": "grid4x3", "from_": tmp_path / "run", "frozen": frozen}
    more |= {} if frozen else {"agent": "q-learning", "agent_options": {"epsilon": 0}}
    with bellmesh.serve_agent(out=tmp_path / "live", **more) as server:
        ask = Caller(server.address)
        answers = ask.batch(*({"episode": str(state), "observation": [state]} for state in range(6)))
        assert [one.action for one in answers] == run.policy[:6].tolist()
        assert ask("0", 1, [0], reward=1).policy_version == (not frozen)


def test_a_fuzz_leaves_it_serving_with_a_journal_that_replays(tmp_path):
    rng = random.Random(0)

    def step():
        fields = {
            "episode": rng.choice(["", "x" * 999, *"abcdef", str(rng.random())]),
            "number": rng.choice([0, 0, 1, 1, 2, 3, 2**64 - 1]),
        }
        choices = {
            "reward": [1, np.inf, -3],
            "taken": [0, 1, -9],
            "legal": [[0], [1, 1], [7]],
            "terminated": [True],
            "truncated": [True],
        }
        fields |= {key: rng.choice(values) for key, values in choices.items() if rng.random() < 0.2}
        return fields | {"observation": rng.choice([[0, 1], [3, 2], [2, 1], [], [2**31 - 1, 1], [0] * 9])}

    with serve(tmp_path, "sarsa") as server, Conversation(Caller(server.address).stub.DecideStream) as stream:
        ask = Caller(server.address)
        for _ in range(500):
            stream(pb.DecideRequest(steps=[step() for _ in range(rng.randrange(6))]))
        for _ in range(100):
            with pytest.raises(grpc.RpcError):
                ask.channel.unary_unary("/bellmesh.v1.Agent/Decide")(b"\x0a\x7f" + rng.randbytes(20), timeout=60)
        before = ask.counts()
    values = learned(tmp_path)[0]
    with serve(tmp_path, "sarsa") as server:
        assert Caller(server.address).counts() == before
    assert bellmesh.export_log(tmp_path, out=tmp_path / "log.csv") == len(rows(tmp_path / "log.csv")) == before[0] > 10
    assert (learned(tmp_path)[0] == values).all()


def test_health_answers_when_every_session_is_taken_and_one_more_is_refused(tmp_path):
    with serve(tmp_path) as server:
        ask = Caller(server.address)
        streams = [Conversation(ask.stub.DecideStream) for _ in range(256)]
        for stream in streams:
            stream(pb.DecideRequest())
        with pytest.raises(grpc.RpcError, match="limit of 256"):
            ask("a", 0)
        health = health_pb2_grpc.HealthStub(ask.channel).Check(health_pb2.HealthCheckRequest(), timeout=30)
        assert health.status == health_pb2.HealthCheckResponse.SERVING
        for stream in streams:
            stream.__exit__()


def test_a_frozen_pomdp_policy_tracks_a_belief_for_each_episode_across_a_restart(tmp_path):
    bellmesh.solve("tiger", out=tmp_path / "solved")
    listen, open_left, open_right, left, right, start = 0, 1, 2, [0], [1], [2]

    def frozen():
        return bellmesh.serve_agent(like="tiger", from_=tmp_path / "solved", frozen=True, out=tmp_path / "served")

    with frozen() as server:
        ask = Caller(server.address)
        assert [ask(name, 0, start).action for name in "abc"] == [listen] * 3
        assert [ask(name, 1, heard).action for name, heard in zip("abc", (left, right, left), strict=True)] == [
            listen
        ] * 3
    with frozen() as server:
        ask = Caller(server.address)
        assert [ask(name, 2, right).action for name in "ab"] == [listen, open_left]
        assert ask("c", 2, left).action == open_right
        assert ask("b", 3, right, taken=listen).action == open_left


@pytest.mark.thorough
def test_continuous_spaces_are_served_learned_from_and_exported(tmp_path):
    run = bellmesh.train("pendulum", "cacla", steps=20_000, out=tmp_path / "run")
    seen = [1.0, 0.0, 0.5]
    with bellmesh.serve_agent(like="pendulum", from_=tmp_path / "run", frozen=True, out=tmp_path / "frozen") as server:
        ask = Caller(server.address)
        assert list(ask("a", 0, (), observation_vector=seen).action_vector) == run.controller(seen).tolist()
        for wrong in ([1.0], [1.0, 0.0, np.nan]):
            with pytest.raises(grpc.RpcError, match="3 finite numbers"):
                ask("b", 0, (), observation_vector=wrong)
    with bellmesh.serve_agent("cacla", like="pendulum", from_=tmp_path / "run", out=tmp_path / "live") as server:
        ask = Caller(server.address)
        assert abs(ask("a", 0, (), observation_vector=seen).action_vector[0]) <= 2
        ask("a", 1, (), reward=-3, taken_vector=[0.25], terminated=True)
    bellmesh.export_log(tmp_path / "live", out=tmp_path / "log.csv")
    assert [(row["state_2"], row["action_0"], row["reward"]) for row in rows(tmp_path / "log.csv")] == [
        ("0.5", "0.25", "-3.0")
    ]
    assert bellmesh.evaluate("pendulum", tmp_path / "live", episodes=2).value.mean < 0


def test_a_served_agents_log_feeds_its_report_and_fit(tmp_path):
    with serve(tmp_path, baseline=lambda state: "wait", explore_share=0.5) as server:
        ask = Caller(server.address)
        for episode in map(str, range(200)):
            ask(episode, 1, reward=1 + 2 * ask(episode, 0).action, terminated=True)
        ask("open", 0)
        page = bellmesh.report(tmp_path).page.read_text()
    assert "agent - baseline" in page
    assert "<td>1 (1 to 1)</td>" in page
    bellmesh.export_log(tmp_path, out=tmp_path / "log.csv")
    found = bellmesh.fit(tmp_path / "log.csv", against={"*": "wait"})
    assert (found.to_json()["policy"]["(0, 1)"], found.difference.mean) == ("order", pytest.approx(2))
