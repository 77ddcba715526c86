"""States of several variables, through a compiled simulator, a simulator that owns its loop, and Gymnasium."""

import pickle
from typing import NamedTuple

import gymnasium as gym
import numpy as np
import pytest

import bellmesh
from bellmesh import Box, Discrete, InputError, Layout, Tuple
from bellmesh.core.errors import EnvironmentFault
from bellmesh.envs.description import Description
from bellmesh.envs.validation import codec

NAMES = tuple("abcdefgh")
HUGE = ",".join(f"{name}=-1:998" for name in NAMES)


def opened(env, lanes=2, **options):
    session = bellmesh.make(env, **options).open(np.arange(lanes, dtype=np.uint64))
    with session.faults(np.zeros(1, int)):
        session.reset()
    return session


def stepped(session, *actions):
    session.batch.action[:] = actions
    with session.faults(np.zeros(1, int)):
        session.step(len(actions))
    return session.batch.observation.tolist()


@bellmesh.simulator
class Counters(NamedTuple):
    """Part `i` starts at `i`, and an action adds 500 to the part that it names."""

    size: int = 8

    def describe(self):
        return Layout(HUGE, "0:7", state_size=self.size)

    def reset(self, state, rng):
        for i in range(8):
            state[i] = i
        return state

    def step(self, state, action, rng):
        state[action] += 500
        return state, 0.0, False


class GymCounters(gym.Env):
    action_space = gym.spaces.Discrete(8)
    observation_space = gym.spaces.MultiDiscrete([1000] * 8, start=[-1] * 8)

    def reset(self, *, seed=None, options=None):
        self.state = list(range(8))
        return tuple(self.state), {}

    def step(self, action):
        self.state[action] += 500
        return tuple(self.state), 0.0, False, False, {}


class GymTupleCounters(GymCounters):
    observation_space = gym.spaces.Tuple([gym.spaces.Discrete(1000, start=-1)] * 8)


def own_counters(decide, seed):
    state = {name: NAMES.index(name) for name in reversed(NAMES)}
    while True:
        state[NAMES[decide(state)]] += 500


@pytest.mark.parametrize(
    ("env", "options", "names"),
    [
        pytest.param(Counters, {}, NAMES, id="Counters"),
        (own_counters, {"state": HUGE, "actions": "0:7"}, NAMES),
        (GymCounters, {}, ()),
        (GymTupleCounters, {}, ()),
    ],
)
def test_a_tuple_of_any_product_passes_the_gate_as_its_values(env, options, names):
    session = opened(env, **options)
    assert session.description.observations.size == 10**24
    assert pickle.loads(pickle.dumps(session.description)).observations.part_names == names
    assert session.batch.observation.dtype == np.int64
    assert stepped(session, 0, 7) == [[500, 1, 2, 3, 4, 5, 6, 7], [0, 1, 2, 3, 4, 5, 6, 507]]
    with pytest.raises(EnvironmentFault, match=rf"{'h' if names else 'part 7'} must be from -1 to 998 \(lane 1\)"):
        stepped(session, 1, 7)
    session.close()


def test_a_snapshot_restores_such_a_tuple():
    session = opened(Counters)
    seen, snapshot = stepped(session, 0, 1), session.snapshot()
    stepped(session, 2, 3)
    session.restore(snapshot)
    assert session.batch.observation.tolist() == seen


def test_its_codec_checks_both_ends_of_a_part_and_decodes():
    space = Tuple([range(-1, 999)] * 8)
    values, encoded = space.value_array(1), space.array(1)
    both = codec(space, values)
    for value, fits in ((-2, False), (-1, True), (998, True), (999, False)):
        values[0, 3] = value
        assert both.encode(0, encoded) == fits
    encoded[0] = range(8)
    both.decode(0, encoded)
    assert values.tolist() == [list(range(8))]


def test_too_short_a_state_points_to_state_size():
    with pytest.raises(EnvironmentFault, match=r"IndexError.*state_size=1, and its observation has 8 parts"):
        opened(Counters, size=1)


@bellmesh.simulator
class Mixed(NamedTuple):
    continuous: bool = False

    def describe(self):
        seen = Box([0, 0], [9, 1]) if self.continuous else "stock=0:9,empty=0:1"
        return Layout(seen, "wait,order", state_type=np.int32)

    def reset(self, state, rng):
        state[0] = 3
        return state[0], 0

    def step(self, state, action, rng):
        state[0] = 7 * action
        return (state[0], state[0] == 0), 0.0, False


@pytest.mark.parametrize(("continuous", "first", "then"), [(False, 6, [1, 14]), (True, [3, 0], [[0, 1], [7, 0]])])
def test_an_observation_may_mix_types_of_number(continuous, first, then):
    session = opened(Mixed, continuous=continuous)
    assert session.batch.observation[0].tolist() == first
    assert stepped(session, 0, 1) == then


def test_a_layout_takes_its_spaces_as_text():
    layout = Layout("stock=0:59,day=0:6", "a,b", step_limit=1e3)
    assert (layout.observations, layout.observations.part_names) == (Tuple([60, 7]), ("stock", "day"))
    assert layout.actions.labels() == ("a", "b")
    assert layout.state_size == 1


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("observations", 5),
        ("observations", gym.spaces.Discrete(2)),
        ("actions", "a,a"),
        ("state_size", 0),
        ("state_size", 1.5),
        ("state_size", "2"),
        ("state_type", str),
        ("state_type", "whole"),
        ("step_limit", -1),
        ("step_limit", float("nan")),
        ("objective", 0.9),
        ("costs", "yes"),
        ("settable_states", -1),
        ("hidden", None),
    ],
)
def test_a_layout_names_the_field_that_is_wrong(field, value):
    with pytest.raises(InputError, match=f"Layout's {field} "):
        Layout(**{"observations": "0:1", "actions": "0:1", field: value})


def test_actions_must_be_few_enough_to_number():
    with pytest.raises(InputError, match="too many actions"):
        Description("wide", Discrete(2), Tuple([1000] * 8))
    with pytest.raises(InputError, match="too many actions"):
        bellmesh.make(own_counters, state=HUGE, actions=HUGE)


@pytest.mark.parametrize(
    ("state", "observation", "encoded"),
    [
        ("stock=0:5,day=mon|tue", {"day": "tue", "stock": 3}, 7),
        ("stock=2:5", {"stock": 3}, 1),
        (f"day=mon|tue,{HUGE}", {"day": "tue"} | dict.fromkeys(NAMES, 9), [1, *[9] * 8]),
        (Box([0, 0], [1, 1], names=["x", "y"]), {"y": 0.5, "x": 0.25}, [0.25, 0.5]),
    ],
)
def test_an_own_loop_may_give_a_dict_of_parts(state, observation, encoded):
    session = opened(lambda decide, seed: decide(observation), 1, state=state, actions="a,b")
    assert session.batch.observation[0].tolist() == encoded
    session.close()


def test_a_dict_with_other_keys_is_refused():
    with pytest.raises(EnvironmentFault, match="just these keys: stock, day"):
        opened(lambda decide, seed: decide({"stok": 1, "day": 0}), state="stock=0:5,day=0:6", actions="a,b")


def test_an_own_loop_is_given_an_action_with_its_parts_names():
    taken = []

    def run(decide, seed):
        taken.append(decide(0, legal=[{"mode": "sea", "order": 2}]))

    session = opened(run, 1, state="0:0", actions="order=1:3,mode=air|sea")
    assert np.flatnonzero(session.batch.legal[0]).tolist() == [3]
    stepped(session, 3)
    assert [(action, action.order, action.mode) for action in taken] == [((2, 1), 2, 1)]


def test_variants_of_a_model_keep_its_titles():
    spaces = {"states": Discrete(2, title="stock"), "actions": Discrete(2, title="order")}
    model = bellmesh.MDP.from_arrays(np.full((2, 2, 2), 0.5), np.eye(2), **spaces)
    about = bellmesh.make(model, start="1", shuffle_actions=True, switch_at=5).description
    assert (about.observations.part_names, about.actions.part_names) == (("stock",), ("order",))
