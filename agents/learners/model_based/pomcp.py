"""Partially observable Monte-Carlo planning (Silver and Veness, 2010)."""

import math
from typing import NamedTuple

import numpy as np

from bellmesh.agents.contract import Estimate, Legal, Needs, Task, Traits, Transition, learner
from bellmesh.agents.parts.budget import Budget
from bellmesh.agents.parts.filters.particles import Exact, OwnSimulator, Particles
from bellmesh.agents.parts.mcts import Tree
from bellmesh.agents.planning.pomdp import initial_bounds
from bellmesh.agents.state import Kept, Scratch
from bellmesh.core.arrays import Floats, Ints, read_only, signed
from bellmesh.core.errors import InputError
from bellmesh.core.jit.kernels import kernel
from bellmesh.core.objective import Objective
from bellmesh.core.streams import Stream
from bellmesh.envs.models.pomdp import POMDP
from bellmesh.envs.simulator import SimulatorEnvironment

_NEEDS = Needs(("discounted", "total", "horizon"), longest_round=2**8, knows="a simulator", usual_steps=1000, lanes=1)
_USUAL_SIMULATIONS, _TIMED_SIMULATIONS = 10_000, 200_000
_LEGAL_ACTION_TRIES = 1000


@learner(needs=_NEEDS)
class POMCP(NamedTuple):
    """Plans each action by simulating from its belief, with its own copy of the model. It learns nothing.

    Each simulation draws a state from the belief and descends a tree of histories h, taking the action with the
    greatest

        Q(h, a) + c sqrt(log(N(h) + 1) / N(h, a))

    where N counts visits and c is `width` times the standard deviation of the simulations' returns so far.

    It departs from the paper in these ways. The tree is built anew for each action, and the belief is kept apart from
    it: exactly for a tabular POMDP, and otherwise as particles. A history is worth its most tried action, and the most
    tried is the one taken. For a tabular POMDP with no horizon, a leaf is valued by the best blind policy, which
    repeats one action whatever it observes. Otherwise a leaf is valued by a random rollout to `depth`.
    """

    world: OwnSimulator
    belief: Exact | Particles
    tree: Tree
    budget: Budget
    last: Kept
    """Each lane's last action, or -1 at the start of an episode."""
    age: Kept
    """The number of steps in each lane's episode so far."""
    elapsed: Scratch
    """The number of steps in the current simulation so far, of shape (1,)."""
    blind_values: Scratch
    """The blind policy's value in each hidden state, or empty if leaves are valued by rollouts."""
    blind_action: int
    """The action that the blind policy repeats, or -1."""
    horizon: int
    """H, or 0 if there is none."""

    @classmethod
    def build(
        cls, task: Task, simulations: int | None = None, depth: int = 20, width: float = 4.0, particles: int = 1000
    ) -> POMCP:
        """`simulations` is the number for each action, by default 10,000, and `depth` the most steps in one.

        With a deadline, `simulations` is the most, and the default is high enough for the clock to decide. `width`
        scales the exploration term. `particles` is the size of a belief that is not exact.
        """
        known, objective = task.known, task.objective
        if not isinstance(known, POMDP | SimulatorEnvironment):
            raise InputError("pomcp needs a POMDP or a simulator to plan with.")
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

    def act(self, lane: int, state: int, legal: Legal, rng: Stream) -> tuple[int, float]:
        self.budget.start()
        self.belief.update(self.world, lane, self.last[lane], state, rng)
        self.belief.focus(lane)
        simulator = _BeliefSimulator(
            self.world, self.belief, self.elapsed, self.blind_values, self.blind_action, lane, len(legal)
        )
        left = max(1, self.horizon - self.age[lane]) if self.horizon else len(self.tree.rewards)
        self.last[lane] = self.tree.search(simulator, legal, left, len(self.blind_values) == 0, self.budget, rng)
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
class _BeliefSimulator(NamedTuple):
    """What `Tree.search` simulates: the agent's own model, started from a draw of one lane's belief."""

    world: OwnSimulator
    belief: Exact | Particles
    elapsed: Ints
    blind_values: Floats
    blind_action: int
    lane: int
    actions: int

    def restart(self, rng: Stream) -> None:
        self.belief.draw(self.world, self.lane, rng)
        self.elapsed[0] = 0

    def allows(self, action: int) -> bool:
        return self.world.allows(action)

    def advice(self, rng: Stream) -> int:
        """The rollout policy: the blind action if there is one, and otherwise a random legal action."""
        action = self.blind_action
        for _ in range(_LEGAL_ACTION_TRIES * self.actions if action < 0 else 0):
            action = rng.below(self.actions)
            if self.world.allows(action):
                break
        return action

    def step(self, action: int, rng: Stream) -> tuple[int, float, bool]:
        """The observation, the reward and whether that ends the simulation."""
        if not self.world.allows(action):  # The action is legal in the true state, but not in this drawn one.
            return -1, 0.0, True
        observation, reward, ended = self.world.step(action, rng)
        self.elapsed[0] += 1
        return observation, self.belief.first_reward(action, reward) if self.elapsed[0] == 1 else reward, ended

    def rest(self, depth: int) -> float:
        """The value of the state in which a simulation stops."""
        return float(self.blind_values[signed(self.world.state[0])]) if len(self.blind_values) else 0.0
