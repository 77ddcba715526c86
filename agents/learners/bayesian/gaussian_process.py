"""The Gaussian-process posterior over values that GPTD and GP-SARSA share."""

import dataclasses
from typing import NamedTuple

import numpy as np

from bellmesh.agents.contract import Estimate, Task, Transition, Uncertainty
from bellmesh.agents.functions.function import Function
from bellmesh.agents.functions.outputs import feature_matrix
from bellmesh.agents.learners import estimates
from bellmesh.agents.learners.bayesian import credible
from bellmesh.agents.learners.least_squares.equations import Equations, add_outer, add_scaled, is_table, set_weights
from bellmesh.agents.state import Scratch, Summed, part
from bellmesh.agents.state.roles import replaced
from bellmesh.core.arrays import Floats
from bellmesh.core.errors import InputError
from bellmesh.core.objective import MAX_REWARD
from bellmesh.core.options import in_range
from bellmesh.core.spaces import indexed

_JITTER = 1e-10


@dataclasses.dataclass(frozen=True)
class KernelOptions:
    """The options that set the prior. The weights are normal with mean 0, so the features make the kernel."""

    prior_sd: float | None = None
    """The standard deviation of each weight. By default ten times what a typical reward is worth for ever."""
    length: float = 0.0
    """For a table: states this far apart in their numbers have a correlation of exp(-1/2)."""
    noise: float | None = None
    """The standard deviation of a TD error. By default it is estimated."""


@part
class GaussianProcess(NamedTuple):
    """The posterior over the W weights of V(s) = w^T phi(s), if each reward is V(s) - gamma V(s') plus white noise.

    Where transitions are random, regressing on that would be biased. So the rewards are observed only through b = sum
    phi r, with phi as the instrument. With A and b from `Equations`, G = sum phi phi^T, a noise variance sigma^2 and a
    prior covariance K:

        Cov[w] = (K^-1 + A^T G^-1 A / sigma^2)^-1
        E[w]   = Cov[w] A^T G^-1 b / sigma^2

    For a table with deterministic transitions, that is the posterior of plain regression on every reward.
    """

    equations: Equations
    gram: Summed
    """G, of shape (W, W)."""
    ahead: Summed
    """sum gamma^2 phi' phi'^T, of shape (W, W). With the other sums it gives the squared TD errors of any weights."""
    paid_ahead: Summed
    """sum gamma r phi', of shape (W,)."""
    sums: Summed
    """The count of the steps, and the sum of their squared rewards."""
    correlation: Scratch
    """The prior correlation between a table's states, of shape (S, S), or empty if they are independent."""
    prior_sd: float
    """The option of that name, or 0 if it is left to the data."""
    noise_sd: float
    """sigma, or 0 if it is left to the data."""
    ending_rate: float
    """One over the effective horizon, which scales the default prior."""

    @classmethod
    def of(cls, function: Function, task: Task, kernel_options: KernelOptions) -> GaussianProcess:
        in_range("length", kernel_options.length, 0, MAX_REWARD)
        for name in ("prior_sd", "noise"):
            in_range(
                name, 1 if getattr(kernel_options, name) is None else getattr(kernel_options, name), 1e-12, MAX_REWARD
            )
        size, correlation = len(function.weights), np.zeros((0, 0))
        if kernel_options.length:
            if not (states := indexed(task.observations)) or not is_table(function):
                raise InputError("length is for a table. With features, they make the kernel.")
            points = states.values(np.arange(states.size)).reshape(states.size, -1)
            correlation = np.exp(-sum((x[:, None] - x) ** 2.0 for x in points.T) / (2 * kernel_options.length**2))
        sums = np.zeros((size, size)), np.zeros((size, size)), np.zeros(size), np.zeros(2)
        return cls(
            Equations.of(function),
            *sums,
            correlation,
            float(kernel_options.prior_sd or 0),
            float(kernel_options.noise or 0),
            max(0.01, 1 - task.objective.discount),
        )

    def add(self, function: Function, step: Transition, row: int, column: int, next_row: int, next_column: int) -> None:
        """Add a step, as in `Equations.add`."""
        if function.features.scaler.is_ready():
            self.equations.add(function, step, row, column, next_row, next_column)
            add_outer(self.gram, function, row, column, row, column, 1.0)
            if not step.terminated:
                add_outer(self.ahead, function, next_row, next_column, next_row, next_column, step.discount**2)
                add_scaled(self.paid_ahead, function, next_row, next_column, step.discount * step.reward)
            self.sums[0] += 1
            self.sums[1] += step.reward**2

    def fade(self, share: float) -> None:
        """Multiply all the sums by `share`, so that older steps count for less."""
        self.equations.fade(share)
        for array in (self.gram, self.ahead, self.paid_ahead, self.sums):
            array *= share

    def noise(self, function: Function) -> float:
        """sigma. Unless stated, it comes from the TD errors of the LSTD weights, plus one as large as a reward."""
        if self.noise_sd:
            return self.noise_sd
        fitted = replaced(function, {"weights": function.weights.copy()})
        self.equations.solve(fitted)
        w, (count, squares) = fitted.weights.reshape(function.features.size, -1).T.ravel(), self.sums
        residual = squares - 2 * w @ (self.equations.vector - self.paid_ahead)
        residual += 2 * w @ self.equations.matrix @ w - w @ self.gram @ w + w @ self.ahead @ w
        return float(
            np.sqrt(
                (max(0.0, residual) + self.rms_reward() ** 2)
                / max(1.0, count + 1 - min(count / 2, np.count_nonzero(w)))
            )
        )

    def rms_reward(self) -> float:
        """The root mean square of the rewards, or 1 while all have been 0."""
        return float(np.sqrt(self.sums[1] / self.sums[0])) if self.sums[1] else 1.0

    def posterior(self, function: Function) -> tuple[Floats, Floats]:
        """The weights' mean, and a matrix whose product with its transpose is their covariance."""
        from scipy import linalg

        used, size = np.flatnonzero(self.equations.activity), len(function.weights)
        seen = np.column_stack([self.equations.matrix[used], self.equations.vector[used]]) / self.noise(function)
        if is_table(function):
            seen /= np.sqrt(self.equations.activity[used])[:, None]
        elif len(used):
            gram = self.gram[np.ix_(used, used)]
            seen = linalg.solve_triangular(
                linalg.cholesky(gram + _JITTER * gram.trace() * np.eye(len(used)), lower=True), seen, lower=True
            )
        scale = self.prior_sd or 10 * self.rms_reward() / self.ending_rate
        root = None
        if len(self.correlation):
            one = linalg.cholesky(self.correlation + _JITTER * np.eye(len(self.correlation)), lower=True)
            root = linalg.block_diag(*[one] * (size // len(one)))
        design = scale * (seen[:, :-1] if root is None else seen[:, :-1] @ root)
        precision = design.T @ design
        precision[np.diag_indices(size)] = 1 + precision.diagonal() * (1 + 1e-14)
        factor = linalg.lapack.dtrtri(linalg.cholesky(precision))[0]
        mean = factor @ (factor.T @ (design.T @ seen[:, -1]))
        return (scale * mean, scale * factor) if root is None else (scale * root @ mean, scale * root @ factor)

    def solve(self, function: Function) -> None:
        """Set the function's weights to the posterior mean."""
        set_weights(function, self.posterior(function)[0])

    def estimate(self, found: Estimate, function: Function) -> Estimate:
        """As `Equations.estimate`, except that with correlated states the unvisited ones keep their values."""
        kept = self.equations.estimate(found, function)
        return dataclasses.replace(kept, values=found.values) if len(self.correlation) and found.q is None else kept

    def uncertainty(self, function: Function, task: Task) -> Uncertainty | None:
        """The credible intervals of the states' values, or None if the states cannot be listed."""
        if not (states := estimates.listed_states(task)):
            return None
        (mean, factor), size = self.posterior(function), function.features.size
        basis = feature_matrix(function, np.arange(states.size))
        by_column = [(basis @ mean[i : i + size], basis @ factor[i : i + size]) for i in range(0, len(mean), size)]
        values = np.stack([value for value, _ in by_column], 1)
        deviation = np.stack([np.linalg.norm(spread, axis=1) for _, spread in by_column], 1)
        is_known = np.ones(values.shape, bool)
        if is_table(function) and not (len(self.correlation) and task.policy is not None):
            is_known = self.equations.activity.reshape(-1, size).T > 0
        noise = np.random.default_rng(task.seed).standard_normal((len(mean), credible.draws_for(values.size)))
        samples = values + np.stack([(spread @ noise).T for _, spread in by_column], 2)
        found = credible.from_samples(values, deviation, samples, is_known)
        return found if task.policy is None else dataclasses.replace(found, probability_best=None)
