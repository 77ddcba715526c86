"""The discounted sum of rewards.

If a backup T changes every value by between `low` and `high`, the optimal values exceed Tv by between
discount / (1 - discount) times those (MacQueen, 1966). The greedy policy is worth at least the lower bound.
"""

import numpy as np

from bellmesh.agents.planning.answer import Answer
from bellmesh.agents.planning.problem import EPSILON, Problem
from bellmesh.agents.planning.search import Effort, Search


def solve_discounted(problem: Problem, discount: float, tolerance: float, effort: Effort) -> Answer:
    answer = _enclose(problem, discount, tolerance, effort)
    if answer.error_bound <= tolerance or effort.spent:
        return answer
    # The values are so large that rounding hides the last digits. Solve for what is left of them instead.
    below, above = (_enclose(rest, discount, tolerance / 4, effort) for rest in problem.shaped(answer.values, discount))
    lower, upper = below.values - below.error_bound, above.values + above.error_bound
    return min(answer, Answer.between(answer.values, lower, upper, below.choice), key=lambda a: a.error_bound)


def _enclose(problem: Problem, discount: float, tolerance: float, effort: Effort) -> Answer:
    search = Search(problem, discount, effort)
    future = discount / (1 - discount)
    for residual in search.run(wanted=1.8 * tolerance * (1 - discount)):
        bound = future * (residual.high - residual.low) / 2 + residual.rounding
        if bound <= 0.95 * tolerance:
            break
    shift = future * (residual.high + residual.low) / 2
    values = search.backed
    values += shift
    values[search.ends] = 0
    return Answer(values, search.choice, float(bound + 2 * EPSILON * (np.abs(values).max() + abs(shift))))
