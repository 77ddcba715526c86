"""What can be checked of the launchers with no cluster."""

import itertools
import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.support.helpers import ROOT, write

DEPLOY = ROOT / "deploy"
PATH = {"PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"}


def run(*command, cwd, **env):
    return subprocess.run(list(map(str, command)), cwd=cwd, env=os.environ | PATH | env, capture_output=True, text=True)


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


def stand_ins(folder, **scripts):
    """Put commands on the PATH. That for `bellmesh` prints its arguments, a line for each."""
    for name, script in ({"bellmesh": 'printf "%s\\n" "$@"'} | scripts).items():
        write(folder / name, f"#!/bin/sh\n{script}\n").chmod(0o755)
    return {"PATH": f"{folder}:{os.environ['PATH']}"}


def values_of(option, done):
    assert done.returncode == 0, done.stderr
    return [value for name, value in itertools.pairwise(done.stdout.splitlines()) if name == option]


def test_ssh_takes_ipv6_hosts_and_the_address_that_they_see(tmp_path):
    path = stand_ins(tmp_path, ssh="echo Welcome; echo fd00::1 50000 fd00::2 22")
    done = run(DEPLOY / "ssh.sh", write(tmp_path / "hosts", "me@fd00::2 4\n::1"), "job.toml", cwd=tmp_path, **path)
    assert values_of("--host", done) == ["fd00::1"]
    assert len(values_of("--node", done)) == 2


def slurm(folder, node="echo 'NodeName=n1 Arch=x86_64'; echo '   NodeAddr=10.1.2.3 NodeHostName=n1'", **variables):
    scontrol = f'if [ "$2" = hostnames ]; then printf "n1\\nn2\\nn3\\n"; else {node}; fi'
    variables |= stand_ins(folder, scontrol=scontrol, hostname="echo its-name") | {"SLURM_JOB_NODELIST": "n[1-3]"}
    return run(DEPLOY / "slurm.sh", "job.toml", cwd=folder, **variables)


@pytest.mark.parametrize(
    ("variables", "cpus"),
    [
        ({"SLURM_CPUS_PER_TASK": "4", "SLURM_CPUS_ON_NODE": "72", "SLURM_JOB_CPUS_PER_NODE": "72(x3)"}, [4, 4, 4]),
        ({"SLURM_CPUS_ON_NODE": "72"}, [72, 72, 72]),
        ({"SLURM_CPUS_ON_NODE": "72", "SLURM_JOB_CPUS_PER_NODE": "72(x2),36"}, [72, 72, 36]),
        ({"SLURM_CPUS_ON_NODE": "8", "SLURM_JOB_CPUS_PER_NODE": "8,16(x2)"}, [8, 16, 16]),
    ],
)
def test_each_slurm_node_uses_the_cpus_that_the_job_has_on_it(tmp_path, variables, cpus):
    steps = values_of("--node", slurm(tmp_path, **variables))
    for number, (step, count) in enumerate(zip(steps, cpus, strict=True), 1):
        assert f"--nodelist=n{number} --cpus-per-task={count} " in step
        assert step.endswith(f" node --cpus {count}")


def test_the_head_is_where_slurm_says_and_the_allocation_outlives_a_node(tmp_path):
    assert values_of("--host", slurm(tmp_path)) == ["10.1.2.3"]
    assert values_of("--host", slurm(tmp_path, BELLMESH_HOST="10.9.9.9")) == ["10.9.9.9"]
    unsaid = slurm(tmp_path, node="exit 1")
    assert (values_of("--host", unsaid), "NodeAddr" in unsaid.stderr) == (["its-name"], True)
    # sbatch reads no directive after the first command.
    assert "\n#SBATCH --no-kill\n" in (DEPLOY / "slurm.sh").read_text().partition("set -e")[0]
