"""Each learner's steps a second on one core, at default settings."""

import gymnasium as gym
import numpy as np
from harness import best, cores, peer, rate, row, timed

import bellmesh


def speed(env, agent, steps=60_000_000, **more):
    with cores(1):
        return rate(bellmesh.train(env, agent, steps=steps, **more))


def time_model_free():
    for env in ("gym:FrozenLake8x8-v1", "gym:Taxi-v4"):
        base = speed(env, "q-learning")
        for agent in ("double-q", "sarsa", "expected-sarsa", "actor-critic", "td", "direct-utility"):
            policy = "optimal" if agent in ("td", "direct-utility") else None
            row(f"`{agent}`, {env[4:]}", speed(env, agent, policy=policy), "steps/s", base, "`q-learning`", "0.5x")


def time_traces():
    def traced(states):
        return speed("garnet", "sarsa", 5_000_000, env_options={"states": states}, agent_options={"trace": 0.8})

    row("`sarsa` with trace 0.8, 20,000 states", traced(20_000), "steps/s", traced(200), "200 states")


def time_model_based():
    row("`adp`, Taxi, first 200,000 steps", speed("gym:Taxi-v4", "adp", 200_000), "steps/s", target="2M")
    row("`adp`, Taxi, 20 million steps", speed("gym:Taxi-v4", "adp", 20_000_000), "steps/s", target="2M")
    with cores(1):
        theirs = peer("rlberry", "c_exploration.py")
    for length, horizon, steps in ((10, 20, 2_000_000), (50, 100, 500_000)):
        state = np.arange(length)[:, None, None]
        moves = np.clip(state + np.array([[1, -1], [-1, 1]]), 0, length - 1)
        reward = (state == length - 1) + 0.05 * (state == 0)
        chain = bellmesh.MDP.from_transitions(state, [[0], [1]], moves, [0.9, 0.1], reward, start=0)
        ours = speed(chain, "ucbvi", steps, horizon=horizon, mode="online")
        row(
            f"`ucbvi`, chain of {length}",
            ours,
            "steps/s",
            best(theirs, states=length, real_time_dp=False),
            "rlberry",
            "50x",
        )


def time_python_environments():
    makers = {
        "Blackjack": lambda: gym.make("Blackjack-v1", disable_env_checker=True),
        "FrozenLake, wrapped": lambda: gym.Wrapper(gym.make("FrozenLake-v1", disable_env_checker=True)),
    }
    for name, make in makers.items():
        env, steps = make(), 200_000
        actions = np.random.default_rng(0).integers(env.action_space.n, size=steps).tolist()

        def alone(env=env, actions=actions):
            env.reset(seed=0)
            for action in actions:
                _, _, terminated, truncated, _ = env.step(action)
                if terminated or truncated:
                    env.reset()

        # ActorOptions at random on both sides keeps the episodes, and so the number of resets, alike.
        ours = max(speed(make, "q-learning", steps, agent_options={"epsilon": 1}) for _ in range(2))
        row(
            f"Q-learning on {name}, stepped in Python",
            ours,
            "steps/s",
            steps / timed(alone, 2),
            "stepping alone",
            "0.8x",
        )
