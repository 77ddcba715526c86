"""Reading a journal while it is written, here or on another host, and after its writer has died."""

import contextlib
import os
import re
import shutil
import socket
import subprocess
import sys

import pytest

import bellmesh
from bellmesh.core.errors import BellmeshError, InputError
from bellmesh.server.agent import journal
from bellmesh.server.agent.journal import Journal

ENTRIES = [(1.0, "decide", b"a", b"b"), (2.0, "reward", b"c", b"")]


def writing(folder):
    events = Journal(folder)
    for entry in ENTRIES:
        events.append(*entry)
    return contextlib.closing(events)


def die_writing(folder):
    code = f"""
import os, pathlib
from bellmesh.server.agent.journal import Journal
events = Journal(pathlib.Path({str(folder)!r}))
for entry in {ENTRIES!r}:
    events.append(*entry)
os._exit(0)"""
    subprocess.run([sys.executable, "-P", "-c", code], check=True)


def read(folder):
    with contextlib.closing(Journal(folder)) as events:
        return list(events)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def move(monkeypatch, tmp_path_factory):
    """Call it to go on under another host name, or another kernel, or both."""

    def to(name=True, kernel=True):
        if name:
            monkeypatch.setattr(socket, "gethostname", lambda: "another-host")
        if kernel:
            (boot := tmp_path_factory.mktemp("kernel") / "boot_id").write_text("another boot")
            monkeypatch.setattr(journal, "_BOOT_ID", boot, raising=False)

    return to


@pytest.mark.parametrize("command", [bellmesh.export_log, bellmesh.report])
def test_another_host_is_refused_until_the_server_stops(tmp_path, move, command):
    said = f"served by process {os.getpid()} on '{socket.gethostname()}'"
    with bellmesh.serve_agent("q-learning", state="n=0:1", actions="a,b", out=tmp_path):
        command(tmp_path)
        move()
        with pytest.raises(InputError, match=re.escape(said)):
            command(tmp_path)
    command(tmp_path)


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_a_container_beside_the_server_reads_all_that_was_acknowledged(tmp_path, move):
    with writing(tmp_path) as events:
        move(kernel=False)
        assert read(tmp_path) == ENTRIES
        events.append(*ENTRIES[0])
        assert read(tmp_path) == [*ENTRIES, ENTRIES[0]]


def test_reading_leaves_a_dead_writers_log_alone(tmp_path, move):
    """To a reader on another host a live writer's log looks the same, and SQLite would fold it in and delete it."""
    die_writing(tmp_path)
    logged = (tmp_path / "journal.sqlite-wal").read_bytes()
    assert read(tmp_path) == ENTRIES
    assert (tmp_path / "journal.sqlite-wal").read_bytes() == logged

    before = contents(tmp_path)
    move(name=False)  # The host has started again.
    assert (read(tmp_path), contents(tmp_path)) == (ENTRIES, before)
    move()
    with pytest.raises(InputError) as refusal:
        read(tmp_path)
    assert contents(tmp_path) == before
    os.remove(re.search(r"remove (\S+)\.$", str(refusal.value))[1])
    assert read(tmp_path) == ENTRIES


def test_another_host_can_take_over_serving(tmp_path, move):
    die_writing(tmp_path)
    move()
    with writing(tmp_path):
        assert read(tmp_path) == 2 * ENTRIES


def test_a_closed_journal_is_read_without_a_trace_and_a_change_meanwhile_is_noticed(tmp_path):
    (folder := tmp_path / "what? 100% #1").mkdir()
    with writing(folder):
        pass
    before = contents(folder)
    assert (read(folder), contents(folder)) == (ENTRIES, before)
    reading = iter(Journal(folder))
    next(reading)
    with writing(folder), pytest.raises(BellmeshError, match="while it was read"):
        list(reading)


def test_a_log_that_grows_while_it_is_copied_is_not_read(tmp_path, monkeypatch):
    with writing(tmp_path) as events:
        (tmp_path / "journal.writer").unlink()
        copy = shutil.copyfile
        monkeypatch.setattr(shutil, "copyfile", lambda *paths: (copy(*paths), events.append(*ENTRIES[0])))
        with pytest.raises(BellmeshError, match="while it was read"):
            read(tmp_path)
