"""Credible intervals, and each action's probability of being best."""

import contextlib
import itertools
from collections.abc import Iterator

import numpy as np
from scipy.special import ndtri

from ...core.arrays import Flags, Floats
from ...core.errors import InputError
from ...envs.model import MDP
from ..learner import Task, Uncertainty
from ..planning.planner import plan

Z_95 = float(ndtri(0.975))
_MOST_DRAWS, _FEWEST_DRAWS = 399, 39
_WORK = 4_000_000
_SECONDS_A_DRAW = 2.0


def draws_for(size: int) -> int:
    """Fewer for a large model. With 39, the lowest and the highest enclose 95%."""
    return int(np.clip(_WORK // size, _FEWEST_DRAWS, _MOST_DRAWS))


def from_models(models: Iterator[MDP | None], task: Task, entries: int) -> Uncertainty | None:
    """From the optimal values of draws. None if most have no solution."""
    values, wins, count = [], np.zeros(task.shape), draws_for(entries)
    for model in itertools.islice(models, count):
        with contextlib.suppress(InputError):
            if model is not None:
                found, q = plan(model, task.objective, time_limit=_SECONDS_A_DRAW), np.full(task.shape, -np.inf)
                q[model.pair_state, model.action] = found.q_values()
                values.append(np.where(np.diff(model.first_pair) > 0, found.values, np.nan))
                wins += _best(q)
    if 2 * len(values) < count:
        return None
    low, high = np.quantile(values, [0.025, 0.975], axis=0, method="weibull")
    return Uncertainty(low, high, _shares(wins))


def from_gaussians(mean: Floats, deviation: Floats, is_known: Flags, seed: int) -> Uncertainty:
    """From independent normal beliefs about action values. The interval is that of the best action's value."""
    rng, wins, known = np.random.default_rng(seed), np.zeros(mean.shape), np.where(is_known, mean, -np.inf)
    for _ in range(draws_for(mean.size)):
        wins += _best(known + deviation * rng.standard_normal(mean.shape))
    return around(known, deviation, wins)


def from_samples(mean: Floats, deviation: Floats, samples: Floats, is_known: Flags) -> Uncertainty:
    """The same where the beliefs are not independent."""
    wins = np.sum([_best(np.where(is_known, one, -np.inf)) for one in samples], axis=0)
    return around(np.where(is_known, mean, -np.inf), deviation, wins)


def around(known: Floats, deviation: Floats, wins: Floats) -> Uncertainty:
    state, best = np.arange(len(known)), known.argmax(axis=1)
    value, margin = np.where(known[state, best] > -np.inf, known[state, best], np.nan), Z_95 * deviation[state, best]
    return Uncertainty(value - margin, value + margin, _shares(wins))


def _best(q: Floats) -> Floats:
    """Each state's one vote, shared among actions that tie."""
    q = np.nan_to_num(q, nan=-np.inf, neginf=-np.inf)
    tied = (q == q.max(axis=1, keepdims=True)) & (q > -np.inf)
    return tied / np.maximum(1, tied.sum(axis=1, keepdims=True))  # type: ignore[no-any-return]


def _shares(wins: Floats) -> Floats:
    total = wins.sum(axis=1, keepdims=True)
    return np.divide(wins, total, out=np.full(wins.shape, np.nan), where=total > 0)  # type: ignore[no-any-return]
