"""Whether Markov chains have mixed (Vehtari and others, 2021). Draws are by chain, step and quantity."""

import numpy as np

from bellmesh.core.arrays import Floats


def r_hat(draws: Floats) -> Floats:
    """Near 1 if the halves of the chains agree."""
    within, pooled = _variances(_halves(draws))
    return np.sqrt(pooled / np.maximum(within, 1e-300))


def effective_size(draws: Floats) -> Floats:
    """How many independent draws would give as good a mean, by Geyer's initial monotone sequence."""
    halves = _halves(draws)
    (chains, steps, _), (within, pooled) = halves.shape, _variances(halves)
    spectrum = np.fft.rfft(halves - halves.mean(axis=1, keepdims=True), 2 * steps, axis=1)
    covariance = np.fft.irfft(np.abs(spectrum) ** 2, axis=1)[:, : steps - steps % 2].mean(axis=0) / steps
    correlation = 1 - (within - covariance) / np.maximum(pooled, 1e-300)
    pairs = np.maximum(0, np.minimum.accumulate(correlation[::2] + correlation[1::2]))
    return chains * steps / np.maximum(2 * pairs.sum(axis=0) - 1, 1 / np.log10(chains * steps))  # type: ignore[no-any-return]


def _halves(draws: Floats) -> Floats:
    half = draws.shape[1] // 2
    return np.concatenate([draws[:, :half], draws[:, half : 2 * half]])


def _variances(chains: Floats) -> tuple[Floats, Floats]:
    within = chains.var(axis=1, ddof=1).mean(axis=0)
    return within, within * (1 - 1 / chains.shape[1]) + chains.mean(axis=1).var(axis=0, ddof=1)
