"""The Bayes filter: an exact belief over a POMDP's hidden states."""

from typing import Any, NamedTuple

import numpy as np

from bellmesh.agents.contract import Filter
from bellmesh.agents.planning.pomdp.dynamics import Dynamics
from bellmesh.agents.state import Kept, Scratch, part
from bellmesh.core.errors import InputError
from bellmesh.core.spaces import Box, Space
from bellmesh.envs.models.pomdp import POMDP

_MOST_ENTRIES = 2**28


@part
class Beliefs(NamedTuple):
    """A filter whose views are beliefs.

    After an observation that the belief ruled out, it starts again from every state that can give that observation.
    """

    dynamics: Dynamics
    views: Kept
    first: Scratch
    work: Scratch

    @classmethod
    def of(cls, pomdp: POMDP, rows: int) -> "Beliefs":
        return cls(
            Dynamics.of(pomdp), np.zeros((rows, len(pomdp.mdp.start))), pomdp.mdp.start, np.zeros(len(pomdp.mdp.start))
        )

    def start(self, row: int, observation: Any) -> None:
        for state in range(len(self.first)):
            self.views[row, state] = self.first[state]

    def advance(self, row: int, source: int, action: int, observation: int) -> None:
        self.dynamics.predict(self.views[source], action, self.work)
        if self.dynamics.weigh(self.work, action, observation) == 0:
            self.work[:] = 1.0
            if self.dynamics.weigh(self.work, action, observation) == 0:
                self.work[:] = 1 / len(self.work)
        for state in range(len(self.work)):
            self.views[row, state] = self.work[state]


def belief_filter(pomdp: POMDP, rows: int) -> tuple[Filter, Space]:
    """A filter with that many rows, and the space of its views."""
    if rows * (states := pomdp.mdp.states.size) > _MOST_ENTRIES:
        raise InputError(f"There is no room for {rows:,} beliefs over {states:,} states. Allow fewer episodes at once.")
    return Beliefs.of(pomdp, rows), Box(np.zeros(states), np.ones(states))
