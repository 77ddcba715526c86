"""The commands behind the folders in `fixtures/stored`, one for each kind of thing that a release stores.

`stored.py make` runs them in the current folder, with the release whose folders are wanted. `stored.py open` prints
what today's code makes of a copy of those. Both run as plain Python, which spares compiling every learner.
"""

import inspect
import json
import sys
import traceback
from pathlib import Path

import grpc

import bellmesh
from bellmesh.agents import registry
from bellmesh.agents.learners.bayesian import credible
from bellmesh.proto import agent_pb2 as pb
from bellmesh.proto import agent_pb2_grpc as rpc
from bellmesh.results import value_surface
from tests.support.helpers import settings_for

STEPS = 300
STOCK = {"env_options": {"capacity": 3}}
TIGER = """discount: 0.75
values: reward
states: left right
actions: listen open-left open-right
observations: hear-left hear-right
T: listen identity
T: open-left uniform
T: open-right uniform
O: listen 0.85 0.15 0.15 0.85
O: open-left uniform
O: open-right uniform
R: listen : * : * : * -1
R: open-left : left : * : * -100
R: open-left : right : * : * 10
R: open-right : left : * : * 10
R: open-right : right : * : * -100
"""


def _run(env, agent, options=None, **more):
    return {"env": env, "agent": agent, "agent_options": options, "lanes": 1, **more}


RUNS = {agent: _run("pump.csv", agent, **settings_for(agent)) for agent in registry.NAMES}
RUNS |= {
    "bamcp": _run("pump.csv", "bamcp", {"simulations": 4}),
    "bayesian-opponent": _run("matrix-game", "bayesian-opponent"),
    "cacla": _run("pendulum", "cacla", {"features": "linear"}),
    "pomcp": _run("tiger", "pomcp", {"simulations": 4}),
    "forgetting": _run("pump.csv", "psrl", {"memory": 10}),
    "workers": _run("pump.csv", "q-learning", {"curiosity": "count"}, workers=2),
    "traces": _run("pump.csv", "sarsa", {"trace": 0.5}, mode="online"),
    "gap": _run("own.py:Corridor", "q-learning", until_gap=1e-6, discount=0.5),
    "tiles": _run("mountain-car", "sarsa", {"resolution": 2, "tilings": 2}),
    "network": _run("mountain-car", "q-learning", {"features": "network", "hidden": (3,)}),
    "gaussian-actor": _run("pendulum", "actor-critic", {"features": "linear"}),
    "history": _run("tiger.pomdp", "q-learning", {"history": 2}),
    "belief": _run("tiger.pomdp", "q-learning", {"features": "belief"}),
    "own-learner": _run("pump.csv", "own.py:Plain"),
    "own-features": _run("mountain-car", "sarsa", {"features": "own.py:features"}),
    "tuned-rule": _run("inventory", "evolution", policy="own.py:order", tune="level=0:3", horizon=3, **STOCK),
}
SOLVED = {
    "solved": {"env": "pump.csv", "average": True},
    "solved-horizon": {"env": "pump.csv", "horizon": 3},
    "vectors": {"env": "tiger.pomdp"},
}
OTHERS = {
    "comparison": lambda out: bellmesh.compare("pump.csv", ["adp", "own.py:Plain"], seeds=2, steps=10, out=out),
    "evaluation": lambda out: bellmesh.evaluate("pump.csv", "solved", against="uniform", out=out),
    "fit": lambda out: bellmesh.fit("journal.csv", least_visits=2, out=out),
}
SERVED = {"like": "pump.csv", "from_": "q-learning", "baseline": "solved", "explore_share": 0.5, "max_episodes": 4}


def worth(name):
    """What a folder's policy earns in a few short episodes."""
    given = (RUNS | SOLVED).get(name, {"env": "pump.csv"})
    if not any(Path(name).glob("policy.*")):
        return None
    more = {"trust": True} if "trust" in inspect.signature(bellmesh.evaluate).parameters else {}
    options = given.get("env_options")
    return bellmesh.evaluate(given["env"], name, env_options=options, horizon=3, episodes=8, **more).value.mean


def ask(episodes):
    with (
        bellmesh.serve_agent("q-learning", out="journal", **SERVED) as server,
        grpc.insecure_channel(server.address, [("grpc.enable_http_proxy", 0)]) as channel,
    ):
        stub = rpc.AgentStub(channel)
        for episode in episodes:
            for number in range(8):
                step = {"episode": episode, "number": number, "observation": [number % 3 // 2]}
                step |= {"truncated": number == 7} | ({"reward": -number} if number not in (0, 3) else {})
                (decision,) = stub.Decide(
                    pb.DecideRequest(steps=[step | {"taken": 1} if number == 5 else step])
                ).decisions
                if number == 4:
                    stub.Reward(pb.RewardRequest(rewards=[{"decision": decision.id - 2, "reward": -3}]))


def make():
    Path("tiger.pomdp").write_text(TIGER)
    for name, given in RUNS.items():
        bellmesh.train(**given, steps=STEPS, out=name)
    for name, given in SOLVED.items():
        bellmesh.solve(**given, out=name)
    ask("abcd")
    bellmesh.export_log("journal", out="journal.csv")
    for name, command in OTHERS.items():
        command(name)
    worths = {name: worth(name) for name in (*RUNS, *SOLVED, "fit", "journal")}
    Path("worths.json").write_text(json.dumps(worths, indent=1) + "\n")


def opened(name):
    found = {"worth": worth(name)}
    if name in RUNS:
        found["again"] = bellmesh.train(**RUNS[name], steps=STEPS, out=name).to_json()
        found["extended"] = bellmesh.train(**RUNS[name], steps=2 * STEPS, out=name).to_json()
        found["unbroken"] = bellmesh.train(**RUNS[name], steps=2 * STEPS).to_json()
    elif name in SOLVED:
        found["again"] = bellmesh.solve(**SOLVED[name], out=name).to_json()
    elif name in OTHERS:
        found["again"] = OTHERS[name](name).to_json()
    else:
        bellmesh.export_log(name, out="exported.csv")
        ask("")
    return found


def attempt(name):
    try:
        return opened(name)
    except Exception:
        return {"error": traceback.format_exc()[-1500:]}


if __name__ == "__main__":
    credible._MOST_DRAWS = credible._FEWEST_DRAWS = value_surface._POINTS = 2
    if sys.argv[1] == "make":
        make()
    else:
        # A folder that others were made from is opened after them, since it is then written again.
        print(json.dumps({name: attempt(name) for name in ("journal", *OTHERS, *RUNS, *SOLVED)}))
