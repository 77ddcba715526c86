"""Solving a model that was estimated from steps, and so may be partial or have no finite solution."""

import dataclasses

import numpy as np

from bellmesh.agents.contract import Estimate, Task
from bellmesh.agents.planning.planner import Plan, plan
from bellmesh.core.arrays import Floats, sums
from bellmesh.core.errors import UnboundedError
from bellmesh.core.objective import Objective
from bellmesh.envs.models.mdp import MDP
from bellmesh.envs.tables.model import Model

_NEAR_ONE = 0.9999


def solution_of(model: Model | None, task: Task, visits: Floats) -> Estimate:
    """Solve an estimated model, or None for no experience. `visits` has shape (states, actions).

    Where the model has no finite solution for the objective, that for a discount near 1 stands in, and a note says so.
    """
    if model is None:
        return Estimate.greedy(np.zeros(visits.shape), 0 * visits)
    notes: tuple[str, ...]
    try:
        found = estimate_of(exact := optimum(model, task.objective))
        notes = () if exact.converged else (f"The estimated model was solved only to {exact.answer.error_bound:.2g}.",)
        where = "in part"
    except UnboundedError:
        found, notes, where = Estimate.greedy(np.zeros(visits.shape), 0 * visits), (), "as a whole"
    assert found.values is not None and found.actions is not None
    if (unsolved := np.isnan(found.values) & model.has_actions).any():
        near = estimate_of(plan(model, Objective(_NEAR_ONE)))
        assert near.values is not None and near.q is not None and near.actions is not None and found.q is not None
        level = np.nanmean(near.values) * task.objective.average
        found.values[unsolved], found.q[unsolved] = near.values[unsolved] - level, near.q[unsolved] - level
        found.actions[unsolved] = near.actions[unsolved]
        notes += (
            f"The model estimated so far has, {where}, no finite solution for this objective. The policy and values "
            f"of {np.count_nonzero(unsolved):,} of its states are for a discount of {_NEAR_ONE} instead.",
        )
    return dataclasses.replace(found, visits=visits.sum(axis=1), notes=notes)


def optimum(model: Model, objective: Objective, time_limit: float | None = None) -> Plan:
    """Plan on an estimated model.

    For the average objective, outcomes that end the episode are left out. They stand for leaving the states that are
    known, and say nothing of the long run.
    """
    if objective.average and model.terminal is not None:
        model = _without_endings(model)
    return plan(model, objective, time_limit=time_limit, needs_start=False)


def estimate_of(found: Plan) -> Estimate:
    """Turn a plan into an `Estimate`, with NaN and no action where a state has no solution."""
    return Estimate(np.where(found.model.has_actions, found.values, np.nan), found.actions.copy(), q_table(found))


def q_table(found: Plan) -> Floats:
    """A plan's action values, of shape (states, actions), with NaN for the pairs that its model lacks."""
    model = found.model
    q = np.full((model.states.size, model.actions.size), np.nan)
    q[model.pair_state, model.action] = found.q_values()
    return q


def _without_endings(model: Model) -> Model:
    """Remove the outcomes that end an episode, and renormalise the rest.

    A pair with no other outcome goes too, and then a state with no pair, and the outcomes that lead there.
    """
    assert model.terminal is not None
    pair = np.repeat(np.arange(len(model.action)), np.diff(model.first_outcome))
    state, kept = model.pair_state[pair], ~model.terminal
    while (stranded := kept & (sums(state, kept, model.states.size) == 0)[model.next_state]).any():
        kept = kept & ~stranded
    if not kept.any():
        raise UnboundedError("No step that was seen can be repeated.")
    pair, weight = pair[kept], model.probability[kept]
    outcomes = state[kept], model.action[pair], model.next_state[kept], weight / sums(pair, weight)[pair]
    return MDP.from_transitions(*outcomes, model.reward[pair], states=model.states, actions=model.actions)
