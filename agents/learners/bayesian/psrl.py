"""Posterior sampling for reinforcement learning, PSRL (Strens, 2000; Osband, Russo and Van Roy, 2013)."""

from typing import NamedTuple

from bellmesh.agents.contract import Explorer, Task, learner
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

    With R and P drawn from `Posterior`, it acts greedily on the Q of shape (S, A), or (H, S, A), that solves

        Q(s, a) = R(s, a) + gamma sum_s' P(s' | s, a) max_b Q(s', b)

    The 2013 paper draws once for each episode of a fixed length, and solves exactly. Here draws follow the schedule of
    `Replanner`, so that continuing problems work too, and each is solved approximately from the last values. By default
    the prior is fitted to the data. Workers share the posterior and draw apart, so they try different things.
    """

    posterior: Posterior
    sketch: SampledModel
    """The draw that it plans on."""
    planner: Replanner
    explore: Explorer

    @classmethod
    def build(
        cls,
        task: Task,
        prior_options: PriorOptions,
        exploring: Exploring,
        replan: int | None = None,
        memory: float | None = None,
    ) -> PSRL:
        """`prior_options` sets the prior, and `replan` is the number of steps between draws.

        `exploring` adds random actions, of which there are none by default. `memory` is about how many recent visits
        each estimate rests on, for a world that changes.
        """
        return cls(*parts_for(task, prior_options, exploring, memory, replan, 20))

    def replan(self, rng: Stream) -> None:
        self.posterior.write_model(self.sketch, rng, True, False)
