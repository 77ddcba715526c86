"""Warm-started value iteration on a model that keeps changing, and the schedule on which it is rerun."""

from typing import NamedTuple

import numpy as np

from bellmesh.agents.contract import Task, Transition
from bellmesh.agents.learners.bayesian.sampled_model import SampledModel
from bellmesh.agents.parts.budget import Budget
from bellmesh.agents.state import Kept, Scratch, part
from bellmesh.core.arrays import Floats, unsigned
from bellmesh.core.errors import InputError
from bellmesh.core.options import in_range
from bellmesh.envs.models.sampling import MAX_TABLE

_SINCE, _STEPS, _EPISODIC = range(3)
_HIGHEST_DISCOUNT = 0.999
_MOST_SWEEPS = 100
_DAMPING = 0.1
_PAIRS_A_STEP = 32
_STEPS_A_PLAN = 500


@part
class Replanner(NamedTuple):
    """Keeps the optimal action values of a `SampledModel`, and says when it is time for a new model.

        Q(s, a) = R(s, a) + discount sum_s' P(s' | s, a) V(s'),    V(s) = max_a Q(s, a)

    With a horizon this is solved by backward induction. Otherwise it makes up to 100 sweeps of value iteration from the
    last values: Gauss-Seidel sweeps in alternating directions if episodes can end, and otherwise Jacobi sweeps with a
    stopping rule on the span. For the long-run average those are damped, and relative to the first state.
    """

    q: Kept
    """Q, of shape (H, S, A), or (1, S, A) with no horizon."""
    v: Kept
    """V, of shape (H + 1, S + 1), or (1, S + 1) with no horizon. The last state is the end, worth 0."""
    age: Kept
    """The number of steps in each lane's episode so far."""
    clock: Kept
    """The steps since the last plan, the steps in all, and whether any episode has ended or been truncated."""
    next_values: Scratch
    """Working space for a Jacobi sweep, of shape (S + 1,)."""
    budget: Budget
    discount: float
    """The discount with which it plans: the objective's, or 0.999 for the total reward."""
    average: bool
    period: int
    """The fewest steps between plans."""
    commitment: int
    """The fewest steps between plans in the middle of an episode."""
    growth: float
    """The wait between plans is also at least this share of all the steps so far."""

    @classmethod
    def of(cls, task: Task, period: int | None, commitment: int) -> Replanner:
        """With a `period` it replans that often. By default it waits longer as the model or the run grows."""
        (states, actions), objective = task.shape, task.objective
        if (objective.horizon or 1) * states * actions > MAX_TABLE:
            raise InputError(f"This needs a value for each step, state and action, and the limit is {MAX_TABLE:,}.")
        if period is not None:
            in_range("replan", period, 1)
        usual = max(1, states * actions // _PAIRS_A_STEP) * (8 if task.mode == "offline" else 1) + task.lanes // 1000
        q, v = np.zeros((objective.horizon or 1, states, actions)), np.zeros((1 + (objective.horizon or 0), states + 1))
        discount = _HIGHEST_DISCOUNT if objective.kind == "total" else objective.discount
        period, commitment, growth = (period, period, 0.0) if period else (usual, commitment, 1 / _STEPS_A_PLAN)
        return cls(
            q,
            v,
            age=np.zeros(task.lanes, np.int64),
            clock=np.array([2**62, 0, 0]),
            next_values=np.zeros(states + 1),
            budget=Budget.of(task),
            discount=discount,
            average=objective.average,
            period=period,
            commitment=commitment,
            growth=growth,
        )

    def is_due(self, lane: int) -> bool:
        """Whether to replan now. Within an episode it waits longer, so that one plan is followed through."""
        wait = max(self.period, self.growth * self.clock[_STEPS])
        if self.age[lane]:
            wait = max(wait, self.commitment) * (
                10 if self.clock[_EPISODIC] and self.growth and self.commitment > 1 else 1
            )
        return bool(self.clock[_SINCE] >= wait)

    def note(self, lane: int, step: Transition) -> None:
        """Count a step."""
        if step.terminated and self.average:
            raise InputError("An episode ended, so there is no long-run average. Use a discount or a horizon.")
        self.clock[_SINCE] += 1
        self.clock[_STEPS] += 1
        self.clock[_EPISODIC] |= step.terminated | step.truncated
        self.age[lane] += 1

    def layer(self, lane: int) -> int:
        """The index into `q` for a lane's next action."""
        return int(min(self.age[lane], len(self.q) - 1))

    def solve(self, model: SampledModel, tolerance: float) -> None:
        """Plan on `model`, until the values, or their differences if episodes cannot end, move by under `tolerance`."""
        self.clock[_SINCE] = 0
        self.budget.start()
        for step in range(len(self.v) - 2, -1, -1):
            self.sweep(model, self.v[step + 1], self.v[step], self.q[step], False)
        values, can_end = self.v[0], model.targets[0] == len(self.next_values)
        for sweep in range(_MOST_SWEEPS if len(self.v) == 1 else 0):
            # With no end, a sweep that is not in place moves the level of the values apart from their differences.
            low, high = self.sweep(model, values, values if can_end else self.next_values, self.q[0], sweep % 2 == 0)
            is_done = (max(high, -low) if can_end else high - low) <= tolerance or not self.budget.lasts()
            rise = 0.0
            if is_done or sweep == _MOST_SWEEPS - 1:
                rise = -self.next_values[0] if self.average else (low + high) / 2 * self.discount / (1 - self.discount)
            for state in range(0 if can_end else len(values) - 1):
                values[state] = (
                    self.next_values[state] + self.average * _DAMPING * (values[state] - self.next_values[state]) + rise
                )
            if is_done:
                break

    def sweep(
        self, model: SampledModel, before: Floats, after: Floats, q: Floats, backward: bool
    ) -> tuple[float, float]:
        """Back up every state from `before` into `after` and `q`. Returns the least and the greatest change."""
        (states, actions), mean, low, high = q.shape, 0.0, np.inf, -np.inf
        for state in range(states):
            mean += before[state]
        mean /= model.targets[0]
        for i in range(states):
            state, best = unsigned(states - 1 - i if backward else i), -np.inf
            for action in range(actions):
                pair = unsigned(state * unsigned(actions) + unsigned(action))
                value = q[state, action] = model.reward[pair] + self.discount * model.expected(pair, before, mean)
                best = value if value > best else best
            best = best if best > -np.inf else 0.0
            low, high = min(low, best - before[state]), max(high, best - before[state])
            after[state] = best
        return low, high
