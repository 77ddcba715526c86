"""Continuous control: the simulators, the learners' speed, and their returns on Gymnasium's own environments."""

import numpy as np
from harness import best, cores, peer, rate, remark, row, timed
from scipy import linalg

import bellmesh
from bellmesh.core.jit.intrinsics import write
from bellmesh.core.streams import Use, spawn

GOALS = [
    ("sarsa", "mountain-car", "MountainCar-v0", -110),
    ("actor-critic", "cart-pole", "CartPole-v1", 475),
    ("lspi", "cart-pole", "CartPole-v1", 475),
    ("evolution", "cart-pole", "CartPole-v1", 475),
    ("cacla", "pendulum", "Pendulum-v1", -200),
]


@bellmesh.kernel(boundscheck=False)
def _play(engine, batch, actions):
    for taken in actions:
        for lane in range(len(taken)):
            write(batch.action, lane, taken[lane])
        engine.step(batch, len(taken))
        ended = 0
        for lane in range(len(taken)):
            batch.lanes[ended] = lane
            ended += batch.terminated[lane] | batch.truncated[lane]
        engine.reset(batch, ended)


def time_simulators():
    rng, shape = np.random.default_rng(0), (20_000, 64)
    cases = {
        "cart-pole": ("CartPole-v1", rng.integers(2, size=shape)),
        "pendulum": ("Pendulum-v1", rng.uniform(-2, 2, (*shape, 1))),
    }
    with cores(1):
        theirs = [one for name in ("gymnasium", "gymnax") for one in peer("gymnax", "e_simulators.py", name)]
        for name, (task, actions) in cases.items():
            session = bellmesh.make(name).open(spawn(0, Use.ENVIRONMENT, shape[1]))
            session.reset()
            took = timed(lambda: _play(session.engine, session.batch, actions), 10)  # noqa: B023
            fastest = next((one["peer"] for one in theirs if one["per_wall_s"] == best(theirs, task=task)), "the peers")
            row(
                f"`{name}`, random actions",
                shape[0] * shape[1] / took,
                "steps/s",
                best(theirs, task=task),
                fastest,
                "2x",
            )


def time_learners():
    with cores(1):
        row(
            "`sarsa` with tiles and traces, `mountain-car`",
            rate(bellmesh.train("mountain-car", "sarsa")),
            "steps/s",
            target="1M",
        )
        run = bellmesh.train("pendulum", "cacla", agent_options={"features": "network"})
        row("`cacla` with 32 hidden units, `pendulum`", rate(run), "steps/s", target="500k")


def time_returns():
    """Ten seeds on our simulator, and two trained on Gymnasium's."""
    for agent, ours, theirs, goal in GOALS:
        for env, workers, seeds in ((ours, 1, 10), (ours, 4, 10), (f"gym:{theirs}", 1, 2)):
            runs = [bellmesh.train(env, agent, seed=seed, workers=workers) for seed in range(seeds)]
            returns = [bellmesh.evaluate(f"gym:{theirs}", run, discount=1, episodes=50).value.mean for run in runs]
            passed = f"{sum(one >= goal for one in returns)} of {seeds} pass; worst {min(returns):.0f}"
            remark(
                f"`{agent}` on `{env}`, {workers} worker{'s' * (workers > 1)}",
                f"{passed}; {max(run.seconds for run in runs):.1f} s",
                goal,
            )


def time_lqr_and_acrobot():
    a, b = np.array([[1, 0.1], [-0.05, 0.9]]), np.array([[0], [0.1]])
    optimum = linalg.solve_discrete_are(0.95**0.5 * a, 0.95**0.5 * b, np.eye(2), [[0.1]]).trace() * (
        1 / 3 + 0.02**2 * 19
    )
    for workers in (1, 4):
        runs = (bellmesh.train("lqr", "cacla", seed=seed, workers=workers) for seed in range(10))
        worst = max(bellmesh.evaluate("lqr", run, episodes=20_000).value.mean for run in runs)
        remark(
            f"`cacla` on `lqr`, {workers} worker{'s' * (workers > 1)}",
            f"the worst of 10 is {worst / optimum - 1:.1%} over the Riccati cost",
            "5%",
        )
    for agent in ("sarsa", "actor-critic", "evolution"):
        value = bellmesh.evaluate(
            "gym:Acrobot-v1", bellmesh.train("gym:Acrobot-v1", agent), discount=1, episodes=100
        ).value
        remark(f"`{agent}` on `gym:Acrobot-v1`, untuned, one seed", f"{value.mean:.0f} ± {value.high - value.mean:.0f}")
