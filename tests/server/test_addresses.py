"""Where the head of a cluster listens, on a made-up host with interfaces that lead nowhere."""

import json
import sys

import pytest

from tests.support.helpers import BELLMESH, write
from tests.support.namespaces import run_isolated

HOSTS = "127.0.0.1 localhost\n127.0.1.1 debian\n127.0.1.1 both\n10.1.0.1 both\nfd00::1 six\n10.9.9.9 stranger\n"
SETUP = """hostname debian && mount --bind {folder}/hosts /etc/hosts &&
    ip link add first type veth peer name second && ip link set first up && ip link set second up &&
    ip addr add 10.1.0.1/24 dev first && ip addr add fd00::1/64 dev first nodad && ip addr add 10.2.0.1/24 dev second"""
ASK = """
import json, sys
from bellmesh.core.errors import InputError
from bellmesh.server.cluster import nodes

def head(cpus, host):
    raise SystemExit(host)

def found(host):
    try:
        nodes.cluster([], host or None).__enter__()
    except SystemExit as chosen:
        return chosen.code
    except InputError as error:
        return "refused" if "--host" in str(error) else str(error)

nodes.private_ray = head
print(json.dumps({host: found(host) for host in sys.argv[1:]}))
"""


def on_host(folder, *command, more="true"):
    write(folder / "hosts", HOSTS)
    done = run_isolated(
        command, folder, f"{SETUP.format(folder=folder)} && {more}", "--uts", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="1"
    )
    assert done.returncode == 0, done.stderr
    return done


def test_a_name_or_a_number_of_either_kind_leads_to_an_address_that_others_can_reach(tmp_path):
    expected = {
        "": "10.2.0.1",
        "debian": "10.2.0.1",
        "both": "10.1.0.1",
        "six": "fd00::1",
        "fd00::1": "fd00::1",
        "[fd00::1]": "fd00::1",
        "::ffff:10.1.0.1": "10.1.0.1",
        "127.0.0.1": "127.0.0.1",
        "stranger": "refused",
        "0.0.0.0": "refused",
        "fe80::1%first": "refused",
        "a..b": "refused",
    }
    done = on_host(tmp_path, sys.executable, "-c", ASK, *expected, more="ip route add default dev second")
    assert json.loads(done.stdout) == expected
    assert "debian leads to 127.0.1.1" in done.stderr


@pytest.mark.parametrize(
    ("more", "address"), [("ip addr flush dev second", "10.1.0.1"), ("ip link delete first", "127.0.1.1")]
)
def test_with_no_default_route_it_is_the_interface_that_there_is(tmp_path, more, address):
    assert json.loads(on_host(tmp_path, sys.executable, "-c", ASK, "", more=more).stdout) == {"": address}


def test_a_job_runs_on_a_cluster_over_ipv6(tmp_path):
    write(tmp_path / "job.toml", 'env = "chain"\nagent = "q-learning"\nsteps = 1000\nenv_servers = 1')
    node = " ".join([*BELLMESH, "node --cpus 1"])
    done = on_host(tmp_path, *BELLMESH, "launch", "job.toml", "--host", "fd00::1", "--node", node, "--json")
    assert json.loads(done.stdout)["steps"] == 1000
