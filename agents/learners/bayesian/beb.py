"""The Bayesian exploration bonus, BEB (Kolter and Ng, 2009)."""

from typing import NamedTuple

from bellmesh.agents.contract import Explorer, Task, learner
from bellmesh.agents.learners.bayesian.model_based import EVERY_OBJECTIVE, ModelBased, parts_for
from bellmesh.agents.learners.bayesian.posterior import Posterior
from bellmesh.agents.learners.bayesian.prior import PriorOptions
from bellmesh.agents.learners.bayesian.replanner import Replanner
from bellmesh.agents.learners.bayesian.sampled_model import SampledModel
from bellmesh.agents.parts.exploring import Exploring
from bellmesh.core.options import in_range
from bellmesh.core.streams import Stream


@learner(needs=EVERY_OBJECTIVE, defaults=ModelBased)
class BEB(NamedTuple):
    """Plans on the posterior's mean, with a bonus for little-tried actions.

    With R and P the means of `Posterior`, n the pair's visits and `range` that of the rewards seen, it acts greedily on
    the Q of shape (S, A), or (H, S, A), that solves

        Q(s, a) = R(s, a) + bonus range / (1 + n)^power + gamma sum_s' P(s' | s, a) max_b Q(s', b)

    The paper's power is 1, and its rewards are known. Its n includes all the prior's pseudo-counts, where this includes
    only a prior model's strength. It replans at every step, where this follows the schedule of `Replanner`.
    """

    posterior: Posterior
    sketch: SampledModel
    """The mean model that it plans on, with the bonus in its rewards."""
    planner: Replanner
    explore: Explorer
    bonus: float
    power: float

    @classmethod
    def build(
        cls,
        task: Task,
        prior_options: PriorOptions,
        exploring: Exploring,
        bonus: float = 3.0,
        power: float = 2.0,
        replan: int | None = None,
        memory: float | None = None,
    ) -> BEB:
        """`bonus` and `power` are as in the equation, and `prior_options` sets the prior.

        `replan` is the number of steps between plans. `exploring` adds random actions, of which there are none by
        default. `memory` is about how many recent visits each estimate rests on, for a world that changes.
        """
        in_range("bonus", bonus, 0)
        in_range("power", power, 0)
        return cls(*parts_for(task, prior_options, exploring, memory, replan, 1), float(bonus), float(power))

    def replan(self, rng: Stream) -> None:
        self.posterior.write_model(self.sketch, rng, False, False)
        self.posterior.add_bonus(self.sketch, self.bonus, self.power)
