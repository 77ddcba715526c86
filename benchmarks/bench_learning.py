"""Steps a second through `bellmesh.train`, at default settings."""

import statistics

from harness import best, cores, peer, rate, row

import bellmesh

TASKS = ("FrozenLake8x8-v1", "Taxi-v4")


def time_q_learning():
    with cores(1):
        jax = peer("jax", "a_qlearning.py", "jax")
        for task in TASKS:
            ours = rate(bellmesh.train(f"gym:{task}", "q-learning", steps=200_000_000))
            scan = best(jax, peer="jax scan", task=task)
            row(f"Q-learning, {task}, one core", ours, "steps/s", scan, "JAX scan", "2x")
            many = best(jax, peer="jax scan, vmap 64", task=task)
            row("the same", ours, "steps/s", many, "JAX, 64 separate learners")


def time_two_workers():
    def speed(workers, backend):
        return rate(bellmesh.train("gym:Taxi-v4", "q-learning", steps=workers * 5e8, workers=workers, backend=backend))

    for backend in ("local", "ray"):
        one, two = map(statistics.median, zip(*([speed(w, backend) for w in (1, 2)] for _ in range(3)), strict=True))
        row(f"Q-learning, Taxi, two workers, {backend}", two, "steps/s", one, "one worker", "1.8x")
