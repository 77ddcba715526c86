"""Partially observable Monte-Carlo planning (Silver and Veness, 2010)."""

import math
from typing import Any, NamedTuple

import numpy as np

from bellmesh.agents.contract import Estimate, Needs, Task, Traits, Transition, learner
from bellmesh.agents.parts.budget import Budget
from bellmesh.agents.parts.filters.particles import Exact, OwnSimulator, Particles
from bellmesh.agents.parts.mcts import Tree
from bellmesh.agents.planning.pomdp import initial_bounds
from bellmesh.agents.state import Kept, Scratch
from bellmesh.core.arrays import Floats, Ints, read_only, signed
from bellmesh.core.jit.kernels import kernel
from bellmesh.core.objective import Objective
from bellmesh.core.streams import Stream
from bellmesh.envs.models.pomdp import POMDP

_NEEDS = Needs(("discounted", "total", "horizon"), longest_round=2**8, knows="a simulator", usual_steps=1000, lanes=1)
_USUAL_SIMULATIONS, _TIMED_SIMULATIONS = 10_000, 200_000
_ANY_TRIES = 1000


@learner(needs=_NEEDS)
class POMCP(NamedTuple):
    """Plans each action by simulating from its belief, with its own copy of the model. It learns nothing.

    With a table, a history beyond the tree is worth the best plan that never looks. Otherwise it is played out at
    random, to `depth`.
    """

    world: OwnSimulator
    belief: Any
    tree: Tree
    budget: Budget
    last: Kept
    age: Kept
    depth: Scratch
    blind: Scratch
    blind_action: int
    horizon: int

    @classmethod
    def build(
        cls, task: Task, simulations: int | None = None, depth: int = 20, width: float = 4.0, particles: int = 1000
    ) -> "POMCP":
        """With a deadline, `simulations` is the most, and the default is high enough for the clock to decide."""
        known, objective = task.known, task.objective
        world, blind, action = OwnSimulator.of(known.simulator, known.description), np.zeros(0), -1
        belief = Exact.of(known, task.lanes) if isinstance(known, POMDP) else Particles.of(world, task.lanes, particles)
        if isinstance(known, POMDP) and not objective.horizon:
            vectors, actions = initial_bounds.blind(known, Objective(objective.discount))
            best = int((vectors @ known.mdp.start).argmax())
            blind, action = vectors[best], int(actions[best])
        usual = min(_TIMED_SIMULATIONS, 2**24 // task.choices) if task.deadline else _USUAL_SIMULATIONS
        tree = Tree.of(task.choices, usual if simulations is None else simulations, depth, objective.discount, width)
        lanes = np.full(task.lanes, -1), np.zeros(task.lanes, np.int64)
        return cls(
            world,
            belief,
            tree,
            Budget.of(task),
            *lanes,
            np.zeros(1, np.int64),
            read_only(blind),
            action,
            objective.horizon or 0,
        )

    def begin(self, lane: int) -> None:
        self.last[lane], self.age[lane] = -1, 0

    def catch_up(self, lane: int, steps: int, taken: int) -> None:
        self.last[lane], self.age[lane] = taken if steps else -1, steps

    def act(self, lane: int, state: int, legal: Any, rng: Stream) -> tuple[int, float]:
        self.budget.start()
        self.belief.update(self.world, lane, self.last[lane], state, rng)
        self.belief.focus(lane)
        imagined = _Imagined(self.world, self.belief, self.depth, self.blind, self.blind_action, lane, len(legal))
        left = max(1, self.horizon - self.age[lane]) if self.horizon else len(self.tree.rewards)
        self.last[lane] = self.tree.search(imagined, legal, left, len(self.blind) == 0, self.budget, rng)
        self.age[lane] += 1
        return signed(self.last[lane]), math.nan

    def learn(self, lane: int, step: Transition, rng: Stream) -> None:
        if step.imposed:
            self.last[lane] = step.action

    def traits(self, task: Task) -> Traits:
        return Traits(tabular=False)

    def estimate(self, task: Task) -> Estimate:
        return Estimate(None)


@kernel
class _Imagined(NamedTuple):
    world: OwnSimulator
    belief: Any
    depth: Ints
    blind: Floats
    blind_action: int
    lane: int
    actions: int

    def restart(self, rng: Stream) -> None:
        self.belief.draw(self.world, self.lane, rng)
        self.depth[0] = 0

    def allows(self, action: int) -> bool:
        return self.world.allows(action)

    def advice(self, rng: Stream) -> int:
        action = self.blind_action
        for _ in range(_ANY_TRIES * self.actions if action < 0 else 0):
            action = rng.below(self.actions)
            if self.world.allows(action):
                break
        return action

    def step(self, action: int, rng: Stream) -> tuple[int, float, bool]:
        if not self.world.allows(action):  # This particle differs from the truth in what it allows.
            return -1, 0.0, True
        observation, reward, ended = self.world.step(action, rng)
        self.depth[0] += 1
        return observation, self.belief.first_reward(action, reward) if self.depth[0] == 1 else reward, ended

    def rest(self, depth: int) -> float:
        return float(self.blind[signed(self.world.state[0])]) if len(self.blind) else 0.0
