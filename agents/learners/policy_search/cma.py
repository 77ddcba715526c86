"""The update of CMA-ES (Hansen, "The CMA Evolution Strategy: A Tutorial"), with negative weights for the worse half.

Candidates are drawn from N(m, sigma^2 C) in n dimensions. With y_i = (x_i - m) / sigma for the i-th best of them, and
<y> the sum of w_i y_i over the better half:

    m       <- m + sigma <y>
    p_sigma <- (1 - c_sigma) p_sigma + sqrt(c_sigma (2 - c_sigma) mu_eff) C^(-1/2) <y>
    p_c     <- (1 - c_c) p_c + h sqrt(c_c (2 - c_c) mu_eff) <y>
    sigma   <- sigma exp(c_sigma / d_sigma (|p_sigma| / E|N(0, I)| - 1))
    C       <- (1 + c_1 (1 - h) c_c (2 - c_c) - c_1 - c_mu sum w_i) C + c_1 p_c p_c' + c_mu sum v_i y_i y_i'

Here v_i is w_i, times n / |C^(-1/2) y_i|^2 if it is negative, which keeps C positive definite. h is 0 while p_sigma is
unusually long, and otherwise 1.

The arithmetic is in the order of the `cmaes` package, against which it is tested. That order matters to stored runs:
C has repeated eigenvalues early on, so a change in its last bit can turn the eigenvectors, and with them every sample.
"""

import math
from typing import NamedTuple

import numpy as np

from bellmesh.core.arrays import Floats

_EPSILON = 1e-8


class Distribution(NamedTuple):
    """The search distribution N(mean, sigma^2 covariance), and the evolution paths that steer it."""

    mean: Floats
    """m, of shape (n,)."""
    sigma: float
    covariance: Floats
    """C, of shape (n, n)."""
    paths: Floats
    """p_sigma and p_c, of shape (2, n)."""


class _Parameters(NamedTuple):
    """The tutorial's default weights and learning rates, under its names."""

    weights: Floats
    mu_eff: float
    c_sigma: float
    d_sigma: float
    c_c: float
    c_1: float
    c_mu: float

    @classmethod
    def of(cls, n: int, population: int) -> _Parameters:
        raw = np.array([math.log((population + 1) / 2) - math.log(rank) for rank in range(1, population + 1)])
        better, worse = np.split(raw, [population // 2])
        mu_eff, mu_eff_worse = (half.sum() ** 2 / (half**2).sum() for half in (better, worse))
        c_sigma = (mu_eff + 2) / (n + mu_eff + 5)
        d_sigma = 1 + 2 * max(0, math.sqrt((mu_eff - 1) / (n + 1)) - 1) + c_sigma
        c_c = (4 + mu_eff / n) / (n + 4 + 2 * mu_eff / n)
        c_1 = 2 / ((n + 1.3) ** 2 + mu_eff)
        c_mu = min(1 - c_1 - _EPSILON, 2 * (mu_eff - 2 + 1 / mu_eff) / ((n + 2) ** 2 + mu_eff))
        negative_total = min(1 + c_1 / c_mu, 1 + 2 * mu_eff_worse / (mu_eff + 2), (1 - c_1 - c_mu) / (n * c_mu))
        weights = np.append(1 / better.sum() * better, negative_total / -worse.sum() * worse)
        return cls(weights, mu_eff, c_sigma, d_sigma, c_c, c_1, c_mu)


def updated(old: Distribution, samples: Floats, scores: Floats, generation: int) -> Distribution:
    """The distribution after a generation, which counts from 0.

    `samples` has a row for each candidate. Higher scores are better, and the earlier candidate wins a tie.
    """
    population, n = samples.shape
    weights, mu_eff, c_sigma, d_sigma, c_c, c_1, c_mu = _Parameters.of(n, population)
    covariance, inverse_root = _with_inverse_root(old.covariance)
    steps = (samples[np.argsort(-scores, kind="stable")] - old.mean) / old.sigma
    mean_step = (weights[:, None] * steps)[: population // 2].sum(axis=0)

    p_sigma = (1 - c_sigma) * old.paths[0] + math.sqrt(c_sigma * (2 - c_sigma) * mu_eff) * (inverse_root @ mean_step)
    length, expected_length = np.linalg.norm(p_sigma), math.sqrt(n) * (1 - 1 / (4 * n) + 1 / (21 * n**2))
    sigma = old.sigma * np.exp(c_sigma / d_sigma * (length / expected_length - 1))

    # The path starts at 0, so its length is scaled up in the first generations.
    start_up = math.sqrt(1 - (1 - c_sigma) ** (2 * (generation + 2)))
    h = float(length / start_up < (1.4 + 2 / (n + 1)) * expected_length)
    p_c = (1 - c_c) * old.paths[1] + h * math.sqrt(c_c * (2 - c_c) * mu_eff) * mean_step

    mahalanobis = np.linalg.norm(inverse_root @ steps.T, axis=0)
    rescaled = np.where(weights < 0, weights * (n / (mahalanobis**2 + _EPSILON)), weights)
    rank_mu = sum(weight * np.outer(step, step) for weight, step in zip(rescaled, steps, strict=True))
    retained = 1 + c_1 * ((1 - h) * c_c * (2 - c_c)) - c_1 - c_mu * weights.sum()
    covariance = retained * covariance + c_1 * np.outer(p_c, p_c) + c_mu * rank_mu
    return Distribution(old.mean + old.sigma * mean_step, float(sigma), covariance, np.array([p_sigma, p_c]))


def _with_inverse_root(covariance: Floats) -> tuple[Floats, Floats]:
    """C, made symmetric and positive definite where rounding has spoiled that, and C^(-1/2)."""
    variances, axes = np.linalg.eigh((covariance + covariance.T) / 2)
    deviations = np.sqrt(np.where(variances > 0, variances, _EPSILON))
    return (axes * deviations**2) @ axes.T, (axes * (1 / deviations)) @ axes.T
