"""Tables on a state of several whole numbers whose product is far too large to list."""

import csv
from typing import NamedTuple

import numpy as np
import pytest

import bellmesh
from bellmesh.agents import state
from bellmesh.agents.parts.state_index import StateIndex
from bellmesh.core.jit.plain import as_plain_python
from tests.support.helpers import assert_same_tables, thorough

LENGTH = 6


@bellmesh.simulator
class Ladder(NamedTuple):
    """Climbing costs 1 a rung and quitting costs 10, both until the top. The other parts only follow the rung."""

    side: int = 10**6

    def describe(self):
        space = bellmesh.Tuple(rung=range(self.side), echo=range(-self.side, 1), parity=["even", "odd"])
        return bellmesh.Layout(space, "quit,climb", objective=bellmesh.Objective(1.0))

    def reset(self, state, rng):
        state[0] = 0
        return 0, 0, 0

    def step(self, state, action, rng):
        state[0] += action
        return (state[0], -state[0], state[0] % 2), -1.0 if action else -10.0, action == 0 or state[0] == LENGTH


BEST = {f"({rung}, {-rung}, {['even', 'odd'][rung % 2]})": rung - LENGTH for rung in range(LENGTH)}


# With a side of 20,000 a state is still an index, and only a table is too large.
@pytest.mark.parametrize(
    ("agent", "side", "workers"),
    [("q-learning", 10**6, 1), ("q-learning", 10**6, 3), ("q-learning", 20_000, 1), thorough("adp", 10**6, 2)],
)
def test_a_table_learns_the_states_that_it_visits(agent, side, workers, tmp_path):
    given = {"env_options": {"side": side}, "agent_options": {"max_states": 50} if agent == "adp" else None}
    run = bellmesh.train(Ladder, agent, steps=400_000, workers=workers, out=tmp_path, **given)
    found = run.to_json()
    assert found["values"] == pytest.approx(BEST, abs=0.01) and list(found["values"]) == list(BEST)
    assert set(found["policy"].values()) == {"climb"} and found["state_parts"] == ["rung", "echo", "parity"]
    with (tmp_path / "policy.csv").open() as file:
        assert [row["echo"] for row in csv.DictReader(file)] == [*map(str, range(0, -LENGTH, -1)), "*"]
    for source in (run, tmp_path):
        assert bellmesh.evaluate(Ladder, source, env_options={"side": side}, episodes=3).value.mean == -LENGTH
        policy = bellmesh.load_policy(source, Ladder, env_options={"side": side})
        assert (policy((1, -1, "odd")), policy((7, -1, "odd"))) == ("climb", None)
    assert bellmesh.load_policy(run, Ladder, env_options={"side": 10})((1, -1, "odd")) == "climb"


def test_such_a_run_continues_as_if_unbroken(tmp_path):
    bellmesh.train(Ladder, "q-learning", steps=30_000, workers=2, out=tmp_path)
    longer = bellmesh.train(Ladder, "q-learning", steps=90_000, workers=2, out=tmp_path)
    assert_same_tables(longer, bellmesh.train(Ladder, "q-learning", steps=90_000, workers=2))


def test_a_lone_learner_that_goes_on_from_several_workers_uses_new_rows_at_once():
    space = bellmesh.Discrete(100)
    merged = StateIndex.of(space, 10, workers=2).merge([{"new": np.array([[7]])}, {"new": np.array([[7], [3]])}])
    alone = state.warm_start(StateIndex.of(space, 10, workers=1), state.shared(merged))
    with as_plain_python():
        assert [merged.row(one) for one in (7, 3, 50)] == [1, 2, 0]
        assert [alone.row(one) for one in (7, 3, 50)] == [1, 2, 3]


def test_a_full_table_says_so():
    run = bellmesh.train(Ladder, "q-learning", steps=20_000, agent_options={"max_states": 3})
    assert len(run.values) == 3 and any("It is full" in note for note in run.notes)


def test_a_passive_learner_follows_a_rule_on_the_state_itself():
    run = bellmesh.train(Ladder, "td", policy=lambda state: "climb" if state.rung < 2 else "quit", steps=20_000)
    assert run.values == pytest.approx([-12, -11, -10], abs=0.01)


def test_a_file_that_lacks_a_state_names_it(tmp_path):
    (tmp_path / "p.csv").write_text("rung,echo,parity,action\n0,0,even,climb\n")
    with pytest.raises(bellmesh.InputError, match=r"no action for state '\(1, -1, odd\)'"):
        bellmesh.evaluate(Ladder, tmp_path / "p.csv", episodes=3)


def test_the_index_agrees_with_a_dict():
    space, rng, rows = bellmesh.Tuple([range(-(10**9), 10**9)] * 3), np.random.default_rng(0), {}
    index = StateIndex.of(space, 200, workers=1)
    with as_plain_python():
        for seen in rng.choice([-(10**9), -1, 0, 1, 2, 2**16, 10**9 - 1], (2000, 3)):
            wanted = rows.setdefault(tuple(seen), len(rows) + 1)
            assert index.row(seen) == (wanted if wanted <= 200 else 0)
    assert list(map(tuple, index.listed())) == list(rows)[:200]


def test_several_workers_begin_with_short_rounds_so_that_states_soon_have_rows():
    run = bellmesh.train(Ladder, "q-learning", steps=20_000, workers=2)
    assert run.curve["steps"][0] <= 1024 and len(run.values) == LENGTH


def test_spare_rows_do_not_stop_a_planner_from_learning():
    run = bellmesh.train(Ladder, "psrl", steps=50_000)
    assert run.to_json()["values"] == pytest.approx(BEST, abs=0.1)


def test_a_gap_cannot_be_bounded_on_visited_states():
    with pytest.raises(bellmesh.InputError, match=r"--until-gap .* a row for every state"):
        bellmesh.train(Ladder, "q-learning", discount=0.9, until_gap=0.1)


def test_a_policy_takes_a_named_part_by_its_position_and_names_a_part_at_fault():
    policy = bellmesh.load_policy({(1, -1, "odd"): "climb", "*": "quit"}, Ladder)
    assert [policy((1, -1, parity)) for parity in (0, 1, "odd")] == ["quit", "climb", "climb"]
    with pytest.raises(bellmesh.InputError, match=r"its parity can be even, odd"):
        policy((1, -1, 2))
    with pytest.raises(bellmesh.InputError, match=r"must have just the parts rung, echo, parity"):
        policy({"rung": 1, "echo": -1})


def test_a_wildcard_is_never_taken_to_stand_for_part_of_a_state(tmp_path):
    (tmp_path / "p.csv").write_text("state,rung,echo,parity,action\n*,*,*,odd,climb\n")
    with pytest.raises(bellmesh.InputError, match=r"line 2.*parity disagrees with \*"):
        bellmesh.load_policy(tmp_path / "p.csv", Ladder)


@bellmesh.simulator
class Stray(NamedTuple):
    first: int = 0
    second: int = 0

    def describe(self):
        return bellmesh.Layout("a=0:3,b=0:3", "move=0:1")

    def reset(self, state, rng):
        return 0, 0

    def step(self, state, action, rng):
        return (self.first, self.second), 0.0, False


@pytest.mark.parametrize(("first", "second", "part"), [(-1, 0, "a"), (4, 0, "a"), (0, -1, "b")])
def test_the_part_of_an_observation_that_is_out_of_range_is_named(first, second, part):
    with pytest.raises(bellmesh.BellmeshError, match=f"{part} must be from 0 to 3"):
        bellmesh.evaluate(Stray, "uniform", env_options={"first": first, "second": second}, episodes=2)


def test_an_action_given_only_in_its_named_column_is_not_read_as_blank(tmp_path):
    (tmp_path / "p.csv").write_text("state,action,move\n*,,1\n")
    with pytest.raises(bellmesh.InputError, match="move disagrees with a blank action"):
        bellmesh.load_policy(tmp_path / "p.csv", Stray)
