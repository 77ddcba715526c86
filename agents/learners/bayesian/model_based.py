"""What PSRL, BEB and BAMCP share: they keep a posterior over MDPs, and plan on a model taken from it."""

from collections.abc import Callable
from typing import Self

from bellmesh.agents.contract import (
    PLANNED_STATES,
    Choice,
    Estimate,
    Explorer,
    Legal,
    Needs,
    Task,
    Transition,
    Uncertainty,
)
from bellmesh.agents.learners.bayesian import credible
from bellmesh.agents.learners.bayesian.posterior import Posterior
from bellmesh.agents.learners.bayesian.prior import PriorOptions
from bellmesh.agents.learners.bayesian.replanner import Replanner
from bellmesh.agents.learners.bayesian.sampled_model import SampledModel
from bellmesh.agents.parts.estimated_model import solution_of
from bellmesh.agents.parts.exploring import Exploring
from bellmesh.agents.state.roles import replaced
from bellmesh.core.streams import Stream

EVERY_OBJECTIVE = Needs(
    objectives=("discounted", "total", "horizon", "average"), longest_round=2**18, usual_states=PLANNED_STATES
)
TOLERANCE = 2e-3
"""The accuracy to which a plan is solved, as a share of the range of the rewards."""


class ModelBased:
    """The methods of a learner that plans on a model from its posterior. Each class defines `replan`."""

    posterior: Posterior
    sketch: SampledModel
    """The model that it plans on. Checkpoints know its arrays by this field's name."""
    planner: Replanner
    explore: Explorer
    replan: Callable[[Stream], None]
    """Overwrite `sketch` with the next model to plan on."""

    def begin(self, lane: int) -> None:
        self.planner.age[lane] = 0

    def catch_up(self, lane: int, steps: int, taken: int) -> None:
        self.planner.age[lane] = steps

    def prepare(self, lane: int, state: int, legal: Legal, rng: Stream) -> None:
        """Before an action: note which actions are legal, and make a new plan if one is due."""
        self.posterior.counts.note_legal(state, legal)
        if self.planner.is_due(lane):
            self.replan(rng)
            self.planner.solve(self.sketch, TOLERANCE * self.posterior.rewards.spread())

    def act(self, lane: int, state: int, legal: Legal, rng: Stream) -> Choice:
        self.prepare(lane, state, legal, rng)
        return self.explore.choose(state, self.planner.q[self.planner.layer(lane), state], legal, rng)

    def learn(self, lane: int, step: Transition, rng: Stream) -> None:
        self.planner.note(lane, step)
        self.posterior.record(step)
        self.explore.observe(step)

    def has_room(self, steps: int) -> bool:
        """The parts cannot answer this alone, since the room that the model needs depends on the posterior."""
        return bool(self.posterior.counts.has_room(steps) and len(self.sketch.target) >= self.posterior.entries())

    def grown(self, steps: int) -> Self:
        posterior = self.posterior._replace(counts=self.posterior.counts.grown(steps))
        return replaced(self, {"posterior": posterior, "sketch": self.sketch.with_capacity(posterior.entries())})

    def estimate(self, task: Task) -> Estimate:
        """The exact solution of the posterior's mean model, with no bonus."""
        return solution_of(self.posterior.mean_model(task), task, self.posterior.counts.visits)

    def uncertainty(self, task: Task) -> Uncertainty | None:
        return credible.from_models(self.posterior.models(task), task, self.posterior.entries())


def parts_for(
    task: Task,
    prior_options: PriorOptions,
    exploring: Exploring,
    memory: float | None,
    replan: int | None,
    commitment: int,
) -> tuple[Posterior, SampledModel, Replanner, Explorer]:
    """The first four fields of a `ModelBased` learner. `replan` and `commitment` set the `Replanner`'s schedule."""
    posterior = Posterior.of(task, prior_options, memory)
    rule = exploring.greedy_unless_stated().rule(task)
    return posterior, SampledModel.of(task.shape, posterior.entries()), Replanner.of(task, replan, commitment), rule
