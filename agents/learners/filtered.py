"""Giving any learner a memory: the last few observations, or a belief."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bellmesh.agents.contract import (
    Choice,
    Estimate,
    Filter,
    Learner,
    Legal,
    Task,
    Traits,
    Transition,
    Uncertainty,
    checked_estimate,
)
from bellmesh.agents.parts.filters.choice import Memory, filter_for, views_of
from bellmesh.agents.policies.filtered import with_memory
from bellmesh.agents.policies.from_estimate import policy_of
from bellmesh.agents.state import Kept, part
from bellmesh.core.jit.intrinsics import read, write
from bellmesh.core.spaces import Encoded
from bellmesh.core.streams import Stream


@part
class Filtered(NamedTuple):
    """A learner that sees a filter's views in place of observations.

    Each lane has three rows: one for acting, and two for learning, which in a served agent can lag behind.
    """

    inner: Learner
    filter: Filter
    last: Kept
    """Each lane's last action."""
    has_begun: Kept
    """By lane: whether its rows for acting, and for learning, hold this episode yet."""
    length: int
    """Of the history, or 0 for beliefs."""

    @classmethod
    def of(cls, build: Callable[[Task], Learner], task: Task, memory: Memory) -> Filtered:
        filter, views = filter_for(memory, task.observations, task.actions, task.known, 3 * task.lanes)
        inner = build(dataclasses.replace(task, observations=views))
        begun = np.zeros((task.lanes, 2), bool)
        return cls(inner, filter, task.actions.array(task.lanes), begun, 0 if memory == "belief" else memory)

    def begin(self, lane: int) -> None:
        self.has_begun[lane, 0] = self.has_begun[lane, 1] = False
        self.inner.begin(lane)

    def catch_up(self, lane: int, steps: int, taken: Encoded) -> None:
        write(self.last, lane, taken)
        self.has_begun[lane, 0] = steps > 0
        self.inner.catch_up(lane, steps, taken)

    def pass_over(self, lane: int, step: Transition) -> None:
        self.inner.begin(lane)
        self.follow(lane, step)
        write(self.filter.views, 3 * lane + 1, read(self.filter.views, 3 * lane + 2))

    def follow(self, lane: int, step: Transition) -> None:
        """Work out the views before and after a step, in the lane's rows for learning."""
        if not self.has_begun[lane, 1]:
            self.filter.start(3 * lane + 1, step.state)
        self.filter.advance(3 * lane + 2, 3 * lane + 1, step.action, step.next_state)
        self.has_begun[lane, 1] = True

    def act(self, lane: int, state: Encoded, legal: Legal, rng: Stream) -> Choice:
        if self.has_begun[lane, 0]:
            self.filter.advance(3 * lane, 3 * lane, read(self.last, lane), state)
        else:
            self.filter.start(3 * lane, state)
        action, chance = self.inner.act(lane, read(self.filter.views, 3 * lane), legal, rng)
        write(self.last, lane, action)
        self.has_begun[lane, 0] = True
        return action, chance

    def learn(self, lane: int, step: Transition, rng: Stream) -> None:
        before, after, views = 3 * lane + 1, 3 * lane + 2, self.filter.views
        self.follow(lane, step)
        self.inner.learn(lane, step.seen_as(read(views, before), read(views, after)), rng)
        write(views, before, read(views, after))
        if step.imposed:
            write(self.last, lane, step.action)

    def traits(self, task: Task) -> Traits:
        return Traits(tabular=False, history=self.length or None)

    def uncertainty(self, task: Task) -> Uncertainty | None:
        return self.inner.uncertainty(dataclasses.replace(task, observations=views_of(self.length or "belief", task)))

    def estimate(self, task: Task) -> Estimate:
        memory: Memory = self.length or "belief"
        own_task = dataclasses.replace(task, observations=views_of(memory, task))
        found = checked_estimate(self.inner, own_task)
        inner = policy_of(found, own_task)
        policy = inner and with_memory(inner, memory, task.observations, task.actions, task.known)
        states = found.states or own_task.observations
        return dataclasses.replace(found, policy=policy, value_function=None, span=None, states=states)
