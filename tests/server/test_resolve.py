"""What a name that stands for no environment is told."""

import pytest

import bellmesh


@pytest.mark.parametrize(("name", "meant"), [("grid4x4", "grid4x3"), ("frozenlake-v1", "gym:FrozenLake-v1")])
def test_a_near_miss_gets_a_suggestion_from_ours_or_from_gymnasiums(name, meant):
    with pytest.raises(bellmesh.InputError, match=f"Did you mean '{meant}'"):
        bellmesh.make(name)


@pytest.mark.parametrize("name", ["zzzz", "Did you mean"])
def test_any_other_gets_the_built_in_names_alone(name):
    with pytest.raises(bellmesh.InputError, match=r"Known: .*garnet") as caught:
        bellmesh.make(name)
    assert "gym:" not in str(caught.value)
