"""The Bayes filter: an exact belief over a POMDP's hidden states."""

from typing import NamedTuple

import numpy as np

from bellmesh.agents.contract import Filter
from bellmesh.agents.planning.pomdp.dynamics import Dynamics
from bellmesh.agents.state import Kept, Scratch, part
from bellmesh.core.errors import InputError
from bellmesh.core.spaces import Box, Encoded, Space
from bellmesh.envs.models.pomdp import POMDP

_MOST_ENTRIES = 2**28


@part
class Beliefs(NamedTuple):
    """A `Filter` whose views are exact beliefs. After the action a and the observation o:

        b'(s') is proportional to O(o | a, s') * sum over s of T(s' | s, a) b(s)

    After an observation that the belief ruled out, it starts again from O(o | a, s') alone, or from a uniform belief if
    no state can give that observation.
    """

    dynamics: Dynamics
    views: Kept
    """Shape (rows, hidden states)."""
    first: Scratch
    """Shape (hidden states,): the start distribution."""
    work: Scratch
    """Shape (hidden states,): working space."""

    @classmethod
    def of(cls, pomdp: POMDP, rows: int) -> Beliefs:
        return cls(
            Dynamics.of(pomdp), np.zeros((rows, len(pomdp.mdp.start))), pomdp.mdp.start, np.zeros(len(pomdp.mdp.start))
        )

    def start(self, row: int, observation: Encoded) -> None:
        """Set a row to the start distribution. A POMDP's first observation carries no information."""
        for state in range(len(self.first)):
            self.views[row, state] = self.first[state]

    def advance(self, row: int, source: int, action: int, observation: int) -> None:
        """Set a row to the update of the belief in row `source`, which may be the same row."""
        self.dynamics.predict(self.views[source], action, self.work)
        if self.dynamics.weigh(self.work, action, observation) == 0:
            self.work[:] = 1.0
            if self.dynamics.weigh(self.work, action, observation) == 0:
                self.work[:] = 1 / len(self.work)
        for state in range(len(self.work)):
            self.views[row, state] = self.work[state]


def belief_filter(pomdp: POMDP, rows: int) -> tuple[Filter, Space]:
    """Build a Bayes filter with that many rows, and return it with the space of its views."""
    if rows * (states := pomdp.mdp.states.size) > _MOST_ENTRIES:
        raise InputError(f"There is no room for {rows:,} beliefs over {states:,} states. Allow fewer episodes at once.")
    return Beliefs.of(pomdp, rows), Box(np.zeros(states), np.ones(states))
