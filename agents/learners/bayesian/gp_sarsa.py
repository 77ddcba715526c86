"""GP-SARSA (Engel, Mannor and Meir, 2005)."""

from typing import NamedTuple

from bellmesh.agents.contract import Choice, Estimate, Explorer, Legal, Task, Transition, Uncertainty, learner
from bellmesh.agents.functions.features import FeatureOptions
from bellmesh.agents.functions.function import Function
from bellmesh.agents.learners import estimates
from bellmesh.agents.learners.bayesian.gaussian_process import GaussianProcess, KernelOptions
from bellmesh.agents.learners.least_squares.equations import linear_for
from bellmesh.agents.learners.least_squares.lspi import CONTROL
from bellmesh.agents.parts.exploring import Exploring
from bellmesh.core.options import in_range
from bellmesh.core.spaces import Encoded
from bellmesh.core.streams import Stream


@learner(needs=CONTROL)
class GPSarsa(NamedTuple):
    """A Gaussian-process posterior over its own policy's action values. It acts on their mean, found after each round.

    This is `GPTD` on pairs of a state and an action, with Q(s, a) = w^T phi(s, a):

        r = Q(s, a) - gamma Q(s', a') + noise

    Each action has its own copy of the F features, so the sums are of shape (A F, A F).

    Beyond the departures of `GPTD`, a' is a fresh draw from the policy, so that no step need wait for the next. The
    sums made under earlier policies fade: they are multiplied by `keep` after each round.
    """

    q: Function
    process: GaussianProcess
    explore: Explorer
    keep: float

    @classmethod
    def build(
        cls,
        task: Task,
        exploring: Exploring,
        feature_options: FeatureOptions,
        kernel_options: KernelOptions,
        keep: float = 0.8,
    ) -> GPSarsa:
        """`exploring` sets the policy, and `feature_options` chooses phi.

        `kernel_options` sets the prior and the noise. `keep` is the share of the sums that outlasts each round.
        """
        in_range("keep", keep, 0.01, 1)
        q = linear_for(task, feature_options, task.choices, 100)
        rule = exploring.rule(task, on_policy=True, feature_options=feature_options)
        return cls(q, GaussianProcess.of(q, task, kernel_options), rule, float(keep))

    def act(self, lane: int, state: Encoded, legal: Legal, rng: Stream) -> Choice:
        return self.explore.choose(state, self.q.values[self.q.locate(lane, state)], legal, rng)

    def learn(self, lane: int, step: Transition, rng: Stream) -> None:
        self.q.note(step)
        row, after = self.q.features.row(lane, step.state), self.q.locate(lane, step.next_state)
        next_action = (
            0
            if step.terminated
            else self.explore.choose(step.next_state, self.q.values[after], step.next_legal, rng)[0]
        )
        self.process.add(self.q, step, row, step.action, after, next_action)
        self.explore.observe(step)

    def settle(self) -> None:
        self.process.fade(self.keep)
        self.process.solve(self.q)

    def estimate(self, task: Task) -> Estimate:
        return self.process.estimate(estimates.estimate_from_q(self.q, task), self.q)

    def uncertainty(self, task: Task) -> Uncertainty | None:
        return self.process.uncertainty(self.q, task)
