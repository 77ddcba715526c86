import typing
from collections.abc import Mapping, Sequence
from typing import Any

import pytest

import bellmesh
from bellmesh import InputError
from bellmesh.agents.functions.features import FeatureOptions
from bellmesh.core.options import checked, parse_pairs


def read(text, kind=None):
    def function(value):
        pass

    function.__annotations__ = {} if kind is None else {"value": kind}
    return checked(function, parse_pairs([f"value={text}"]), "it")["value"]


@pytest.mark.parametrize("text", ['["x","y"]', "['x', 'y']", "[x,y]", "[ x, y, ]"])
@pytest.mark.parametrize(
    "kind", [None, Any, list, list[str], Sequence[str], list[str] | None, str | list[str], "list[str]", "Absent[str]"]
)
def test_a_list_arrives_as_a_list(text, kind):
    assert read(text, kind) == ["x", "y"]


@pytest.mark.parametrize(
    ("text", "kind", "value"),
    [
        ("[x,y]", tuple[str, ...], ("x", "y")),
        ("[x,y]", typing.Annotated[set[str], "names"], {"x", "y"}),
        ("x,y", list[str], ["x", "y"]),
        ("x", list[str], ["x"]),
        ("x,y", str | list[str], "x,y"),
        ("[]", list[str], []),
        ("none", list[str] | None, None),
        ("[007,1.10,true,none,o'clock,'a,b']", list[str], ["007", "1.10", "true", "none", "o'clock", "a,b"]),
        ("[1,2.5,true,null,x,[y],(z,1)]", None, [1, 2.5, True, None, "x", ["y"], ("z", 1)]),
        ("[[a,1],[b]]", list[list[str]], [["a", "1"], ["b"]]),
        ("(1,2),(3,4)", list[tuple[int, int]], [(1, 2), (3, 4)]),
        ("[x,2]", tuple[str, int], ("x", 2)),
        ("3", tuple[int, ...], (3,)),
        ("3", int | list[int], 3),
        ("1,2", list[float], [1.0, 2.0]),
        ('{"a": 1, "b": 2}', dict[str, int], {"a": 1, "b": 2}),
        ("{1:12:30,b:x}", Mapping[str, str] | None, {"1": "12:30", "b": "x"}),
        ("{a:[x,y],b:{c:true}}", None, {"a": ["x", "y"], "b": {"c": True}}),
        ("{a:1}", dict, {"a": 1}),
        ("[x,y]", str, "[x,y]"),
        ("007", "str", "007"),
        ("{name}", None, "{name}"),
        ("[a-z]+", None, "[a-z]+"),
        ("[a][b]", None, "[a][b]"),
        ("1,2", None, (1, 2)),
    ],
)
def test_text_is_read_as_the_annotation_says(text, kind, value):
    assert repr(read(text, kind)) == repr(value) or (isinstance(value, set) and read(text, kind) == value)


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("[x,y", list[str]),
        ("[x,,y]", list[str]),
        ("[x]", list[int]),
        ("[x]", dict),
        ("{a:1}", list),
        ("1", tuple[int, int]),
    ],
)
def test_text_that_does_not_fit_is_refused(text, kind):
    with pytest.raises(InputError, match=r"ption value of it"):
        read(text, kind)


@pytest.mark.parametrize(
    "text", ["[" * 5000 + "]" * 5000, "[" * 150 + "x" + "]" * 150, "{a:" * 9999, "-" * 99_999 + "1"], ids=len
)
@pytest.mark.parametrize("kind", [None, list[str], dict, int])
def test_absurd_nesting_is_refused(text, kind):
    with pytest.raises(InputError, match=r"nested too deeply"):
        read(text, kind)


def test_an_annotation_that_cannot_be_found_spoils_no_other():
    def function(code: str, names: Sequence[str], other: Absent = None):  # noqa: F821
        pass

    assert checked(function, parse_pairs(["code=12", "names=[1]"]), "it") == {"code": "12", "names": ["1"]}


def test_our_own_lists():
    def run(decide, seed):
        decide("a")

    about = bellmesh.make(run, **parse_pairs(['state=["a","b"]', "actions=[x,y]"])).description
    assert (about.observations.names, about.actions.names) == (("a", "b"), ("x", "y"))
    for given in (parse_pairs(["hidden=16"]), {"hidden": 16}):
        assert checked(FeatureOptions, given, "it") == {"hidden": (16,)}
