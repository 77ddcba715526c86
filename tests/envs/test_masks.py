"""No illegal action is sent, wherever and however an environment says which are legal."""

import itertools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Discrete, MultiDiscrete
from gymnasium.wrappers import TimeLimit

import bellmesh
from bellmesh import EnvironmentFault, InputError


def recording(actions, mask=None, method=None, name="Recording", shown=lambda resets, steps: True):
    """A class of environment, and the set of the actions that its instances are sent."""
    sent = set()

    class Recording(gym.Env):
        observation_space, action_space, resets, steps = Discrete(1), actions, 0, 0

        def reset(self, *, seed=None, options=None):
            self.resets += 1
            return 0, self.info()

        def step(self, action):
            self.steps += 1
            sent.add(tuple(np.ravel(action).tolist()))
            return 0, 0.0, False, self.steps % 5 == 0, self.info()

        def info(self):
            return {"action_mask": mask} if mask is not None and shown(self.resets, self.steps) else {}

    return type(name, (Recording,), {} if method is None else {"action_masks": lambda self: method}), sent


def tried(env, **options):
    checkup = bellmesh.check(env, steps=100, env_options=options)
    assert checkup.passed, checkup


class Masking(gym.Wrapper):
    def action_masks(self):
        return [False, True, True]


def test_a_mask_is_found_at_any_depth():
    cls, sent = recording(Discrete(3))
    run = bellmesh.train(lambda: TimeLimit(gym.Wrapper(Masking(TimeLimit(cls(), 9))), 7), "q-learning", steps=300)
    assert sent == {(1,), (2,)}
    assert np.isnan(run.q_values[0, 0])


def flags(*values):
    return np.array(values, np.int8)


@pytest.mark.parametrize("where", ["mask", "method"])
@pytest.mark.parametrize(
    ("actions", "mask", "legal"),
    [
        (MultiDiscrete([2, 2]), flags(1, 0, 1, 1), {(0, 0), (0, 1)}),
        (MultiDiscrete([2, 2]), (flags(1, 0), flags(1, 1)), {(0, 0), (0, 1)}),
        (MultiDiscrete([2, 2]), np.array([[0, 1], [1, 0]]), {(1, 0)}),
        (MultiDiscrete([2, 3], start=[5, -1]), [False, True, True, False, True], {(6, -1), (6, 1)}),
        (MultiDiscrete([2, 3]), [1.0, 0, 0, 0, 0, 1], {(0, 0), (1, 2)}),
        (MultiDiscrete([2, 3]), [[1, 0, 0], [0, 0, 1]], {(0, 0), (1, 2)}),
        (MultiDiscrete([1, 2, 3]), [1, 0, 1, 0, 0, 1], {(0, 1, 2)}),
        (gym.spaces.Tuple([Discrete(2), Discrete(3)]), (None, flags(0, 0, 1)), {(0, 2), (1, 2)}),
    ],
)
def test_actions_of_several_parts(where, actions, mask, legal):
    cls, sent = recording(actions, **{where: mask})
    tried(cls)
    assert sent == legal


def test_only_gymnasiums_own_taxi_has_a_mask_that_is_mere_advice():
    cls, sent = recording(Discrete(2), [0, 1], name="TaxiEnv")
    tried(cls)
    assert sent == {(1,)}

    class NorthOnly(gym.Wrapper):
        def reset(self, **keywords):
            return self.env.reset(**keywords)[0], {"action_mask": flags(0, 1, 0, 0, 0, 0)}

    assert bellmesh.make(lambda: NorthOnly(gym.make("Taxi-v4"))).description.masked
    assert not bellmesh.make(lambda: gym.Wrapper(gym.make("Taxi-v4"))).description.masked
    tried(lambda: gym.Wrapper(gym.make("Taxi-v4")))


@pytest.mark.parametrize(
    ("shown", "message"),
    [
        (lambda resets, steps: steps >= 3, "At step 3, .* had none after its first reset"),
        (lambda resets, steps: resets >= 2, "In the second reset, .* had none after its first reset"),
        (lambda resets, steps: steps < 3, "At step 3, .* left out"),
    ],
)
def test_a_mask_that_comes_or_goes_is_refused(shown, message):
    cls, _ = recording(Discrete(2), [0, 1], shown=shown)
    with pytest.raises(EnvironmentFault, match=message):
        bellmesh.train(cls, "q-learning", steps=100)
    assert not bellmesh.check(cls).passed


def test_a_method_that_is_set_late_fails_the_check():
    class Late(recording(Discrete(2))[0]):
        def step(self, action):
            self.action_masks = lambda: [0, 1]
            return super().step(action)

    assert "had none after its first reset" in bellmesh.check(Late).findings[0].detail


@pytest.mark.parametrize(
    "mask", [[0, 1, 2], flags(1, -1, 0), [0.2, 0.3, 0.5], [0, -np.inf, 0], [1, np.nan, 1], ["0", "1", "1"], [1, 1], 1]
)
def test_a_mask_that_is_not_flags_is_refused(mask):
    cls, sent = recording(Discrete(3), mask)
    (finding,) = bellmesh.check(cls).findings
    assert not finding.passed
    assert "not a flag for each action" in finding.detail
    assert not sent


def test_masks_that_would_be_lost_fail_the_check():
    both, _ = recording(Discrete(2), mask=[0, 1], method=[1, 1])
    assert "Make them agree" in bellmesh.check(both).findings[0].detail
    misnamed = type("Misnamed", (recording(Discrete(2))[0],), {"valid_action_mask": lambda self: [0, 1]})
    assert [one.check for one in bellmesh.check(misnamed, steps=5).findings if not one.passed] == ["masks"]
    with pytest.raises(InputError, match="continuous"):
        bellmesh.check(recording(gym.spaces.Box(0, 1), [1])[0])


def looping(legal):
    sent = set()

    def run(decide, seed):
        decide(0)
        for _ in range(4):
            sent.add(decide(0, legal=legal))

    return run, sent


@pytest.mark.parametrize(
    ("actions", "legal"),
    [("a=0:1,b=0:1", [(0, 1), (1, 0)]), ("a=3:4,b=0:2", {(4, 2)}), ("a=on|off,b=0:1", [(1, 0), ("on", 1)])],
)
def test_an_own_loop_lists_whole_actions_of_several_parts(actions, legal):
    run, sent = looping(legal)
    tried(run, state="0:0", actions=actions)
    assert sent == {(0 if a == "on" else a, b) for a, b in legal}


@pytest.mark.parametrize(
    ("actions", "legal", "message"),
    [
        ("a=0:1,b=0:1", [], "no legal action"),
        ("0:2", [], "no legal action"),
        ("0:2", [False, False, True], "looks like flags"),
        ("0:2", [0, 0, 1], "looks like flags"),
        ("x,y", {"x": False, "y": True}, "looks like flags"),
        ("a=0:1,b=0:1", [0], "Unknown action '0'"),
        (gym.spaces.Box(0, 1), [0.5], "continuous"),
    ],
)
def test_an_own_loop_with_no_usable_list_is_refused(actions, legal, message):
    run, sent = looping(legal)
    (finding,) = bellmesh.check(run, env_options={"state": "0:0", "actions": actions}).findings
    assert finding.detail.startswith("At step 1, ")
    assert message in finding.detail
    assert not sent


@pytest.mark.parametrize("protocol", ["bellmesh", "dm-env-rpc"])
def test_whole_actions_stay_whole_through_a_server(protocol):
    legal = set(itertools.product((0, 1), repeat=2)) - {(0, 1)}
    run, sent = looping(legal)
    with bellmesh.serve_env(run, env_options={"state": "0:0", "actions": "a=0:1,b=0:1"}, protocol=protocol) as server:
        tried(
            f"{protocol}://{server.address}" if protocol != "bellmesh" else lambda: bellmesh.RemoteEnv(server.address)
        )
    assert sent == legal
