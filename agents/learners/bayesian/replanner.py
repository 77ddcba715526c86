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
    """Keeps action values for a sketch that changes, and says when to change it.

    By default that is every `least` steps or at an episode's start, but less often as the model or the run grows.
    """

    q: Kept
    v: Kept
    age: Kept
    clock: Kept
    fresh: Scratch
    budget: Budget
    discount: float
    average: bool
    period: int
    least: int
    growth: float

    @classmethod
    def of(cls, task: Task, period: int | None, least: int) -> "Replanner":
        (states, actions), objective = task.shape, task.objective
        if (objective.horizon or 1) * states * actions > MAX_TABLE:
            raise InputError(f"This needs a value for each step, state and action, and the limit is {MAX_TABLE:,}.")
        if period is not None:
            in_range("replan", period, 1)
        usual = max(1, states * actions // _PAIRS_A_STEP) * (8 if task.mode == "offline" else 1) + task.lanes // 1000
        q, v = np.zeros((objective.horizon or 1, states, actions)), np.zeros((1 + (objective.horizon or 0), states + 1))
        discount = _HIGHEST_DISCOUNT if objective.kind == "total" else objective.discount
        schedule = (period, period, 0.0) if period else (usual, least, 1 / _STEPS_A_PLAN)
        kept = np.zeros(task.lanes, np.int64), np.array([2**62, 0, 0])
        return cls._make((q, v, *kept, np.zeros(states + 1), Budget.of(task), discount, objective.average, *schedule))

    def is_due(self, lane: int) -> bool:
        """Within an episode it waits longer, so that one plan is followed through."""
        wait = max(self.period, self.growth * self.clock[_STEPS])
        if self.age[lane]:
            wait = max(wait, self.least) * (10 if self.clock[_EPISODIC] and self.growth and self.least > 1 else 1)
        return bool(self.clock[_SINCE] >= wait)

    def note(self, lane: int, step: Transition) -> None:
        if step.terminated and self.average:
            raise InputError("An episode ended, so there is no long-run average. Use a discount or a horizon.")
        self.clock[_SINCE] += 1
        self.clock[_STEPS] += 1
        self.clock[_EPISODIC] |= step.terminated | step.truncated
        self.age[lane] += 1

    def layer(self, lane: int) -> int:
        return int(min(self.age[lane], len(self.q) - 1))

    def solve(self, sketch: SampledModel, tolerance: float) -> None:
        """Value iteration from the last values, until what matters to the policy changes by less than `tolerance`."""
        self.clock[_SINCE] = 0
        self.budget.start()
        for step in range(len(self.v) - 2, -1, -1):
            self.sweep(sketch, self.v[step + 1], self.v[step], self.q[step], False)
        values, can_end = self.v[0], sketch.targets[0] == len(self.fresh)
        for sweep in range(_MOST_SWEEPS if len(self.v) == 1 else 0):
            # With no end, a sweep that is not in place moves the level of the values apart from their differences.
            low, high = self.sweep(sketch, values, values if can_end else self.fresh, self.q[0], sweep % 2 == 0)
            is_done = (max(high, -low) if can_end else high - low) <= tolerance or not self.budget.lasts()
            rise = 0.0
            if is_done or sweep == _MOST_SWEEPS - 1:
                rise = -self.fresh[0] if self.average else (low + high) / 2 * self.discount / (1 - self.discount)
            for state in range(0 if can_end else len(values) - 1):
                values[state] = self.fresh[state] + self.average * _DAMPING * (values[state] - self.fresh[state]) + rise
            if is_done:
                break

    def sweep(
        self, sketch: SampledModel, before: Floats, after: Floats, q: Floats, backward: bool
    ) -> tuple[float, float]:
        """Returns the least and the greatest change."""
        (states, actions), mean, low, high = q.shape, 0.0, np.inf, -np.inf
        for state in range(states):
            mean += before[state]
        mean /= sketch.targets[0]
        for i in range(states):
            state, best = unsigned(states - 1 - i if backward else i), -np.inf
            for action in range(actions):
                pair = unsigned(state * unsigned(actions) + unsigned(action))
                value = q[state, action] = sketch.reward[pair] + self.discount * sketch.expected(pair, before, mean)
                best = value if value > best else best
            best = best if best > -np.inf else 0.0
            low, high = min(low, best - before[state]), max(high, best - before[state])
            after[state] = best
        return low, high
