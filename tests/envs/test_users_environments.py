import gymnasium as gym
import numpy as np
import pytest

import bellmesh
from tests.support import sims
from tests.support.helpers import SUPPORT, assert_same_tables

SIMS = SUPPORT / "sims.py"


@pytest.mark.parametrize(("name", "value"), [("FrozenLake8x8-v1", 0.4146), ("Taxi-v4", 6.3275)])
def test_a_faithful_table_is_compiled(name, value):
    assert bellmesh.solve(f"gym:{name}").start_value == pytest.approx(value, abs=5e-5)


def test_a_table_keeps_rewards_that_differ_for_the_same_next_state():
    model = bellmesh.make("gym:CliffWalkingSlippery-v1")
    pair = model.first_pair[36]
    outcomes = slice(*model.first_outcome[pair : pair + 2])
    assert sorted(model.outcome_reward[outcomes][model.next_state[outcomes] == 36]) == [-100, -1]


def test_a_table_that_does_not_tell_the_whole_story_is_not_used():
    assert bellmesh.make("gym:Taxi-v4", is_rainy=True).model is not None
    fickle = bellmesh.make("gym:Taxi-v4", fickle_passenger=True)
    wrapped = bellmesh.make(gym.wrappers.TransformReward(gym.make("FrozenLake-v1"), lambda r: -r))
    for env in (fickle, wrapped):
        assert not env.description.masked
        with pytest.raises(bellmesh.InputError, match="cannot be solved"):
            bellmesh.solve(env)


def test_the_step_limit_cuts_off_compiled_episodes():
    env = bellmesh.make("gym:FrozenLake-v1", desc=["SF", "FF"], max_episode_steps=5)
    assert bellmesh.train(env, "q-learning", steps=100, mode="online").episodes == 20


def test_blackjack_has_a_row_for_each_tuple_and_repeats_with_its_seed():
    first, second = (bellmesh.train("gym:Blackjack-v1", "q-learning", steps=3000) for _ in range(2))
    assert len(first.values) == 32 * 11 * 2
    assert first.to_json()["policy"]["(0, 0, 0)"] is None
    assert_same_tables(first, second)


def test_spaces_that_do_not_start_at_zero_keep_their_own_numbers():
    run = bellmesh.train(f"{SIMS}:Signed", "q-learning", steps=5000, discount=0.5)
    assert run.to_json()["policy"] == {"5": "-1", "6": "-1"}
    assert run.policy.tolist() == [-1, -1]


@pytest.mark.parametrize("agent", ["q-learning", "adp"])
def test_a_cut_off_keeps_the_future_and_an_ending_does_not(agent):
    def value(ends):
        return bellmesh.train(sims.Loop, agent, steps=30_000, discount=0.9, env_options={"ends": ends}).values[0]

    assert value(False) == pytest.approx(10, abs=0.01)
    assert value(True) == pytest.approx(1 / (1 - 0.9 * 2 / 3), abs=0.01)


def test_masks_are_obeyed_and_stay_out_of_the_maximum():
    run = bellmesh.train(sims.Masked, "q-learning", steps=5000, discount=0.5)
    assert run.to_json()["values"]["(1, 3)"] == pytest.approx(-2, abs=0.01)
    assert np.isnan(run.q_values[:, 0]).all()


def test_a_compiled_simulator_is_learned():
    run = bellmesh.train(f"{SIMS}:Corridor", "q-learning", steps=100_000, discount=1, env_options={"length": 3})
    assert run.values[:3] == pytest.approx([-3, -2, -1], abs=1e-3)
    assert run.to_json()["policy"] == {"0": "1", "1": "1", "2": "1", "3": None}


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("raise", r"RuntimeError: the pump jammed \(sims.py, line"),
        ("nan", "the reward nan"),
        ("outside", r"observation 2, which is outside Discrete\(2\)"),
        ("negative", "observation -1, which is outside"),
        ("huge", "observation 4294967296, which is outside"),
        ("fraction", r"returned \(0.5, .* an observation in Discrete\(2\)"),
        ("old", "which is not .observation, reward, terminated, truncated, info."),
    ],
)
def test_a_python_fault_is_named_with_its_step(fault, message):
    with pytest.raises(bellmesh.EnvironmentFault, match=f"^At step 700, .*{message}"):
        bellmesh.train(sims.Faulty, "q-learning", steps=1000, env_options={"fault": fault, "at": 700})


@pytest.mark.parametrize(("fault", "message"), [(1, "IndexError"), (2, "outside Discrete"), (3, "the reward nan")])
def test_a_compiled_fault_is_named_with_its_step(fault, message):
    with pytest.raises(bellmesh.EnvironmentFault, match=f"^At step 1, .*{message}"):
        bellmesh.train(sims.Corridor, "q-learning", steps=1000, env_options={"fault": fault})
