import itertools

import cmaes
import gymnasium as gym
import numpy as np
import pytest
from scipy import linalg

import bellmesh
from bellmesh import Box, Discrete, InputError
from bellmesh.agents.contract import Task
from bellmesh.agents.functions.building import function_of
from bellmesh.agents.functions.features import FeatureOptions
from bellmesh.agents.functions.network import _HIDDEN_RATE
from bellmesh.agents.functions.outputs import feature_matrix, outputs
from bellmesh.agents.functions.step_size import FunctionStepSize
from bellmesh.agents.learners.policy_search import cma
from bellmesh.agents.learners.policy_search.strategies import Strategy
from bellmesh.core.errors import Divergence
from bellmesh.core.jit.kernels import kernel
from bellmesh.core.objective import Objective
from tests.support.helpers import UTILITIES_4X3, assert_same_tables, cli, thorough, write

SQUARE = Box([0, 0], [1, 1])


def function(columns=1, space=SQUARE, **options):
    task = Task(space, Discrete(columns), Objective())
    return function_of(FeatureOptions(**options).build(space, 1), columns, FunctionStepSize.fixed(task), 0)


def features(point, **options):
    return feature_matrix(function(**options), np.array([point], float)).toarray()[0]


def test_each_basis_matches_its_definition():
    x, y = point = 0.3, 0.85
    assert np.flatnonzero(features(point, features="grid", resolution=4)).tolist() == [1 * 4 + 3]
    assert np.flatnonzero(features(point, features="tiles", resolution=2, tilings=2)).tolist() == [1, 9 + 3 + 2]
    assert features(point, features="fuzzy", resolution=3) == pytest.approx(
        np.outer([0.4, 0.6, 0], [0, 0.3, 0.7]).ravel()
    )
    bumps = np.outer(*(np.exp(-((2 * z - np.arange(3)) ** 2)) for z in (y, x))).ravel()
    assert features(point, features="rbf", resolution=3) == pytest.approx(bumps / bumps.sum())
    waves = [np.cos(np.pi * (i * x + j * y)) / max(1, np.hypot(i, j)) ** 0.5 for j in range(3) for i in range(3)]
    assert features(point, features="fourier", resolution=3) == pytest.approx(waves)
    assert features(point, features=lambda seen: [seen[0] * seen[1], 1]) == pytest.approx([x * y, 1])
    hashed = function(space=Box(np.zeros(8), np.ones(8)), features="tiles", resolution=50)
    active = feature_matrix(hashed, np.random.default_rng(0).random((100, 8)))
    assert active.shape[1] == 2**18
    assert len(set(active.indices)) > 790


@kernel
def _move_output(network, point, column, change):
    network.move_output(network.locate(0, point), column, change)


@pytest.mark.parametrize("hidden", [(5,), (4, 3)])
def test_a_networks_step_follows_its_numerical_gradient(hidden):
    network, point = function(2, features="network", hidden=hidden), np.array([[0.3, 0.6]])
    network.weights[:] = before = np.random.default_rng(0).normal(size=len(network.weights))

    def output(weights):
        return outputs(network._replace(weights=weights), point)[0, 1]

    gradient = np.array([(output(before + h) - output(before - h)) / 2e-6 for h in 1e-6 * np.eye(len(before))])
    direction = gradient * np.where(np.arange(len(before)) < len(before) - 2 * (hidden[-1] + 1), _HIDDEN_RATE, 1)
    _move_output(network, point[0], 1, 0.01)
    assert network.weights - before == pytest.approx(0.01 * direction / (direction @ gradient), abs=1e-9)


@pytest.mark.parametrize(
    ("name", "options", "theirs"),
    [
        ("mountain-car", {}, "MountainCar-v0"),
        ("mountain-car", {"continuous": True}, "MountainCarContinuous-v0"),
        ("cart-pole", {}, "CartPole-v1"),
        ("pendulum", {}, "Pendulum-v1"),
    ],
)
def test_simulators_follow_gymnasium_step_for_step(name, options, theirs):
    other, ours = gym.make(theirs), bellmesh.make(name, **options)
    session, is_box = ours.open(np.zeros(1, np.uint64)), isinstance(ours.description.actions, Box)
    other.action_space.seed(0)
    for seed in range(3):
        other.reset(seed=seed)
        session.reset()
        state = np.array(other.unwrapped.state, float)
        session.engine.inner.state[0] = [*state, np.sin(state[0])] if name == "pendulum" else state
        for step in itertools.count():
            action = other.action_space.sample()
            if name == "mountain-car" and seed:  # Pushing along with the motion reaches the wall and the goal.
                push = np.sign(other.unwrapped.state[1])
                action = np.float32([push]) if is_box else int(push) + 1
            session.batch.action[0] = action
            session.step(1)
            seen, reward, *ends, _ = other.step(action)
            # Gymnasium rounds the continuous car's state, and the pendulum's torque, to single precision.
            assert session.batch.observation[0] == pytest.approx(seen, abs=1e-3 if is_box else 1e-6), step
            assert session.batch.reward[0] == pytest.approx(reward, abs=1e-3)
            assert [session.batch.terminated[0], session.batch.truncated[0]] == ends
            if any(ends):
                break


def test_lstd_on_a_table_is_exact_evaluation_of_the_empirical_model():
    more = {"policy": "uniform", "steps": 5000, "workers": 3}
    assert bellmesh.train("garnet", "lstd", **more).values == pytest.approx(
        bellmesh.train("garnet", "passive-adp", **more).values, rel=1e-6
    )


@pytest.mark.thorough
def test_passive_learners_on_features_find_the_values():
    run = bellmesh.train(
        "grid4x3",
        "td",
        policy="optimal",
        agent_options={"features": "grid", "resolution": 11, "step_size": 0.0005},
        steps=3_000_000,
    )
    assert run.values == pytest.approx(UTILITIES_4X3, abs=0.04)
    # With no push and no noise, x' = x / 2 costs x^2 / (1 - 0.95 / 4).
    halving = {"env_options": {"a": [[0.5]], "noise": 0}, "policy": lambda x: [0], "steps": 4000}
    for agent in ("lstd", "gptd"):
        run = bellmesh.train("lqr", agent, agent_options={"features": lambda x: x**2}, **halving)
        assert run.estimate.value_function(np.ones((1, 1))) == pytest.approx([-1 / (1 - 0.95 / 4)], rel=1e-3)


@pytest.mark.parametrize(
    ("env", "agent", "options", "theirs", "least"),
    [
        ("mountain-car", "sarsa", {}, "MountainCar-v0", -110),
        thorough("mountain-car", "q-learning", {"curiosity": "count"}, "MountainCar-v0", -130),
        ("cart-pole", "actor-critic", {}, "CartPole-v1", 475),
        ("cart-pole", "lspi", {}, "CartPole-v1", 475),
        ("cart-pole", "evolution", {}, "CartPole-v1", 475),
        ("cart-pole", "evolution", {"method": "es"}, "CartPole-v1", 475),
        ("pendulum", "cacla", {}, "Pendulum-v1", -200),
        thorough("pendulum", "cacla", {"features": "network", "scaled": True}, "Pendulum-v1", -250),
        thorough("pendulum", "actor-critic", {}, "Pendulum-v1", -250),
    ],
)
def test_saved_policies_do_well_on_gymnasiums_own_environments(env, agent, options, theirs, least, tmp_path):
    steps = 300_000 if agent == "lspi" else 2_000_000
    bellmesh.train(env, agent, agent_options=options, steps=steps, workers=2, out=tmp_path)
    other, returns = gym.make(theirs), []
    policy = bellmesh.load_policy(tmp_path, env)
    for seed in range(30):
        (seen, _), ends = other.reset(seed=seed), ()
        while not any(ends):
            seen, reward, *ends, _ = other.step(policy(seen))
            returns.append(reward)
    assert sum(returns) / 30 >= least


def test_cacla_comes_near_the_riccati_optimum_and_its_report_draws_it(tmp_path):
    a, b = np.array([[1, 0.1], [-0.05, 0.9]]), np.array([[0], [0.1]])
    cost = linalg.solve_discrete_are(0.95**0.5 * a, 0.95**0.5 * b, np.eye(2), [[0.1]])
    best = cost.trace() * (1 / 3 + 0.02**2 * 0.95 / 0.05)
    bellmesh.train("lqr", "cacla", out=tmp_path)
    assert bellmesh.evaluate("lqr", tmp_path, episodes=20_000).value.mean == pytest.approx(best, rel=0.05)
    assert {"report-costs.png", "report-policy.png"} <= {path.name for path in bellmesh.report(tmp_path).pictures}


@pytest.mark.parametrize("agent", ["actor-critic", "evolution"])
def test_a_run_with_features_continues_exactly(agent, tmp_path):
    def train(steps, **more):
        return bellmesh.train("cart-pole", agent, steps=steps, workers=2, **more)

    train(7001, out=tmp_path)
    assert_same_tables(train(30_003, out=tmp_path), train(30_003))


def test_divergence_stops_the_run_with_its_cause_and_keeps_the_last_good_checkpoint(tmp_path):
    with pytest.raises(Divergence, match=r"At step .* step_size.*last good checkpoint"):
        bellmesh.train("cart-pole", "actor-critic", agent_options={"step_size": 50.0}, workers=2, out=tmp_path)
    assert not (tmp_path / "policy.npz").exists()
    with np.load(tmp_path / "checkpoint.npz") as saved:
        assert np.abs(saved["shared.critic.weights"]).max() < 1e6


def test_a_rules_parameters_are_tuned_and_judged_on_fresh_seeds(tmp_path):
    rule = write(tmp_path / "rule.py", "def order(stock, s, S):\n    return max(0, S - stock) if stock <= s else 0")
    run = bellmesh.train(
        "inventory", "evolution", policy=f"{rule}:order", tune="s=0:20,S=0:20", steps=400_000, out=tmp_path / "out"
    )
    assert {type(value) for value in run.parameters.values()} == {int}
    assert run.policy_value == run.value.mean == pytest.approx(run.optimal_value, rel=0.02)
    assert bellmesh.evaluate("inventory", tmp_path / "out").value.mean == pytest.approx(run.policy_value)
    rule.write_text(rule.read_text() + " + 1")
    with pytest.raises(InputError, match="has changed since"):
        bellmesh.evaluate("inventory", tmp_path / "out")
    done = cli("train", "inventory", "--agent", "evolution", "--policy", f"{rule}:order", "--tune", "z=0:5")
    assert (done.returncode, "parameter of the rule: 'z'" in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("env", "agent", "options", "message"),
    [
        ("cart-pole", "adp", {}, "cannot take continuous observations. These can: actor-critic"),
        ("pendulum", "sarsa", {}, "cannot take continuous actions. These can: actor-critic, cacla, evolution"),
        ("cart-pole", "sarsa", {"features": "table"}, "needs discrete"),
        ("cart-pole", "sarsa", {"features": "tile"}, "Did you mean 'tiles'"),
        ("cart-pole", "sarsa", {"features": "rbf", "resolution": 500}, "Lower the resolution"),
        ("cart-pole", "lspi", {"features": "tiles"}, "at most 4,096 weights"),
        ("cart-pole", "sarsa", {"features": "belief"}, "needs a POMDP"),
        ("cart-pole", "sarsa", {"features": lambda seen: [np.nan]}, "finite numbers"),
    ],
)
def test_features_that_do_not_fit_are_refused_up_front(env, agent, options, message):
    with pytest.raises(InputError, match=message):
        bellmesh.train(env, agent, agent_options=options)


def ellipsoid(points):
    return ((points - 3) ** 2 * np.geomspace(1, 100, points.shape[1])).sum(axis=1)


@pytest.mark.parametrize(("size", "population"), [(2, 4), (3, 7), (5, 20), (40, 10), (2, 200)])
@pytest.mark.parametrize("cost", [ellipsoid, lambda points: points[:, 0], lambda points: ellipsoid(points) // 100])
def test_the_cma_update_is_that_of_the_cmaes_package(size, population, cost):
    # On the slope p_sigma grows long enough to stall p_c, and the rounded cost has ties.
    reference = cmaes.CMA(np.zeros(size), 0.5, seed=size, population_size=population)
    own = cma.Distribution(np.zeros(size), 0.5, np.eye(size), np.zeros((2, size)))
    rng = np.random.default_rng(population)
    for generation in range(20):
        samples = own.mean + own.sigma * rng.multivariate_normal(np.zeros(size), own.covariance, population)
        own = cma.updated(own, samples, -cost(samples), generation)
        reference.tell(list(zip(samples, cost(samples), strict=True)))
        assert own.mean == pytest.approx(reference.mean, rel=1e-9, abs=1e-9)
    # The package shows sigma and C only through its draws, which they must whiten to its seed's normal numbers.
    drawn = np.array([reference.ask() for _ in range(5)]) - reference.mean
    normal = np.random.RandomState(size).randn(5, size)
    distances = (drawn * np.linalg.solve(own.covariance, drawn.T).T).sum(axis=1) / own.sigma**2
    assert distances == pytest.approx((normal**2).sum(axis=1), rel=1e-9)


def test_cma_finds_the_least_point_of_an_ellipsoid():
    strategy = Strategy.of(np.zeros(5), 0.5, 12, "cma", seed=0)
    for _ in range(200):
        strategy.tell(-ellipsoid(strategy.samples))
    assert strategy.mean == pytest.approx(np.full(5, 3.0), abs=1e-6)
