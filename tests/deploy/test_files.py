"""What can be checked of the launchers with no cluster."""

import base64
import json
import os
import shutil
import subprocess
import sys

import jsonschema
import pytest
import yaml
from helpers import DATA, ROOT, write

DEPLOY = ROOT / "deploy"
PATH = {"PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"}


def run(*command, cwd, **env):
    return subprocess.run(list(map(str, command)), cwd=cwd, env=os.environ | PATH | env, capture_output=True, text=True)


def kubernetes(folder, *more, **env):
    return run(
        sys.executable, DEPLOY / "kubernetes.py", "job.toml", "--image", "i", "--volume", "v", *more, cwd=folder, **env
    )


@pytest.mark.skipif(not shutil.which("shellcheck"), reason="needs ShellCheck")
def test_the_scripts_pass_shellcheck():
    done = run("shellcheck", *DEPLOY.glob("*.sh"), cwd=ROOT)
    assert done.returncode == 0, done.stdout


def test_the_local_launcher_returns_the_results_and_the_status(tmp_path):
    done = run(DEPLOY / "local.sh", DEPLOY / "job.toml", "--steps", "1e7", "--json", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == json.loads((tmp_path / "runs/taxi/result.json").read_text())
    assert json.loads(done.stdout)["policy_value"] == pytest.approx(6.3275, abs=0.05)
    assert run(DEPLOY / "local.sh", DEPLOY / "job.toml", "--seed", "1", cwd=tmp_path).returncode == 2


@pytest.mark.parametrize("line", ["-oProxyCommand=x", "host; touch x", "host two", "host 0", ""])
def test_a_list_of_hosts_holds_only_hosts(tmp_path, line):
    done = run(
        DEPLOY / "ssh.sh", write(tmp_path / "hosts", line), DEPLOY / "job.toml", cwd=tmp_path, BELLMESH_SSH="false"
    )
    assert done.returncode == 2
    assert "is not a host" in done.stderr or "lists no hosts" in done.stderr


def closed(schema):
    """The schema with unknown keys refused."""
    if not isinstance(schema, dict):
        return schema
    inner = {key: closed(value) for key, value in schema.items() if key in ("items", "additionalProperties")}
    if "properties" in schema:
        inner |= {"properties": {key: closed(value) for key, value in schema["properties"].items()}}
        inner.setdefault("additionalProperties", False)
    return schema | inner


@pytest.fixture
def job(tmp_path):
    write(tmp_path / "job.toml", 'env = "sim.py:make"\nagent = "adp"\nout = "runs/a b; c"')
    write(tmp_path / "sim.py", "from helper import make")
    write(tmp_path / "helper.py", "def make(): pass")
    return tmp_path


def test_the_rayjob_carries_the_users_files_and_fits_kuberays_schema(job):
    files, rayjob = json.loads(kubernetes(job, "--print").stdout)["items"]
    cluster = rayjob["spec"]["rayClusterSpec"]
    items = cluster["headGroupSpec"]["template"]["spec"]["volumes"][0]["configMap"]["items"]
    sent = {item["path"]: base64.b64decode(files["binaryData"][item["key"]]) for item in items}
    assert sent["helper.py"] == b"def make(): pass"
    assert cluster["authOptions"] == {"mode": "token"}
    assert ";" not in rayjob["spec"]["entrypoint"]
    if not (path := DATA / "kuberay/ray.io_rayjobs.yaml").exists():
        pytest.skip("needs KubeRay's schema")
    versions = yaml.load(path.read_text(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))["spec"]["versions"]
    validator = jsonschema.Draft4Validator(
        closed(next(v for v in versions if v["name"] == "v1")["schema"]["openAPIV3Schema"])
    )
    validator.validate(rayjob)
    cluster["headGroupSpec"]["template"]["spec"]["containers"][0]["imagee"] = "i"
    assert not validator.is_valid(rayjob)


@pytest.mark.parametrize(
    ("status", "code"),
    [
        ({"jobDeploymentStatus": "Complete", "jobStatus": "SUCCEEDED", "rayClusterName": "c"}, 0),
        ({"jobDeploymentStatus": "Failed", "jobStatus": "FAILED", "message": "failed with exit code 2, last"}, 2),
    ],
)
def test_the_kubernetes_launcher_returns_the_status_and_deletes_only_its_own(job, status, code):
    script = f'#!/bin/sh\necho "$@" >> calls\n[ "$2" != rayjob ] || echo \'{json.dumps({"status": status})}\'\n'
    write(job / "kubectl", script + '[ "$1" != create ] || cat > created\n').chmod(0o755)
    assert kubernetes(job, PATH=f"{job}:{os.environ['PATH']}").returncode == code
    name = json.loads((job / "created").read_text())["items"][1]["metadata"]["name"]
    calls = (job / "calls").read_text().splitlines()
    assert calls[-1] == f"delete rayjob/{name} configmap/{name} --ignore-not-found"
    assert any(call.startswith("cp ") for call in calls) == (code == 0)
