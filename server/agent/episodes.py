"""The bookkeeping of served episodes: which steps are open, which are complete, and in what order to learn.

It depends only on the messages and their times, so replaying a journal rebuilds it exactly.
"""

import math
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from bellmesh.core.objective import MAX_REWARD
from bellmesh.core.spaces import Finite, Space, indexed
from bellmesh.proto import agent_pb2 as pb

type Member = int | tuple[float, ...]
"""An observation or action as a learner sees it.

It is an index if its space has indices, a tuple of floats for a `Box`, and a tuple of the whole values for a `Tuple`
with too many members to index.
"""
type Legal = tuple[int, ...]
"""The indices of the legal actions. Empty means all."""

# These two are made for every step that is served. They are plain tuples, always unpacked into names, because a named
# tuple takes several times as long to make.
type Message = tuple[Member | None, Legal, float | None, Member | None, bool, bool]
"""A caller's checked step: (state, legal, reward, taken, terminated, truncated). None stands for what it left out."""
type Outcome = tuple[Member, Legal, bool, bool]
"""What followed a decision: (next state, its legal actions, terminated, truncated)."""

_REMEMBERED_ENDINGS = 100_000
_MAX_WAITING = 5_000_000
_LONGEST_NAME = 200
WITHIN_LIMIT = f"of size at most {MAX_REWARD:g}"


class Refused(Exception):
    """One step of a batch cannot be accepted. `status` names a gRPC status, such as "NOT_FOUND"."""

    def __init__(self, status: str, reason: str) -> None:
        super().__init__(status, reason)
        self.status, self.reason = status, reason


@dataclass(frozen=True)
class Limits:
    """How many episodes may hold a lane at once, and how many seconds a silent episode or a reward is waited for."""

    max_episodes: int = 10_000
    episode_timeout: float = 86_400.0
    reward_wait: float = 86_400.0


@dataclass(slots=True)
class Record:
    """One decision and, as they arrive, its outcome and reward."""

    id: int
    episode: Episode
    number: int
    """The step's number within its episode, from 0."""
    time: float
    state: Member
    legal: Legal
    previous: Member | None
    """The action taken at the step before."""
    action: Member = 0
    """The action given, or the one really taken if the caller has reported another."""
    probability: float = math.nan
    version: int = 0
    """How many steps the learner had learned from."""
    suggestion: Member = 0
    """What the agent chose, whether or not a baseline was in charge."""
    from_baseline: bool = False
    reward: float | None = None
    outcome: Outcome | None = None
    given_up: bool = False
    """The wait for its reward or outcome ran out."""
    is_answered: bool = False


@dataclass(slots=True)
class Episode:
    """One caller's episode. It holds a lane of the learner until it has ended and all its decisions are settled."""

    name: str
    lane: int
    seen: float
    """The time of its last message."""
    number: int = -1
    message: Message | None = None
    """Its last message, by which a repeat is known. `number` is that message's."""
    last: Record | None = None
    """The decision that the last message got; None if that ended the episode."""
    queue: deque[Record] = field(default_factory=deque)
    """The decisions not yet settled. They settle in order, since some learners follow an episode."""


class Episodes:
    """Matches each decision with its outcome and reward, over any number of interleaved episodes.

    A decision is settled once both have arrived, or the wait for one has run out. `begin(lane)` is called when an
    episode starts, and `settle(record)` once for each decision, in its episode's order.
    """

    def __init__(
        self, observations: Space, actions: Space, begin: Callable[[int], None], settle: Callable[[Record], None]
    ) -> None:
        self.limits = Limits()
        self.largest = MAX_REWARD
        """The largest size of a reward, or of a number in a vector."""
        self.decisions = self.completed = self.skipped = 0
        self.open: OrderedDict[str, Episode] = OrderedDict()
        self.unsettled: dict[int, Record] = {}
        self._ended: OrderedDict[str, tuple[int, Message]] = OrderedDict()
        """The number and content of the last message of each recently ended episode."""
        self._waiting: OrderedDict[int, float] = OrderedDict()
        """Since when each decision that has an outcome has waited for its reward."""
        self._free_lanes: list[int] = []
        self._lanes = 0
        self._observations, self._actions, self._begin, self._settle = observations, actions, begin, settle
        # What `read` needs of the spaces is looked up once. A box has no parts, and no count of actions.
        parts = observations.parts if isinstance(observations, Finite) else ()
        self._parts = [(part.offset, int(part.size)) for part in parts]
        self._has_index = indexed(observations) is not None
        self._state_size, self._action_size = observations.dimensions, actions.dimensions
        self._first_action, self._action_count = actions.offset, int(actions.flags)

    def read(self, step: pb.EpisodeStep) -> Message:
        """Check a caller's step against the spaces, and encode it. Raises `Refused` if it does not fit."""
        state: Member
        given: Sequence[float]
        legal: Legal
        taken: Member | None
        terminated = step.terminated
        if parts := self._parts:
            values, index = step.observation[:], 0
            if len(values) != len(parts) and (values or not terminated):
                raise Refused("INVALID_ARGUMENT", f"The observation has {len(values)} values, not {len(parts)}.")
            for value, (start, size) in zip(values, parts):  # noqa: B905
                if not 0 <= value - start < size:
                    raise Refused("INVALID_ARGUMENT", f"The observation {values} is outside {self._observations}.")
                index = index * size + value - start
            state, given = index if self._has_index else tuple(values), values
        else:
            state = given = self._vector(step.observation_vector, self._state_size, "observation", terminated)
        reward = step.reward if step.HasField("reward") else None
        if reward is not None and not abs(reward) <= self.largest:
            raise Refused("INVALID_ARGUMENT", f"The reward {reward} is not a finite number {WITHIN_LIMIT}.")
        if self._action_count:
            legal = tuple(sorted(set(map(self._action, allowed)))) if (allowed := step.legal) else ()
            taken = self._action(step.taken) if step.HasField("taken") else None
        else:
            legal, taken = (), self._vector(step.taken_vector, self._action_size, "action taken", True) or None
        return state if given else None, legal, reward, taken, terminated, step.truncated

    def is_repeat(self, name: str, number: int, message: Message) -> bool:
        """Whether this is an episode's last message, sent again. Raises `Refused` unless it is that or can be the
        next.
        """
        episode = self.open.get(name)
        last, before = (episode.number, episode.message) if episode else self._ended.get(name, (-1, None))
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
            _, _, reward, taken, _, _ = message
            if reward or taken is not None:
                raise Refused("INVALID_ARGUMENT", "Step 0 follows no decision, so it has no reward or action taken.")
            if self._lanes - len(self._free_lanes) >= self.limits.max_episodes:
                limit = self.limits.max_episodes
                raise Refused(
                    "RESOURCE_EXHAUSTED", f"{limit} episodes are open or waiting for rewards, which is the limit."
                )
        elif number != last + 1:
            raise Refused("FAILED_PRECONDITION", f"This episode's next step is {last + 1}, not {number}.")
        elif episode.last and not episode.last.is_answered:
            raise Refused("FAILED_PRECONDITION", "The step before this one is in the same batch, and not yet answered.")
        elif episode.last and episode.last.legal:
            _, _, _, taken, _, _ = message
            if taken is not None and taken not in episode.last.legal:
                raise Refused("INVALID_ARGUMENT", "The action taken was not among the legal ones.")
        if len(self.unsettled) >= _MAX_WAITING:
            raise Refused("RESOURCE_EXHAUSTED", f"{_MAX_WAITING} steps are waiting for rewards, which is the limit.")
        return False

    def advance(self, name: str, message: Message, now: float) -> Record | None:
        """Take an episode's next message. Returns the decision to be made, unless the episode is over."""
        state, legal, reward, taken, terminated, truncated = message
        if (episode := self.open.get(name)) is None:
            lane = self._free_lanes.pop() if self._free_lanes else self._lanes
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
            assert state is not None  # `read` lets only a terminated step leave it out.
            self.decisions += 1
            record = episode.last = Record(
                self.decisions, episode, episode.number, now, state, legal, last.action if last else None
            )
            self.unsettled[record.id] = record
            episode.queue.append(record)
        self._drain(episode)
        return record

    def reward(self, decision: int, reward: float) -> bool:
        """Give a decision its late reward. Returns false if it already had one, or the wait for it is over."""
        record = self.unsettled.get(decision)
        if record is None or record.reward is not None or record.given_up:
            return False
        record.reward = reward
        self._waiting.pop(decision, None)
        self._drain(record.episode)
        return True

    def expire(self, now: float) -> None:
        """Give up on the rewards and the silent episodes whose time has run out."""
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
        """Settle an episode's oldest decisions as far as they are ready, and free its lane if none is left."""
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
            self._free_lanes.append(episode.lane)

    def _action(self, value: int) -> int:
        """The index of a discrete action, from its value."""
        if not 0 <= (index := value - self._first_action) < self._action_count:
            raise Refused("INVALID_ARGUMENT", f"The action {value} is outside {self._actions}.")
        return index

    def _vector(self, values: Iterable[float], size: int, what: str, may_be_absent: bool) -> tuple[float, ...]:
        """A checked member of a box. It is empty if it was left out."""
        vector = tuple(values)
        if (len(vector) != size and (vector or not may_be_absent)) or not all(abs(x) <= self.largest for x in vector):
            raise Refused("INVALID_ARGUMENT", f"The {what} must be a vector of {size} finite numbers {WITHIN_LIMIT}.")
        return vector
