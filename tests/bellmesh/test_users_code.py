"""An edit to a user's code or data makes a different run, and a folder runs no code unasked."""

import json
import runpy
import shutil

import numpy as np
import pytest

import bellmesh
from bellmesh.core.user_code.definition import Definition
from tests.support.helpers import ROOT, cli, write

PUMP = ROOT / "tests/fixtures/stored/pump.csv"
STOCK = {"env_options": {"capacity": 3}, "horizon": 2}
DIFFERENT = "holds a different run"

# Each source has the number 1 in the place that is edited.
EDITS = {
    "dict": "D = {'a': 1}\ndef f(x): return D['a']",
    "nested list": "L = [[0, {1}]]\ndef f(x): return L",
    "array in a dict": "import numpy\nD = {0: numpy.arange(9999) * 1}\ndef f(x): return D",
    "keyword default": "def f(x, *, k=1): return k",
    "helper's list": "L = [1]\ndef g(): return L\ndef f(x): return [g() for _ in x]",
    "instance": "class C:\n  def __init__(s, k): s.k = k\nc = C(1)\ndef f(x): return c.k",
    "class attribute": "class C:\n  k = 1\ndef f(x): return C.k",
    "method": "class B:\n  def __call__(s, x): return 1\nclass C(B): pass\nf = C()",
    "class method": "class f:\n  @classmethod\n  def build(c, k=1): pass",
    "property": "class f:\n  @property\n  def k(s): return 1",
    "dataclass": "import dataclasses\n@dataclasses.dataclass\nclass C:\n  k: int = 1\nc = C()\ndef f(x): return c",
    "namespace": "import types\nP = types.SimpleNamespace(k=1)\ndef f(x): return P.k",
    "partial": "import functools\ndef g(x, k): return k\nf = functools.partial(g, k=1)",
    "cached": "import functools\n@functools.cache\ndef g(): return 1\ndef f(x): return g()",
    "closure": "def make(k):\n  return lambda x: k\nf = make([1])",
    "deque": "import collections\nQ = collections.deque([1])\ndef f(x): return Q",
    "decimal": "import decimal\nK = decimal.Decimal(1)\ndef f(x): return K",
    "frame": "import polars\nT = polars.DataFrame({'k': [1]})\ndef f(x): return T",
    "distribution": "from scipy import stats\nD = stats.poisson(1)\ndef f(x): return D.cdf(x)",
    "enum": "import enum\nclass E(enum.Enum):\n  A = 1\ndef f(x): return E.A",
    "by name": "K = 1\ndef f(x): return globals()['K']",
}


@pytest.mark.parametrize("source", EDITS.values(), ids=EDITS)
def test_a_definition_changes_with_an_edit_and_with_nothing_else(tmp_path, source):
    def digest(text):
        return Definition(runpy.run_path(write(tmp_path / "own.py", text))["f"]).digest

    assert digest(source) == digest(f"# A comment.\n\n{source}\n")
    assert digest(source) != digest(source.replace("1", "2"))


def test_a_definition_is_the_same_in_every_process(tmp_path):
    source = """
        import logging, random, threading, numpy
        from os import environ
        NAMES, rng, other, lock = {"a", "b", "c", "d"}, random.Random(), numpy.random.default_rng(), threading.Lock()
        log, loop = logging.getLogger(__name__.partition("_")[0]), []
        loop.append(loop)
        def rule(state):
            assert NAMES and rng and other and lock and log and loop and environ
            return "run"
    """
    rule = write(tmp_path / "rule.py", source)
    for seed in "12":
        done = cli(
            "evaluate", PUMP, "--policy", f"{rule}:rule", "--out", tmp_path / "out", env={"PYTHONHASHSEED": seed}
        )
        assert done.returncode == 0, done.stderr


def tune(folder, table, **more):
    write(folder / "helper.py", f"CAP = {table}\n")
    rule = write(
        folder / "rule.py", "import helper\ndef order(stock, s):\n    return max(0, min(s, helper.CAP[0]) - stock)"
    )
    given = {"policy": f"{rule}:order", "tune": "s=0:3", "steps": 600, "out": folder / "run"}
    return bellmesh.train("inventory", "evolution", **given | STOCK | more)


def test_a_tuned_rule_with_an_edited_table_is_a_different_run(tmp_path):
    assert tune(tmp_path, {0: 3}).parameters == tune(tmp_path, {0: 3}).parameters
    with pytest.raises(bellmesh.InputError, match=f"{DIFFERENT}: the tuning's definition"):
        tune(tmp_path, {0: 0})


def test_edited_features_are_a_different_run_and_no_start_for_a_served_agent(tmp_path):
    def options(scale):
        source = f"SCALES = [{scale}]\ndef features(seen):\n    return [1, SCALES[0] * seen[0]]"
        return {"agent_options": {"features": f"{write(tmp_path / 'own.py', source)}:features"}}

    bellmesh.train("mountain-car", "q-learning", steps=10, out=tmp_path / "run", **options(1))
    with pytest.raises(bellmesh.InputError, match=DIFFERENT):
        bellmesh.train("mountain-car", "q-learning", steps=10, out=tmp_path / "run", **options(2))
    with pytest.raises(bellmesh.InputError, match="has changed since"):
        bellmesh.serve_agent(
            "q-learning", like="mountain-car", from_=tmp_path / "run", out=tmp_path / "live", **options(2)
        )


def test_a_default_in_build_makes_a_different_run_or_comparison(tmp_path):
    source = (ROOT / "examples/smooth_q.py").read_text()
    agent = f"{tmp_path / 'own.py'}:SmoothQ"
    commands = (
        lambda: bellmesh.train("chain", agent, steps=10, out=tmp_path / "run"),
        lambda: bellmesh.compare("chain", [agent], steps=10, seeds=2, out=tmp_path / "many"),
    )
    for command in commands:
        write(tmp_path / "own.py", source)
        command()
        write(tmp_path / "own.py", f"{source}\n# A comment is no edit.\n")
        command()
        write(tmp_path / "own.py", source.replace("= 0.001", "= 0.5"))
        with pytest.raises(bellmesh.InputError, match=DIFFERENT):
            command()


def test_another_policy_at_the_same_path_is_a_different_evaluation(tmp_path):
    for name, first, second in (
        ("policy.csv", "state,action\n*,run", "state,action\n*,service"),
        ("rule.py", "rule = lambda s: 'run'", "rule = lambda s: 'service'"),
    ):
        policy, out = f"{tmp_path / name}{':rule' * name.endswith('py')}", tmp_path / name[0]
        write(tmp_path / name, first)
        assert bellmesh.evaluate(PUMP, policy, out=out).value == bellmesh.evaluate(PUMP, policy, out=out).value
        write(tmp_path / name, second)
        with pytest.raises(bellmesh.InputError, match=DIFFERENT):
            bellmesh.evaluate(PUMP, policy, out=out)


def test_so_is_another_dict(tmp_path):
    assert (
        bellmesh.evaluate(PUMP, {"*": "run"}, out=tmp_path).value
        == bellmesh.evaluate(PUMP, {"*": "run"}, out=tmp_path).value
    )
    with pytest.raises(bellmesh.InputError, match=DIFFERENT):
        bellmesh.evaluate(PUMP, {"*": "service"}, out=tmp_path)


def test_an_environment_given_in_python_is_told_by_its_code_and_its_own_counting_is_no_edit(tmp_path):
    import gymnasium as gym

    prices, calls = {"sale": 1.0}, []

    class Shop(gym.Env):
        observation_space, action_space, bonus = gym.spaces.Discrete(1), gym.spaces.Discrete(2), 0

        def reset(self, *, seed=None, options=None):
            return 0, {}

        def step(self, action):
            calls.append(action)
            return 0, prices["sale"] + self.bonus, False, False, {}

    def run(decide, seed):
        for _ in range(5):
            decide(0, reward=prices["sale"])

    run.observation_space, run.action_space = "0:0", "0:1"
    made = Shop()
    for name, env, edit in (
        ("class", Shop, lambda: prices.update(sale=2.0)),
        ("loop", run, lambda: prices.update(sale=3.0)),
        ("instance", made, lambda: vars(made).update(bonus=1)),
    ):
        for steps in (10, 20):
            assert bellmesh.train(env, "q-learning", steps=steps, out=tmp_path / name).steps == steps
        edit()
        with pytest.raises(bellmesh.InputError, match=f"{DIFFERENT}: the environment's definition"):
            bellmesh.train(env, "q-learning", steps=20, out=tmp_path / name)


def test_an_edit_behind_a_server_is_a_different_run(tmp_path):
    def run(decide, seed):
        for _ in range(5):
            decide(0, reward=prices[0])

    run.observation_space, run.action_space, prices = "0:0", "0:1", [1.0]
    for attempt in range(3):
        prices[0] += attempt == 2
        with bellmesh.serve_env(run) as server:
            given = {"steps": 10, "lanes": 1, "out": tmp_path}
            if attempt < 2:
                bellmesh.train(f"grpc://{server.address}", "q-learning", **given)
                continue
            with pytest.raises(bellmesh.InputError, match=DIFFERENT):
                bellmesh.train(f"grpc://{server.address}", "q-learning", **given)


@pytest.mark.parametrize("file", ["rule.py", "helper.py"])
def test_changed_code_is_refused_before_it_runs_even_with_trust(tmp_path, file):
    tune(tmp_path, {0: 3})
    with (tmp_path / file).open("a") as source:
        source.write(f"\nopen({str(tmp_path / 'ran')!r}, 'w')\n")
    for more in ({}, {"trust": True}):
        with pytest.raises(bellmesh.InputError, match="has changed"):
            bellmesh.evaluate("inventory", tmp_path / "run", **STOCK, **more)
        assert not (tmp_path / "ran").exists()


def test_another_users_folder_runs_code_only_with_trust(tmp_path, monkeypatch):
    value = tune(tmp_path, {0: 3}).value.mean
    assert bellmesh.evaluate("inventory", tmp_path / "run", **STOCK).value.mean == value
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another"))
    run, stock = tmp_path / "run", {"env_options": STOCK["env_options"]}
    for command in (
        lambda: bellmesh.evaluate("inventory", "uniform", against=run, **stock),
        lambda: bellmesh.load_policy(run, "inventory", **stock),
        lambda: bellmesh.train("inventory", "td", policy=run, **stock),
        lambda: bellmesh.compare("inventory", ["td"], policy=run, seeds=1, steps=1, **stock),
        lambda: bellmesh.serve_agent(like="inventory", from_=run, frozen=True, out=tmp_path / "live", **stock),
        lambda: bellmesh.serve_agent("adp", like="inventory", baseline=run, out=tmp_path / "live", **stock),
    ):
        with pytest.raises(bellmesh.InputError, match="--trust"):
            command()
    done = cli("evaluate", "inventory", "-e", "capacity=3", "--horizon", 2, "--policy", run, "--trust", "--json")
    assert json.loads(done.stdout)["value"]["mean"] == value
    assert all("--trust" in cli(name, "--help").stdout for name in ("train", "compare", "serve-agent"))
    tune(tmp_path, {0: 3})
    assert bellmesh.evaluate("inventory", run, **STOCK).value.mean == value


def test_a_folder_that_has_moved_may_bring_its_code_with_it(tmp_path):
    (home := tmp_path / "home").mkdir()
    level = tune(home, {0: 3}).parameters["s"]
    moved = shutil.move(home / "run", tmp_path / "moved")
    for name in ("rule.py", "helper.py"):
        shutil.move(home / name, moved)
    with pytest.raises(bellmesh.InputError, match="--trust"):
        bellmesh.load_policy(moved, "inventory", env_options={"capacity": 3})
    assert bellmesh.load_policy(moved, "inventory", env_options={"capacity": 3}, trust=True)(0) == level


def test_a_file_added_beside_trusted_code_is_not_imported(tmp_path):
    source = "try:\n    import extra\nexcept ImportError:\n    pass\ndef order(stock, s):\n    return 0"
    rule = write(tmp_path / "rule.py", source)
    bellmesh.train(
        "inventory", "evolution", policy=f"{rule}:order", tune="s=0:3", steps=9, out=tmp_path / "run", **STOCK
    )
    write(tmp_path / "extra.py", f"open({str(tmp_path / 'ran')!r}, 'w')")
    assert np.isfinite(bellmesh.evaluate("inventory", tmp_path / "run", **STOCK).value.mean)
    assert not (tmp_path / "ran").exists()


def test_a_data_file_that_an_environment_reads_is_part_of_the_run_and_its_own_log_is_not(tmp_path):
    prices, log = write(tmp_path / "prices.json", "[1, 2]"), tmp_path / "log.txt"

    def run(decide, seed):
        with log.open("a") as file:
            print(seed, file=file)
        return json.loads(prices.read_text())[decide(0)]

    run.observation_space, run.action_space = "0:0", "0:1"
    for steps in (20, 40):
        assert bellmesh.train(run, "q-learning", steps=steps, out=tmp_path / "run").policy.tolist() == [1]
    write(prices, "[5, 2]")
    with pytest.raises(bellmesh.InputError, match=rf"{DIFFERENT}: \S*prices\.json"):
        bellmesh.train(run, "q-learning", steps=40, out=tmp_path / "run")


def test_a_saved_rule_is_refused_once_the_data_that_it_loads_has_changed(tmp_path):
    write(tmp_path / "most.json", "3")
    source = f"MOST = int(open({str(tmp_path / 'most.json')!r}).read())\ndef order(stock, s):\n    return 0 * MOST"
    given = {"policy": f"{write(tmp_path / 'rule.py', source)}:order", "tune": "s=0:3", "steps": 9}
    bellmesh.train("inventory", "evolution", **given, out=tmp_path / "run", **STOCK)
    write(tmp_path / "most.json", "2")
    with pytest.raises(bellmesh.InputError, match=r"most\.json, which rule\.py reads, has changed"):
        bellmesh.evaluate("inventory", tmp_path / "run", **STOCK)
