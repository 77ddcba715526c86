"""Exploring by seeking what is new."""

import math
from typing import Any, NamedTuple

import numpy as np

from ...core.arrays import Floats
from ...core.intrinsics import checksum
from ...core.streams import Stream
from ..approximate.features import Featuring
from ..approximate.functions import function_of
from ..approximate.pace import Pace
from ..learner import Task, Transition
from ..state import Scratch, explores, part
from .exploration import best_value
from .table import Stepping, Table

_REWARD, _CODE, _FAMILIARITY = range(3)


@explores
@part
class Curious(NamedTuple):
    """Adds to another rule's values the novelty that lies ahead, which is learned apart so that they stay true.

    A step's novelty is 1 / sqrt(visits) or, with `by_error`, the error of predicting its reward and next state.
    That error fades where the world is predictable, and only there. With features, visits are a pseudo-count: an
    output that starts at 0 and is moved toward 1 at each visit has a shortfall that stands for 1 / sqrt(visits).
    """

    inner: Any
    dullness: Any
    """One less the novelty ahead, so that it starts at 0."""
    seen: Any
    """Three columns for each action."""
    row: Scratch
    weight: float
    discount: float
    by_error: bool

    @classmethod
    def of(cls, task: Task, featuring: Featuring, inner: Any, weight: float, by_error: bool) -> "Curious":
        def values(columns: int, stepping: Stepping) -> Any:
            if featuring.kind(task.observations) == "table":
                return Table.of(task, stepping, (task.shape[0], columns))
            return function_of(featuring.build(task.observations, 1), columns, Pace.fixed(task, 0.1), task.seed)

        parts = values(task.choices, Stepping(memory=10)), values(3 * task.choices, Stepping(step_halving=1))
        return cls(inner, *parts, np.zeros(task.choices), float(weight), min(task.objective.discount, 0.99), by_error)

    def choose(self, state: Any, values: Floats, legal: Any, rng: Stream) -> tuple[int, float]:
        row = self.dullness.locate(0, state)
        for action in range(len(legal)):
            self.row[action] = values[action] + self.weight * (1 - self.dullness.values[row, action])
        return self.inner.choose(state, self.row, legal, rng)  # type: ignore[no-any-return]

    def expected(self, state: Any, values: Floats, legal: Any) -> float:
        return self.inner.expected(state, values, legal)  # type: ignore[no-any-return]

    def observe(self, step: Transition) -> None:
        self.inner.observe(step)
        self.dullness.note(step)
        self.seen.note(step)
        bonus, row = self.novelty(step), self.dullness.locate(0, step.state)
        ahead = 0.0
        if not step.terminated:
            after = self.dullness.locate(0, step.next_state)
            for action in range(len(self.row)):
                self.row[action] = 1 - self.dullness.values[after, action]
            ahead = min(1.0, max(0.0, best_value(self.row, step.next_legal)))
        self.dullness.update(row, step.action, 1 - (1 - self.discount) * bonus - self.discount * ahead)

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
