"""How closely to solve. A stated tolerance is absolute, and the default scales with the problem's own units."""

import math
from collections.abc import Callable

import numpy as np

from bellmesh.agents.planning.answer import Answer
from bellmesh.agents.planning.budget import IterationBudget
from bellmesh.core.arrays import Floats
from bellmesh.core.options import in_range

DEFAULT_TOLERANCE = 1e-6
# Values so large that the default is lost in rounding are solved to this relative error.
_DEFAULT_RELATIVE = 1e-11
# Rewards that differ by less than this share of their size are taken to differ by rounding alone.
_ROUNDING = 1e-13
_MOST_REFINEMENTS = 4


def unit_of(size: float) -> float:
    """The scale of numbers of this `size`: 1, or if it is between 0 and 0.1, the power of ten at or below it."""
    return 10.0 ** math.floor(math.log10(max(size, 1e-280))) if 0 < size < 0.1 else 1.0


def unit_of_rewards(rewards: Floats) -> float:
    """The scale of the rewards: that of their size or, since differences decide a policy, of their range if smaller."""
    low, high = float(rewards.min()), float(rewards.max())
    size = max(-low, high)
    return unit_of(min(size, high - low) if high - low > _ROUNDING * size else size)


def to_tolerance(
    solve: Callable[[float], Answer], rewards: Floats, tolerance: float | None, budget: IterationBudget
) -> tuple[Answer, bool]:
    """Call `solve(error to aim for)` as often as needed. Returns the best answer and whether it is close enough.

    With no `tolerance`, the aim is 1e-6 times the scale of the rewards, or of the values if that is far smaller. An
    error of 1e-11 times the largest value is then also close enough.
    """
    if tolerance is not None:
        in_range("The tolerance", tolerance, 1e-300)
        answer = _solve_or_loosen(solve, tolerance, rewards, budget)
        return answer, answer.error_bound <= tolerance
    unit = unit_of_rewards(rewards)
    answer = _solve_or_loosen(solve, DEFAULT_TOLERANCE * unit, rewards, budget)
    # A large penalty that a good policy never pays makes the rewards a poor guide, so the values set the unit.
    for _ in range(_MOST_REFINEMENTS):
        # A gain can be 0 in any units, so its relative values count too.
        own = unit_of(max(_size(answer), 0.0 if answer.gains is None else _largest(answer.values) / 100))
        if own > unit / 50 or answer.error_bound <= DEFAULT_TOLERANCE * own:
            break
        finer = answer if budget.is_spent else solve(DEFAULT_TOLERANCE * own)
        answer = min(answer, finer, key=lambda one: one.error_bound)
        if finer.error_bound > DEFAULT_TOLERANCE * own and not budget.is_spent:  # Rounding allows no better.
            break
        unit = own
    bound = answer.error_bound
    return answer, bound <= DEFAULT_TOLERANCE * unit or bound <= _DEFAULT_RELATIVE * _size(answer)


def _solve_or_loosen(solve: Callable[[float], Answer], aim: float, rewards: Floats, budget: IterationBudget) -> Answer:
    """Solve for `aim`. If that is lost in the rounding of large numbers, which can leave no bound, aim for less."""
    answer = solve(aim)
    for size in (_size(answer), float(np.abs(rewards).max())) if answer.error_bound > aim else ():
        if aim < (coarser := _DEFAULT_RELATIVE * size / 2) < answer.error_bound / 2 and not budget.is_spent:
            answer = min(answer, solve(coarser), key=lambda one: one.error_bound)
    return answer


def _size(answer: Answer) -> float:
    """The largest magnitude among the numbers that the error bound is for: the gains if any, or else the values."""
    return _largest(answer.values if answer.gains is None else answer.gains)


def _largest(numbers: Floats) -> float:
    """The largest magnitude, leaving out NaN."""
    return float(max(np.fmax.reduce(numbers, initial=0.0), -np.fmin.reduce(numbers, initial=0.0)))
