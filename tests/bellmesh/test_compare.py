import csv
import html.parser
import json
import shutil

import numpy as np
import pytest

import bellmesh
from bellmesh import InputError
from tests.support import sims
from tests.support.helpers import ROOT, assert_same_tables, cli, cli_json, thorough, write

RANDOM = {"agent_options": {"epsilon": 1.0}}


def test_reward_and_regret_match_a_closed_form():
    # Pulling arms of 0.2 and 0.8 at random earns 0.5 a step and loses 0.3.
    found = bellmesh.compare(
        "bandit", ["q-learning"], env_options={"means": (0.2, 0.8)}, seeds=2000, steps=100, **RANDOM
    )
    reward, regret = (found.agents["q-learning"][key] for key in ("total_reward", "regret"))
    assert reward.low < 50 < reward.high
    assert regret.low < 30 < regret.high
    assert reward.high - reward.mean == pytest.approx(1.96 * 5 / 2000**0.5, rel=0.06)
    assert regret.high - regret.mean == pytest.approx(1.96 * 3 / 2000**0.5, rel=0.06)


@pytest.mark.parametrize(
    ("env", "options"),
    [
        ("garnet", {"states": 400}),
        thorough("chain", {"switch_at": 300}),
        pytest.param(sims.Corridor, {}, id="own", marks=pytest.mark.thorough),
        ("gym:Blackjack-v1", {}),
    ],
)
def test_a_seed_does_not_depend_on_workers_or_shards(env, options):
    def scores(**more):
        return bellmesh.compare(env, ["sarsa", "adp"], env_options=options, seeds=6, steps=600, **more).scores

    whole = scores().table
    assert len({seed.tobytes() for seed in whole[0]}) == (1 if env is sims.Corridor else 6)  # Its every step costs 1.
    np.testing.assert_array_equal(scores(workers=4).table, whole)
    np.testing.assert_array_equal(scores(shard="2/3").table, whole[:, 2::3])


def test_options_are_swept_and_differences_are_paired(tmp_path):
    command = (
        "compare chain --agent q-learning --agent adp -a q-learning.epsilon=0.1,1 -a tries=2 --seeds 30 --steps 200"
    )
    found = cli_json(*command.split(), "--out", tmp_path)
    low, high = "q-learning (epsilon=0.1)", "q-learning (epsilon=1)"
    assert list(found["agents"]) == [low, high, "adp"]
    with (tmp_path / "curves.csv").open() as file:
        last = [row for row in csv.DictReader(file) if row["steps"] == "200"]
    a, b = (np.array([float(row["regret"]) for row in last if row["agent"] == label]) for label in (low, high))
    difference = found["differences"][f"{low} - {high}"]["regret"]
    assert difference["mean"] == pytest.approx((a - b).mean())
    assert difference["high"] - difference["mean"] == pytest.approx(2.04523 * (a - b).std(ddof=1) / 30**0.5, rel=1e-4)


def test_passive_learners_are_compared_by_their_error():
    found = bellmesh.compare("grid4x3", ["td", "passive-adp"], policy="optimal", seeds=10, steps=5000)
    assert found.agents["passive-adp"]["rms_error"].high < 0.05
    errors = found.scores.curves(0, "rms_error").mean(axis=0)
    assert errors[-1] < errors[0] / 2
    assert "regret" not in found.agents["td"]


def test_failed_seeds_are_listed_and_spoil_no_others(tmp_path):
    file = write(
        tmp_path / "flaky.py",
        """
        import gymnasium as gym
        class Flaky(gym.Env):
            observation_space = action_space = gym.spaces.Discrete(2)
            def reset(self, seed=None, options=None):
                super().reset(seed=seed)
                return 0, {}
            def step(self, action):
                if self.np_random.random() < 0.02:
                    raise RuntimeError("=boom")
                return 0, 1.0, False, False, {}
        """,
    )
    done = cli(
        "compare",
        f"{file}:Flaky",
        "--agent",
        "q-learning",
        "--seeds",
        20,
        "--steps",
        30,
        "--json",
        "--out",
        tmp_path / "out",
    )
    found = json.loads(done.stdout)
    assert done.returncode == 1
    assert 2 < len(found["failed"]) < 18
    assert all("boom" in one["error"] for one in found["failed"])
    assert found["agents"]["q-learning"]["total_reward"]["mean"] == 30
    with (tmp_path / "out/curves.csv").open() as rows:
        assert {int(row["seed"]) for row in csv.DictReader(rows) if row["error"]} == {
            one["seed"] for one in found["failed"]
        }


def test_a_comparison_continues_extends_and_is_never_overwritten(tmp_path):
    def compare(seeds=40, steps=300, agent="q-learning", **more):
        return bellmesh.compare("chain", [agent], seeds=seeds, steps=steps, **more)

    def interrupt(share):
        if share > 0.2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        compare(out=tmp_path, on_progress=interrupt)
    assert "Unfinished" in bellmesh.report(tmp_path).page.read_text()
    seen = []
    assert compare(out=tmp_path, on_progress=seen.append).agents == compare().agents
    assert min(seen) > 0.2
    for more in ({"seeds": 60}, {"seeds": 60, "steps": 400}):
        assert compare(out=tmp_path, **more).agents == compare(**more).agents
    for more, message in (
        ({}, "already holds 60 seeds"),
        ({"agent": "sarsa"}, "different run"),
        ({"shard": "0/2"}, "different"),
    ):
        with pytest.raises(InputError, match=message):
            compare(out=tmp_path, **more)


def test_report_joins_shards_and_names_those_that_are_missing(tmp_path):
    def compare(**more):
        return bellmesh.compare("chain", ["q-learning", "sarsa"], seeds=10, steps=100, **more)

    for shard in ("0/3", "2/3"):
        compare(shard=shard, out=tmp_path)
    partial = bellmesh.report(tmp_path)
    assert (partial.comparison.missing_shards, partial.comparison.seeds) == ([1], 7)
    assert "shards: 1/3" in partial.page.read_text()
    compare(shard="1/3", out=tmp_path)
    joined, whole = bellmesh.report(tmp_path).comparison, compare()
    assert (joined.agents, joined.differences, joined.missing_shards) == (whole.agents, whole.differences, [])
    assert json.loads((tmp_path / "result.json").read_text())["seeds"] == 10


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"agent": ["adp", "adp"]}, "twice"),
        ({"agent_options": {"epsilom": 1}}, "Did you mean 'epsilon'"),
        ({"agent_options": {"sarsa.epsilon": 1}}, "agent before the dot"),
        ({"agent": ["adp", "ucrl2"]}, "-a ucrl2.average=true"),
        ({"shard": "3/3"}, "from 0 to N - 1"),
        ({"seeds": 10**9}, "the limit is"),
    ],
)
def test_a_bad_comparison_is_refused_before_it_starts(more, message):
    with pytest.raises(InputError, match=message):
        bellmesh.compare("chain", **{"agent": ["adp"], "seeds": 5, "steps": 10} | more)


class Page(html.parser.HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_a_report_stands_alone_and_keeps_names_as_text(tmp_path):
    names = ["<script>alert(1)</script>", r"$\frac{$", "在庫"]
    model = bellmesh.MDP.from_transitions(
        [0, 1, 2], 0, [1, 2, 0], 1.0, 1.0, states=names, actions=["<b>go"], name="<i>"
    )
    bellmesh.train(model, "q-learning", steps=5000, mode="online", out=tmp_path)
    report = bellmesh.report(tmp_path)
    page = Page(report.page)
    assert not page.tags & {"script", "b", "i", "link"}
    assert all(name in page.text for name in [*names, "<b>go", "numba", "Throughput", "3 of 3 states"])
    assert len(page.sources) == len(report.pictures) >= 4
    assert all(source.startswith("data:image/png") for source in page.sources)
    assert all(path.read_bytes().startswith(b"\x89PNG") for path in report.pictures)


def test_every_kind_of_folder_has_a_report_and_others_are_refused(tmp_path):
    bellmesh.solve("grid4x3", out=tmp_path / "solve")
    bellmesh.solve("grid", env_options={"size": 60}, horizon=5, out=tmp_path / "large")
    bellmesh.evaluate("gym:Blackjack-v1", "uniform", episodes=20, out=tmp_path / "evaluate")
    assert "0.705308" in Page(bellmesh.report(tmp_path / "solve").page).text
    assert "of 3,600" in Page(bellmesh.report(tmp_path / "large").page).text
    assert "episodes" in Page(bellmesh.report(tmp_path / "evaluate").page).text
    with pytest.raises(InputError, match="not a run folder"):
        bellmesh.report(tmp_path)


def test_a_folder_of_format_1_opens_whole(tmp_path):
    folder = shutil.copytree(ROOT / "tests/fixtures/format-1", tmp_path / "run")
    stored = json.loads((folder / "result.json").read_text())

    def train(steps, **more):
        return bellmesh.train("grid4x3", "q-learning", steps=steps, workers=2, lanes=2, **more)

    assert "4,000" in Page(bellmesh.report(folder).page).text
    assert bellmesh.evaluate("grid4x3", folder).value.mean == pytest.approx(stored["policy_value"])
    assert train(4000, out=folder).to_json()["values"] == stored["values"]
    assert_same_tables(train(9000, out=folder), train(9000))
