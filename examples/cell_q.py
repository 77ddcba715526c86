"""A learner for continuous observations: `bellmesh train cart-pole --agent examples/cell_q.py:CellQ`.

It uses none of Bellmesh's parts, so it shows all that a learner must do for itself.
"""

from typing import NamedTuple

import numpy as np

import bellmesh


@bellmesh.learner(needs=bellmesh.Needs(continuous_observations=True))
class CellQ(NamedTuple):
    """Q-learning on a grid of `cells` cells along each dimension of the observation."""

    q: bellmesh.Averaged
    low: bellmesh.Scratch
    width: bellmesh.Scratch
    cells: int
    step_size: float
    epsilon: float

    @classmethod
    def build(cls, task, cells: int = 6, step_size: float = 0.1, epsilon: float = 0.1, reach: float = 2.0):
        low, high = np.clip(task.observations.bounds(), -reach, reach)  # A bound may be infinite.
        q = np.zeros((cells**task.observations.dimensions, task.choices))
        return cls(q, low, (high - low) / cells, cells, step_size, epsilon)

    def cell(self, state):
        index = 0
        for i in range(len(state)):
            index = index * self.cells + min(self.cells - 1, max(0, int((state[i] - self.low[i]) / self.width[i])))
        return index

    def act(self, lane, state, legal, rng):
        best = bellmesh.best_action(self.q[self.cell(state)], legal)
        other, chance = bellmesh.any_legal(legal, rng)
        action = other if rng.uniform() < self.epsilon else best
        return action, self.epsilon * chance + (1 - self.epsilon) * (action == best)

    def learn(self, lane, step, rng):
        future = bellmesh.best_value(self.q[self.cell(step.next_state)], step.next_legal)
        row = self.q[self.cell(step.state)]
        row[step.action] += self.step_size * (step.target(future) - row[step.action])

    def estimate(self, task):
        return bellmesh.Estimate(policy=lambda state, legal: bellmesh.best_action(self.q[self.cell(state)], legal))
