"""Exploration by an intrinsic reward for novelty."""

import math
from typing import NamedTuple

import numpy as np

from bellmesh.agents.contract import Explorer, Legal, Task, Transition, ValueFunction
from bellmesh.agents.functions.building import function_of
from bellmesh.agents.functions.features import FeatureOptions
from bellmesh.agents.functions.step_size import FunctionStepSize, Stepping
from bellmesh.agents.functions.table import Table
from bellmesh.agents.parts.selection import best_value
from bellmesh.agents.state import Scratch, explores, part
from bellmesh.core.arrays import Floats
from bellmesh.core.jit.intrinsics import checksum
from bellmesh.core.spaces import Encoded
from bellmesh.core.streams import Stream

_REWARD, _CODE, _COUNT = range(3)
_HIGHEST_DISCOUNT = 0.99


@explores
@part
class Curiosity(NamedTuple):
    """An `Explorer` that lets another one choose by Q(s, a) + weight * N(s, a), where N is the novelty ahead.

    N is learned by Q-learning on an intrinsic reward b. It is kept apart from Q, so Q has no bonus in it:

        N(s, a) moves toward (1 - g) * b + g * max N(s', a'),  g = min(discount, 0.99)

    Both b and N lie between 0 and 1. By count, b = 1 / sqrt(visits to (s, a)), which with features is the pseudo-count
    of `Function.unfamiliarity`. By error, b is 1 at a first visit, and later

        b = min(1, |r - predicted r| / |r| + |c(s') - predicted c(s')|)

    where c is a fixed pseudo-random function of the state's index, or of the sum of its vector. That error fades where
    the world is predictable, and only there.
    """

    inner: Explorer
    """The explorer that chooses, given the values with the bonus."""
    familiarity: ValueFunction
    """1 - N, with a column for each action. It starts at 0, so that everything starts as wholly novel."""
    seen: ValueFunction
    """Three columns for each action: the predicted reward, the predicted c(s'), and the count of visits."""
    row: Scratch
    """Shape (actions,): working space."""
    weight: float
    """The most that novelty adds to a value."""
    bonus_weight: float
    """1 - g, for the task's discount."""
    by_error: bool
    """Whether b is the error of prediction, and not the count's bonus."""

    @classmethod
    def of(
        cls, task: Task, feature_options: FeatureOptions, inner: Explorer, weight: float, by_error: bool
    ) -> Curiosity:
        """Wrap `inner`. The two value functions are tables or functions of features, as `feature_options` say."""

        def values(columns: int, stepping: Stepping) -> ValueFunction:
            if feature_options.kind(task.observations) == "table":
                return Table.of(task, stepping, (task.shape[0], columns))
            return function_of(
                feature_options.build(task.observations, 1), columns, FunctionStepSize.fixed(task, 0.1), task.seed
            )

        parts = values(task.choices, Stepping(memory=10)), values(3 * task.choices, Stepping(step_halving=1))
        return cls(
            inner,
            *parts,
            np.zeros(task.choices),
            float(weight),
            1 - min(task.objective.discount, _HIGHEST_DISCOUNT),
            by_error,
        )

    def choose(self, state: Encoded, values: Floats, legal: Legal, rng: Stream) -> tuple[int, float]:
        """Let `inner` choose by the values plus weight * N."""
        row = self.familiarity.locate(0, state)
        for action in range(len(legal)):
            self.row[action] = values[action] + self.weight * (1 - self.familiarity.values[row, action])
        return self.inner.choose(state, self.row, legal, rng)

    def expected(self, state: Encoded, values: Floats, legal: Legal) -> float:
        """Return `inner`'s mean of the values. It leaves the bonus out of the probabilities too, unlike `choose`."""
        return self.inner.expected(state, values, legal)

    def observe(self, step: Transition) -> None:
        """Pass a step on to `inner`, and update N from it."""
        self.inner.observe(step)
        self.familiarity.note(step)
        self.seen.note(step)
        bonus, row = self.novelty(step), self.familiarity.locate(0, step.state)
        ahead = 0.0
        if not step.terminated:
            after = self.familiarity.locate(0, step.next_state)
            for action in range(len(self.row)):
                self.row[action] = 1 - self.familiarity.values[after, action]
            ahead = min(1.0, max(0.0, best_value(self.row, step.next_legal)))
        self.familiarity.update(
            row, step.action, 1 - self.bonus_weight * bonus - min(step.discount, _HIGHEST_DISCOUNT) * ahead
        )

    def novelty(self, step: Transition) -> float:
        """Return a step's intrinsic reward b, and update the count and the predictions that it comes from."""
        row, first = self.seen.locate(0, step.state), 3 * step.action
        unfamiliar = self.seen.unfamiliarity(row, first + _COUNT)
        if not self.by_error:
            return unfamiliar
        # The next state is predicted through a fixed random function of it, as in random network distillation.
        code = 0.0 if step.terminated else math.sin(12.9898 * (checksum(step.next_state) + 1))
        error = abs(code - self.seen.values[row, first + _CODE])
        error += abs(step.reward - self.seen.values[row, first + _REWARD]) / (abs(step.reward) + 1e-12)
        self.seen.update(row, first + _REWARD, step.reward)
        self.seen.update(row, first + _CODE, code)
        return 1.0 if unfamiliar == 1 else min(1.0, error)
