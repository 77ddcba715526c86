"""Least-squares temporal differences, LSTD (Bradtke and Barto, 1996)."""

from typing import NamedTuple, Protocol

from bellmesh.agents.contract import Choice, Chooser, Estimate, Legal, Needs, Task, Transition, learner
from bellmesh.agents.functions.features import FeatureOptions
from bellmesh.agents.functions.function import Function
from bellmesh.agents.learners import estimates
from bellmesh.agents.learners.least_squares.equations import Equations, linear_for
from bellmesh.agents.state.roles import replaced
from bellmesh.core.spaces import Encoded
from bellmesh.core.streams import Stream


class LinearSolver(Protocol):
    """Sums over steps from which a linear function's weights can be found. `Equations` describes the methods."""

    def add(
        self, function: Function, step: Transition, row: int, column: int, next_row: int, next_column: int
    ) -> None: ...

    def solve(self, function: Function) -> None: ...

    def estimate(self, found: Estimate, function: Function) -> Estimate: ...


class Evaluating:
    """The methods that LSTD and GPTD share: follow a policy, add up its steps, and solve when a result is wanted."""

    policy: Chooser
    v: Function
    equations: LinearSolver

    def act(self, lane: int, state: Encoded, legal: Legal, rng: Stream) -> Choice:
        return self.policy.choose(state, 0, legal, rng)

    def learn(self, lane: int, step: Transition, rng: Stream) -> None:
        self.v.note(step)
        row = self.v.features.row(lane, step.state)
        self.equations.add(self.v, step, row, 0, self.v.features.row(lane, step.next_state), 0)

    def estimate(self, task: Task) -> Estimate:
        v = replaced(self.v, {"weights": self.v.weights.copy()})
        self.equations.solve(v)
        return self.equations.estimate(estimates.estimate_from_v(v, task), v)


PASSIVE = Needs(passive=True, continuous_observations=True, actions="any", longest_round=2**20)


@learner(needs=PASSIVE, defaults=Evaluating)
class LSTD(NamedTuple):
    """Solves for the weights at which TD's updates would add up to nothing. It has no step size.

    With V(s) = w^T phi(s) for F features, and the sums over all steps so far:

        sum phi(s) (phi(s) - gamma phi(s'))^T w = sum phi(s) r

    This is LSTD(0). It keeps the (F, F) matrix and solves once, with a very small ridge, when a result is asked for,
    where the paper's recursive form updates an inverse at every step.
    """

    policy: Chooser
    """The policy that it follows and evaluates."""
    v: Function
    equations: Equations

    @classmethod
    def build(cls, task: Task, feature_options: FeatureOptions) -> LSTD:
        """`feature_options` chooses phi: by default a table for states, and a Fourier basis for short vectors."""
        v = linear_for(task, feature_options, 1, 100)
        return cls(task.followed(), v, Equations.of(v))
