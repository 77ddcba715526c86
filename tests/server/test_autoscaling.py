"""Ray's own autoscalers, with the provider that Ray ships for tests, which starts each node on this machine."""

import json
import sys

import pytest

from tests.support.helpers import thorough, write
from tests.support.namespaces import run_isolated

PROVIDER = "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider"
HEAD_ID = "f" * 51 + "0" * 5  # The id that the provider expects.
DRIVER = """
import json, subprocess, sys, time
import ray
from ray.autoscaler import sdk
from bellmesh.server.cluster.backends import open_backend

subprocess.run(["ray", "start", "--head", "--include-dashboard=false", *sys.argv[2:]], check=True, stdout=sys.stderr)
asked, request = [], sdk.request_resources
sdk.request_resources = lambda num_cpus: asked.append(num_cpus) or request(num_cpus)
ray.init("127.0.0.1:6379", log_to_driver=False)
while b"" == (ray.experimental.internal_kv._internal_kv_get("__autoscaling_status") or b"") and sys.argv[1] == "v1":
    time.sleep(0.1)
with open_backend("ray", None, 3):
    print(json.dumps({"cpus": ray.cluster_resources()["CPU"], "asked": asked}), file=open("during", "w"))
print(json.dumps(asked), file=open("after", "w"))
"""


def drive(folder, version, *options, **variables):
    variables |= {"RAY_enable_autoscaler_v2": str(int(version == "v2")), "AUTOSCALER_UPDATE_INTERVAL_S": "1"}
    done = run_isolated([sys.executable, "-c", DRIVER, version, *options], folder, **variables)
    assert done.returncode == 0, done.stderr
    return *(json.loads((folder / name).read_text()) for name in ("during", "after")), done.stderr


@pytest.mark.parametrize(
    ("version", "own", "most", "cpus"),
    [("v1", 1, 4, 3), ("v2", 0, 1, 1), thorough("v1", 0, 4, 3), thorough("v2", 1, 4, 3)],
)
def test_a_cluster_is_asked_to_grow_as_far_as_it_can_and_the_request_is_withdrawn(tmp_path, version, own, most, cpus):
    small = {"object_store_memory": 80_000_000}
    kinds = {"ray.head.default": ({"CPU": own}, 0), "worker": ({"CPU": 1} | small, most)}
    provider = {"type": "external", "module": PROVIDER, "use_node_id_as_ip": True, "disable_node_updaters": True}
    provider |= {"disable_launch_config_check": True, "launch_multiple": version == "v2", "head_node_id": HEAD_ID}
    config = {"cluster_name": "test", "max_workers": most, "provider": provider, "head_node_type": "ray.head.default"}
    config["available_node_types"] = {
        name: {"resources": resources, "node_config": {}, "min_workers": 0, "max_workers": limit}
        for name, (resources, limit) in kinds.items()
    }
    config |= {"auth": {}, "file_mounts": {}, "cluster_synced_files": [], "idle_timeout_minutes": 5}
    config |= {f"{name}_commands": [] for name in ("initialization", "setup", "head_setup", "worker_setup")}
    config |= {f"{name}_start_ray_commands": [] for name in ("head", "worker")}
    options = f"--num-cpus={own}", f"--autoscaling-config={write(tmp_path / 'config.json', json.dumps(config))}"
    head = {"RAY_CLOUD_INSTANCE_ID": HEAD_ID, "RAY_NODE_TYPE_NAME": "ray.head.default"} if version == "v2" else {}
    during, after, said = drive(tmp_path, version, *options, RAY_FAKE_CLUSTER="1", **head)
    assert (during["cpus"], during["asked"][0]) == (cpus, 3)
    assert 0 not in during["asked"]
    assert after == [*during["asked"], 0]
    assert ("grew no further" in said) == (cpus < 3)


@pytest.mark.parametrize("version", ["v1", thorough("v2")])
def test_a_cluster_that_was_started_by_hand_is_not_asked_or_waited_for(tmp_path, version):
    during, after, _ = drive(tmp_path, version, "--num-cpus=1")
    assert (during["cpus"], after) == (1, [])
