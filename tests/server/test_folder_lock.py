import errno
import fcntl
import os
import re
import subprocess
import sys
import threading

import pytest

from bellmesh.core.errors import InputError
from bellmesh.server.runs.folder_lock import belongs_to_lock, locked

pytestmark = pytest.mark.filterwarnings("ignore:flock not supported")

DIE_HOLDING = """
import errno, fcntl, os, pathlib, socket, sys
from bellmesh.server.runs.folder_lock import locked

def missing(*_):
    raise OSError(errno.ENOSYS, "")

if "no-flock" in sys.argv:
    fcntl.flock = missing
if "elsewhere" in sys.argv:
    socket.gethostname = lambda: "node-7.lab"
with locked(pathlib.Path(sys.argv[1])):
    os._exit(0)
"""


def die_holding(folder, *how):
    """Returns the id that the process had."""
    with subprocess.Popen([sys.executable, "-P", "-W", "ignore", "-c", DIE_HOLDING, folder, *how]) as holder:
        assert holder.wait() == 0
    return holder.pid


def make_flock_fail(monkeypatch, number):
    def flock(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(fcntl, "flock", flock)


def take(folder, wait=0.0):
    with locked(folder, wait):
        assert all(belongs_to_lock(path.name) for path in folder.iterdir())


def test_with_flock_a_live_holder_is_respected_and_a_dead_one_is_not(tmp_path):
    die_holding(tmp_path, "elsewhere")
    with locked(tmp_path), pytest.raises(InputError) as refusal:
        take(tmp_path)
    assert str(refusal.value) == f"Another run is using {tmp_path}."  # Removing this lock would let a second run in.
    take(tmp_path)


def test_one_may_wait_for_the_holder(tmp_path):
    taken = []
    with locked(tmp_path):
        (waiter := threading.Thread(target=lambda: taken.append(take(tmp_path, 60)))).start()
    waiter.join()
    assert taken


def test_without_flock_another_hosts_marker_is_named_with_the_file_to_remove(tmp_path, monkeypatch):
    process = die_holding(tmp_path, "no-flock", "elsewhere")
    make_flock_fail(monkeypatch, errno.ENOSYS)
    with pytest.raises(InputError, match=rf"process {process} on node-7\.lab\. ") as refusal:
        take(tmp_path)
    os.remove(re.search(r"remove (\S+) and", str(refusal.value))[1])
    take(tmp_path)


def test_without_flock_this_hosts_dead_run_is_taken_over(tmp_path, monkeypatch):
    die_holding(tmp_path, "no-flock")
    make_flock_fail(monkeypatch, errno.ENOSYS)
    take(tmp_path)


def test_without_flock_the_empty_lock_of_a_copied_folder_is_explained(tmp_path, monkeypatch):
    take(tmp_path)
    make_flock_fail(monkeypatch, errno.ENOSYS)
    with pytest.raises(InputError, match=r"left no name.* remove .*\.lock"):
        take(tmp_path)


def test_a_lock_that_cannot_be_made_is_an_error(tmp_path, monkeypatch):
    make_flock_fail(monkeypatch, errno.ENOLCK)
    with pytest.raises(InputError, match=os.strerror(errno.ENOLCK)):
        take(tmp_path)
