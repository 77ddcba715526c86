"""Every command through every interface, on inputs that no default was tuned on. Times are from call to return."""

import functools
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
from harness import BELLMESH, ROOT, peak_memory, timed

import bellmesh

sys.path.append(str(ROOT))
SIZES = {"small": 1, "large": 100, "10x": 1000}


def random_model(size):
    return {"env": "garnet", "env_options": {"states": 100 * size, "actions": 5, "branching": 4, "seed": 7}}


def log(folder, states, episodes):
    from tests.support.logs import write_log

    model, path = bellmesh.make("garnet", states=states, seed=7), Path(folder) / f"{states}-{episodes}.csv"
    write_log(path, model, bellmesh.solve(model).actions, 0.3, episodes, 50, np.random.default_rng(0))
    return path


def cases(folder, size):
    """Each command's options at a size, and the interfaces that it has beyond Python and the command line."""
    both, model, few = ("gRPC", "Ray"), random_model(size), {1: 10, 100: 30, 1000: 300}[size]
    rocks = {1: (3, 2), 100: (5, 4), 1000: (6, 7)}[size]
    yield "solve", "MDP", model, ()
    yield (
        "solve",
        "POMDP, to 5",
        {"env": "rock-sample", "env_options": {"size": rocks[0], "rocks": rocks[1], "seed": 7}, "tolerance": 5},
        (),
    )
    yield "evaluate", "exact", model | {"policy": "uniform"}, ()
    yield "evaluate", "simulated", {"env": "cart-pole", "policy": "uniform", "episodes": 100 * size}, ()
    yield "train", "q-learning", model | {"agent": "q-learning", "steps": 50_000 * size}, both
    yield "train", "adp", model | {"agent": "adp", "steps": 5000 * size}, both
    yield "train", "psrl", random_model(-(-size // 10)) | {"agent": "psrl", "steps": 1000 * size}, both
    yield "train", "actor-critic, tiles", {"env": "mountain-car", "agent": "actor-critic", "steps": 10_000 * size}, both
    yield "compare", "sarsa", random_model(1) | {"agent": "sarsa", "seeds": 10 * size, "steps": 10_000}, ("Ray",)
    yield "fit", "", {"log": log(folder, 100, 20 * size)}, ()
    shown = {"env": "garnet", "env_options": {"states": few, "seed": 7}, "demonstrations": log(folder, few, 20)}
    yield "infer-reward", "", shown | {"draws": 200}, ("Ray",)
    yield (
        "belief",
        "",
        {"env": "rock-sample", "env_options": {"size": rocks[0], "rocks": rocks[1]}, "actions": "check-0,east"},
        (),
    )
    run = Path(folder) / f"run-{size}"
    bellmesh.train(**model, agent="q-learning", steps=1000 * size, out=run)
    yield "report", "", {"folder": run}, ()


def arguments(command, options):
    first, *rest = options.items()
    pairs = [
        pair
        for key, value in rest
        for pair in ([("env-option", f"{k}={v}") for k, v in value.items()] if key == "env_options" else [(key, value)])
    ]
    return [*BELLMESH, command, str(first[1]), *(f"--{key.replace('_', '-')}={value}" for key, value in pairs)]


def time_everything():
    print("\n| command | size | Python | command, warm | cold | gRPC | Ray | peak MB |\n" + "| --- " * 8 + "|")
    rows = {}
    with tempfile.TemporaryDirectory() as folder:
        for name, size in SIZES.items():
            for command, kind, options, others in cases(folder, size):
                call = functools.partial(getattr(bellmesh, command.replace("-", "_")), **options)
                python = timed(call, 2 if size == 1 else 1)
                warm, memory = peak_memory(*arguments(command, options))
                cold = None
                if size == 1:
                    with tempfile.TemporaryDirectory() as empty:
                        cold = peak_memory(
                            *arguments(command, options), env=os.environ | {"BELLMESH_CACHE_DIR": empty}
                        )[0]
                ways = {"gRPC": {"env_servers": 1}, "Ray": {"backend": "ray"}}
                more = [
                    timed(functools.partial(call, **ways[way]), 1 + (size == 1 and way == "gRPC"))
                    if way in others
                    else None
                    for way in ways
                ]
                cells = ["" if seconds is None else f"{seconds:.2g}" for seconds in (python, warm, cold, *more)]
                rows.setdefault(f"`{command}` {kind}".strip(), []).append([name, *cells, f"{memory / 1e6:.0f}"])
    for label, sizes in rows.items():
        for i, cells in enumerate(sizes):
            print(f"| {'' if i else label} | {' | '.join(cells)} |", flush=True)
