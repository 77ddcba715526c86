"""Giving any learner a memory: the last few observations, or a belief.

A *filter* has `views`, `start(row, observation)` and `advance(row, source_row, action, observation)`.
"""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from bellmesh.agents.contract.lagging import catch_up
from bellmesh.agents.contract.learner import Estimate, Task, Transition
from bellmesh.agents.parts.filters.belief import Beliefs
from bellmesh.agents.policies.function import Controller
from bellmesh.agents.state import Kept, part
from bellmesh.core.arrays import signed
from bellmesh.core.errors import InputError
from bellmesh.core.jit.intrinsics import checksum, read, write
from bellmesh.core.options import in_range
from bellmesh.core.spaces import MAX_INDEX, Box, Space, Tuple
from bellmesh.core.streams import Stream

_MOST_BELIEF_ENTRIES = 2**28


def filter_for(name: int | str, observations: Space, actions: Space, pomdp: Any, rows: int) -> tuple[Any, Space]:
    """The filter for "belief" or for a length of history, and the space of its views."""
    if isinstance(name, str):
        if pomdp is None:
            raise InputError("features=belief needs a POMDP whose model is known. Try history=2.")
        if rows * (states := pomdp.mdp.states.size) > _MOST_BELIEF_ENTRIES:
            raise InputError(
                f"There is no room for {rows:,} beliefs over {states:,} states. Allow fewer episodes at once."
            )
        return Beliefs.of(pomdp, rows), Box(np.zeros(states), np.ones(states))
    in_range("history", name, 1, 64, whole=True)
    if isinstance(observations, Box):
        stacked = Box(np.tile(observations.low, name), np.tile(observations.high, name))
        return _Vectors(stacked.array(rows)), stacked
    step = Tuple((*(() if isinstance(actions, Box) else actions.parts), *observations.parts))
    if step.size**name > MAX_INDEX:
        raise InputError(f"A history of {name} has {step.size**name:,} values; the limit is {MAX_INDEX:,}.")
    return _Indices(np.zeros(rows, np.int64), observations.size, step.size, name), Tuple(step.parts * name)


def views_of(name: int | str, task: Task) -> Space:
    """What a learner with that filter sees. A history of 1 is the observation."""
    return task.observations if name == 1 else filter_for(name, task.observations, task.actions, task.known, 1)[1]


@part
class _Indices(NamedTuple):
    """The last observations, oldest first, each with any discrete action that led to it.

    An episode's first observation fills every place, with the first action.
    """

    views: Kept
    observations: int
    size: int
    length: int

    def start(self, row: int, observation: int) -> None:
        self.views[row] = 0
        for _ in range(self.length):
            self.advance(row, row, 0, observation)

    def advance(self, row: int, source: int, action: Any, observation: int) -> None:
        latest = observation + (signed(checksum(action)) * self.observations if self.size > self.observations else 0)
        self.views[row] = self.views[source] % self.size ** (self.length - 1) * self.size + latest


@part
class _Vectors(NamedTuple):
    views: Kept

    def start(self, row: int, observation: Any) -> None:
        for i in range(self.views.shape[1]):
            self.views[row, i] = observation[i % len(observation)]

    def advance(self, row: int, source: int, action: Any, observation: Any) -> None:
        older = self.views.shape[1] - len(observation)
        for i in range(self.views.shape[1]):
            self.views[row, i] = self.views[source, i + len(observation)] if i < older else observation[i - older]


@part
class Filtered(NamedTuple):
    """A learner that sees a filter's views in place of observations.

    Each lane has three rows: one for acting, and two for learning, which in a served agent can lag behind.
    """

    inner: Any
    filter: Any
    last: Kept
    has_begun: Kept
    length: int
    """Of the history, or 0 for beliefs."""

    @classmethod
    def of(cls, build: Any, task: Task, name: int | str) -> "Filtered":
        filter, views = filter_for(name, task.observations, task.actions, task.known, 3 * task.lanes)
        inner = build(dataclasses.replace(task, observations=views))
        begun = np.zeros((task.lanes, 2), bool)
        return cls(inner, filter, task.actions.array(task.lanes), begun, 0 if isinstance(name, str) else name)

    def begin(self, lane: int) -> None:
        self.has_begun[lane, 0] = self.has_begun[lane, 1] = False
        self.inner.begin(lane)

    def catch_up(self, lane: int, steps: int, taken: Any) -> None:
        write(self.last, lane, taken)
        self.has_begun[lane, 0] = steps > 0
        catch_up(self.inner, lane, steps, taken)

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

    def act(self, lane: int, state: Any, legal: Any, rng: Stream) -> Any:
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
        seen = Transition(
            read(views, before),
            step.legal,
            step.action,
            step.reward,
            read(views, after),
            step.next_legal,
            step.terminated,
            step.truncated,
            step.imposed,
        )
        self.inner.learn(lane, seen, rng)
        write(views, before, read(views, after))
        if step.imposed:
            write(self.last, lane, step.action)

    def has_room(self, steps: int) -> bool:
        return bool(self.inner.has_room(steps))

    def grown(self, steps: int) -> "Filtered":
        return self._replace(inner=self.inner.grown(steps))

    def uncertainty(self, task: Task) -> Any:
        return self.inner.uncertainty(dataclasses.replace(task, observations=views_of(self.length or "belief", task)))

    def estimate(self, task: Task) -> Estimate:
        name = self.length or "belief"
        views = views_of(name, task)
        found: Estimate = self.inner.estimate(dataclasses.replace(task, observations=views))
        own = found.controller or Controller(
            {"kind": "table"}, {"actions": np.asarray(found.actions)}, views, task.actions
        )
        recipe = {**own.recipe, "filter": name}
        controller = dataclasses.replace(own, recipe=recipe, observations=task.observations, pomdp=task.known)
        return dataclasses.replace(found, controller=controller, value_function=None, span=None, states=views)
