"""One update of each learner, and each exploration rule, worked by hand. The discount is 0.5."""

import math
from typing import NamedTuple

import numpy as np
import pytest

import bellmesh
from bellmesh.core.objective import Objective
from tests.support.helpers import build, step, stream, task, uniform

FOLLOWING = task(policy=uniform(3))


def learn(learner, *transitions):
    learner.begin(0)
    rng = stream()
    for transition in transitions:
        learner.learn(0, transition, rng)
    return learner


def with_values(name, rows, for_task=None, **options):
    learner = build(name, for_task, step_size=0.5, **options)
    learner.q.values[:] = rows
    return learner


def test_q_learning():
    learner = learn(with_values("q-learning", [[1, 0], [4, 6], [0, 0]]), step(0, 0, 2, 1))
    assert learner.q.values[0, 0] == 1 + 0.5 * (2 + 0.5 * 6 - 1)


def test_the_step_size_decays_with_visits_down_to_the_floor_that_memory_sets():
    # With h = 2, the step sizes are 1, 2/3 and 1/2; memory 1.25 lifts the last two to 0.8.
    visits = [step(0, 0, reward, 0, terminated=True) for reward in (6, 0, 4)]
    assert learn(build("q-learning"), *visits).q.values[0, 0] == pytest.approx(3)
    assert learn(build("q-learning", memory=1.25), *visits).q.values[0, 0] == pytest.approx(3.44)


def test_double_q_picks_with_one_table_and_values_with_the_other():
    learner = learn(with_values("double-q", [[0, 0], [0, 0], [4, 6], [8, 2], [0, 0], [0, 0]]), step(0, 0, 2, 1))
    assert learner.q.values[:2, 0].tolist() in ([0.5 * (2 + 0.5 * 2), 0], [0, 0.5 * (2 + 0.5 * 4)])


def test_sarsa_uses_the_action_really_taken():
    learner = learn(with_values("sarsa", [[1, 0], [4, 6], [0, 0]]), step(0, 0, 2, 1), step(1, 0, 0, 2))
    assert learner.q.values[0, 0] == 1 + 0.5 * (2 + 0.5 * 4 - 1)


def test_sarsa_with_traces_reaches_back_within_an_episode_only():
    learner = learn(with_values("sarsa", 0, trace=0.5), step(0, 0, 0, 1), step(1, 1, 8, 2, terminated=True))
    learn(learner, step(2, 0, 2, 0, terminated=True))
    assert learner.q.values.tolist() == [[0.5 * 0.25 * 8, 0], [0, 0.5 * 8], [1, 0]]


def test_expected_sarsa():
    learner = learn(with_values("expected-sarsa", [[1, 0], [4, 6], [0, 0]], epsilon=0.2), step(0, 0, 2, 1))
    assert learner.q.values[0, 0] == pytest.approx(1 + 0.5 * (2 + 0.5 * (0.1 * 4 + 0.9 * 6) - 1))


def test_actor_critic():
    learner = build("actor-critic", step_size=0.5)
    learner.critic.values[:, 0] = 1, 6, 0
    learn(learner, step(0, 1, 2, 1))
    error = 2 + 0.5 * 6 - 1
    assert (learner.critic.values[0, 0], learner.actor.values[0].tolist()) == (1 + 0.5 * error, [0, 0.5 * error])


def test_td_with_and_without_replacing_traces():
    episode = step(0, 0, 0, 0), step(0, 0, 0, 1), step(1, 0, 8, 2, terminated=True)
    assert learn(build("td", FOLLOWING, step_size=0.5), *episode).v.values[:, 0].tolist() == [0, 4, 0]
    assert learn(build("td", FOLLOWING, step_size=0.5, trace=0.5), *episode).v.values[:, 0].tolist() == [1, 4, 0]


def test_direct_utility_and_passive_adp():
    episode = step(0, 0, 1, 0), step(0, 0, 2, 1), step(1, 0, 8, 2, terminated=True)
    # The returns from state 0 are 6 and 4. The counted model has V(0) = 1.5 + 0.5 (V(0) + 8) / 2.
    assert learn(build("direct-utility", FOLLOWING), *episode).estimate(FOLLOWING).values[:2].tolist() == [5, 8]
    values = learn(build("passive-adp", FOLLOWING), *episode).estimate(FOLLOWING).values
    assert values == pytest.approx([14 / 3, 8, np.nan], abs=1e-6, nan_ok=True)


def test_adp_passes_a_change_back_and_hopes_for_untried_actions():
    one_action = task(actions=1)
    walk = step(0, 0, 1, 1, legal=(True,)), step(1, 0, 8, 2, terminated=True, legal=(True,))
    assert learn(build("adp", one_action, tries=1), *walk).q[:2, 0] == pytest.approx([1 + 0.5 * 8, 8])
    assert learn(build("adp", tries=1), step(0, 0, 3, 0, terminated=True)).hoped[0].tolist() == [3, 2 * 3 / 0.5]


def test_counts_forget_by_halving():
    counts = learn(build("adp", memory=2), *[step(0, 0, 1, 1)] * 4, step(0, 0, 7, 2)).counts
    assert (counts.visits[0, 0], counts.reward[0, 0], counts.times[:2].tolist()) == (3, 9, [2, 1])


def test_ucbvi():
    learner = build("ucbvi", task(objective=Objective(1.0, horizon=1)), width=0.5)
    learn(learner, *[step(0, 0, reward, 1) for reward in (0, 0, 0, 2)]).begin(0)
    log = math.log(2 + 2)
    assert learner.q[0, 0] == pytest.approx([0.5 + 0.5 * 2 * (math.sqrt(log / 4) + log / 4), 2 + 2])


def test_ucrl2_moves_probability_from_the_worst_targets_to_the_best_state():
    learner = learn(
        build("ucrl2", task(objective=Objective(1.0, average=True))),
        *[step(0, 0, r, t) for r, t in [(0, 1), (2, 2)] * 6],
    )
    learner.relative[:3] = 0, -8, -2
    # With a doubt of 2.4, a share of 2.4 sqrt(3 / 12) / 2 = 0.6 moves: all of state 1's, and 0.1 of state 2's.
    assert learner.optimistic(0, 0, 2.4) == pytest.approx(1 + 2 * 2.4 / math.sqrt(12) + 0.4 * -2)


@pytest.mark.parametrize(
    ("options", "chances"),
    [
        ({"epsilon": 0.2}, [0, 0.9, 0.1]),
        ({"epsilon": 0.8, "decay": 1}, [0, 0.8, 0.2]),
        ({"temperature": 0.5}, [0, 1 / (1 + math.exp(-2)), 1 / (1 + math.exp(2))]),
    ],
)
def test_exploration_has_its_stated_probabilities_and_ignores_illegal_actions(options, chances):
    legal, rng = (False, True, True), stream()
    learner = with_values("q-learning", [[5, 2, 1], [0, 0, 0], [0, 0, 0]], task(actions=3), **options)
    for _ in range(3):
        learner.explore.observe(step(0, 1, 0, 0, legal=legal))
    action, reported = np.array([learner.act(0, 0, legal, rng) for _ in range(3000)]).T
    assert np.bincount(action.astype(int)) / 3000 == pytest.approx(chances, abs=0.02)
    assert reported == pytest.approx(np.take(chances, action.astype(int)), abs=1e-4)
    assert learner.explore.expected(0, learner.q.values[0], legal) == pytest.approx(
        np.dot(chances, [5, 2, 1]), abs=1e-4
    )
    assert learn(learner, step(1, 1, 0, 0, legal=legal)).q.values[1, 1] == 0.5 * 0.5 * 2


def test_ties_are_broken_at_random():
    learner, rng = build("q-learning", task(actions=3), epsilon=0), stream()
    assert np.bincount([learner.act(0, 0, (True,) * 3, rng)[0] for _ in range(1500)]) == pytest.approx(
        [500] * 3, abs=60
    )


@pytest.mark.parametrize(
    ("index", "message"), [(0, "Wild chose an action that is not legal"), (7, "Wild raised IndexError")]
)
def test_a_learners_own_fault_is_stopped_and_named(index, message):
    @bellmesh.learner
    class Wild(NamedTuple):
        actions: bellmesh.Scratch
        index_used: int

        @classmethod
        def build(cls, task):
            return cls(np.array([99]), index)

        def act(self, lane, state, legal, rng):
            return self.actions[self.index_used], 1.0

        def learn(self, lane, step, rng):
            pass

        def estimate(self, task):
            pass

    with pytest.raises(bellmesh.BellmeshError, match=message):
        bellmesh.train("grid4x3", Wild)
