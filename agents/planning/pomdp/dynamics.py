"""A POMDP's transition and observation probabilities in a form for kernels, and the exact update of a belief."""

from typing import NamedTuple

import numpy as np

from bellmesh.agents.state import Scratch, part
from bellmesh.core.arrays import Floats, read_only, unsigned
from bellmesh.envs.models.pomdp import POMDP


@part
class Dynamics(NamedTuple):
    """P and Z as compressed sparse rows, each with the row `action * states + state`.

    A *move* is an entry of P(. | s, a), and an *emission* one of Z(. | a, s'). A move that ends the episode is left
    out, so a row of P may sum to less than 1. `predict` and then `weigh` make the Bayes filter:

        b'(s') = Z(o | a, s') * sum_s P(s' | s, a) b(s) / Pr(o | b, a)
    """

    first_move: Scratch
    next_state: Scratch
    probability: Scratch
    first_emission: Scratch
    observation: Scratch
    likelihood: Scratch
    states: int

    @classmethod
    def of(cls, pomdp: POMDP) -> Dynamics:
        moves, sensor = pomdp.moves, pomdp.sensor
        return cls(
            first_move=read_only(moves.indptr.astype(np.uint32)),
            next_state=read_only(moves.indices.astype(np.uint32)),
            probability=read_only(moves.data),
            first_emission=read_only(sensor.indptr.astype(np.uint32)),
            observation=read_only(sensor.indices.astype(np.uint32)),
            likelihood=read_only(sensor.data),
            states=pomdp.mdp.states.size,
        )

    def moves(self, action: int, state: int) -> range:
        """The positions in `next_state` and `probability` of the moves from `state`."""
        row = unsigned(action * self.states + state)
        return range(unsigned(self.first_move[row]), unsigned(self.first_move[row + unsigned(1)]))

    def emissions(self, action: int, state: int) -> range:
        """The positions in `observation` and `likelihood` of what can be seen on arriving in `state`."""
        row = unsigned(action * self.states + state)
        return range(unsigned(self.first_emission[row]), unsigned(self.first_emission[row + unsigned(1)]))

    def predict(self, belief: Floats, action: int, into: Floats) -> None:
        """Set into[s'] = sum_s P(s' | s, action) belief[s]. Both have shape (S,)."""
        into[:] = 0.0
        for state in range(self.states):
            if belief[state] > 0:
                for move in self.moves(action, state):
                    into[self.next_state[move]] += belief[state] * self.probability[move]

    def weigh(self, belief: Floats, action: int, observation: int) -> float:
        """Condition a predicted belief on an observation, in place, and return the observation's probability.

        If that is 0, the belief is left all zeros.
        """
        total = 0.0
        for state in range(self.states):
            if belief[state] > 0:
                matching = 0.0
                for emission in self.emissions(action, state):
                    matching += self.likelihood[emission] * (self.observation[emission] == observation)
                belief[state] *= matching
                total += belief[state]
        for state in range(self.states if total > 0 else 0):
            belief[state] /= total
        return total
