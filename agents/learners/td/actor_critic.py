"""Actor-critic (Barto, Sutton and Anderson, 1983)."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from bellmesh.agents.contract import Estimate, Needs, Task, Transition, learner
from bellmesh.agents.functions.features import FeatureOptions
from bellmesh.agents.functions.linear import value_function
from bellmesh.agents.functions.table import Stepping, Table
from bellmesh.agents.functions.traces import traces_for
from bellmesh.agents.learners import estimates
from bellmesh.agents.learners.td.gaussian_actor import ActorOptions, GaussianActorCritic
from bellmesh.agents.parts.exploring import Exploring
from bellmesh.core.streams import Stream


@learner(needs=Needs(continuous_observations=True, actions="any"))
class ActorCritic(NamedTuple):
    """A TD critic values states, and a softmax actor comes to prefer the actions with positive TD errors.

    A preference moves toward the TD error rather than adding it up. That is the natural policy gradient with
    an entropy bonus, under which preferences settle at the advantages, so the policy cannot freeze early.
    """

    critic: Any
    actor: Any
    traces: Any
    explore: Any

    @classmethod
    def build(
        cls,
        task: Task,
        exploring: Exploring,
        stepping: Stepping,
        feature_options: FeatureOptions,
        actor_options: ActorOptions,
        trace: float | None = None,
    ) -> Any:
        if task.actions.is_continuous:
            return GaussianActorCritic.build(task, stepping, feature_options, actor_options, trace)
        critic = value_function(task, feature_options, stepping, 1, exploring.optimism)
        # Preferences do not build on themselves, as values do, so their step size can fall sooner and average more.
        sooner = stepping.halving(task) ** 0.5 if isinstance(critic, Table) else stepping.step_halving
        own = dataclasses.replace(
            stepping, step_halving=sooner, step_size=actor_options.actor_step_size or stepping.step_size
        )
        rule = exploring.rule(task, on_policy=True, default="softmax", feature_options=feature_options)
        actor = value_function(task, feature_options, own, task.choices)
        return cls(critic, actor, traces_for(task, trace, critic), rule)

    def begin(self, lane: int) -> None:
        self.traces.clear(lane)

    def act(self, lane: int, state: Any, legal: Any, rng: Stream) -> Any:
        return self.explore.choose(state, self.actor.values[self.actor.locate(lane, state)], legal, rng)

    def learn(self, lane: int, step: Transition, rng: Stream) -> None:
        self.critic.note(step)
        self.actor.note(step)
        value = self.critic.values[self.critic.locate(lane, step.state), 0]
        goal = step.target(self.critic.values[self.critic.locate(lane, step.next_state), 0])
        self.actor.update(self.actor.locate(lane, step.state), step.action, goal - value)
        if not step.imposed:
            self.traces.update(self.critic, lane, step.state, 0, goal, step.discount)
        if step.terminated | step.truncated:
            self.traces.finish(self.critic, lane)
        self.explore.observe(step)

    def estimate(self, task: Task) -> Estimate:
        if not isinstance(self.actor, Table):
            return estimates.estimate_from_actor(self.actor, self.critic, task)
        found = Estimate.greedy(self.critic.values + self.actor.values, self.actor.visits)
        return dataclasses.replace(
            found, values=np.where(self.critic.visits[:, 0] > 0, self.critic.values[:, 0], np.asarray(found.values))
        )
