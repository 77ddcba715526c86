"""The one loop that joins any learner to any environment."""

from typing import Any, NamedTuple

import numpy as np

from bellmesh.agents.contract.learner import Transition
from bellmesh.agents.evaluation.regret import Gaps
from bellmesh.agents.parts.exploration import any_legal
from bellmesh.core.arrays import Array, Arrays, Flags, Floats, Ints, Seeds, unsigned
from bellmesh.core.errors import InputError
from bellmesh.core.jit.intrinsics import copy_row, is_allowed, legal_actions, now, read, write
from bellmesh.core.jit.kernels import holding_gil, kernel
from bellmesh.core.streams import Stream
from bellmesh.envs.environment import OWN_START, Batch, Session

TICKS, STEPS, EPISODES, MISSES = range(4)
REWARD, REGRET = range(2)
TRAIL_SAVED = "steps_left", "counters", "tally", "earned"
# A quarter of exploring episodes begin at the environment's own start, to favour the states that it leads to.
_OWN_START_BELOW = 2**30


class IllegalAction(InputError):
    """A learner chose an action that is not legal."""


@kernel
class LoopState(NamedTuple):
    """What the loop remembers about its lanes."""

    state: Array
    legal: Flags | None
    steps_left: Ints
    counters: Seeds
    """The learner's random streams."""
    tally: Ints
    """The TICKS, each a step of every lane, the STEPS, the EPISODES and the deadline MISSES so far."""
    earned: Floats
    """The REWARD and the REGRET so far."""
    episode_steps: int
    """Episodes are cut off after this many steps."""
    settable_states: int
    """Exploring starts choose among this many states; 0 turns them off."""
    imposes: bool
    """Exploring starts also choose the first action."""
    gaps: Gaps | None
    clock: Floats | None
    """When the last observations arrived, and the seconds allowed until their actions."""

    @classmethod
    def of(
        cls,
        batch: Batch,
        seeds: Seeds,
        episode_steps: int | None,
        settable_states: int,
        imposes: bool = False,
        gaps: Gaps | None = None,
        deadline: float | None = None,
    ) -> "LoopState":
        return cls(
            state=batch.observation.copy(),
            legal=None if batch.legal is None else batch.legal.copy(),
            steps_left=np.zeros(len(seeds), np.int64),
            counters=seeds.copy(),
            tally=np.zeros(4, np.int64),
            earned=np.zeros(2),
            episode_steps=episode_steps or np.iinfo(np.int64).max,
            settable_states=settable_states,
            imposes=imposes and settable_states > 0,
            gaps=gaps,
            clock=None if deadline is None else np.array([np.inf, deadline]),
        )

    def arrays(self) -> Arrays:
        """What must be saved to continue between two ticks."""
        return {name: getattr(self, name) for name in TRAIL_SAVED}

    def choose_start(self, lane: int) -> int:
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
def _add_regret(trail: LoopState, gaps: Gaps | None, batch: Batch, lane: int) -> None:
    if gaps is not None:
        age = trail.episode_steps - trail.steps_left[lane]
        trail.earned[REGRET] += gaps.at(trail.tally[TICKS], age, read(trail.state, lane), read(batch.action, lane))


@kernel
def interact(engine: Any, batch: Batch, learner: Any, trail: LoopState, steps: int, restarts: int) -> int:
    """Drive the lanes in lock step: act on all, step all, learn from all.

    First the leading `restarts` of `batch.lanes` begin an episode. Returns how many of `steps` are left,
    which is more than 0 only if the learner has to grow.
    """
    lanes = len(batch.reward)
    fresh = restarts
    for lane in range(0 if restarts else lanes):
        batch.lanes[fresh] = lane
        fresh += trail.steps_left[lane] == trail.episode_steps
    while True:
        if restarts:
            for i in range(restarts):
                lane = read(batch.lanes, i)
                batch.starts[i] = trail.choose_start(lane)
                trail.steps_left[lane] = trail.episode_steps
                learner.begin(lane)
            engine.reset(batch, restarts)
            if restarts == lanes:
                _start_clock(trail.clock)
        if steps == 0 or not learner.has_room(lanes):
            return steps
        count = min(lanes, steps)

        for lane in range(count):
            copy_row(trail.state, batch.observation, lane)
            copy_row(trail.legal, batch.legal, lane)
            legal = legal_actions(batch.choices, batch.legal, lane)
            action, _ = learner.act(lane, read(batch.observation, lane), legal, Stream(trail.counters, lane))
            if not is_allowed(action, legal):
                raise IllegalAction
            write(batch.action, lane, action)

        for i in range(fresh * trail.imposes):
            lane = read(batch.lanes, i)
            legal = legal_actions(batch.choices, batch.legal, lane)
            batch.action[lane] = any_legal(legal, Stream(trail.counters, lane))[0]

        trail.tally[MISSES] += count * _is_late(trail.clock)
        engine.step(batch, count)
        _start_clock(trail.clock)

        restarts, earned = 0, 0.0
        for lane in range(count):
            _add_regret(trail, trail.gaps, batch, lane)
            trail.steps_left[lane] -= 1
            terminated = batch.terminated[lane]
            truncated = batch.truncated[lane] | (trail.steps_left[lane] == 0)
            transition = Transition(
                read(trail.state, lane),
                legal_actions(batch.choices, trail.legal, lane),
                read(batch.action, lane),
                batch.reward[lane],
                read(batch.observation, lane),
                legal_actions(batch.choices, batch.legal, lane),
                terminated,
                truncated,
                trail.imposes & (trail.steps_left[lane] + 1 == trail.episode_steps),
            )
            learner.learn(lane, transition, Stream(trail.counters, lane))
            earned += transition.reward
            batch.lanes[unsigned(restarts)] = lane
            restarts += terminated | truncated
        fresh = restarts
        trail.earned[REWARD] += earned
        trail.tally[EPISODES] += restarts
        trail.tally[TICKS] += 1
        trail.tally[STEPS] += count
        steps -= count


def drive(session: Session, learner: Any, trail: LoopState, steps: int, restarts: int) -> int:
    """`interact` with a session, with the environment's faults turned into errors that name the step."""
    loop = holding_gil(interact) if session.needs_gil else interact
    with session.faults(trail.tally):
        return loop(session.engine, session.batch, learner, trail, steps, restarts)
