"""Gradient-free search: from the scores of a population of antithetic samples to the next population."""

from typing import NamedTuple

import numpy as np
from cmaes import CMA
from scipy.stats import rankdata

from bellmesh.agents.state import Derived, part
from bellmesh.core.arrays import Floats
from bellmesh.core.streams import Use, spawn

_MOST_FOR_CMA = 300
_GENERATION, _SIGMA = range(2)


@part
class Strategy(NamedTuple):
    """CMA-ES (Hansen and Ostermeier, 2001), or a plain strategy on ranks (Salimans and others, 2017)."""

    mean: Derived
    covariance: Derived
    paths: Derived
    numbers: Derived
    samples: Derived
    """In mirrored pairs."""
    seed: int

    @classmethod
    def of(cls, mean: Floats, sigma: float, population: int, method: str | None, seed: int) -> "Strategy":
        size = max(2, len(mean))  # The library needs two dimensions.
        adapts = method == "cma" or (method is None and size <= _MOST_FOR_CMA)
        arrays = np.resize(mean, size), np.eye(size * adapts), np.zeros((2, size)), np.array([0.0, sigma])
        strategy = cls(*arrays, np.zeros((population + population % 2, size)), seed % 2**63)
        strategy.sample()
        return strategy

    def generation(self) -> int:
        return int(self.numbers[_GENERATION])

    def sample(self) -> None:
        rng = np.random.default_rng(spawn(self.seed, Use.INFERENCE, 1, self.generation()))
        noise = rng.standard_normal(self.samples[::2].shape)
        if len(self.covariance):
            lengths, axes = np.linalg.eigh(self.covariance)
            noise = noise * np.sqrt(np.maximum(0, lengths)) @ axes.T
        self.samples[::2], self.samples[1::2] = (self.mean + sign * self.numbers[_SIGMA] * noise for sign in (1, -1))

    def tell(self, scores: Floats) -> None:
        """Higher is better. If all score the same, it looks further afield."""
        if np.ptp(scores) == 0:
            self.numbers[_SIGMA] = min(1e3, 1.2 * self.numbers[_SIGMA])
        elif len(self.covariance):
            self._adapt(scores)
        else:
            ranks = (rankdata(scores) - 0.5) / len(scores) - 0.5
            self.mean[:] += 2 * ranks @ (self.samples - self.mean) / len(scores) * 2
        self.numbers[_GENERATION] += 1
        self.sample()

    def _adapt(self, scores: Floats) -> None:
        search = CMA(self.mean, float(self.numbers[_SIGMA]), population_size=len(scores), cov=self.covariance.copy())
        (search._p_sigma, search._pc), search._g = self.paths.copy(), self.generation()
        search.tell(list(zip(self.samples.copy(), -scores, strict=True)))
        self.mean[:], self.covariance[:], self.paths[:] = search._mean, search._C, (search._p_sigma, search._pc)
        self.numbers[_SIGMA] = min(1e3, max(1e-12, search._sigma))
