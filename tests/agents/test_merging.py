from typing import NamedTuple

import numpy as np
import pytest

import bellmesh
from bellmesh.agents import state
from bellmesh.agents.functions.step_size import TableStepSize
from bellmesh.agents.parts.counts import TARGET
from tests.support.helpers import build, step, stream, task


def merged_after(make, *experiences):
    """Merge one worker for each list of transitions into a new learner."""
    base, changes = make(), []
    for experience in experiences:
        worker = make()
        for transition in experience:
            worker = state.grown(worker, 1)
            worker.learn(0, transition, stream())
        changes.append(state.change(worker, state.shared(base)))
    return state.merge(base, changes)


def test_the_merge_rule_by_hand():
    # With h = 2 the step sizes are 1, 2/3, 1/2. One worker moves to 6, then by 2/3 toward 0, so d = 2 with
    # m = 5/3 and f = 1. The other moves to 3, with m = f = 1. For t = 3 visits, t a(2) / sum(m) = 3/4, and
    # 1 / sum(f) = 1/2 is the smaller. An entry that only one worker visited, once, keeps its change.
    first = [step(0, 0, 6, 0, terminated=True), step(0, 0, 0, 0, terminated=True), step(1, 1, 7, 0, terminated=True)]
    merged = merged_after(lambda: build("q-learning", task(workers=2)), first, [step(0, 0, 3, 0, terminated=True)])
    assert merged.q.values == pytest.approx(np.array([[2.5, 0], [0, 7], [0, 0]]))
    assert merged.q.visits.tolist() == [[3, 0], [0, 1], [0, 0]]


@pytest.mark.parametrize(("before", "visits"), [(0, 5), (0, 100_000), (4000, 300), (10**7, 10**5)])
def test_lumped_step_sizes_match_their_sum_and_product(before, visits):
    workers, halving = 4, 100
    sizes = halving / (halving + before / workers + np.arange(visits))
    schedule = TableStepSize(halving * workers, (halving - 1) * workers, 0.0)
    assert schedule.over(before, visits, workers) == pytest.approx((sizes.sum(), 1 - np.prod(1 - sizes)), rel=2e-3)


def test_merged_counts_are_the_sum_of_the_workers_counts_however_the_table_grows():
    rng = np.random.default_rng(0)
    draws = rng.integers([20, 2, 20], size=(3, 400, 3))
    experiences = [[step(s, a, 1.5, t) for s, a, t in worker.tolist()] for worker in draws]
    counts = merged_after(lambda: build("adp", task(states=20, workers=3), planning=0), *experiences).counts
    expected, found = np.zeros((2, 20, 2, 20))
    np.add.at(expected, tuple(draws.reshape(-1, 3).T), 1)
    found[tuple(counts.edges[: counts.used[0], : TARGET + 1].T)] = counts.times[: counts.used[0]]
    assert counts.used[0] == np.count_nonzero(expected) > 256
    assert (found == expected).all()
    assert (counts.visits == expected.sum(axis=2)).all()
    assert (counts.reward == 1.5 * counts.visits).all()


def test_each_role_merges_as_declared():
    @bellmesh.part
    class Roles(NamedTuple):
        summed: bellmesh.Summed
        averaged: bellmesh.Averaged
        kept: bellmesh.Kept

    base = Roles(*np.ones((3, 2)))
    workers = [Roles(*np.array([values] * 3, float)) for values in ([3, 1], [5, 2])]
    merged = state.merge(base, [state.change(worker, state.shared(base)) for worker in workers])
    assert [array.tolist() for array in merged] == [[7, 2], [4, 2], [1, 1]]


def test_an_array_without_a_role_is_refused():
    @bellmesh.part
    class Vague(NamedTuple):
        weights: np.ndarray

    with pytest.raises(bellmesh.InputError, match="weights must be annotated"):
        state.shared(Vague(np.ones(1)))
