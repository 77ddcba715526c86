"""What release 0.1.0 stored still opens whole, and a folder with a part missing is refused, never filled in."""

import json
import shutil

import numpy as np
import pytest

import bellmesh
from tests.support import stored
from tests.support.helpers import ROOT, uncompiled

FIXTURES = ROOT / "tests/fixtures/stored"
WORTHS = json.loads((FIXTURES / "worths.json").read_text())


def assert_close(found, wanted, where=""):
    if isinstance(wanted, dict):
        for key in wanted.keys() - {"seconds", "notes", "value_intervals", "probability_best"}:
            assert_close(found[key], wanted[key], f"{where} {key}")
    else:
        assert found == (pytest.approx(wanted, abs=2e-4, rel=1e-6) if isinstance(wanted, float) else wanted), where


@pytest.fixture
def folders(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURES, tmp_path / "stored"))
    return tmp_path / "stored"


def test_every_kind_of_stored_folder_opens_whole_and_goes_on(folders, subtests):
    outcomes = uncompiled("stored.py", "open")
    for name, found in outcomes.items():
        with subtests.test(name):
            assert "error" not in found, found["error"]
            assert found["worth"] == pytest.approx(WORTHS.get(name))
            if "again" in found:
                assert_close(found["again"], json.loads((FIXTURES / name / "result.json").read_text()))
            if "extended" in found:
                assert found["extended"]["steps"] == 2 * stored.STEPS
                assert_close(found["extended"], found["unbroken"])
    for name in ("journal", "comparison", "fit", "tiles"):
        assert bellmesh.report(shutil.copytree(FIXTURES / name, folders / "again" / name)).pictures
    assert (folders / "exported.csv").read_text() == (FIXTURES / "journal.csv").read_text()
    with np.load(folders / "journal/final.npz") as replayed, np.load(FIXTURES / "journal/final.npz") as before:
        np.testing.assert_allclose(replayed["shared.q.values"], before["shared.q.values"])


def rewrite(path, change):
    with np.load(path) as file:
        arrays = dict(file)
    change(arrays)
    np.savez(path, **arrays)


@pytest.mark.parametrize(
    "key", ["shared.q.values", "worker0.kept.traces.entry", "worker0.snapshot", "worker0.trail.tally", "curve.steps"]
)
def test_a_missing_array_is_an_error_and_not_zeros(folders, key):
    rewrite(folders / "traces/final.npz", lambda arrays: arrays.pop(key))
    with pytest.raises(bellmesh.InputError, match=rf"traces.*lacks '\S*{key.rpartition('.')[2]}'"):
        bellmesh.train(**stored.RUNS["traces"], steps=stored.STEPS, out="traces")


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"shared.q.values": np.zeros((1, 2))}, r"'q.values' is float64 \(1, 2\)"),
        ({"shared.q.renamed": np.zeros(1)}, "'q.renamed', which this learner lacks"),
        ({"format": 3}, "newer Bellmesh"),
    ],
)
def test_an_array_that_does_not_fit_is_an_error(folders, change, said):
    rewrite(folders / "q-learning/final.npz", lambda arrays: arrays.update(change))
    with pytest.raises(bellmesh.InputError, match=said):
        bellmesh.train(**stored.RUNS["q-learning"], steps=stored.STEPS, out="q-learning")


def test_a_policy_a_comparison_and_a_served_start_are_as_strict(folders):
    rewrite(folders / "tiles/policy.npz", lambda arrays: arrays.pop("arrays.weights"))
    with pytest.raises(bellmesh.InputError, match="lacks 'weights'"):
        bellmesh.load_policy("tiles", "mountain-car")([0, 0])
    rewrite(folders / "vectors/policy.npz", lambda arrays: arrays.pop("arrays.vectors"))
    with pytest.raises(bellmesh.InputError, match=r"lacks arrays\.vectors"):
        bellmesh.load_policy("vectors", "tiger.pomdp")
    rewrite(folders / "comparison/checkpoint.npz", lambda arrays: arrays.pop("done"))
    with pytest.raises(bellmesh.InputError, match="lacks 'done'"):
        bellmesh.report("comparison")
    rewrite(folders / "q-learning/final.npz", lambda arrays: arrays.pop("shared.q.visits"))
    with pytest.raises(bellmesh.InputError, match=r"lacks 'q\.visits'"):
        bellmesh.serve_agent("q-learning", like="pump.csv", from_="q-learning", out="live")


def test_a_damaged_file_is_never_passed_over_in_silence(folders):
    for name in ("q-learning/final.npz", "solved/view.npz", "fit/run.json"):
        (folders / name).write_bytes((folders / name).read_bytes()[:100])
    with pytest.raises(bellmesh.InputError, match=r"final\.npz is damaged"):
        bellmesh.serve_agent("q-learning", like="pump.csv", from_="q-learning", out="live")
    with pytest.raises(bellmesh.InputError, match=r"view\.npz is damaged"):
        bellmesh.report("solved")
    with pytest.raises(bellmesh.InputError, match=r"run\.json is damaged"):
        bellmesh.load_policy("fit", "pump.csv")


def test_a_folder_with_no_record_of_names_is_still_not_matched_by_position(folders):
    for state, actions, said in (("worn,good", "run,service", "states"), ("good,worn", "service,run", "'run' before")):
        with pytest.raises(bellmesh.InputError, match=said):
            bellmesh.serve_agent("q-learning", state=state, actions=actions, from_="q-learning", out="live")
    with pytest.raises(bellmesh.InputError, match=r"\[good, worn\]"):
        bellmesh.serve_agent("q-learning", state="worn,good", actions="run,service", from_="journal", out="live")
    (folders / "other.pomdp").write_text(stored.TIGER.replace("open-left open-right", "open-right open-left"))
    for name in ("vectors", "belief", "history"):
        with pytest.raises(bellmesh.InputError, match=r"Repeat the command|in that order"):
            bellmesh.load_policy(name, "other.pomdp")
    bellmesh.solve("tiger.pomdp", out="vectors")
    assert bellmesh.load_policy("vectors", "other.pomdp")("(start)") == "listen"


def test_code_that_a_released_folder_names_needs_trust_once_it_is_seen_to_be_unchanged(folders):
    load = {"policy": "tuned-rule", "env": "inventory", **stored.STOCK}
    with pytest.raises(bellmesh.InputError, match="--trust"):
        bellmesh.load_policy(**load)
    level = json.loads((folders / "tuned-rule/result.json").read_text())["parameters"]["level"]
    assert bellmesh.load_policy(**load, trust=True)(0) == level
    (folders / "helper.py").write_text("open('ran', 'w')")
    with pytest.raises(bellmesh.InputError, match="has changed"):
        bellmesh.load_policy(**load, trust=True)
    assert not (folders / "ran").exists()


def test_a_folder_from_another_python_says_what_it_could_not_compare_and_is_watched_from_then_on(folders):
    """The fixtures were made under Python 3.11, and know a compiled simulator only by its bytecode there."""
    given = stored.RUNS["gap"] | {"steps": stored.STEPS, "out": "gap"}
    assert "Python 3.11, so its record of the environment cannot" in bellmesh.train(**given).notes[0]
    assert not any("Python" in note for note in bellmesh.train(**given).notes)
    (folders / "own.py").write_text((folders / "own.py").read_text().replace("< 0.9", "< 0.8"))
    with pytest.raises(bellmesh.InputError, match="the environment's definition differs"):
        bellmesh.train(**given)
    (folders / "pump.csv").write_text((folders / "pump.csv").read_text().replace(",3\n", ",5\n"))
    with pytest.raises(bellmesh.InputError, match="the environment's definition differs"):
        bellmesh.train(**stored.RUNS["q-learning"], steps=stored.STEPS, out="q-learning")
