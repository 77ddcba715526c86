"""Time QuantEcon's best setting on a saved problem, and save its values. Runs in the peer's own environment."""

import json
import signal
import sys
import time

import numpy as np
from quantecon.markov import DiscreteDP
from scipy import sparse

SETTINGS = [{"method": "mpi", "k": k} for k in (20, 5, 10, 100, 1000)] + [{"method": "pi"}]


def solver(P, R, discount):
    problem = DiscreteDP(R.ravel(), P, discount, *np.divmod(np.arange(R.size), R.shape[1]))
    return lambda setting: problem.solve(epsilon=1e-6, max_iter=10**7, **setting).v


def give_up(*_):
    raise TimeoutError


def main(folder):
    for setting in SETTINGS:
        solver(sparse.csr_matrix(np.eye(2)), np.ones((2, 1)), 0.5)(setting)
    with np.load(f"{folder}/rest.npz") as rest:
        R = rest["R"]
        solve = solver(sparse.load_npz(f"{folder}/P.npz"), R, float(rest["discount"]))
    signal.signal(signal.SIGALRM, give_up)
    best = {"seconds": 20.0, "setting": None}
    # Its policy iteration factorises a matrix, which cannot be interrupted and fills in on a random model.
    for setting in SETTINGS[: -1 if "--no-pi" in sys.argv else None]:
        for _ in range(5):
            began = time.perf_counter()
            try:
                signal.setitimer(signal.ITIMER_REAL, 1.5 * best["seconds"] + 0.01)
                values = solve(setting)
                signal.setitimer(signal.ITIMER_REAL, 0)
            except TimeoutError:
                break
            if (seconds := time.perf_counter() - began) < best["seconds"]:
                best = {"seconds": seconds, "setting": setting}
                np.save(f"{folder}/values.npy", values)
            if seconds > 1:
                break
    print(json.dumps(best))


if __name__ == "__main__":
    main(sys.argv[1])
