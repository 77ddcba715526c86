import ipaddress
import json
import os
import subprocess
import sys

import pytest

import bellmesh
from bellmesh.server.cluster.ray_cluster import private_ray
from tests.support.helpers import BELLMESH, ROOT, SUPPORT, assert_same_tables, settings_for, thorough, write


def isolation():
    """A prefix that runs a command in a network namespace with only loopback, where one can be made."""
    for flags in ("--net", "--net --map-root-user"):
        prefix = ["unshare", *flags.split(), "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
        if subprocess.run(["env", *prefix, "true"], capture_output=True).returncode == 0:
            return prefix
    return []


@pytest.mark.parametrize(
    ("how", "arguments", "status"),
    [
        ("wait", "gym:FrozenLake8x8-v1 --steps 20000000 --env-servers 1", 0),
        ("wait", f"{SUPPORT}/sims.py:Faulty -e fault=raise", 1),
        ("interrupt", "grid4x3 --steps 1e13", 130),
    ],
    ids=["success", "error", "ctrl-c"],
)
def test_our_own_ray_stays_on_this_machine_and_leaves_nothing_behind(tmp_path, how, arguments, status):
    train = [
        *BELLMESH,
        "train",
        *arguments.split(),
        *["--agent", "q-learning", "--workers", "2", "--backend", "ray", "--out", "out"],
    ]
    (tmp_path / "home").mkdir()
    cache = os.environ.get("XDG_CACHE_HOME", os.path.expanduser("~/.cache"))
    env = os.environ | {"HOME": str(tmp_path / "home"), "XDG_CACHE_HOME": cache}
    watch = [*isolation(), sys.executable, SUPPORT / "watch_ray.py", how, *train]
    done = subprocess.run(watch, cwd=tmp_path, env=env, capture_output=True, text=True)
    seen = json.loads(done.stdout)
    assert seen["status"] == status, done.stderr
    assert "Traceback" not in done.stderr
    assert seen["processes"] > 3
    assert seen["requests"] == seen["left"] == list((tmp_path / "home").iterdir()) == []
    assert seen["listening"]
    for address in seen["listening"] + seen["contacted"]:
        assert ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback
    if status == 0:
        result = json.loads((tmp_path / "out/result.json").read_text())
        assert result["policy_value"] >= 0.98 * 0.4146


@pytest.mark.parametrize("every", [False, thorough(True)])
def test_tables_are_the_same_on_threads_on_ray_and_on_ray_over_grpc(tmp_path, every):
    for name in ("sims.py", "helper.py"):
        (tmp_path / name).write_text(
            (SUPPORT / "sims.py").read_text() if name == "helper.py" else "from helper import *"
        )
    own = bellmesh.make(f"{tmp_path}/sims.py:Corridor")
    for path in tmp_path.glob("*.py"):
        path.unlink()  # The workers must get these files from the driver.
    settings = {"steps": 40_001, "workers": 2, "lanes": 64, "seed": 7}
    learner = f"{ROOT}/examples/smooth_q.py:SmoothQ"
    cases = [("garnet", "q-learning", {}), (own, learner, {})]
    if every:
        cases = [("garnet", name, {}) for name in ("adp", "td", "ucbvi", "psrl")]
        cases += [("pendulum", "cacla", {}), ("tiger", "sarsa", {"agent_options": {"history": 2}})]
    with private_ray(3):
        for env, agent, more in cases:
            more = settings | settings_for(agent) | more
            local = bellmesh.train(env, agent, **more)
            assert_same_tables(
                local, bellmesh.train(env, agent, backend="ray", env_servers=int(env is not own), **more)
            )
        if not every:
            return
        shown = write(tmp_path / "shown.csv", "state,action\n0,a\n1,a\n4,b")
        chains = [
            bellmesh.infer_reward("chain", shown, draws=50, **more) for more in ({}, {"backend": "ray", "workers": 2})
        ]
        assert (chains[0].samples == chains[1].samples).all()
