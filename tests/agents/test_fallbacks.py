"""A model that a learner has estimated is solved where it can be, and the result says where it cannot."""

import itertools
import random

import numpy as np
import pytest

import bellmesh
from bellmesh.agents.learners.bayesian import credible
from bellmesh.core.objective import Objective
from tests.support.helpers import step, task

AVERAGE, TOTAL = Objective(1.0, average=True), Objective(1.0)


def queue(decide, seed):
    """Admitting pays 3, each one present costs 1, and one leaves with probability 0.4. There is room for 5."""
    rng, present, earned = random.Random(seed), 0, 0.0
    while True:
        admits = decide(present, reward=earned, legal=[0, 1] if present < 5 else [0])
        present += admits
        earned = 3.0 * admits - present
        present -= present > 0 and rng.random() < 0.4


def test_a_state_that_is_declared_and_never_met_changes_no_policy():
    run = bellmesh.train(queue, "psrl", env_options={"state": "n=0:6", "actions": "0:1"}, average=True, steps=20_000)
    assert run.policy[:4].tolist() == [1, 0, 0, 0] and run.policy[6] == -1
    assert np.isfinite(run.value_intervals[:4]).all()


def test_nor_does_it_keep_a_model_from_its_average():
    model = bellmesh.MDP.from_transitions([0, 0, 2], [0, 1, 0], [0, 2, 0], 1, [1, 0, 4], states=3)
    solved = bellmesh.solve(model, average=True)
    assert (solved.gain, solved.policy.tolist()) == (pytest.approx(2), [1, -1, 0])
    assert bellmesh.evaluate(model, solved, average=True).value.mean == pytest.approx(2)


def estimate(objective, *steps):
    given = task(states=4, objective=objective)
    counts = bellmesh.Counts.of(given)
    for one in steps:
        bellmesh.Counts.record(counts, step(*one))
    return counts.solved(given)


# From state 0, action 0 pays 1 at once, and action 1 pays 0 and then 10.
PATIENT = [(0, 0, 1, 0), (0, 1, 0, 1), (1, 0, 10, 0)]


def test_a_last_step_into_the_unknown_leaves_the_average_solvable():
    found = estimate(AVERAGE, *PATIENT, (1, 0, 10, 2))
    assert found.actions.tolist() == [1, 0, -1, -1] and not found.notes
    found = estimate(AVERAGE, *PATIENT, (1, 1, 99, 2), (2, 1, 0, 3))
    assert found.actions.tolist() == [1, 0, 1, -1] and "1 of its states" in found.notes[0]


@pytest.mark.parametrize("objective", [AVERAGE, TOTAL])
def test_a_model_with_no_solution_is_still_planned_for_and_says_so(objective):
    found = estimate(objective, *PATIENT, (2, 0, -1, 2))
    assert found.actions.tolist() == [1, 0, 0, -1] and "discount of 0.9999" in found.notes[0]


def test_one_state_that_loses_for_ever_does_not_spoil_the_others():
    found = estimate(TOTAL, (0, 0, 1, 0, True), (0, 1, 0, 1), (1, 0, 10, 0, True), (2, 0, -1, 2))
    assert found.actions.tolist() == [1, 0, 0, -1] and found.values[:2] == pytest.approx([10, 10])
    assert "1 of its states" in found.notes[0]


def test_the_fallback_is_in_the_result():
    looping = bellmesh.MDP.from_arrays(np.ones((1, 2, 1)), [[1, 2]])
    run = bellmesh.train(looping, "psrl", discount=1, steps=100)
    assert any("discount of 0.9999" in note for note in run.notes)
    assert any("draws from the posterior had no finite solution" in note for note in run.notes)
    assert run.value_intervals is None


@pytest.mark.parametrize(("every", "high"), [(1000, 389), (100, 393), (10, np.nan)])
def test_a_draw_with_no_solution_widens_the_interval(every, high):
    """Of 399 draws, the 390th from the bottom is the high end. Draw k is worth k, unless it gains for ever."""

    def draw(k):
        return bellmesh.MDP.from_transitions(0, 0, 0, 1, k, terminal=k % every != 1 or every == 1000)

    found = credible.from_models(map(draw, itertools.count()), task(1, 1, objective=TOTAL), 1)
    assert found.high[0] == pytest.approx(high, abs=1e-3, nan_ok=True)
    assert bool(found.notes) == (every < 1000)


def test_forgetting_workers_agree_that_a_constant_reward_is_constant():
    constant = bellmesh.MDP.from_arrays(np.full((2, 2, 2), 0.5), np.full((2, 2), 5.0))
    run = bellmesh.train(constant, "psrl", agent_options={"memory": 10}, workers=4, steps=100_000, discount=0.5)
    posterior = run.learner.posterior
    np.testing.assert_allclose(posterior.squares, 25 * posterior.counts.visits)
    np.testing.assert_allclose(run.value_intervals, 10, atol=0.5)


def test_merged_workers_go_on_from_a_plan_and_not_from_zeros():
    choice = bellmesh.MDP.from_arrays(np.ones((1, 2, 1)), [[0, 1]])
    given = {"horizon": 1, "mode": "online", "workers": 2, "steps": 20_000, "agent_options": {"replan": 100}}
    assert bellmesh.train(choice, "ucbvi", **given).regret < 500
