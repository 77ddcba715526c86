"""Bayesian learners, `fit` and games: their speed, and how good their answers are."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from harness import BELLMESH, ROOT, cores, peak_memory, rate, remark, row, timed

import bellmesh

sys.path.append(str(ROOT))


def time_speed():
    with cores(1):
        run = bellmesh.train("riverswim", "psrl", agent_options={"replan": 20}, steps=10**7, mode="online")
        row("`psrl`, RiverSwim, a draw every 20 steps", rate(run), "steps/s", target="2M")
        run = bellmesh.train("chain", "bamcp", steps=3000, mode="online")
        row("`bamcp`, Chain, depth 20", 1000 * rate(run), "simulations/s", target="500k")
    command = "train garnet -e states=10000 --agent psrl --mode online --steps 1e6"
    took, memory = peak_memory(*BELLMESH, *command.split())
    row(
        f"`psrl`, a million steps on 10,000 states in {took:.0f} s, intervals included",
        memory / 1e9,
        "GB",
        target="1 GB",
    )


def time_fit():
    from tests.support.logs import write_log

    for name, options in (("inventory", {}), ("garnet", {"states": 10_000})):
        with tempfile.TemporaryDirectory() as folder:
            model, path = bellmesh.make(name, **options), Path(folder) / "log.csv"
            write_log(
                path, model, bellmesh.solve(model, discount=0.5).actions, 0.3, 10_000, 100, np.random.default_rng(0)
            )
            ours, reading = timed(lambda: bellmesh.fit(path), 3), timed(lambda: pl.read_csv(path), 3)  # noqa: B023
        row(
            f"`fit`, a million rows, {model.states.size:,} states",
            1000 * ours,
            "ms",
            1000 * reading,
            "Polars, reading only",
            "0.1x",
        )


def time_coverage():
    from tests.support.logs import write_log

    with tempfile.TemporaryDirectory() as folder:
        for name in ("inventory", "machine-replacement"):
            model, path, shares = bellmesh.make(name), Path(folder) / "log.csv", []
            usual = bellmesh.solve(model, discount=0.5).actions
            for episodes in (2, 20, 200):
                hits = []
                for seed in range(100):
                    starts = write_log(path, model, usual, 0.3, episodes, 50, np.random.default_rng(seed))
                    found = bellmesh.fit(path, discount=0.95, seed=seed)
                    hits.append(
                        found.value.low
                        <= bellmesh.evaluate(model, found, discount=0.95).values[starts].mean()
                        <= found.value.high
                    )
                shares.append(f"{np.mean(hits):.0%}")
            remark(f"`fit`'s coverage on {name}, 100 logs each of 100 / 1,000 / 10,000 rows", " / ".join(shares), "90%")


def time_online():
    def compare(env, agents, steps, seeds=500, options=None, **more):
        shuffled = {"shuffle_actions": True} | (options or {})
        return bellmesh.compare(env, agents, env_options=shuffled, steps=steps, seeds=seeds, workers=2, **more)

    def show(name, found, measure, target=""):
        means = (
            f"`{agent}` {it[measure].mean:,.0f} ± {it[measure].high - it[measure].mean:.0f}"
            for agent, it in found.agents.items()
        )
        remark(name, "; ".join(means), target)

    learners = ["beb", "psrl", "bayesian-q", "q-learning"]
    show("reward in 1,000 steps, Chain", compare("chain", learners, 1000), "total_reward", "3,200")
    show("the same, 50 seeds", compare("chain", "bamcp", 1000, 50), "total_reward")
    show("reward in 1,000 steps, double loop", compare("double-loop", learners, 1000), "total_reward", "380")
    own = {"ucrl2.average": True}
    show(
        "regret in 100,000 steps, RiverSwim",
        compare("riverswim", [*learners, "ucrl2"], 100_000, agent_options=own),
        "regret",
        "half",
    )
    for seed in (1, 2):
        options = {"states": 30, "noise": 0.3, "seed": seed}
        found = compare("garnet", [*learners, "ucrl2"], 10_000, 100, options, agent_options=own)
        show(f"regret in 10,000 steps, random model {seed}, 100 seeds", found, "regret")
    sea = compare("deep-sea", "psrl", 30 * 10_000, 500, {"size": 30}).scores
    # An episode earns about 0.99 on the diagonal and at most 0 off it.
    solved = sea.curves(0, "total_reward") > 0.1 * sea.marks / 30
    first = np.where(solved.any(axis=1), sea.marks[solved.argmax(axis=1)] / 30, np.inf)
    remark(
        "`psrl` on DeepSea 30",
        f"{np.isfinite(first).mean():.1%} solved in 10,000 episodes; median {np.median(first):,.0f}",
        "10,000",
    )


def time_cooperation():
    def regret(workers, every):
        more = {"steps": 10_000 * workers, "workers": workers, "round_steps": every, "mode": "online"}
        return np.mean([bellmesh.train("riverswim", "psrl", seed=seed, **more).regret for seed in range(20)]) / workers

    alone = regret(1, None)
    shares = " / ".join(f"{regret(8, every) / alone:.2f}" for every in (20, 200, 2000))
    remark(
        "each of 8 `psrl` workers' regret, RiverSwim, merging every 20 / 200 / 2,000 steps",
        f"{shares} of one alone",
        "0.33",
    )
    for env in ("matrix-game", "soccer"):
        run = bellmesh.train(env, "bayesian-opponent", steps=20_000, mode="online")
        remark(
            f"`bayesian-opponent` after 20,000 steps, {env}",
            f"{run.policy_value / run.optimal_value:.1%} of the best response",
            "95%",
        )
