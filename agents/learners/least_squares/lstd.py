"""LSTD (Bradtke and Barto, 1996) and LSPI (Lagoudakis and Parr, 2003)."""

from typing import Any, NamedTuple

import numpy as np

from bellmesh.agents.contract import Estimate, Needs, Task, Transition, learner
from bellmesh.agents.functions.bases import OneHot
from bellmesh.agents.functions.features import FeatureOptions
from bellmesh.agents.functions.linear import Linear, function_of
from bellmesh.agents.functions.step_size import FunctionStepSize
from bellmesh.agents.learners import estimates
from bellmesh.agents.parts.exploring import Exploring
from bellmesh.agents.parts.selection import best_action
from bellmesh.agents.state import Summed, part
from bellmesh.core.arrays import Floats, unsigned
from bellmesh.core.errors import InputError
from bellmesh.core.jit.kernels import kernel
from bellmesh.core.options import in_range
from bellmesh.core.streams import Stream

MOST_WEIGHTS = 4096
_RIDGE = 1e-9


@part
class Equations(NamedTuple):
    """Sums over steps, with f the features of a step and g those of the next, discounted: f (f - g)' w = f r.

    They are plain sums, so workers' equations merge exactly.
    """

    matrix: Summed
    vector: Summed
    activity: Summed
    """The sum of each feature's square."""

    @classmethod
    def of(cls, function: Linear) -> "Equations":
        size = len(function.weights)
        return cls(np.zeros((size, size)), np.zeros(size), np.zeros(size))

    def add(self, function: Linear, step: Transition, row: int, column: int, next_row: int, next_column: int) -> None:
        if function.features.scaler.is_ready():
            add_outer(self.matrix, function, row, column, row, column, 1.0)
            if not step.terminated:
                add_outer(self.matrix, function, row, column, next_row, next_column, -step.discount)
            add_scaled(self.vector, function, row, column, step.reward)
            index, value = function.features.active[row], function.features.value[row]
            for i in range(len(index)):
                self.activity[column * function.features.size + index[i]] += value[i] ** 2

    def solve(self, function: Linear, ridge: float = _RIDGE) -> None:
        """Set the weights. Those of features that were never active are 0."""
        from scipy import linalg, sparse

        used = np.flatnonzero(self.activity)
        weights, matrix = np.zeros(len(self.vector)), self.matrix[np.ix_(used, used)]
        matrix[np.diag_indices(len(used))] += ridge * (self.activity[used] + 1e-3 * self.activity.mean())
        if np.count_nonzero(matrix) < 0.02 * matrix.size:
            weights[used] = sparse.linalg.spsolve(sparse.csc_array(matrix), self.vector[used])
        elif len(used):
            weights[used] = linalg.lu_solve(linalg.lu_factor(matrix), self.vector[used])
        set_weights(function, weights)

    def fade(self, share: float) -> None:
        for array in (self.matrix, self.vector, self.activity):
            array *= share

    def estimate(self, found: Estimate, function: Linear) -> Estimate:
        """For a table, leave out what was never seen."""
        if not is_table(function):
            return found
        visits = self.activity.reshape(-1, function.features.size).T
        return Estimate.passive(found.values, visits) if found.q is None else Estimate.greedy(found.q, visits)  # type: ignore[arg-type]


def linear_for(task: Task, feature_options: FeatureOptions, columns: int, budget: int) -> Linear:
    usual = "fourier" if 2**task.observations.dimensions <= budget else "linear"
    features = feature_options.build(task.observations, task.lanes, usual, budget)
    if feature_options.features == "network" or features.size * columns > MOST_WEIGHTS:
        raise InputError(
            f"Least squares needs linear features, with at most {MOST_WEIGHTS:,} weights; these have "
            f"{features.size * columns:,}. Lower the resolution, or use features=linear, or a learner such as sarsa."
        )
    return function_of(features, columns, FunctionStepSize.fixed(task), task.seed)  # type: ignore[no-any-return]


def is_table(function: Linear) -> bool:
    return isinstance(function.features.basis, OneHot)


def set_weights(function: Linear, by_column: Floats) -> None:
    function.weights[:] = by_column.reshape(-1, function.features.size).T.ravel()


@kernel(fastmath=True)
def add_outer(
    matrix: Floats, function: Linear, row: int, column: int, other: int, other_column: int, scale: float
) -> None:
    """The matrix is laid out by column, then feature."""
    features = function.features
    for i in range(features.active.shape[1]):
        line = matrix[unsigned(column * features.size + features.active[row, i])]
        add_scaled(line, function, other, other_column, scale * features.value[row, i])


@kernel(fastmath=True)
def add_scaled(vector: Floats, function: Linear, row: int, column: int, scale: float) -> None:
    index, value, size = function.features.active[row], function.features.value[row], function.features.size
    block = vector[column * size : (column + 1) * size]
    if len(index) == size:
        for j in range(size):
            block[j] += scale * value[j]
    else:
        for j in range(len(index)):
            block[index[j]] += scale * value[j]


class Evaluating:
    """What passive learners share that have a `policy`, a function `v` and `equations`."""

    def act(self: Any, lane: int, state: Any, legal: Any, rng: Stream) -> Any:
        return self.policy.choose(state, 0, legal, rng)

    def learn(self: Any, lane: int, step: Transition, rng: Stream) -> None:
        self.v.note(step)
        row = self.v.features.row(lane, step.state)
        self.equations.add(self.v, step, row, 0, self.v.features.row(lane, step.next_state), 0)

    def estimate(self: Any, task: Task) -> Estimate:
        v = self.v._replace(weights=self.v.weights.copy())
        self.equations.solve(v)
        return self.equations.estimate(estimates.estimate_from_v(v, task), v)  # type: ignore[no-any-return]


PASSIVE = Needs(passive=True, continuous_observations=True, actions="any", longest_round=2**20)
CONTROL = Needs(continuous_observations=True, longest_round=2**16, usual_steps=300_000)


@learner(needs=PASSIVE, defaults=Evaluating)
class LSTD(NamedTuple):
    """Solves for the weights at which TD's updates would add up to nothing. It has no step size."""

    policy: Any
    v: Linear
    equations: Equations

    @classmethod
    def build(cls, task: Task, feature_options: FeatureOptions) -> "LSTD":
        v = linear_for(task, feature_options, 1, 100)
        return cls(task.followed(), v, Equations.of(v))


@learner(needs=CONTROL)
class LSPI(NamedTuple):
    """After each round, solves for the action values of its greedy policy, which makes the next policy.

    It keeps sums and no steps, so those made under earlier policies fade: a share `keep` outlasts each round.
    """

    q: Any
    equations: Equations
    explore: Any
    keep: float

    @classmethod
    def build(cls, task: Task, exploring: Exploring, feature_options: FeatureOptions, keep: float = 0.8) -> "LSPI":
        in_range("keep", keep, 0, 1)
        q = linear_for(task, feature_options, task.choices, 100)
        return cls(q, Equations.of(q), exploring.rule(task, feature_options=feature_options), float(keep))

    def act(self, lane: int, state: Any, legal: Any, rng: Stream) -> Any:
        return self.explore.choose(state, self.q.values[self.q.locate(lane, state)], legal, rng)

    def learn(self, lane: int, step: Transition, rng: Stream) -> None:
        self.q.note(step)
        row, after = self.q.features.row(lane, step.state), self.q.locate(lane, step.next_state)
        self.equations.add(self.q, step, row, step.action, after, best_action(self.q.values[after], step.next_legal))
        self.explore.observe(step)

    def settle(self) -> None:
        self.equations.solve(self.q, 1e-5)
        self.equations.fade(self.keep)

    def estimate(self, task: Task) -> Estimate:
        return self.equations.estimate(estimates.estimate_from_q(self.q, task), self.q)
