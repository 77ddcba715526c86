"""The returns of a fixed policy, by simulation. Episode i has the same random numbers whatever the policy."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bellmesh.agents.contract import Actor, Choice, Legal, Policy, Transition
from bellmesh.agents.loop import IllegalAction, LoopState, drive
from bellmesh.agents.planning.horizon import MAX_HORIZON
from bellmesh.agents.policies.follower import PolicyGap
from bellmesh.core.arrays import Array, Floats, Ints
from bellmesh.core.errors import InputError, UnboundedError
from bellmesh.core.jit.intrinsics import read, write
from bellmesh.core.jit.kernels import kernel
from bellmesh.core.objective import Objective
from bellmesh.core.spaces import Encoded
from bellmesh.core.streams import Stream, Use, spawn
from bellmesh.envs.environment import Environment, Session
from bellmesh.envs.simulator import Simulated
from bellmesh.envs.validation import Checked

# A discounted episode is followed until what remains has this weight, and the interval allows for the rest.
_REMAINING_WEIGHT = 1e-4
LONGEST_EPISODE = 1_000_000
_SLICE_TICKS = 1024
# The lanes still open; the episodes cut off, ended, and followed to the last step; and the fewest steps of any.
_OPEN, _CUT_OFF, _ENDED, _UNENDED, _SHORTEST = range(5)


@dataclass(frozen=True)
class Returns:
    """The return of each episode, and how far those can be trusted."""

    values: Floats
    cut_off: int
    """How many episodes the environment itself cut off."""
    remainder: float
    """A bound on what came after the steps that were followed, if rewards stay within those seen."""


class Rollouts(NamedTuple):
    """What each episode earned in each stretch of its steps, and how they finished."""

    sums: Floats
    cut_off: int
    unended: int
    """How many were still going when they had been followed for long enough."""
    largest: float
    """The largest size of a reward."""


class Stopped(Exception):
    """An episode stopped early, where the long-run average needed it to go on."""

    def __init__(self, steps: int, terminated: bool) -> None:
        super().__init__(steps, terminated)
        self.steps, self.terminated = steps, terminated


@kernel
class _Scorer(NamedTuple):
    """In a learner's place: follows a policy and adds up the first episode of each lane."""

    actor: Actor
    last: Array
    sums: Floats
    marks: Ints
    """For each lane, the steps at which each stretch but the first begins."""
    weight: Floats
    """The product of each lane's discounts so far, or -1 once its first episode is over."""
    age: Ints
    counts: Ints
    largest: Floats
    followed: int

    def begin(self, lane: int) -> None:
        pass

    def has_room(self, steps: int) -> bool:
        """Having no room is what stops the loop, once every lane has finished its episode."""
        return bool(self.counts[_OPEN] > 0)

    def act(self, lane: int, state: Encoded, legal: Legal, rng: Stream) -> Choice:
        return self.actor.play(lane, state, self.age[lane], read(self.last, lane), legal, rng)

    def learn(self, lane: int, step: Transition, rng: Stream) -> None:
        stretch = 0
        for i in range(self.marks.shape[1]):
            stretch += self.age[lane] >= self.marks[lane, i]
        self.age[lane] += 1
        write(self.last, lane, step.action)
        if self.weight[lane] >= 0:
            self.sums[lane, stretch] += self.weight[lane] * step.reward
            self.weight[lane] *= step.discount
            self.largest[0] = max(self.largest[0], abs(step.reward))
            if step.terminated or step.truncated:
                self.counts[_OPEN] -= 1
                stopped = _CUT_OFF if self.age[lane] < self.followed else _UNENDED
                self.counts[_ENDED if step.terminated else stopped] += 1
                self.counts[_SHORTEST] = min(self.counts[_SHORTEST], self.age[lane])
                self.weight[lane] = -1.0
        if step.terminated or step.truncated:
            self.age[lane] = 0


def simulate(
    env: Environment, policy: Policy, objective: Objective, episodes: int, seed: int, on_progress: Callable[[int], None]
) -> Returns:
    """The returns of that many episodes, for any objective but the average, which is in `long_run`."""
    policy.require_objective(objective)
    wanted = objective.horizon or LONGEST_EPISODE
    if objective.kind == "discounted":
        wanted = steps_until(objective.discount, _REMAINING_WEIGHT)
    followed = min(wanted, MAX_HORIZON)
    unended: InputError | None = None
    if objective.kind == "total":
        unended = UnboundedError(
            f"An episode had not ended after {followed:,} steps, so the policy may never end. "
            "Use a discount below 1, a horizon or the long-run average."
        )
    elif followed < wanted:
        unended = InputError(
            f"An episode had not ended after {followed:,} steps, which is the limit. "
            "Use a shorter horizon, a lower discount or the long-run average."
        )
    marks = np.zeros((episodes, 0), np.int64)
    found = play(env, policy, objective.discount, followed, marks, seed, on_progress, unended=unended)
    tail = objective.discount**followed / (1 - objective.discount) if objective.kind == "discounted" else 0.0
    return Returns(found.sums[:, 0], found.cut_off, tail * found.largest * found.unended / episodes)


def steps_until(discount: float, weight: float) -> int:
    """After this many steps, what remains has at most this weight."""
    return max(1, math.ceil(math.log(weight) / math.log(max(discount, 1e-300))))


def play(
    env: Environment,
    policy: Policy,
    discount: float,
    followed: int,
    marks: Ints,
    seed: int,
    on_progress: Callable[[int], None],
    whole: bool = False,
    unended: InputError | None = None,
) -> Rollouts:
    """Follow an episode for each row of `marks`, for up to `followed` steps. One that lasts raises any `unended`.

    If they must be `whole`, a simulator's step limit is lifted, and any other early stop raises `Stopped`.
    """
    description, episodes = env.description, len(marks)
    # Interleaved episodes would mix up a rule's own memory. If one shows only later, all are played again.
    rule = policy.users_rule
    knew = rule and rule.has_memory
    lanes = 1 if knew else min(episodes, env.default_lanes(description.mode))
    actor, last = policy.actor(lanes), description.actions.array(lanes)
    env_seeds, own_seeds = (spawn(seed, use, episodes) for use in (Use.EVALUATION, Use.EVALUATED_POLICY))
    sums, counts, largest = np.zeros((episodes, marks.shape[1] + 1)), np.array([0, 0, 0, 0, followed]), np.zeros(1)
    session: Session | None = None
    try:
        for begin in range(0, episodes, lanes):
            batch = slice(begin, begin + lanes)
            session = env.reopen(session, env_seeds[batch])
            if rule:
                rule.begin_episode()
            if whole:
                session.engine = _without_step_limit(session.engine)
            size = restarts = counts[_OPEN] = len(env_seeds[batch])
            progress = sums[batch], marks[batch], np.ones(size), np.zeros(size, np.int64), counts, largest
            scorer = _Scorer(actor, last, *progress, followed)
            loop_state = LoopState.of(session.batch, own_seeds[batch], discount, followed, 0)
            session.batch.lanes[:] = np.arange(size)
            while counts[_OPEN]:
                drive(session, scorer, loop_state, size * _SLICE_TICKS, restarts)
                restarts = 0
                if whole and counts[_SHORTEST] < followed:
                    raise Stopped(int(counts[_SHORTEST]), bool(counts[_ENDED]))
            if rule and not knew and rule.has_changed():
                break
            if counts[_UNENDED] and unended:
                raise unended
            on_progress(begin + size)
    except PolicyGap:
        raise InputError(policy.refusal(actor)) from None
    except IllegalAction:
        raise InputError(f"{policy.name} chose an action that is not legal in its state.") from None
    finally:
        if session:
            session.close()
    if rule and rule.has_memory and not knew:
        return play(env, policy, discount, followed, marks, seed, on_progress, whole, unended)
    return Rollouts(sums, int(counts[_CUT_OFF]), int(counts[_UNENDED]), float(largest[0]))


def _without_step_limit(engine: Any) -> Any:
    if isinstance(engine, Checked):
        return engine._replace(inner=_without_step_limit(engine.inner))
    return engine._replace(step_limit=np.iinfo(np.int64).max) if isinstance(engine, Simulated) else engine
