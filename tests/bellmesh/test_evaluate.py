import random
import subprocess
import sys

import numpy as np
import pytest

import bellmesh
from bellmesh import InputError
from tests.support import sims
from tests.support.helpers import ROOT, cli, cli_json, write

EXAMPLES = ROOT / "examples"
PUMP = EXAMPLES / "maintenance.csv"


def pump_cost(P, costs):
    """The long-run cost of a chain, from its stationary distribution."""
    return np.linalg.matrix_power(np.array(P), 10_000)[0] @ costs


TODAY = pump_cost([[0.9, 0.09, 0, 0.01], [0, 0.75, 0.2, 0.05], [0, 0, 0.7, 0.3], [1, 0, 0, 0]], [0, 80, 250, 4000])
SERVICED = pump_cost([[0.9, 0.09, 0.01], [0.85, 0.15, 0], [1, 0, 0]], [0, 300, 4000])


def test_a_spreadsheet_becomes_a_deployed_policy_that_beats_todays_rule(tmp_path):
    assert cli("solve", PUMP, "--average", "--out", tmp_path).returncode == 0
    found = cli_json(
        "evaluate", PUMP, "--average", "--policy", tmp_path, "--against", f"{EXAMPLES}/maintenance_today.py:rule"
    )
    assert found["value"]["low"] <= SERVICED <= found["value"]["high"]
    assert found["difference"]["mean"] == pytest.approx(SERVICED - TODAY, abs=1e-5)
    deployed = [sys.executable, "-I", "-S", EXAMPLES / "maintenance_deployed.py", tmp_path / "policy.csv", "worn"]
    assert subprocess.check_output(deployed, text=True) == "service\n"


@pytest.mark.parametrize(
    "text",
    [
        "state,action\nbroken,replace\n*,run\n",
        "\ufeffToday\r\nAction; State; Probability\r\nrun; *; 100%\r\nreplace; broken; 0,5\r\nreplace; broken; 0,5\r\n",
    ],
)
def test_a_policy_file_may_be_typed_by_hand(tmp_path, text):
    assert bellmesh.evaluate(PUMP, write(tmp_path / "p.csv", text), average=True).value.mean == pytest.approx(TODAY)


@pytest.mark.parametrize("simulate", [False, True])
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("state,action\n*,run\n", "state 'broken', which it can reach, .*not legal there: 'run'"),
        ("state,action\nbroken,replace\ngood,run\nworn,run\n", "no action for state 'poor'"),
        ("state,action\ngod,run\n", "line 2: Unknown state 'god'. Did you mean 'good'"),
        ("state,action\ngood,run\ngood,service\n", "line 3: .*listed twice"),
        ("state,action,probability\ngood,run,0.5\n", "sum to 0.5"),
        ("step,state,action\n0,*,run\n1,*,run\n", "needs a horizon of 2"),
    ],
)
def test_a_policy_that_cannot_be_followed_is_refused(tmp_path, text, message, simulate):
    with pytest.raises(InputError, match=message):
        bellmesh.evaluate(PUMP, write(tmp_path / "p.csv", text), simulate=simulate)


def test_a_rule_need_only_work_in_the_states_that_it_reaches():
    answers = {"good": "run", "worn": "service", "broken": "replace"}
    found = bellmesh.evaluate(PUMP, lambda state: answers[state], average=True, env_options={"start": "good"})
    assert found.value.mean == pytest.approx(SERVICED)
    with pytest.raises(InputError, match=r"In state 'poor', .* raised KeyError"):
        bellmesh.evaluate(PUMP, lambda state: answers[state])


def test_a_policy_that_depends_on_time_is_saved_and_followed(tmp_path):
    solution = bellmesh.solve("riverswim", horizon=20, out=tmp_path)
    assert (solution.actions[0, 0], solution.actions[-1, 0]) == (1, 0)
    assert bellmesh.evaluate("riverswim", tmp_path, horizon=20).value.mean == pytest.approx(3.397264, abs=1e-6)
    simulated = bellmesh.evaluate("riverswim", tmp_path, horizon=20, simulate=True, episodes=20_000).value
    assert simulated.low < 3.397264 < simulated.high


def test_simulated_intervals_cover_the_exact_value_at_their_stated_rate():
    model = bellmesh.make("inventory")
    policy = bellmesh.solve(model, discount=0.8)
    found = [
        bellmesh.evaluate(model, policy, discount=0.8, simulate=True, episodes=64, seed=s).value for s in range(300)
    ]
    assert 0.92 <= np.mean([one.low <= policy.start_value <= one.high for one in found]) <= 0.985


def test_common_random_numbers_narrow_the_difference():
    def order_up_to(level):
        return lambda stock: max(0, level - stock)

    arguments = {"against": order_up_to(10), "horizon": 30}
    exact = bellmesh.evaluate("inventory", order_up_to(11), **arguments)
    paired = bellmesh.evaluate("inventory", order_up_to(11), simulate=True, episodes=300, **arguments)
    assert paired.difference.low < exact.difference.mean < paired.difference.high
    itself = bellmesh.evaluate(
        "gym:Blackjack-v1", lambda hand: hand[0] < 17, against=lambda hand: int(hand[0] <= 16), episodes=200
    )
    assert itself.value.low < itself.value.high
    assert itself.difference.low == itself.difference.high == 0


def test_a_rule_that_answers_at_random_is_not_mistaken_for_a_table():
    rng = random.Random(0)
    found = bellmesh.evaluate("chain", lambda state: rng.choice("ab"), horizon=1000, episodes=40)
    assert not found.exact
    assert found.value.low < 1311.25 < found.value.high
    assert bellmesh.evaluate("chain", lambda state: {"a": 0.5, "b": 0.5}, horizon=1000).value.mean == pytest.approx(
        1311.25, abs=0.005
    )


def test_unknown_models_are_simulated_in_process_and_over_grpc_alike():
    policy = {"*": 1}
    local = bellmesh.evaluate(sims.Corridor, policy, discount=0.5, episodes=10)
    assert local.value.mean == -(1 + 0.5 + 0.25 + 0.125)
    with bellmesh.serve_env("grid4x3") as server:
        remote = bellmesh.evaluate(f"grpc://{server.address}", bellmesh.solve("grid4x3"))
    assert remote.value == bellmesh.evaluate("grid4x3", "optimal", simulate=True).value
    assert remote.value.low < 0.705308 < remote.value.high


def test_a_simulated_policy_that_never_ends_is_named():
    with pytest.raises(bellmesh.UnboundedError, match="may never end"):
        bellmesh.evaluate("cliff", np.zeros(38, int), simulate=True, episodes=2)


def test_a_rule_can_act_on_vectors():
    found = bellmesh.evaluate(
        "gym:CartPole-v1", lambda x: int(x[2] + x[3] + 0.02 * x[0] + 0.1 * x[1] > 0), discount=1, episodes=3
    )
    assert found.value.mean == 500
    assert "cut off 3 of 3" in found.notes[0]
    assert bellmesh.evaluate("gym:Pendulum-v1", lambda x: [9.0], discount=1, episodes=3).value.mean < 0
