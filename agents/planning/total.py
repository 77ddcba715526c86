"""The total reward until the end, with no discount.

Sets of states in which a policy can stay for ever at no cost are merged and given an exit worth 0. Once
every other way of never ending is known to lose without limit, the optimal values are the only solution of
the Bellman equation (Bertsekas and Tsitsiklis, 1991). Then any values that a backup cannot raise are an upper
bound, and any that it cannot lower are a lower bound. We find such values by solving with a small bonus,
and a small fee, on every step.
"""

import dataclasses
from collections.abc import Callable

import numpy as np

from bellmesh.agents.planning.answer import Answer
from bellmesh.agents.planning.average import solve_average
from bellmesh.agents.planning.graph import Graph, component, members
from bellmesh.agents.planning.problem import Problem
from bellmesh.agents.planning.search import Effort, Search
from bellmesh.core.arrays import Flags, Floats, Ints
from bellmesh.core.errors import BellmeshError, UnboundedError

_ATTEMPTS = 6


def solve_total(
    problem: Problem, tolerance: float, effort: Effort, label: Callable[[int], str] | None = None
) -> Answer:
    """States from which every policy may go on paying for ever get NaN.

    With `label`, which names states, raises `UnboundedError` if some policy gains by never ending.
    """
    graph = Graph.of(problem)
    group, idle = graph.end_components(problem.reward == 0)
    if not idle.any():
        return _solve_ending(graph, tolerance, effort, label)

    size, pairs = problem.size, len(problem.reward)
    _, first, inverse = np.unique(group, return_index=True, return_inverse=True)
    leader = np.append(np.where(group >= 0, first[inverse], np.arange(size)), size)
    # One extra pair, which pays 0 and leads to a new end, is given to every leader.
    extended = Problem.new(
        problem.first_pair,
        np.append(problem.reward, 0.0),
        np.append(problem.first_outcome, problem.first_outcome[-1] + 1),
        np.append(problem.next_state, size),
        np.append(problem.probability, 1.0),
    )
    leaders = np.unique(leader[:-1][group >= 0])
    origin = np.concatenate([np.flatnonzero(~idle), np.full(len(leaders), pairs)])
    owner = np.concatenate([leader[graph.owner[~idle]], leaders])
    order = np.argsort(owner, kind="stable")
    merged = _solve_ending(
        Graph.of(extended.subset(origin[order], owner[order], size + 1, leader)), tolerance, effort, label
    )

    taken = origin[order][merged.choice[merged.choice >= 0]]
    taken = taken[taken < pairs]
    choice = np.full(size, -1, np.int32)
    choice[graph.owner[idle]] = np.flatnonzero(idle)
    heading = graph.toward(graph.owner[taken], idle)
    choice = np.where(heading >= 0, heading, choice)
    choice[graph.owner[taken]] = taken
    return Answer(merged.values[leader[:-1]], choice, merged.error_bound)


def _solve_ending(graph: Graph, tolerance: float, effort: Effort, label: Callable[[int], str] | None) -> Answer:
    """No policy can stay for ever at no cost."""
    if label:
        _refuse_gainful_cycles(graph, effort, label)
    problem, usable = graph.problem, graph.sure_to_end()
    if usable.all():
        return _enclose(graph, tolerance, effort)
    pairs = np.flatnonzero(usable)
    answer = _enclose(Graph.of(problem.subset(pairs, graph.owner[pairs])), tolerance, effort)
    lost = (np.diff(problem.first_pair) > 0) & (answer.choice < 0)
    return Answer(np.where(lost, np.nan, answer.values), np.append(pairs, -1)[answer.choice], answer.error_bound)


def _refuse_gainful_cycles(graph: Graph, effort: Effort, label: Callable[[int], str]) -> None:
    reward = graph.problem.reward
    endless = graph.endless(np.ones(len(reward), bool))
    if not (reward[endless] > 0).any():
        return
    group, inside = graph.end_components(endless)
    numbering = np.empty(graph.problem.size, np.int32)
    for pairs in members(np.where(inside, group[graph.owner], -1)):
        if reward[pairs].max() <= 0:
            continue
        where = repr(label(int(graph.owner[pairs[reward[pairs].argmax()]])))
        advice = "Use a discount below 1, a horizon or the long-run average."
        gain, doubt = 1.0, 0.0
        if reward[pairs].min() < 0:
            part = component(graph, pairs, numbering)[1]
            best = solve_average(
                part, 1e-12 * np.abs(reward[pairs]).max(), dataclasses.replace(effort, evaluation="auto")
            )
            assert best.gains is not None
            gain, doubt = best.gains[0], best.error_bound
        if gain > doubt:
            raise UnboundedError(f"The total is unbounded: from state {where} a policy can gain for ever. {advice}")
        if gain >= -doubt:
            if effort.late:
                raise BellmeshError("The time limit passed before the total was known to be finite.")
            raise UnboundedError(
                f"The total is not defined: from state {where} a policy can go on for ever with gains and losses "
                f"that cancel without settling. {advice}"
            )


def _enclose(graph: Graph, tolerance: float, effort: Effort) -> Answer:
    """Every state can be sure to end, and a policy that never ends loses without limit."""
    problem, ends = graph.problem, graph.problem.ends

    def surely_ends(choice: Ints) -> bool:
        return bool((graph.distances(ends, graph.chosen(choice)) >= 0).all())

    def settle(paid: Problem, bonus: float, values: Floats | None, choice: Ints) -> tuple[Search, bool]:
        """Iterate with a bonus on each step until the values are a bound, on the bonus's side, without it."""
        search = Search(paid.paying(paid.reward + bonus), 1.0, effort, values, choice, surely_ends)
        if values is None:
            search.evaluate_exactly()
        for residual in search.run(wanted=abs(bonus) / 2):
            if max(residual.high, -residual.low) <= 0.9 * abs(bonus):
                return search, True
        return search, (residual.high if bonus > 0 else -residual.low) <= 0.9 * abs(bonus)

    everything: Flags = np.ones(len(problem.reward), bool)
    bonus = tolerance / 100
    rough, _ = settle(problem, -bonus, None, graph.toward(ends, everything))
    best = Answer(rough.values, rough.choice, np.inf)
    zero = np.zeros(problem.size)
    for _ in range(_ATTEMPTS):
        pessimistic, optimistic = problem.shaped(best.values, 1.0)
        lower, is_below = settle(pessimistic, -bonus, zero, best.choice)
        upper, is_above = settle(optimistic, bonus, zero, best.choice)
        if not (is_below and is_above):
            if best.error_bound < np.inf or effort.spent:
                break
            best = Answer(best.values + lower.values, lower.choice, np.inf)
            continue
        answer = Answer.between(best.values, lower.values, upper.values, lower.choice)
        progress = answer.error_bound < best.error_bound / 2
        best = min(best, answer, key=lambda one: one.error_bound)
        if best.error_bound <= tolerance or not progress:
            break
        bonus *= 0.25 * tolerance / best.error_bound
    return best
