import numpy as np
import pytest
from scipy import stats

from bellmesh.core.jit.kernels import kernel
from bellmesh.core.streams import Stream, Use, spawn
from tests.support.helpers import stream


def test_bits_are_the_published_splitmix64_sequence():
    rng = Stream(np.array([1234567], np.uint64), 0)
    assert [int(rng.bits()) for _ in range(3)] == [6457827717110365317, 3203168211198807973, 9817491932198370423]


def test_draws_have_their_distributions():
    rng = stream()
    assert stats.kstest([rng.uniform() for _ in range(3000)], "uniform").pvalue > 0.01
    assert stats.kstest([rng.normal() for _ in range(3000)], "norm").pvalue > 0.01
    assert stats.chisquare(np.bincount([rng.below(7) for _ in range(3000)])).pvalue > 0.01


def test_no_two_seeds_uses_or_workers_share_a_stream():
    counters = [spawn(seed, use, 4, worker) for seed in (0, 1) for use in Use for worker in (0, 1)]
    assert len(np.unique(counters)) == 4 * len(counters)


@kernel
def _draw(counters, shape, into):
    for i in range(len(into)):
        into[i] = Stream(counters, 0).gamma(shape) if shape else Stream(counters, 0).normal()


@pytest.mark.parametrize("shape", [0.0, 0.05, 0.7, 1.0, 30.0])
def test_normal_and_gamma_numbers_have_their_distributions(shape):
    draws, truth = np.empty(1_000_000), stats.gamma(shape) if shape else stats.norm()
    _draw(spawn(1, Use.LEARNER, 1), shape, draws)
    assert stats.kstest(draws[:100_000], truth.cdf).pvalue > 0.001
    assert np.count_nonzero(draws > truth.isf(1e-4)) == pytest.approx(100, abs=35)
