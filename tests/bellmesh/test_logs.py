"""`fit` and `infer-reward`."""

import csv
import math

import numpy as np
import pytest

import bellmesh
from bellmesh import InputError
from bellmesh.agents.inference import diagnostics
from tests.support.helpers import cli, cli_json, write
from tests.support.logs import write_log

# In `low`, waiting pays 0 and stays, and ordering costs 1 and leads to `high`, which pays 4 and returns.
ROWS = [("low", "wait", 0, "low"), ("low", "order", -1, "high"), ("high", "wait", 4, "low")] * 10
BEST = (-1 + 0.5 * 4) / (1 - 0.25)


def log(path, header="state,action,reward,next_state", rows=ROWS, separator=","):
    return write(path, "\n".join([header, *(separator.join(map(str, row)) for row in rows)]))


def test_a_log_with_sure_outcomes_gives_the_hand_calculation(tmp_path):
    today = write(tmp_path / "today.csv", "state,action\n*,wait")
    found = cli_json("fit", log(tmp_path / "log.csv"), "--discount", 0.5, "--against", today, "--out", tmp_path / "out")
    assert found["policy"] == {"low": "order", "high": "wait"}
    assert list(found["value"].values()) == list(found["difference"].values()) == pytest.approx([BEST] * 3, abs=1e-5)
    assert (found["unsupported"], found["changed"], found["probability_best"]["low"]["order"]) == ([], ["low"], 1)
    assert bellmesh.fit(tmp_path / "log.csv", average=True).value.mean == pytest.approx(1.5, abs=0.01)
    assert "probability of being best" in bellmesh.report(tmp_path / "out").page.read_text()


def test_an_action_that_the_log_lacks_gets_no_number(tmp_path):
    path = log(tmp_path / "log.csv", "episode,state,action,reward,terminal", [(i, "s", "a", 1, 1) for i in range(100)])
    found = bellmesh.fit(path, against=lambda state: "b").to_json()
    assert found["unsupported"] == ["s"]
    assert found["against"] == found["difference"] == {"mean": None, "low": None, "high": None}
    assert (
        "not supported by the log"
        in cli("fit", path, "--against", write(tmp_path / "b.csv", "state,action\ns,b")).stdout
    )


def test_a_policy_that_leaves_the_log_has_no_value_in_any_state(tmp_path):
    found = bellmesh.fit(log(tmp_path / "log.csv", rows=[("s", "a", 1, "s")] * 3), against=lambda state: "b")
    assert np.isnan([found.value.mean, *found.values, *found.value_intervals.ravel()]).all()


def test_a_lucky_action_with_too_few_steps_is_not_chosen(tmp_path):
    rows = [("s", "usual", i % 3, "s") for i in range(60)] + [("s", "rare", 50, "s")] * 2
    found = bellmesh.fit(log(tmp_path / "log.csv", rows=rows), against={"s": "usual"})
    assert (found.to_json()["policy"], found.difference.mean) == ({"s": "usual"}, 0)


@pytest.mark.parametrize(
    ("env", "episodes", "length"),
    [("inventory", 5, 20), ("inventory", 40, 50), ("machine-replacement", 5, 20), ("machine-replacement", 40, 50)],
)
def test_the_interval_covers_the_policys_true_value(tmp_path, env, episodes, length):
    model, hits = bellmesh.make(env), []
    for seed in range(20):
        actions, rng = bellmesh.solve(model, discount=0.5).actions, np.random.default_rng(seed)
        starts = write_log(tmp_path / "log.csv", model, actions, 0.3, episodes, length, rng)
        found = bellmesh.fit(tmp_path / "log.csv", discount=0.95)
        hits.append(
            found.value.low <= bellmesh.evaluate(model, found, discount=0.95).values[starts].mean() <= found.value.high
        )
    assert np.mean(hits) >= 0.9


def test_choosing_among_equal_actions_does_not_flatter_the_value(tmp_path):
    rng, hits = np.random.default_rng(0), []
    for _ in range(20):
        rows = [(i, i % 30, i // 30 % 8, rng.normal(), 1) for i in range(2400)]
        value = bellmesh.fit(log(tmp_path / "log.csv", "episode,state,action,reward,terminal", rows)).value
        hits.append(value.low <= 0 <= value.high)
    assert np.mean(hits) >= 0.9


def test_own_columns_bins_and_order_are_followed_and_kept_in_the_policy(tmp_path):
    stock = {"low": ("1,5", "2"), "high": ("7", "12,25")}
    rows = [(f"2026-01-01 10:{i:02}", stock[s][i % 2], "A", a, -r) for i, (s, a, r, _) in enumerate([*ROWS, ROWS[0]])]
    path = log(tmp_path / "log.csv", "\ufeffWhen;Stock (t);Site;Decision;Spend", rows[::-1], ";")
    more = {
        "state": "stock,site",
        "action": "decision",
        "cost": "spend",
        "order_by": "when",
        "bin": ["stock=0,5"],
        "discount": 0.5,
    }
    found = bellmesh.fit(path, against=lambda state: "wait" if state[0] < 99 else None, out=tmp_path / "out", **more)
    assert (found.costs, found.steps, found.value.mean) == (True, 30, pytest.approx(-BEST))
    with (tmp_path / "out/policy.csv").open() as file:
        assert list(csv.reader(file))[:3] == [
            ["stock", "site", "decision"],
            ["0 to under 5", "A", "order"],
            ["5 and over", "A", "wait"],
        ]
    assert bellmesh.fit(path, against=tmp_path / "out", **more).difference.mean == 0


def test_a_policy_fitted_with_bins_runs_on_the_environment(tmp_path):
    model = bellmesh.make("inventory")
    write_log(tmp_path / "log.csv", model, np.zeros(model.states.size, int), 0.0, 50, 20, np.random.default_rng(0))
    bellmesh.fit(tmp_path / "log.csv", bin={"state": [3, 9]}, against={"*": 0}, out=tmp_path / "out")
    assert bellmesh.evaluate(model, tmp_path / "out").value.mean == pytest.approx(
        bellmesh.evaluate(model, lambda state: 0).value.mean
    )


@pytest.mark.parametrize(
    "days", [("02/01/2026", "13/12/2025"), ("01.02.2026", "02.01.2026"), ("1 Feb 2026", "2 Jan 2026")]
)
def test_dates_that_have_one_order_are_followed(tmp_path, days):
    path = log(
        tmp_path / "log.csv",
        "day,state,action,reward,terminal",
        [(days[0], "b", "go", 4, 1), (days[1], "a", "go", 1, 0)],
    )
    assert bellmesh.fit(path, order_by="day", discount=0.5).value.mean == pytest.approx(3)


def test_endings_blanks_and_floats_are_read_as_meant(tmp_path):
    rows = [(e, *row) for e in range(6) for row in (("1.0", "go", 2, ""), (2, "go", 3, "yes"))]
    rows += [(7, 1, "go", 2, ""), (7, 2, "go", 99, ""), (8, 1, "go", "", ""), (8, 2, "", "", "")]
    found = bellmesh.fit(log(tmp_path / "log.csv", "episode,state,action,reward,done", rows), discount=0.5)
    assert (found.steps, found.value.mean) == (13, pytest.approx(3.5))
    assert "1 of 16 rows have a blank" in found.notes[0]


@pytest.mark.parametrize(
    ("text", "more", "message"),
    [
        ("state,action,reward\n1,a,1", {}, "column called terminal"),
        ("stock,action,reward\n1,a,1", {}, "no column called state"),
        ("state,action,reward\n1,a,lots\n1,a,1", {}, "line 2.*not a number"),
        ("state,action,reward\n1,a,inf\n1,a,1", {}, "line 2.*not a finite"),
        ("state,action,reward\n1,a,1\n,a,1", {}, "line 3.*is blank"),
        ("state,action,reward,day\n1,a,1,01/02/2026\n1,a,1,02/01/2026", {"order_by": "day"}, "is unclear"),
        ("state,action,reward\n1,go,1\n1,Go,1", {}, "line 3.*'Go' is also written 'go'"),
        ("state,action,reward,step\n1,a,1,0\n2,a,1,1\n1,a,1,0", {}, "same step"),
        ("state,action,reward\n1,a,1\n1,a,1", {"bin": "state=5,1"}, "rising numbers"),
        ("state,action,reward\n1,a,1\n1,a,1", {"discount": 1}, "No steps of log.csv end"),
        ("state,action,reward\n1,a,1\n1,a,1", {"against": {"2": "a"}}, "no action for the logged state '1'"),
    ],
)
def test_a_log_that_cannot_be_used_is_refused_with_the_cause(tmp_path, text, more, message):
    with pytest.raises(InputError, match=message):
        bellmesh.fit(write(tmp_path / "log.csv", text), **more)


def test_the_chain_matches_a_posterior_computed_on_a_grid(tmp_path):
    moves = np.array([[[0.9, 0.1], [0.2, 0.8]], [[0.6, 0.4], [0.0, 1.0]]])
    counts = np.array([[1, 4], [2, 3]])
    rows = [(s, a) for s in (0, 1) for a in (0, 1) for _ in range(counts[s, a])]
    found = bellmesh.infer_reward(
        bellmesh.MDP.from_arrays(moves, np.zeros((2, 2))),
        log(tmp_path / "log.csv", "state,action", rows),
        discount=0.9,
        rationality=1.0,
        draws=3000,
        workers=2,
    )
    rewards = np.stack(np.meshgrid(*[np.linspace(-5, 5, 121)] * 2), -1).reshape(-1, 2)
    q = np.zeros((len(rewards), 2, 2))
    for _ in range(200):
        q = rewards[:, :, None] + 0.9 * np.einsum("sat,nt->nsa", moves, q.max(axis=2))
    weight = np.exp(
        (counts * (q - np.logaddexp(q[..., :1], q[..., 1:]))).sum(axis=(1, 2)) - (rewards**2).sum(axis=1) / 2
    )
    weight /= weight.sum()
    draws = found.samples.reshape(-1, 2)
    assert found.converged
    assert found.rewards == pytest.approx(weight @ rewards, abs=0.04)
    assert np.cov(draws.T) == pytest.approx(np.cov(rewards.T, aweights=weight, ddof=0), abs=0.05)
    assert np.mean(draws[:, 1] > draws[:, 0]) == pytest.approx(
        weight @ np.heaviside(rewards[:, 1] - rewards[:, 0], 0.5), abs=0.02
    )


def test_the_apprentice_imitates_and_what_is_unknown_is_said(tmp_path):
    best = bellmesh.solve("grid4x3", discount=0.95).to_json()["policy"]
    rows = [(f'"{s}"', a) for s, a in best.items() if s not in ("(4,3)", "(4,2)")] * 20
    found = cli_json(
        "infer-reward",
        "grid4x3",
        "--demonstrations",
        log(tmp_path / "log.csv", "state,action", rows),
        "--out",
        tmp_path / "out",
    )
    assert (found["agreement"], found["policy_value"]) == (1, pytest.approx(found["optimal_value"]))
    assert max(found["rewards"], key=found["rewards"].get) == "(4,3)"
    assert "shaping" in found["notes"][0]
    assert "Inferred rewards" in bellmesh.report(tmp_path / "out").page.read_text()
    with pytest.raises(InputError, match=r"line 2: Unknown action 'upp'"):
        bellmesh.infer_reward("grid4x3", write(tmp_path / "bad.csv", 'state,action\n"(1, 1)",upp'))


def test_the_diagnostics_match_an_autoregressive_chain():
    noise = np.random.default_rng(0).standard_normal((4, 20_000, 1))
    for step in range(1, noise.shape[1]):
        noise[:, step] += 0.8 * noise[:, step - 1]
    assert diagnostics.effective_size(noise)[0] == pytest.approx(80_000 * 0.2 / 1.8, rel=0.1)
    assert diagnostics.r_hat(noise)[0] == pytest.approx(1, abs=0.005)
    noise[:2] += 2 / math.sqrt(1 - 0.64)
    assert diagnostics.r_hat(noise)[0] == pytest.approx(math.sqrt(1 + 8 / 7), rel=0.03)
