"""The Kubernetes launcher: its manifests, its entrypoint on a real Ray, and its conduct when kubectl fails."""

import base64
import json
import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import jsonschema
import numpy as np
import pytest
import yaml

from tests.support import chaos
from tests.support.helpers import DATA, ROOT, write
from tests.support.namespaces import run_isolated

LAUNCH = [sys.executable, str(ROOT / "deploy/kubernetes.py"), "job.toml", "--image", "i", "--volume", "v"]
OUT = "runs/a b; c's"
SUCCEEDED = {"jobDeploymentStatus": "Complete", "jobStatus": "SUCCEEDED", "rayClusterName": "c"}


def put(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        write(folder / name, text)


def launch(folder, *more):
    return subprocess.run([*LAUNCH, *more], cwd=folder, env=variables(folder), capture_output=True, text=True)


def variables(folder):
    """The only kubectl on the PATH is the test's own."""
    return os.environ | {"PATH": str(folder / "bin"), "HOME": str(folder)}


def sent(folder, *more):
    """The files that a worker gets, other than the job file."""
    done = launch(folder, "--print", *more)
    assert done.returncode == 0, done.stderr
    files, rayjob = json.loads(done.stdout)["items"]
    pod = rayjob["spec"]["rayClusterSpec"]["workerGroupSpecs"][0]["template"]["spec"]
    items = pod["volumes"][0]["configMap"]["items"][1:]
    return {item["path"]: base64.b64decode(files["binaryData"][item["key"]]).decode("latin") for item in items}


@pytest.fixture
def job(tmp_path):
    write(tmp_path / "job.toml", f'env = "chain"\nagent = "adp"\nout = "{OUT}"')
    return tmp_path


def test_the_job_runs_when_kuberay_gives_its_entrypoint_to_ray(tmp_path):
    pytest.importorskip("aiohttp", reason="needs ray[default]")
    arms = """
        import gymnasium
        from helper import read

        class Arms(gymnasium.Env):
            observation_space, action_space = gymnasium.spaces.Discrete(1), gymnasium.spaces.Discrete(2)

            def __init__(self, payments: str):
                self.payments = read(payments)

            def reset(self, seed=None, options=None):
                return 0, {}

            def step(self, action):
                return 0, self.payments[action], True, False, {}
        """
    settings = f'env = "arms.py:Arms"\nagent = "adp"\nsteps = 200\nout = "{OUT}"\nenv_options.payments = "data/pay.txt"'
    helper = "def read(path):\n    return [float(word) for word in open(path).read().split()]"
    kubectl = f'#!/bin/sh\nexec {shlex.join([sys.executable, str(Path(__file__).with_name("kuberay.py"))])} "$@"'
    files = {"job.toml": settings, "arms.py": arms, "helper.py": helper, "data/pay.txt": "3 7", "bin/kubectl": kubectl}
    put(tmp_path, files)
    (tmp_path / "bin/kubectl").chmod(0o755)
    done = run_isolated([*LAUNCH, "--cpus", "1"], tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    result = json.loads((tmp_path / OUT / "result.json").read_text())
    assert (result["steps"], result["policy"], result["values"]) == (200, {"0": "1"}, {"0": pytest.approx(7)})


def closed(schema):
    """The schema with unknown keys refused."""
    if not isinstance(schema, dict):
        return schema
    inner = {key: closed(value) for key, value in schema.items() if key in ("items", "additionalProperties")}
    if "properties" in schema:
        inner |= {"properties": {key: closed(value) for key, value in schema["properties"].items()}}
        inner.setdefault("additionalProperties", False)
    return schema | inner


def test_the_rayjob_is_one_plain_command_and_fits_kuberays_schema(job):
    rayjob = json.loads(launch(job, "--print").stdout)["items"][1]
    cluster = rayjob["spec"]["rayClusterSpec"]
    assert cluster["authOptions"] == {"mode": "token"}
    assert re.fullmatch(r"[\w./ -]+", rayjob["spec"]["entrypoint"])
    assert re.fullmatch(r"[a-z][a-z0-9-]{,46}", rayjob["metadata"]["name"])
    if not (path := DATA / "kuberay/ray.io_rayjobs.yaml").exists():
        pytest.skip("needs KubeRay's schema")
    versions = yaml.load(path.read_text(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))["spec"]["versions"]
    validator = jsonschema.Draft4Validator(
        closed(next(v for v in versions if v["name"] == "v1")["schema"]["openAPIV3Schema"])
    )
    validator.validate(rayjob)
    cluster["headGroupSpec"]["template"]["spec"]["containers"][0]["imagee"] = "i"
    assert not validator.is_valid(rayjob)


def test_every_file_that_a_job_names_goes_with_it(tmp_path):
    code = {
        "own/sim.py": "print('loading')\nfrom parts.helper import make",
        "own/parts/__init__.py": "",
        "own/parts/helper.py": "def make(): pass",
        "mine.py": "class Mine: pass",
        "coarse.py": "def f(): pass",
        "fine.py": "def f(): pass",
    }
    data = [
        "later.csv",
        "demand",
        "maps/a/b.txt",
        "prior.npz",
        "old/policy.csv",
        "old/run.json",
        "shown.csv",
        "more.py",
    ]
    travelling = code | {name: f"This is {name}." for name in data}
    settings = """
        env = "own/sim.py:make"
        agent = ["adp", "mine.py:Mine"]
        policy = "old"
        demonstrations = "./shown.csv"
        [env_options]
        switch_to = "later.csv"
        then.data = "demand"
        maps = "maps"
        large = "/opt/large.bin"
        words = ["4x4", "1/2", "0.5", "gym:ALE/Pong-v5", "https://example.invalid/a.csv", ""]
        [agent_options]
        psrl.prior = "prior.npz"
        features = ["tiles", "coarse.py:f", "fine.py:f"]
        """
    put(tmp_path, travelling | {"job.toml": settings, "old/checkpoint.npz": "x" * 10**6, "adp": "", "other.csv": ""})
    assert sent(tmp_path, "--file", "more.py", "--in-image", "/opt/large.bin") == travelling


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ('env = "missing.csv"', "no such file"),
        ('agent = ["adp", "missing.py:Mine"]', "no such file"),
        ('policy = "runs/missing"', "no such file"),
        ('demonstrations = "missing"', "no such file"),
        ('agent_options.prior = ["here.csv", "missing.npz"]', "no such file"),
        ('env_options.data = "empty/missing"', "no such file"),
        ('env = "~/here.csv"', "within the current folder"),
        ('policy = "{folder}/here.csv"', "within the current folder"),
        ('env_options.switch_to = "empty/../here.csv"', "within the current folder"),
        ('env_options.data = "/nowhere/data"', "within the current folder"),
        ('policy = "empty"', "neither policy.csv nor policy.npz"),
        ('env_options.data = "empty"', "is empty"),
        ('env_options.data = "large.bin"', "past the limit"),
        ('env_options.data = "bellmesh-job.toml"', "no other file"),
        ('policy = "tuned"', "names a file of Python code"),
        ('agent_options.start = "tuned"', "names a file of Python code"),
        ('address = "10.0.0.1:6379"', "has an address"),
        ('command = "solve"', "Unknown command"),
    ],
)
def test_a_job_that_cannot_travel_whole_is_refused_and_no_folders_code_is_run(tmp_path, line, reason):
    rule = f"open({str(tmp_path / 'ran')!r}, 'w')\ndef rule(state): pass"
    files = {"here.csv": "a", "large.bin": "x" * 700_001, "bellmesh-job.toml": "b", "tuned/run.json": "", "r.py": rule}
    put(tmp_path, files | {"job.toml": line.format(folder=tmp_path)})
    (tmp_path / "empty").mkdir()
    recipe = json.dumps({"kind": "rule", "code": [f"{tmp_path}/r.py:rule", "0" * 16]}).encode()
    np.savez(tmp_path / "tuned/policy.npz", format=1, recipe=np.frombuffer(recipe, np.uint8))
    done = launch(tmp_path, "--print")
    assert (done.returncode, done.stdout, (tmp_path / "ran").exists()) == (2, "", False)
    assert reason in done.stderr


@pytest.mark.parametrize(("recipe", "more"), [({"names": {}}, []), ({}, ["result.json", "values.csv"])])
def test_a_policy_of_arrays_goes_with_whatever_says_its_names(tmp_path, recipe, more):
    put(tmp_path, {f"old/{name}": "" for name in ("run.json", "result.json", "values.csv", "final.npz")})
    np.savez(tmp_path / "old/policy.npz", format=1, recipe=np.frombuffer(json.dumps(recipe).encode(), np.uint8))
    write(tmp_path / "job.toml", 'policy = "old"')
    assert sent(tmp_path).keys() == {f"old/{name}" for name in ("run.json", "policy.npz", *more)}


def kubectl(folder, results=None, **answers):
    """A kubectl that gives each verb's answers in turn, and then the last for ever. A number is an exit status."""
    usual = {"create": [""], "rayjob": [SUCCEEDED], "pods": ["head"], "logs": ["the log"], "cp": [""], "delete": [""]}
    script = f"""#!{sys.executable} -IS
import json, pathlib, shutil, sys
verb = sys.argv[2] if sys.argv[1] == "get" else sys.argv[1]
with open("calls", "a+") as calls:
    calls.seek(0)
    turn = sum(line.split()[0] == verb for line in calls)
    print(verb, *sys.argv[2:], file=calls)
answers = {usual | answers!r}[verb]
answer = answers[min(turn, len(answers) - 1)]
if isinstance(answer, int):
    sys.exit("Unable to connect to the server")
if verb == "create":
    pathlib.Path("created").write_text(json.load(sys.stdin)["items"][1]["metadata"]["name"])
if verb == "cp":
    shutil.copytree("volume", sys.argv[3], dirs_exist_ok=True)
print(json.dumps(dict(status=answer)) if isinstance(answer, dict) else answer, end="")
"""
    (folder / "volume").mkdir(exist_ok=True)
    for path in (folder / "volume").glob("*.json"):
        path.unlink()
    put(folder / "volume", {"result.json": '{"steps": 1}'} if results is None else results)
    put(folder, {"bin/kubectl": script, "calls": ""})
    (folder / "bin/kubectl").chmod(0o755)


def verbs(folder):
    return [line.split()[0] for line in (folder / "calls").read_text().splitlines()]


@pytest.mark.parametrize(
    ("status", "code"),
    [
        (SUCCEEDED, 0),
        ({"jobDeploymentStatus": "Failed", "jobStatus": "FAILED", "message": "failed with exit code 2, last"}, 2),
        ({"jobDeploymentStatus": "ValidationFailed"}, 1),
    ],
)
def test_the_launcher_returns_the_status_and_deletes_only_its_own(job, status, code):
    kubectl(job, rayjob=[status])
    assert launch(job).returncode == code
    name, last = (job / "created").read_text(), (job / "calls").read_text().splitlines()[-1]
    assert last == f"delete rayjob/{name} configmap/{name} --ignore-not-found"
    assert (job / OUT / "result.json").exists() == (code == 0)


def test_a_kubectl_that_fails_for_a_while_loses_nothing(job):
    rayjob = [1, 1, "<html>Bad gateway", "", "[]", SUCCEEDED]
    kubectl(job, rayjob=rayjob, logs=[1, "the log"], pods=[1, "", "head"], cp=[1, ""], delete=[1])
    done = launch(job)
    assert (done.returncode, done.stdout, (job / OUT / "result.json").read_text()) == (0, "the log", '{"steps": 1}')
    assert verbs(job).index("delete") == len(verbs(job)) - 1
    assert "may still be on the cluster" in done.stderr


def test_results_are_copied_even_if_the_log_cannot_be_had(job):
    kubectl(job, logs=[1])
    done = launch(job, "--patience", "0")
    assert (done.returncode, (job / OUT / "result.json").exists()) == (0, True)
    assert "log is not shown" in done.stderr


@pytest.mark.parametrize("verb", ["rayjob", "pods", "cp"])
def test_a_job_that_is_out_of_reach_is_left_alone_and_can_be_followed_again(job, verb):
    kubectl(job, **{verb: [1]})
    done, name = launch(job, "--patience", "0"), (job / "created").read_text()
    assert (done.returncode, "delete" in verbs(job), f"--attach {name}" in done.stderr) == (1, False, True)
    kubectl(job)
    assert launch(job, "--attach", "someone-elses").returncode == 2
    assert launch(job, "--attach", name).returncode == 0
    assert ("create" in verbs(job), (job / OUT / "result.json").exists()) == (False, True)


@pytest.mark.parametrize("results", [{}, {"run.json": "{}"}, {"result.json": '{"ste'}])
def test_success_needs_this_jobs_result_and_an_earlier_copy_is_not_it(job, results):
    kubectl(job)
    assert launch(job).returncode == 0
    kubectl(job, results)
    done = launch(job)
    assert (done.returncode, "delete" in verbs(job), "no result.json" in done.stderr) == (1, False, True)
    assert (job / OUT / "result.json").read_text() == '{"steps": 1}'


def test_a_shards_result_is_in_its_own_folder_and_out_may_be_in_the_home_folder(tmp_path):
    write(tmp_path / "job.toml", 'command = "compare"\nenv = "chain"\nshard = "1/3"\nout = "~/joined"')
    kubectl(tmp_path, {"shard-0-of-3/result.json": "{}"})
    assert launch(tmp_path).returncode == 1
    kubectl(tmp_path, {"shard-1-of-3/result.json": "{}"})
    assert launch(tmp_path).returncode == 0
    assert (tmp_path / "joined/shard-1-of-3/result.json").exists()


def test_an_interrupted_launcher_deletes_its_job(job):
    kubectl(job, rayjob=[{"jobDeploymentStatus": "Running"}])
    with subprocess.Popen(LAUNCH, cwd=job, env=variables(job)) as launcher:
        chaos.wait_until(lambda: "rayjob" in verbs(job))
        launcher.send_signal(signal.SIGTERM)
    assert (launcher.returncode, verbs(job)[-1]) == (130, "delete")
