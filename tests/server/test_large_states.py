"""A state of several whole numbers works in every service, even with too many members for an index."""

import csv
import json
from typing import NamedTuple

import numpy as np
import pytest

import bellmesh
from bellmesh.core.spaces.text import parse_space
from bellmesh.envs.description import Description
from bellmesh.proto import agent_pb2 as pb
from bellmesh.server.agent import journal
from bellmesh.server.agent.episodes import Episodes, Refused
from bellmesh.server.rpc import wire
from tests.support.helpers import Caller, assert_same_tables

STATE = "a=0:999,b=0:999,c=0:999,d=-500:499"
LARGE = parse_space(STATE)
CORNERS = [(0, 0, 0, -500), (999, 999, 999, 499), (999, 0, 7, 0), (0, 999, 7, 0)]


@bellmesh.simulator
class Walk(NamedTuple):
    """Three steps to the right end an episode, and each step costs 1. It is seen as one of 10**12 states."""

    length: int = 3

    def describe(self):
        seen = bellmesh.Tuple(a=range(1000), b=range(1000), c=range(1000), d=range(-500, 500))
        return bellmesh.Layout(seen, bellmesh.Discrete(2))

    def reset(self, state, rng):
        state[0] = 0
        return 999, 998, 0, -500

    def step(self, state, action, rng):
        state[0] = max(0, state[0] + 2 * action - 1)
        return (999, 998, 333 * state[0], state[0] - 500), -1.0, state[0] == self.length


def exported(folder):
    bellmesh.export_log(folder, out=folder / "log.csv")
    return list(csv.DictReader((folder / "log.csv").read_text().splitlines()))


def test_a_description_and_its_values_cross_the_wire():
    sent = Description("walk", LARGE, bellmesh.Discrete(2), masked=True, settable_states=LARGE.size)
    received = wire.description_from(wire.description_message(sent, ""), "walk")
    assert (received.observations, received.observations.part_names) == (LARGE, tuple("abcd"))
    assert (received.settable_states, wire.lanes_that_fit(received)) == (2**31 - 1, 65_536)
    data = wire.pack(LARGE.values(np.array(CORNERS)))
    assert data == np.array(CORNERS, "<i4").tobytes()
    assert wire.Rows("observations", wire.packed_array(LARGE, 4)).unpack(data).tolist() == list(map(list, CORNERS))


def test_a_server_with_too_many_actions_is_refused():
    message = wire.description_message(Description("walk", LARGE, bellmesh.Discrete(2)), "")
    message.actions.CopyFrom(message.observations)
    with pytest.raises(bellmesh.InputError, match=r"action needs a discrete space of at most"):
        wire.description_from(message, "walk")


def test_the_bookkeeping_keeps_the_values_and_checks_each_part():
    settled = []
    episodes = Episodes(LARGE, bellmesh.Discrete(2), lambda lane: None, settled.append)
    for step in (
        pb.EpisodeStep(observation=CORNERS[0]),
        pb.EpisodeStep(observation=CORNERS[1], reward=1),
        pb.EpisodeStep(reward=2, terminated=True),
    ):
        episodes.advance("x", episodes.read(step), 0.0)
    assert [(one.state, one.outcome[0]) for one in settled] == [(CORNERS[0], CORNERS[1]), (CORNERS[1], CORNERS[1])]
    for wrong in ([0, 0, 0, 500], [0, 0, 0], []):
        with pytest.raises(Refused) as caught:
            episodes.read(pb.EpisodeStep(observation=wrong))
        assert caught.value.status == "INVALID_ARGUMENT"


@pytest.mark.parametrize("top", [999_999_999, 9_999], ids=["no index", "an index, but too many to list"])
def test_a_journal_is_replayed_and_exported_without_listing_the_states(tmp_path, top):
    spaces = parse_space(f"a=0:{top},b=-5:99999,day=mon|tue"), parse_space("wait,order")
    settings = {"format": 1, "command": "serve-agent", "costs": False}
    (tmp_path / "run.json").write_text(json.dumps(settings | {"spaces_identity": list(map(wire.identity_of, spaces))}))
    events = journal.Journal(tmp_path)
    for number, seen in enumerate([(top, 99_999, 1), (0, -5, 0)]):
        request = pb.DecideRequest(steps=[{"episode": "x", "number": number, "observation": seen, "reward": number}])
        reply = pb.DecideReply(decisions=[{"id": number + 1, "action": 1, "suggestion": 1}])
        events.append(0.0, journal.DECIDE, request.SerializeToString(), reply.SerializeToString())
    events.close()
    assert [(row["state"], row["action"], row["next_state"]) for row in exported(tmp_path)] == [
        (f"({top}, 99999, tue)", "order", "(0, -5, mon)"),
        ("(0, -5, mon)", "order", ""),
    ]


def test_the_gymnasium_view_of_a_server_shows_the_values():
    with bellmesh.serve_env(Walk) as server, bellmesh.RemoteEnv(server.address) as env:
        assert (env.observation_space.nvec.tolist(), env.observation_space.start[3]) == ([1000] * 4, -500)
        assert env.reset(seed=0)[0].tolist() == [999, 998, 0, -500]
        seen, reward, *_ = env.step(1)
        assert (seen.tolist(), reward, seen in env.observation_space) == ([999, 998, 333, -499], -1, True)


def test_dm_env_rpc_carries_the_values():
    with bellmesh.serve_env(Walk, protocol="dm-env-rpc") as server:
        env = bellmesh.make(f"dm-env-rpc://{server.address}")
        assert env.is_remote
        np.testing.assert_array_equal(env.description.observations.bounds(), LARGE.bounds())
        session = env.open(np.zeros(1, np.uint64))
        session.reset()
        session.batch.action[0] = 1
        session.step(1)
        session.close()
    assert session.batch.observation.tolist() == [[999, 998, 333, -499]]


def test_q_learning_reaches_the_optimum_through_a_server():
    with bellmesh.serve_env(Walk) as server:
        found = bellmesh.train(f"grpc://{server.address}", "q-learning", steps=3000, lanes=2, discount=0.5).to_json()
    best = {"(999, 998, 0, -500)": -1.75, "(999, 998, 333, -499)": -1.5, "(999, 998, 666, -498)": -1}
    assert {state: found["values"][state] for state in best} == pytest.approx(best, abs=0.05)
    assert {found["policy"][state] for state in best} == {"1"}


def test_learning_over_grpc_equals_learning_in_process():
    settings = {"steps": 1501, "lanes": 8, "seed": 3, "discount": 0.5}
    with bellmesh.serve_env(Walk) as server:
        remote = bellmesh.train(f"grpc://{server.address}", "q-learning", **settings)
    assert_same_tables(bellmesh.train(Walk, "q-learning", **settings), remote)


def test_a_served_agent_learns_each_states_best_arm_restarts_and_exports(tmp_path):
    def serve():
        return bellmesh.serve_agent(
            "q-learning", state=STATE, actions="x,y,z", agent_options={"epsilon": 0}, discount=0.5, out=tmp_path
        )

    def choices(ask, name):
        return [ask(f"{name}{i}", 0, seen).action for i, seen in enumerate(CORNERS)]

    best = [2, 0, 1, 2]
    with serve() as server:
        ask = Caller(server.address)
        for i, arm in np.ndindex(4, 3):
            ask(f"{i} {arm}", 0, CORNERS[i])
            ask(f"{i} {arm}", 1, (), taken=arm, reward=1 if arm == best[i] else -1, terminated=True)
        assert choices(ask, "before") == best
    with serve() as server:
        ask = Caller(server.address)
        assert (ask.counts(), choices(ask, "after")) == ((16, 12, 0, 4), best)
    paid = [row for row in exported(tmp_path) if row["reward"] == "1.0"]
    assert [(row["state"], row["action"]) for row in paid] == [
        (str(seen), "xyz"[arm]) for seen, arm in zip(CORNERS, best, strict=True)
    ]
    assert [tuple(int(row[part]) for part in "abcd") for row in paid] == CORNERS
