"""Functions of features on states of several whole numbers, too many to index."""

from typing import NamedTuple

import numpy as np
import pytest

import bellmesh
from bellmesh import Discrete, InputError, Tuple
from bellmesh.agents.functions.scaling import scaler_for
from bellmesh.agents.parts.filters.history import history_filter

WIDE = 10**7


@bellmesh.simulator
class Threshold(NamedTuple):
    """Four numbers are drawn anew at each step. Action 1 pays 1 if the first is in its upper half, and 0 if not."""

    def describe(self):
        space = Tuple(a=range(WIDE), b=range(1000), c=range(-500, 500), d=range(1000))
        return bellmesh.Layout(space, Discrete(2), state_size=4, step_limit=20)

    def reset(self, state, rng):
        state[0], state[1], state[2], state[3] = (
            rng.below(WIDE),
            rng.below(1000),
            rng.below(1000) - 500,
            rng.below(1000),
        )
        return state

    def step(self, state, action, rng):
        reward = 1.0 * (action == (state[0] >= WIDE // 2))
        return self.reset(state, rng), reward, False


def test_sarsa_with_tiles_finds_the_threshold_and_its_value():
    run = bellmesh.train(Threshold, "sarsa", steps=300_000, discount=0.5, agent_options={"features": "tiles"})
    for share in (0.05, 0.2, 0.35, 0.65, 0.8, 0.95):
        for rest in ((100, -400, 900), (500, 0, 500), (800, 300, 200)):
            assert run.learned((int(share * WIDE), *rest)) == (share > 0.5)
    # The best policy earns 1 at every step, which is worth 1 / (1 - 0.5). A random one earns half of that.
    assert bellmesh.evaluate(Threshold, run, discount=0.5, episodes=500).value.mean == pytest.approx(2, abs=0.15)


def test_a_wide_part_is_scaled_by_its_range_at_once():
    scaler, point = scaler_for(Tuple(a=range(WIDE), b=range(-WIDE, 0))), np.zeros(2)
    assert scaler.is_ready()
    scaler.fill(np.array([WIDE // 4, -1]), point)
    assert point == pytest.approx([0.25 + 0.5 / WIDE, 1 - 0.5 / WIDE], abs=1e-12)


def test_a_history_too_large_to_index_has_the_values_of_its_parts():
    states = Tuple(stock=range(1000), price=range(5, 1005))
    history, views = history_filter(2, states, Discrete(3, start=-1), 2)
    history.start(0, states.encode((7, 9), "state"))
    history.advance(1, 0, 2, states.encode((999, 1004), "state"))
    assert history.views.tolist() == [[-1, 7, 9, -1, 7, 9], [-1, 7, 9, 1, 999, 1004]]
    assert views.part_names[3:] == ("action[t]", "stock[t]", "price[t]")


def test_particles_refuse_observations_that_cannot_be_indexed():
    with pytest.raises(InputError, match="needs a discrete space of at most"):
        bellmesh.train(Threshold, "pomcp", steps=10, discount=0.5)
    with pytest.raises(InputError, match="A belief needs"):
        bellmesh.belief(Threshold, [0])
