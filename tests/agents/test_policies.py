"""Every kind of policy under the one protocol, and the names of a state's parts in results."""

import csv
import json
import pickle
import random
from typing import NamedTuple

import numpy as np
import pytest

import bellmesh
from bellmesh.agents.policies.base import BasePolicy
from tests.support.helpers import write

SMALL = "state,action,next_state,probability,reward\na,stay,a,1,1\na,go,b,1,0\nb,stay,b,1,3\n"
LARGER = SMALL.replace("a,go,b,1,0", "a,go,c,1,0") + "c,stay,c,1,2\nc,go,b,1,0\n"


@bellmesh.simulator
class Shop(NamedTuple):
    """An order of 1 pays 1 on an empty shelf, and otherwise costs 1. The stock and the day are drawn afresh."""

    days: int = 2

    def describe(self):
        observations = bellmesh.Tuple(stock=range(3), day=range(1, self.days + 1))
        return bellmesh.Layout(observations, "order=0:1", state_size=2)

    def reset(self, state, rng):
        state[0], state[1] = rng.below(3), 1 + rng.below(self.days)
        return state

    def step(self, state, action, rng):
        reward = action * (1.0 if state[0] == 0 else -1.0)
        return self.reset(state, rng), reward, False


def rows(path):
    with path.open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    return bellmesh.train(Shop, "q-learning", steps=20_000, discount=0.5, out=folder), folder


def test_the_parts_keep_their_names_in_every_file(shop):
    run, folder = shop
    best = [{"state": f"({s}, {d})", "stock": f"{s}", "day": f"{d}"} for s in range(3) for d in (1, 2)]
    policy = rows(folder / "policy.csv")
    assert policy[:-1] == [row | dict.fromkeys(("action", "order"), str(int(row["stock"] == "0"))) for row in best]
    assert policy[-1] == {"state": "*", "stock": "*", "day": "*", "action": "", "order": ""}
    assert [{key: row[key] for key in best[0]} for row in rows(folder / "values.csv")] == best
    assert list(rows(folder / "q_values.csv")[0]) == ["state", "stock", "day", "action", "order", "value"]
    stored = json.loads((folder / "result.json").read_text())
    assert (stored["state_parts"], stored["action_parts"]) == (["stock", "day"], ["order"])
    assert run.controller({"day": 2, "stock": 0}) == run.controller((0, 2)) == 1


def test_a_rule_and_a_file_can_go_by_the_names_of_the_parts(tmp_path):
    by_parts = write(tmp_path / "p.csv", "day,stock,action\n1,0,1\n2,0,1\n*,*,0\n")
    for source in (by_parts, lambda state: int(state.stock == 0)):
        policy = bellmesh.load_policy(source, Shop)
        assert [policy((stock, 2)) for stock in range(3)] == [1, 0, 0]
    assert bellmesh.load_policy(by_parts, Shop).otherwise == "take 0"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('state,stock,day,action\n"(0, 1)",2,1,1\n', "line 2.*stock disagrees with state"),
        ("stock,day,action\n0,*,1\n", "whole state"),
        ("stock,day,action\n0,3,1\n", "line 2.*Unknown day '3'"),
        ("stock,action\n0,1\n", "no column"),
    ],
)
def test_a_file_whose_parts_are_unclear_is_refused(tmp_path, text, said):
    with pytest.raises(bellmesh.InputError, match=said):
        bellmesh.load_policy(write(tmp_path / "p.csv", text), Shop)


def test_a_learned_table_has_no_advice_in_a_state_that_it_lacks(shop):
    for source in (*shop, shop[1] / "policy.csv"):
        policy = bellmesh.load_policy(source, Shop, env_options={"days": 3})
        assert (policy.otherwise, policy((0, 2)), policy((0, 3))) == ("any legal action", 1, None)
        assert policy.probabilities((0, 3)) == {0: 0.5, 1: 0.5}
    # A third of the days are new, where ordering at random earns (1 - 2) / 3 / 2 in place of 1 / 3.
    found = bellmesh.evaluate(Shop, shop[1], env_options={"days": 3}, horizon=10, discount=1, episodes=4000)
    assert found.value.mean == pytest.approx(10 * (2 / 9 - 1 / 18), abs=0.1)
    assert "no advice" in found.notes[-1]


@pytest.mark.parametrize("aim", [{"discount": 0.5}, {"horizon": 3}])
def test_a_solution_refuses_a_state_that_it_lacks_until_its_file_says_otherwise(tmp_path, aim):
    small, larger = write(tmp_path / "small.csv", SMALL), write(tmp_path / "larger.csv", LARGER)
    solution = bellmesh.solve(small, out=tmp_path / "run", **aim)
    file = tmp_path / "run/policy.csv"
    assert (rows(file)[-1]["state"], rows(file)[-1]["action"]) == ("*", "(refuse)")
    assert bellmesh.evaluate(small, file, **aim).value.mean == pytest.approx(solution.start_value, abs=1e-5)
    for source in (solution, tmp_path / "run", file):
        assert bellmesh.load_policy(source, larger).otherwise == "refuse"
        with pytest.raises(bellmesh.InputError, match="no action for state 'c'"):
            bellmesh.evaluate(larger, source, **aim)
    file.write_text(file.read_text().replace("(refuse)", "stay"))
    in_c = 2 * (1 if "discount" in aim else 2)
    assert bellmesh.load_policy(file, larger)("c") == "stay"
    assert bellmesh.evaluate(larger, file, **aim).values[bellmesh.make(larger).states.find("a")] == pytest.approx(in_c)


def test_a_stochastic_policy_gives_its_probabilities_and_draws_by_them(tmp_path):
    model, mixed = write(tmp_path / "m.csv", SMALL), {"stay": 0.25, "go": 0.75}
    file = write(tmp_path / "p.csv", "state,action,probability\na,stay,0.25\na,go,0.75\nb,stay,1\n")
    random.seed(0)
    for source in (file, {"a": mixed}, lambda state: mixed, np.array([[0.25, 0.75], [1.0, 0.0]])):
        policy = bellmesh.load_policy(source, model)
        assert policy.probabilities("a") == mixed
        assert np.mean([policy("a") == "go" for _ in range(2000)]) == pytest.approx(0.75, abs=0.04)
        with pytest.raises(bellmesh.InputError, match="no legal action"):
            policy("a", legal=["stay"])
    uniform = bellmesh.load_policy("uniform", model)
    assert (uniform.probabilities("a"), uniform.probabilities("b")) == ({"stay": 0.5, "go": 0.5}, {"stay": 1.0})


def test_every_kind_has_the_whole_protocol_and_survives_a_pickle(shop, tmp_path):
    log = write(tmp_path / "log.csv", "state,action,reward,next_state\n" + "a,go,1,a\na,stay,0,a\n" * 10)
    kinds = [
        (shop[0].controller, (0, 1), 1),
        (bellmesh.solve("tiger").controller, "(start)", "listen"),
        (bellmesh.fit(log, against="uniform").controller, "a", "go"),
        (bellmesh.load_policy("uniform", write(tmp_path / "m.csv", SMALL)), "b", "stay"),
        (bellmesh.load_policy(abs, "inventory"), 2, 2),
    ]
    members = [name for name in vars(bellmesh.Policy) if name[0] != "_"]
    for policy, observation, action in kinds:
        assert isinstance(policy, BasePolicy) and all(hasattr(policy, name) for name in members)
        assert policy(observation) == pickle.loads(pickle.dumps(policy))(observation) == action
