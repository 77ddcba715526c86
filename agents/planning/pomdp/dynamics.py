"""Exact beliefs over the hidden states of a POMDP."""

from typing import NamedTuple

import numpy as np

from bellmesh.agents.state import Scratch, part
from bellmesh.core.arrays import Floats, read_only, unsigned
from bellmesh.envs.models.pomdp import POMDP


@part
class Dynamics(NamedTuple):
    """Row `action * states + state` of the moves and of the sensor. A move that ends the episode is left out."""

    first_move: Scratch
    next_state: Scratch
    probability: Scratch
    first_signal: Scratch
    observation: Scratch
    chance: Scratch
    states: int

    @classmethod
    def of(cls, pomdp: POMDP) -> "Dynamics":
        arrays = [
            read_only(array)
            for matrix in (pomdp.moves, pomdp.sensor)
            for array in (matrix.indptr.astype(np.uint32), matrix.indices.astype(np.uint32), matrix.data)
        ]
        return cls(*arrays, pomdp.mdp.states.size)  # type: ignore[call-arg,arg-type]

    def moves(self, action: int, state: int) -> range:
        row = unsigned(action * self.states + state)
        return range(unsigned(self.first_move[row]), unsigned(self.first_move[row + unsigned(1)]))

    def signals(self, action: int, state: int) -> range:
        row = unsigned(action * self.states + state)
        return range(unsigned(self.first_signal[row]), unsigned(self.first_signal[row + unsigned(1)]))

    def predict(self, belief: Floats, action: int, into: Floats) -> None:
        into[:] = 0.0
        for state in range(self.states):
            if belief[state] > 0:
                for move in self.moves(action, state):
                    into[self.next_state[move]] += belief[state] * self.probability[move]

    def weigh(self, belief: Floats, action: int, observation: int) -> float:
        """Apply Bayes's rule, and return the probability of the observation. If that is 0, so is the belief."""
        total = 0.0
        for state in range(self.states):
            if belief[state] > 0:
                likelihood = 0.0
                for signal in self.signals(action, state):
                    likelihood += self.chance[signal] * (self.observation[signal] == observation)
                belief[state] *= likelihood
                total += belief[state]
        for state in range(self.states if total > 0 else 0):
            belief[state] /= total
        return total
