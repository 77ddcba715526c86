"""Posterior sampling (Strens, 2000; Osband, Russo and Van Roy, 2013), and BEB (Kolter and Ng, 2009)."""

from typing import Any, NamedTuple

from bellmesh.agents.contract import Estimate, Needs, Task, Transition, Uncertainty, learner
from bellmesh.agents.learners.bayesian import credible
from bellmesh.agents.learners.bayesian.posterior import Posterior
from bellmesh.agents.learners.bayesian.prior import PriorOptions
from bellmesh.agents.learners.bayesian.sampled_model import Replanner, SampledModel
from bellmesh.agents.parts.estimated_model import solution_of
from bellmesh.agents.parts.exploring import Exploring
from bellmesh.core.options import in_range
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
