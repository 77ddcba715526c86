"""Gradient-free search: from the scores of one population of candidates to the next population."""

from typing import NamedTuple

import numpy as np

from bellmesh.agents.learners.policy_search import cma
from bellmesh.agents.state import Derived, part
from bellmesh.core.arrays import Floats
from bellmesh.core.streams import Use, spawn

_MOST_FOR_CMA = 300
_GENERATION, _SIGMA = range(2)


@part
class Strategy(NamedTuple):
    """CMA-ES (Hansen and Ostermeier, 2001), or an isotropic strategy on ranks (Salimans and others, 2017).

    Both draw P candidates x_i from N(m, sigma^2 C) in n dimensions. The update of CMA-ES is in `cma`. The isotropic
    strategy keeps C = I and sigma fixed, and with u_i a candidate's rank, centred and scaled to lie within +-1/2:

        m <- m + 4 / P sum_i u_i (x_i - m)

    Unlike the CMA-ES of the paper, candidates come in mirrored pairs and sigma stays between 1e-12 and 1000. Unlike
    Salimans and others, the step is a fixed multiple of sigma, with no Adam and no weight decay.
    """

    mean: Derived
    """m, of shape (n,)."""
    covariance: Derived
    """C, of shape (n, n), or empty for the isotropic strategy."""
    paths: Derived
    """The two evolution paths of CMA-ES, of shape (2, n)."""
    numbers: Derived
    """The generation and sigma."""
    samples: Derived
    """The candidates, of shape (P, n). Rows 2i and 2i + 1 mirror each other about the mean."""
    seed: int

    @classmethod
    def of(cls, mean: Floats, sigma: float, population: int, method: str | None, seed: int) -> Strategy:
        """The first generation. With no `method` it is CMA-ES for up to 300 dimensions. P is rounded up to be even."""
        size = max(2, len(mean))  # Stored runs with one parameter have a second, unused one.
        adapts = method == "cma" or (method is None and size <= _MOST_FOR_CMA)
        arrays = np.resize(mean, size), np.eye(size * adapts), np.zeros((2, size)), np.array([0.0, sigma])
        strategy = cls(*arrays, np.zeros((population + population % 2, size)), seed % 2**63)
        strategy.sample()
        return strategy

    def generation(self) -> int:
        return int(self.numbers[_GENERATION])

    def sample(self) -> None:
        """Draw the candidates, from a stream that depends only on the seed and the generation."""
        rng = np.random.default_rng(spawn(self.seed, Use.INFERENCE, 1, self.generation()))
        noise = rng.standard_normal(self.samples[::2].shape)
        if len(self.covariance):
            lengths, axes = np.linalg.eigh(self.covariance)
            noise = noise * np.sqrt(np.maximum(0, lengths)) @ axes.T
        self.samples[::2], self.samples[1::2] = (self.mean + sign * self.numbers[_SIGMA] * noise for sign in (1, -1))

    def tell(self, scores: Floats) -> None:
        """Go on to the next generation. Higher scores are better; if all are equal, only sigma changes, up by 20%."""
        if np.ptp(scores) == 0:
            self.numbers[_SIGMA] = min(1e3, 1.2 * self.numbers[_SIGMA])
        elif len(self.covariance):
            self._adapt(scores)
        else:
            from scipy.stats import rankdata

            ranks = (rankdata(scores) - 0.5) / len(scores) - 0.5
            self.mean[:] += 2 * ranks @ (self.samples - self.mean) / len(scores) * 2
        self.numbers[_GENERATION] += 1
        self.sample()

    def _adapt(self, scores: Floats) -> None:
        old = cma.Distribution(self.mean, float(self.numbers[_SIGMA]), self.covariance, self.paths)
        self.mean[:], sigma, self.covariance[:], self.paths[:] = cma.updated(
            old, self.samples, scores, self.generation()
        )
        self.numbers[_SIGMA] = min(1e3, max(1e-12, sigma))
