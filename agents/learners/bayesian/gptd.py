"""Gaussian-process temporal differences (Engel, Mannor and Meir, 2003 and 2005)."""

from typing import NamedTuple

from bellmesh.agents.contract import Chooser, Task, Uncertainty, learner
from bellmesh.agents.functions.features import FeatureOptions
from bellmesh.agents.functions.function import Function
from bellmesh.agents.learners.bayesian.gaussian_process import GaussianProcess, KernelOptions
from bellmesh.agents.learners.least_squares.equations import linear_for
from bellmesh.agents.learners.least_squares.lstd import PASSIVE, Evaluating


@learner(needs=PASSIVE, defaults=Evaluating)
class GPTD(NamedTuple):
    """A Gaussian-process posterior over a policy's values.

    With V(s) = w^T phi(s) for F features and a normal prior on w, the model of a reward is

        r = V(s) - gamma V(s') + noise

    `GaussianProcess` has the posterior, which it finds from sums of shape (F, F).

    This is the parametric form, with no sparse dictionary of states. The noise is white, as in the 2003 paper. The 2005
    paper allows for random transitions by correlating it, where this uses phi(s) as an instrument, as LSTD does.
    """

    policy: Chooser
    """The policy that it follows and evaluates."""
    v: Function
    equations: GaussianProcess

    @classmethod
    def build(cls, task: Task, feature_options: FeatureOptions, kernel_options: KernelOptions) -> GPTD:
        """`feature_options` chooses phi, as for `LSTD`, and `kernel_options` sets the prior and the noise."""
        v = linear_for(task, feature_options, 1, 100)
        return cls(task.followed(), v, GaussianProcess.of(v, task, kernel_options))

    def uncertainty(self, task: Task) -> Uncertainty | None:
        return self.equations.uncertainty(self.v, task)
