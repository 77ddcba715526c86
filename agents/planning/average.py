"""The long-run average reward, or gain.

For any values, the best gain from every state lies between the least and the greatest change that a backup
makes, and the greedy policy gains at least the least (Odoni, 1969). The bound is on the gain; the values are
relative, and meet the optimality equation to within that bound.
"""

from collections.abc import Callable

import numpy as np

from bellmesh.agents.planning.answer import Answer
from bellmesh.agents.planning.graph import Graph, component
from bellmesh.agents.planning.problem import Problem
from bellmesh.agents.planning.search import Effort, Search
from bellmesh.core.arrays import Floats, Ints
from bellmesh.core.errors import UnboundedError


def solve_average(problem: Problem, tolerance: float, effort: Effort, label: Callable[[int], str] = str) -> Answer:
    """Raises `UnboundedError` if the best gain depends on the start."""
    if len(problem.ends):
        return _among_those_that_act(problem, tolerance, effort, label)
    answer = _enclose(problem, tolerance, effort, label)
    if answer.error_bound <= tolerance or effort.spent:
        return answer
    # The relative values are so large that rounding hides the gain's last digits. Solve for what is left of them.
    try:
        below, above = (_enclose(rest, tolerance / 4, effort, label) for rest in problem.shaped(answer.values, 1.0))
    except UnboundedError:  # The allowances for rounding differ between classes. The first bound covers them all.
        return answer
    assert below.gains is not None and above.gains is not None
    gain = Answer.between(0.0, below.gains - below.error_bound, above.gains + above.error_bound, below.choice)
    refined = Answer(answer.values + below.values, below.choice, gain.error_bound, gains=gain.values)
    return min(answer, refined, key=lambda one: one.error_bound)


def _among_those_that_act(problem: Problem, tolerance: float, effort: Effort, label: Callable[[int], str]) -> Answer:
    """A state with no action is never entered, since no episode ends. It gets no value."""
    live, part = component(Graph.of(problem), np.arange(len(problem.reward)), np.empty(problem.size, np.int32))
    found = solve_average(part, tolerance, effort, lambda state: label(int(live[state])))
    values, gains, choice = (
        np.full(problem.size, np.nan),
        np.full(problem.size, np.nan),
        np.full(problem.size, -1, np.int32),
    )
    values[live], gains[live], choice[live] = found.values, found.gains, found.choice
    return Answer(values, choice, found.error_bound, gains=gains)


def _enclose(problem: Problem, tolerance: float, effort: Effort, label: Callable[[int], str]) -> Answer:
    search = Search(problem, 1.0, effort)
    for count, residual in enumerate(search.run(wanted=1.8 * tolerance), 1):
        if residual.high - residual.low <= 2 * tolerance:
            break
        if count >= 8 and count.bit_count() == 1:
            _refuse_several_gains(search, residual.rounding, label)
    else:
        _refuse_several_gains(search, residual.rounding, label)
    gains = np.full(problem.size, (residual.low + residual.high) / 2)
    return Answer(search.values, search.choice, (residual.high - residual.low) / 2, gains=gains)


def _refuse_several_gains(search: Search, rounding: float, label: Callable[[int], str]) -> None:
    """Look for a class that the greedy policy keeps to, which beats one that no action can leave.

    If the gain varies, its greatest is on a class of the first kind and its least on one of the second.
    """
    graph = Graph.of(search.problem)
    change = search.backed - search.values
    rich, at_least = _best_class(graph.closed_classes(graph.chosen(search.choice)), change)
    poor, at_most = _best_class(graph.closed_classes(np.ones(len(graph.owner), bool)), -change)
    if at_least + at_most > 2 * rounding:
        raise UnboundedError(
            f"The best long-run average depends on the start: from state {label(rich)!r} it is better than from "
            f"{label(poor)!r}, which cannot get there. Solve the parts separately, or use a discount."
        )


def _best_class(label: Ints, score: Floats) -> tuple[int, float]:
    """A state of the class whose lowest score is highest, and that score."""
    lowest = np.full(len(label), np.inf)
    np.minimum.at(lowest, label[label >= 0], score[label >= 0])
    of_state = np.where(label >= 0, lowest[label], -np.inf)
    return int(of_state.argmax()), float(of_state.max())
