"""The bookkeeping of served episodes: which steps are open, which are complete, and in what order to learn.

It depends only on the messages and their times, so replaying a journal rebuilds it exactly.
"""

import math
from collections import OrderedDict, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from bellmesh.core.objective import MAX_REWARD
from bellmesh.core.spaces import Box, Space

Legal = tuple[int, ...]
"""The indices of the legal actions. Empty means all."""

_REMEMBERED_ENDINGS = 100_000
_MAX_WAITING = 5_000_000
_LONGEST_NAME = 200
WITHIN_LIMIT = f"of size at most {MAX_REWARD:g}"


class Refused(Exception):
    """Its arguments are the name of a gRPC status and a message."""


@dataclass(frozen=True)
class Limits:
    max_episodes: int = 10_000
    episode_timeout: float = 86_400.0
    reward_wait: float = 86_400.0


@dataclass(slots=True)
class Record:
    """One decision and, as they arrive, its outcome and reward."""

    id: int
    episode: "Episode"
    number: int
    time: float
    state: Any
    """An index, or a tuple of numbers if the space is a box. So is an action."""
    legal: Legal
    previous: Any
    """The action taken at the step before."""
    action: Any = 0
    probability: float = math.nan
    version: int = 0
    suggestion: Any = 0
    from_baseline: bool = False
    reward: float | None = None
    outcome: tuple[Any, Legal, bool, bool] | None = None
    """The next state, its legal actions, terminated and truncated."""
    given_up: bool = False
    is_answered: bool = False


@dataclass(slots=True)
class Episode:
    name: str
    lane: int
    seen: float
    number: int = -1
    message: tuple[Any, ...] = ()
    last: Record | None = None
    """The decision that the last message got; None if that ended the episode."""
    queue: deque[Record] = field(default_factory=deque)
    """The decisions not yet settled. They settle in order, since some learners follow an episode."""


class Episodes:
    """Calls `begin(lane)` when an episode starts, and `settle(record)` once for each decision, in order."""

    def __init__(
        self, observations: Space, actions: Any, begin: Callable[[int], None], settle: Callable[[Record], None]
    ) -> None:
        self.limits = Limits()
        self.largest = MAX_REWARD
        """The largest size of a reward, or of a number in a vector."""
        self.decisions = self.completed = self.skipped = 0
        self.open: OrderedDict[str, Episode] = OrderedDict()
        self.unsettled: dict[int, Record] = {}
        self._ended: OrderedDict[str, tuple[int, tuple[Any, ...]]] = OrderedDict()
        self._waiting: OrderedDict[int, float] = OrderedDict()
        self._free: list[int] = []
        self._lanes = 0
        self._observations, self._actions, self._begin, self._settle = observations, actions, begin, settle
        self._parts = [] if isinstance(observations, Box) else [(part.start, part.size) for part in observations.parts]

    def read(self, step: Any) -> tuple[Any, ...]:
        """A checked message, in indices: (state, legal, reward, taken, terminated, truncated)."""
        state: Any
        legal: Legal
        taken: Any
        values, state, terminated = step.observation[:], 0, step.terminated
        if not self._parts:
            values = state = self._vector(step.observation_vector, self._observations, "observation", terminated)
        elif len(values) != len(self._parts) and (values or not terminated):
            raise Refused("INVALID_ARGUMENT", f"The observation has {len(values)} values, not {len(self._parts)}.")
        for value, (start, size) in zip(values, self._parts):  # noqa: B905
            if not 0 <= value - start < size:
                raise Refused("INVALID_ARGUMENT", f"The observation {list(values)} is outside {self._observations}.")
            state = state * size + value - start
        reward = step.reward if step.HasField("reward") else None
        if reward is not None and not abs(reward) <= self.largest:
            raise Refused("INVALID_ARGUMENT", f"The reward {reward} is not a finite number {WITHIN_LIMIT}.")
        if isinstance(self._actions, Box):
            legal, taken = (), self._vector(step.taken_vector, self._actions, "action taken", True) or None
        else:
            legal = tuple(sorted(set(map(self._action, allowed)))) if (allowed := step.legal) else ()
            taken = self._action(step.taken) if step.HasField("taken") else None
        return state if values else None, legal, reward, taken, terminated, step.truncated

    def is_repeat(self, name: str, number: int, message: tuple[Any, ...]) -> bool:
        """Whether a message was answered before. Raises if it is neither that nor the next one."""
        episode = self.open.get(name)
        last, before = (episode.number, episode.message) if episode else self._ended.get(name, (-1, ()))
        if number == last:
            if message != before:
                raise Refused("ALREADY_EXISTS", f"Step {number} of this episode was already sent, with other content.")
            return True
        if episode is None:
            if last >= 0:
                raise Refused("FAILED_PRECONDITION", "This episode has ended. A new one needs a new id.")
            if number:
                raise Refused("NOT_FOUND", "This episode is unknown or has expired. A new one starts at step 0.")
            if not 0 < len(name) <= _LONGEST_NAME:
                raise Refused("INVALID_ARGUMENT", f"An episode's id has from 1 to {_LONGEST_NAME} characters.")
            if message[2] or message[3] is not None:
                raise Refused("INVALID_ARGUMENT", "Step 0 follows no decision, so it has no reward or action taken.")
            if self._lanes - len(self._free) >= self.limits.max_episodes:
                limit = self.limits.max_episodes
                raise Refused(
                    "RESOURCE_EXHAUSTED", f"{limit} episodes are open or waiting for rewards, which is the limit."
                )
        elif number != last + 1:
            raise Refused("FAILED_PRECONDITION", f"This episode's next step is {last + 1}, not {number}.")
        elif episode.last and not episode.last.is_answered:
            raise Refused("FAILED_PRECONDITION", "The step before this one is in the same batch, and not yet answered.")
        elif episode.last and episode.last.legal and message[3] not in (None, *episode.last.legal):
            raise Refused("INVALID_ARGUMENT", "The action taken was not among the legal ones.")
        if len(self.unsettled) >= _MAX_WAITING:
            raise Refused("RESOURCE_EXHAUSTED", f"{_MAX_WAITING} steps are waiting for rewards, which is the limit.")
        return False

    def advance(self, name: str, message: tuple[Any, ...], now: float) -> Record | None:
        """Take an episode's next message. Returns the decision to be made, unless the episode is over."""
        state, legal, reward, taken, terminated, truncated = message
        if (episode := self.open.get(name)) is None:
            lane = self._free.pop() if self._free else self._lanes
            self._lanes = max(self._lanes, lane + 1)
            episode = self.open[name] = Episode(name, lane, now)
            self._begin(lane)
        self.open.move_to_end(name)
        episode.number, episode.message, episode.seen = episode.number + 1, message, now
        if last := episode.last:
            last.outcome = last.state if state is None else state, legal, terminated, truncated
            if taken is not None and taken != last.action:
                last.action, last.probability = taken, math.nan
            if last.reward is None:
                last.reward = reward
                if reward is None:
                    self._waiting[last.id] = now
        record = episode.last = None
        if terminated or truncated:
            del self.open[name]
            self._ended[name] = episode.number, message
            if len(self._ended) > _REMEMBERED_ENDINGS:
                self._ended.popitem(last=False)
        else:
            self.decisions += 1
            record = episode.last = Record(
                self.decisions, episode, episode.number, now, state, legal, last and last.action
            )
            self.unsettled[record.id] = record
            episode.queue.append(record)
        self._drain(episode)
        return record

    def reward(self, decision: int, reward: float) -> bool:
        record = self.unsettled.get(decision)
        if record is None or record.reward is not None or record.given_up:
            return False
        record.reward = reward
        self._waiting.pop(decision, None)
        self._drain(record.episode)
        return True

    def expire(self, now: float) -> None:
        while self._waiting and now - next(iter(self._waiting.values())) > self.limits.reward_wait:
            record = self.unsettled[self._waiting.popitem(last=False)[0]]
            record.given_up = True
            self._drain(record.episode)
        while self.open and now - next(iter(self.open.values())).seen > self.limits.episode_timeout:
            episode = self.open.popitem(last=False)[1]
            assert episode.last
            episode.last.given_up, episode.last = True, None
            self._drain(episode)

    def _drain(self, episode: Episode) -> None:
        queue = episode.queue
        while queue and (queue[0].given_up or (queue[0].outcome and queue[0].reward is not None)):
            record = queue.popleft()
            del self.unsettled[record.id]
            self._settle(record)
            if record.given_up:
                self.skipped += 1
            else:
                self.completed += 1
        if not queue:
            self._free.append(episode.lane)

    def _action(self, value: int) -> int:
        if not 0 <= value - self._actions.start < self._actions.size:
            raise Refused("INVALID_ARGUMENT", f"The action {value} is outside {self._actions}.")
        return int(value - self._actions.start)

    def _vector(self, values: Any, space: Any, what: str, may_be_absent: bool) -> tuple[float, ...]:
        vector = tuple(values)
        if (len(vector) != space.low.size and (vector or not may_be_absent)) or not all(
            abs(x) <= self.largest for x in vector
        ):
            raise Refused(
                "INVALID_ARGUMENT", f"The {what} must be a vector of {space.low.size} finite numbers {WITHIN_LIMIT}."
            )
        return vector
