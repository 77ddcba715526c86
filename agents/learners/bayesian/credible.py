"""Credible intervals, and each action's probability of being best."""

import contextlib
import itertools
import math
from collections.abc import Iterator

import numpy as np
from scipy.special import ndtri

from bellmesh.agents.contract import Task, Uncertainty
from bellmesh.agents.parts.estimated_model import optimum, q_table
from bellmesh.core.arrays import Flags, Floats
from bellmesh.core.errors import UnboundedError
from bellmesh.core.timing import stopwatch
from bellmesh.envs.tables.model import Model

Z_95 = float(ndtri(0.975))
_MOST_DRAWS, _FEWEST_DRAWS = 399, 39
_WORK = 4_000_000
_SECONDS_A_DRAW = 2.0
# Stands for infinity, between which and a number no quantile can be interpolated.
_HUGE = 1e300


def draws_for(size: int) -> int:
    """How many draws to make from a posterior with `size` entries: from 399 down to 39 for a large one.

    39 is the fewest for which the lowest and the highest draw enclose 95%.
    """
    return int(np.clip(_WORK // size, _FEWEST_DRAWS, _MOST_DRAWS))


def from_models(models: Iterator[Model | None], task: Task, entries: int) -> Uncertainty | None:
    """The 95% intervals of the optimal values of `models`, which are posterior draws with about `entries` transitions.

    It is None if nothing has been seen. A draw that has no solution, or is not solved in time, could lie on either
    side, and counts on both. Leaving it out would narrow the interval just where the uncertainty is greatest.
    """
    lows, highs, wins, count = [], [], np.zeros(task.shape), draws_for(entries)
    unsolved, limit = 0, None
    for model in itertools.islice(models, count):
        if model is None:
            return None
        values = np.full(model.states.size, np.nan)
        with stopwatch() as elapsed, contextlib.suppress(UnboundedError):  # Its values stay unknown, and are counted.
            if (found := optimum(model, task.objective, limit)).converged:
                values = np.where(model.has_actions, found.values, np.nan)
                wins += _votes(q_table(found))
        limit = limit or max(_SECONDS_A_DRAW, 4 * elapsed())
        is_unknown = np.isnan(values) & model.has_actions
        lows.append(np.where(is_unknown, -_HUGE, values))
        highs.append(np.where(is_unknown, _HUGE, values))
        unsolved += bool(is_unknown.any())
    ends = np.array([np.quantile(side, q, axis=0, method="weibull") for side, q in ((lows, 0.025), (highs, 0.975))])
    is_open = (np.abs(ends) > math.sqrt(_HUGE)).any(axis=0)
    notes: tuple[str, ...] = ()
    if unsolved:
        notes = (
            f"{unsolved} of {count} draws from the posterior had no finite solution, or none was found in time. "
            + (
                f"So {np.count_nonzero(is_open):,} of the states have no interval."
                if is_open.any()
                else "The intervals allow for any value of those."
            ),
        )
    low, high = np.where(is_open, np.nan, ends)
    return Uncertainty(low, high, _shares(wins * ~is_open[:, None]), notes)


def from_gaussians(mean: Floats, deviation: Floats, is_known: Flags, seed: int) -> Uncertainty:
    """The uncertainty of independent normal action values, of shape (S, A). A state's interval is its best action's."""
    rng, wins, known = np.random.default_rng(seed), np.zeros(mean.shape), np.where(is_known, mean, -np.inf)
    for _ in range(draws_for(mean.size)):
        wins += _votes(known + deviation * rng.standard_normal(mean.shape))
    return _around_best(known, deviation, wins)


def from_samples(mean: Floats, deviation: Floats, samples: Floats, is_known: Flags) -> Uncertainty:
    """As `from_gaussians`, for correlated values. `samples` holds joint draws, of shape (draws, S, A)."""
    wins = np.sum([_votes(np.where(is_known, one, -np.inf)) for one in samples], axis=0)
    return _around_best(np.where(is_known, mean, -np.inf), deviation, wins)


def _around_best(known: Floats, deviation: Floats, wins: Floats) -> Uncertainty:
    """The normal interval of each state's best action. `known` is the means, with -inf for actions that have none."""
    state, best = np.arange(len(known)), known.argmax(axis=1)
    value, margin = np.where(known[state, best] > -np.inf, known[state, best], np.nan), Z_95 * deviation[state, best]
    return Uncertainty(value - margin, value + margin, _shares(wins))


def _votes(q: Floats) -> Floats:
    """One vote in each state for its best action, shared among actions that tie."""
    q = np.fmax(q, -np.inf)  # NaN becomes -inf.
    tied = (q == q.max(axis=1, keepdims=True)) & (q > -np.inf)
    votes: Floats = tied / np.maximum(1, tied.sum(axis=1, keepdims=True))
    return votes


def _shares(wins: Floats) -> Floats:
    """Each action's share of its state's votes, or NaN where there are none."""
    total = wins.sum(axis=1, keepdims=True)
    shares: Floats = np.divide(wins, total, out=np.full(wins.shape, np.nan), where=total > 0)
    return shares
