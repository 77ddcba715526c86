import contextlib
import random
import re
import tracemalloc

import numpy as np
import pytest

import bellmesh
from bellmesh import InputError
from tests.support.helpers import DATA

GRAMMAR = """# Every form of entry. é
values: cost discount : 5e-1
states: left  # a comment between names
   right R
actions: 3
observations: left other
start include: left 2
T: * uniform
T:0 identity
T: 0 : right
  0.25 +0.75 0
T: 1 : * : * 0
T: 1 : * : R : 1.0
T: 1 : R reset
T: 2
 0 1 0  0 0 1
 1 0 0
T: 2 : 0 : 1 0.0  T: 2 : 0 : 0
1
O: * uniform
O: 1 : * 0.25 0.75
O: 2 1 0 0 1 1 0
R: * : * : * : * 1
R: 0 : right : left 4 8
R: 1 : * : * : other -3
R: 2 : left  1 2 3 4 5 6
R: 2 : left : 0 : 0 9
"""


def load(tmp_path, text, **options):
    (tmp_path / "model.pomdp").write_text(text, encoding="utf-8")
    return bellmesh.make(tmp_path / "model.pomdp", **options)


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_every_form_of_entry_with_the_last_one_winning(tmp_path, ending):
    pomdp = load(tmp_path, GRAMMAR.replace("\n", ending))
    model, T = pomdp.mdp, np.zeros((9, 3))
    T[np.repeat(np.arange(9), np.diff(model.first_outcome)), model.next_state] = model.probability
    by_action = [
        [[1, 0, 0], [0.25, 0.75, 0], [0, 0, 1]],
        [[0, 0, 1], [0, 0, 1], [0.5, 0, 0.5]],
        [[1, 0, 0], [0, 0, 1], [1, 0, 0]],
    ]
    assert T.reshape(3, 3, 3).transpose(1, 0, 2).tolist() == by_action
    assert pomdp.sensor.toarray()[[0, 3, 6, 7]].tolist() == [[0.5, 0.5], [0.25, 0.75], [1, 0], [0, 1]]
    # Action 0 in `right` costs 1/4 * (4 + 8) / 2 + 3/4, and action 1 always 1/4 - 3 * 3/4.
    assert (-model.reward).tolist() == [1, -2, 9, 2.25, -2, 1, 1, -2, 1]
    assert (model.start.tolist(), model.objective.discount, model.costs) == ([0.5, 0, 0.5], 0.5, True)


@pytest.mark.parametrize(
    ("line", "start"),
    [
        ("", [1 / 3] * 3),
        ("start:uniform", [1 / 3] * 3),
        ("start: 1", [0, 1, 0]),
        ("start:\n0 0 1", [0, 0, 1]),
        ("start: left R", [0.5, 0, 0.5]),
        ("start exclude: left", [0, 0.5, 0.5]),
    ],
)
def test_every_form_of_start(tmp_path, line, start):
    assert load(tmp_path, GRAMMAR.replace("start include: left 2", line)).mdp.start.tolist() == pytest.approx(start)


def test_an_mdp_writes_rewards_with_three_fields_or_four(tmp_path):
    text = "discount: 0.5 states: 2 actions: a b T: * identity R: a : 0 : * 1 R: b : 1 : * : * 2 R: b : 0 -5 7"
    assert load(tmp_path, text).reward.tolist() == [1, -5, 0, 2]


def test_rewards_that_depend_on_the_observation_are_averaged(tmp_path):
    text = "discount: 0.5 states: 1 actions: 1 observations: 2 T: 0 identity O: 0 0.25 0.75 R: 0 : 0 : 0 100 -20"
    assert bellmesh.solve(load(tmp_path, text, fully_observed=True)).start_value == pytest.approx(20)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("O: 1 : * 0.25 0.75", "O: 1 : * 0.35 0.75", "line 21: state 'left', action '1': .* in O sum to 1.1"),
        ("+0.75 0", "+0.75", "line 11: expected 3 numbers, but found 2"),
        ("T: 0 : right", "T: 0 : rihgt", "line 10: Unknown state 'rihgt'. Did you mean 'right'"),
        ("T: 2\n", "T: 3\n", "line 15: there is no action '3'"),
        ("O: * uniform", "OO: * uniform", "dialect"),
        ("5e-1", "1.5", "line 2: `discount:` takes one number from 0 to 1"),
        ("actions: 3", "", "`actions:` must come first"),
    ],
)
def test_a_bad_file_is_refused_with_its_line(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, GRAMMAR.replace(old, new))


@pytest.mark.parametrize("text", ["states: 1000000000 actions: 2", "states: 100000 actions: 2 T: * uniform"])
def test_a_small_file_that_declares_a_huge_model_is_refused(tmp_path, text):
    with pytest.raises(InputError, match=r"limit|must be from 1 to"):
        load(tmp_path, text)


def test_wildcards_are_never_made_dense(tmp_path):
    text = """discount: 0.9 states: 100000 actions: 2 observations: 100000
    T: * uniform T: * : * : * 0 T: 0 identity T: 1 : * : 5 1 O: * identity R: * : * : * : * 1"""
    tracemalloc.start()
    model = load(tmp_path, text, fully_observed=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(model.probability) == 200_000
    assert peak < 200e6


def test_a_mangled_file_is_either_a_sound_model_or_refused(tmp_path):
    rng, tokens = random.Random(0), re.findall(r"[^\s:]+|:|\n", GRAMMAR)
    junk = [*tokens, "-1", "1e999", "9" * 5000, "nan", "²", "٣", "\0", "start", "exclude", "1e308", "0", ""]
    accepted = 0
    for _ in range(1500):
        mangled = list(tokens)
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(mangled))
            mangled[at : at + rng.choice([0, 1, 1, 1, 3, 500])] = [rng.choice(junk)]
        with contextlib.suppress(InputError):
            model = load(tmp_path, " ".join(mangled), fully_observed=True)
            assert np.add.reduceat(model.probability, model.first_outcome[:-1]) == pytest.approx(1)
            assert np.isfinite(model.reward).all()
            assert 0 <= model.next_state.min() <= model.next_state.max() < model.states.size
            accepted += 1
    assert 20 < accepted < 1000


@pytest.mark.parametrize(
    ("name", "discount", "value"),
    [
        ("tiger_95.pomdp", None, 200.0),
        ("4x3_95.pomdp", None, 2.481436),
        ("paint_95.pomdp", None, 12.753623),
        ("hallway2.pomdp", None, 1.140643),
        ("1d.pomdp", None, 1.774194),
        ("parr95.95.pomdp", None, 12.655565),
        ("heavenhell_1.pomdp", None, 32.998889),
        ("ejs3.pomdp", 0.95, -40.0),
        ("test12.mdp", None, 15.789474),
    ],
)
def test_public_files_give_their_fully_observed_value(name, discount, value):
    if not (path := DATA / "pomdp" / name).exists():
        pytest.skip("The public model files are not here.")
    found = bellmesh.solve(path, env_options={"fully_observed": True}, discount=discount)
    assert found.start_value == pytest.approx(value, abs=2e-6)
