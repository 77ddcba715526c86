"""A user's ordinary mistakes in compiled code get one short message, with their own line and the real cause.

The line that a message must name is the one marked `# here` in the source.
"""

import os
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import NamedTuple

import numba
import numpy as np
import pytest

import bellmesh
from bellmesh.core.errors import raised_in_compiled_code, summarise, users_frame
from bellmesh.core.jit.kernels import kernel
from bellmesh.core.jit.plain import as_plain_python
from bellmesh.core.streams import Stream
from bellmesh.core.user_code.loading import UserCode

pytestmark = pytest.mark.skipif(numba.config.DISABLE_JIT, reason="These are the compiler's messages.")

HEAD = """
import math
from typing import NamedTuple
import numpy as np
import bellmesh

def plain(x):
    return x
"""
LEARNER = """
@bellmesh.learner
class Mine(NamedTuple):
    values: bellmesh.Summed
    count: int

    @classmethod
    def build(cls, task):
        return cls(np.zeros(task.shape), 0)

    def act(self, lane, state, legal, rng):
        row = self.values[state]
{act}

    def learn(self, lane, step, rng):
{learn}

    def estimate(self, task):
        return bellmesh.Estimate.greedy(self.values, self.values != 0)
"""
SIMULATOR = """
@bellmesh.simulator
class Mine(NamedTuple):
    size: int = 3

    def describe(self):
        return bellmesh.Layout({space}, bellmesh.Discrete(2), state_size=2, step_limit=5)

    def reset(self, state, rng):
{reset}

    def step(self, state, action, rng):
{step}
"""
BOX = "bellmesh.Box([-9.0, -9.0], [9.0, 9.0])"


@kernel
def act(learner, rng):
    return learner.act(0, 0, (True, True), rng)


@kernel
def reset_and_step(simulator, state, rng):
    return simulator.reset(state, rng), simulator.step(state, 0, rng)


class Source:
    def __init__(self, folder, template, **bodies):
        indented = {name: text if name == "space" else textwrap.indent(text, " " * 8) for name, text in bodies.items()}
        self.text = HEAD + template.format(**indented)
        self.path = folder / "mine.py"
        self.path.write_text(self.text)
        self.reference = f"{self.path}:Mine"

    def load(self):
        return UserCode.read(self.reference).target

    def is_blamed(self, error, *phrases):
        [(number, line)] = [(i, line) for i, line in enumerate(self.text.split("\n"), 1) if line.endswith("# here")]
        where, quoted, cause = str(error).split("\n")
        assert f"mine.py, line {number}, in " in where
        assert quoted.strip() == line.strip()
        assert [phrase for phrase in phrases if phrase not in cause] == [], cause
        assert ".py" not in cause
        return True


def learner(folder, act="return 0, 1.0", learn="pass", template=LEARNER):
    return Source(folder, template, act=act, learn=learn)


def simulator(folder, reset="return 0", step="return 0, 1.0, False", space="bellmesh.Discrete(3)"):
    return Source(folder, SIMULATOR, reset=reset, step=step, space=space)


def stream():
    return Stream(np.ones(1, np.uint64), 0)


def refusal(function, *args, **keywords):
    with pytest.raises(bellmesh.InputError) as caught:
        function(*args, **keywords)
    return caught.value


@pytest.mark.parametrize(
    ("body", "phrases"),
    [
        ("return 0, row.max()  # here", ["`row.max`", "temporary arrays", "bellmesh.best_value(row, legal)"]),
        ("return 0, np.min(row)  # here", ["`np.min`", "`min(row)`"]),
        ("both = row * row  # here\nreturn 0, both[0]", ["whole arrays", "Loop"]),
        ("room = np.zeros(2)  # here\nreturn 0, room[0]", ["`np.zeros`", "cannot allocate", "bellmesh.Scratch"]),
        ("seen = [1.0]  # here\nreturn 0, seen[0]", ["cannot make a list"]),
        ("print(f'at {state}')  # here\nreturn 0, 1.0", ["cannot build strings"]),
        ("self.count += 1  # here\nreturn 0, 1.0", ["`count` cannot be assigned", "array of one item"]),
        ("return plain(0), 1.0  # here", ["`plain` is a plain Python function", "@bellmesh.kernel"]),
        ("return self.cuont, 1.0  # here", ["no field or method `cuont`", "Did you mean `count`?"]),
        ("x = math.sqr(2.0)  # here\nreturn 0, x", ["Did you mean `sqrt`?"]),
        ("return 0, row[state / 2]  # here", ["index of `row` is a float"]),
        ("return 0, row[legal][0]  # here", ["by flags"]),
        ("return rng.below(), 1.0  # here", ["`below` takes (n)"]),
        ("return 0, bellmesh.best_value(1.0, legal)  # here", ["a float as `values`"]),
        ("return 0  # here", ["returns an integer", "2 values", "return action, 1.0"]),
        ("if state:\n    return 0  # here\nreturn 0, 1.0", ["returns an integer", "2 values"]),
        ("if state:\n    return 1, 1.0\nreturn row[0], 1.0  # here", ["the action is a float"]),
        ("return 0.5, state  # here", ["the action is a float", "order"]),
        ("row[0] = 1.0  # here", ["without a `return`"]),
    ],
)
def test_a_mistake_in_act(tmp_path, body, phrases):
    source = learner(tmp_path, body)
    assert source.is_blamed(refusal(act, source.load()(np.zeros((1, 2)), 0), stream()), *phrases)


def test_the_remedies_compile_and_a_search_may_end_without_a_return(tmp_path):
    body = "for a in range(2):\n    if row[a] == max(row) and a == np.argmax(row):\n        return a, min(row)"
    assert act(learner(tmp_path, body).load()(np.array([[0.25, 3.0]]), 0), stream()) == (1, 0.25)


@pytest.mark.parametrize(
    ("bodies", "phrases"),
    [
        ({"step": "return 0, 1.0, False, False, {}  # here"}, ["3 values", "Gymnasium", "step_limit"]),
        ({"step": "return 0, 1.0  # here"}, ["returns (an integer, a float)", "3 values"]),
        ({"step": "return 0, False, 1.0  # here"}, ["`terminated` is a float", "order"]),
        ({"step": "self.size += 1  # here\nreturn 0, 1.0, False"}, ["cannot be assigned", "the array `state`"]),
        ({"reset": "return 0, None  # here"}, ["no `info`"]),
    ],
)
def test_a_mistake_in_a_simulator(tmp_path, bodies, phrases):
    source = simulator(tmp_path, **bodies)
    assert source.is_blamed(refusal(reset_and_step, source.load()(), np.zeros(2), stream()), *phrases)


@pytest.mark.parametrize(("value", "words"), [({1: 2}, "a Python dict"), ([1], "a Python list"), ([], "a Python list")])
def test_a_python_object_in_a_field(tmp_path, value, words):
    source = learner(tmp_path, template=LEARNER.replace("count: int", "count: int  # here"))
    assert source.is_blamed(refusal(act, source.load()(np.zeros((1, 2)), value), stream()), "`count`", words)


def test_a_mistake_in_a_helper_of_the_calling_script_names_the_helper():
    @kernel
    def helper(row):
        return row.copy()[0]

    @kernel
    class Part(NamedTuple):
        row: np.ndarray

        def act(self, lane, state, legal, rng):
            return helper(self.row)

    line = helper.py_func.__code__.co_firstlineno + 2
    expected = f"test_mistakes.py, line {line}, in helper:\n    return row.copy()[0]\n`row.copy` needs new memory"
    assert str(refusal(act, Part(np.zeros(2)), stream())).startswith(expected)


def test_training_blames_the_learner_and_not_the_environment(tmp_path):
    source = learner(tmp_path, learn="self.count += 1  # here")
    error = refusal(bellmesh.train, "grid4x3", source.reference, steps=10)
    assert source.is_blamed(error, "cannot be assigned")
    assert "grid4x3" not in str(error)

    program = f"""if True:
        import bellmesh
        try:
            bellmesh.train("grid4x3", {source.reference!r}, steps=10)
        except bellmesh.InputError as error:
            print(error)
    """
    uncompiled = subprocess.check_output([sys.executable, "-c", program], env=os.environ | {"NUMBA_DISABLE_JIT": "1"})
    assert uncompiled.decode().strip() == str(error)


def test_a_method_with_the_wrong_parameters(tmp_path):
    source = learner(tmp_path, template=LEARNER.replace("lane, state, legal, rng):", "state, legal, rng):  # here"))
    assert source.is_blamed(refusal(bellmesh.train, "grid4x3", source.reference, steps=10), "5 arguments")


@pytest.mark.parametrize(
    ("bodies", "phrase"),
    [
        ({"step": "if action:\n    return 1, 0.0, True\nreturn state[0] / 2, 1.0, False  # here"}, "needs integers"),
        ({"reset": "return 0.0  # here", "step": "return (0.0, 0.0), 1.0, True", "space": BOX}, "tuple or array"),
    ],
)
def test_an_observation_that_does_not_suit_its_space(tmp_path, bodies, phrase):
    source = simulator(tmp_path, **bodies)
    assert source.is_blamed(refusal(bellmesh.train, source.reference, "q-learning", steps=10), phrase)


def test_an_observation_of_the_wrong_length_is_found_in_plain_python(tmp_path):
    source = simulator(tmp_path, "return 0.0, 0", "return (0.0, 1, True), 1.0, True  # here", BOX)
    with pytest.raises(bellmesh.BellmeshError) as caught:
        bellmesh.train(source.reference, "q-learning", steps=10)
    assert source.is_blamed(caught.value, "it has length 3, and its space has length 2")


def test_the_line_of_an_error_at_run_time_is_found_in_plain_python(tmp_path):
    source = learner(tmp_path, "return 0, self.values[state + 7, 0]")
    mine = source.load()(np.zeros((1, 2)), 0)
    with pytest.raises(IndexError) as compiled:
        act(mine, stream())
    with pytest.raises(IndexError) as plain, as_plain_python():
        act(mine, stream())
    assert raised_in_compiled_code(compiled.value)
    assert not raised_in_compiled_code(plain.value)
    frame = users_frame(plain.value)
    assert (frame.name, frame.line) == ("act", "return 0, self.values[state + 7, 0]")
    assert summarise(plain.value).endswith(f"(mine.py, line {frame.lineno})")
    with pytest.raises(IndexError) as again:
        act(mine, stream())
    assert raised_in_compiled_code(again.value)


def test_a_raise_in_compiled_code_names_its_line_unless_an_edit_has_moved_it(tmp_path, monkeypatch):
    def raised(template):
        source = learner(tmp_path, "if lane == 0:\n    raise KeyError('no')\nreturn 0, 1.0", template=template)
        with pytest.raises(KeyError) as caught:
            act(source.load()(np.zeros((1, 2)), 0), stream())
        assert raised_in_compiled_code(caught.value)
        return users_frame(caught.value)

    monkeypatch.setenv("BELLMESH_CACHE_DIR", str(tmp_path / "cache"))
    assert raised(LEARNER).line == "raise KeyError('no')"
    assert raised("\n\n" + LEARNER).filename == __file__


def test_a_path_with_no_return_is_found_in_plain_python(tmp_path):
    @kernel
    def choose(learner, rng):
        action, _ = learner.act(0, 0, (True, True), rng)
        return action

    source = learner(tmp_path, "if row[0] > 0: return 0, 1.0\nrow[0] = 0.0  # here")
    mine = source.load()(np.zeros((1, 2)), 0)
    with pytest.raises(TypeError) as caught:
        choose(mine, stream())
    assert raised_in_compiled_code(caught.value)
    with pytest.raises(bellmesh.InputError) as caught, as_plain_python():
        choose(mine, stream())
    assert source.is_blamed(caught.value, "without a `return`")


@pytest.mark.parametrize("body", ["return len(state), 1.0  # here", "return state[0], 1.0  # here"])
def test_a_learner_that_takes_an_index_for_an_array_is_told_how_to_get_the_numbers(tmp_path, body):
    source = learner(tmp_path, body)
    with pytest.raises(bellmesh.InputError) as caught:
        bellmesh.train("grid4x3", source.reference, steps=10)
    assert source.is_blamed(caught.value, "`state` is an integer", "task.observations.values")


def test_a_part_that_is_indexed_in_place_of_its_array_is_told_so(tmp_path):
    source = learner(tmp_path, "return self[state], 1.0  # here")
    with pytest.raises(bellmesh.InputError) as caught:
        bellmesh.train("grid4x3", source.reference, steps=10)
    assert source.is_blamed(caught.value, "such as `self.values`")


def test_a_policy_function_with_the_wrong_arguments_fails_the_run_that_made_it(tmp_path):
    template = LEARNER.replace("Estimate.greedy(self.values, self.values != 0)", "Estimate(policy=lambda state: 0)")
    with pytest.raises(bellmesh.InputError, match=r"mine.py, line \d+.*two arguments \(state, legal\)"):
        bellmesh.train("grid4x3", learner(tmp_path, template=template).reference, steps=10)


def test_a_folder_whose_policy_could_not_be_saved_says_why(tmp_path):
    given = UserCode.read(f"{Path(__file__).parents[2] / 'examples/cell_q.py'}:CellQ").target
    bellmesh.train("cart-pole", given, steps=100, out=tmp_path)
    with pytest.raises(bellmesh.InputError, match=r"holds no policy.*FILE.py:name"):
        bellmesh.load_policy(tmp_path, "cart-pole")
