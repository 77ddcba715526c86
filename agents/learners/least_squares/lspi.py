"""Least-squares policy iteration, LSPI (Lagoudakis and Parr, 2003)."""

from typing import NamedTuple

from bellmesh.agents.contract import Choice, Estimate, Explorer, Legal, Needs, Task, Transition, learner
from bellmesh.agents.functions.features import FeatureOptions
from bellmesh.agents.functions.function import Function
from bellmesh.agents.learners import estimates
from bellmesh.agents.learners.least_squares.equations import Equations, linear_for
from bellmesh.agents.parts.exploring import Exploring
from bellmesh.agents.parts.selection import best_action
from bellmesh.core.options import in_range
from bellmesh.core.spaces import Encoded
from bellmesh.core.streams import Stream

CONTROL = Needs(continuous_observations=True, longest_round=2**16, usual_steps=300_000)


@learner(needs=CONTROL)
class LSPI(NamedTuple):
    """After each round, solves for the action values of its greedy policy, which makes the next policy.

    With Q(s, a) = w^T phi(s, a), and a' the greedy action in s':

        sum phi(s, a) (phi(s, a) - gamma phi(s', a'))^T w = sum phi(s, a) r

    Each action has its own copy of the F features, so the matrix is of shape (A F, A F).

    The paper stores its steps, and goes through them all again for each new policy. This keeps only the sums, in which
    a' was greedy at the time of the step. So the sums made under earlier policies fade: they are multiplied by `keep`
    after each round's one solve.
    """

    q: Function
    equations: Equations
    explore: Explorer
    keep: float

    @classmethod
    def build(cls, task: Task, exploring: Exploring, feature_options: FeatureOptions, keep: float = 0.8) -> LSPI:
        """`exploring` sets the behaviour policy, and `feature_options` chooses phi, as for `LSTD`.

        `keep` is the share of the sums that outlasts each round.
        """
        in_range("keep", keep, 0, 1)
        q = linear_for(task, feature_options, task.choices, 100)
        return cls(q, Equations.of(q), exploring.rule(task, feature_options=feature_options), float(keep))

    def act(self, lane: int, state: Encoded, legal: Legal, rng: Stream) -> Choice:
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
