"""The long-run average of a fixed policy, by simulation.

An average over a stretch of steps is biased by the state that the episode began in, however many episodes there are.
So each episode is one unbroken run, its first steps are left out, and the runs are lengthened until their early steps
pay what their late ones do.
"""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from bellmesh.agents.contract import Policy
from bellmesh.agents.evaluation.rollouts import Returns, Stopped, play
from bellmesh.core.errors import InputError, UnboundedError
from bellmesh.core.intervals import Interval
from bellmesh.core.objective import Objective
from bellmesh.core.streams import Use, spawn
from bellmesh.envs.environment import Environment

FIRST_LENGTH = 12_000
_GROWTH = 4
# The most steps in all that lengthening may reach, where a step is compiled and where it calls Python.
_MOST_STEPS = {True: 4e8, False: 6e6}
# A drift below this share of the largest reward is ignored. Otherwise a deterministic system, whose margin of error is
# 0, would never count as settled.
_NEGLIGIBLE = 1e-7


def averages(
    env: Environment, policies: Sequence[Policy], episodes: int, seed: int, on_progress: Callable[[int, int], None]
) -> tuple[list[Returns], list[str]]:
    """Estimate each policy's average reward a step in each episode, and return those with notes on the method.

    Runs are made four times as long while any policy's drift, as `_run` measures it, is above 1. If they can grow no
    longer, a drift of up to 2 gets a note and a larger one is an error. `on_progress` is given the policy's position
    and its progress.
    """
    for policy in policies:
        policy.require_objective(Objective(1.0, average=True))
    is_fast = env.description.compiled and not any(policy.users_rule for policy in policies)

    def run(length: int) -> tuple[list[Returns], float]:
        each = [
            _run(env, policy, length, episodes, seed, functools.partial(on_progress, which))
            for which, policy in enumerate(policies)
        ]
        return [returns for returns, _ in each], max(drift for _, drift in each)

    length, limit = FIRST_LENGTH, "which is the limit for this many --episodes"
    try:
        found, drift = run(length)
    except Stopped as stop:
        raise _too_short(env, stop, length) from None
    while drift > 1 and _GROWTH * length * episodes <= _MOST_STEPS[is_fast]:
        try:
            (found, drift), length = run(_GROWTH * length), _GROWTH * length
        except Stopped as stop:
            if drift > 2 or stop.terminated:
                raise _too_short(env, stop, _GROWTH * length) from None
            limit = "and the environment cuts off longer runs"
            break
    if drift > 2:
        raise InputError(
            f"The reward a step was still drifting in runs of {length:,} steps, {limit}. The system may never settle. "
            "If it only settles slowly, use fewer --episodes, which lets each be longer."
        )
    notes = [f"Each episode is an unbroken run of {length:,} steps, of which up to {length // 6:,} warm up."]
    return found, notes + [f"Their early steps may differ a little from their late ones, {limit}."] * (drift > 1)


def _run(
    env: Environment, policy: Policy, length: int, episodes: int, seed: int, on_progress: Callable[[int], None]
) -> tuple[Returns, float]:
    """Simulate runs of up to `length` steps, and return their averages after the first sixth, and the drift.

    The drift is the difference between the average from 1/12 to 1/4 of a run and that of the rest, as a multiple of its
    95% margin. These stretches begin and end at random, so that a periodic system has no bias from where in its cycle
    they do.
    """
    marks = length * np.array([1, 2, 3, 12]) // 12
    marks = marks - (spawn(seed, Use.INFERENCE, 4 * episodes) % np.uint64(length // 24)).astype(np.int64).reshape(-1, 4)
    found = play(env, policy, 1.0, length, marks, seed, on_progress, whole=True)
    sums, steps = found.sums[:, 1:-1], np.diff(marks)

    def mean(stretches: slice) -> np.ndarray:
        return np.asarray(sums[:, stretches].sum(axis=1) / steps[:, stretches].sum(axis=1))

    change = Interval.of_mean(mean(slice(0, 2)) - mean(slice(2, 3)), _NEGLIGIBLE * found.largest + 1e-300)
    return Returns(mean(slice(1, 3)), 0, 0.0), abs(change.mean) / (change.high - change.mean)


def _too_short(env: Environment, stop: Stopped, needed: int) -> InputError:
    """Make the error for an episode that ended, or was cut off, before the `needed` steps."""
    name = env.description.name
    if stop.terminated:
        return UnboundedError(
            f"An episode of {name} ended after {stop.steps:,} steps, so it has no long-run average. Use discount 1 for "
            f"the total. If only the simulation stops there, let it run for at least {needed:,} steps."
        )
    how = "-e max_episode_steps=-1" if name.startswith("gym:") else "whichever of its options sets its length"
    return InputError(
        f"{name} cut off an episode after {stop.steps:,} steps. An average over short episodes depends on how they "
        f"start, so let it run for at least {needed:,} steps, with {how}; or use a horizon or a discount."
    )
