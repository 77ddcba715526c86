"""Many seeds, checkpoints, faults, and the coordinator with many workers."""

import random
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
from harness import BELLMESH, ROOT, cores, rate, row, timed

import bellmesh
from bellmesh.agents import state
from bellmesh.agents.state.pooling import pooled
from bellmesh.server.runs import folder as run_folder
from bellmesh.server.runs.worker import MOST_DIRECT
from bellmesh.server.runs.worker_group import FAN_IN

sys.path.append(str(ROOT))
LARGE = {"states": 1_000_000, "actions": 4}
LINK_BYTES_A_SECOND = 25e9 / 8


def time_compare():
    with cores(1):
        alone = {
            mode: rate(bellmesh.train("riverswim", "q-learning", steps=10**8, mode=mode))
            for mode in ("online", "offline")
        }
        for seeds in (1000, 10_000):
            ours = seeds * 10_000 / bellmesh.compare("riverswim", "q-learning", seeds=seeds, steps=10_000).seconds
            row(
                f"`compare`, {seeds:,} seeds of 10,000 steps",
                ours,
                "steps/s",
                alone["online"],
                "`train`, online",
                "0.5x",
            )
        row("the same", ours, "steps/s", alone["offline"], "`train`, offline with 32 lanes")
        row("a seed of one step", bellmesh.compare("riverswim", "q-learning", seeds=10**5, steps=1).seconds * 10, "µs")


def time_checkpoints():
    save = run_folder.RunFolder.save_checkpoint
    for name, env, options, steps in (
        ("Taxi", "gym:Taxi-v4", {}, 10**9),
        ("a million states", "garnet", LARGE, 3 * 10**8),
    ):
        spent = []
        run_folder.RunFolder.save_checkpoint = lambda *args: spent.append(timed(lambda: save(*args)))  # noqa: B023
        with tempfile.TemporaryDirectory() as out:
            run = bellmesh.train(env, "q-learning", env_options=options, steps=steps, discount=0.9, out=out)
        row(
            f"{len(spent)} checkpoints in {run.seconds:.0f} s, {name}", 100 * sum(spent) / run.seconds, "%", target="3%"
        )
    run_folder.RunFolder.save_checkpoint = save


def time_coordinator():
    """One real change from a full-length round stands for every worker's."""
    model = bellmesh.make("garnet", **LARGE)
    before, after = (bellmesh.train(model, "q-learning", steps=steps, discount=0.9) for steps in (2**24, 2**25))
    working, base = after.seconds - before.seconds, before.learner
    change = state.change(after.learner, state.shared(base))
    size, table = (sum(array.nbytes for array in arrays.values()) for arrays in (change, state.shared(base)))
    pooling = timed(lambda: pooled([change] * FAN_IN), 3)
    for workers in (2, 8, 32, 256):
        received, levels = workers, 0
        while received > FAN_IN and workers > MOST_DIRECT:
            received, levels = -(-received // FAN_IN), levels + 1
        tracemalloc.start()
        merging = timed(lambda: state.merge(base, [change] * received), 3)  # noqa: B023
        memory = tracemalloc.get_traced_memory()[1] + received * size + table
        tracemalloc.stop()
        row(f"the coordinator's round, {workers} workers, holding {memory / 1e9:.2f} GB", 1000 * merging, "ms")
    row("the same with no tree, 256 workers", 1000 * timed(lambda: state.merge(base, [change] * 256)), "ms")
    row(f"pooling {FAN_IN} changes of {size / 1e6:.0f} MB", 1000 * pooling, "ms")
    sending = (size * (levels * (FAN_IN - 1) + received) + table * np.log2(workers)) / LINK_BYTES_A_SECOND
    share = working / (working + levels * pooling + merging + sending)
    row(f"projected, not measured: efficiency on 256 cores at 25 Gbit/s, rounds of {working:.1f} s", 100 * share, "%")


def time_a_hundred_kills():
    from tests.support import chaos

    settings = {"workers": 2, "lanes": 64, "round_steps": 6400}
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in settings.items()]
    with tempfile.TemporaryDirectory() as folder, (Path(folder) / "log").open("w") as log:
        out, began = Path(folder) / "out", time.perf_counter()
        job = "train garnet --agent q-learning --steps 1e15 --backend ray --env-servers 2 --out"
        chaos.torment([*BELLMESH, *job.split(), out, *flags], out, random.Random(0), 100, 10, log)
        took, steps = time.perf_counter() - began, int(run_folder.latest_checkpoint(out)[0]["curve.steps"][-1]) + 1
        runs = [bellmesh.train("garnet", "q-learning", steps=steps, out=where, **settings) for where in (out, None)]
    np.testing.assert_array_equal(*(run.q_values for run in runs))
    row("90 kills of an actor and 10 of the driver, with the same tables at the end", took, "s")
