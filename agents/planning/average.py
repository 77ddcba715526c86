"""The long-run average reward, or gain, by relative value iteration.

The optimal gain g* and the relative values h solve g + h = T h, with discount 1. For any h with low <= T h - h <= high,
and its greedy policy pi, in every state (Odoni, 1969):

    low  <=  g_pi  <=  g*  <=  high

The answer's gain is the midpoint, and its error is at most (high - low) / 2. That bound is on the gain alone: h meets
the optimality equation to within it, but may be further than that from an exact solution.

The model need not be unichain or aperiodic. The bounds close only if g* is the same from every state, so a model in
which it is shown to differ is refused.
"""

from collections.abc import Callable

import numpy as np

from bellmesh.agents.planning.answer import Answer
from bellmesh.agents.planning.budget import IterationBudget
from bellmesh.agents.planning.graph import Graph, subproblem
from bellmesh.agents.planning.iteration import BellmanIteration
from bellmesh.agents.planning.problem import Problem
from bellmesh.core.arrays import Floats, Ints
from bellmesh.core.errors import UnboundedError

_NOT_REFINED = "Rounding differs between the model's recurrent classes, so the gain could not be found more closely."


def solve_average(
    problem: Problem, tolerance: float, budget: IterationBudget, label: Callable[[int], str] = str
) -> Answer:
    """Find the gain to within `tolerance`. Raises `UnboundedError` if the best gain depends on the start.

    `label` names a state for that error.
    """
    if len(problem.ends):
        return _solve_without_ends(problem, tolerance, budget, label)
    answer = _solve_with_bounds(problem, tolerance, budget, label)
    if answer.error_bound <= tolerance or budget.is_spent:
        return answer
    # The relative values are so large that rounding hides the gain's last digits. Solve for what is left of them.
    try:
        below, above = (
            _solve_with_bounds(rest, tolerance / 4, budget, label) for rest in problem.shaped(answer.values, 1.0)
        )
    except UnboundedError:  # The allowances for rounding differ between classes. The first bound covers them all.
        budget.note(_NOT_REFINED)
        return answer
    assert below.gains is not None and above.gains is not None
    gain = Answer.between(0.0, below.gains - below.error_bound, above.gains + above.error_bound, below.choice)
    refined = Answer(answer.values + below.values, below.choice, gain.error_bound, gains=gain.values)
    return min(answer, refined, key=lambda one: one.error_bound)


def _solve_without_ends(
    problem: Problem, tolerance: float, budget: IterationBudget, label: Callable[[int], str]
) -> Answer:
    """Solve on the states that have an action. No episode ends, so the others are never entered. They get NaN."""
    live, part = subproblem(Graph.of(problem), np.arange(len(problem.reward)), np.empty(problem.size, np.int32))
    found = solve_average(part, tolerance, budget, lambda state: label(int(live[state])))
    values, gains, choice = (
        np.full(problem.size, np.nan),
        np.full(problem.size, np.nan),
        np.full(problem.size, -1, np.int32),
    )
    values[live], gains[live], choice[live] = found.values, found.gains, found.choice
    return Answer(values, choice, found.error_bound, gains=gains)


def _solve_with_bounds(
    problem: Problem, tolerance: float, budget: IterationBudget, label: Callable[[int], str]
) -> Answer:
    """Iterate until Odoni's bounds are within `tolerance` of their midpoint, or can get no closer."""
    iteration = BellmanIteration(problem, 1.0, budget)
    for count, residual in enumerate(iteration.run(wanted=1.8 * tolerance), 1):
        if residual.high - residual.low <= 2 * tolerance:
            break
        if count >= 8 and count.bit_count() == 1:
            _refuse_several_gains(iteration, residual.rounding, label)
    else:
        _refuse_several_gains(iteration, residual.rounding, label)
    gains = np.full(problem.size, (residual.low + residual.high) / 2)
    return Answer(iteration.values, iteration.choice, (residual.high - residual.low) / 2, gains=gains)


def _refuse_several_gains(iteration: BellmanIteration, rounding: float, label: Callable[[int], str]) -> None:
    """Raise if the residual T h - h proves that the optimal gain differs between two states.

    On a class that is closed under the greedy policy, g* is at least the class's least residual. On one that no action
    can leave, g* is at most its greatest. If g* varies, its maximum is on a class of the first kind and its minimum on
    one of the second.
    """
    graph = Graph.of(iteration.problem)
    change = iteration.backed_up - iteration.values
    better, at_least = _best_class(graph.closed_classes(graph.chosen(iteration.choice)), change)
    worse, at_most = _best_class(graph.closed_classes(np.ones(len(graph.owner), bool)), -change)
    if at_least + at_most > 2 * rounding:
        raise UnboundedError(
            f"The best long-run average depends on the start: from state {label(better)!r} it is better than from "
            f"{label(worse)!r}, which cannot get there. Solve the parts separately, or use a discount."
        )


def _best_class(label: Ints, score: Floats) -> tuple[int, float]:
    """A state of the class whose lowest score is highest, and that score."""
    lowest = np.full(len(label), np.inf)
    np.minimum.at(lowest, label[label >= 0], score[label >= 0])
    of_state = np.where(label >= 0, lowest[label], -np.inf)
    return int(of_state.argmax()), float(of_state.max())
