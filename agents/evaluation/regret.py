"""Regret: the sum, over the steps taken, of how much worse the action was than the best one, V*(s) - Q*(s, a).

Over whole episodes, or over a long run with the average objective, its mean is the reward lost against an
optimal policy. Unlike that loss, it has none of the rewards' own noise.
"""

from typing import NamedTuple

import numpy as np

from bellmesh.agents.contract import Task
from bellmesh.agents.planning.planner import plan
from bellmesh.agents.planning.problem import Problem
from bellmesh.core.arrays import Floats, Ints, read_only
from bellmesh.core.errors import InputError
from bellmesh.core.jit.kernels import kernel
from bellmesh.core.objective import Objective
from bellmesh.envs.environment import Environment
from bellmesh.envs.tables.model import Model

_MAX_GAPS = 2**27


@kernel
class Gaps(NamedTuple):
    """The gap V*(s) - Q*(s, a) of every action in a known model, which the loop adds up as regret."""

    table: Floats
    """Shape (phases, steps, states, actions). There is one step unless the objective has a horizon."""
    until: Ints
    """Shape (phases,): how many steps a lane has taken when each phase of a changing environment ends."""

    @classmethod
    def of(cls, phases: list[tuple[int, Model]], objective: Objective) -> Gaps:
        """Solve each phase's model. `phases` has the step at which each begins, and its model."""
        model = phases[0][1]
        if len(phases) * (objective.horizon or 1) * model.states.size * model.actions.size > _MAX_GAPS:
            raise InputError(f"Regret is not counted, since it would need a table of over {_MAX_GAPS:,} entries.")
        tables = {model: _gaps(model, objective) for model in dict.fromkeys(model for _, model in phases)}
        until = [step for step, _ in phases[1:]] + [np.iinfo(np.int64).max]
        return cls(read_only(np.stack([tables[model] for _, model in phases])), read_only(np.array(until)))

    def at(self, tick: int, age: int, state: int, action: int) -> float:
        """Return an action's gap, when its lane has taken `tick` steps in all and `age` in this episode."""
        phase = 0
        while tick >= self.until[phase]:
            phase += 1
        return float(self.table[phase, min(age, self.table.shape[1] - 1), state, action])


def gaps_for(env: Environment, task: Task) -> tuple[Gaps | None, list[str]]:
    """Return the gaps if regret is counted: online, for a learner that chooses its actions, with a known model.

    If they cannot be computed there, return None and a note for the result that says why.
    """
    if task.mode != "online" or task.policy is not None or not env.phases():
        return None, []
    try:
        return Gaps.of(env.phases(), task.objective), []
    except InputError as error:
        return None, [str(error)]


def _gaps(model: Model, objective: Objective) -> Floats:
    """Return one model's gaps, with shape (steps, states, actions). An action with no defined value has infinity."""
    problem, owner = Problem.of(model), model.pair_state
    gaps = np.zeros((objective.horizon or 1, model.states.size, model.actions.size))
    values = np.zeros(problem.size)
    for step in reversed(range(len(gaps))):
        q = problem.q_values(values, objective.discount) if objective.horizon else plan(model, objective).q_values()
        values[model.live_states] = np.fmax.reduceat(q, model.first_pair[model.live_states])
        gaps[step, owner, model.action] = np.where(np.isnan(q), np.inf, values[owner] - q)
    return gaps
