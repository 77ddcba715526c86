from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bellmesh
from bellmesh import MDP, POMDP, InputError
from bellmesh.core.jit.kernels import kernel
from tests.support.helpers import DATA, cli, cli_json, stream

TIGER = 19.3714
# Russell and Norvig's Figure 17.8, in state order, after five each of left, up and right.
GRIDS = [
    [0.3707, 0.0123, 0.0082, 0.0, 0.2209, 0.0592, 0.0123, 0.2979, 0.0104, 0.0081, 0.0],
    [0.0033, 0.0239, 0.0029, 0.0004, 0.0051, 0.0032, 0.0221, 0.6224, 0.2214, 0.0713, 0.0239],
    [0.0047, 0.0058, 0.0079, 0.03, 0.0341, 0.0065, 0.1052, 0.0047, 0.0074, 0.0187, 0.7749],
]
# APPL SARSOP's bounds, to six figures.
SARSOP = {
    "tiger_95": (19.3713, 19.3714),
    "4x3_95": (1.88988, 1.88998),
    "paint_95": (3.2936, 3.29368),
    "hallway2": (0.253302, 0.881193),
    "1d": (1.26034, 1.2604),
    "parr95.95": (7.20094, 7.20104),
    "heavenhell_1": (13.8586, 13.8587),
    "ejs3": (-33.3195, -33.3194),
}


@bellmesh.simulator
class Tiger(NamedTuple):
    accuracy: float = 0.85

    def describe(self):
        return bellmesh.Layout(
            bellmesh.Discrete(2), bellmesh.Discrete(3), hidden=True, objective=bellmesh.Objective(0.95)
        )

    def reset(self, state, rng):
        state[0] = rng.below(2)
        return rng.below(2)

    def step(self, state, action, rng):
        if action == 0:
            return state[0] if rng.uniform() < self.accuracy else 1 - state[0], -1.0, False
        return 0, -100.0 if action == state[0] + 1 else 10.0, True


def test_beliefs_match_the_textbook():
    actions = ["Left"] * 5 + ["up"] * 5 + ["right"] * 5
    for i, grid in enumerate(GRIDS):
        assert bellmesh.belief("grid4x3", actions[: 5 * i + 5], env_options={"sensor": "none"}).belief == pytest.approx(
            grid, abs=5.1e-5
        )
    assert "0.6224  0.2214" in cli("belief", "grid4x3", "-e", "sensor=none", "--actions", ",".join(actions[:10])).stdout
    heard = cli_json("belief", "tiger", "--actions", "listen,listen", "--observations", "tiger-left,tiger-left")
    assert heard["belief"]["tiger-left"] == pytest.approx(0.9698, abs=5e-5)
    assert bellmesh.belief(Tiger, [0, 0], [0, 0]).belief[0] == pytest.approx(0.9698, abs=0.01)


def test_an_impossible_observation_is_named_or_recovered_from():
    with pytest.raises(InputError, match="'tiger-right' at step 2 has probability 0"):
        bellmesh.belief("tiger", "listen,listen", "tiger-left,tiger-right", env_options={"accuracy": 1})
    with pytest.raises(InputError, match="No particle explains step 2"):
        bellmesh.belief(Tiger, [0, 0], [0, 1], env_options={"accuracy": 1.0}, particles=50)
    policy = bellmesh.solve(
        "grid4x3", env_options={"sensor": "walls", "error": 0}, discount=0.9, time_limit=0.2
    ).controller
    assert {policy(seen) for seen in ["(start)", *"111111222222"]} <= {"up", "down", "left", "right"}


def brute_force(moves, sensor, rewards, belief, steps, discount):
    """Over every history. `belief` is weighted by its probability."""
    if steps == 0:
        return 0.0
    return max(
        belief @ rewards[:, a]
        + discount
        * sum(
            brute_force(moves, sensor, rewards, belief @ moves[:, a] * seen, steps - 1, discount)
            for seen in sensor[a].T
        )
        for a in range(moves.shape[1])
    )


@settings(max_examples=20)
@given(st.integers(0, 2**32), st.integers(1, 4), st.booleans())
def test_bounds_enclose_a_brute_force_value(seed, states, costs):
    rng = np.random.default_rng(seed)
    moves, sensor = rng.dirichlet([0.3] * states, (states, 2)), rng.dirichlet([0.5] * 2, (2, states))
    rewards, start, sign = rng.uniform(-1, 1, (states, 2)), rng.dirichlet([1] * states), -1 if costs else 1
    pomdp = POMDP.of(MDP.from_arrays(moves, sign * rewards, start=start, costs=costs), sensor)
    exact = bellmesh.solve(pomdp, horizon=4)
    assert (exact.lower, exact.upper) == pytest.approx(
        [sign * brute_force(moves, sensor, rewards, start, 4, 1.0)] * 2, abs=2e-7
    )
    truth, tail = sign * brute_force(moves, sensor, rewards, start, 6, 0.3), 0.3**6 / 0.7
    found = [bellmesh.solve(pomdp, discount=0.3, method=method) for method in ("qmdp", "fib", "auto")]
    assert all(one.lower - tail <= truth <= one.upper + tail for one in found)
    assert found[0].upper - found[0].lower + 1e-9 >= found[1].upper - found[1].lower
    assert found[2].converged


@pytest.mark.parametrize("name", SARSOP)
def test_bounds_overlap_sarsops_and_the_saved_policy_earns_them(name, tmp_path):
    if not (path := DATA / f"pomdp/{name}.pomdp").exists():
        pytest.skip("needs the public POMDP files")
    more, (low, high) = {"discount": 0.95} if name == "ejs3" else {}, SARSOP[name]
    found = bellmesh.solve(path, tolerance=0.55 if name == "hallway2" else None, out=tmp_path, **more)
    assert found.converged
    assert found.lower <= high + 1e-5 * abs(high)
    assert found.upper >= low - 1e-5 * abs(low)
    earned = bellmesh.evaluate(path, tmp_path, episodes=2000, **more).value
    margin = 2 * (earned.high - earned.mean)
    assert found.lower - margin <= earned.mean <= found.upper + margin
    if name == "ejs3":
        assert bellmesh.solve(path, horizon=10).lower == pytest.approx(-16.680757, abs=1e-6)


def test_built_in_problems_have_their_published_values(tmp_path):
    solved = cli_json("solve", "tiger", "--out", tmp_path)
    assert (solved["lower"], solved["upper"], solved["converged"]) == (pytest.approx(TIGER, abs=2e-4),) * 2 + (True,)
    assert bellmesh.solve("tiger", method="qmdp").upper == pytest.approx(-1 + 0.95 * 200)
    blind = bellmesh.solve("grid4x3", env_options={"sensor": "none"})
    assert blind.lower == pytest.approx(0.38, abs=0.005)  # Russell and Norvig's figure for the sensorless world.
    # With one cell and one rock: check it, sample it if it is good, and leave.
    one = bellmesh.solve("rock-sample", env_options={"size": 1, "rocks": 1})
    assert one.lower == pytest.approx(0.95 * (10 + 0.95 * 10 / 2), abs=1e-4)
    assert bellmesh.make("rock-sample", size=7, rocks=8).mdp.states.size == 12_545
    short = bellmesh.solve("tiger", horizon=3, discount=1)
    assert short.lower == pytest.approx(2.72)
    earned = bellmesh.evaluate("tiger", short, horizon=3, discount=1, episodes=20_000).value
    assert earned.low - 0.1 < 2.72 < earned.high + 0.1
    stopped = cli_json("solve", "rock-sample", "--time-limit", 0)
    assert not stopped["converged"]
    assert stopped["lower"] < stopped["upper"]
    with pytest.raises(InputError, match="The policy is for 3 observations"):
        bellmesh.evaluate("rock-sample", tmp_path)


@kernel
def _after_hearing(agent, lead, rng):
    agent.begin(0)
    agent.belief.update(agent.world, 0, -1, 0, rng)
    for _ in range(lead - 1):
        agent.belief.update(agent.world, 0, 0, 0, rng)
    agent.last[0] = 0 if lead else -1
    return agent.act(0, 0, (True, True, True), rng)[0]


def test_pomcp_is_within_a_tenth_of_the_optimum_on_tiger():
    """Its choices depend only on one side's lead in hearings, so their frequencies give its value with little noise."""
    agent, rng, most = bellmesh.train("tiger", "pomcp", steps=1).learner, stream(), 5
    moves, paid = np.zeros((most + 1, most + 1)), np.zeros(most + 1)
    for lead in range(most + 1):
        listen, wrong, right = np.bincount([_after_hearing(agent, lead, rng) for _ in range(40)], minlength=3) / 40
        sure = 1 / (1 + (0.15 / 0.85) ** lead)
        agrees = 0.85 * sure + 0.15 * (1 - sure)
        paid[lead] = -listen + right * (110 * sure - 100) + wrong * (10 - 110 * sure)
        np.add.at(
            moves[lead], [0, min(most, lead + 1), abs(lead - 1)], [1 - listen, listen * agrees, listen * (1 - agrees)]
        )
    assert np.linalg.solve(np.eye(most + 1) - 0.95 * moves, paid)[0] >= 0.9 * TIGER


def test_pomcp_plans_with_particles_and_to_a_deadline():
    run = bellmesh.train(Tiger, "pomcp", steps=1000, agent_options={"simulations": 3000, "particles": 200})
    assert run.total_reward / run.episodes > 0  # Guessing earns -45, and listening once -7.5.
    agent = bellmesh.train("tiger", "pomcp", steps=1, mode="online", deadline=1e-9).learner
    _after_hearing(agent, 0, stream())
    assert agent.tree.total[0] == 1  # With no time at all it runs one simulation.


def test_a_memory_or_a_belief_beats_the_last_observation(tmp_path):
    def worth(name, **options):
        run = bellmesh.train("tiger", "q-learning", agent_options=options, steps=4_000_000, out=tmp_path / name)
        return run, bellmesh.evaluate("tiger", tmp_path / name, episodes=3000).value

    run, memoryless = worth("none")
    assert "far from optimal" in run.notes[0]
    assert memoryless.low <= -20 + 0.01  # With no memory, nothing beats listening for ever.
    assert worth("history", history=4)[1].low > 0
    assert worth("belief", features="belief")[1].low > 10
