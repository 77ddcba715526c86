import csv

import numpy as np
import pytest

import bellmesh
from bellmesh import MDP, InputError

CLEAN = """state,action,next_state,probability,cost,terminal
usé,run,usé,0.8,1200.5,0
usé,run,NA,0.2,-3,0
usé,fix,007,1,40,0
NA,fix,usé,1,50,0
007,run,1.0,1,0,1
"""
SAVED = {
    "semicolons": CLEAN.replace(",", ";").replace("0.", "0,").replace("1200,5", "1.200,50 €"),
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "title and blanks": 'sep=,\n"Pumps, 2026",,\n\n' + CLEAN.replace("\nNA", "\n\n,,,,,\n  \nNA") + ",,,,,\n\n",
    "spaces": CLEAN.replace(",", " , "),
    "headings": CLEAN.replace("state,action,next_state,probability,cost", "STATE,Action,Next State,Prob,Cost (EUR)"),
    "order and extras": "\n".join(",".join(['"a, note"', *line.split(",")[::-1], ""]) for line in CLEAN.splitlines()),
    "typed": CLEAN.replace("0.8", "80%").replace("0.2", "1/5").replace("1200.5", ' "$1,200.50"').replace("-3", "(3)"),
    "flags": CLEAN.replace(",0\n", ",\n").replace(",1\n", ",TRUE\n").replace("-3", "\u22123"),
    "decomposed accent": CLEAN.replace("fix,usé", "fix,use\u0301"),
}


def load(tmp_path, text, name="model.csv", **options):
    (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
    return bellmesh.make(tmp_path / name, **options)


def test_a_clean_file_keeps_its_names_and_costs(tmp_path):
    found = bellmesh.solve(load(tmp_path, CLEAN), discount=0.5).to_json()
    assert found["values"] == pytest.approx({"usé": 40, "NA": 70, "007": 0, "1.0": 0}, abs=1e-6)
    assert found["policy"] == {"usé": "fix", "NA": "fix", "007": "run", "1.0": None}
    assert found["start_value"] == pytest.approx(110 / 3, abs=1e-6)
    assert bellmesh.solve(load(tmp_path, CLEAN, start="NA"), discount=0.5).start_value == pytest.approx(70, abs=1e-6)


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_people_save_it_gives_the_same_model(tmp_path, form):
    clean, saved = load(tmp_path, CLEAN), load(tmp_path, SAVED[form], "Saved.CSV")
    assert (saved.identity, saved.states, saved.actions) == (clean.identity, clean.states, clean.actions)


@pytest.mark.parametrize(("typed", "times", "noted"), [("0.333", 3, True), ("33%", 3, True), ("0.1", 10, False)])
def test_rounding_is_normalised_and_reported(tmp_path, typed, times, noted):
    model = load(tmp_path, "state,action,next_state,probability,reward\n" + f"a,go,a,{typed},1\n" * times)
    solution = bellmesh.solve(model, discount=0.9)
    assert solution.values == pytest.approx([10], abs=1e-6)
    assert any("rescaled" in note for note in solution.notes) == noted


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            CLEAN.replace("0.8", "0.5").replace("0.2", "0.4"),
            "model.csv, line 2: state 'usé', action 'run': .* sum to 0.9,",
        ),
        (
            "Title\n\n" + CLEAN.replace("NA,fix,usé,1", "\nNA,fix,usé,x"),
            "line 8: state 'NA', action 'fix': the probability 'x'",
        ),
        (CLEAN.replace("1.0,1,0,1", "1.0,1,0,0"), r"line 6: .*no actions \('1.0'\)"),
        (CLEAN.replace("0.2", "-0.2"), "line 3: .*not between 0 and 1"),
        (CLEAN.replace("40", "nan"), "line 4: .*not a finite number"),
        (CLEAN.replace("40", ""), "line 4: .*the cost is blank"),
        (CLEAN.replace("NA,fix", ",fix"), "line 5: .*the state is blank"),
        (CLEAN.replace("0.8", "0,8"), "line 2: .*more cells than"),
        (CLEAN.replace(",0,1\n", ",0,maybe\n"), "line 6: .*neither true nor false"),
        ("state;action;next_state;probability;reward\na;go;a;1;1.200\n", "line 2: .*could be 1.2 or 1200"),
        (CLEAN.replace("terminal", "termnal"), "'termnal'. Call it terminal"),
        (CLEAN.replace("terminal", "reward"), "not both"),
        (CLEAN.replace("terminal", "state"), "2 columns called state"),
        (CLEAN.replace("next_state", "to"), "no column called next_state"),
        (CLEAN.encode("cp1252"), "line 2: the file is not UTF-8"),
        (CLEAN.splitlines()[0], "no rows"),
        ("", "no column called state"),
    ],
)
def test_a_bad_file_is_refused_with_its_line_and_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, text)


def test_numbered_states_are_put_in_numerical_order(tmp_path):
    model = load(tmp_path, "state,action,next_state,probability,reward\n10,0,9,1,1\n9,0,9,1,0\n11,0,9,1,2\n")
    assert bellmesh.solve(model).values == pytest.approx([0, 1, 2], abs=1e-6)


def test_names_that_a_spreadsheet_would_run_stay_text_and_read_back(tmp_path):
    names = ["=1+1", "@SUM(A1)", "-x", "+cmd|' /C calc'!A0", "'=kept", "-1", 'é,"\n'[:3], "*"]
    model = MDP.from_transitions(np.arange(8), np.arange(8), 0, 1.0, np.arange(8), states=names, actions=names)
    model.save(tmp_path / "model.csv")
    solution = bellmesh.solve(tmp_path / "model.csv", out=tmp_path / "out")
    assert solution.to_json()["policy"] == dict(zip(names, names, strict=True))
    for path in (tmp_path / "model.csv", *(tmp_path / "out").glob("*.csv")):
        cells = {cell for row in csv.reader(path.read_text("utf-8-sig").splitlines()) for cell in row}
        assert "'=1+1" in cells
        assert {cell for cell in cells if cell[0] in "=+-@" and not cell[1].isdigit()} == set()
    assert bellmesh.evaluate(model, tmp_path / "out").value.mean == pytest.approx(solution.start_value, abs=2e-6)


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".npz", ".mdp"])
@pytest.mark.parametrize("name", ["grid4x3", "gym:Taxi-v4", "machine-replacement", "gambler", "bandit"])
def test_a_model_written_back_is_the_same_problem(tmp_path, name, suffix):
    model, path = bellmesh.make(name, **{"noise": 2.0} if name == "bandit" else {}), tmp_path / f"model{suffix}"
    if suffix == ".mdp" and (model.description.masked or name == "bandit"):
        with pytest.raises(InputError, match="illegal actions or noisy rewards"):
            model.save(path)
        return
    model.save(path)
    before, after = bellmesh.solve(model), bellmesh.solve(path)
    assert (after.objective, after.costs) == (before.objective, before.costs)
    assert after.start_value == pytest.approx(before.start_value, abs=2e-6)
    if suffix != ".mdp":
        assert after.to_json()["values"] == pytest.approx(before.to_json()["values"], abs=2e-6)
        assert (after.env.step_limit, np.max(after.env.noise)) == (model.step_limit, np.max(model.noise))


def test_an_archive_may_hold_plain_arrays_but_never_a_pickle(tmp_path):
    path = tmp_path / "model.npz"
    np.savez(path, P=np.full((2, 1, 2), 0.5), R=[[1], [0]], discount=0.99)
    assert bellmesh.solve(path).values == pytest.approx([50.5, 49.5], abs=1e-6)
    np.savez(path, data=[1.0, 1.0], indices=[1, 0], indptr=[0, 1, 2], R=[[1], [0]])
    assert bellmesh.solve(path, average=True).gain == pytest.approx(0.5, abs=1e-6)
    for arrays, message in (
        ({"P": np.array([print], object)}, "Object arrays"),
        ({"P": 1, "discunt": 1}, "'discount'"),
    ):
        np.savez(path, **arrays)
        with pytest.raises(InputError, match=message):
            bellmesh.make(path)
