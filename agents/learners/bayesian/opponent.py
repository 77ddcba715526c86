"""Learning what the other players do, and responding to it."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from bellmesh.agents.contract import Estimate, Task, Transition, Uncertainty, learner
from bellmesh.agents.learners.bayesian import credible
from bellmesh.agents.learners.bayesian.model_based import EVERY_OBJECTIVE, TOLERANCE
from bellmesh.agents.learners.bayesian.replanner import Replanner
from bellmesh.agents.learners.bayesian.sampled_model import SampledModel
from bellmesh.agents.parts.estimated_model import solution_of
from bellmesh.agents.parts.exploring import Exploring
from bellmesh.agents.planning.problem import Problem
from bellmesh.agents.state import Kept, Scratch, Summed
from bellmesh.core.arrays import Seeds
from bellmesh.core.jit.kernels import kernel
from bellmesh.core.options import in_range
from bellmesh.core.streams import Stream, Use, spawn
from bellmesh.envs.models.mdp import MDP

_KEPT = (0.99, 0.9, 0.5)


@learner(needs=dataclasses.replace(EVERY_OBJECTIVE, knows="a game"))
class BayesianOpponent(NamedTuple):
    """Knows a game's rules, keeps a Dirichlet posterior over the opponent's policy, and best responds to a draw.

    In case the opponent learns, it also keeps posteriors that forget at several rates, and draws from whichever has
    predicted best.
    """

    seen: Summed
    overall: Summed
    """The counts over all states, plus one each. Their proportions are the prior's mean in every state."""
    recent: Kept
    """The same counts, fading at each of `_KEPT`."""
    evidence: Kept
    """The log of the probability that the lasting counts, and each of the fading ones, gave to what happened."""
    chances: Scratch
    first: Scratch
    target: Scratch
    probability: Scratch
    reward: Scratch
    sketch: SampledModel
    planner: Replanner
    explore: Any
    mass: float
    tolerance: float

    @classmethod
    def build(
        cls, task: Task, exploring: Exploring, mass: float = 1.0, replan: int | None = None
    ) -> "BayesianOpponent":
        in_range("mass", mass, 1e-3)
        problem, others, own = Problem.of(task.known.rules), task.known.other_actions.size, _by_state(task)
        rules = problem.first_outcome, problem.next_state, problem.probability, problem.reward
        parts = (
            SampledModel.of(own.shape, len(problem.next_state)),
            Replanner.of(own, replan, 1)._replace(growth=0.0),
            exploring.greedy_unless_stated().rule(task),
        )
        numbers = float(mass), TOLERANCE * float(np.ptp(problem.reward))
        return cls._make(
            (
                np.zeros((own.shape[0], others)),
                np.ones(others),
                np.zeros((len(_KEPT), own.shape[0], others)),
                np.zeros(len(_KEPT) + 1),
                np.zeros(others),
                *rules,
                *parts,
                *numbers,
            )
        )

    def begin(self, lane: int) -> None:
        self.planner.age[lane] = 0

    def catch_up(self, lane: int, steps: int, taken: int) -> None:
        self.planner.age[lane] = steps

    def act(self, lane: int, state: int, legal: Any, rng: Stream) -> Any:
        if self.planner.is_due(lane):
            self.imagine(self.sketch, rng, True)
            self.planner.solve(self.sketch, self.tolerance)
        values = self.planner.q[self.planner.layer(lane), state // (len(self.chances) + 1)]
        return self.explore.choose(state, values, legal, rng)

    def learn(self, lane: int, step: Transition, rng: Stream) -> None:
        self.planner.note(lane, step)
        self.explore.observe(step)
        state, other = step.state // (len(self.chances) + 1), step.next_state % (len(self.chances) + 1)
        for rate in range(len(self.evidence) if other < len(self.chances) else 0):
            counts = self.recent[rate - 1, state] if rate else self.seen[state]
            self.evidence[rate] += math.log((counts[other] + self.prior(other)) / (counts.sum() + self.mass))
            for action in range(len(counts) if rate else 0):
                counts[action] *= _KEPT[rate - 1]
            counts[other] += 1
            self.overall[other] += rate == 0

    def prior(self, other: int) -> float:
        return float(self.mass * self.overall[other] / self.overall.sum())

    def imagine(self, into: SampledModel, rng: Stream, draws: bool) -> None:
        """The MDP that the rules make with a draw of the opponent, or with the mean."""
        states, others = self.seen.shape
        actions, rate = len(into.reward) // states, self.evidence.argmax()
        for state in range(states):
            total = 0.0
            for other in range(others):
                weight = (self.recent[rate - 1, state, other] if rate else self.seen[state, other]) + self.prior(other)
                self.chances[other] = rng.gamma(weight) + 1e-300 if draws else weight
                total += self.chances[other]
            for pair in range(state * actions, (state + 1) * actions):
                into.first[pair], into.reward[pair] = self.first[pair * others], 0.0
                for other in range(others):
                    joint, chance = pair * others + other, self.chances[other] / total
                    into.reward[pair] += chance * self.reward[joint]
                    for entry in range(self.first[joint], self.first[joint + 1]):
                        into.target[entry], into.weight[entry] = self.target[entry], chance * self.probability[entry]
                        into.targets[0] = max(into.targets[0], self.target[entry] + 1)
        into.first[-1] = self.first[-1]

    def models(self, task: Task, draws: bool) -> Iterator[MDP | None]:
        shape, counters = _by_state(task).shape, spawn(task.seed, Use.INFERENCE, 1)
        sketch = SampledModel.of(shape, len(self.target))
        while True:
            _imagine(self._replace(evidence=0 * self.evidence), sketch, counters, draws)
            yield sketch.model(shape)

    def estimate(self, task: Task) -> Estimate:
        own, game = _by_state(task), task.known
        found = solution_of(next(self.models(task, False)), own, np.ones(own.shape))
        weights = self.seen + self.mass * self.overall / self.overall.sum()
        opponent = {
            game.rules.states.label(state): dict(
                zip(game.other_actions.labels(), (weights[state] / weights[state].sum()).tolist(), strict=True)
            )
            for state in np.flatnonzero(self.seen.any(axis=1)).tolist()
        }
        return Estimate(
            self.spread(found.values),
            self.spread(found.actions, -1),
            self.spread(found.q),
            details={"opponent": opponent},
            notes=found.notes,
        )

    def uncertainty(self, task: Task) -> Uncertainty | None:
        found = credible.from_models(self.models(task, True), _by_state(task), len(self.target))
        if found is None:
            return None
        return Uncertainty(
            self.spread(found.low), self.spread(found.high), self.spread(found.probability_best), found.notes
        )

    def spread(self, by_state: Any, axis: int = 0) -> Any:
        """The same for each observation of a state."""
        return np.repeat(by_state, len(self.chances) + 1, axis)


def _by_state(task: Task) -> Task:
    return dataclasses.replace(task, observations=task.known.rules.states)


@kernel
def _imagine(agent: BayesianOpponent, into: SampledModel, counters: Seeds, draws: bool) -> None:
    agent.imagine(into, Stream(counters, 0), draws)
