"""The SSH and Slurm launchers, for real, on hosts made of network namespaces with no route out.

BELLMESH_CLUSTER_TESTS=1 turns these on. They need root, and Debian's iproute2, openssh-server, slurm-wlm and munge.
"""

import contextlib
import json
import os
import secrets
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

import bellmesh
from bellmesh.server.cluster.ray_cluster import end
from bellmesh.server.runs.folder import latest_checkpoint
from tests.support import chaos
from tests.support.helpers import ROOT, assert_same_tables, write

pytestmark = pytest.mark.skipif(not os.environ.get("BELLMESH_CLUSTER_TESTS"), reason="set BELLMESH_CLUSTER_TESTS=1")
COMMAND = str(Path(sys.executable).with_name("bellmesh"))


class Network:
    """Host 0 has a bridge, and host i the address 10.77.0.(i + 1) on it."""

    def __init__(self, hosts, folder):
        self.names, self.folder = [f"bellmesh-{secrets.token_hex(3)}-{i}" for i in range(hosts)], folder
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
        self.env["BELLMESH"] = COMMAND

    def build(self):
        for i, name in enumerate(self.names):
            subprocess.run(["ip", "netns", "add", name], check=True)
            if i:
                self.ip(0, f"link add to{i} type veth peer name wire netns {name}", f"link set to{i} master wire up")
            else:
                self.ip(0, "link add wire type bridge")
            self.ip(i, "link set lo up", f"addr add 10.77.0.{i + 1}/24 dev wire", "link set wire up")

    def ip(self, host, *commands):
        for command in commands:
            subprocess.run(["ip", "-n", self.names[host], *command.split()], check=True)

    def start(self, host, *command, **more):
        whole = ["ip", "netns", "exec", self.names[host], *map(str, command)]
        return subprocess.Popen(whole, cwd=self.folder, env=self.env, text=True, **more)

    def processes(self, host):
        listed = subprocess.run(["ip", "netns", "pids", self.names[host]], capture_output=True, text=True).stdout
        found = set()
        for pid in listed.split():
            with contextlib.suppress(psutil.Error):
                found.add(psutil.Process(int(pid)))
        return found

    def running(self, host, prefix):
        found = []
        for process in self.processes(host):
            with contextlib.suppress(psutil.Error):
                found += [process] * any(prefix in word for word in process.cmdline())
        return found

    def close(self):
        for host, name in enumerate(self.names):
            end(self.processes(host))
            subprocess.run(["ip", "netns", "delete", name])


@contextlib.contextmanager
def network(hosts):
    with (
        tempfile.TemporaryDirectory(prefix="bellmesh-") as folder,
        contextlib.closing(Network(hosts, Path(folder))) as made,
    ):
        made.build()
        yield made


def test_ssh_runs_two_jobs_side_by_side_and_survives_a_host_being_cut_off():
    with network(4) as net:
        folder = net.folder
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / "key"], check=True)
        Path("/run/sshd").mkdir(exist_ok=True)
        settings = f"HostKey {folder}/key\nAuthorizedKeysFile {folder}/key.pub\nStrictModes no\nPidFile none\n"
        write(folder / "sshd", settings + "PasswordAuthentication no\nUsePAM yes\n")
        for host in (1, 2, 3):
            net.start(host, "/usr/sbin/sshd", "-D", "-f", folder / "sshd")
        write(folder / "known", f"10.77.0.* {(folder / 'key.pub').read_text()}")
        net.env["BELLMESH_SSH"] = (
            f"ssh -F none -i {folder}/key -o UserKnownHostsFile={folder}/known -o ConnectionAttempts=5"
        )
        write(folder / "three", "\ufeff# the lab\r\n10.77.0.2 1\r\nroot@10.77.0.3 1  # slow\r\n\r\n10.77.0.4 1")
        write(folder / "one", "10.77.0.2\n")
        bellmesh.make("garnet", seed=5).save(model := folder / "model.npz")
        write(
            folder / "long.toml", 'env = "model.npz"\nagent = "q-learning"\nworkers = 3\nlanes = 64\nround_steps = 6400'
        )
        write(folder / "short.toml", 'command = "compare"\nenv = "chain"\nagent = ["adp"]\nseeds = 20\nsteps = 100')

        launch = ROOT / "deploy/ssh.sh"
        more = "--out", "long", "--steps", "1e12", "--env-servers", "2"
        long = net.start(0, launch, "three", "long.toml", *more, stderr=subprocess.PIPE)
        chaos.wait_until(lambda: chaos.stamp(folder / "long") or long.poll() is not None, 300)
        assert long.poll() is None, long.stderr.read()
        for host in (1, 2, 3):
            assert {len(actor.cpu_affinity()) for actor in net.running(host, "ray::_Host")} == {1}

        short = net.start(0, launch, "one", "short.toml", "--json", stdout=subprocess.PIPE)
        expected = bellmesh.compare("chain", ["adp"], seeds=20, steps=100).to_json()["agents"]
        assert json.loads(short.communicate(timeout=300)[0])["agents"] == expected

        net.ip(0, "link set to3 down")
        for _ in range(3):
            before = chaos.stamp(folder / "long")
            chaos.wait_until(lambda: chaos.stamp(folder / "long") != before, 300)  # noqa: B023
        long.terminate()
        said = long.communicate(timeout=120)[1]
        assert long.returncode == 130, said
        assert "Another takes its place" in said
        assert "Traceback" not in said
        chaos.wait_until(lambda: not any(net.running(host, "ray") for host in range(4)), 300)

        steps = int(latest_checkpoint(folder / "long")[0]["curve.steps"][-1]) + 1000
        more = {"steps": steps, "workers": 3, "lanes": 64, "round_steps": 6400}
        assert_same_tables(*(bellmesh.train(model, "q-learning", out=out, **more) for out in (folder / "long", None)))


def test_slurm_runs_a_job_and_an_array_and_returns_the_status():
    with network(1) as net:
        folder, host = net.folder, socket.gethostname().split(".")[0]
        folder.chmod(0o755)
        (folder / "munge.key").write_bytes(secrets.token_bytes(128))
        (folder / "munge.key").chmod(0o600)
        files = [f"--{name}={folder}/munge.{name}" for name in ("socket", "pid-file", "log-file", "seed-file")]
        net.start(0, "munged", "--foreground", "--force", f"--key-file={folder}/munge.key", *files)
        chaos.wait_until((folder / "munge.socket").exists)
        settings = f"""
            ClusterName=test
            SlurmctldHost={host}(10.77.0.1)
            AuthInfo=socket={folder}/munge.socket
            SlurmUser=root
            StateSaveLocation={folder}/state
            SlurmdSpoolDir={folder}/spool
            SlurmctldPidFile={folder}/slurmctld.pid
            SlurmdPidFile={folder}/slurmd.pid
            SlurmctldLogFile={folder}/slurmctld.log
            SlurmdLogFile={folder}/slurmd.log
            ProctrackType=proctrack/linuxproc
            TaskPlugin=task/none
            MpiDefault=none
            SelectType=select/cons_tres
            SelectTypeParameters=CR_CPU
            SlurmdParameters=config_overrides
            ReturnToService=2
            NodeName={host} NodeAddr=10.77.0.1 CPUs=2
            PartitionName=all Nodes=ALL Default=YES State=UP
            """
        net.env |= {"SLURM_CONF": str(write(folder / "slurm.conf", settings))}
        write(folder / "cgroup.conf", "CgroupPlugin=cgroup/v1")  # It is never used, but detecting one can fail.
        (folder / "spool").mkdir()
        net.start(0, "slurmctld", "-D")
        net.start(0, "slurmd", "-D")
        chaos.wait_until(lambda: "idle" in net.start(0, "sinfo", stdout=subprocess.PIPE).communicate()[0])

        def submit(slurm, *job):
            command = "sbatch", "--wait", *slurm.split(), ROOT / "deploy/slurm.sh", *job
            return net.start(0, *command).wait(400), [path.read_text() for path in folder.glob("slurm-*.out")]

        status, said = submit("--exclusive", ROOT / "deploy/job.toml", "--steps", "1e7")
        assert status == 0, said
        assert "1 nodes have joined, with 2 CPUs" in said[0]
        expected = bellmesh.train("gym:Taxi-v4", "q-learning", steps=10**7, workers=2).to_json()["values"]
        assert json.loads((folder / "runs/taxi/result.json").read_text())["values"] == expected
        assert submit("--cpus-per-task 2", ROOT / "deploy/job.toml", "--seed", "1")[0] == 2

        write(
            folder / "job.toml", 'command = "compare"\nenv = "chain"\nagent = ["adp"]\nseeds = 9\nsteps = 99\nout = "c"'
        )
        status, said = submit("--array 0-1", "job.toml")
        assert status == 0, said
        assert (
            bellmesh.report(folder / "c").comparison.agents
            == bellmesh.compare("chain", "adp", seeds=9, steps=99).agents
        )
        assert not net.running(0, "ray")
