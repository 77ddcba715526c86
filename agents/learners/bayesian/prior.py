"""What a user believes before any data, as options and as arrays."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from bellmesh.agents.contract import Task
from bellmesh.agents.state import Scratch, part
from bellmesh.core.arrays import Array, read_only
from bellmesh.core.errors import InputError
from bellmesh.core.objective import MAX_REWARD
from bellmesh.core.options import in_range
from bellmesh.envs.models.mdp import MDP


@dataclass(frozen=True)
class PriorOptions:
    """The options that set the prior. What is left out is taken from the data so far."""

    mass: float | None = None
    """The Dirichlet's total weight for each state and action, spread evenly over the next states."""
    reward_mean: float | None = None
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

    def numbers(self) -> tuple[float, ...]:
        """With NaN for those left out."""
        for name in ("mass", "reward_scale", "reward_noise", "noise_strength", "strength"):
            if (value := getattr(self, name)) is not None:
                in_range(name, value, 1 / MAX_REWARD if name.startswith("reward") else 1e-9, MAX_REWARD)
        in_range("reward_mean", self.reward_mean or 0, -MAX_REWARD, MAX_REWARD)
        stated = self.mass, self.reward_mean, self.reward_scale, self.reward_noise, self.noise_strength
        return tuple(np.nan if value is None else float(value) for value in stated)


@part
class Expected(NamedTuple):
    """A prior model. Pair `p` has the entries from `first[p]` to `first[p + 1]`, and tied entries share a `slot`."""

    first: Scratch
    target: Scratch
    slot: Scratch
    weight: Scratch
    """Of each slot."""
    reward: Scratch
    strength: float

    @classmethod
    def of(cls, prior_options: PriorOptions, task: Task) -> "Expected":
        (states, actions), model = task.shape, prior_options.prior
        rewards, first = np.zeros(states * actions), np.zeros(states * actions + 1, np.int64)
        if not isinstance(model, MDP):
            if model is not None or prior_options.tie:
                raise InputError("prior must be a model whose state is not hidden, and tie needs one.")
            return cls(*map(read_only, (first, first[:0], first[:0], rewards[:0], rewards)), 0.0)  # type: ignore[call-arg,arg-type]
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
        leaders: dict[Any, int] = {}
        for p in np.unique(pair).tolist() if prior_options.tie else ():
            row = slice(first[p], first[p + 1])
            key = chance[row].round(9).tobytes(), p % actions if prior_options.tie == "action" else 0
            slot[row] += leaders.setdefault(key, first[p]) - first[p]
        used, slot = np.unique(slot, return_inverse=True)
        arrays = first, target, slot, prior_options.strength * chance[used], rewards
        return cls(*map(read_only, arrays), float(prior_options.strength))  # type: ignore[call-arg,arg-type]

    def covers(self, pair: int) -> bool:
        return bool(self.first[pair + 1] > self.first[pair])

    def lists(self, pair: int, target: int) -> bool:
        for entry in range(self.first[pair], self.first[pair + 1]):  # noqa: SIM110
            if self.target[entry] == target:
                return True
        return False


def _matched(own: Any, space: Any, kind: str) -> Array:
    return np.array([space.index(label, f"{kind} in the prior:") for label in own.labels()], np.int64)
