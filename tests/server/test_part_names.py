"""The names of a space's parts reach clients, callers and exported logs."""

import contextlib
import csv
import json
import random
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

import bellmesh
from bellmesh import Box, Discrete, Tuple
from bellmesh.core.spaces.text import parse_space
from bellmesh.proto import environment_pb2 as pb
from bellmesh.proto import environment_pb2_grpc as rpc
from bellmesh.server.agent.part_headings import part_headings
from bellmesh.server.rpc import wire
from tests.support.helpers import ROOT, Caller

SHOP = Tuple(stock=range(-1, 3), day=["mon", "tue"])
PAIR = {"tuple": {"parts": [{"size": 2}, {"size": 3}]}}
RELEASED_HEADINGS = [
    *("episode", "step", "state", "action", "next_state", "reward", "terminal", "probability", "policy_version"),
    *("suggestion", "from_baseline", "decision", "time"),
]


@contextlib.contextmanager
def describing(observations):
    """Yield the address of someone else's server, which only answers Describe."""

    class Service(rpc.EnvironmentServicer):
        def Describe(self, request, context):
            return pb.Description(name="theirs", observations=observations, actions={"discrete": {"size": 2}})

    server = grpc.server(ThreadPoolExecutor(1))
    rpc.add_EnvironmentServicer_to_server(Service(), server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        yield f"127.0.0.1:{port}"
    finally:
        server.stop(0)


@pytest.mark.parametrize(
    ("space", "names"),
    [
        (SHOP, ("stock", "day")),
        (Discrete(3, title="cell"), ("cell",)),
        (Box([0, 0], [1, 2], ["x", "speed"]), ("x", "speed")),
        (Tuple([2, 3]), ()),
        (Box([0], [1]), ()),
    ],
)
def test_a_remote_environment_keeps_the_names_of_its_parts(space, names):
    with describing(wire.space_message(space)) as address:
        env = bellmesh.make(f"grpc://{address}")
    assert (env.description.observations.part_names, str(env.description.observations)) == (names, str(space))
    assert env.is_remote


@pytest.mark.parametrize("names", [["a"], ["a", "a"], ["a", " "], ["a", ""], ["a", "b", "c"]])
@pytest.mark.parametrize("space", [PAIR, {"box": {"low": [0, 0], "high": [1, 1]}}])
def test_bad_names_from_a_server_are_refused_clearly(space, names):
    with (
        describing(space | {"part_names": names}) as address,
        pytest.raises(bellmesh.EnvironmentFault, match=r"cannot be used.*2 distinct names"),
    ):
        bellmesh.make(f"grpc://{address}")


def test_servers_with_and_without_names_work_together_but_not_with_other_names():
    with (
        describing(PAIR) as old,
        describing(PAIR | {"part_names": ["a", "b"]}) as new,
        describing(PAIR | {"part_names": ["b", "a"]}) as other,
    ):
        assert bellmesh.make(f"grpc://{old},{new}").description.observations.part_names == ("a", "b")
        with pytest.raises(bellmesh.InputError, match="different environments"):
            bellmesh.make(f"grpc://{new},{other}")


def test_the_identity_of_a_space_is_the_released_bytes():
    stored = json.loads((ROOT / "tests/fixtures/stored/journal/run.json").read_text())["spaces_identity"]
    assert [wire.identity_of(parse_space(text)) for text in ("condition=good|worn", "run,service")] == stored
    # Field 2, the tuple, with the parts {size 4, start -1} and {size 2, names mon and tue}.
    assert wire.identity_of(SHOP) == "1214" + "0a0408041001" + "0a0c08021a036d6f6e1a03747565"
    assert wire.identity_of(Box([0], [1], ["x"])) == "1a14" + "0a080000000000000000" + "1208000000000000f03f"


def served_log(folder, state, sizes, episodes=160):
    """Serve random one-step episodes in which action b pays 1 when the first part is 0, and export them."""
    rng = random.Random(0)
    with bellmesh.serve_agent(frozen=True, from_="uniform", state=state, actions="a,b", out=folder) as server:
        ask = Caller(server.address)
        for episode in map(str, range(episodes)):
            seen = [rng.randrange(size) for size in sizes]
            reward = float(ask(episode, 0, seen).action == (seen[0] == 0))
            ask(episode, 1, [0] * len(sizes), reward=reward, terminated=True)
        ask("open", 0, [1] * len(sizes))
        described = ask.stub.Describe(pb.DescribeRequest(), timeout=60)
    bellmesh.export_log(folder, out=folder / "log.csv")
    with (folder / "log.csv").open(newline="", encoding="utf-8") as file:
        return described, list(csv.reader(file))


def fitted(path, **columns):
    found = bellmesh.fit(path, **columns).to_json()
    return found["policy"], found["values"]


def test_a_served_agent_describes_its_parts_and_exports_a_column_for_each(tmp_path):
    described, (headings, *rows) = served_log(tmp_path, "stock=0:1,day=mon|@tue", (2, 2))
    assert list(described.observations.part_names) == ["stock", "day"]
    assert headings == [*RELEASED_HEADINGS, "stock", "day", "next_stock", "next_day"]
    assert {(row[2], *row[13:]) for row in rows[:-1]} == {
        (f"({stock}, {day})", stock, shown, "0", "mon")
        for stock in "01"
        for day, shown in (("mon", "mon"), ("@tue", "'@tue"))
    }
    assert rows[-1][13:] == ["1", "'@tue", "", ""]
    assert fitted(tmp_path / "log.csv", state="stock,day") == fitted(tmp_path / "log.csv")


@pytest.mark.parametrize("second", ["day", "cost", "Costs", "cosst", "time", "done", "action_count", "@x", "%", "next"])
def test_fit_reads_the_log_as_it_does_without_the_parts(tmp_path, second):
    _, rows = served_log(tmp_path, f"stock=0:1,{second}=0:1", (2, 2))
    with (tmp_path / "bare.csv").open("w", newline="") as file:
        csv.writer(file).writerows(row[:13] for row in rows)
    assert len(set(rows[0])) == 17
    policy, values = fitted(tmp_path / "log.csv")
    assert (policy, values) == fitted(tmp_path / "bare.csv")
    assert (policy["(0, 1)"], policy["(1, 1)"]) == ("b", "a")


def test_parts_with_no_names_add_no_columns(tmp_path):
    assert served_log(tmp_path, "0:1", (2,), episodes=1)[1][0] == RELEASED_HEADINGS


@pytest.mark.parametrize(
    ("names", "first"),
    [
        (["stock", "unit cost"], ["stock", "unit cost"]),
        (["stock", "Time (h)"], ["state_stock", "state_Time (h)"]),
        (["stock", "cost"], ["state_stock", "state_cost"]),
        (["stock", "actions_left"], ["state_stock", "state_actions_left"]),
        (["stock", "next_stock"], ["state_stock", "state_next_stock"]),
        (["stock", "Stock"], ["part0_stock", "part1_Stock"]),
        (["=1+1", "day"], ["'=1+1", "day"]),
    ],
)
def test_headings_are_the_plainest_that_cannot_be_mistaken(names, first):
    assert part_headings(names, RELEASED_HEADINGS) == first + [f"next_{one.lstrip(chr(39))}" for one in first]
