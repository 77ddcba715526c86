"""The command line, from start to exit."""

import os
import sys
import tempfile
from pathlib import Path

from harness import BELLMESH, command_seconds, row

BASELINE = "import numba, scipy.sparse\n@numba.njit(cache=True)\ndef f(x): return x + 1\nf(1)\n"


def time_commands():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "baseline.py").write_text(BASELINE)
        baseline = command_seconds(sys.executable, os.path.join(folder, "baseline.py"))
    peer = "importing Numba and SciPy, one cached call"
    row("`solve grid4x3`, warm", command_seconds(*BELLMESH, "solve", "grid4x3"), "s", baseline, peer, "0.67x")
    row("`--help`", command_seconds(*BELLMESH, "--help"), "s", baseline, "the same", "3x")
