"""Least-squares policy iteration, LSPI (Lagoudakis and Parr, 2003)."""

from typing import Any, NamedTuple

from bellmesh.agents.contract import Estimate, Needs, Task, Transition, learner
from bellmesh.agents.functions.features import FeatureOptions
from bellmesh.agents.learners import estimates
from bellmesh.agents.learners.least_squares.equations import Equations, linear_for
from bellmesh.agents.parts.exploring import Exploring
from bellmesh.agents.parts.selection import best_action
from bellmesh.core.options import in_range
from bellmesh.core.streams import Stream

CONTROL = Needs(continuous_observations=True, longest_round=2**16, usual_steps=300_000)


@learner(needs=CONTROL)
class LSPI(NamedTuple):
    """After each round, solves for the action values of its greedy policy, which makes the next policy.

    It keeps sums and no steps, so those made under earlier policies fade: a share `keep` outlasts each round.
    """

    q: Any
    equations: Equations
    explore: Any
    keep: float

    @classmethod
    def build(cls, task: Task, exploring: Exploring, feature_options: FeatureOptions, keep: float = 0.8) -> "LSPI":
        in_range("keep", keep, 0, 1)
        q = linear_for(task, feature_options, task.choices, 100)
        return cls(q, Equations.of(q), exploring.rule(task, feature_options=feature_options), float(keep))

    def act(self, lane: int, state: Any, legal: Any, rng: Stream) -> Any:
        return self.explore.choose(state, self.q.values[self.q.locate(lane, state)], legal, rng)

    def learn(self, lane: int, step: Transition, rng: Stream) -> None:
        self.q.note(step)
        row, after = self.q.features.row(lane, step.state), self.q.locate(lane, step.next_state)
        self.equations.add(self.q, step, row, step.action, after, best_action(self.q.values[after], step.next_legal))
        self.explore.observe(step)

    def settle(self) -> None:
        self.equations.solve(self.q, 1e-5)
        self.equations.fade(self.keep)

    def estimate(self, task: Task) -> Estimate:
        return self.equations.estimate(estimates.estimate_from_q(self.q, task), self.q)
