"""What was learned is matched to states and actions by name, or refused. It never goes by position."""

import numpy as np
import pytest

import bellmesh
from tests.support.helpers import ROOT, write
from tests.support.stored import TIGER

PUMP = ROOT / "examples/maintenance.csv"
REORDERED = {
    "actions": TIGER.replace("listen open-left open-right", "open-right listen open-left"),
    "states": TIGER.replace("states: left right", "states: right left").replace(
        ".85 0.15 0.15 0.85", ".15 0.85 0.85 0.15"
    ),
    "observations": TIGER.replace("hear-left hear-right", "hear-right hear-left").replace(
        ".85 0.15 0.15 0.85", ".15 0.85 0.85 0.15"
    ),
}


@pytest.mark.parametrize("horizon", [None, 4])
@pytest.mark.parametrize("order", REORDERED)
def test_a_pomdps_policy_follows_the_names(tmp_path, order, horizon):
    solved = bellmesh.solve(write(tmp_path / "tiger.pomdp", TIGER), horizon=horizon, out=tmp_path / "run")
    other = write(tmp_path / "other.pomdp", REORDERED[order])
    for source in (tmp_path / "run", solved):
        policy = bellmesh.load_policy(source, other)
        assert [policy(seen) for seen in ("(start)", "hear-left", "hear-left")] == ["listen", "listen", "open-right"]
    value = bellmesh.evaluate(other, tmp_path / "run", horizon=horizon, episodes=4000).value
    assert value.mean == pytest.approx(solved.lower, abs=2 * (value.high - value.mean))


def test_a_pomdp_with_other_names_is_refused(tmp_path):
    bellmesh.solve(write(tmp_path / "tiger.pomdp", TIGER), out=tmp_path / "run")
    with pytest.raises(bellmesh.InputError, match="'listen'"):
        bellmesh.evaluate(write(tmp_path / "other.pomdp", TIGER.replace("listen", "wait")), tmp_path / "run")


@pytest.mark.parametrize("order", ["actions", "observations"])
def test_a_policy_that_remembers_is_refused_in_another_order(tmp_path, order):
    tiger = write(tmp_path / "tiger.pomdp", TIGER)
    run = bellmesh.train(tiger, "q-learning", agent_options={"history": 2}, steps=100, out=tmp_path / "run")
    for source in (tmp_path / "run", run):
        with pytest.raises(bellmesh.InputError, match=rf"learned with the {order} \[(listen|hear-left), .*that order"):
            bellmesh.evaluate(write(tmp_path / "other.pomdp", REORDERED[order]), source)


def test_a_result_in_python_is_matched_by_name(tmp_path):
    _, header, *rows = PUMP.read_text().splitlines()
    backwards = write(tmp_path / "backwards.csv", "\n".join([header, *reversed(rows)]))
    for aim in ({"discount": 0.9}, {"horizon": 5}):
        solved = bellmesh.solve(PUMP, **aim)
        assert bellmesh.evaluate(backwards, solved, **aim).value.mean == pytest.approx(solved.start_value, abs=1e-5)
    with pytest.raises(bellmesh.InputError, match="Unknown action in the policy: 'service'"):
        bellmesh.evaluate(write(tmp_path / "other.csv", PUMP.read_text().replace("service", "mend")), solved, horizon=5)


def test_a_served_learner_starts_only_from_the_same_order(tmp_path):
    bellmesh.train(PUMP, "q-learning", steps=2000, out=tmp_path / "run")
    model = bellmesh.make(PUMP)
    states, actions = (list(space.labels()) for space in (model.states, model.actions))

    def serve(state, action, out="live"):
        given = {"state": ",".join(state), "actions": ",".join(action)}
        return bellmesh.serve_agent("q-learning", **given, from_=tmp_path / "run", out=tmp_path / out)

    for state, action, right in ((states[::-1], actions, states), (states, actions[::-1], actions)):
        with pytest.raises(bellmesh.InputError, match=rf"\[{', '.join(right)}\]"):
            serve(state, action)
    serve(states, actions).stop()
    assert (tmp_path / "live/policy.csv").read_text() == (tmp_path / "run/policy.csv").read_text()


def test_a_served_agent_does_not_ignore_another_start(tmp_path):
    def serve(start):
        bellmesh.serve_agent("q-learning", like=PUMP, from_=start and tmp_path / start, out=tmp_path / "live").stop()

    for seed, name in enumerate("ab"):
        bellmesh.train(PUMP, "q-learning", steps=2000, seed=seed, out=tmp_path / name)
    serve("a")
    with pytest.raises(bellmesh.InputError, match="did not start from"):
        serve("b")
    for start in ("a", None):
        serve(start)
        assert (tmp_path / "live/values.csv").read_text().split()[1:] == (
            tmp_path / "a/values.csv"
        ).read_text().split()[1:]


def test_the_parts_of_a_state_cannot_trade_places(tmp_path):
    given = {"actions": "wait,order", "agent": "q-learning"}
    bellmesh.serve_agent(**given, state="stock=0:2,day=0:2", out=tmp_path / "run").stop()
    swapped = given | {"state": "day=0:2,stock=0:2"}
    with pytest.raises(bellmesh.InputError, match="names of the states or actions differ"):
        bellmesh.serve_agent(**swapped, out=tmp_path / "run")
    for more in ({}, {"agent": None, "frozen": True}):
        with pytest.raises(bellmesh.InputError, match=r"as \(stock, day\)"):
            bellmesh.serve_agent(**swapped | more, from_=tmp_path / "run", out=tmp_path / "live")


def test_a_tuned_rule_that_answers_with_positions_keeps_its_meaning(tmp_path):
    def model(*actions):
        return bellmesh.MDP.from_arrays(
            np.ones((1, 2, 1)), [[float(name == "good") for name in actions]], actions=actions
        )

    rule = write(tmp_path / "rule.py", "def rule(state, k):\n    return 1")
    given = {"policy": f"{rule}:rule", "tune": "k=0:1", "horizon": 1, "steps": 10}
    run = bellmesh.train(model("bad", "good"), "evolution", **given, out=tmp_path / "run")
    for source in (run, tmp_path / "run"):
        assert bellmesh.evaluate(model("good", "bad"), source, horizon=1).value.mean == 1
