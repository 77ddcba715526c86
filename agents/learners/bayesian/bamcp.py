"""Bayes-adaptive Monte-Carlo planning (Guez, Silver and Dayan, 2012)."""

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np

from bellmesh.agents.contract import Task, learner
from bellmesh.agents.learners.bayesian.model_based import EVERY_OBJECTIVE, ModelBased, parts_for
from bellmesh.agents.learners.bayesian.posterior import Posterior
from bellmesh.agents.learners.bayesian.prior import PriorOptions
from bellmesh.agents.learners.bayesian.replanner import Replanner
from bellmesh.agents.learners.bayesian.sampled_model import SampledModel
from bellmesh.agents.parts.exploring import Exploring
from bellmesh.agents.parts.mcts import Tree
from bellmesh.agents.state import Scratch
from bellmesh.core.arrays import Floats, Ints, signed, unsigned
from bellmesh.core.jit.intrinsics import read
from bellmesh.core.jit.kernels import kernel
from bellmesh.core.streams import Stream

_STATE, _DEPTH, _RUN = range(3)
_LAST_RUN, _TAKEN, _LATEST = range(3)


@learner(
    needs=dataclasses.replace(EVERY_OBJECTIVE, longest_round=2**10, usual_steps=10_000, lanes=1), defaults=ModelBased
)
class BAMCP(NamedTuple):
    """Searches the futures that its posterior expects, in which it would go on learning.

    Each simulation follows one model from the posterior, drawn only as far as it is needed. Beyond the tree it
    follows `beb`'s policy, and after `depth` steps it takes that policy's value.
    """

    posterior: Posterior
    sketch: SampledModel
    planner: Replanner
    explore: Any
    tree: Tree
    place: Scratch
    urns: Scratch
    loop_state: Scratch
    luck: Scratch
    means: Scratch
    bonus: float

    @classmethod
    def build(
        cls,
        task: Task,
        prior_options: PriorOptions,
        simulations: int = 1000,
        depth: int = 20,
        width: float = 1.0,
        bonus: float = 3.0,
        memory: float | None = None,
    ) -> "BAMCP":
        parts = parts_for(task, prior_options, Exploring(), memory, None, 1)
        tree = Tree.of(task.choices, simulations, depth, parts[2].discount, width)
        room = np.zeros(3, np.int64), np.zeros((math.prod(task.shape), 3), np.int64), np.zeros((depth, 2), np.int64)
        return cls._make(
            (*parts, tree, *room, np.zeros(math.prod(task.shape)), np.zeros(len(parts[2].v)), float(bonus))
        )

    def replan(self, rng: Stream) -> None:
        self.posterior.sketch(self.sketch, rng, False, False)
        self.posterior.add_bonus(self.sketch, self.bonus, 2.0)

    def act(self, lane: int, state: int, legal: Any, rng: Stream) -> tuple[int, float]:
        planner, posterior = self.planner, self.posterior
        self.prepare(lane, state, legal, rng)  # type: ignore[attr-defined]
        layer, has_horizon = planner.layer(lane), len(planner.v) > 1
        evidence = posterior.counts.visits
        world = _Imagined(
            self.sketch,
            planner,
            evidence,
            posterior.prior_weight(),
            self.place,
            self.urns,
            self.loop_state,
            self.luck,
            self.means,
            state,
            layer,
            has_horizon,
        )
        for step in range(len(planner.v)):
            self.means[step] = planner.v[step].sum() / self.sketch.targets[0]
        planner.budget.start()
        return self.tree.search(
            world, legal, len(planner.q) - layer if has_horizon else len(self.loop_state), True, planner.budget, rng
        ), math.nan


@kernel
class _Imagined(NamedTuple):
    """A Polya urn for each pair, which is the same as drawing its Dirichlet once for each simulation.

    In place of its reward, a step pays its expected advantage over the planner's values. Those add up to the same
    mean, less the root's value, with far less noise.
    """

    sketch: SampledModel
    planner: Replanner
    visits: Floats
    prior_weight: float
    place: Ints
    urns: Ints
    loop_state: Ints
    """For each step: its target, and the step before it that took the same pair."""
    luck: Floats
    """For each pair: by how much its targets in this simulation were worth more than expected."""
    means: Floats
    root: int
    layer: int
    has_horizon: bool

    def restart(self, rng: Stream) -> None:
        self.place[_STATE], self.place[_DEPTH] = self.root, 0
        self.place[_RUN] += 1

    def allows(self, action: int) -> bool:
        return bool(self.sketch.reward[self.place[_STATE] * self.planner.q.shape[2] + action] > -np.inf)

    def advice(self, rng: Stream) -> int:
        q = self.planner.q[unsigned((self.layer + self.place[_DEPTH]) * self.has_horizon), read(self.place, _STATE)]
        chosen = 0
        for action in range(1, len(q)):
            chosen = action if q[action] > q[chosen] else chosen
        return chosen

    def step(self, action: int, rng: Stream) -> tuple[int, float, bool]:
        sketch, depth = self.sketch, read(self.place, _DEPTH)
        pair = unsigned(read(self.place, _STATE) * self.planner.q.shape[2] + action)
        urn = self.urns[pair]
        taken = urn[_TAKEN] * (urn[_LAST_RUN] == self.place[_RUN])
        known = self.visits[read(self.place, _STATE), action] + self.prior_weight
        draw = rng.uniform() * (known + taken)
        if draw >= known:
            earlier = urn[_LATEST]
            for _ in range(min(signed(draw - known), taken - 1)):
                earlier = self.loop_state[earlier, 1]
            target = self.loop_state[earlier, 0]
        else:
            target = sketch.pick(pair, draw / known)
        layer = unsigned((self.layer + depth) * self.has_horizon)
        now, later = self.planner.v[layer], self.planner.v[unsigned(layer + self.has_horizon)]
        usual, luck = (
            sketch.expected(pair, later, self.means[unsigned(layer + self.has_horizon)]),
            self.luck[pair] * (taken > 0),
        )
        advantage = (
            sketch.reward[pair]
            + self.planner.discount * (usual + luck / (known + taken))
            - now[read(self.place, _STATE)]
        )
        self.loop_state[depth, 0], self.loop_state[depth, 1], self.luck[pair] = (
            target,
            urn[_LATEST],
            luck + later[target] - usual,
        )
        urn[_LAST_RUN], urn[_TAKEN], urn[_LATEST] = self.place[_RUN], taken + 1, depth
        self.place[_STATE], self.place[_DEPTH] = target, depth + 1
        # An action that has only now been found illegal, or a state with none, stops the simulation.
        return (target, advantage, target == self.planner.q.shape[1]) if advantage > -np.inf else (target, 0.0, True)

    def rest(self, depth: int) -> float:
        return 0.0
