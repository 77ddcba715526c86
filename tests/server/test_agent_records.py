"""A served agent remembers, learns and logs what really happened."""

import math
import random
import shutil
import sqlite3
import threading
import time

import grpc
import numpy as np
import pytest

import bellmesh
from bellmesh.proto import agent_pb2 as pb
from bellmesh.server.agent.service import AgentService
from tests.support.helpers import ROOT, Caller

REMEMBERING = {"state": "0:1", "actions": "a,b", "discount": 0.0, "agent_options": {"history": 2, "epsilon": 0}}


def teach_to_repeat(ask):
    """Repeating the action really taken last pays 1."""
    for episode, (first, second) in enumerate(np.ndindex(2, 2)):
        ask(str(episode), 0, [0])
        ask(str(episode), 1, [1], taken=first, reward=0)
        ask(str(episode), 2, [1], taken=second, reward=float(first == second), terminated=True)


@pytest.mark.parametrize("taken", [0, 1])
def test_it_remembers_the_action_taken_though_its_reward_is_late(tmp_path, taken):
    with bellmesh.serve_agent("q-learning", out=tmp_path, **REMEMBERING) as server:
        teach_to_repeat(ask := Caller(server.address))
        for episode in "uvwxyz":
            ask(episode, 0, [0], legal=[0, 1])
            assert ask(episode, 1, [1], taken=taken).action == taken


def test_a_reward_that_never_comes_costs_no_memory(tmp_path):
    with bellmesh.serve_agent("q-learning", out=tmp_path, reward_wait=0.05, **REMEMBERING) as server:
        ask = Caller(server.address)
        ask("x", 0, [0])
        ask("x", 1, [1], taken=1)
        time.sleep(0.1)
        ask("x", 2, [0], taken=0, reward=7, terminated=True)
    learned = [row for row in (tmp_path / "values.csv").read_text().splitlines()[1:] if not row.endswith(",")]
    assert learned == ['"(a, 0, b, 1)",7.0']


def test_a_policy_for_a_horizon_keeps_its_place_while_rewards_are_late(tmp_path):
    """Investing pays 0 now and 5 at the next step, so it is best at the first of two steps and worst at the last."""
    model = bellmesh.MDP.from_transitions([0, 0, 1, 1], [0, 1, 0, 1], [0, 1, 0, 0], 1, [1, 0, 5, 5], start=0)
    bellmesh.train(model, "ucbvi", horizon=2, steps=20_000, out=tmp_path / "run")
    with bellmesh.serve_agent("ucbvi", like=model, horizon=2, from_=tmp_path / "run", out=tmp_path / "live") as server:
        ask = Caller(server.address)
        assert [ask("x", 0, [0]).action, ask("x", 1, [0], taken=0).action] == [1, 0]


def test_a_logged_probability_is_the_real_one_or_unknown(tmp_path):
    def first(name, seen, **given):
        with bellmesh.serve_agent("q-learning", out=tmp_path / name, **given) as server:
            ask = Caller(server.address)
            return [ask(name, 0, **seen, legal=legal).probability for name, legal in (("x", []), ("y", [0, 2]))]

    car = {"observation": [], "observation_vector": [-0.5, 0]}
    assert first("uniform", car, like="mountain-car", baseline="uniform") == pytest.approx([1 / 3, 1 / 2])
    drawn = first("drawn", {"observation": [0]}, state="0:1", actions="0:2", baseline=lambda s: random.choice([0, 2]))
    assert all(map(math.isnan, drawn))
    assert first("sure", {"observation": [0]}, state="0:1", actions="0:2", baseline=lambda s: 2) == [1, 1]


def test_a_huge_number_is_refused_and_spoils_nothing_for_other_callers(tmp_path):
    with bellmesh.serve_agent("q-learning", like="mountain-car", out=tmp_path) as server:
        ask, car = Caller(server.address), {"observation": [], "observation_vector": [-0.5, 0]}
        first = ask("x", 0, **car)
        for bad in (
            lambda: ask("x", 1, **car, reward=1e308),
            lambda: ask.reward((first.id, -1e308)),
            lambda: ask("x", 1, [], observation_vector=[1e308, 0]),
        ):
            with pytest.raises(grpc.RpcError, match=r"INVALID_ARGUMENT[\s\S]*at most 1e\+100"):
                bad()
        ask("x", 1, **car, reward=1e100)
        assert 0 < ask("y", 0, **car).probability <= 1


def test_a_journal_that_already_holds_a_huge_reward_opens_whole(tmp_path):
    given = {"like": ROOT / "tests/fixtures/stored/pump.csv", "max_episodes": 4}
    folder = shutil.copytree(ROOT / "tests/fixtures/stored/journal", tmp_path / "live")
    with sqlite3.connect(folder / "journal.sqlite") as journal:
        request = pb.DecideRequest.FromString(journal.execute("SELECT request FROM events WHERE id = 3").fetchone()[0])
        request.steps[0].reward = -1e308
        journal.execute("UPDATE events SET request = ? WHERE id = 3", [request.SerializeToString()])
    journal.close()
    with bellmesh.serve_agent("q-learning", out=folder, **given) as server:
        assert Caller(server.address).counts()[0] == 28
    assert (
        bellmesh.export_log(folder, out=tmp_path / "log.csv") == 28 and "1e+308" in (tmp_path / "log.csv").read_text()
    )
    with np.load(folder / "final.npz") as learned:
        assert np.abs(learned["shared.q.values"]).max() < 1000


def test_describing_never_replays_the_journal_under_another_request(tmp_path, monkeypatch):
    dispatchers, make, record = [], AgentService.__init__, AgentService._record

    def counting(self, description, new_dispatcher, *more):
        make(self, description, lambda: dispatchers.append(1) or new_dispatcher(), *more)

    def giving_way(self, *request):
        reply = record(self, *request)
        time.sleep(0.001)  # If the lock is free here, another request takes it.
        return reply

    monkeypatch.setattr(AgentService, "__init__", counting)
    monkeypatch.setattr(AgentService, "_record", giving_way)
    with bellmesh.serve_agent("q-learning", state="0:1", actions="0:1", out=tmp_path) as server:

        def decide(name):
            ask = Caller(server.address)
            for number in range(30):
                ask.batch(
                    *({"episode": f"{name}{i}", "number": number, "observation": [0], "reward": 0} for i in range(300))
                )

        callers, ask = [threading.Thread(target=decide, args=name) for name in "abc"], Caller(server.address)
        for caller in callers:
            caller.start()
        while any(caller.is_alive() for caller in callers):
            decisions, completed, _, still_open = ask.counts()
            assert decisions == completed + still_open
        assert (ask.counts()[0], len(dispatchers)) == (27_000, 1)
