"""Prints what several workers make of constant rewards, for each option of each learner."""

import json
import traceback
import warnings
from typing import NamedTuple

import numpy as np

import bellmesh
from bellmesh.agents import state
from bellmesh.agents.agent import Agent
from bellmesh.agents.learners.bayesian import credible
from bellmesh.results import value_surface
from tests.support.helpers import settings_for

REWARD = 3.0
CONSTANT = bellmesh.MDP.from_arrays(np.full((2, 2, 2), 0.5), np.full((2, 2), REWARD))
FEATURES = {"features": "tiles", "resolution": 2, "tilings": 2}
# For each option, some settings that put it to work.
SETTINGS = {
    "features": [{"features": name} for name in ("grid", "tiles", "rbf", "fuzzy", "fourier", "linear", "network")],
    "resolution": [FEATURES],
    "tilings": [FEATURES],
    "hidden": [{"features": "network", "hidden": (3, 2)}],
    "curiosity": [{"curiosity": "count"}, {"curiosity": "error"}],
    "curiosity_weight": [{"curiosity": "count", "curiosity_weight": 3}],
    "prior": [{"prior": CONSTANT}],
    "strength": [{"prior": CONSTANT, "strength": 2}],
    "tie": [{"prior": CONSTANT, "tie": "all"}],
    "memory": [{"memory": 1}, {"memory": 10}],
    "method": [{"method": "cma"}, {"method": "es"}],
}
VALUES = """explore=softmax epsilon=0.5 temperature=1 decay=5 optimism=7 step_size=0.5 step_halving=3 trace=0.7 keep=0.3
tries=2 planning=1 seek=true width=2 replan=50 mass=2 reward_mean=2 reward_scale=5 reward_noise=0.5 noise_strength=4
bonus=1 power=1 simulations=3 depth=2 particles=3 choose=information step=0.2 prior_sd=20 length=1 noise=0.3
actor_step_size=0.3 scaled=true population=4 episodes=2 sigma=0.1 history=2 max_states=3"""


@bellmesh.simulator
class Steered(NamedTuple):
    def describe(self):
        return bellmesh.Layout(bellmesh.Box([0], [1]), bellmesh.Box([-1], [1]))

    def reset(self, state, rng):
        return (0.0,)

    def step(self, state, action, rng):
        return (1.0 * rng.below(2),), REWARD, False


def environment(agent):
    if agent == "bayesian-opponent":
        rules = bellmesh.MDP.from_arrays(np.ones((1, 4, 1)), np.full((1, 4), REWARD))
        return bellmesh.Game(rules, bellmesh.Discrete(2), bellmesh.Discrete(2), [0.5, 0.5])
    if agent == "pomcp":
        return bellmesh.POMDP.of(CONSTANT, np.full((2, 2, 2), 0.5))
    return Steered if agent == "cacla" else CONSTANT


def outcome(agent, options, workers):
    """How far its values, and the ends of their intervals, are from the truth at worst. Otherwise what went wrong."""
    aim = settings_for(agent)
    aim |= {} if aim.keys() & {"horizon", "average"} else {"discount": 0.25}
    small = {"simulations": 3} if agent in ("bamcp", "pomcp") else {}
    steps = 1400 if options.get("features") == "network" else 90 if small else 360  # A network first finds its scale.
    try:
        run = bellmesh.train(
            environment(agent),
            agent,
            agent_options=small | options,
            workers=workers,
            lanes=1,
            round_steps=10,
            steps=steps,
            **aim,
        )
    except bellmesh.InputError as error:
        return str(error)
    except Exception:
        return traceback.format_exc()[-600:]
    if not all(np.isfinite(array).all() for name, array in state.shared(run.learner).items() if "hoped" not in name):
        return "an array is not finite"
    truth = {"horizon": 3 * REWARD, "average": 0.0}.get(next(iter(aim.keys() - {"policy"})), REWARD / 0.75)
    values = (
        run.estimate.value_function(np.array([[0.0], [1.0]]))
        if agent == "cacla" and run.estimate.value_function
        else run.values
    )
    found = {"values": values, "intervals": run.value_intervals}
    return {key: float(np.nanmax(np.abs(one - truth))) for key, one in found.items() if one is not None}


if __name__ == "__main__":
    from bellmesh.core.options import parse_pairs

    warnings.simplefilter("error", RuntimeWarning)
    credible._MOST_DRAWS = credible._FEWEST_DRAWS = 5
    value_surface._POINTS = 2
    settings = SETTINGS | {key: [{key: value}] for key, value in parse_pairs(VALUES.split()).items()}
    found = {}
    for agent, entry in bellmesh.catalogue()["agents"].items():
        for option in (*entry["options"], *Agent.named(agent).shared_options):
            # cacla's observations here are continuous, so it has no table to limit.
            for options in settings[option] if (agent, option) != ("cacla", "max_states") else ():
                # Past eight workers, changes are pooled in a tree.
                for workers in (3, 9) if option == "memory" else (3,):
                    found[f"{agent} {workers} {options}"] = outcome(agent, options, workers)
    print(json.dumps(found))
