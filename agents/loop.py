"""The one loop that joins any learner to any environment."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np

from bellmesh.agents.contract import Choice, Legal, Transition, step_of
from bellmesh.agents.parts.selection import any_legal
from bellmesh.core.arrays import Array, Arrays, Flags, Floats, Ints, Seeds, unsigned
from bellmesh.core.errors import BellmeshError, InputError, summarise
from bellmesh.core.jit.intrinsics import copy_row, is_allowed, legal_actions, now, read, write
from bellmesh.core.jit.kernels import holding_gil, kernel
from bellmesh.core.jit.parts import has_room
from bellmesh.core.streams import Stream
from bellmesh.envs.environment import OWN_START, Batch, Session

TICKS, STEPS, EPISODES, MISSES = range(4)
REWARD, REGRET = range(2)
LOOP_SAVED = "steps_left", "counters", "tally", "earned"
# A quarter of exploring episodes begin at the environment's own start, to favour the states that it leads to.
_OWN_START_BELOW = 2**30


class IllegalAction(InputError):
    """A learner chose an action that is not legal."""


class LearnerFault(BellmeshError):
    """The learner's own code raised an exception."""

    def __init__(self, step: int, error: BaseException, who: str = "the agent") -> None:
        super().__init__(f"At step {step:,}, {who} raised {summarise(error)}")
        self.step, self.error = step, error

    def __reduce__(self) -> tuple[object, ...]:
        """It leaves its worker as text, since the user's exception may not be picklable."""
        return BellmeshError, self.args


class Driven(Protocol):
    """As much of a `Learner` as the loop calls."""

    def begin(self, lane: int) -> None: ...

    def act(self, lane: int, state: Any, legal: Legal, rng: Stream) -> Choice: ...

    def learn(self, lane: int, step: Transition, rng: Stream) -> None: ...


class RegretMeter(Protocol):
    """A part that knows the optimal values, which the loop holds out of the learner's sight."""

    def at(self, tick: int, age: int, state: int, action: int) -> float:
        """V*(state) - Q*(state, action), after `tick` steps of a lane and `age` steps of its episode."""


@kernel
class LoopState(NamedTuple):
    """What the loop remembers about its lanes."""

    state: Array
    legal: Flags | None
    """Each lane's observation and legal actions before its latest step."""
    steps_left: Ints
    counters: Seeds
    """The learner's random streams."""
    tally: Ints
    """The TICKS, each a step of every lane, the STEPS, the EPISODES and the deadline MISSES so far."""
    earned: Floats
    """The REWARD and the REGRET so far."""
    discount: float
    """The objective's, from which each step gets its own."""
    episode_steps: int
    """Episodes are cut off after this many steps."""
    settable_states: int
    """Exploring starts choose among this many states; 0 turns them off."""
    imposes: bool
    """Exploring starts also choose the first action."""
    gaps: RegretMeter | None
    clock: Floats | None
    """When the last observations arrived, and the seconds allowed until their actions."""

    @classmethod
    def of(
        cls,
        batch: Batch,
        seeds: Seeds,
        discount: float,
        episode_steps: int | None,
        settable_states: int,
        imposes: bool = False,
        gaps: RegretMeter | None = None,
        deadline: float | None = None,
    ) -> LoopState:
        return cls(
            state=batch.observation.copy(),
            legal=None if batch.legal is None else batch.legal.copy(),
            steps_left=np.zeros(len(seeds), np.int64),
            counters=seeds.copy(),
            tally=np.zeros(4, np.int64),
            earned=np.zeros(2),
            discount=float(discount),
            episode_steps=episode_steps or np.iinfo(np.int64).max,
            settable_states=settable_states,
            imposes=imposes and settable_states > 0,
            gaps=gaps,
            clock=None if deadline is None else np.array([np.inf, deadline]),
        )

    def arrays(self) -> Arrays:
        """What must be saved to continue between two ticks."""
        return {name: getattr(self, name) for name in LOOP_SAVED}

    def choose_start(self, lane: int) -> int:
        """The state in which a lane's next episode starts, or `OWN_START`."""
        if self.settable_states == 0:
            return OWN_START
        pick, coin = Stream(self.counters, lane).halves()
        return OWN_START if coin < _OWN_START_BELOW else (pick * self.settable_states) >> 32


@kernel
def _start_clock(clock: Floats | None) -> None:
    if clock is not None:
        clock[0] = now()


@kernel
def _is_late(clock: Floats | None) -> bool:
    if clock is None:
        return False
    return bool(now() - clock[0] > clock[1])


@kernel
def _add_regret(loop_state: LoopState, gaps: RegretMeter | None, batch: Batch, lane: int) -> None:
    if gaps is not None:
        age = loop_state.episode_steps - loop_state.steps_left[lane]
        loop_state.earned[REGRET] += gaps.at(
            loop_state.tally[TICKS], age, read(loop_state.state, lane), read(batch.action, lane)
        )


@kernel
def interact(engine: Any, batch: Batch, learner: Driven, loop_state: LoopState, steps: int, restarts: int) -> int:
    """Drive the lanes in lock step: act on all, step all, learn from all.

    First the leading `restarts` of `batch.lanes` begin an episode. Returns how many of `steps` are left,
    which is more than 0 only if the learner has to grow.
    """
    lanes = len(batch.reward)
    fresh = restarts
    for lane in range(0 if restarts else lanes):
        batch.lanes[fresh] = lane
        fresh += loop_state.steps_left[lane] == loop_state.episode_steps
    while True:
        if restarts:
            for i in range(restarts):
                lane = read(batch.lanes, i)
                batch.starts[i] = loop_state.choose_start(lane)
                loop_state.steps_left[lane] = loop_state.episode_steps
                learner.begin(lane)
            engine.reset(batch, restarts)
            if restarts == lanes:
                _start_clock(loop_state.clock)
        if steps == 0 or not has_room(learner, lanes):
            return steps
        count = min(lanes, steps)

        for lane in range(count):
            copy_row(loop_state.state, batch.observation, lane)
            copy_row(loop_state.legal, batch.legal, lane)
            legal = legal_actions(batch.choices, batch.legal, lane)
            action, _ = learner.act(lane, read(batch.observation, lane), legal, Stream(loop_state.counters, lane))
            if not is_allowed(action, legal):
                raise IllegalAction
            write(batch.action, lane, action)

        for i in range(fresh * loop_state.imposes):
            lane = read(batch.lanes, i)
            legal = legal_actions(batch.choices, batch.legal, lane)
            batch.action[lane] = any_legal(legal, Stream(loop_state.counters, lane))[0]

        loop_state.tally[MISSES] += count * _is_late(loop_state.clock)
        engine.step(batch, count)
        _start_clock(loop_state.clock)

        restarts, earned = 0, 0.0
        for lane in range(count):
            _add_regret(loop_state, loop_state.gaps, batch, lane)
            loop_state.steps_left[lane] -= 1
            terminated = batch.terminated[lane]
            truncated = batch.truncated[lane] | (loop_state.steps_left[lane] == 0)
            transition = step_of(
                read(loop_state.state, lane),
                legal_actions(batch.choices, loop_state.legal, lane),
                read(batch.action, lane),
                batch.reward[lane],
                read(batch.observation, lane),
                legal_actions(batch.choices, batch.legal, lane),
                terminated,
                truncated,
                loop_state.imposes & (loop_state.steps_left[lane] + 1 == loop_state.episode_steps),
                loop_state.discount,
            )
            learner.learn(lane, transition, Stream(loop_state.counters, lane))
            earned += transition.reward
            batch.lanes[unsigned(restarts)] = lane
            restarts += terminated | truncated
        fresh = restarts
        loop_state.earned[REWARD] += earned
        loop_state.tally[EPISODES] += restarts
        loop_state.tally[TICKS] += 1
        loop_state.tally[STEPS] += count
        steps -= count


def drive(session: Session, learner: Driven, loop_state: LoopState, steps: int, restarts: int) -> int:
    """`interact` with a session, with each fault turned into an error that says whose it is, and at which step."""
    loop = holding_gil(interact) if session.needs_gil else interact
    with attributing_faults(session, loop_state):
        return loop(session.engine, session.batch, learner, loop_state, steps, restarts)


@contextlib.contextmanager
def attributing_faults(session: Session, loop_state: LoopState) -> Iterator[None]:
    """Around the loop: an exception is the environment's if that was at work, and otherwise the learner's."""
    try:
        yield
    except Exception as error:
        if not (session.is_at_work or isinstance(error, BellmeshError | MemoryError)):
            raise LearnerFault(int(loop_state.tally[TICKS]) + 1, error) from error
        with session.faults(loop_state.tally):
            raise
