import json

import pytest

import bellmesh
from bellmesh import InputError
from bellmesh.server.runs.folder import RunFolder
from tests.support import sims
from tests.support.helpers import assert_same_tables


def train(steps, out=None, **more):
    return bellmesh.train("grid4x3", "q-learning", steps=steps, workers=2, out=out, **more)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.name != ".lock"}


@pytest.mark.parametrize("more", [{}, {"env_servers": 1, "lanes": 64}, {"mode": "online"}])
def test_extending_a_run_equals_one_longer_run(tmp_path, more):
    assert train(10_001, tmp_path, **more).steps == 10_001
    assert_same_tables(train(30_003, tmp_path, **more), train(30_003, **more))
    assert json.loads((tmp_path / "result.json").read_text())["steps"] == 30_003


def test_the_same_command_again_changes_nothing(tmp_path):
    first, before = train(10_001, tmp_path), contents(tmp_path)
    assert_same_tables(first, train(10_001, tmp_path))
    assert contents(tmp_path) == before
    assert {"policy.csv", "q_values.csv", "curve.csv", "checkpoint.npz"} <= before.keys()


def test_an_interrupted_run_continues_to_the_same_end(tmp_path):
    def interrupt(share):
        if share > 0.4:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(50_000, tmp_path, on_progress=interrupt)
    seen = []
    assert_same_tables(train(50_000, tmp_path, on_progress=seen.append), train(50_000))
    assert min(seen) > 0.4


def test_steps_that_cannot_be_taken_again_survive_a_fault(tmp_path):
    arguments = {"env_options": {"fault": "raise", "at": 700}, "steps": 1000, "out": tmp_path}
    with pytest.raises(bellmesh.EnvironmentFault):
        bellmesh.train(sims.Faulty, "adp", **arguments)
    run = bellmesh.train(sims.Faulty, "adp", **arguments)
    assert 699 in run.curve["steps"]
    assert run.learner.counts.visits.sum() == run.total_reward == 1000


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 1}, "the seed differs"),
        ({"env_options": {"step_reward": -1}}, "environment's definition differs"),
        ({"agent_options": {"epsilon": 0.1}}, "agent options differs"),
        ({"steps": 500}, "already holds 1,000 steps"),
    ],
)
def test_another_run_never_overwrites_a_folder(tmp_path, change, message):
    train(1000, tmp_path)
    before = contents(tmp_path)
    with pytest.raises(InputError, match=message):
        train(**{"steps": 1000, "out": tmp_path} | change)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", ["policy.csv", "run.json"])
def test_a_folder_of_the_users_own_files_is_left_alone(tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(InputError, match="not a run folder"):
        train(1000, tmp_path)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, "{}")]


def test_two_runs_cannot_share_a_folder(tmp_path):
    with RunFolder(tmp_path, {"command": "train"}), pytest.raises(InputError, match="Another run is using"):
        train(1000, tmp_path)


def test_a_damaged_checkpoint_falls_back_to_the_one_before(tmp_path, caplog):
    train(5_000, tmp_path)
    train(10_000, tmp_path)
    damaged = bytearray((tmp_path / "checkpoint.npz").read_bytes())
    damaged[400] ^= 1
    (tmp_path / "checkpoint.npz").write_bytes(damaged)
    assert_same_tables(train(20_000, tmp_path), train(20_000))
    assert "checkpoint.npz is damaged" in caplog.text
