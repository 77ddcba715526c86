import pickle

import numpy as np
import pytest

from bellmesh import Box, Discrete, InputError, Objective, Tuple
from bellmesh.core.objective import choose_objective


def test_a_tuple_is_numbered_with_its_last_part_fastest():
    space = Tuple((Discrete(2, names=("low", "high")), Discrete(3, start=-1)))
    assert space.size == 6
    assert space.item(4) == ("high", 0)
    assert space.find(("high", 0)) == space.find("(high,0)") == 4
    assert space.label(4) == space.labels()[4] == "(high, 0)"


@pytest.mark.parametrize(
    "make",
    [
        lambda: Discrete(0),
        lambda: Discrete(2.5),
        lambda: Discrete(2, start=2**31),
        lambda: Discrete(2, names=("one",)),
        lambda: Tuple([Discrete(2)], day=7),
        lambda: Box([0, 1], [1, 0]),
        lambda: Box([np.nan], [1]),
        lambda: Objective(1.5),
        lambda: Objective(np.nan),
        lambda: Objective(0.9, horizon=0),
        lambda: choose_objective(None, discount=0.9, average=True),
    ],
)
def test_impossible_spaces_and_objectives_are_refused(make):
    with pytest.raises(InputError):
        make()


def test_the_objective_is_the_one_asked_for_then_the_environments_then_the_default():
    assert choose_objective(Objective(0.8), discount=0.0) == Objective(0.0)
    assert choose_objective(Objective(0.8)) == Objective(0.8)
    assert choose_objective(Objective(0.8), horizon=5) == Objective(0.8, 5)
    assert choose_objective(None, horizon=5) == Objective(1.0, 5)
    assert choose_objective(None) == Objective(0.99)


@pytest.mark.parametrize("side", [4, 10**6])
def test_a_tuple_of_any_product_has_named_parts(side):
    space = Tuple(stock=range(-1, side), day=["mon", "tue"], lot=side)
    assert (space.part_names, space.size, space.is_indexed) == (
        ("stock", "day", "lot"),
        (side + 1) * 2 * side,
        side == 4,
    )
    for member in ((2, "tue", 3), "(2, tue, 3)", "(2.0,'tue',3)", {"day": "tue", "lot": 3, "stock": 2}):
        encoded = space.encode(member, "state")
        assert np.array_equal(encoded, (3 * 2 + 1) * 4 + 3 if side == 4 else [2, 1, 3])
        item = pickle.loads(pickle.dumps(space.item(encoded)))
        assert (item, item.day, str(item), space.label(encoded)) == (
            (2, "tue", 3),
            "tue",
            "(2, 'tue', 3)",
            "(2, tue, 3)",
        )
    assert space.find((side, "mon", 0)) is space.find((0, "mon")) is space.find("nonsense") is None
    assert pickle.loads(pickle.dumps(space)).part_names == space.part_names
    assert space.repeated(2).part_names[2:4] == ("lot[t-1]", "stock[t]")
