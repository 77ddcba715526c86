"""Prints what comes of a few steps of each agent on each kind of environment."""

import contextlib
import itertools
import json
import tempfile
import traceback

import bellmesh
from bellmesh.agents import registry
from bellmesh.agents.learners.bayesian import credible
from bellmesh.core.spaces import Box
from bellmesh.results import value_surface
from tests.support import sims
from tests.support.helpers import ROOT, settings_for

SMALL = {name: {"features": "linear"} for name in ("lstd", "lspi", "gptd", "gp-sarsa")}
SMALL |= {"bamcp": {"simulations": 4}, "pomcp": {"simulations": 4}}


def outcome(env, agent, mode):
    more = settings_for(agent) | {
        "agent_options": SMALL.get(agent),
        "steps": 24,
        "workers": 2,
        "lanes": 1,
        "mode": mode,
    }
    if agent == "pomcp" and not isinstance(env, bellmesh.POMDP):  # A POMDP's belief is exact.
        more["agent_options"] = SMALL[agent] | {"particles": 4}
    if "policy" in more and isinstance(env.description.actions, Box):
        more["policy"] = lambda seen: [0.0]
    with tempfile.TemporaryDirectory() as out:
        try:
            run = bellmesh.train(env, agent, out=out, **more)
            json.dumps(run.to_json(), allow_nan=False)
            if run.policy is not None or run.controller:
                bellmesh.load_policy(out, env)
        except bellmesh.InputError as error:
            return str(error)
        except Exception:
            return traceback.format_exc()[-600:]
    return "works"


if __name__ == "__main__":
    credible._MOST_DRAWS = credible._FEWEST_DRAWS = value_surface._POINTS = 2
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(bellmesh.serve_env("riverswim"))
        kinds = {
            "model": bellmesh.make("chain"),
            "masked": bellmesh.make("inventory", capacity=3),
            "switching": bellmesh.make("chain", switch_at=5),
            "hidden": bellmesh.make("tiger"),
            "game": bellmesh.make("matrix-game", opponent="q-learning"),
            "simulator": bellmesh.make(sims.Corridor, length=50),
            "tuple": bellmesh.make("gym:Blackjack-v1"),
            "own-loop": bellmesh.make(f"{ROOT}/examples/clinic.py:run"),
            "remote": bellmesh.make(f"grpc://{server.address}"),
            "box": bellmesh.make("mountain-car"),
            "box-actions": bellmesh.make("gym:Pendulum-v1"),
        }
        every = itertools.product(registry.NAMES, kinds, ("offline", "online"))
        print(json.dumps({f"{agent} {kind} {mode}": outcome(kinds[kind], agent, mode) for agent, kind, mode in every}))
