import os
import subprocess
import sys

import pytest

from bellmesh.core.errors import InputError
from bellmesh.core.threads import usable_cores
from tests.support.namespaces import unshared

PRINT = "from bellmesh.core.threads import usable_cores; print(usable_cores())"
needs_two_cores = pytest.mark.skipif(usable_cores() < 2, reason="needs two cores")


@needs_two_cores
@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ("echo 100000 100000 > cpu.max", 1),
        ("echo 30000 100000 > cpu.max", 1),
        ("echo 150000 100000 > cpu.max", 2),
        ("mkdir cpu && echo 50000 > cpu/cpu.cfs_quota_us && echo 50000 > cpu/cpu.cfs_period_us", 1),
        ("echo max 100000 > cpu.max", None),
    ],
)
def test_a_containers_quota_limits_the_cores(files, cores):
    container = unshared("--mount", f"mount -t tmpfs none /sys/fs/cgroup && (cd /sys/fs/cgroup && {files})")
    found = int(subprocess.check_output([*container, sys.executable, "-P", "-c", PRINT]))
    assert found == (cores or len(os.sched_getaffinity(0)))


@needs_two_cores
@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_a_change_of_affinity_is_seen():
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(before)])
    try:
        assert usable_cores() == 1
    finally:
        os.sched_setaffinity(0, before)
    assert usable_cores() > 1


def test_the_variable_overrides_both_or_is_refused(monkeypatch):
    monkeypatch.setenv("BELLMESH_THREADS", "977")
    assert usable_cores() == 977
    monkeypatch.setenv("BELLMESH_THREADS", "two")
    with pytest.raises(InputError, match="BELLMESH_THREADS"):
        usable_cores()


def test_the_library_is_loaded_only_when_the_cores_are_counted():
    code = "import sys, bellmesh.cli, bellmesh.core.threads; sys.exit('loky' in sys.modules)"
    subprocess.run([sys.executable, "-P", "-c", code], check=True)
