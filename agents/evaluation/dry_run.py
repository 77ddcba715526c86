"""Running a learner as plain Python on made-up steps, which no environment ever sees.

Machine code leaves no traceback, so this is how the line of a learner's fault is found.
"""

import time

import numpy as np

from bellmesh.agents import state
from bellmesh.agents.contract import Learner, Task, step_of
from bellmesh.agents.loop import IllegalAction
from bellmesh.core.arrays import Flags
from bellmesh.core.errors import is_same_fault, raised_in_compiled_code, users_frame
from bellmesh.core.jit.intrinsics import is_allowed, read, write
from bellmesh.core.jit.plain import as_plain_python
from bellmesh.core.spaces import Encoded
from bellmesh.core.streams import Stream, Use, spawn

_ENDING_SHARE = 0.05


def dry_run(learner: Learner, task: Task, masked: bool, steps: int, seconds: float) -> list[float]:
    """Act and learn on observations drawn at random, which changes the learner. Returns its actions' probabilities."""
    rng, counters = np.random.default_rng(task.seed), spawn(task.seed, Use.LEARNER, task.lanes)
    taken, chances, until = task.actions.array(1), list[float](), time.monotonic() + seconds

    def situation() -> tuple[Encoded, Flags]:
        legal = rng.random(task.actions.flags) < (0.7 if masked else 1.0)
        legal[rng.integers(len(legal)) if len(legal) else slice(0)] = True
        return task.observations.sample(rng), legal

    with as_plain_python(), np.errstate(all="ignore"):
        lanes = []
        for lane in range(task.lanes):
            learner.begin(lane)
            lanes.append(situation())
        while len(chances) < steps and time.monotonic() < until:
            lane, learner = len(chances) % task.lanes, state.grown(learner, 1)
            (seen, legal), after, stream = lanes[lane], situation(), Stream(counters, lane)
            action, chance = learner.act(lane, seen, legal, stream)
            write(taken, 0, action)
            if not is_allowed(read(taken, 0), legal):
                raise IllegalAction(f"It chose the action {action}, and the legal flags were {legal.tolist()}.")
            ends = not task.objective.average and rng.random() < _ENDING_SHARE
            outcome = rng.random(), *after, ends, False, False
            learner.learn(lane, step_of(seen, legal, read(taken, 0), *outcome, task.objective.discount), stream)
            chances.append(chance)
            lanes[lane] = after
            if ends:
                learner.begin(lane)
    return chances


def with_line(error: BaseException, learner: Learner, task: Task, masked: bool) -> BaseException:
    """The same kind of error from a dry run, with the user's line in its traceback; or else the original."""
    if not raised_in_compiled_code(error) or users_frame(error):
        return error
    try:
        dry_run(learner, task, masked, 100_000, 2.0)
    except Exception as again:
        return again if is_same_fault(again, error) else error
    return error
