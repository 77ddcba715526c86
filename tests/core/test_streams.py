import numpy as np
from helpers import stream
from scipy import stats

from bellmesh.core.streams import Stream, Use, spawn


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
