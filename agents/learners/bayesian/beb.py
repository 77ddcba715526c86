"""The Bayesian exploration bonus, BEB (Kolter and Ng, 2009)."""

from typing import Any, NamedTuple

from bellmesh.agents.contract import Task, learner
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

    After n tries it is `bonus` times the range of the rewards, over (1 + n) ** `power`. The paper's power is 1.
    """

    posterior: Posterior
    sketch: SampledModel
    planner: Replanner
    explore: Any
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
    ) -> "BEB":
        in_range("bonus", bonus, 0)
        in_range("power", power, 0)
        return cls._make((*parts_for(task, prior_options, exploring, memory, replan, 1), float(bonus), float(power)))

    def replan(self, rng: Stream) -> None:
        self.posterior.sketch(self.sketch, rng, False, False)
        self.posterior.add_bonus(self.sketch, self.bonus, self.power)
