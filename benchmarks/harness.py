"""What the benchmarks share: pinning to cores, running peers, and printing rows."""

import contextlib
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parent.parent
BELLMESH = [str(Path(sys.executable).with_name("bellmesh"))]
# Scripts that time other tools are kept outside this repository. Rows that need one say so if it is absent.
PEER_SCRIPTS = Path(os.environ.get("BELLMESH_PEERS", ROOT.parent / "shared" / "peers"))
PEER_PACKAGES = {
    "jax": [["jax", "gymnasium"]],
    "quantecon": [["quantecon"]],
    # Its own requirements would bring 75 packages that the script never imports.
    "rlberry": [
        ["--no-deps", "rlberry", "rlberry-scool"],
        ["gymnasium==0.29.1", "numpy<2", "scipy", "pandas", "matplotlib", "dill", "pyyaml", "tqdm", "docopt", "pygame"],
        ["numba", "adastop", "multimethod", "seaborn", "imageio"],
    ],
    "gymnax": [["gymnax", "gymnasium"]],
    "pomdp": [["pomdp-py"]],
    "net": [["dm-env-rpc", "grpcio", "uvloop", "numpy"]],
}


def row(name, ours, unit, against=None, peer="", target=""):
    """One line of a Markdown table. The ratio is above 1 where we are ahead."""
    ratio = "" if not against else f"{ours / against if unit.endswith('/s') else against / ours:.2f}x"
    other = f"{peer}: {figure(against)}" if against else peer and f"{peer}: not run"
    print(f"| {name} | {figure(ours)} {unit} | {other} | {ratio} | {target} |", flush=True)


def remark(name, finding, target=""):
    """A line for what is not a speed."""
    print(f"| {name} | {finding} | | | {target} |", flush=True)


def figure(value):
    for size, suffix in ((1e6, "M"), (1e3, "k")):
        if abs(value) >= size:
            return f"{value / size:.3g}{suffix}"
    return f"{value:.3g}"


@contextlib.contextmanager
def cores(count):
    """Threads and processes started in the block keep to this many cores."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(before)[-count:])
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def timed(work, repeats=1):
    """The shortest of several times."""
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return min(times)


def command_seconds(*command, repeats=7):
    """The median time of a command that has been run once before."""
    times = [timed(lambda: subprocess.run(command, check=True, capture_output=True)) for _ in range(repeats + 1)]
    return statistics.median(times[1:])


def rate(run):
    return run.steps / run.seconds


@contextlib.contextmanager
def served(*arguments):
    with subprocess.Popen([*BELLMESH, *map(str, arguments)], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().split()[-1], process
        finally:
            process.terminate()


def peer_python(name):
    """Each peer has its own virtual environment. The newest JAX and QuantEcon need Python 3.12."""
    folder = ROOT / "build" / "peers" / name
    if not (folder / "ready").exists():
        python = os.environ.get("BELLMESH_PEER_PYTHON") or shutil.which("python3.12") or sys.executable
        subprocess.run([python, "-m", "venv", folder], check=True)
        for packages in PEER_PACKAGES[name]:
            subprocess.run([folder / "bin/pip", "install", "--quiet", *packages], check=True, stdout=sys.stderr)
        (folder / "ready").touch()
    return folder / "bin/python"


def peer(name, script, *arguments, env=None):
    """The JSON lines that a peer's script prints, or none if the script is absent."""
    if not (path := PEER_SCRIPTS / script).exists():
        return []
    command = [peer_python(name), path, *map(str, arguments)]
    output = subprocess.check_output(command, text=True, env=os.environ | (env or {}))
    return [json.loads(line) for line in output.splitlines() if line.startswith("{")]


def best(rows, key="per_wall_s", **wanted):
    """The highest figure among the rows whose fields match."""
    return max((one[key] for one in rows if wanted.items() <= one.items()), default=None)


def peak_memory(*command, env=None):
    """The seconds that a command takes, and the most bytes that it holds."""
    # A child starts with its parent's peak, so a small process stands in between.
    found = subprocess.check_output([sys.executable, "-S", "-c", _MEASURE, *map(str, command)], env=env).split()
    return float(found[0]), 1024 * int(found[1])


_MEASURE = """
import resource, subprocess, sys, time
began = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
