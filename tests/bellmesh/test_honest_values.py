"""A value that is called exact is so, in any units, and a simulated average has no bias from its start."""

import random
import runpy
from typing import NamedTuple

import gymnasium as gym
import numpy as np
import pytest

import bellmesh
from tests.support.helpers import ROOT, Caller, write
from tests.support.stored import TIGER

PUMP = ROOT / "examples/maintenance.csv"
CHOICE = bellmesh.MDP.from_arrays(np.ones((1, 2, 1)), [[0, 1]], actions=["a", "b"])


def a_then_b(state, step):
    return "a" if step == 0 else "b"


def test_a_rule_that_reads_the_step_is_followed_at_every_step():
    found = bellmesh.evaluate(CHOICE, a_then_b, against=lambda state, step: "a", discount=0.5)
    assert found.exact and found.value.low <= 1 <= found.value.high < 1 + 1e-8
    assert found.difference.mean == pytest.approx(1)
    assert bellmesh.evaluate(CHOICE, a_then_b, horizon=3).value.mean == 2
    average = bellmesh.evaluate(CHOICE, a_then_b, average=True, episodes=2)
    assert (average.exact, average.value.mean) == (False, 1)
    ending = bellmesh.MDP.from_transitions(0, [0, 1], 0, 1, [-1, 5], terminal=[False, True], actions=["a", "b"])
    total = bellmesh.evaluate(ending, a_then_b, discount=1, episodes=2)
    assert (total.exact, total.value.mean) == (False, 4)


def test_a_timed_rule_need_be_legal_only_where_it_can_be_at_that_step():
    swing = bellmesh.MDP.from_transitions([0, 1], [0, 1], [1, 0], 1, [1, 0], start=0)
    found = bellmesh.evaluate(swing, lambda state, step: step % 2, discount=0.5)
    assert found.exact and found.value.mean == pytest.approx(4 / 3)
    with pytest.raises(bellmesh.InputError, match="state '1'"):
        bellmesh.evaluate(swing, lambda state, step: step // 2 % 2, discount=0.5)


def test_what_needs_one_value_for_each_state_refuses_such_a_rule():
    with pytest.raises(bellmesh.InputError, match="depends on the step"):
        bellmesh.train(CHOICE, "td", policy=a_then_b)
    with pytest.raises(bellmesh.InputError, match="depends on the step"):
        bellmesh.fit(ROOT / "tests/fixtures/stored/journal.csv", against=a_then_b)


def test_a_tuned_rule_that_reads_the_step_is_not_saved_as_its_first_step():
    given = {"policy": lambda state, step, k: a_then_b(state, step), "tune": "k=0:1", "steps": 10}
    run = bellmesh.train(CHOICE, "evolution", horizon=3, **given)
    assert (run.value.mean, run.policy_value, run.policy) == (2, None, None)


def test_a_rule_that_seldom_draws_or_that_remembers_is_not_exact():
    own, memory = np.random.default_rng(0), {}

    def alternating(state):
        memory["last"] = "a" if memory.get("last") == "b" else "b"
        return memory["last"]

    for rule in (lambda s: "b" if random.random() > 1e-9 else "a", lambda s: "b" if own.random() > 1e-9 else "a"):
        assert not bellmesh.evaluate(CHOICE, rule, horizon=2, episodes=2).exact
    found = bellmesh.evaluate(CHOICE, alternating, horizon=2, episodes=64)
    assert (found.exact, found.value.low, found.value.high) == (False, 1, 1)


def rescaled(model, change):
    outcomes = np.repeat(np.arange(len(model.action)), np.diff(model.first_outcome))
    arrays = model.pair_state[outcomes], model.action[outcomes], model.next_state, model.probability
    return bellmesh.MDP.from_transitions(*arrays, change(model.outcome_rewards()), terminal=model.terminal)


@pytest.mark.parametrize("scale", [1e-12, 1e-60, 1e90])
@pytest.mark.parametrize(
    ("name", "aim"), [(PUMP, {"discount": 0.99}), (PUMP, {"average": True}), ("grid4x3", {"discount": 1})]
)
def test_units_change_no_policy(name, aim, scale):
    model = bellmesh.make(name)
    plain, scaled = (rescaled(model, lambda rewards, by=by: rewards * by) for by in (1, scale))
    right, found = bellmesh.solve(plain, **aim), bellmesh.solve(scaled, **aim)
    assert found.converged and found.policy.tolist() == right.policy.tolist()
    assert found.start_value / scale == pytest.approx(right.start_value, rel=1e-5)
    value = bellmesh.evaluate(scaled, right, **aim).value
    assert (value.low / scale, value.high / scale) == pytest.approx((right.start_value,) * 2, rel=1e-4)


@pytest.mark.parametrize("aim", [{"discount": 0.99}, {"average": True}])
@pytest.mark.parametrize(
    "change",
    [lambda r: 1 + 1e-11 * r, lambda r: np.where(r == -1500, -1e6, 1e-12 * r)],
    ids=["a common offset", "one large penalty"],
)
def test_small_differences_count_beside_large_numbers(change, aim):
    model = rescaled(bellmesh.make(PUMP), change)
    assert bellmesh.solve(model, **aim).policy.tolist() == bellmesh.solve(model, **aim, tolerance=1e-25).policy.tolist()


def test_a_pomdp_in_small_units_is_solved_as_closely(tmp_path):
    right = bellmesh.solve(write(tmp_path / "tiger.pomdp", TIGER))
    lines = [f"{line}e-12" if line.startswith("R:") else line for line in TIGER.splitlines()]
    found = bellmesh.solve(write(tmp_path / "small.pomdp", "\n".join(lines)))
    assert (found.lower * 1e12, found.upper * 1e12) == pytest.approx((right.lower, right.upper), abs=2e-3)


def filling(decide, seed, jobs: int = 200):
    """A queue that starts empty and fills by one with each job, up to 100. Each job present costs 1."""
    for job in range(jobs + 1):
        decide(0, reward=-min(job, 100), truncated=job == jobs)


filling.observation_space = filling.action_space = "0:0"


def test_an_average_over_short_episodes_is_refused_with_the_remedy():
    with pytest.raises(bellmesh.InputError, match=r"after 200 steps.*at least 12,000 steps"):
        bellmesh.evaluate(filling, "uniform", average=True)
    found = bellmesh.evaluate(filling, "uniform", average=True, episodes=2, env_options={"jobs": 12_000})
    assert found.value.mean == -100
    with pytest.raises(bellmesh.InputError, match="max_episode_steps=-1"):
        bellmesh.evaluate("gym:Pendulum-v1", lambda seen: [0.0], average=True)
    with pytest.raises(bellmesh.UnboundedError, match="ended after"):
        bellmesh.evaluate(gym.make("Blackjack-v1"), "uniform", average=True)


@pytest.mark.parametrize(("chance", "step_limit"), [(0.02, 50), (2e-4, None)], ids=["cut off", "slow to mix"])
def test_a_simulated_average_outlasts_its_start(chance, step_limit):
    moves = [[[1 - chance, chance]], [[chance / 3, 1 - chance / 3]]]
    model = bellmesh.MDP.from_arrays(moves, [[0], [1]], start=0, step_limit=step_limit)
    value = bellmesh.evaluate(model, "uniform", average=True, simulate=True, episodes=400).value
    assert value.mean == pytest.approx(0.75, abs=1.5 * (value.high - value.mean))


def test_a_periodic_average_has_an_interval_that_covers_it():
    cycle = bellmesh.MDP.from_transitions(range(7), 0, [1, 2, 3, 4, 5, 6, 0], 1, [7, 0, 0, 0, 0, 0, 0], start=0)
    value = bellmesh.evaluate(cycle, "uniform", average=True, simulate=True).value
    assert value.low < value.high and value.mean == pytest.approx(1, abs=1.5 * (value.high - value.mean))


@bellmesh.simulator
class Overloaded(NamedTuple):
    def describe(self):
        return bellmesh.Layout(bellmesh.Discrete(1), bellmesh.Discrete(1), step_limit=100)

    def reset(self, state, rng):
        state[0] = 0
        return 0

    def step(self, state, action, rng):
        state[0] += rng.below(2)
        return 0, -1.0 * state[0], False


def test_a_queue_that_grows_for_ever_has_no_average():
    with pytest.raises(bellmesh.InputError, match="still drifting"):
        bellmesh.evaluate(Overloaded, "uniform", average=True, episodes=2200)


SWING = bellmesh.MDP.from_transitions([0, 0, 1, 1], [0, 1, 0, 1], [1, 1, 0, 0], 1, [0, 1, 0, 1], start=0)
PATIENT = """
import random
rng, run = random.Random(0), 0
def rule(state):
    global run
    run += 1
    return int(run > 5000)
def after_three(state, seen=[]):
    seen[:] = [*seen[-2:], state]
    return int(seen == [0, 1, 0])
def once(state, memory={}):
    return memory.setdefault("choice", rng.randrange(2))
"""


@pytest.mark.parametrize("simulate", [False, True])
@pytest.mark.parametrize(("name", "value"), [("rule", 0), ("after_three", 1)])
def test_a_rule_that_remembers_begins_each_episode_as_it_was(tmp_path, name, value, simulate):
    file = write(tmp_path / "own.py", PATIENT)
    for rule in (f"{file}:{name}", runpy.run_path(file)[name]):
        found = bellmesh.evaluate(SWING, rule, horizon=4, episodes=1500, simulate=simulate)
        assert (found.exact, found.value.low, found.value.high) == (False, value, value)
        assert any("new copy" in note for note in found.notes)


def test_a_large_rule_whose_memory_shows_only_at_the_end_is_noticed():
    class Once:
        def __init__(self):
            self.table, self.used = np.arange(50_000), False

        def __call__(self, state, step):
            first = step == 3 and not self.used
            self.used = self.used or first
            return "b" if first else "a"

    found = bellmesh.evaluate(CHOICE, Once(), horizon=4, episodes=5, simulate=True)
    assert (found.value.low, found.value.high) == (1, 1)


def test_an_object_is_copied_too_and_a_memory_that_cannot_be_is_named():
    class Counting:
        calls = 0

        def __call__(self, state):
            self.calls += 1
            return int(self.calls == 2)

    class Shared(Counting):
        def __call__(self, state):
            Shared.calls += 1
            return 0

    assert bellmesh.evaluate(SWING, Counting(), horizon=4, episodes=5).value.mean == 1
    assert any("cannot be copied" in note for note in bellmesh.evaluate(SWING, Shared(), horizon=4, episodes=5).notes)


def test_its_copies_do_not_repeat_its_draws_and_a_cache_is_no_memory(tmp_path):
    found = bellmesh.evaluate(SWING, f"{write(tmp_path / 'own.py', PATIENT)}:once", horizon=4, episodes=400)
    assert not found.exact and found.value.mean == pytest.approx(2, abs=0.4)
    cache = {}
    assert bellmesh.evaluate(SWING, lambda state: cache.setdefault(state, state), horizon=4).exact


# Illegal actions are never tried, so their outputs stay at 0, which beats any cost.
COSTLY = bellmesh.MDP.from_transitions([0, 1], [0, 1], [1, 0], 1, 1, costs=True, discount=0.5)


def test_features_keep_to_the_legal_actions_of_a_known_model(tmp_path):
    run = bellmesh.train(COSTLY, "q-learning", agent_options={"features": "grid"}, steps=5000, out=tmp_path / "run")
    assert run.values == pytest.approx([2, 2], abs=0.01) and np.isnan(run.q_values[[0, 1], [1, 0]]).all()
    for policy in (run.controller, bellmesh.load_policy(tmp_path / "run", COSTLY)):
        assert [policy(0), policy(1)] == [0, 1]
    with bellmesh.serve_agent(like=COSTLY, from_=tmp_path / "run", frozen=True, out=tmp_path / "live") as server:
        assert [Caller(server.address)(str(state), 0, [state]).action for state in (0, 1)] == [0, 1]
