"""The prior over MDPs: the options that set it, and a user's prior model as arrays."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from bellmesh.agents.contract import Task
from bellmesh.agents.state import Scratch, part
from bellmesh.core.arrays import Array, read_only
from bellmesh.core.errors import InputError
from bellmesh.core.objective import MAX_REWARD
from bellmesh.core.options import in_range
from bellmesh.core.spaces import Finite, Space, require_indexed
from bellmesh.envs.models.mdp import MDP


@dataclass(frozen=True)
class PriorOptions:
    """The options that set the prior. What is left out is taken from the data so far."""

    mass: float | None = None
    """The Dirichlet's total weight for each state and action, spread evenly over the next states."""
    reward_mean: float | None = None
    """The prior mean of each pair's mean reward. By default the best reward seen."""
    reward_scale: float | None = None
    """The standard deviation of a mean reward, if the noise is `reward_noise`."""
    reward_noise: float | None = None
    """A guess at the standard deviation of a reward about its mean."""
    noise_strength: float = 2.0
    """How many steps that guess is worth."""
    prior: MDP | str | None = None
    """A model of what is expected. It may leave out states and actions."""
    strength: float = 10.0
    """How many steps that model is worth, for each state and action."""
    tie: Literal["action", "all"] | None = None
    """Rows of that model that list the same probabilities are one unknown: for each action, or across them all."""

    def numbers(self) -> tuple[float, float, float, float, float]:
        """The checked mass, reward_mean, reward_scale, reward_noise and noise_strength, with NaN for those left out."""
        for name in ("mass", "reward_scale", "reward_noise", "noise_strength", "strength"):
            if (value := getattr(self, name)) is not None:
                in_range(name, value, 1 / MAX_REWARD if name.startswith("reward") else 1e-9, MAX_REWARD)
        in_range("reward_mean", self.reward_mean or 0, -MAX_REWARD, MAX_REWARD)
        stated = self.mass, self.reward_mean, self.reward_scale, self.reward_noise
        mass, mean, scale, noise = (np.nan if value is None else float(value) for value in stated)
        return mass, mean, scale, noise, float(self.noise_strength)


@part
class PriorModel(NamedTuple):
    """A user's prior model as Dirichlet pseudo-counts, in compressed sparse rows. It is empty if there is none.

    Entries that are tied share a *slot*, whose pseudo-count and data they pool. Otherwise each has its own.
    """

    first: Scratch
    """Pair p = s A + a has the entries from `first[p]` up to `first[p + 1]`."""
    target: Scratch
    """Each entry's next state, or S for the end of the episode."""
    slot: Scratch
    """Each entry's slot."""
    weight: Scratch
    """Each slot's pseudo-count: `strength` times its probability."""
    reward: Scratch
    """Each pair's prior mean reward."""
    strength: float

    @classmethod
    def of(cls, prior_options: PriorOptions, task: Task) -> PriorModel:
        """The model in `prior_options`, matched to the task's states and actions by name."""
        (states, actions), model = task.shape, prior_options.prior
        rewards, first = np.zeros(states * actions), np.zeros(states * actions + 1, np.int64)
        if not isinstance(model, MDP):
            if model is not None or prior_options.tie:
                raise InputError("prior must be a model whose state is not hidden, and tie needs one.")
            no_entries, no_slots = read_only(first[:0]), read_only(rewards[:0])
            return cls(read_only(first), no_entries, no_entries, no_slots, read_only(rewards), 0.0)
        state_of, action_of = (
            _matched(model.states, task.observations, "state"),
            _matched(model.actions, task.actions, "action"),
        )
        pair = state_of[model.pair_state] * actions + action_of[model.action]
        rewards[pair] = model.reward
        target = (
            state_of[model.next_state]
            if model.terminal is None
            else np.where(model.terminal, states, state_of[model.next_state])
        )
        keys, listed, inverse = np.unique(
            np.repeat(pair, np.diff(model.first_outcome)) * (states + 1) + target,
            return_index=True,
            return_inverse=True,
        )
        chance = np.bincount(inverse, model.probability)
        order = np.lexsort((listed, -chance.round(9), keys // (states + 1)))
        (pair, target), chance = np.divmod(keys[order], states + 1), chance[order]
        first = np.searchsorted(pair, np.arange(states * actions + 1))
        slot = np.arange(len(pair))
        leaders: dict[tuple[bytes, int], int] = {}
        for p in np.unique(pair).tolist() if prior_options.tie else ():
            row = slice(first[p], first[p + 1])
            key = chance[row].round(9).tobytes(), p % actions if prior_options.tie == "action" else 0
            slot[row] += leaders.setdefault(key, first[p]) - first[p]
        used, slot = np.unique(slot, return_inverse=True)
        entries, strength = (read_only(first), read_only(target), read_only(slot)), float(prior_options.strength)
        return cls(*entries, read_only(strength * chance[used]), read_only(rewards), strength)

    def covers(self, pair: int) -> bool:
        """Whether the model says anything of this pair."""
        return bool(self.first[pair + 1] > self.first[pair])

    def lists(self, pair: int, target: int) -> bool:
        """Whether the model has an entry for this transition."""
        for entry in range(self.first[pair], self.first[pair + 1]):  # noqa: SIM110
            if self.target[entry] == target:
                return True
        return False


def _matched(own: Finite, space: Space, kind: str) -> Array:
    """The index in `space` of each member of `own`, by name."""
    listed = require_indexed(space, "A prior model")
    return np.array([listed.index(label, f"{kind} in the prior:") for label in own.labels()], np.int64)
