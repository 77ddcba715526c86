"""The returns of a fixed policy, by simulation. Episode i has the same random numbers whatever the policy."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..core.arrays import Array, Floats, Ints
from ..core.errors import InputError, UnboundedError
from ..core.intrinsics import read, write
from ..core.kernels import kernel
from ..core.objective import Objective
from ..core.spaces import index_array
from ..core.streams import Stream, Use, spawn
from ..envs.environment import Environment, Session
from .learner import Transition
from .loop import IllegalAction, Trail, drive
from .parts.follower import PolicyGap
from .policy import Policy
from .policy_forms import AnyPolicy, player_for

# A discounted episode is followed until what remains has this weight, and the interval allows for the rest.
_REMAINING_WEIGHT = 1e-4
LONGEST_EPISODE = 1_000_000
WARM_UP, AVERAGED_STEPS = 2_000, 10_000
_SLICE_TICKS = 1024


@dataclass(frozen=True)
class Returns:
    values: Floats
    cut_off: int
    """How many episodes the environment itself cut off."""
    remainder: float
    """A bound on what came after the steps that were followed, if rewards stay within those seen."""


@kernel
class _Scorer(NamedTuple):
    """In a learner's place: follows a policy and adds up the first episode of each lane."""

    player: Any
    last: Array
    total: Floats
    weight: Floats
    age: Ints
    counts: Ints
    """The lanes still open, and those that the environment cut off."""
    largest: Floats
    discount: float
    skipped: int
    followed: int
    averaging: bool

    def begin(self, lane: int) -> None:
        pass

    def has_room(self, steps: int) -> bool:
        return bool(self.counts[0] > 0)

    def act(self, lane: int, state: Any, legal: Any, rng: Stream) -> tuple[Any, float]:
        return self.player.play(lane, state, self.age[lane] % self.followed, read(self.last, lane), legal, rng)  # type: ignore[no-any-return]

    def learn(self, lane: int, step: Transition, rng: Stream) -> None:
        self.age[lane] += 1
        write(self.last, lane, step.action)
        if self.weight[lane] >= 0:
            self.total[lane] += self.weight[lane] * step.reward * (self.age[lane] > self.skipped)
            self.weight[lane] *= self.discount
            ended = (step.terminated or step.truncated) and not self.averaging
            self.largest[0] = max(self.largest[0], abs(step.reward))
            if ended or self.age[lane] == self.followed:
                self.counts[0] -= 1
                self.counts[1] += not step.terminated and self.age[lane] < self.followed
                self.counts[2] += not step.terminated and self.age[lane] == self.followed
                self.weight[lane] = -1.0
        if step.terminated or step.truncated:
            self.age[lane] *= self.averaging


def simulate(
    env: Environment,
    policy: AnyPolicy,
    objective: Objective,
    episodes: int,
    seed: int,
    on_progress: Callable[[int], None],
) -> Returns:
    description = env.description
    if isinstance(policy, Policy):
        policy.check_steps(objective)
    followed, skipped = _length(objective)
    lanes = min(episodes, env.default_lanes(description.mode))
    player, last = player_for(policy, lanes), index_array(description.actions, lanes)
    env_seeds, own_seeds = (spawn(seed, use, episodes) for use in (Use.EVALUATION, Use.EVALUATED_POLICY))
    totals, counts, largest = np.zeros(episodes), np.zeros(3, np.int64), np.zeros(1)
    session: Session | None = None
    try:
        for begin in range(0, episodes, lanes):
            batch = slice(begin, begin + lanes)
            session = env.reopen(session, env_seeds[batch])
            size = counts[0] = len(env_seeds[batch])
            progress = totals[batch], np.ones(size), np.zeros(size, np.int64), counts, largest
            scorer = _Scorer(player, last, *progress, objective.discount, skipped, followed, objective.average)
            trail, restarts = (
                Trail.of(session.batch, own_seeds[batch], None if objective.average else followed, 0),
                size,
            )
            session.batch.lanes[:] = np.arange(size)
            while counts[0]:
                drive(session, scorer, trail, size * _SLICE_TICKS, restarts)
                restarts = 0
            if counts[2] and objective.kind == "total":
                raise UnboundedError(
                    f"An episode had not ended after {followed:,} steps, so the policy may never end. "
                    "Use a discount below 1, a horizon or the long-run average."
                )
            on_progress(begin + size)
    except PolicyGap:
        if not isinstance(policy, Policy):
            raise InputError("The policy chose an action that is not legal in its state.") from None
        raise InputError(policy.complaint(int(player.chooser.stuck[0]), description)) from None
    except IllegalAction:
        raise InputError(
            f"{getattr(policy, 'name', 'The policy')} chose an action that is not legal in its state."
        ) from None
    finally:
        if session:
            session.close()
    tail = objective.discount**followed / (1 - objective.discount) if objective.kind == "discounted" else 0.0
    return Returns(
        totals / (AVERAGED_STEPS if objective.average else 1), int(counts[1]), tail * largest[0] * counts[2] / episodes
    )


def _length(objective: Objective) -> tuple[int, int]:
    """How many steps of an episode are followed, and how many of the first do not count."""
    if objective.average:
        return WARM_UP + AVERAGED_STEPS, WARM_UP
    if objective.kind == "discounted":
        return max(1, math.ceil(math.log(_REMAINING_WEIGHT) / math.log(max(objective.discount, 1e-300)))), 0
    return objective.horizon or LONGEST_EPISODE, 0
