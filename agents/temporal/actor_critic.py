"""Actor-critic (Barto, Sutton and Anderson, 1983)."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from ...core.streams import Stream
from ..learner import Estimate, Task, Transition, learner, target
from ..parts.exploration import Exploring
from ..parts.table import Stepping, Table


@learner
class ActorCritic(NamedTuple):
    """A TD critic values states, and a softmax actor comes to prefer the actions with positive TD errors.

    A preference moves toward the TD error rather than adding it up. That is the natural policy gradient with
    an entropy bonus, under which preferences settle at the advantages, so the policy cannot freeze early.
    """

    critic: Table
    actor: Table
    explore: Any
    discount: float

    @classmethod
    def build(cls, task: Task, exploring: Exploring, stepping: Stepping) -> "ActorCritic":
        critic = Table.of(task, stepping, (task.shape[0], 1), exploring.optimism)
        rule = exploring.rule(task, on_policy=True, default="softmax")
        # Preferences do not build on themselves, as values do, so their step size can fall sooner and average more.
        sooner = dataclasses.replace(stepping, step_halving=stepping.halving(task) ** 0.5)
        return cls(critic, Table.of(task, sooner, task.shape), rule, task.objective.discount)

    def act(self, lane: int, state: int, legal: Any, rng: Stream) -> Any:
        return self.explore.choose(state, self.actor.values[state], legal, rng)

    def learn(self, lane: int, step: Transition, rng: Stream) -> None:
        goal = target(step, self.discount, self.critic.values[step.next_state, 0])
        self.actor.update(step.state, step.action, goal - self.critic.values[step.state, 0])
        if not step.imposed:
            self.critic.update(step.state, 0, goal)
        self.explore.observe(step)

    def estimate(self, task: Task) -> Estimate:
        found = Estimate.greedy(self.critic.values + self.actor.values, self.actor.visits)
        return dataclasses.replace(
            found, values=np.where(self.critic.visits[:, 0] > 0, self.critic.values[:, 0], found.values)
        )
