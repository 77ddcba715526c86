"""The result of `infer_reward`."""

from dataclasses import dataclass, field

import numpy as np

from bellmesh.core.arrays import Arrays, Floats
from bellmesh.results.base import HIDDEN, OPTIONAL
from bellmesh.results.tables import Tables
from bellmesh.server.runs.folder import RunFolder


@dataclass(frozen=True, kw_only=True)
class Inference(Tables):
    """The posterior of the rewards that demonstrations pursue, and a policy that imitates them.

    `policy` is the apprentice's, which is optimal for the mean rewards. `values` are under those too.
    """

    rewards: Floats
    """The posterior mean of each state's reward."""
    reward_intervals: Floats
    r_hat: float
    """The worst over the states."""
    effective_sample_size: float
    converged: bool
    unidentified: list[str]
    """The states whose reward is almost as uncertain as it was under the prior."""
    agreement: float
    """The share of the demonstrated actions that the apprentice takes too."""
    policy_value: float | None = field(default=None, metadata=OPTIONAL)
    optimal_value: float | None = field(default=None, metadata=OPTIONAL)
    """Under the model's own rewards, which the inference never sees."""
    samples: Floats = field(repr=False, metadata=HIDDEN)
    """By chain, draw, and state that has an action."""

    def save(self, folder: RunFolder) -> None:
        from bellmesh.envs.files.csv_output import names_of, write_csv

        states, (low, high) = self.spaces[0], self.reward_intervals.T
        with folder.writing("rewards.csv") as file:
            write_csv(
                file,
                {"state": names_of(states, np.arange(states.size)), "reward": self.rewards, "low": low, "high": high},
            )
        super().save(folder)

    def _view(self) -> Arrays:
        return super()._view() | {"rewards": self.rewards, "reward_intervals": self.reward_intervals}
