"""Bayesian opponent modelling: learning the other player's policy in a known Markov game, and best responding to it."""

import dataclasses
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bellmesh.agents.contract import Choice, Estimate, Explorer, Legal, Task, Transition, Uncertainty, learner
from bellmesh.agents.learners.bayesian import credible
from bellmesh.agents.learners.bayesian.model_based import EVERY_OBJECTIVE, TOLERANCE
from bellmesh.agents.learners.bayesian.replanner import Replanner
from bellmesh.agents.learners.bayesian.sampled_model import SampledModel
from bellmesh.agents.parts.estimated_model import solution_of
from bellmesh.agents.parts.exploring import Exploring
from bellmesh.agents.planning.problem import Problem
from bellmesh.agents.state import Kept, Scratch, Summed
from bellmesh.core.arrays import Array, Seeds
from bellmesh.core.errors import InputError
from bellmesh.core.jit.kernels import kernel
from bellmesh.core.options import in_range
from bellmesh.core.streams import Stream, Use, spawn
from bellmesh.envs.models.games import Game
from bellmesh.envs.models.mdp import MDP

_RETENTIONS = (0.99, 0.9, 0.5)


@learner(needs=dataclasses.replace(EVERY_OBJECTIVE, knows="a game"))
class BayesianOpponent(NamedTuple):
    """Knows a game's rules, keeps a Dirichlet posterior over the opponent's policy, and best responds to a draw.

    With N(s, o) the times that the opponent took action o in state s, and m its actions' frequencies over all states:

        sigma(. | s) is drawn from Dirichlet(N(s, .) + mass m)
        Q(s, a) = sum_o sigma(o | s) (R(s, a, o) + gamma sum_s' P(s' | s, a, o) max_b Q(s', b))

    This is posterior sampling with only the opponent unknown. In case the opponent learns, it also keeps counts that
    are multiplied by 0.99, 0.9 and 0.5 at each visit, and draws from whichever counts have predicted best. Its result
    uses the counts that never fade.

    The opponent has O actions. An observation is s (O + 1) plus the opponent's last action, or plus O before it has
    one.
    """

    seen: Summed
    """N, of shape (S, O)."""
    overall: Summed
    """The counts over all states, plus one each, of shape (O,). Their proportions are m."""
    recent: Kept
    """The fading counts, of shape (3, S, O)."""
    evidence: Kept
    """The log likelihood of the opponent's actions under `seen`, and then under each of `recent`."""
    opponent_policy: Scratch
    """Working space: one state's sigma before it is normalised, of shape (O,)."""
    first: Scratch
    """With the next three arrays, the rules in compressed sparse rows, one for each state and joint action."""
    target: Scratch
    probability: Scratch
    reward: Scratch
    sketch: SampledModel
    """The MDP that it plans on: the rules, averaged over a draw of sigma."""
    planner: Replanner
    explore: Explorer
    mass: float
    tolerance: float

    @classmethod
    def build(cls, task: Task, exploring: Exploring, mass: float = 1.0, replan: int | None = None) -> BayesianOpponent:
        """`mass` is the prior's total pseudo-count in each state, and `replan` the number of steps between draws.

        `exploring` adds random actions, of which there are none by default.
        """
        in_range("mass", mass, 1e-3)
        game, own = _game_of(task), _on_states(task)
        problem, states, others = Problem.of(game.rules), own.shape[0], game.other_actions.size
        return cls(
            seen=np.zeros((states, others)),
            overall=np.ones(others),
            recent=np.zeros((len(_RETENTIONS), states, others)),
            evidence=np.zeros(len(_RETENTIONS) + 1),
            opponent_policy=np.zeros(others),
            first=problem.first_outcome,
            target=problem.next_state,
            probability=problem.probability,
            reward=problem.reward,
            sketch=SampledModel.of(own.shape, len(problem.next_state)),
            planner=Replanner.of(own, replan, 1)._replace(growth=0.0),
            explore=exploring.greedy_unless_stated().rule(task),
            mass=float(mass),
            tolerance=TOLERANCE * float(np.ptp(problem.reward)),
        )

    def begin(self, lane: int) -> None:
        self.planner.age[lane] = 0

    def catch_up(self, lane: int, steps: int, taken: int) -> None:
        self.planner.age[lane] = steps

    def act(self, lane: int, state: int, legal: Legal, rng: Stream) -> Choice:
        if self.planner.is_due(lane):
            self.write_model(self.sketch, rng, True)
            self.planner.solve(self.sketch, self.tolerance)
        values = self.planner.q[self.planner.layer(lane), state // (len(self.opponent_policy) + 1)]
        return self.explore.choose(state, values, legal, rng)

    def learn(self, lane: int, step: Transition, rng: Stream) -> None:
        self.planner.note(lane, step)
        self.explore.observe(step)
        state, other = step.state // (len(self.opponent_policy) + 1), step.next_state % (len(self.opponent_policy) + 1)
        for rate in range(len(self.evidence) if other < len(self.opponent_policy) else 0):
            counts = self.recent[rate - 1, state] if rate else self.seen[state]
            self.evidence[rate] += math.log((counts[other] + self.prior(other)) / (counts.sum() + self.mass))
            for action in range(len(counts) if rate else 0):
                counts[action] *= _RETENTIONS[rate - 1]
            counts[other] += 1
            self.overall[other] += rate == 0

    def prior(self, other: int) -> float:
        """The prior's pseudo-count for one of the opponent's actions."""
        return float(self.mass * self.overall[other] / self.overall.sum())

    def write_model(self, into: SampledModel, rng: Stream, draws: bool) -> None:
        """Overwrite `into` with the rules averaged over a draw of sigma if `draws`, and otherwise over its mean."""
        states, others = self.seen.shape
        actions, rate = len(into.reward) // states, self.evidence.argmax()
        for state in range(states):
            total = 0.0
            for other in range(others):
                weight = (self.recent[rate - 1, state, other] if rate else self.seen[state, other]) + self.prior(other)
                self.opponent_policy[other] = rng.gamma(weight) + 1e-300 if draws else weight
                total += self.opponent_policy[other]
            for pair in range(state * actions, (state + 1) * actions):
                into.first[pair], into.reward[pair] = self.first[pair * others], 0.0
                for other in range(others):
                    joint, chance = pair * others + other, self.opponent_policy[other] / total
                    into.reward[pair] += chance * self.reward[joint]
                    for entry in range(self.first[joint], self.first[joint + 1]):
                        into.target[entry], into.weight[entry] = self.target[entry], chance * self.probability[entry]
                        into.targets[0] = max(into.targets[0], self.target[entry] + 1)
        into.first[-1] = self.first[-1]

    def models(self, task: Task, draws: bool) -> Iterator[MDP | None]:
        """Endless such MDPs, from the counts that never fade."""
        shape, counters = _on_states(task).shape, spawn(task.seed, Use.INFERENCE, 1)
        model = SampledModel.of(shape, len(self.target))
        while True:
            _write_model(self._replace(evidence=0 * self.evidence), model, counters, draws)
            yield model.as_mdp(shape)

    def estimate(self, task: Task) -> Estimate:
        own, game = _on_states(task), _game_of(task)
        found = solution_of(next(self.models(task, False)), own, np.ones(own.shape))
        weights = self.seen + self.mass * self.overall / self.overall.sum()
        opponent = {
            game.rules.states.label(state): dict(
                zip(game.other_actions.labels(), (weights[state] / weights[state].sum()).tolist(), strict=True)
            )
            for state in np.flatnonzero(self.seen.any(axis=1)).tolist()
        }
        assert found.values is not None and found.actions is not None and found.q is not None
        return Estimate(
            self.by_observation(found.values),
            self.by_observation(found.actions, -1),
            self.by_observation(found.q),
            details={"opponent": opponent},
            notes=found.notes,
        )

    def uncertainty(self, task: Task) -> Uncertainty | None:
        found = credible.from_models(self.models(task, True), _on_states(task), len(self.target))
        if found is None:
            return None
        assert found.probability_best is not None
        return Uncertainty(
            self.by_observation(found.low),
            self.by_observation(found.high),
            self.by_observation(found.probability_best),
            found.notes,
        )

    def by_observation(self, by_state: Array, axis: int = 0) -> Array:
        """Repeat each state's entry for every observation of that state."""
        return np.repeat(by_state, len(self.opponent_policy) + 1, axis)


def _game_of(task: Task) -> Game:
    if not isinstance(task.known, Game):
        raise InputError("bayesian-opponent needs a game to plan with.")
    return task.known


def _on_states(task: Task) -> Task:
    """The task with the game's states as its observations, without the opponent's last action."""
    return dataclasses.replace(task, observations=_game_of(task).rules.states)


@kernel
def _write_model(agent: BayesianOpponent, into: SampledModel, counters: Seeds, draws: bool) -> None:
    agent.write_model(into, Stream(counters, 0), draws)
