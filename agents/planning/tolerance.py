"""How closely to solve. A stated tolerance is absolute. The default follows the problem's own units."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np

from bellmesh.agents.planning.answer import Answer
from bellmesh.agents.planning.search import Effort
from bellmesh.core.arrays import Floats
from bellmesh.core.options import in_range

DEFAULT_TOLERANCE = 1e-6
# Values so large that the default is lost in rounding are solved to this relative error.
_DEFAULT_RELATIVE = 1e-11
# Rewards that differ by less than this share of their size are taken to differ by rounding alone.
_ROUNDING = 1e-13
_MOST_REFINEMENTS = 4


def unit_of(size: float) -> float:
    """1, or for numbers of a `size` below a tenth the power of ten beneath them."""
    return 10.0 ** math.floor(math.log10(max(size, 1e-280))) if 0 < size < 0.1 else 1.0


def unit_of_rewards(rewards: Floats) -> float:
    """It is their differences that decide a policy, so those count if they are the smaller."""
    low, high = float(rewards.min()), float(rewards.max())
    size = max(-low, high)
    return unit_of(min(size, high - low) if high - low > _ROUNDING * size else size)


def to_tolerance(
    solve: Callable[[float], Answer], rewards: Floats, tolerance: float | None, effort: Effort
) -> tuple[Answer, bool]:
    """Call `solve` with the error to aim for. Also returns whether that was reached."""
    if tolerance is not None:
        in_range("The tolerance", tolerance, 1e-300)
        answer = _as_near_as_can_be(solve, tolerance, rewards, effort)
        return answer, answer.error_bound <= tolerance
    unit = unit_of_rewards(rewards)
    answer = _as_near_as_can_be(solve, DEFAULT_TOLERANCE * unit, rewards, effort)
    # A large penalty that a good policy never pays makes the rewards a poor guide, so the values have the last word.
    for _ in range(_MOST_REFINEMENTS):
        # A gain can be 0 in any units, so its relative values count too.
        own = unit_of(max(_size(answer), _size(dataclasses.replace(answer, gains=None)) / 100))
        if own > unit / 50 or answer.error_bound <= DEFAULT_TOLERANCE * own:
            break
        finer = answer if effort.spent else solve(DEFAULT_TOLERANCE * own)
        answer = min(answer, finer, key=lambda one: one.error_bound)
        if finer.error_bound > DEFAULT_TOLERANCE * own and not effort.spent:  # Rounding allows no better.
            break
        unit = own
    return answer, answer.error_bound <= max(DEFAULT_TOLERANCE * unit, _DEFAULT_RELATIVE * _size(answer))


def _as_near_as_can_be(solve: Callable[[float], Answer], aim: float, rewards: Floats, effort: Effort) -> Answer:
    """An aim that is lost in the rounding of large numbers can leave no bound at all. Then aim for less."""
    answer = solve(aim)
    for size in (_size(answer), float(np.abs(rewards).max())) if answer.error_bound > aim else ():
        if aim < (coarser := _DEFAULT_RELATIVE * size / 2) < answer.error_bound / 2 and not effort.spent:
            answer = min(answer, solve(coarser), key=lambda one: one.error_bound)
    return answer


def _size(answer: Answer) -> float:
    """Of the numbers that the error bound is for."""
    numbers = answer.values if answer.gains is None else answer.gains
    return float(max(np.fmax.reduce(numbers, initial=0.0), -np.fmin.reduce(numbers, initial=0.0)))
