"""The contract of a function of features, and the methods that `Linear` and `Network` share."""

from typing import Protocol

from bellmesh.agents.contract import FREQUENT_MERGES, Task, Traits, Transition, ValueFunction
from bellmesh.agents.functions.bases import OneHot
from bellmesh.agents.functions.features import Features
from bellmesh.agents.functions.step_size import FunctionStepSize
from bellmesh.core.arrays import Floats
from bellmesh.core.spaces import Encoded


class Function(ValueFunction, Protocol):
    """A `ValueFunction` that computes its outputs from an observation's features and a vector of weights.

    `values` has shape (3 * lanes, columns). Its row r holds the outputs for the observation in row r of `features`.

    A kind of function has the fields below, defines `evaluate` and `move_output`, and takes the other methods from here
    through `@part(defaults=Function)`. A type checker cannot see that, so annotate with this class and not the kind's.
    """

    @property
    def features(self) -> Features:
        """The features of each lane's latest observations."""

    @property
    def step_size(self) -> FunctionStepSize:
        """How far an update moves an output."""

    @property
    def weights(self) -> Floats:
        """All the weights, as one vector. The workers' are averaged."""

    def evaluate(self, row: int, weights: Floats) -> None:
        """Fill in a row of `values` from that row of `features`, with `weights`, which need not be its own."""

    def move_output(self, row: int, column: int, change: float) -> None:
        """Take a gradient step that moves one output of an evaluated row by `change`, at least to first order."""

    def locate(self, lane: int, observation: Encoded) -> int:
        """Evaluate an observation and return its row, which is valid until two others are located in this lane."""
        row = self.features.row(lane, observation)
        self.evaluate(row, self.weights)
        return row

    def recall(self, lane: int, observation: Encoded) -> int:
        """Evaluate an older observation in the lane's spare row, and return that. Located rows stay valid."""
        row = self.features.spare_row(lane, observation)
        self.evaluate(row, self.weights)
        return row

    def traits(self, task: Task) -> Traits:
        """It counts as a table only with a feature for each state, and several workers must merge it often."""
        tabular = isinstance(self.features.basis, OneHot)
        return Traits(tabular, longest_round=FREQUENT_MERGES if task.workers > 1 else 2**20)

    def note(self, step: Transition) -> None:
        """Add a step to the statistics by which observations and values are scaled."""
        self.features.scaler.note(step.state)
        self.step_size.note(step.reward)

    def unfamiliarity(self, row: int, column: int) -> float:
        """Use an output as a pseudo-count: return its shortfall u from 1, and then reduce that.

        A visit lowers u by alpha u^3, so from an output of 0 it is about 1 / sqrt(1 + 2 alpha n) after n visits.
        """
        shortfall = min(1.0, max(0.0, 1 - self.values[row, column]))
        self.update(row, column, self.values[row, column] + shortfall**3)
        return float(shortfall)

    def update(self, row: int, column: int, target: float) -> None:
        """Move an output by alpha * (target - output). It does nothing until the scales are known.

        Only the weights change: `values` keeps the old output until the observation is located again.
        """
        if self.features.scaler.is_ready() and self.step_size.unit[0] > 0:
            self.move_output(row, column, self.step_size.step(target) * (target - self.values[row, column]))
