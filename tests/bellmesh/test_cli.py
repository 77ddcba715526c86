import subprocess
import sys

import pytest

import bellmesh
from tests.support.helpers import SUPPORT, UTILITIES_4X3, cli, cli_json, write


def test_solve_gives_the_textbook_utilities_as_json_and_as_a_picture():
    result = cli_json("solve", "grid4x3")
    assert list(result["values"].values()) == pytest.approx(UTILITIES_4X3, abs=1e-6)
    assert result["policy"]["(4,1)"] == "left"
    assert result["converged"]
    assert result["error_bound"] <= 1e-6
    assert "0.812 →  0.868 →  0.918 →   1.000" in cli("solve", "grid4x3").stdout


def test_a_job_file_gives_defaults_that_the_command_line_overrides(tmp_path):
    job = write(
        tmp_path / "job.toml",
        'env = "grid4x3"\nagent = "adp"\nsteps = 2e3\nseed = 4\n[env-options]\nstep_reward = -1\nslip = 0',
    )
    result = cli_json("train", "--config", job, "--seed", 5, "-e", "step_reward=-0.1")
    assert (result["agent"], result["steps"], result["seed"]) == ("adp", 2000, 5)
    assert result["optimal_value"] == pytest.approx(1 - 5 * 0.1)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("solve grid43", 2, "Did you mean 'grid4x3'?"),
        ("train grid4x3 --agent adp --wrokers 2", 2, "--workers"),
        ("train grid4x3 --agent adp --steps 1.5", 2, "steps must be a whole number"),
        ("solve grid4x3 -e slip", 2, "KEY=VALUE"),
        ("solve grid -e size=60 --discount 0.999 --time-limit 0", 1, "tolerance was missed"),
        (f"train {SUPPORT}/sims.py:Faulty -e fault=nan --agent q-learning", 1, "At step 3"),
    ],
)
def test_a_failure_has_its_status_and_one_message(arguments, status, message):
    done = cli(*arguments.split())
    assert done.returncode == status
    assert message in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("env", "keywords", "message"),
    [
        ("gym:Taxi-v3", {}, "Taxi-v4"),
        ("gym:FrozenLak-v1", {}, "Did you mean 'FrozenLake-v1'"),
        ("Taxi-v4", {}, "Did you mean 'gym:Taxi-v4'"),
        ("gym:Taxi-v4", {"env_options": {"is_rain": True}}, "Did you mean 'is_rainy'"),
        ("grid4x3", {"env_options": {"step_rewrd": 1}}, "Did you mean 'step_reward'"),
        ("grid4x3", {"env_options": {"step_reward": "much"}}, "cannot be 'much'"),
        ("grid4x3", {"env_options": {"step_reward": float("nan")}}, "finite"),
        ("grid4x3", {"agent": "qlearning"}, "Did you mean 'q-learning'"),
        ("grid4x3", {"agent_options": {"epsilom": 1}}, "Did you mean 'epsilon'"),
        ("grid4x3", {"agent_options": {"epsilon": 2}}, "from 0 to 1"),
        ("grid4x3", {"backend": "rey"}, "Did you mean 'ray'"),
        ("grid4x3", {"mode": "onlin"}, "Did you mean 'online'"),
        ("grid4x3", {"lanes": 10**9}, "from 1 to 65,536"),
        ("grid4x3", {"seed": -1}, "at least 0"),
        ("garnet", {"average": True}, r"cannot pursue this objective \(long-run average\)"),
        (f"{SUPPORT}/sims.py:Coridor", {}, "Did you mean 'Corridor'"),
        ("missing.py:Sim", {}, "Cannot read .*missing.py"),
        ("grpc://127.0.0.1", {}, "HOST:PORT"),
    ],
)
def test_bad_input_gets_a_suggestion_or_its_cause(env, keywords, message):
    with pytest.raises(bellmesh.InputError, match=message):
        bellmesh.train(env, **{"agent": "q-learning"} | keywords)


def test_list_names_everything_with_its_options():
    listed = cli_json("list")
    assert listed["environments"]["grid4x3"]["options"]["step_reward"] == -0.04
    assert "epsilon" in listed["agents"]["q-learning"]["options"]


@pytest.mark.parametrize(
    ("work", "absent"),
    [
        ("import bellmesh.cli", "ray grpc numba numpy pydantic"),
        ("bellmesh.train('grid4x3', 'adp', steps=9)", "ray grpc"),
    ],
)
def test_heavy_libraries_are_loaded_only_when_needed(work, absent):
    code = f"import sys, bellmesh; {work}; print([name for name in {absent.split()} if name in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
