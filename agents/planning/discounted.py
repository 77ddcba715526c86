"""The expected discounted sum of rewards, for a discount below 1.

The optimal values solve v = T v. For any v with low <= T v - v <= high, and its greedy policy pi (MacQueen, 1966):

    T v + c * low  <=  v_pi  <=  v*  <=  T v + c * high,    where c = discount / (1 - discount)

The answer is the midpoint, so its error is at most c * (high - low) / 2. Unlike the paper's, these bounds are widened
to allow for rounding.
"""

import numpy as np

from bellmesh.agents.planning.answer import Answer
from bellmesh.agents.planning.budget import IterationBudget
from bellmesh.agents.planning.iteration import BellmanIteration
from bellmesh.agents.planning.problem import EPSILON, Problem


def solve_discounted(problem: Problem, discount: float, tolerance: float, budget: IterationBudget) -> Answer:
    """Solve to within `tolerance` if the budget and rounding allow. The answer's bound holds either way."""
    answer = _solve_with_bounds(problem, discount, tolerance, budget)
    if answer.error_bound <= tolerance or budget.is_spent:
        return answer
    # The values are so large that rounding hides the last digits. Solve for what is left of them instead.
    below, above = (
        _solve_with_bounds(rest, discount, tolerance / 4, budget) for rest in problem.shaped(answer.values, discount)
    )
    lower, upper = below.values - below.error_bound, above.values + above.error_bound
    return min(answer, Answer.between(answer.values, lower, upper, below.choice), key=lambda a: a.error_bound)


def _solve_with_bounds(problem: Problem, discount: float, tolerance: float, budget: IterationBudget) -> Answer:
    """Iterate until MacQueen's bounds are within `tolerance` of their midpoint, or can get no closer."""
    iteration = BellmanIteration(problem, discount, budget)
    future = discount / (1 - discount)
    for residual in iteration.run(wanted=1.8 * tolerance * (1 - discount)):
        bound = future * (residual.high - residual.low) / 2 + residual.rounding
        if bound <= 0.95 * tolerance:
            break
    shift = future * (residual.high + residual.low) / 2
    values = iteration.backed_up
    values += shift
    values[iteration.ends] = 0
    return Answer(values, iteration.choice, float(bound + 2 * EPSILON * (np.abs(values).max() + abs(shift))))
