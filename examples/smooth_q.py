"""A learner in one file: `bellmesh train gym:Taxi-v4 --agent examples/smooth_q.py:SmoothQ -a softness=0.05`."""

import math
from typing import NamedTuple

import bellmesh


@bellmesh.learner
class SmoothQ(NamedTuple):
    """Q-learning with the mellowmax of the next state's values in place of their maximum."""

    q: bellmesh.Table
    explore: bellmesh.Explorer
    softness: float

    @classmethod
    def build(cls, task, exploring: bellmesh.Exploring, stepping: bellmesh.Stepping, softness: float = 0.001):
        q = bellmesh.Table.of(task, stepping, task.shape, exploring.optimism)
        return cls(q, exploring.rule(task), softness)

    def act(self, lane, state, legal, rng):
        return self.explore.choose(state, self.q.values[state], legal, rng)

    def learn(self, lane, step, rng):
        values = self.q.values[step.next_state]
        best, total, count = bellmesh.best_value(values, step.next_legal), 0.0, 0
        for action in range(len(step.next_legal)):
            if step.next_legal[action]:
                total += math.exp((values[action] - best) / self.softness)
                count += 1
        future = best + self.softness * math.log(total / count) if count else 0.0
        self.q.update(step.state, step.action, step.target(future))
        self.explore.observe(step)

    def estimate(self, task):
        return bellmesh.Estimate.greedy(self.q.values, self.q.visits)
