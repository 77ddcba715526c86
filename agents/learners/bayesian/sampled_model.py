"""A model in working space, and a planner that is quick to solve a new one."""

from typing import Annotated, NamedTuple

import numpy as np

from bellmesh.agents.contract import Task, Transition
from bellmesh.agents.parts.budget import Budget
from bellmesh.agents.state import GROWS, Kept, Scratch, part
from bellmesh.core.arrays import Floats, signed, unsigned
from bellmesh.core.errors import InputError
from bellmesh.core.options import in_range
from bellmesh.core.spaces import Discrete
from bellmesh.envs.models.mdp import MDP
from bellmesh.envs.models.sampling import MAX_TABLE

_SINCE, _STEPS, _EPISODIC = range(3)
_HIGHEST_DISCOUNT = 0.999
_MOST_SWEEPS = 100
_DAMPING = 0.1
_PAIRS_A_STEP = 32
_STEPS_A_PLAN = 500


@part
class SampledModel(NamedTuple):
    """Pair `p` has the entries from `first[p]` to `first[p + 1]`. Its reward is -inf if it is not legal."""

    first: Kept
    target: Annotated[Kept, GROWS]
    """The state after the last one is the end of the episode."""
    weight: Annotated[Kept, GROWS]
    reward: Kept
    diffuse: Kept
    """The probability that is spread evenly over the first `targets`."""
    targets: Kept

    @classmethod
    def of(cls, shape: tuple[int, int], entries: int) -> "SampledModel":
        pairs = shape[0] * shape[1]
        listed = np.zeros(pairs + 1, np.uint32), np.zeros(entries, np.uint32), np.zeros(entries)
        return cls(*listed, np.zeros(pairs), np.zeros(pairs), np.full(1, shape[0]))

    def grown(self, entries: int) -> "SampledModel":
        more = (0, max(0, entries - len(self.target)))
        return self._replace(target=np.pad(self.target, more), weight=np.pad(self.weight, more)) if more[1] else self

    def pick(self, pair: int, uniform: float) -> int:
        """The target that a number from 0 to 1 stands for."""
        for entry in range(unsigned(self.first[pair]), unsigned(self.first[pair + 1])):
            uniform -= self.weight[entry]
            if uniform < 0:
                return signed(self.target[entry])
        return signed(min(self.targets[0] - 1.0, uniform / (self.diffuse[pair] + 1e-300) * self.targets[0]))

    def normalise(self, pair: int, begin: int, end: int) -> None:
        total = self.diffuse[pair]
        for entry in range(begin, end):
            total += self.weight[entry]
        for entry in range(begin, end):
            self.weight[entry] /= total
        self.diffuse[pair] /= total

    def expected(self, pair: int, values: Floats, mean: float) -> float:
        total = self.diffuse[pair] * mean
        for entry in range(unsigned(self.first[pair]), unsigned(self.first[pair + 1])):
            total += self.weight[entry] * values[self.target[entry]]
        return float(total)

    def model(self, shape: tuple[int, int]) -> MDP | None:
        """It must have nothing diffuse. A move into a state with no action is dropped or, if all are, ends."""
        (states, actions), is_open = shape, self.reward > -np.inf
        if not len(pairs := np.flatnonzero(is_open)):
            return None
        first = self.first[np.append(pairs, len(is_open))].astype(np.int64)
        choices = is_open.reshape(shape).sum(axis=1)
        target, weight = self.target[: first[-1]], self.weight[: first[-1]]
        weight = weight * np.where(np.append(choices, 1)[target] > 0, 1.0, 1e-200)
        weight /= np.repeat(np.add.reduceat(weight, first[:-1]), np.diff(first))
        kept = weight > 1e-12
        first, target = np.append(0, np.cumsum(kept))[first], target[kept]
        ends = np.append(choices, 0)[target] == 0
        spaces = Discrete(states), Discrete(actions), np.append(0, np.cumsum(choices)), pairs % actions
        outcomes = (
            first,
            np.where(ends, 0, target),
            weight[kept] / np.repeat(np.add.reduceat(weight[kept], first[:-1]), np.diff(first)),
        )
        start = (choices > 0) / np.count_nonzero(choices)
        return MDP("a draw", *spaces, self.reward[pairs], *outcomes, start, terminal=ends if ends.any() else None)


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
