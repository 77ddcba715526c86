"""Posterior sampling for reinforcement learning, PSRL (Strens, 2000; Osband, Russo and Van Roy, 2013)."""

from typing import Any, NamedTuple

from bellmesh.agents.contract import Task, learner
from bellmesh.agents.learners.bayesian.model_based import EVERY_OBJECTIVE, ModelBased, parts_for
from bellmesh.agents.learners.bayesian.posterior import Posterior
from bellmesh.agents.learners.bayesian.prior import PriorOptions
from bellmesh.agents.learners.bayesian.replanner import Replanner
from bellmesh.agents.learners.bayesian.sampled_model import SampledModel
from bellmesh.agents.parts.exploring import Exploring
from bellmesh.core.streams import Stream


@learner(needs=EVERY_OBJECTIVE, defaults=ModelBased)
class PSRL(NamedTuple):
    """Draws a model from its posterior, and follows that model's optimal policy for a while.

    Workers share the posterior and draw apart, so they try different things.
    """

    posterior: Posterior
    sketch: SampledModel
    planner: Replanner
    explore: Any

    @classmethod
    def build(
        cls,
        task: Task,
        prior_options: PriorOptions,
        exploring: Exploring,
        replan: int | None = None,
        memory: float | None = None,
    ) -> "PSRL":
        """`replan` is the number of steps between draws."""
        return cls(*parts_for(task, prior_options, exploring, memory, replan, 20))

    def replan(self, rng: Stream) -> None:
        self.posterior.sketch(self.sketch, rng, True, False)
