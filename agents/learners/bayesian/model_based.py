"""What PSRL, BEB and BAMCP share: they keep a posterior over MDPs, and plan on a model taken from it."""

from typing import Any

from bellmesh.agents.contract import Estimate, Needs, Task, Transition, Uncertainty
from bellmesh.agents.learners.bayesian import credible
from bellmesh.agents.learners.bayesian.posterior import Posterior
from bellmesh.agents.learners.bayesian.prior import PriorOptions
from bellmesh.agents.learners.bayesian.replanner import Replanner
from bellmesh.agents.learners.bayesian.sampled_model import SampledModel
from bellmesh.agents.parts.estimated_model import solution_of
from bellmesh.agents.parts.exploring import Exploring
from bellmesh.core.streams import Stream

EVERY_OBJECTIVE = Needs(objectives=("discounted", "total", "horizon", "average"), longest_round=2**18)
TOLERANCE = 2e-3
"""Of a plan, as a share of the range of the rewards."""


class ModelBased:
    """What learners share that have a `posterior`, a `sketch` of it and a `planner`, and define `replan`."""

    def begin(self: Any, lane: int) -> None:
        self.planner.age[lane] = 0

    def catch_up(self: Any, lane: int, steps: int, taken: int) -> None:
        self.planner.age[lane] = steps

    def prepare(self: Any, lane: int, state: int, legal: Any, rng: Stream) -> None:
        self.posterior.counts.note_legal(state, legal)
        if self.planner.is_due(lane):
            self.replan(rng)
            self.planner.solve(self.sketch, TOLERANCE * self.posterior.rewards.spread())

    def act(self: Any, lane: int, state: int, legal: Any, rng: Stream) -> Any:
        self.prepare(lane, state, legal, rng)
        return self.explore.choose(state, self.planner.q[self.planner.layer(lane), state], legal, rng)

    def learn(self: Any, lane: int, step: Transition, rng: Stream) -> None:
        self.planner.note(lane, step)
        self.posterior.record(step)
        self.explore.observe(step)

    def has_room(self: Any, steps: int) -> bool:
        return bool(self.posterior.counts.has_room(steps) and len(self.sketch.target) >= self.posterior.entries())

    def grown(self: Any, steps: int) -> Any:
        posterior = self.posterior._replace(counts=self.posterior.counts.grown(steps))
        return self._replace(posterior=posterior, sketch=self.sketch.grown(posterior.entries()))

    def estimate(self: Any, task: Task) -> Estimate:
        return solution_of(self.posterior.mean_model(task), task, self.posterior.counts.visits)

    def uncertainty(self: Any, task: Task) -> Uncertainty | None:
        return credible.from_models(self.posterior.models(task), task, self.posterior.entries())


def parts_for(
    task: Task, prior_options: PriorOptions, exploring: Exploring, memory: float | None, replan: int | None, least: int
) -> Any:
    posterior = Posterior.of(task, prior_options, memory)
    rule = exploring.greedy_unless_stated().rule(task)
    return posterior, SampledModel.of(task.shape, posterior.entries()), Replanner.of(task, replan, least), rule
