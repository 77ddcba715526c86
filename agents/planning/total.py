"""The expected total reward until an end, with no discount: the stochastic shortest path problem.

If some policy is sure to end, and every policy that may not end loses without limit, then v* is the only solution of
v = T v, and iterating T converges to it (Bertsekas and Tsitsiklis, 1991). The paper assumes those conditions. Here they
are brought about or checked:

- Each end component with zero rewards, in which a policy can stay for ever at no cost, is merged into one state and
  given an exit worth 0.
- A remaining end component whose best long-run average is not negative is refused.
- States from which no policy is sure to end are set aside, with the value NaN.

T is monotone, so T u <= u proves v* <= u, and T u >= u proves v* >= u. To find such u, add a small bonus b to every
reward, which makes the operator T + b, and iterate until its residual is within 0.9 |b|. Then T u - u has the sign of
-b, so b > 0 gives an upper bound and b < 0 a lower one. The two differ by about 2 |b| times the expected number of
steps, and b is shrunk until that meets the tolerance.
"""

import dataclasses
from collections.abc import Callable

import numpy as np

from bellmesh.agents.planning.answer import Answer
from bellmesh.agents.planning.average import solve_average
from bellmesh.agents.planning.budget import IterationBudget
from bellmesh.agents.planning.graph import Graph, group_by_label, subproblem
from bellmesh.agents.planning.iteration import BellmanIteration
from bellmesh.agents.planning.problem import Problem
from bellmesh.core.arrays import Flags, Floats, Ints
from bellmesh.core.errors import BellmeshError, UnboundedError

_ATTEMPTS = 6


def solve_total(
    problem: Problem, tolerance: float, budget: IterationBudget, label: Callable[[int], str] | None = None
) -> Answer:
    """Solve to within `tolerance`. States from which every policy may go on losing for ever get NaN.

    With `label`, which names states, it raises `UnboundedError` if some policy gains by never ending, or has gains and
    losses that cancel for ever. Without it, that check is skipped.
    """
    graph = Graph.of(problem)
    group, idle = graph.end_components(problem.reward == 0)
    if not idle.any():
        return _solve_ending(graph, tolerance, budget, label)

    size, pairs = problem.size, len(problem.reward)
    _, first, inverse = np.unique(group, return_index=True, return_inverse=True)
    representative = np.append(np.where(group >= 0, first[inverse], np.arange(size)), size)
    # One extra pair, which pays 0 and leads to a new end, is given to every representative.
    extended = Problem.new(
        problem.first_pair,
        np.append(problem.reward, 0.0),
        np.append(problem.first_outcome, problem.first_outcome[-1] + 1),
        np.append(problem.next_state, size),
        np.append(problem.probability, 1.0),
    )
    representatives = np.unique(representative[:-1][group >= 0])
    origin = np.concatenate([np.flatnonzero(~idle), np.full(len(representatives), pairs)])
    owner = np.concatenate([representative[graph.owner[~idle]], representatives])
    order = np.argsort(owner, kind="stable")
    merged = _solve_ending(
        Graph.of(extended.subset(origin[order], owner[order], size + 1, representative)), tolerance, budget, label
    )

    taken = origin[order][merged.choice[merged.choice >= 0]]
    taken = taken[taken < pairs]
    choice = np.full(size, -1, np.int32)
    choice[graph.owner[idle]] = np.flatnonzero(idle)
    heading = graph.policy_toward(graph.owner[taken], idle)
    choice = np.where(heading >= 0, heading, choice)
    choice[graph.owner[taken]] = taken
    return Answer(merged.values[representative[:-1]], choice, merged.error_bound)


def _solve_ending(
    graph: Graph, tolerance: float, budget: IterationBudget, label: Callable[[int], str] | None
) -> Answer:
    """Solve a problem that has no end component with zero rewards."""
    if label:
        _refuse_unbounded_cycles(graph, budget, label)
    problem, usable = graph.problem, graph.almost_surely_ending()
    if usable.all():
        return _solve_with_bounds(graph, tolerance, budget)
    pairs = np.flatnonzero(usable)
    answer = _solve_with_bounds(Graph.of(problem.subset(pairs, graph.owner[pairs])), tolerance, budget)
    lost = (np.diff(problem.first_pair) > 0) & (answer.choice < 0)
    return Answer(np.where(lost, np.nan, answer.values), np.append(pairs, -1)[answer.choice], answer.error_bound)


def _refuse_unbounded_cycles(graph: Graph, budget: IterationBudget, label: Callable[[int], str]) -> None:
    """Raise if an end component has a positive reward and a best long-run average that is not below 0."""
    reward = graph.problem.reward
    recurring = graph.without_dead_ends(np.ones(len(reward), bool))
    if not (reward[recurring] > 0).any():
        return
    group, inside = graph.end_components(recurring)
    numbering = np.empty(graph.problem.size, np.int32)
    for pairs in group_by_label(np.where(inside, group[graph.owner], -1)):
        if reward[pairs].max() <= 0:
            continue
        where = repr(label(int(graph.owner[pairs[reward[pairs].argmax()]])))
        advice = "Use a discount below 1, a horizon or the long-run average."
        gain, gain_error = 1.0, 0.0
        if reward[pairs].min() < 0:
            part = subproblem(graph, pairs, numbering)[1]
            best = solve_average(
                part, 1e-12 * np.abs(reward[pairs]).max(), dataclasses.replace(budget, evaluation="auto")
            )
            assert best.gains is not None
            gain, gain_error = best.gains[0], best.error_bound
        if gain > gain_error:
            raise UnboundedError(f"The total is unbounded: from state {where} a policy can gain for ever. {advice}")
        if gain >= -gain_error:
            if budget.is_late:
                raise BellmeshError("The time limit passed before the total was known to be finite.")
            raise UnboundedError(
                f"The total is not defined: from state {where} a policy can go on for ever with gains and losses "
                f"that cancel without settling. {advice}"
            )


def _solve_with_bounds(graph: Graph, tolerance: float, budget: IterationBudget) -> Answer:
    """Bound v* from both sides, given that every state can be sure to end and that not ending loses without limit.

    It starts from a policy that ends. If no bounds are proven within the budget, the error bound is infinite.
    """
    problem, ends = graph.problem, graph.problem.ends

    def surely_ends(choice: Ints) -> bool:
        return bool((graph.distances(ends, graph.chosen(choice)) >= 0).all())

    def settle(base: Problem, bonus: float, values: Floats | None, choice: Ints) -> tuple[BellmanIteration, bool]:
        """Iterate with `bonus` added to each reward. Also returns whether the values are then a bound for `base`."""
        iteration = BellmanIteration(base.with_rewards(base.reward + bonus), 1.0, budget, values, choice, surely_ends)
        if values is None:
            iteration.evaluate_exactly()
        for residual in iteration.run(wanted=abs(bonus) / 2):
            if max(residual.high, -residual.low) <= 0.9 * abs(bonus):
                return iteration, True
        return iteration, (residual.high if bonus > 0 else -residual.low) <= 0.9 * abs(bonus)

    everything: Flags = np.ones(len(problem.reward), bool)
    bonus = tolerance / 100
    rough, _ = settle(problem, -bonus, None, graph.policy_toward(ends, everything))
    best = Answer(rough.values, rough.choice, np.inf)
    zero = np.zeros(problem.size)
    for _ in range(_ATTEMPTS):
        pessimistic, optimistic = problem.shaped(best.values, 1.0)
        lower, is_below = settle(pessimistic, -bonus, zero, best.choice)
        upper, is_above = settle(optimistic, bonus, zero, best.choice)
        if not (is_below and is_above):
            if best.error_bound < np.inf or budget.is_spent:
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
