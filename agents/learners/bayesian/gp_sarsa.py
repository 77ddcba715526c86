"""GP-SARSA (Engel, Mannor and Meir, 2005)."""

from typing import Any, NamedTuple

from bellmesh.agents.contract import Estimate, Task, Transition, Uncertainty, learner
from bellmesh.agents.functions.features import FeatureOptions
from bellmesh.agents.learners import estimates
from bellmesh.agents.learners.bayesian.gaussian_process import KernelOptions, Process
from bellmesh.agents.learners.least_squares.equations import linear_for
from bellmesh.agents.learners.least_squares.lspi import CONTROL
from bellmesh.agents.parts.exploring import Exploring
from bellmesh.core.options import in_range
from bellmesh.core.streams import Stream


@learner(needs=CONTROL)
class GPSarsa(NamedTuple):
    """A Gaussian-process posterior over its own policy's action values. It acts on their mean, found after each round.

    The sums made under earlier policies fade: a share `keep` outlasts each round.
    """

    q: Any
    process: Process
    explore: Any
    keep: float

    @classmethod
    def build(
        cls,
        task: Task,
        exploring: Exploring,
        feature_options: FeatureOptions,
        kernel_options: KernelOptions,
        keep: float = 0.8,
    ) -> "GPSarsa":
        in_range("keep", keep, 0.01, 1)
        q = linear_for(task, feature_options, task.choices, 100)
        rule = exploring.rule(task, on_policy=True, feature_options=feature_options)
        return cls(q, Process.of(q, task, kernel_options), rule, float(keep))

    def act(self, lane: int, state: Any, legal: Any, rng: Stream) -> Any:
        return self.explore.choose(state, self.q.values[self.q.locate(lane, state)], legal, rng)

    def learn(self, lane: int, step: Transition, rng: Stream) -> None:
        """The next action is drawn from the policy, so that nothing need wait for the one that is taken."""
        self.q.note(step)
        row, after = self.q.features.row(lane, step.state), self.q.locate(lane, step.next_state)
        following = (
            0
            if step.terminated
            else self.explore.choose(step.next_state, self.q.values[after], step.next_legal, rng)[0]
        )
        self.process.add(self.q, step, row, step.action, after, following)
        self.explore.observe(step)

    def settle(self) -> None:
        self.process.fade(self.keep)
        self.process.solve(self.q)

    def estimate(self, task: Task) -> Estimate:
        return self.process.estimate(estimates.estimate_from_q(self.q, task), self.q)

    def uncertainty(self, task: Task) -> Uncertainty | None:
        return self.process.uncertainty(self.q, task)
