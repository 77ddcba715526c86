"""Whether Markov chains have mixed: split R-hat and the effective sample size (Vehtari and others, 2021).

`draws` has shape (chains, steps, quantities), and each result has shape (quantities,). Every chain is split in two,
which gives m halves of n steps. Unlike the paper's, these statistics use the draws themselves and not their ranks.
"""

import numpy as np

from bellmesh.core.arrays import Floats


def r_hat(draws: Floats) -> Floats:
    """sqrt(V / W), with the variances of `_variances`. It is near 1 if the halves of the chains agree."""
    within, pooled = _variances(_halves(draws))
    return np.sqrt(pooled / np.maximum(within, 1e-300))


def effective_size(draws: Floats) -> Floats:
    """How many independent draws would give as good a mean: m n / (2 sum_k P_k - 1), but at most m n log10(m n).

    P_k is the sum of the autocorrelations at lags 2k and 2k + 1, forced to be non-increasing and not negative. That is
    Geyer's initial monotone sequence.
    """
    halves = _halves(draws)
    (chains, steps, _), (within, pooled) = halves.shape, _variances(halves)
    spectrum = np.fft.rfft(halves - halves.mean(axis=1, keepdims=True), 2 * steps, axis=1)
    covariance = np.fft.irfft(np.abs(spectrum) ** 2, axis=1)[:, : steps - steps % 2].mean(axis=0) / steps
    correlation = 1 - (within - covariance) / np.maximum(pooled, 1e-300)
    pairs = np.maximum(0, np.minimum.accumulate(correlation[::2] + correlation[1::2]))
    autocorrelation_time = np.maximum(2 * pairs.sum(axis=0) - 1, 1 / np.log10(chains * steps))
    return np.asarray(chains * steps / autocorrelation_time)


def _halves(draws: Floats) -> Floats:
    half = draws.shape[1] // 2
    return np.concatenate([draws[:, :half], draws[:, half : 2 * half]])


def _variances(chains: Floats) -> tuple[Floats, Floats]:
    """W, the mean variance within a chain, and V = (1 - 1 / n) W + the variance of the chains' means."""
    within = chains.var(axis=1, ddof=1).mean(axis=0)
    return within, within * (1 - 1 / chains.shape[1]) + chains.mean(axis=1).var(axis=0, ddof=1)
