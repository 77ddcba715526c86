from typing import Any, NamedTuple

import numpy as np
import pytest

import bellmesh
from bellmesh.agents.agent import Agent
from tests.support import sims
from tests.support.helpers import cli


def online(env, agent, steps, env_options=None, **options):
    return bellmesh.train(env, agent, steps=steps, mode="online", env_options=env_options, agent_options=options)


def test_exploring_starts_reach_states_that_an_online_stream_cannot():
    island = bellmesh.MDP.from_transitions([0, 1], 0, [0, 1], 1.0, 1.0, start=0)
    assert bellmesh.train(island, "q-learning", steps=10_000).unvisited == 0
    run = online(island, "q-learning", 10_000)
    assert (run.unvisited, run.episodes, run.to_json()["values"]["1"]) == (1, 0, None)


def test_regret_adds_up_the_gaps_of_the_actions_taken():
    run = online("bandit", "q-learning", 10_000, {"means": (0.2, 0.7, 0.6)})
    assert run.regret == pytest.approx(run.learner.q.visits[0] @ [0.5, 0, 0.1], abs=0.05)
    assert (np.diff(run.curve["regret"]) >= 0).all()
    # With no chance in the model, regret over whole episodes is exactly the reward lost.
    episodes = bellmesh.train("double-loop", "ucbvi", steps=5000, horizon=10, mode="online")
    assert episodes.regret == pytest.approx(500 * 4 - episodes.total_reward)


@pytest.mark.parametrize("agent", ["q-learning", "adp"])
def test_a_learner_that_forgets_follows_a_switch(agent):
    world = {"means": (0.9, 0.1), "then.means": (0.1, 0.6), "switch_at": 50_000}
    options = {"epsilon": 0.1} | ({} if agent == "adp" else {"step_halving": 1})
    remembers, forgets = (online("bandit", agent, 55_000, world, **options, memory=memory) for memory in (None, 200))
    assert (remembers.policy_value, forgets.policy_value, forgets.optimal_value) == pytest.approx(
        (0.1, 0.6, 0.6), abs=1e-5
    )
    assert forgets.regret < remembers.regret


def test_forgotten_counts_stay_a_model_when_workers_merge():
    counts = bellmesh.train("chain", "adp", steps=200_000, workers=4, agent_options={"memory": 50}).learner.counts
    assert counts.times.min() >= 0
    assert counts.times.sum() == pytest.approx(counts.visits.sum())
    assert counts.visits.max() < 5 * 100


@pytest.mark.parametrize(
    ("agent", "options"),
    [
        ("q-learning", {"curiosity": "count"}),
        ("q-learning", {"curiosity": "error"}),
        ("q-learning", {"optimism": 1, "epsilon": 0}),
        ("adp", {}),
        ("adp", {"seek": True}),
    ],
)
def test_directed_exploration_solves_what_dithering_cannot(agent, options):
    assert online("deep-sea", "q-learning", 1_000_000, {"size": 20}).policy_value < 0.01
    assert online("deep-sea", agent, 1_000_000, {"size": 20}, **options).policy_value == pytest.approx(0.99)


def test_until_gap_stops_on_the_exact_gap_and_stays_stopped(tmp_path):
    first, again = (
        bellmesh.train("gym:FrozenLake8x8-v1", "q-learning", until_gap=0.004, out=tmp_path) for _ in range(2)
    )
    assert first.converged
    assert 0.4146 - first.policy_value <= first.gap <= 0.004
    assert first.steps == again.steps < 10**8
    assert cli("train", "gym:Taxi-v4", "--agent", "q-learning", "--until-gap", 0.01, "--steps", 500).returncode == 1


def test_until_gap_with_no_model_gives_a_bound_that_holds():
    model = bellmesh.make("garnet", states=8, noise=0.3)
    with bellmesh.serve_env(model) as server:
        for seed, gap in enumerate((1.0, 0.2, 0.05)):
            run = bellmesh.train(f"grpc://{server.address}", "q-learning", until_gap=gap, discount=0.7, seed=seed)
            loss = bellmesh.evaluate(model, "optimal", against=run, discount=0.7).difference.low
            assert run.converged
            assert loss <= run.gap <= gap
    with pytest.raises(bellmesh.InputError, match="discount below 1"):
        bellmesh.train(sims.Signed, "q-learning", until_gap=0.1, discount=1)


def test_a_deadline_counts_misses_and_cuts_planning():
    def run(deadline):
        return bellmesh.train("riverswim", "ucbvi", steps=2000, horizon=20, mode="online", deadline=deadline)

    unhurried, impossible = run(1000), run(1e-12)
    assert (unhurried.deadline_misses, impossible.deadline_misses) == (0, 2000)
    assert unhurried.learner.q.any()
    assert np.count_nonzero(impossible.learner.q) < np.count_nonzero(unhurried.learner.q)
    for more in ({"deadline": 1}, {"until_gap": 1, "mode": "online"}):
        with pytest.raises(bellmesh.InputError, match=r"is for o\w+line runs"):
            bellmesh.train("riverswim", "adp", **more)


@bellmesh.learner
class Scored(NamedTuple):
    """Another learner, and the return of each of its first 500 episodes."""

    inner: Any
    returns: bellmesh.Summed
    episode: bellmesh.Kept

    @classmethod
    def build(cls, task, agent: str):
        inner = Agent.named(agent, {"epsilon": 0.1, "step_size": 0.5}).build(task)
        return cls(inner, np.zeros(501), np.zeros(1, np.int64))

    def begin(self, lane):
        self.inner.begin(lane)

    def act(self, lane, state, legal, rng):
        return self.inner.act(lane, state, legal, rng)

    def learn(self, lane, step, rng):
        self.inner.learn(lane, step, rng)
        self.returns[min(self.episode[0], 500)] += step.reward
        self.episode[0] += step.terminated

    def estimate(self, task):
        return bellmesh.Estimate(self.inner.estimate(task).values)


@pytest.mark.parametrize(("agent", "figure"), [("sarsa", -26.7), ("q-learning", -49.3)])
def test_the_cliff_figure(agent, figure):
    cliff, more = (
        bellmesh.make("cliff"),
        {"steps": 20_000, "round_steps": 20_000, "mode": "online", "agent_options": {"agent": agent}},
    )
    runs = [bellmesh.train(cliff, Scored, seed=seed, **more) for seed in range(200)]
    assert min(run.episodes for run in runs) >= 500
    assert np.mean([run.learner.returns[400:500] for run in runs]) == pytest.approx(figure, abs=1.6)
