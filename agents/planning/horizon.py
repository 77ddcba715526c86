"""A finite horizon, by backward induction. The only error is rounding."""

from collections.abc import Callable

import numpy as np

from bellmesh.agents.planning.answer import Answer
from bellmesh.agents.planning.problem import Problem, rounding
from bellmesh.agents.planning.search import Effort, Search
from bellmesh.core.arrays import Array, Floats
from bellmesh.core.errors import BellmeshError, InputError

MAX_DECISIONS = 2**29
MAX_HORIZON = 10_000_000


def solve_horizon(problem: Problem, horizon: int, discount: float, effort: Effort) -> Answer:
    check_horizon(horizon, problem.size * horizon)
    search = Search(problem, discount, effort)
    choice = np.empty((horizon, problem.size), np.int32)
    bound = 0.0
    for step in reversed(range(horizon)):
        bound = discount * bound + search.backup()[0].rounding
        choice[step] = search.choice
        search.values, search.backed = search.backed, search.values
        if step and effort.late:
            raise BellmeshError(f"The time limit passed with {step:,} of {horizon:,} steps left to plan.")
    return Answer(search.values, choice, bound, later=search.backed)


def evaluate_horizon(problem: Problem, weights: Callable[[int], Floats], horizon: int, discount: float) -> Answer:
    """The values of the policy that takes each pair with the probability in `weights(step)`."""
    check_horizon(horizon, 0)
    owner = problem.owner
    relative = rounding(int(np.diff(problem.first_outcome).max() + np.diff(problem.first_pair).max()))
    values: Array = np.zeros(problem.size)
    bound = 0.0
    for step in reversed(range(horizon)):
        later, terms = values, weights(step) * problem.q_values(values, discount)
        values = np.bincount(owner, terms, problem.size)
        bound = discount * bound + relative * (np.abs(later).max() + np.bincount(owner, np.abs(terms)).max())
    return Answer(values, np.zeros(0, np.int32), float(bound), later=later)


def check_horizon(horizon: int, decisions: int) -> None:
    if horizon > MAX_HORIZON or decisions > MAX_DECISIONS:
        raise InputError(
            f"A horizon of {horizon:,} is past the limit of {MAX_HORIZON:,} steps or {MAX_DECISIONS:,} decisions "
            "(steps times states). Use a discount or the long-run average."
        )
