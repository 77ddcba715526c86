import contextlib
import random
import resource
import signal
import subprocess
import threading

import numpy as np
import psutil
import pytest

import bellmesh
from bellmesh.server.cluster.ray_cluster import private_ray
from bellmesh.server.runs.folder import latest_checkpoint
from tests.support import chaos
from tests.support.helpers import BELLMESH, SUPPORT, assert_same_tables, cli


def arguments(out, steps, *more):
    fixed = "train garnet --agent q-learning --workers 2 --lanes 64 --seed 3 --round-steps 6400"
    return [*fixed.split(), "--out", str(out), "--steps", str(steps), *more]


def assert_ends_as_if_unbroken(out):
    steps = int(latest_checkpoint(out)[0]["curve.steps"][-1]) + 50_001
    settings = {"steps": steps, "workers": 2, "lanes": 64, "seed": 3, "round_steps": 6400}
    assert_same_tables(*(bellmesh.train("garnet", "q-learning", out=folder, **settings) for folder in (out, None)))


def test_killing_workers_servers_and_the_driver_changes_nothing(tmp_path):
    command = [*BELLMESH, *arguments(tmp_path / "out", 10**12, "--backend", "ray", "--env-servers", "1")]
    with (tmp_path / "log").open("w") as log:
        chaos.torment(command, tmp_path / "out", random.Random(1), kills=4, driver_every=4, log=log)
    said = (tmp_path / "log").read_text()
    assert said.count("Another takes its place") >= 3
    assert "Traceback" not in said
    assert_ends_as_if_unbroken(tmp_path / "out")


def test_sigterm_saves_and_a_full_disk_loses_nothing(tmp_path):
    command = [*BELLMESH, *arguments(tmp_path, 10**12)]
    with subprocess.Popen(command) as driver:
        before = chaos.wait_until(lambda: chaos.stamp(tmp_path))
        threading.Event().wait(0.2)
        driver.send_signal(signal.SIGTERM)
    assert driver.returncode == 130
    assert chaos.stamp(tmp_path) != before
    saved = (tmp_path / "checkpoint.npz").read_bytes()
    full = subprocess.run(
        command,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096,) * 2),
    )
    assert full.returncode == 1
    assert "Cannot write" in full.stderr
    assert (tmp_path / "checkpoint.npz").read_bytes() == saved
    assert_ends_as_if_unbroken(tmp_path)


def test_on_ray_a_frozen_actor_is_replaced(caplog):
    frozen = []

    def freeze_all(share):
        if share > 0.3 and not frozen:
            frozen.extend(chaos.actors(psutil.Process()))
            for actor in frozen:
                actor.suspend()

    with private_ray(1):
        more = {"steps": 100_000, "lanes": 64}
        try:
            run = bellmesh.train(
                "garnet", "q-learning", backend="ray", env_servers=1, timeout=3, on_progress=freeze_all, **more
            )
        finally:
            for actor in frozen:
                with contextlib.suppress(psutil.Error):
                    actor.kill()
        assert len(frozen) == 2
        assert "gave no sign of life for 3 s" in caplog.text
        assert_same_tables(run, bellmesh.train("garnet", "q-learning", **more))


@pytest.mark.thorough
def test_on_ray_a_tree_of_merges_and_a_comparison_are_exact_and_cpus_are_shared():
    with private_ray(1):
        more = {"steps": 20_000, "workers": 9}
        assert_same_tables(*(bellmesh.train("garnet", "adp", backend=name, **more) for name in ("ray", "local")))
        more = {"agent": ["q-learning", "adp"], "seeds": 7, "steps": 500}
        np.testing.assert_array_equal(
            bellmesh.compare("riverswim", backend="ray", workers=2, **more).scores.table,
            bellmesh.compare("riverswim", **more).scores.table,
        )


def test_an_environment_that_hangs_is_noticed():
    done = cli("train", f"{SUPPORT}/sims.py:Faulty", "-e", "fault=hang", "--agent", "q-learning", "--timeout", "0.5")
    assert done.returncode == 1
    assert "Worker 0 took no step for 1 s" in done.stderr


@pytest.mark.parametrize("agent", ["q-learning", "adp", "sarsa"])
def test_pooling_changes_in_a_tree_equals_merging_them_one_by_one(agent, monkeypatch):
    def train():
        return bellmesh.train("garnet", agent, steps=20 * 256, workers=20, agent_options={"memory": 4})

    pooled = train()
    for module in ("worker_group", "worker"):
        monkeypatch.setattr(f"bellmesh.server.runs.{module}.MOST_DIRECT", 20)
    np.testing.assert_allclose(pooled.q_values, train().q_values, rtol=1e-5, atol=1e-9)
