"""Gaussian-process temporal differences (Engel, Mannor and Meir, 2003 and 2005)."""

from typing import Any, NamedTuple

from bellmesh.agents.contract import Task, Uncertainty, learner
from bellmesh.agents.functions.features import FeatureOptions
from bellmesh.agents.functions.linear import Linear
from bellmesh.agents.learners.bayesian.gaussian_process import KernelOptions, Process
from bellmesh.agents.learners.least_squares.equations import linear_for
from bellmesh.agents.learners.least_squares.lstd import PASSIVE, Evaluating


@learner(needs=PASSIVE, defaults=Evaluating)
class GPTD(NamedTuple):
    """A Gaussian-process posterior over a policy's values."""

    policy: Any
    v: Linear
    equations: Process

    @classmethod
    def build(cls, task: Task, feature_options: FeatureOptions, kernel_options: KernelOptions) -> "GPTD":
        v = linear_for(task, feature_options, 1, 100)
        return cls(task.followed(), v, Process.of(v, task, kernel_options))

    def uncertainty(self, task: Task) -> Uncertainty | None:
        return self.equations.uncertainty(self.v, task)
