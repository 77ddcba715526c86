"""Exploring by seeking what is new."""

import math
from typing import Any, NamedTuple

import numpy as np

from bellmesh.agents.contract import Task, Transition
from bellmesh.agents.functions.features import FeatureOptions
from bellmesh.agents.functions.linear import function_of
from bellmesh.agents.functions.step_size import FunctionStepSize
from bellmesh.agents.functions.table import Stepping, Table
from bellmesh.agents.parts.selection import best_value
from bellmesh.agents.state import Scratch, explores, part
from bellmesh.core.arrays import Floats
from bellmesh.core.jit.intrinsics import checksum
from bellmesh.core.streams import Stream

_REWARD, _CODE, _FAMILIARITY = range(3)
_HIGHEST_DISCOUNT = 0.99


@explores
@part
class Curiosity(NamedTuple):
    """Adds to another rule's values the novelty that lies ahead, which is learned apart so that they stay true.

    A step's novelty is 1 / sqrt(visits) or, with `by_error`, the error of predicting its reward and next state.
    That error fades where the world is predictable, and only there. With features, visits are a pseudo-count: an
    output that starts at 0 and is moved toward 1 at each visit has a shortfall that stands for 1 / sqrt(visits).
    """

    inner: Any
    familiarity: Any
    """One less the novelty ahead, so that it starts at 0."""
    seen: Any
    """Three columns for each action."""
    row: Scratch
    weight: float
    share: float
    """Of the novelty ahead, the part that is the next step's own. It keeps the total between 0 and 1."""
    by_error: bool

    @classmethod
    def of(cls, task: Task, feature_options: FeatureOptions, inner: Any, weight: float, by_error: bool) -> "Curiosity":
        def values(columns: int, stepping: Stepping) -> Any:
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

    def choose(self, state: Any, values: Floats, legal: Any, rng: Stream) -> tuple[int, float]:
        row = self.familiarity.locate(0, state)
        for action in range(len(legal)):
            self.row[action] = values[action] + self.weight * (1 - self.familiarity.values[row, action])
        return self.inner.choose(state, self.row, legal, rng)  # type: ignore[no-any-return]

    def expected(self, state: Any, values: Floats, legal: Any) -> float:
        return self.inner.expected(state, values, legal)  # type: ignore[no-any-return]

    def observe(self, step: Transition) -> None:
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
            row, step.action, 1 - self.share * bonus - min(step.discount, _HIGHEST_DISCOUNT) * ahead
        )

    def novelty(self, step: Transition) -> float:
        row, first = self.seen.locate(0, step.state), 3 * step.action
        unfamiliar = self.seen.unfamiliarity(row, first + _FAMILIARITY)
        if not self.by_error:
            return unfamiliar  # type: ignore[no-any-return]
        # The next state is predicted through a fixed random function of it, as in random network distillation.
        code = 0.0 if step.terminated else math.sin(12.9898 * (checksum(step.next_state) + 1))
        miss = abs(code - self.seen.values[row, first + _CODE])
        miss += abs(step.reward - self.seen.values[row, first + _REWARD]) / (abs(step.reward) + 1e-12)
        self.seen.update(row, first + _REWARD, step.reward)
        self.seen.update(row, first + _CODE, code)
        return 1.0 if unfamiliar == 1 else min(1.0, miss)
