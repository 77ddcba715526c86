"""Actor-critic (Barto, Sutton and Anderson, 1983)."""

import dataclasses
from typing import NamedTuple

import numpy as np

from bellmesh.agents.contract import (
    Choice,
    EligibilityTraces,
    Estimate,
    Explorer,
    Legal,
    Needs,
    Task,
    Transition,
    ValueFunction,
    learner,
)
from bellmesh.agents.functions.building import value_function
from bellmesh.agents.functions.features import FeatureOptions
from bellmesh.agents.functions.step_size import Stepping
from bellmesh.agents.functions.table import Table
from bellmesh.agents.functions.traces import traces_for
from bellmesh.agents.learners import estimates
from bellmesh.agents.learners.td.gaussian_actor import ActorOptions, GaussianActorCritic
from bellmesh.agents.parts.exploring import Exploring
from bellmesh.core.spaces import Encoded
from bellmesh.core.streams import Stream


@learner(needs=Needs(continuous_observations=True, actions="any"))
class ActorCritic(NamedTuple):
    """A TD critic values states, and a softmax actor comes to prefer the actions with positive TD errors.

    With preferences P, and beta the actor's step size:

        delta   =  r + gamma V(s') - V(s)
        V(s)    <- V(s) + alpha delta
        P(s, a) <- P(s, a) + beta (delta - P(s, a))

    The textbook's actor adds up beta delta. Here a preference moves toward delta instead. That is the natural policy
    gradient with an entropy bonus, under which preferences settle at the advantages, so the policy cannot freeze early.
    Only the critic has traces, and it does not learn from an action that was imposed on the learner.
    """

    critic: ValueFunction
    """V: a table of shape (S, 1), or a function with one output."""
    actor: ValueFunction
    """P: a table of shape (S, A), or a function with A outputs."""
    traces: EligibilityTraces
    explore: Explorer

    @classmethod
    def build(
        cls,
        task: Task,
        exploring: Exploring,
        stepping: Stepping,
        feature_options: FeatureOptions,
        actor_options: ActorOptions,
        trace: float | None = None,
    ) -> ActorCritic | GaussianActorCritic:
        """For continuous actions this builds a `GaussianActorCritic`, to which `exploring` does not apply.

        `exploring` sets the policy over the preferences, by default a softmax. `stepping` sets alpha, and beta too
        unless `actor_options` does. `feature_options` chooses the tables or functions. `trace` is the critic's lambda:
        by default 0 for a table, and 0.9 with features.
        """
        if task.actions.is_continuous:
            return GaussianActorCritic.build(task, stepping, feature_options, actor_options, trace)
        critic = value_function(task, feature_options, stepping, 1, exploring.optimism)
        # Preferences do not bootstrap, as values do, so their step size can fall sooner and average more.
        halving = stepping.halving(task) ** 0.5 if isinstance(critic, Table) else stepping.step_halving
        actor_stepping = dataclasses.replace(
            stepping, step_halving=halving, step_size=actor_options.actor_step_size or stepping.step_size
        )
        rule = exploring.rule(task, on_policy=True, default="softmax", feature_options=feature_options)
        actor = value_function(task, feature_options, actor_stepping, task.choices)
        return cls(critic, actor, traces_for(task, trace, critic), rule)

    def begin(self, lane: int) -> None:
        self.traces.clear(lane)

    def act(self, lane: int, state: Encoded, legal: Legal, rng: Stream) -> Choice:
        return self.explore.choose(state, self.actor.values[self.actor.locate(lane, state)], legal, rng)

    def learn(self, lane: int, step: Transition, rng: Stream) -> None:
        self.critic.note(step)
        self.actor.note(step)
        value = self.critic.values[self.critic.locate(lane, step.state), 0]
        target = step.target(self.critic.values[self.critic.locate(lane, step.next_state), 0])
        self.actor.update(self.actor.locate(lane, step.state), step.action, target - value)
        if not step.imposed:
            self.traces.update(self.critic, lane, step.state, 0, target, step.discount)
        if step.terminated | step.truncated:
            self.traces.finish(self.critic, lane)
        self.explore.observe(step)

    def estimate(self, task: Task) -> Estimate:
        if not (isinstance(self.actor, Table) and isinstance(self.critic, Table)):
            return estimates.estimate_from_actor(self.actor, self.critic, task)
        found = Estimate.greedy(self.critic.values + self.actor.values, self.actor.visits)
        return dataclasses.replace(
            found, values=np.where(self.critic.visits[:, 0] > 0, self.critic.values[:, 0], np.asarray(found.values))
        )
