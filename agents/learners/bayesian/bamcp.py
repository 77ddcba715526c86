"""Bayes-adaptive Monte-Carlo planning (Guez, Silver and Dayan, 2012)."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from bellmesh.agents.contract import Explorer, Legal, Task, learner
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
from bellmesh.core.options import in_range
from bellmesh.core.streams import Stream

_STATE, _DEPTH, _SIMULATION = range(3)
_LAST_SIMULATION, _TAKEN, _LATEST = range(3)


@learner(
    needs=dataclasses.replace(EVERY_OBJECTIVE, longest_round=2**10, usual_steps=10_000, lanes=1), defaults=ModelBased
)
class BAMCP(NamedTuple):
    """Searches the futures that its posterior expects, in which it would go on learning.

    Each simulation follows one model from the posterior, and descends a tree of histories h by the greatest

        Q(h, a) + c sqrt(log(N(h) + 1) / N(h, a))

    where N counts visits and c is `width` times the standard deviation of the simulations' returns so far.

    The paper samples a model lazily, and learns its rollout policy by Q-learning. Here a Polya urn gives the same
    distribution of transitions with no model drawn. Rewards are not drawn: they are the posterior's means plus the
    bonus of `BEB`. Rollouts follow BEB's policy, and after `depth` steps take its value. A history is worth its most
    tried action, and the most tried is the one taken.

    The arrays from `position` on are the working space of `_PosteriorSimulator`, which gives their shapes.
    """

    posterior: Posterior
    sketch: SampledModel
    """The mean model, with the bonus in its rewards."""
    planner: Replanner
    explore: Explorer
    tree: Tree
    position: Scratch
    urns: Scratch
    trajectory: Scratch
    excess: Scratch
    mean_values: Scratch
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
    ) -> BAMCP:
        """`simulations` is the number for each action, and `depth` the most steps in one.

        `width` scales the exploration term, `bonus` is that of `BEB`, and `prior_options` sets the prior. `memory` is
        about how many recent visits each estimate rests on, for a world that changes.
        """
        in_range("bonus", bonus, 0)
        posterior, model, planner, rule = parts_for(task, prior_options, Exploring(), memory, None, 1)
        tree, pairs = Tree.of(task.choices, simulations, depth, planner.discount, width), math.prod(task.shape)
        return cls(
            posterior,
            model,
            planner,
            rule,
            tree,
            position=np.zeros(3, np.int64),
            urns=np.zeros((pairs, 3), np.int64),
            trajectory=np.zeros((depth, 2), np.int64),
            excess=np.zeros(pairs),
            mean_values=np.zeros(len(planner.v)),
            bonus=float(bonus),
        )

    def replan(self, rng: Stream) -> None:
        self.posterior.write_model(self.sketch, rng, False, False)
        self.posterior.add_bonus(self.sketch, self.bonus, 2.0)

    def act(self, lane: int, state: int, legal: Legal, rng: Stream) -> tuple[int, float]:
        planner, posterior = self.planner, self.posterior
        self.prepare(lane, state, legal, rng)  # type: ignore[attr-defined]  # It comes from `ModelBased`.
        layer, has_horizon = planner.layer(lane), len(planner.v) > 1
        world = _PosteriorSimulator(
            self.sketch,
            planner,
            posterior.counts.visits,
            posterior.prior_weight(),
            self.position,
            self.urns,
            self.trajectory,
            self.excess,
            self.mean_values,
            state,
            layer,
            has_horizon,
        )
        for step in range(len(planner.v)):
            self.mean_values[step] = planner.v[step].sum() / self.sketch.targets[0]
        planner.budget.start()
        return self.tree.search(
            world, legal, len(planner.q) - layer if has_horizon else len(self.trajectory), True, planner.budget, rng
        ), math.nan


@kernel
class _PosteriorSimulator(NamedTuple):
    """What `Tree.search` simulates: the posterior's predictions, updated by the simulation's own steps.

    Each pair has a Polya urn, which is the same as drawing its Dirichlet once for each simulation. If the pair has
    weight n in the posterior and has been taken k times in this simulation, it repeats one of those k transitions with
    probability k / (n + k), and otherwise draws from the mean model.

    In place of its reward, a step pays its expected advantage R(s, a) + gamma E[V(s')] - V(s), where V is the planner's
    values. Those add up to the same mean, less the root's value, with far less noise.
    """

    model: SampledModel
    planner: Replanner
    visits: Floats
    prior_weight: float
    position: Ints
    """The current state, the current depth, and the number of this simulation."""
    urns: Ints
    """For each pair: the last simulation that took it, how often, and at what depth last. Its shape is (S A, 3)."""
    trajectory: Ints
    """For each step: its next state, and the last step before it with the same pair. Its shape is (depth, 2)."""
    excess: Floats
    """For each pair: the sum, over this simulation, of V(s') less its expectation under the mean model."""
    mean_values: Floats
    """The mean of V over the possible next states, for each step of the horizon."""
    root: int
    layer: int
    has_horizon: bool

    def restart(self, rng: Stream) -> None:
        self.position[_STATE], self.position[_DEPTH] = self.root, 0
        self.position[_SIMULATION] += 1

    def allows(self, action: int) -> bool:
        return bool(self.model.reward[self.position[_STATE] * self.planner.q.shape[2] + action] > -np.inf)

    def advice(self, rng: Stream) -> int:
        """The rollout policy: the action that is greedy on the planner's values."""
        q = self.planner.q[
            unsigned((self.layer + self.position[_DEPTH]) * self.has_horizon), read(self.position, _STATE)
        ]
        chosen = 0
        for action in range(1, len(q)):
            chosen = action if q[action] > q[chosen] else chosen
        return chosen

    def step(self, action: int, rng: Stream) -> tuple[int, float, bool]:
        """The next state, the advantage and whether that ends the simulation."""
        model, depth = self.model, read(self.position, _DEPTH)
        pair = unsigned(read(self.position, _STATE) * self.planner.q.shape[2] + action)
        urn = self.urns[pair]
        taken = urn[_TAKEN] * (urn[_LAST_SIMULATION] == self.position[_SIMULATION])
        known = self.visits[read(self.position, _STATE), action] + self.prior_weight
        draw = rng.uniform() * (known + taken)
        if draw >= known:
            earlier = urn[_LATEST]
            for _ in range(min(signed(draw - known), taken - 1)):
                earlier = self.trajectory[earlier, 1]
            target = self.trajectory[earlier, 0]
        else:
            target = model.pick(pair, draw / known)
        layer = unsigned((self.layer + depth) * self.has_horizon)
        now, later = self.planner.v[layer], self.planner.v[unsigned(layer + self.has_horizon)]
        expected, excess = (
            model.expected(pair, later, self.mean_values[unsigned(layer + self.has_horizon)]),
            self.excess[pair] * (taken > 0),
        )
        advantage = (
            model.reward[pair]
            + self.planner.discount * (expected + excess / (known + taken))
            - now[read(self.position, _STATE)]
        )
        self.trajectory[depth, 0], self.trajectory[depth, 1], self.excess[pair] = (
            target,
            urn[_LATEST],
            excess + later[target] - expected,
        )
        urn[_LAST_SIMULATION], urn[_TAKEN], urn[_LATEST] = self.position[_SIMULATION], taken + 1, depth
        self.position[_STATE], self.position[_DEPTH] = target, depth + 1
        # An action that has only now been found illegal, or a state with none, stops the simulation.
        return (target, advantage, target == self.planner.q.shape[1]) if advantage > -np.inf else (target, 0.0, True)

    def rest(self, depth: int) -> float:
        """Following the planner's policy from here on has no advantage over its own values."""
        return 0.0
