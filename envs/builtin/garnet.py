"""Random models."""

import dataclasses

import numpy as np

from bellmesh.core.options import in_range
from bellmesh.envs.models.mdp import MDP
from bellmesh.envs.tables.building import check_size


def garnet(states: int = 100, actions: int = 4, branching: int = 3, noise: float = 0.0, seed: int = 0) -> MDP:
    """A random model: each action has a few random successors and a reward in [0, 1], plus normal noise."""
    from scipy import sparse

    for name, value, least in (("states", states, 1), ("actions", actions, 1), ("noise", noise, 0), ("seed", seed, 0)):
        in_range(name, value, least)
    in_range("branching", branching, 1, states)
    pairs = states * actions
    check_size("garnet", states, pairs * branching)
    rng = np.random.default_rng(seed)
    # Sorted draws from a range shortened by branching - 1 become distinct when 0, 1, 2, ... are added.
    successors = rng.integers(states - branching + 1, size=(pairs, branching), dtype=np.int32)
    successors.sort(axis=1)
    successors += np.arange(branching, dtype=np.int32)
    probability = rng.standard_exponential((pairs, branching))
    probability /= probability.sum(axis=1, keepdims=True)
    first = np.arange(0, pairs * branching + 1, branching, dtype=np.int32)
    matrix = sparse.csr_array((probability.ravel(), successors.ravel(), first), shape=(pairs, states))
    model = MDP.from_arrays(matrix, rng.random((states, actions)), name="garnet")
    return dataclasses.replace(model, noise=np.full(pairs, noise)) if noise else model
