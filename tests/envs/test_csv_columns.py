"""The columns in which results name states and actions, and the error for a column that a file lacks."""

import itertools

import numpy as np
import pytest

from bellmesh import Discrete, InputError, Tuple
from bellmesh.envs.files.csv_output import member_columns, names_of, part_headings
from bellmesh.envs.files.header import MissingColumn
from bellmesh.envs.files.sheet import Sheet


def lists(columns):
    return {name: column.to_list() for name, column in columns.items()}


@pytest.mark.parametrize("indices", [[], [-1], [4], [5, -1, 0, 1, 2, 3, 4, 4]])
def test_a_tuples_labels_count_with_the_last_part_fastest(indices):
    labels = [f"({a}, {b})" for a, b in itertools.product((-1, 0, 1), ("=x", "y"))] + [None]
    space = Tuple([range(-1, 2), ["=x", "y"]])
    assert names_of(space, np.array(indices, int)).to_list() == [labels[i] for i in indices]


def test_a_few_members_of_a_vast_space_are_named_without_listing_it():
    assert names_of(Tuple([1000] * 3), np.array([123_456_789])).to_list() == ["(123, 456, 789)"]
    space = Tuple(day=["mon", "tue"], a=range(-1, 10**6), b=10**6)
    assert lists(member_columns(space, np.array([[1, -1, 7], [0, 5, 0]]), "state")) == {
        "state": ["(tue, -1, 7)", "(mon, 5, 0)"],
        "day": ["tue", "mon"],
        "a": [-1, 5],
        "b": [7, 0],
    }


def test_each_named_part_has_a_column_that_is_safe_and_takes_no_others_heading():
    space = Tuple({"Cost": range(5, 7), "=day": ["@mon", "tue"]})
    assert part_headings(space, "action") == ["action.Cost", "'=day"]
    assert lists(member_columns(space, np.array([2, -1]), "action")) == {
        "action": ["(6, @mon)", None],
        "action.Cost": [6, None],
        "'=day": ["'@mon", None],
    }
    assert part_headings(Discrete(2, title="seen"), "seen") == ["seen.seen"]


def test_a_space_without_named_parts_has_one_column():
    space = Discrete.of(["=a", "b", "c"])
    assert lists(member_columns(space, np.array([0, -1]), "state")) == {"state": ["'=a", None]}
    assert list(member_columns(Tuple([2, 2]), np.array([0]), "state")) == ["state"]


def test_a_missing_column_has_its_own_error(tmp_path):
    (path := tmp_path / "policy.csv").write_text("state,reward,cost\n1,2,3\n")
    with pytest.raises(MissingColumn, match="action"):
        Sheet(path, {"state": (), "action": ()}, {})
    with pytest.raises(MissingColumn):
        Sheet(path, {"state": ()}, {}).one_of("reward", "cost")
    with pytest.raises(InputError) as both:
        Sheet(path, {"state": ()}, {"reward": (), "cost": ()}).one_of("reward", "cost")
    assert not isinstance(both.value, MissingColumn)
