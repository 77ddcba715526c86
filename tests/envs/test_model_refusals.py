"""Slips, repeats and huge numbers in a model are refused by line, and what is written can be read."""

import re

import numpy as np
import pytest
from scipy import sparse

import bellmesh
from bellmesh import MDP, InputError
from bellmesh.envs.files.log_columns import Columns
from bellmesh.envs.files.log_csv import read_log
from tests.support.helpers import ROOT, cli_json

HEADER = "state,action,next_state,probability,reward"


def file_of(tmp_path, *rows, header=HEADER, name="model.csv"):
    (tmp_path / name).write_text("\n".join([header, *rows, ""]), encoding="utf-8")
    return tmp_path / name


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("3,Repair,old pump,1,0", "the action 'Repair' is also written 'repair', on line 2"),
        ("3,repair.,old pump,1,0", "the action 'repair.' is also written 'repair', on line 2"),
        ("3,repair\u200b,old pump,1,0", "is also written 'repair', on line 2"),
        ("Old Pump,wait,3,1,0", "the state 'Old Pump' is also written 'old pump', on line 2"),
        ("3,wait,old  pump,1,0", "the next_state 'old  pump' is also written 'old pump', on line 2"),
        ("3.0,wait,3,1,0", "the state '3.0' is also written '3', on line 2"),
    ],
)
def test_a_slip_in_a_name_is_refused_with_both_lines(tmp_path, row, message):
    path = file_of(tmp_path, "old pump,repair,3,1,0", "3,repair,3,1,0", row)
    with pytest.raises(InputError, match=f"line 4: .*{re.escape(message)}.*-e case_sensitive=true"):
        bellmesh.make(path)


def test_case_can_be_said_to_matter_and_a_saved_model_says_so_itself(tmp_path):
    path = file_of(tmp_path, "a,go,a,1,1", "A,go,A,1,2")
    assert cli_json("solve", path, "-e", "case_sensitive=true", "--discount", "0")["values"] == {"a": 1, "A": 2}
    for suffix in (".csv", ".tsv", ".npz", ".mdp"):
        bellmesh.make(path, case_sensitive=True).save(saved := tmp_path / f"saved{suffix}")
        assert bellmesh.make(saved).states.names == ("a", "A")


def test_a_log_shares_the_refusals_and_the_way_out(tmp_path):
    path = file_of(tmp_path, "1,go,1", "1.0,Go,2", "1,go,3", header="state,action,reward")
    with pytest.raises(InputError, match=r"line 3: .*'Go' is also written 'go', on line 2"):
        read_log(path, Columns())
    assert read_log(path, Columns(), case_sensitive=True).actions.names == ("go", "Go")
    path = file_of(tmp_path, "1,go,1", "1,go,1e101", "1,go,3", header="state,action,cost")
    with pytest.raises(InputError, match=r"line 3: .*cost 1e\+101 .* limit of 1e\+100"):
        read_log(path, Columns())


@pytest.mark.parametrize(
    ("rows", "first", "again"),
    [
        ("a,go,a,.5 a,go,b,.5 b,go,b,1 b,no,b,1 a,go,a,.5 a,go,b,.5", 2, 6),
        ("b,go,b,1 a,go,a,.5 a,go,b,.5 a,go,a,.5 a,go,b,.5", 3, 5),
        ("b,go,b,1 a,go,a,.5 a,go,a,.5 a,go,b,.5 a,go,b,.5", 3, 4),
        ("a,go,a,1 b,go,b,1 a,go,b,1", 2, 4),
        ("a,go,a,.8 a,go,b,.2 b,go,b,1 a,go,b,.2", 3, 5),
    ],
)
def test_a_repeated_state_and_action_is_refused_with_both_lines(tmp_path, rows, first, again):
    with pytest.raises(InputError, match=f"line {first}: state 'a', action 'go': .*again in model.csv, line {again}"):
        bellmesh.make(file_of(tmp_path, *(f"{row},0" for row in rows.split())))


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("a,go,a,.5,-1e101,", r"the cost -1e\+101 .* limit of 1e\+100"),
        ("a,go,a,.5,1,1e101", r"the reward_sd 1e\+101 .* limit of 1e\+100"),
        ("a,go,a,.5,1,inf", "the reward_sd inf is not a finite number"),
        ("a,go,a,.5,1,-2", "the reward_sd -2 is negative"),
    ],
)
def test_a_cost_or_noise_out_of_range_is_refused_with_its_line(tmp_path, row, message):
    with pytest.raises(InputError, match=f"line 3: .*{message}"):
        bellmesh.make(file_of(tmp_path, "a,go,a,.5,1e100,", row, header=HEADER.replace("reward", "cost,reward_sd")))


def test_every_source_of_models_has_the_limit(tmp_path):
    text = file_of(tmp_path, "T: * identity", "R: * : * : * 1e308", header="states: 1 actions: 1", name="m.mdp")
    for build, message in (
        (lambda: bellmesh.make(text), "line 3: the reward 1e.308 .* limit"),
        (lambda: MDP.from_arrays([[[1]]], [[1e308]]), "limit of 1e.100"),
        (lambda: MDP.from_function(lambda s: [("a", s, 1, -1e200)], 0), "limit of 1e.100"),
        (lambda: bellmesh.make("matrix-game", payoff=[[1]], other_payoff=[[1e200]]), "limit of 1e.100"),
        (lambda: MDP.from_transitions(0, 0, 0, [0.5, 0.5], 0, noise=[1, -1]), "the noise -1 is negative"),
        (lambda: MDP.from_transitions(0, 0, 0, [0.5, 0.5], 0, noise=[1, 2]), "different noise"),
        (lambda: MDP.from_transitions(0, 0, 0, 1, 0, step_limit=2.5), "whole number"),
    ):
        with pytest.raises(InputError, match=message):
            build()


@pytest.mark.parametrize("form", [sparse.csr_array, sparse.coo_matrix, sparse.lil_array])
@pytest.mark.parametrize("is_dense", [False, True])
def test_rewards_may_be_sparse(form, is_dense):
    rows = np.array([[0.25, 0.75], [1, 0], [0, 1], [0.5, 0.5]])
    P = rows.reshape(2, 2, 2) if is_dense else form(rows)
    assert MDP.from_arrays(P, form([[0, 3], [2, 0]])).reward.tolist() == [0, 3, 2, 0]
    model = MDP.from_arrays(P, form([[4, 8], [0, 9], [0, 2], [6, 0]]), costs=True)
    assert (-model.reward).tolist() == [7, 0, 2, 3]
    assert (-model.outcome_reward).tolist() == [4, 8, 0, 2, 6, 0]
    with pytest.raises(InputError, match=r"not .* and \(3, 2\)"):
        MDP.from_arrays(P, form(np.ones((3, 2))))


@pytest.mark.parametrize(
    ("more", "lines"),
    [
        ({"discount": 1e-5, "start": 1}, ["discount: 0.00001", "start: s1"]),
        ({"discount": 1}, ["discount: 1.0"]),
        ({"start": 0}, ["discount: 0.99", "start: s0"]),
    ],
)
def test_an_mdp_file_has_a_discount_and_at_most_one_start_state(tmp_path, more, lines):
    model = MDP.from_arrays(np.full((2, 1, 2), 0.5), [[1], [0]], **more)
    model.save(path := tmp_path / "model.mdp")
    assert re.findall(r"^(?:discount|start):[^#\n]*[^#\s]", path.read_text(), re.MULTILINE) == lines
    again = bellmesh.make(path)
    assert (again.objective, again.identity) == (model.objective, model.identity)


def test_a_start_that_an_mdp_file_cannot_hold_is_kept_in_a_comment_with_a_warning(tmp_path, caplog):
    MDP.from_arrays(np.full((2, 1, 2), 0.5), [[1], [0]], start=[0.25, 0.75]).save(path := tmp_path / "model.mdp")
    assert re.findall(r"^start:[^#\n]*", path.read_text(), re.MULTILINE) == ["start: s1 "]
    assert "other programs will start model in s1" in caplog.text
    assert bellmesh.make(path).start.tolist() == [0.25, 0.75]
    older = file_of(tmp_path, "start: 0.25 0.75", "T: * identity", header="states: a b actions: go", name="m.mdp")
    assert bellmesh.make(older).start.tolist() == [0.25, 0.75]


@pytest.mark.parametrize(("right", "slip"), [("worn,service", "wron,service"), ("poor,replace", "poor,repalce")])
def test_a_name_that_is_one_letter_from_another_and_used_once_gets_a_note(tmp_path, right, slip):
    model = ROOT / "examples/maintenance.csv"
    (tmp_path / "model.csv").write_text(model.read_text().replace(right, slip))
    assert bellmesh.make(model).notes == ()
    (note,) = bellmesh.solve(tmp_path / "model.csv").notes
    assert re.search(r"'wron'.*'worn'|'repalce'.*'replace'", note)
