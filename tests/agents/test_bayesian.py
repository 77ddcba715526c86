import itertools

import numpy as np
import pytest
from scipy import stats

import bellmesh
from bellmesh import MDP, InputError
from bellmesh.agents import state
from bellmesh.core.jit.kernels import kernel
from tests.support.helpers import build, step, stream, task, uniform

STATED = {"mass": 3.0, "reward_mean": 1.0, "reward_scale": 2.0, "reward_noise": 1.0, "noise_strength": 6.0}


@kernel
def _learn(learner, transition, rng):
    learner.learn(0, transition, rng)


def taught(learner, steps):
    learner = state.grown(learner, len(steps))
    for one in steps:
        _learn(learner, one, stream())
    return learner


def dense(model):
    moves = np.zeros((len(model.action), model.states.size))
    np.add.at(
        moves, (np.repeat(np.arange(len(moves)), np.diff(model.first_outcome)), model.next_state), model.probability
    )
    return moves


def test_draws_follow_the_dirichlet_and_the_normal_gamma():
    rewards = np.array([3.0, 5.0, 4.0, 0.0])
    learner = taught(
        build("psrl", **STATED), [step(0, 0, r, after) for r, after in zip(rewards, (1, 1, 1, 2), strict=True)]
    )
    draws = list(itertools.islice(learner.posterior.models(task()), 3000))
    for target, weight in enumerate((1, 4, 2)):
        assert stats.kstest([dense(one)[0, target] for one in draws], stats.beta(weight, 7 - weight).cdf).pvalue > 0.001
    weight, shape = 0.25 + 4, 3 + 2
    rate = 3 + ((rewards - 3) ** 2).sum() / 2 + 0.25 * 4 * (3 - 1) ** 2 / (2 * weight)
    truth = stats.t(2 * shape, (0.25 + 12) / weight, np.sqrt(rate / (shape * weight)))
    assert stats.kstest([one.reward[0] for one in draws], truth.cdf).pvalue > 0.001


def test_a_prior_model_counts_as_its_strength_and_tied_rows_share_their_data(tmp_path):
    path = tmp_path / "prior.csv"
    path.write_text("state,action,next_state,probability,reward\n0,0,1,.75,2\n0,0,0,.25,2\n1,0,0,.75,0\n1,0,1,.25,0\n")
    steps = [step(0, 0, 5, 0)] * 4
    for tie, second in ((None, [0.75, 0.25]), ("action", [3 / 8, 5 / 8])):
        learner = taught(build("psrl", task(2), prior=str(path), strength=4, tie=tie), steps)
        model = learner.posterior.mean_model(task(2))
        assert dense(model) == pytest.approx(np.array([[5 / 8, 3 / 8], second]))
        assert model.reward == pytest.approx([3.5, 0])
    with pytest.raises(InputError, match="Unknown state in the prior"):
        build("psrl", task(1), prior=str(path))


@pytest.mark.parametrize("agent", ["psrl", "gptd"])
def test_a_merged_posterior_is_that_of_one_learner_given_all_the_data(agent):
    rng = np.random.default_rng(0)
    steps = [step(*rng.integers(2, size=2).tolist(), rng.normal(), int(rng.integers(3))) for _ in range(60)]
    given = task(workers=3, policy=uniform(3) if agent == "gptd" else None)
    base = taught(build(agent, given), steps[:15])
    workers = [taught(state.load(build(agent, given), state.shared(base)), steps[i : i + 15]) for i in (15, 30, 45)]
    merged = state.merge(base, [state.change(one, state.shared(base)) for one in workers])
    whole = taught(build(agent, given), steps)
    assert merged.estimate(given).values == pytest.approx(whole.estimate(given).values, nan_ok=True)
    if agent == "psrl":
        assert merged.posterior.squares == pytest.approx(whole.posterior.squares)
    else:
        assert merged.uncertainty(given).high == pytest.approx(whole.uncertainty(given).high, nan_ok=True)


def test_gptd_is_gaussian_process_regression_on_the_rewards():
    given, rewards, visited = task(4, policy=uniform(4)), [1.0, 0.5, -2.0, 1.4], [0, 1, 2, 0]
    steps = [step(s, 0, r, s + 1, terminated=s == 2) for s, r in zip(visited, rewards, strict=True)]
    learner = taught(build("gptd", given, prior_sd=2.0, noise=0.3, length=1.5), steps)
    prior = 4 * np.exp(-(np.subtract.outer(range(4), range(4)) ** 2) / (2 * 1.5**2))
    seen = np.array([np.eye(4)[s] - 0.5 * (s != 2) * np.eye(4)[s + 1] for s in visited])
    gain = prior @ seen.T @ np.linalg.inv(seen @ prior @ seen.T + 0.09 * np.eye(4))
    found = learner.uncertainty(given)
    assert learner.estimate(given).values == pytest.approx(gain @ rewards, abs=1e-6)
    assert (found.high - found.low) / 2 == pytest.approx(
        1.959964 * np.sqrt(np.diag(prior - gain @ seen @ prior)), rel=1e-5
    )


def test_bayesian_q_on_a_bandit_has_the_posterior_of_a_normal_mean():
    given, rewards = task(1, discount=0.0), np.array([[1.0, 2.0, 6.0, 3.0], [2.0, 2.5, 1.0, 2.5]])
    learner = taught(build("bayesian-q", given), [step(0, a, r, 0, True) for a in (0, 1) for r in rewards[a]])
    variance = (rewards.var(axis=1) + 6**2 / 4) / 4  # The prior adds one deviation as large as the range.
    found = learner.uncertainty(given)
    assert (found.low[0], found.high[0]) == pytest.approx(stats.norm(3, variance[0] ** 0.5).interval(0.95))
    assert found.probability_best[0, 0] == pytest.approx(stats.norm.cdf(1 / variance.sum() ** 0.5), abs=0.06)


def test_the_posterior_over_the_policy_gradient_is_centred_on_the_true_one():
    given, rng = task(1, discount=0.0), np.random.default_rng(0)
    steps = [step(0, a, (1.0, 0.0)[a] + rng.normal(), 0, True) for a in rng.integers(2, size=4000).tolist()]
    mean, deviation = taught(build("bayesian-actor-critic", given), steps).gradient()
    assert deviation[0] == pytest.approx([0.25 * (2 / 2000) ** 0.5] * 2, rel=0.1)
    assert mean[0] == pytest.approx([0.25, -0.25], abs=3 * deviation[0, 0])


def coverage(models):
    """How often 95% intervals hold the optimal values of models drawn from the prior."""
    rng, hits = np.random.default_rng(0), []
    for seed in range(models):
        noise = 1 / np.sqrt(rng.gamma(3, 1 / 3, (3, 4, 1)))
        s, a, after = np.indices((3, 4, 3))
        model = MDP.from_transitions(
            s, a, after, rng.dirichlet([1, 1, 1], (3, 4)), 1 + 2 * noise * rng.normal(size=(3, 4, 1)), noise=noise
        )
        run = bellmesh.train(model, "psrl", agent_options=STATED, steps=60, lanes=1, discount=0.8, seed=seed)
        truth = bellmesh.solve(model, discount=0.8).values
        hits.append((run.value_intervals[:, 0] <= truth) & (truth <= run.value_intervals[:, 1]))
    return np.mean(hits)


def test_credible_intervals_are_honest(monkeypatch):
    monkeypatch.setattr("bellmesh.agents.learners.bayesian.credible._MOST_DRAWS", 39)
    assert 0.92 <= coverage(500) <= 0.98


def test_online_results_at_default_settings():
    def compare(env, agents, steps, seeds, options=None, **more):
        shuffled = {"shuffle_actions": True} | (options or {})
        return bellmesh.compare(env, agents, env_options=shuffled, steps=steps, seeds=seeds, **more)

    assert compare("chain", "beb", 1000, 500).agents["beb"]["total_reward"].mean >= 3200
    assert compare("double-loop", "beb", 1000, 500).agents["beb"]["total_reward"].mean >= 380
    assert (
        compare("double-loop", "bamcp", 1000, 2, agent_options={"simulations": 100})
        .agents["bamcp"]["total_reward"]
        .mean
        > 370
    )
    river = compare(
        "riverswim", ["psrl", "ucrl2", "q-learning"], 100_000, 20, agent_options={"ucrl2.average": True}
    ).agents
    assert river["psrl"]["regret"].mean < min(river[name]["regret"].mean for name in ("ucrl2", "q-learning")) / 2
    assert (
        compare("deep-sea", "psrl", 30 * 10_000, 2, {"size": 30}).scores.curves(0, "total_reward")[:, -1].min() > 1000
    )


def test_workers_that_share_a_posterior_share_the_cost_of_exploring():
    def regret(workers):
        more = {"steps": 2000 * workers, "workers": workers, "round_steps": 20, "mode": "online"}
        return np.mean([bellmesh.train("riverswim", "psrl", seed=seed, **more).regret for seed in range(8)]) / workers

    assert regret(8) < regret(1) / 3


def test_a_fixed_opponent_is_identified_and_answered():
    run = bellmesh.train(
        "matrix-game", "bayesian-opponent", env_options={"opponent": (0.2, 0.5, 0.3)}, steps=30_000, mode="online"
    )
    assert list(run.opponent["scissors"].values()) == pytest.approx([0.2, 0.5, 0.3], abs=0.02)
    assert run.optimal_value == pytest.approx(0.3 / 0.01)  # Scissors wins 0.5 and loses 0.2.
    assert run.policy_value >= 0.95 * run.optimal_value  # The first move is judged on one sighting.
    assert run.regret < 0.05 * 0.3 * 30_000
    learning = bellmesh.train("matrix-game", "bayesian-opponent", env_options={"opponent": "q-learning"}, steps=10_000)
    assert learning.total_reward > 500
    soccer = bellmesh.train("soccer", "bayesian-opponent", steps=50_000)
    assert soccer.policy_value >= 0.95 * soccer.optimal_value > 0


def test_games_have_their_known_values():
    dilemma = {"game": "prisoners-dilemma", "opponent": "tit-for-tat"}
    assert bellmesh.solve("matrix-game", env_options=dilemma, discount=0.9).start_value == pytest.approx(3 / 0.1)
    assert bellmesh.solve("matrix-game", env_options=dilemma, discount=0.1).start_value == pytest.approx(5 + 0.1 / 0.9)
    fair = bellmesh.evaluate("soccer", "uniform", env_options={"opponent": "uniform"})
    assert fair.value.mean == pytest.approx(0, abs=1e-6)
    for options in ({"opponent": (0.5, 0.2, 0.1)}, {"payoff": [[1, 2], [3]]}, {"opponent": "friendly"}):
        with pytest.raises(InputError):
            bellmesh.make("matrix-game", **options)
