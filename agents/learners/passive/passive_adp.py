"""Passive adaptive dynamic programming (Russell and Norvig)."""

from typing import Any, NamedTuple

import numpy as np

from bellmesh.agents.contract import ActionTable, Estimate, Needs, Task, Transition, learner
from bellmesh.agents.parts.counts import Counts
from bellmesh.agents.planning.planner import evaluate
from bellmesh.core.streams import Stream


@learner(needs=Needs(passive=True))
class PassiveADP(NamedTuple):
    """Counts what it sees and solves for the policy's values on the model that the counts estimate."""

    policy: Any
    counts: Counts

    @classmethod
    def build(cls, task: Task, memory: float | None = None) -> "PassiveADP":
        return cls(task.followed(), Counts.of(task, memory))

    def act(self, lane: int, state: int, legal: Any, rng: Stream) -> Any:
        return self.policy.choose(state, 0, legal, rng)

    def learn(self, lane: int, step: Transition, rng: Stream) -> None:
        self.counts.record(step)

    def estimate(self, task: Task) -> Estimate:
        visits = self.counts.visits.sum(axis=1)
        if (model := self.counts.model(task)) is None:
            return Estimate.passive(visits, visits)
        followed = ActionTable.stochastic(self.counts.visits / np.where(visits > 0, visits, 1)[:, None])
        return Estimate.passive(evaluate(model, task.objective, followed).values, visits)
