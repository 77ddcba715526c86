"""Asking a `Controller` for actions from Python, in the environment's own values."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bellmesh.core.arrays import Array, Flags, Seeds
from bellmesh.core.errors import InputError
from bellmesh.core.jit.intrinsics import read, write
from bellmesh.core.jit.kernels import kernel
from bellmesh.core.spaces import Box
from bellmesh.core.streams import Stream, Use, spawn


class Episode:
    def __init__(self, controller: Any, seed: int = 0) -> None:
        self._observations, self._actions, self._model = controller.observations, controller.actions, controller.model
        self._player, self._counters, self._step = controller.player(1), spawn(seed, Use.EVALUATED_POLICY, 1), 0
        self._seen, self._taken = self._observations.array(1), self._actions.array(1)

    def act(self, observation: Any, legal: Any) -> Any:
        observations, actions = self._observations, self._actions
        if not isinstance(observations, Box):
            seen = observations.index(observation, "observation")
        elif np.size(observation) == observations.low.size and np.isfinite(observation).all():
            seen = np.ravel(observation)
        else:
            raise InputError(f"An observation is {observations.low.size} finite numbers, not {observation!r:.80}.")
        if legal is None:
            action, _ = self.choose(seen, self._model.actions_in(seen) if self._model else ())
        else:
            action, _ = self.choose(seen, [actions.index(one, "action") for one in legal])
        return action if isinstance(actions, Box) else actions.item(int(action))

    def choose(self, seen: Any, legal: Sequence[int]) -> tuple[Any, float]:
        """The same in indices, with the action's probability."""
        mask = np.full(self._actions.flags, not legal)
        mask[list(legal)], self._seen[0] = True, seen
        chance = _play(self._player, self._seen, self._step, self._taken, mask, self._counters)
        self._step += 1
        return self._taken[0].copy(), chance


@kernel
def _play(player: Any, seen: Array, step: int, taken: Array, legal: Flags, counters: Seeds) -> float:
    action, chance = player.play(0, read(seen, 0), step, read(taken, 0), legal, Stream(counters, 0))
    write(taken, 0, action)
    return float(chance)
