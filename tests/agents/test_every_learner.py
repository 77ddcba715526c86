"""What every learner must do."""

import dataclasses

import numpy as np
import pytest

import bellmesh
from bellmesh import MDP
from bellmesh.agents import registry
from tests.support.helpers import ROOT, UTILITIES_4X3, assert_same_tables, settings_for, thorough

OWN = f"{ROOT}/examples/smooth_q.py:SmoothQ"
# The rest need a game, a simulator or continuous actions, or keep no values. They have tests of their own.
TABULAR = [name for name in registry.NAMES if name not in ("bayesian-opponent", "cacla", "evolution", "pomcp")]
EVERY = [*TABULAR, pytest.param(OWN, id="own")]
PASSIVE = [name for name in TABULAR if registry.learner_class(name).needs.passive]
CONTROL = ["q-learning", "double-q", "sarsa", "expected-sarsa", "actor-critic", "adp"]
# These take their handling of legal actions from another that is tested.
ALIKE = "beb", "lstd", "gptd", "gp-sarsa", "bayesian-actor-critic", "direct-utility", "passive-adp"
RANDOM = bellmesh.make("garnet", states=60, seed=11)


def train(env, agent, **more):
    if agent == "bamcp":
        more |= {"steps": more["steps"] // (20 if more["steps"] > 100_000 else 1), "agent_options": {"simulations": 8}}
    return bellmesh.train(env, agent, **settings_for(agent) | more)


@pytest.mark.parametrize("agent", [thorough(name) if name in ALIKE else name for name in EVERY])
def test_illegal_actions_are_never_taken_and_never_count(agent):
    # Every legal action loses, so an illegal one's starting value of 0 would win any maximum that let it in.
    model = MDP.from_transitions([0, 0, 1], [1, 2, 3], [1, 1, 0], 1.0, [-1, -3, -1], actions=4, discount=0.5)
    run = train(model, agent, steps=1_000_000)
    best = bellmesh.evaluate(model, "uniform") if agent in PASSIVE else bellmesh.solve(model, **settings_for(agent))
    assert run.values == pytest.approx(best.values, abs=0.02)
    assert agent in PASSIVE or run.policy.tolist() == [1, 3]


@pytest.mark.parametrize("agent", EVERY)
def test_a_cut_off_keeps_the_future_and_an_ending_does_not(agent):
    loop = {"state": 0, "action": np.arange(4)[:, None], "next_state": 0, "probability": [2 / 3, 1 / 3], "reward": 1.0}
    cut_off = MDP.from_transitions(**loop, step_limit=3, discount=0.9)
    ending = MDP.from_transitions(**loop, terminal=[False, True], discount=0.9)
    if agent == "ucrl2":
        assert train(cut_off, agent, steps=1000).policy_value == pytest.approx(1)
        with pytest.raises(bellmesh.InputError, match="no long-run average"):
            train(ending, agent, steps=1000)
        return
    horizon = settings_for(agent).get("horizon", np.inf)
    for model, going_on in ((cut_off, 0.9), (ending, 0.6)):
        assert train(model, agent, steps=500_000).values[0] == pytest.approx(
            (1 - going_on**horizon) / (1 - going_on), abs=0.05
        )


@pytest.mark.parametrize("agent", EVERY)
def test_a_saved_run_continues_as_if_it_had_never_stopped(agent, tmp_path):
    options = {"trace": 0.7} if agent in ("td", "sarsa") else {"seek": True} if agent == "adp" else {}
    more = {"workers": 2, "agent_options": options}
    train(RANDOM, agent, steps=7001, out=tmp_path, **more)
    assert_same_tables(
        train(RANDOM, agent, steps=20_003, out=tmp_path, **more), train(RANDOM, agent, steps=20_003, **more)
    )


@pytest.mark.parametrize("agent", CONTROL)
def test_control_learners_reach_the_planners_policy_untuned(agent):
    scaled = dataclasses.replace(RANDOM, reward=1000 * RANDOM.reward)
    negative = dataclasses.replace(RANDOM, reward=RANDOM.reward - 1)
    for env in ("grid4x3", "gym:FrozenLake8x8-v1", "gym:Taxi-v4", scaled, negative):
        run = bellmesh.train(env, agent, steps=20_000_000)
        assert run.optimal_value - run.policy_value <= 0.02 * abs(run.optimal_value), env


@pytest.mark.parametrize("agent", ["psrl", "beb", "bayesian-q", "bayesian-actor-critic", "gp-sarsa", "lspi"])
def test_slower_learners_reach_it_too_whatever_the_rewards_units(agent):
    for env in ("grid4x3", *(dataclasses.replace(RANDOM, reward=r) for r in (1000 * RANDOM.reward, RANDOM.reward - 1))):
        run = bellmesh.train(env, agent, steps=2_000_000, discount=0.95, workers=2)
        assert run.optimal_value - run.policy_value <= 0.03 * abs(run.optimal_value), env
        assert agent == "lspi" or {"value_intervals", "probability_best"} <= run.to_json().keys()


@pytest.mark.parametrize("agent", PASSIVE)
def test_passive_learners_reach_the_textbook_utilities(agent):
    run = bellmesh.train("grid4x3", agent, policy="optimal", steps=10_000_000)
    assert run.values == pytest.approx(UTILITIES_4X3, abs=0.01)
    assert "policy" not in run.to_json()


@pytest.mark.parametrize("agent", ["ucbvi", "ucrl2"])
def test_regret_baselines_have_sublinear_regret_and_find_the_optimum(agent):
    for seed in range(5):
        more = {"horizon": 20} if agent == "ucbvi" else {}
        run = train("riverswim", agent, steps=500_000, mode="online", seed=seed, **more)
        assert run.regret < 3 * np.interp(50_000, run.curve["steps"], run.curve["regret"])
        assert run.policy_value == pytest.approx(run.optimal_value, rel=0.01)


@pytest.mark.parametrize("agent", ["td", "q-learning", "sarsa", "actor-critic"])
def test_more_workers_never_hurt(agent):
    model = bellmesh.make("garnet", states=50, noise=1.0)
    best = bellmesh.solve(model, discount=0.9)

    def error(workers):
        more = {"policy": best} if agent == "td" else {}
        runs = [
            bellmesh.train(model, agent, steps=10_000 * workers, workers=workers, discount=0.9, seed=s, **more)
            for s in range(3)
        ]
        return np.mean([np.linalg.norm(run.values - best.values) for run in runs])

    assert error(16) < error(4) < error(1)


def test_an_objective_or_a_policy_that_does_not_fit_is_refused_with_agents_that_do():
    for agent, more, message in (
        ("sarsa", {"horizon": 5}, "sarsa cannot pursue this objective .horizon 5.*These can: .*ucbvi"),
        ("ucrl2", {}, "it takes --average"),
        ("td", {}, "without --policy"),
        ("sarsa", {"policy": "uniform"}, "These can: direct-utility, gptd, lstd, passive-adp, td"),
        ("cacla", {}, "cannot take discrete actions"),
        ("pomcp", {}, "without a simulator"),
        ("bayesian-opponent", {}, "without a game"),
        ("td", {"policy": lambda state: 1 / 0}, "raised ZeroDivisionError"),
    ):
        with pytest.raises(bellmesh.InputError, match=message):
            bellmesh.train(RANDOM, agent, **more)


def test_a_model_based_learners_memory_follows_the_transitions_seen():
    run = bellmesh.train("garnet", "adp", env_options={"states": 20_000}, steps=5000, discount=0.5)
    assert run.learner.counts.visits.sum() == run.learner.counts.times.sum() == 5000
    assert len(run.learner.counts.times) <= 2 * (5000 + 32)
