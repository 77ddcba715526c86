"""Logs drawn from a model, by a sampler that shares no code with the simulators."""

import numpy as np
import polars as pl


def write_log(path, model, actions, epsilon, episodes, length, rng):
    """Returns the episodes' first states."""
    state = starts = rng.choice(len(model.start), episodes, p=model.start)
    running, paid, frames = np.cumsum(model.probability), model.outcome_rewards(), []
    keys = model.pair_state * model.actions.size + model.action
    for step in range(length):
        usual = np.searchsorted(keys, state * model.actions.size + actions[state])
        pair = np.where(
            rng.random(episodes) < epsilon, rng.integers(model.first_pair[state], model.first_pair[state + 1]), usual
        )
        outcome = np.minimum(np.searchsorted(running, pair + rng.random(episodes)), model.first_outcome[pair + 1] - 1)
        reward = paid[outcome] + (0 if model.noise is None else model.noise[pair] * rng.standard_normal(episodes))
        states, labels = np.array(model.states.labels()), np.array(model.actions.labels())
        columns = {
            "episode": np.arange(episodes),
            "step": step,
            "state": states[state],
            "action": labels[model.action[pair]],
        }
        state = model.next_state[outcome]
        frames.append(
            pl.DataFrame(
                columns | {"next_state": states[state]} | ({"cost": -reward} if model.costs else {"reward": reward})
            )
        )
    pl.concat(frames).sort("episode", "step").write_csv(path)
    return starts
