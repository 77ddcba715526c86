"""What Gymnasium really does with bounds, time limits, registries and copies."""

import json
import subprocess
import sys
import threading
import types

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.toy_text import FrozenLakeEnv
from gymnasium.utils import EzPickle
from gymnasium.wrappers import TimeLimit

import bellmesh
from bellmesh import EnvironmentFault, InputError
from bellmesh.agents.functions.features import FeatureOptions
from bellmesh.core.jit.kernels import kernel
from tests.support.helpers import write


class Stray(gym.Env):
    observation_space, action_space = gym.spaces.Box(-1, 1, (2,)), gym.spaces.Discrete(2)

    def __init__(self, far=7.0, reward=1.0):
        self.far, self.reward = far, reward

    def reset(self, *, seed=None, options=None):
        return np.zeros(2), {}

    def step(self, action):
        return np.array([0.5, self.far]), self.reward, False, False, {}


def test_bounds_may_be_passed_and_check_says_so():
    checkup = bellmesh.check(Stray, steps=5)
    assert checkup.passed
    assert "7 in dimension 1 (-1 to 1)" in checkup.findings[0].detail
    for far in (np.inf, np.nan):
        assert "is not finite" in bellmesh.check(Stray, env_options={"far": far}).findings[0].detail


@pytest.mark.parametrize("protocol", ["bellmesh", "dm-env-rpc"])
def test_a_server_does_not_clip_observations(protocol):
    with (
        bellmesh.serve_env(Stray, protocol=protocol) as server,
        bellmesh.RemoteEnv(f"{protocol.replace('bellmesh', 'grpc')}://{server.address}") as remote,
    ):
        remote.reset()
        assert remote.step(0)[0].tolist() == [0.5, 7]


def test_an_environments_reward_has_a_limit():
    assert bellmesh.check(Stray, env_options={"reward": -1e100}, steps=5).passed
    with pytest.raises(EnvironmentFault, match=r"At step 1, .* the reward -1e\+101, .* limit of 1e\+100"):
        bellmesh.train(Stray, "q-learning", env_options={"reward": -1e101}, steps=5)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_lunar_lander_trains_and_is_evaluated():
    pytest.importorskip("Box2D")
    run = bellmesh.train("gym:LunarLander-v3", "q-learning", steps=20_000, agent_options={"features": "tiles"})
    assert np.isfinite(bellmesh.evaluate("gym:LunarLander-v3", run, episodes=3).value.mean)
    # With its main engine always on, it climbs past the top of its box, and never lands.
    assert bellmesh.evaluate("gym:LunarLander-v3", lambda _: 2, episodes=5, discount=1).value.mean < -100


@kernel
def encode(features, observation):
    features.scaler.note(observation)
    features.encode(0, observation)


@pytest.mark.parametrize("kind", ["tiles", "grid", "rbf", "fuzzy", "fourier", "linear"])
def test_far_observations_have_the_features_of_the_nearest_edge(kind):
    features = FeatureOptions(kind).build(bellmesh.Box([-1e-3, -np.inf, 2], [1e-3, np.inf, 2]), 1)
    for value in np.linspace(-1e-3, 1e-3, 1000):
        encode(features, np.array([0, value, 2]))
    features.scaler.settle()

    def of(*observation):
        encode(features, np.array(observation, float))
        assert features.active[0].max() < features.size
        return features.active[0].tolist(), features.value[0].tolist()

    for sign in (-1, 1):
        for far in (1e20, 1e200, np.finfo(float).max):
            assert of(sign * far, sign * far, sign * far) == of(sign * 1e-3, sign * 1e15, 2)


def test_a_huge_first_observation_leaves_the_scale_finite():
    features = FeatureOptions("tiles").build(bellmesh.Box([-1e-3, -np.inf, 2], [1e-3, np.inf, 2]), 1)
    for _ in range(1000):
        encode(features, np.array([0, 1e308, 2]))
    features.scaler.settle()
    assert np.isfinite(features.scaler.span()).all()


def lake():
    return gym.make("FrozenLake-v1", desc=["SG"], is_slippery=False)


@pytest.mark.parametrize(("inner", "outer"), [(3, 50), (50, 3)])
def test_the_least_time_limit_holds(inner, outer):
    assert bellmesh.make(TimeLimit(gym.make("FrozenLake-v1", max_episode_steps=inner), outer)).step_limit == 3


def test_an_edited_table_is_planned_as_edited():
    env = lake()
    env.unwrapped.P = [[[(1.0, 1, 5.0 + action, True)] for action in range(4)]] * 2
    assert bellmesh.solve(env).start_value == pytest.approx(8)
    env.unwrapped.action_space = gym.spaces.Discrete(2)
    with pytest.raises(InputError, match=r"cannot be solved"):
        bellmesh.solve(env)


@pytest.mark.parametrize("where", ["instance", "wrapper", "method", "class"])
def test_an_edited_step_is_stepped_and_not_planned(where, monkeypatch):
    env = lake()
    owner = {"wrapper": env, "class": FrozenLakeEnv}.get(where, env.unwrapped)
    before = FrozenLakeEnv.step if where == "method" else owner.step

    def step(*arguments):
        observation, reward, *rest = before(*arguments)
        return observation, 10 * reward, *rest

    monkeypatch.setattr(owner, "step", types.MethodType(step, owner) if where == "method" else step)
    with pytest.raises(InputError, match=r"cannot be solved"):
        bellmesh.solve(env)
    assert bellmesh.evaluate(env, {0: 2, 1: 2}, episodes=20).value.mean == 10


class Paying(gym.Env, EzPickle):
    observation_space = action_space = gym.spaces.Discrete(1)

    def __init__(self, locked=False):
        EzPickle.__init__(self, locked)
        self.pay, self.extra, self.lock = 1.0, {"tip": 0.0}, threading.Lock() if locked else None

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, self.pay + self.extra["tip"], True, False, {}


@pytest.mark.parametrize("locked", [False, True])
def test_edits_to_an_instance_outlast_ezpickle(locked, caplog):
    env = TimeLimit(Paying(locked), 5)
    env.unwrapped.pay, env.unwrapped.extra["tip"] = 5.0, 2.0
    assert bellmesh.train(env, "q-learning", steps=100).total_reward == 700
    assert caplog.text.count("`lock` cannot be copied") == locked


def test_what_was_registered_or_edited_reaches_a_ray_worker(tmp_path):
    script = """
        import json
        import gymnasium as gym
        import bellmesh

        class Paying(gym.Env, gym.utils.EzPickle):
            observation_space = action_space = gym.spaces.Discrete(1)

            def __init__(self, pay=1.0):
                gym.utils.EzPickle.__init__(self, pay)
                self.pay = pay

            def reset(self, *, seed=None, options=None):
                return 0, {}

            def step(self, action):
                return 0, self.pay, True, False, {}

        gym.register("Named-v0", "__main__:Paying", kwargs={"pay": 2.0})
        gym.register("Made-v0", Paying, kwargs={"pay": 3.0})
        edited = gym.make("Made-v0")
        edited.unwrapped.pay = 4.0
        envs = "gym:Named-v0", lambda: gym.make("Made-v0"), edited
        print(json.dumps([bellmesh.train(env, "q-learning", steps=10, backend="ray").total_reward for env in envs]))
    """
    done = subprocess.run([sys.executable, write(tmp_path / "own.py", script)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout.splitlines()[-1]) == [20, 30, 40]
