"""Least-squares temporal differences, LSTD (Bradtke and Barto, 1996)."""

from typing import Any, NamedTuple

from bellmesh.agents.contract import Estimate, Needs, Task, Transition, learner
from bellmesh.agents.functions.features import FeatureOptions
from bellmesh.agents.functions.linear import Linear
from bellmesh.agents.learners import estimates
from bellmesh.agents.learners.least_squares.equations import Equations, linear_for
from bellmesh.core.streams import Stream


class Evaluating:
    """What passive learners share that have a `policy`, a function `v` and `equations`."""

    def act(self: Any, lane: int, state: Any, legal: Any, rng: Stream) -> Any:
        return self.policy.choose(state, 0, legal, rng)

    def learn(self: Any, lane: int, step: Transition, rng: Stream) -> None:
        self.v.note(step)
        row = self.v.features.row(lane, step.state)
        self.equations.add(self.v, step, row, 0, self.v.features.row(lane, step.next_state), 0)

    def estimate(self: Any, task: Task) -> Estimate:
        v = self.v._replace(weights=self.v.weights.copy())
        self.equations.solve(v)
        return self.equations.estimate(estimates.estimate_from_v(v, task), v)  # type: ignore[no-any-return]


PASSIVE = Needs(passive=True, continuous_observations=True, actions="any", longest_round=2**20)


@learner(needs=PASSIVE, defaults=Evaluating)
class LSTD(NamedTuple):
    """Solves for the weights at which TD's updates would add up to nothing. It has no step size."""

    policy: Any
    v: Linear
    equations: Equations

    @classmethod
    def build(cls, task: Task, feature_options: FeatureOptions) -> "LSTD":
        v = linear_for(task, feature_options, 1, 100)
        return cls(task.followed(), v, Equations.of(v))
