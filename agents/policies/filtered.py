"""Policies that remember: they act on the last few observations, or on a belief."""

import dataclasses
from dataclasses import dataclass

from bellmesh.agents.contract import Actor, Policy, StoredPolicy
from bellmesh.agents.parts.filters.choice import Memory, filter_for
from bellmesh.agents.policies.actors import Filtering
from bellmesh.agents.policies.base import BasePolicy
from bellmesh.agents.policies.matching import pomdp_for, require_same_names, require_shapes, shapes_of, spaces_of
from bellmesh.agents.policies.vectors import VectorPolicy
from bellmesh.core.spaces import Finite, Space
from bellmesh.envs.environment import Environment
from bellmesh.envs.models.pomdp import POMDP


@dataclass(eq=False, repr=False)
class FilteredPolicy(BasePolicy):
    """Shows another policy a filter's views in place of observations. Call `reset()` before each episode."""

    inner: Policy
    memory: Memory
    pomdp: POMDP | None = None
    """The model with which beliefs are tracked."""
    hidden: Finite | None = None
    """The hidden states in the order in which `inner` takes a belief."""

    @property
    def otherwise(self) -> str:
        return self.inner.otherwise

    @property
    def remembers(self) -> bool:
        return True

    @property
    def always_answers(self) -> bool:
        return True

    @property
    def definition(self) -> object:
        return self.memory, self.inner.definition

    def actor(self, lanes: int) -> Actor:
        filter, _ = filter_for(self.memory, self.observations, self.actions, self.pomdp, lanes)
        return Filtering(self.inner.chooser(), filter)

    def for_environment(self, env: Environment) -> Policy:
        if self.hidden is None:
            return super().for_environment(env)
        require_shapes(shapes_of(self.observations, self.actions), env)
        moved, pomdp = self._moved_to(env), pomdp_for(env, self.pomdp)
        own, given = (
            spaces_of(self.observations, self.actions, self.hidden),
            spaces_of(moved.observations, moved.actions, pomdp.mdp.states),
        )
        if pomdp is not env:  # Its own model will read this environment's observations.
            require_same_names(own, given)
        if isinstance(self.inner, VectorPolicy):
            inner: Policy = self.inner.reordered(self.hidden, pomdp.mdp.states, pomdp.mdp.actions)
        else:  # Only the model reads the observations, so their order is free.
            require_same_names(own, {kind: given[kind] for kind in ("action", "hidden state")})
            inner = self.inner
        return dataclasses.replace(moved, inner=inner, pomdp=pomdp, hidden=pomdp.mdp.states)

    def stored(self) -> StoredPolicy | None:
        own = self.inner.stored()
        return own and own._replace(recipe=own.recipe | {"filter": self.memory})


def with_memory(inner: Policy, memory: Memory, observations: Space, actions: Space, known: object) -> FilteredPolicy:
    """A policy over a filter's views as one over observations. A belief needs the POMDP to be `known`."""
    if memory == "belief" and isinstance(known, POMDP):
        return FilteredPolicy(observations, actions, inner, memory, known, known.mdp.states)
    return FilteredPolicy(observations, actions, inner, memory)
