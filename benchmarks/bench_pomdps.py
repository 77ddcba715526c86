"""The POMDP solver and planner."""

import itertools
import json
import os
import subprocess
from pathlib import Path

import numpy as np
from harness import BELLMESH, ROOT, best, cores, peak_memory, peer, rate, remark, row

import bellmesh

FILES = Path(os.environ.get("BELLMESH_POMDPS", ROOT.parent / "shared" / "data" / "pomdp"))
# The gap that APPL SARSOP reached, and its seconds on one core of this kind of machine.
SARSOP = {"4x3_95": (1e-4, 1.80), "heavenhell_1": (1e-4, 2.36), "hallway2": (0.881193 - 0.253302, 10.12)}
MOVES = np.array([(0, 1), (1, 0), (0, -1), (-1, 0)])


def tag(side=5):
    """A robot that knows its own cell must catch a target that flees, and sees it only in that cell."""
    cells = list(itertools.product(range(side), repeat=2))

    def moved(cell, move):
        return tuple(np.clip(cell + move, 0, side - 1).tolist())

    def outcomes(state):
        own, other = state
        ways = [
            to
            for move in MOVES
            if np.abs(np.subtract(to := moved(other, move), own)).sum() > np.abs(np.subtract(other, own)).sum()
        ]
        flights = [(other, 0.2 if ways else 1.0), *((to, 0.8 / len(ways)) for to in ways)]
        for action, move in enumerate([*MOVES, np.zeros(2, int)]):
            for to, chance in flights:
                caught = action == 4 and own == other
                yield action, (moved(own, move), to), chance, -1.0 if action < 4 else 10.0 if caught else -10.0, caught

    states = {state: i for i, state in enumerate(itertools.product(cells, repeat=2))}
    rows = [(i, action, states[to], *rest) for state, i in states.items() for action, to, *rest in outcomes(state)]
    *columns, ends = np.array(rows).T
    model = bellmesh.MDP.from_transitions(*columns, terminal=ends, discount=0.95)
    seen = np.eye(len(cells) + 1)[[len(cells) if own == other else cells.index(own) for own, other in states]]
    return bellmesh.POMDP.of(model, np.tile(seen, (5, 1, 1)))


def navigation(side=20):
    """A maze with a noisy sensor of the four walls, from anywhere to one corner."""
    cells = np.where(np.random.default_rng(0).random((side, side)) < 0.2, "#", "S")
    cells[0, -2:] = "S", "+"
    model = bellmesh.make("grid", map="/".join(map("".join, cells)))
    row, column = np.array([np.argwhere(model.grid == state)[0] for state in range(model.states.size)]).T + 1
    walls = np.stack([np.pad(model.grid, 1, constant_values=-1)[row + a, column + b] < 0 for a, b in MOVES], 1)
    readings = np.array(list(itertools.product((False, True), repeat=4)))
    return bellmesh.POMDP.of(model, np.tile(np.where(walls[:, None] == readings, 0.9, 0.1).prod(axis=2), (4, 1, 1)))


def time_against_sarsop():
    for name, (gap, seconds) in SARSOP.items():
        if (path := FILES / f"{name}.pomdp").exists():
            ours = min(bellmesh.solve(path, tolerance=gap).seconds for _ in range(3))
            row(f"{name}, to SARSOP's gap of {gap:.2g}", ours, "s", seconds, "SARSOP, as recorded", "2x")


def time_larger_problems():
    for name, pomdp in (("tag", tag()), ("navigation", navigation())):
        gaps = (
            found.upper - found.lower for limit in (0, 1, 10) for found in [bellmesh.solve(pomdp, time_limit=limit)]
        )
        remark(
            f"{name}, {pomdp.mdp.states.size:,} states: the gap after 0 / 1 / 10 s",
            " / ".join(f"{gap:.3g}" for gap in gaps),
        )
    command = [*BELLMESH, *["solve", "rock-sample", "-e", "size=7", "-e", "rocks=8", "--json", "--time-limit"]]
    for limit in ("0", "10"):
        found = json.loads(subprocess.check_output([*command, limit]))
        remark(f"rock-sample 7x8, 12,545 states, after {limit} s", f"{found['lower']:.2f} to {found['upper']:.2f}")
    row("its peak memory in a minute", peak_memory(*command, "60")[1] / 1e9, "GB", target="2 GB")


def time_pomcp():
    with cores(1):
        theirs = peer("pomdp", "f_tiles_pomcp.py", "pomdp")
        for depth, simulations in ((3, 40_000), (20, 10_000)):
            run = bellmesh.train(
                "tiger", "pomcp", agent_options={"depth": depth, "simulations": simulations}, steps=200
            )
            row(
                f"`pomcp`, Tiger, depth {depth}",
                rate(run) * simulations,
                "simulations/s",
                best(theirs, depth=depth),
                "pomdp-py",
                "50x",
            )
