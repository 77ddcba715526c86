"""A finite horizon of H steps, by backward induction: v_H = 0, and v_t = T v_{t+1}.

The only error is rounding. It is bounded by e_t = discount * e_{t+1} + (the most that step t's backup can add).
"""

from collections.abc import Callable

import numpy as np

from bellmesh.agents.planning.answer import Answer
from bellmesh.agents.planning.budget import IterationBudget
from bellmesh.agents.planning.iteration import BellmanIteration
from bellmesh.agents.planning.problem import Problem, rounding
from bellmesh.core.arrays import Array, Floats
from bellmesh.core.errors import BellmeshError, InputError

MAX_DECISIONS = 2**29
MAX_HORIZON = 10_000_000


def solve_horizon(problem: Problem, horizon: int, discount: float, budget: IterationBudget) -> Answer:
    """The optimal values v_0 and a choice of shape (H, S). Raises if the time limit passes first."""
    check_horizon(horizon, problem.size * horizon)
    iteration = BellmanIteration(problem, discount, budget)
    choice = np.empty((horizon, problem.size), np.int32)
    bound = 0.0
    for step in reversed(range(horizon)):
        bound = discount * bound + iteration.backup()[0].rounding
        choice[step] = iteration.choice
        iteration.values, iteration.backed_up = iteration.backed_up, iteration.values
        if step and budget.is_late:
            raise BellmeshError(f"The time limit passed with {step:,} of {horizon:,} steps left to plan.")
    return Answer(iteration.values, choice, bound, next_values=iteration.backed_up)


def evaluate_horizon(problem: Problem, weights: Callable[[int], Floats], horizon: int, discount: float) -> Answer:
    """The values v_0 of the policy that takes each pair with the probability in `weights(step)`, of shape (K,)."""
    check_horizon(horizon, 0)
    owner = problem.owner
    relative = rounding(int(np.diff(problem.first_outcome).max() + np.diff(problem.first_pair).max()))
    values: Array = np.zeros(problem.size)
    bound = 0.0
    for step in reversed(range(horizon)):
        next_values, terms = values, weights(step) * problem.q_values(values, discount)
        values = np.bincount(owner, terms, problem.size)
        bound = discount * bound + relative * (np.abs(next_values).max() + np.bincount(owner, np.abs(terms)).max())
    return Answer(values, np.zeros(0, np.int32), float(bound), next_values=next_values)


def check_horizon(horizon: int, decisions: int) -> None:
    """Refuse a horizon that is too long to run, or a policy with too many `decisions` to store."""
    if horizon > MAX_HORIZON or decisions > MAX_DECISIONS:
        raise InputError(
            f"A horizon of {horizon:,} is past the limit of {MAX_HORIZON:,} steps or {MAX_DECISIONS:,} decisions "
            "(steps times states). Use a discount or the long-run average."
        )
