import json
import shutil
import subprocess
import threading
import time

import pytest

import bellmesh
from tests.support.helpers import ROOT, served

NODE = ROOT / "examples/node"
needs_node = pytest.mark.skipif(
    not (shutil.which("node") and (NODE / "node_modules").exists()), reason="Run `npm install` in examples/node."
)


@needs_node
def test_we_learn_from_an_environment_written_in_node():
    with served(["node", NODE / "environment.js"]) as (_, address):
        assert bellmesh.check(f"grpc://{address}", steps=50).passed
        run = bellmesh.train(f"grpc://{address}", "adp", steps=600, lanes=3, discount=1)
    assert run.values[:4] == pytest.approx([-4, -3, -2, -1], abs=1e-5)


@needs_node
def test_a_node_client_falls_back_on_its_own_rule_and_reports_what_it_did(tmp_path):
    def run(episodes, deadline, **more):
        folder = tmp_path / str(deadline)
        with bellmesh.serve_agent(
            "adp", state="cell=0:4", actions="left,right", discount=0.9, out=folder, **more
        ) as server:
            seen = json.loads(
                subprocess.check_output(["node", NODE / "client.js", server.address, str(episodes), str(deadline)])
            )
        assert bellmesh.export_log(folder, out=folder / "log.csv") == seen["steps"]
        return seen["fallbacks"], json.loads((folder / "result.json").read_text())["values"]["0"]

    assert run(30, 30_000) == (0, pytest.approx(-3.439))
    assert run(2, 20, baseline=lambda cell: time.sleep(0.1) or "left") == (8, pytest.approx(-3.439))


def test_a_simpy_model_is_trained_on_and_beats_its_hand_written_rule():
    clinic, threads = ROOT / "examples/clinic.py", threading.active_count()
    run = bellmesh.train(f"{clinic}:run", "adp", steps=30_000, discount=0.95)
    found = bellmesh.evaluate(f"{clinic}:run", run, against=f"{clinic}:today", discount=1, episodes=20)
    assert found.difference.low > 0
    assert bellmesh.check(f"{clinic}:run", env_options={"patients": 20}, steps=100).passed
    assert threading.active_count() <= threads + 1


def test_a_loop_may_name_its_states_return_its_last_reward_and_raise():
    def run(decide, seed, fail: bool = False):
        action = decide("door")
        if fail:
            raise RuntimeError("jammed")
        return 5.0 if action == "open" else 1.0

    spaces = {"state": "hall,door", "actions": "knock,open"}
    found = bellmesh.train(run, "adp", steps=50, env_options=spaces).to_json()
    assert (found["policy"], found["values"]["door"]) == ({"hall": None, "door": "open"}, pytest.approx(5))
    with pytest.raises(bellmesh.EnvironmentFault, match=r"At step 1, .*jammed"):
        bellmesh.train(run, "adp", env_options=spaces | {"fail": True})
    with pytest.raises(bellmesh.InputError, match="define `observation_space`"):
        bellmesh.make(run)
