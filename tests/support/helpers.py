"""What several test files share."""

import contextlib
import json
import os
import queue
import subprocess
import sys
import textwrap
from pathlib import Path

import grpc
import numpy as np
import pytest

from bellmesh.agents import state
from bellmesh.agents.agent import Agent
from bellmesh.agents.contract import Task, step_of
from bellmesh.agents.policies.table import UniformPolicy
from bellmesh.core.objective import Objective
from bellmesh.core.spaces import Discrete
from bellmesh.core.streams import Stream, Use, spawn
from bellmesh.proto import agent_pb2 as pb
from bellmesh.proto import agent_pb2_grpc as rpc
from bellmesh.proto.environment_pb2 import DescribeRequest

ROOT = Path(__file__).parents[2]
DATA = ROOT.parent / "shared" / "data"
SUPPORT = Path(__file__).parent
BELLMESH = [sys.executable, "-P", "-m", "bellmesh"]

# Russell and Norvig's utilities of the 4x3 world, in state order: row by row from the bottom left.
UTILITIES_4X3 = [0.705308, 0.655308, 0.611416, 0.387925, 0.761558, 0.660274, -1, 0.811558, 0.867808, 0.917808, 1]


def cli(*args, env=None, cwd=None, timeout=180):
    command = [*BELLMESH, *map(str, args)]
    return subprocess.run(
        command, capture_output=True, text=True, cwd=cwd, env=os.environ | (env or {}), timeout=timeout
    )


def uncompiled(script, *args, cwd=None):
    """What a script in this folder prints as JSON. As plain Python it checks every index, and waits for no compiler."""
    env = os.environ | {"NUMBA_DISABLE_JIT": "1", "PYTHONDONTWRITEBYTECODE": "1", "PYTHONPATH": str(ROOT)}
    done = subprocess.run([sys.executable, SUPPORT / script, *args], env=env, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def cli_json(*args, **keywords):
    done = cli(*args, "--json", **keywords)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout, parse_constant=_refuse)


def _refuse(constant):
    raise AssertionError(f"{constant} is not valid JSON")


@contextlib.contextmanager
def served(command, env=None):
    """Run a server's command, and yield its process and address."""
    with subprocess.Popen(
        list(map(str, command)), stdout=subprocess.PIPE, text=True, env=os.environ | (env or {})
    ) as process:
        try:
            line = process.stdout.readline()
            assert line.startswith("listening on "), line
            yield process, line.split()[-1]
        finally:
            process.kill()


class Conversation:
    """A bidirectional stream, one message at a time."""

    def __init__(self, method, **keywords):
        self.outbox = queue.SimpleQueue()
        self.replies = method(iter(self.outbox.get, None), timeout=60, **keywords)

    def __call__(self, request):
        self.outbox.put(request)
        return next(self.replies)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.outbox.put(None)
        self.replies.cancel()


class Caller:
    """A live system that asks a served agent for actions."""

    def __init__(self, address):
        self.channel = grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)])
        self.stub = rpc.AgentStub(self.channel)

    def __call__(self, episode, number, observation=(0, 1), **more):
        return self.batch({"episode": episode, "number": number, "observation": observation, **more})[0]

    def batch(self, *steps):
        return self.stub.Decide(pb.DecideRequest(steps=steps), timeout=60).decisions

    def reward(self, *pairs):
        late = [{"decision": decision, "reward": reward} for decision, reward in pairs]
        return list(self.stub.Reward(pb.RewardRequest(rewards=late), timeout=60).counted)

    def counts(self):
        about = self.stub.Describe(DescribeRequest(), timeout=60)
        return about.decisions, about.completed, about.skipped, about.open_episodes


def write(path, text):
    path.write_text(textwrap.dedent(text), encoding="utf-8")
    return path


def stream(seed=0):
    return Stream(spawn(seed, Use.LEARNER, 1), 0)


def task(states=3, actions=2, discount=0.5, **more):
    return Task(Discrete(states), Discrete(actions), more.pop("objective", Objective(discount)), **more)


def uniform(states=3, actions=2):
    return UniformPolicy(Discrete(states), Discrete(actions))


def build(name, for_task=None, **options):
    return Agent.named(name, options).build(for_task or task())


def step(
    state,
    action,
    reward,
    next_state,
    terminated=False,
    truncated=False,
    legal=(True, True),
    next_legal=None,
    discount=0.5,
):
    after = next_state, next_legal or legal, terminated, truncated
    return step_of.py_func(state, legal, action, float(reward), *after, False, discount)


def assert_same_tables(first, second):
    one, other = state.shared(first.learner), state.shared(second.learner)
    assert one.keys() == other.keys()
    for name in one:
        np.testing.assert_array_equal(one[name], other[name], err_msg=name)
    assert (first.steps, first.total_reward) == (second.steps, second.total_reward)


def settings_for(agent):
    """What an agent needs beyond the defaults."""
    needs = Agent.named(agent).cls.needs
    objective = {"horizon": {"horizon": 3}, "average": {"average": True}}.get(needs.objectives[0], {})
    return objective | ({"policy": "uniform"} if needs.passive else {})


def thorough(*values):
    return pytest.param(*values, marks=pytest.mark.thorough)
