"""What more workers buy: accuracy for the same steps each, and time to a good policy."""

import numpy as np
from harness import row

import bellmesh

MODELS = {
    "200 noisy states": ({"states": 200, "noise": 1.0}, 0.95, 50_000),
    "50,000 sparse states": ({"states": 50_000}, 0.9, 400_000),
}
AGENTS = ("td", "q-learning", "sarsa", "actor-critic")


def error(model, best, discount, agent, steps, workers, seeds=5, **more):
    """Root-mean-square error of the values against the optimal ones, with 0 for a state never reached."""
    more |= {"policy": best} if agent == "td" else {}
    runs = (
        bellmesh.train(model, agent, steps=steps, workers=workers, discount=discount, seed=s, **more)
        for s in range(seeds)
    )
    return np.mean([np.sqrt(np.mean((np.nan_to_num(run.values) - best.values) ** 2)) for run in runs])


def problems():
    for name, (options, discount, steps) in MODELS.items():
        model = bellmesh.make("garnet", **options)
        yield name, (model, bellmesh.solve(model, discount=discount), discount), steps


def time_error_against_workers():
    for name, problem, steps in problems():
        for agent in AGENTS:
            alone, *more = (error(*problem, agent, steps * workers, workers) for workers in (1, 4, 16, 64))
            ratios = " / ".join(f"{one / alone:.2f}" for one in more)
            print(
                f"| `{agent}`, {name}: error with 4 / 16 / 64 workers | {ratios} of one worker's | | | 1.05 |",
                flush=True,
            )


def time_error_against_round_length():
    for name, problem, steps in problems():
        for agent in AGENTS:
            whole = error(*problem, agent, steps * 16, 1, seeds=3)
            lengths = (steps // 100, steps // 10, steps, None)
            ratios = " / ".join(
                f"{error(*problem, agent, steps * 16, 16, 3, round_steps=n) / whole:.2f}" for n in lengths
            )
            rounds = " / ".join(f"{n:,}" if n else "default" for n in lengths)
            print(
                f"| `{agent}`, {name}: 16 workers, rounds of {rounds} | {ratios} of one learner's | | | |", flush=True
            )


def time_to_a_good_policy():
    """Runs are repeatable, so the steps that a policy needs are found first, and then just those are timed."""
    model, objective = bellmesh.make("garnet", states=1_000_000), {"discount": 0.9}
    gap = 0.01 * bellmesh.solve(model, **objective).start_value
    seconds = {}
    for workers, backends in ((1, ["local"]), (2, ["local", "ray"])):
        steps = bellmesh.train(model, "q-learning", until_gap=gap, workers=workers, **objective).steps
        for backend in backends:
            run = bellmesh.train(model, "q-learning", steps=steps, workers=workers, backend=backend, **objective)
            assert run.policy_value >= 0.99 * run.optimal_value
            seconds[workers, backend] = run.seconds
    for backend, target in (("local", "1.3x"), ("ray", "")):
        row(
            f"a 99% policy on a million states, two workers, {backend}",
            seconds[2, backend],
            "s",
            seconds[1, "local"],
            "one worker",
            target,
        )
