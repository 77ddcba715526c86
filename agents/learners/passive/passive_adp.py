"""Passive adaptive dynamic programming (Russell and Norvig)."""

from typing import NamedTuple

import numpy as np

from bellmesh.agents.contract import ActionTable, Choice, Chooser, Estimate, Legal, Needs, Task, Transition, learner
from bellmesh.agents.parts.counts import Counts
from bellmesh.agents.planning.planner import evaluate
from bellmesh.core.streams import Stream


@learner(needs=Needs(passive=True))
class PassiveADP(NamedTuple):
    """Counts what it sees and solves for the policy's values on the model that the counts estimate.

    With R and P the mean rewards and the transition frequencies, and pi the frequencies of the actions taken:

        V(s) = sum_a pi(a | s) (R(s, a) + gamma sum_s' P(s' | s, a) V(s'))

    The textbook solves this after every step. Here it is solved only when a result is asked for. The counts are of
    shape (S, A), with one more entry for each distinct transition seen.
    """

    policy: Chooser
    """The policy that it follows and evaluates."""
    counts: Counts

    @classmethod
    def build(cls, task: Task, memory: float | None = None) -> PassiveADP:
        """`memory` is about how many recent visits each estimate rests on, for a world that changes."""
        return cls(task.followed(), Counts.of(task, memory))

    def act(self, lane: int, state: int, legal: Legal, rng: Stream) -> Choice:
        return self.policy.choose(state, 0, legal, rng)

    def learn(self, lane: int, step: Transition, rng: Stream) -> None:
        self.counts.record(step)

    def estimate(self, task: Task) -> Estimate:
        visits = self.counts.visits.sum(axis=1)
        if (model := self.counts.model(task)) is None:
            return Estimate.passive(visits, visits)
        followed = ActionTable.stochastic(self.counts.visits / np.where(visits > 0, visits, 1)[:, None])
        return Estimate.passive(evaluate(model, task.objective, followed).values, visits)
