"""A step's discount, a learner's traits, and what a learner that breaks its contract is told."""

from typing import NamedTuple

import numpy as np
import pytest

import bellmesh
from bellmesh.agents import registry, state
from bellmesh.agents.agent import Agent
from bellmesh.agents.contract import traits_of
from bellmesh.core.jit.plain import as_plain_python
from tests.support.helpers import ROOT, build, step, stream, task, uniform, write

PLAIN = """
    from typing import NamedTuple
    import numpy as np
    import bellmesh

    @bellmesh.learner
    class Plain(NamedTuple):
        q: bellmesh.Averaged
        visits: bellmesh.Summed

        @classmethod
        def build(cls, task):
            return cls(np.zeros(task.shape), np.zeros(task.shape))

        def act(self, lane, state, legal, rng):
            return bellmesh.any_legal(legal, rng)

        def learn(self, lane, step, rng):
            self.visits[step.state, step.action] += 1
            goal = step.target(bellmesh.best_value(self.q[step.next_state], step.next_legal))
            self.q[step.state, step.action] += 0.1 * (goal - self.q[step.state, step.action])

        def estimate(self, task):
            return bellmesh.Estimate.greedy(self.q, self.visits)
"""


@pytest.fixture
def edited(tmp_path):
    """`PLAIN` with some text replaced, as FILE.py:Name."""

    def edit(old="", new=""):
        assert old in PLAIN
        return f"{write(tmp_path / 'mine.py', PLAIN.replace(old, new))}:Plain"

    return edit


def test_the_loop_gives_each_step_the_discount_and_an_ending_none():
    @bellmesh.learner
    class Recorder(NamedTuple):
        discounts: bellmesh.Summed  # By whether the step ended or was cut off: their count and sum.

        @classmethod
        def build(cls, task):
            return cls(np.zeros((2, 2, 2)))

        def act(self, lane, state, legal, rng):
            return bellmesh.any_legal(legal, rng)

        def learn(self, lane, step, rng):
            self.discounts[int(step.terminated), int(step.truncated), 0] += 1
            self.discounts[int(step.terminated), int(step.truncated), 1] += step.discount

        def estimate(self, task):
            return bellmesh.Estimate()

    run = bellmesh.train("grid4x3", Recorder, steps=5000, discount=0.75)
    count, total = np.moveaxis(run.learner.discounts, 2, 0)
    assert (count[:, 0] > 0).all() and count[0, 1] > 0
    np.testing.assert_array_equal(total, count * [[0.75], [0.0]])
    assert "no policy" in run.notes[0]


# Two steps, 0 -> 1 -> end, pay 0 and then 8, and are repeated. The first has the discount 0.25, the objective 0.5.
@pytest.mark.parametrize(
    ("agent", "options"),
    [
        *((agent, {}) for agent in ("q-learning", "double-q", "expected-sarsa", "sarsa", "actor-critic", "bayesian-q")),
        *((agent, {}) for agent in ("td", "direct-utility", "lstd")),
        ("sarsa", {"trace": 0.5}),
        ("td", {"trace": 1.0}),
        ("td", {"trace": 0.5, "features": "grid", "resolution": 3}),
    ],
)
def test_a_model_free_learner_uses_the_discount_of_the_step(agent, options):
    given = task(actions=1, policy=uniform(3, 1) if registry.learner_class(agent).needs.passive else None)
    learner, rng = build(agent, given, **options), stream()
    with as_plain_python():
        for _ in range(300):
            learner.begin(0)
            learner.learn(0, step(0, 0, 0, 1, legal=(True,), discount=0.25), rng)
            learner.learn(0, step(1, 0, 8, 2, terminated=True, legal=(True,)), rng)
        assert learner.estimate(given).values[:2] == pytest.approx([2, 8], abs=0.01)


def test_a_trace_fades_by_the_discount_of_the_step_that_led_on():
    learner = build("td", task(policy=uniform()), trace=0.5, step_size=1.0)
    with as_plain_python():
        learner.learn(0, step(0, 0, 0, 1, discount=0.25), stream())
        learner.learn(0, step(1, 0, 8, 2, discount=0.75), stream())
    assert learner.v.values[:2, 0].tolist() == [8 * 0.5 * 0.25, 8]


def test_room_follows_from_the_parts():
    """Nothing here says how `counts` grows, and this model has far more edges than it starts with."""

    @bellmesh.learner
    class Counting(NamedTuple):
        counts: bellmesh.Counts

        @classmethod
        def build(cls, task):
            return cls(bellmesh.Counts.of(task))

        def act(self, lane, state, legal, rng):
            return bellmesh.any_legal(legal, rng)

        def learn(self, lane, step, rng):
            self.counts.record(step)

        def estimate(self, task):
            return self.counts.solved(task)

    run = bellmesh.train("garnet", Counting, env_options={"states": 100}, steps=400_000, discount=0.9)
    assert run.learner.counts.used[0] > 256 and run.learner.counts.times.sum() == 400_000
    assert run.policy_value == pytest.approx(run.optimal_value, rel=0.01)


@pytest.mark.parametrize(
    ("agent", "options", "tabular", "history"),
    [
        ("q-learning", {}, True, 1),
        ("q-learning", {"features": "table"}, True, 1),
        ("q-learning", {"features": "tiles"}, False, 1),
        ("q-learning", {"history": 2}, False, 2),
        ("q-learning", {"max_states": 2}, False, 1),
        ("evolution", {}, False, 1),
    ],
)
def test_a_built_learner_states_its_traits(agent, options, tabular, history):
    traits = traits_of(build(agent, **options), task())
    assert (traits.tabular, traits.history) == (tabular, history)


def test_a_users_learner_for_continuous_observations_trains_and_its_policy_is_saved(tmp_path):
    agent = f"{ROOT / 'examples/cell_q.py'}:CellQ"
    assert bellmesh.check_learner(agent).passed
    run = bellmesh.train("cart-pole", agent, steps=1_000_000, workers=2, out=tmp_path)
    loaded, points = bellmesh.load_policy(tmp_path, "cart-pole"), np.random.default_rng(0).normal(0, 0.1, (50, 4))
    best = [int(run.learner.q[run.learner.cell(point)].argmax()) for point in points]
    assert list(map(loaded, points)) == best and len(set(best)) == 2
    assert bellmesh.evaluate("cart-pole", tmp_path, against="uniform", episodes=20).difference.low > 0


@pytest.mark.parametrize(
    ("returned", "said"),
    [
        (
            "self.q",
            r"estimate \(mine.py, line 24: `return self.q`\) returned an array. It must return a bellmesh.Estim",
        ),
        ("bellmesh.Estimate(self.q)", r"line 24.*values has the shape \(11, 4\), and not \(11,\)"),
        ("bellmesh.Estimate(actions=np.full(11, 4))", "actions are not all whole numbers from -1 to 3"),
        ("self.q.maximum()", r"Plain.estimate raised AttributeError.*mine.py, line 24"),
        ("bellmesh.Estimate(self.q[:, 0] * np.nan)", "NaN or infinite"),
    ],
)
def test_a_wrong_estimate_is_refused_with_its_line(edited, returned, said):
    with as_plain_python(), pytest.raises(bellmesh.BellmeshError, match=said):
        agent = Agent.named(edited("bellmesh.Estimate.greedy(self.q, self.visits)", returned))
        agent.estimate(agent.build(task(11, 4)), task(11, 4), bellmesh.make("grid4x3"))


def test_values_that_turn_to_nan_are_a_failure_and_are_never_saved(edited, tmp_path):
    agent = edited("0.1 * (goal", "30.0 * (goal")
    with pytest.raises(bellmesh.Divergence, match="q now holds NaN"):
        bellmesh.train("grid4x3", agent, steps=100_000, out=tmp_path / "run")
    assert not {"result.json", "policy.csv", "final.npz"} & {path.name for path in (tmp_path / "run").iterdir()}
    assert len(bellmesh.compare("grid4x3", [agent], seeds=2, steps=100_000).failed) == 2


def test_a_fault_at_run_time_is_the_learners_and_has_its_line(edited):
    with pytest.raises(bellmesh.BellmeshError, match=r"mine.py:Plain raised IndexError.*mine.py, line 19") as caught:
        bellmesh.train("grid4x3", edited("visits[step.state, step.action] +=", "visits[step.action, step.state] +="))
    assert "grid4x3" not in str(caught.value)


@pytest.mark.parametrize(
    ("old", "new", "failed"),
    [
        ("", "", None),
        ("return bellmesh.any_legal(legal, rng)", "return rng.below(3), 1 / 3", "actions"),
        ("return bellmesh.any_legal(legal, rng)", "return bellmesh.any_legal(legal, rng)[0], 0.0", "actions"),
        ("+= 0.1 *", "+= np.random.random() / 5 *", "seeding"),
        ("step.target(", "step.reward + 0.9 * (", "learning"),
        ("step.target(", "step.reward + 0 * (", "learning"),
        ("q: bellmesh.Averaged", "q: bellmesh.Kept", "learning"),
    ],
)
def test_check_learner_finds_what_is_wrong(edited, old, new, failed):
    checkup = bellmesh.check_learner(edited(old, new), steps=20_000)
    assert next((one.check for one in checkup.findings if not one.passed), None) == failed
    assert checkup.passed == (failed is None)


def test_check_learner_finds_state_that_is_not_saved(tmp_path):
    text = PLAIN.replace("visits: bellmesh.Summed", "visits: bellmesh.Scratch").replace(
        "0.1 * (goal", "1 / self.visits[step.state, step.action] * (goal"
    )
    checkup = bellmesh.check_learner(f"{write(tmp_path / 'mine.py', text)}:Plain", steps=2000)
    assert "cannot be Scratch" in next(one.detail for one in checkup.findings if one.check == "continuing")


def test_an_older_checkpoint_gets_the_arrays_that_were_added_since():
    learner = build("sarsa", trace=0.5)
    assert {name: one.tolist() for name, one in state.added_since(learner, 1).items()} == {
        "traces.last_discount": [0.5],
        "last_discount": [0.5],
    }
    assert not state.added_since(learner, 2)
