"""Finding the states in which a policy has no value, because it can run into a state that it does not cover.

A *gap* is a state that has actions, but in which the policy's probabilities of legal ones sum to less than 1.
"""

from collections.abc import Callable

import numpy as np

from bellmesh.agents.contract import ActionTable
from bellmesh.agents.planning.graph import Graph
from bellmesh.agents.planning.problem import Problem
from bellmesh.core.arrays import Flags, Floats, sums
from bellmesh.core.errors import InputError
from bellmesh.envs.tables.model import Model


def uncovered_states_by_step(
    model: Model, problem: Problem, policy: ActionTable, weights: Callable[[int], Floats]
) -> Flags:
    """As `uncovered_states`, for a policy that depends on the step. A gap counts only if it can be met at its step."""
    owner, moves = problem.owner, problem.with_rewards(np.zeros(len(problem.reward)))
    uncovered = np.zeros(problem.size, bool)
    for step in reversed(range(policy.steps)):
        leads_there = (
            sums(owner, weights(step) * moves.q_values(1.0 * uncovered, 1.0), problem.size) > 0
            if uncovered.any()
            else False
        )
        uncovered = _gaps(problem, weights(step)) | leads_there
    reached = np.pad(model.start > 0, (0, problem.size - len(model.start)))
    for step in range(policy.steps if (uncovered & reached).any() else 0):
        if (met := reached & _gaps(problem, weights(step))).any():
            raise InputError(policy.complaint(int(met.argmax()), model.description))
        taken = np.repeat(reached[owner] & (weights(step) > 0), np.diff(problem.first_outcome))
        reached = np.bincount(problem.next_state[taken], minlength=problem.size) > 0
    return uncovered


def _gaps(problem: Problem, weights: Floats) -> Flags:
    """Shape (S,). Whether each state is a gap for the policy with these probabilities of pairs."""
    return (np.diff(problem.first_pair) > 0) & (sums(problem.owner, weights, problem.size) < 1 - 1e-9)


def uncovered_states(
    model: Model, problem: Problem, policy: ActionTable, weights: Floats, horizon: int | None
) -> Flags:
    """Shape (S,). Whether the policy can reach a gap from each state, within any horizon.

    If it can from the start, this raises `InputError` and names the nearest gap.
    """
    gaps, used = _gaps(problem, weights), weights > 0
    if not gaps.any():
        return gaps
    graph = Graph.of(problem)
    distance = graph.distances(np.flatnonzero(gaps), used)
    uncovered = (distance >= 0) & (distance < (horizon or problem.size))
    if len(exposed := np.flatnonzero(uncovered[: len(model.start)] & (model.start > 0))):
        heading, state = graph.policy_toward(np.flatnonzero(gaps), used), exposed[distance[exposed].argmin()]
        while distance[state]:
            successors = problem.next_state[problem.outcomes(heading[state])]
            state = next(other for other in successors if 0 <= distance[other] < distance[state])
        raise InputError(policy.complaint(int(state), model.description))
    return uncovered
