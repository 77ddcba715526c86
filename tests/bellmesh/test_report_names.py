"""A report calls the parts of states and actions by their names, and shows those names as plain text."""

import html
import json
import re

import numpy as np
import pytest
from matplotlib.figure import Figure

import bellmesh
from bellmesh.core.errors import DamagedError
from tests.support.helpers import write

STATES = [(stock, day) for stock in range(3) for day in range(2)]


@pytest.fixture
def figures(monkeypatch):
    """Each figure, as it is saved."""
    found, save = [], Figure.savefig
    monkeypatch.setattr(Figure, "savefig", lambda self, *a, **k: (found.append(self), save(self, *a, **k)))
    return found


def solved(folder, states=STATES, **keys):
    """A solved folder with more keys in its result. Each state stays put and pays its index, so is worth twice it."""
    model = bellmesh.MDP.from_function(
        lambda state: [("wait", state, 1.0, states.index(state))], dict.fromkeys(states, 1 / len(states))
    )
    bellmesh.solve(model, discount=0.5, tolerance=1e-12, out=folder)
    result = json.loads((folder / "result.json").read_text())
    result = {key: value for key, value in result.items() if not key.endswith("_parts")}
    write(folder / "result.json", json.dumps(result | keys))
    return folder


def with_planes(folder, dimensions, actions):
    """Put in what training on a continuous state leaves for a report to draw."""
    values = np.arange(9.0).reshape(3, 3) if dimensions > 1 else np.arange(3.0)
    span = np.array([[0.0] * dimensions, [1.0] * dimensions])
    with np.load(folder / "view.npz") as stored:
        version = stored["format"]
    np.savez(folder / "view.npz", format=version, plane_values=values, plane_actions=values.astype(actions), span=span)
    return folder


def states_table(folder):
    table = bellmesh.report(folder).page.read_text("utf-8").split("<h2>States</h2>")[1].split("</table>")[0]
    rows = re.findall(r"<tr>(.*?)</tr>", table, re.DOTALL)
    return [[html.unescape(cell) for cell in re.findall(r"<t[hd]>([^<]*)</t[hd]>", row)] for row in rows]


def test_each_part_has_a_column_and_the_axis_has_their_names(tmp_path, figures):
    table = states_table(solved(tmp_path, state_parts=["stock", "day"], action_parts=["order"]))
    assert table[0] == ["stock", "day", "value", "order"]
    assert table[2:] == [[str(stock), str(day), str(2 * i), "wait"] for i, (stock, day) in enumerate(STATES)][1:]
    assert figures[0].axes[0].get_xlabel() == "(stock, day)"


def test_without_names_a_state_is_one_column(tmp_path, figures):
    table = states_table(solved(tmp_path))
    assert (table[0], table[-1]) == (["state", "value", "action"], ["(2, 1)", "10", "wait"])
    assert figures[0].axes[0].get_xlabel() == ""


def test_many_states_of_one_part(tmp_path, figures):
    table = states_table(solved(tmp_path, list(range(50)), state_parts=["queue"]))
    assert (table[0], table[-1]) == (["queue", "value", "action"], ["49", "98", "wait"])
    assert figures[0].axes[0].get_xlabel() == "queue, in order"


def test_labels_that_cannot_be_split_stay_whole(tmp_path):
    table = states_table(solved(tmp_path, ["(Leeds, 1)", "(Paris, Texas, 2)"], state_parts=["town", "day"]))
    assert [row[0] for row in table] == ["(town, day)", "(Leeds, 1)", "(Paris, Texas, 2)"]


def test_a_part_may_share_its_name_with_another_column(tmp_path):
    table = states_table(solved(tmp_path, state_parts=["value", "action"]))
    assert (table[0], table[-1]) == (["value", "action", "value", "action"], ["2", "1", "10", "wait"])


def test_names_are_neither_markup_nor_mathtext(tmp_path, figures):
    names = ["<b>stock</b>", "$\\nosuch{$\n&"]  # As mathtext, the second could not be drawn.
    assert states_table(solved(tmp_path, state_parts=names, action_parts=["<i>"]))[0] == [*names, "value", "<i>"]
    assert not re.search("<[bi]>", (tmp_path / "report.html").read_text("utf-8"))
    assert figures[0].axes[0].get_xlabel() == "(<b>stock</b>, $\\nosuch{$ &)"


@pytest.mark.parametrize(
    ("dimensions", "parts", "actions", "titles"),
    [
        (3, ["x", "speed", "angle"], float, ["x", "speed", "push"]),
        (2, ["x", "speed"], int, ["x", "speed", "(push, turn), in order"]),
        (1, ["x"], float, ["x", "push"]),
        (4, ["x", "speed"], float, ["observation[0]", "observation[1]", "push"]),
    ],
)
def test_a_continuous_state_names_the_axes(tmp_path, figures, dimensions, parts, actions, titles):
    folder = with_planes(solved(tmp_path, state_parts=parts, action_parts=["push", "turn"]), dimensions, actions)
    page = bellmesh.report(folder).page.read_text("utf-8")
    policy = figures[1].axes
    assert [policy[0].get_xlabel(), *(axes.get_ylabel() for axes in policy)] == titles
    assert ("Over x and speed. At the middle of their range: angle." in page) == (dimensions == 3)


@pytest.mark.parametrize("otherwise", ["", "wait", "(refuse)"])
def test_columns_for_parts_and_a_row_for_other_states_leave_the_page_the_same(tmp_path, otherwise):
    before = bellmesh.report(solved(tmp_path, state_parts=["stock", "day"])).page.read_bytes()
    rows = [f'"({stock}, {day})",{stock},{day}' for stock, day in STATES]
    for name, lines in {
        "values.csv": ["value", *(f"{row},{2 * i}" for i, row in enumerate(rows))],
        "q_values.csv": ["action,value", *(f"{row},wait,{2 * i}" for i, row in enumerate(rows))],
        "policy.csv": ["action", *(f"{row},wait" for row in rows), f"*,,,{otherwise}"],
    }.items():
        write(tmp_path / name, "state,stock,day," + "\n".join(lines) + "\n")
    assert bellmesh.report(tmp_path).page.read_bytes() == before


@pytest.mark.parametrize("parts", ["stock", [1, 2]])
def test_names_that_are_not_a_list_of_text_are_damage(tmp_path, parts):
    with pytest.raises(DamagedError, match="state_parts must be a list of names"):
        bellmesh.report(solved(tmp_path, state_parts=parts))
