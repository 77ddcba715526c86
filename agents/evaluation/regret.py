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
    table: Floats
    """By phase of the environment, step of the episode if there is a horizon, state and action."""
    until: Ints
    """How many steps a lane takes before each phase ends."""

    @classmethod
    def of(cls, phases: list[tuple[int, Model]], objective: Objective) -> "Gaps":
        model = phases[0][1]
        if len(phases) * (objective.horizon or 1) * model.states.size * model.actions.size > _MAX_GAPS:
            raise InputError(f"Regret is not counted, since it would need a table of over {_MAX_GAPS:,} entries.")
        tables = {model: _gaps(model, objective) for model in dict.fromkeys(model for _, model in phases)}
        until = [step for step, _ in phases[1:]] + [np.iinfo(np.int64).max]
        return cls(read_only(np.stack([tables[model] for _, model in phases])), read_only(np.array(until)))

    def at(self, tick: int, age: int, state: int, action: int) -> float:
        phase = 0
        while tick >= self.until[phase]:
            phase += 1
        return float(self.table[phase, min(age, self.table.shape[1] - 1), state, action])


def gaps_for(env: Environment, task: Task) -> tuple[Gaps | None, list[str]]:
    """What counts regret, where it applies: online, in control of a known model. Otherwise any reason to give."""
    if task.mode != "online" or task.policy is not None or not env.phases():
        return None, []
    try:
        return Gaps.of(env.phases(), task.objective), []
    except InputError as error:
        return None, [str(error)]


def _gaps(model: Model, objective: Objective) -> Floats:
    problem, owner = Problem.of(model), model.pair_state
    gaps = np.zeros((objective.horizon or 1, model.states.size, model.actions.size))
    values = np.zeros(problem.size)
    for step in reversed(range(len(gaps))):
        q = problem.q_values(values, objective.discount) if objective.horizon else plan(model, objective).q_values()
        values[model.live_states] = np.fmax.reduceat(q, model.first_pair[model.live_states])
        gaps[step, owner, model.action] = np.where(np.isnan(q), np.inf, values[owner] - q)
    return gaps
