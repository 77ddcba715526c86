"""`bellmesh.solve` to an error of 1e-6, beside QuantEcon's best setting."""

import dataclasses
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from harness import BELLMESH, PEER_SCRIPTS, cores, peak_memory, peer_python, row, timed
from planning_problems import PROBLEMS
from scipy import sparse

import bellmesh


def compare(name, problem, target):
    P, R, discount = problem
    with tempfile.TemporaryDirectory() as folder:
        sparse.save_npz(f"{folder}/P.npz", P, compressed=False)
        np.savez(f"{folder}/rest.npz", R=R, discount=discount)
        script = Path(__file__).with_name("peer_quantecon.py")
        flags = ["--no-pi"] * ("random" in name and len(R) > 1000)
        theirs = json.loads(subprocess.check_output([peer_python("quantecon"), script, folder, *flags]))
        model = bellmesh.MDP.from_arrays(P, R)
        solution = bellmesh.solve(model, discount=discount, tolerance=1e-6)
        assert solution.converged
        assert np.abs(solution.values - np.load(f"{folder}/values.npy")).max() < 2e-6
    peer = f"QuantEcon, {' k='.join(map(str, theirs['setting'].values()))}"
    repeats = 5 if solution.seconds > 0.01 else 50
    for count, label, aim in ((2, name, target), (1, "the same on one core", "1x")):
        with cores(count):
            seconds = timed(lambda: bellmesh.solve(model, discount=discount, tolerance=1e-6), repeats)
        row(label, 1000 * seconds, "ms", 1000 * theirs["seconds"], peer, aim)


def time_reference_problems():
    if (PEER_SCRIPTS / "b_planning.py").exists():
        sys.path.append(str(PEER_SCRIPTS))
        import b_planning

        compare("random, 100,000 x 10 x 10, discount 0.99", b_planning.garnet(100_000), "2x")
        compare("slippery grid, 300 x 300, discount 0.999", b_planning.grid(300), "2x")
        compare("random, 1,000 x 10 x 10, discount 0.99", b_planning.garnet(1000), "2x")


def time_other_shapes():
    for name, build in PROBLEMS.items():
        compare(name, build(), "1x")


def time_ten_million_states():
    seconds, peak = peak_memory(*BELLMESH, "solve", "garnet", "-e", "states=10000000")
    row("`solve garnet`, 10 million states x 4 x 3, building included", seconds, "s")
    row("its peak memory", peak / 1e9, "GB", target="4 GB")


def time_loading_a_csv():
    import polars as pl

    model = bellmesh.make("garnet", states=50_000, actions=4, branching=5)
    named = dataclasses.replace(
        model,
        states=bellmesh.Discrete(50_000, names=[f"site {i}" for i in range(50_000)]),
        actions=bellmesh.Discrete(4, names=["run", "service", "repair", "replace"]),
    )
    for label, one in (("numbered", model), ("named", named)):
        with tempfile.TemporaryDirectory() as folder:
            one.save(path := f"{folder}/model.csv")
            ours, theirs = timed(lambda: bellmesh.make(path), 7), timed(lambda: pl.read_csv(path), 7)
        row(
            f"loading a million-row CSV, {label} states",
            1000 * ours,
            "ms",
            1000 * theirs,
            "Polars, reading only",
            "0.33x",
        )
