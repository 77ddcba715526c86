"""What chooses a served action: a learner, or a fixed policy."""

import math
import random
import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from bellmesh.agents import state as learner_state
from bellmesh.agents.contract import Actor, Learner, Policy, Task, step_of
from bellmesh.agents.loop import IllegalAction
from bellmesh.agents.policies.base import with_legal_actions
from bellmesh.core.arrays import Array, Flags, Floats, Ints, Seeds
from bellmesh.core.errors import InputError
from bellmesh.core.jit.intrinsics import is_allowed, member, write
from bellmesh.core.jit.kernels import kernel
from bellmesh.core.objective import MAX_REWARD
from bellmesh.core.spaces import Space
from bellmesh.core.streams import Stream, Use, spawn
from bellmesh.server.agent.episodes import Legal, Record, Refused

_BEGIN, _ACT, _LEARN, _PASS_OVER = range(4)
# A row of work has one of those, the lane, the state, its mask and an action. Then comes the step's number or, for a
# whole step, the next state, its mask, and the flags terminated, truncated and imposed.
_WIDTH = 10
_ROW = struct.Struct(f"{_WIDTH}q").pack
_FIRST_SETTLING = 256


class _Members:
    """Observations or actions for one compiled call. An index stands for itself, and a vector by its place."""

    def __init__(self, space: Space) -> None:
        self._like = space.array(0)
        self._listed: list[object] = []
        self.add: Callable[[Any], int] = self._append if self._like.ndim > 1 else int

    def _append(self, vector: object) -> int:
        self._listed.append(vector)
        return len(self._listed) - 1

    def take(self) -> Array | None:
        """The vectors that were added since the last call, or None in a space of indices."""
        listed, self._listed = self._listed, []
        return np.array(listed, self._like.dtype).reshape(-1, self._like.shape[1]) if self._like.ndim > 1 else None


class _Batched:
    """Collects a request's work, and does it in one compiled call."""

    def __init__(self, observations: Space, actions: Space, lanes: int, seed: int) -> None:
        self.version, self._actions, self._counters = 0, actions, spawn(seed, Use.LEARNER, lanes)
        self._states, self._taken = _Members(observations), _Members(actions)
        self._work, self._asked = bytearray(), 0
        self._masks: dict[Legal, int] = {(): 0}
        self._nothing = actions.array(1)[0].tolist()

    def ask(self, record: Record) -> None:
        """It is told the step's number and the action that was really taken before it."""
        taken = self._taken.add(record.previous or self._nothing)
        mask = self._mask(record.legal) if record.legal else 0
        self._work += _ROW(
            _ACT, record.episode.lane, self._states.add(record.state), mask, taken, record.number, 0, 0, 0, 0
        )
        self._asked += 1

    def _mask(self, legal: Legal) -> int:
        return self._masks.setdefault(legal, len(self._masks))

    def _run(self, function: Callable[..., None], *args: object) -> list[tuple[Any, float]]:
        actions = self._actions
        masks = np.zeros((len(self._masks), actions.flags), bool)
        for legal, row in self._masks.items():
            masks[row, list(legal) or slice(None)] = True
        work = np.frombuffer(self._work, np.int64).reshape(-1, _WIDTH)
        chosen, chances = actions.array(self._asked), np.empty(self._asked)
        self._work, self._masks, self._asked = bytearray(), {(): 0}, 0
        function(*args, self._counters, work, masks, self._states.take(), self._taken.take(), chosen, chances)
        if chosen.ndim > 1:  # A continuous action has no probability.
            return [(tuple(vector), math.nan) for vector in actions.clip(chosen).tolist()]
        return list(zip(chosen.tolist(), chances.tolist(), strict=True))


class Learning(_Batched):
    """A learner, which chooses actions and is told of each step once its reward is known."""

    def __init__(self, learner: Learner, task: Task, longest_round: int) -> None:
        super().__init__(task.observations, task.actions, task.lanes, task.seed)
        self.learner, self._longest, self._settles_at = learner, longest_round, _FIRST_SETTLING
        self._grows = bool(learner_state.hooks(learner, "has_room"))
        self._discount = task.objective.discount
        self._rewards: list[float] = []
        self.answers()

    def begin(self, lane: int) -> None:
        self._work += _ROW(_BEGIN, lane, 0, 0, 0, 0, 0, 0, 0, 0)

    def settle(self, record: Record) -> None:
        """A step with no reward is passed over. So is one past the limit, which an older journal may hold."""
        if record.outcome is None:
            self.begin(record.episode.lane)
            return
        (state, legal, terminated, truncated), add = record.outcome, self._states.add
        before = add(record.state), self._mask(record.legal) if record.legal else 0, self._taken.add(record.action)
        after = add(state), self._mask(legal) if legal else 0, terminated, truncated
        kind = _PASS_OVER
        if record.reward is not None and abs(record.reward) <= MAX_REWARD:
            self._rewards.append(record.reward)
            kind, self.version = _LEARN, self.version + 1
        self._work += _ROW(kind, record.episode.lane, *before, *after, record.action != record.suggestion)

    def answers(self) -> list[tuple[Any, float]]:
        """An action and its probability for each `ask` since the last call."""
        rewards, self._rewards = np.array(self._rewards, float), []
        if self._grows:
            self.learner = learner_state.grown(self.learner, len(rewards))
        found = self._run(_serve, self.learner, self._discount, rewards)
        if self.version >= self._settles_at:  # As after a round of training.
            self._settles_at = self.version + max(_FIRST_SETTLING, min(self._longest, self.version // 8))
            learner_state.call(self.learner, "settle")
        return found


class Playing(_Batched):
    """A policy that always answers, in a learner's place. It is told of every step, so it can remember each episode."""

    def __init__(self, policy: Policy, lanes: int, seed: int) -> None:
        super().__init__(policy.observations, policy.actions, lanes, seed)
        self._actor = policy.actor(lanes)
        self.answers()

    def begin(self, lane: int) -> None:
        """Its memory starts at each step 0."""

    def settle(self, record: Record) -> None:
        """It learns nothing."""

    def answers(self) -> list[tuple[Any, float]]:
        return self._run(_play, self._actor)


@kernel
def _serve(
    learner: Learner,
    discount: float,
    rewards: Floats,
    counters: Seeds,
    work: Ints,
    masks: Flags,
    states: Array | None,
    taken: Array | None,
    actions: Array,
    chances: Floats,
) -> None:
    learned = asked = 0
    for row in work:
        lane, legal = row[1], masks[row[3]]
        if row[0] == _BEGIN:
            learner.begin(lane)
        elif row[0] == _ACT:
            learner.catch_up(lane, row[5], member(taken, row[4]))
            action, chances[asked] = learner.act(lane, member(states, row[2]), legal, Stream(counters, lane))
            if not is_allowed(action, legal):
                raise IllegalAction("The learner chose an action that is not legal.")
            write(actions, asked, action)
            asked += 1
        else:
            step = step_of(
                member(states, row[2]),
                legal,
                member(taken, row[4]),
                rewards[learned] if row[0] == _LEARN else 0.0,
                member(states, row[5]),
                masks[row[6]],
                row[7] > 0,
                row[8] > 0,
                row[9] > 0,
                discount,
            )
            if row[0] == _LEARN:
                learner.learn(lane, step, Stream(counters, lane))
                learned += 1
            else:
                learner.pass_over(lane, step)


@kernel
def _play(
    actor: Actor,
    counters: Seeds,
    work: Ints,
    masks: Flags,
    states: Array | None,
    taken: Array | None,
    actions: Array,
    chances: Floats,
) -> None:
    for i, row in enumerate(work):
        rng = Stream(counters, row[1])
        action, chances[i] = actor.play(
            row[1], member(states, row[2]), row[5], member(taken, row[4]), masks[row[3]], rng
        )
        write(actions, i, action)


class Fixed:
    """A policy that is asked before a step is accepted, so that its failure changes nothing."""

    def __init__(self, policy: Policy, seed: int) -> None:
        if policy.remembers:
            raise InputError("A policy that remembers cannot be the baseline. Serve it with --from and --frozen.")
        self._policy, self._rule, self._random = policy, policy.users_rule, random.Random(seed)

    def choose(self, state: int | tuple[float, ...], number: int, legal: Legal) -> tuple[Any, float]:
        """An action for step `number` of an episode, and its probability."""
        actions, before = self._policy.actions, self._rule and self._rule.random_state()
        try:
            advice = self._policy.advice(state if isinstance(state, int) else np.array(state), number, legal)
        except InputError as error:
            raise Refused("INTERNAL", str(error)) from None
        if not isinstance(advice, dict):
            return tuple(actions.clip(advice).tolist()), math.nan
        chances = with_legal_actions(advice, legal or range(actions.flags))
        if not chances or (legal and not chances.keys() <= set(legal)):
            raise Refused("FAILED_PRECONDITION", "The fixed policy has no legal action for this observation.")
        action = self._random.choices(list(chances), list(chances.values()))[0]
        # A rule that draws its own answer does not say how likely that was.
        return action, math.nan if self._rule and self._rule.random_state() != before else chances[action]
