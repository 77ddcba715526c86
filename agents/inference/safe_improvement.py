"""Improving on a fallback policy as far as a log supports, and saying honestly what that is worth.

Keeping to the fallback where data is thin follows Laroche, Trichelair and Tachet des Combes (2019).
"""

import dataclasses
import math
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from bellmesh.agents.inference.log_model import Evidence, LogChain
from bellmesh.agents.planning import planner
from bellmesh.core.arrays import Flags, Floats, Ints, sums
from bellmesh.core.errors import UnboundedError
from bellmesh.core.intervals import Interval
from bellmesh.envs.models.model import Model

_MOST_DRAWS, _FEWEST_DRAWS, _WORK = 120, 12, 3_000_000
# A policy with more than this share of its steps outside the log is given no number.
_MOST_UNKNOWN = 0.5
_ROUGHLY = 1e-3
_NO_CHOICE = (
    "The log's model has no finite best policy for this objective, so the fallback may be kept. Use a discount."
)
_NO_REDRAW = "{} of {} draws had no finite best policy, so the gain from choosing on noise may be understated."
UNKNOWN = Interval(math.nan, math.nan, math.nan)


@dataclass(frozen=True)
class Worth:
    """Each array has the value from the start, and then each state's."""

    mean: Floats
    errors: Floats
    """A row for each draw from the posterior."""
    below: Floats
    above: Floats
    """How far the pairs that the log lacks could move it, if their outcomes are like the worst or the best seen."""
    flattery: Floats
    """How much choosing the policy on this log has added to `mean`."""
    unknown: float
    """The share of its steps that are on pairs that the log lacks."""

    def ends(self) -> tuple[Floats, Floats, Floats]:
        """The estimate and its 95% interval. Flattery is hard to judge, so the low end allows for twice as much."""
        margin = stdtrit(len(self.errors), 0.975) * np.sqrt((self.errors**2).mean(axis=0))
        return (
            self.mean - self.flattery,
            self.mean - 2 * self.flattery - margin - self.below,
            self.mean + margin + self.above,
        )

    def interval(self) -> Interval:
        return UNKNOWN if self.unknown > _MOST_UNKNOWN else Interval(*(float(end[0]) for end in self.ends()))


@dataclass(frozen=True)
class Improvement:
    weights: Floats
    """The probability of each pair of the evidence."""
    value: Worth
    fallback: Worth
    gain: Worth
    probability_best: Floats
    is_supported: Flags
    notes: tuple[str, ...]


def improve(
    evidence: Evidence, fallback: Floats, least_visits: int, caution: float, seed: int, compares: bool
) -> Improvement:
    """An action replaces the fallback if it has `least_visits`, and is ahead by `caution` standard deviations.

    Unless it `compares`, only the policy's own worth is sound.
    """
    model, rng = evidence.model, np.random.default_rng(seed)
    is_supported, safe = evidence.visits >= least_visits, evidence.following(fallback)
    chooser = _Chooser(evidence, safe, is_supported, caution)
    weights = chooser.choose(model.reward, evidence.doubt(safe.worth(model.reward).values))
    doubt = evidence.doubt(evidence.following(weights).worth(model.reward).values)
    own = evidence.following(weights := chooser.choose(model.reward, doubt))
    failed = chooser.failures
    noise = rng.standard_normal((int(np.clip(_WORK // len(model.next_state), _FEWEST_DRAWS, _MOST_DRAWS)), len(doubt)))
    value = _worth(own, noise)
    other = _worth(safe, noise) if compares else value
    # Choosing again with the errors in plain sight shows how much a choice gains from errors alone. Mirrored draws
    # cancel all but that.
    luck, wins = [], np.zeros(len(doubt))
    for error in (sign * doubt * one for one in noise[: max(2, len(noise) // 8)] for sign in (1, -1)):
        luck.append(_listed(evidence.following(chooser.choose(model.reward + error, doubt)).worth(error, _ROUGHLY)))
    q = own.q_values()
    for one in noise:
        drawn = np.where(evidence.visits > 0, q + doubt * one, -np.inf)
        wins += (drawn == np.maximum.reduceat(drawn, model.first_pair[:-1])[model.pair_state]) & (drawn > -np.inf)
    value = dataclasses.replace(value, flattery=np.maximum(0, np.mean(luck, axis=0)))
    differs = not np.array_equal(weights, fallback)
    below, above = differs * (value.below + other.above), differs * (value.above + other.below)
    unknown = max(value.unknown, other.unknown)
    gain = Worth(value.mean - other.mean, value.errors - other.errors, below, above, differs * value.flattery, unknown)
    votes = sums(model.pair_state, wins)[model.pair_state]
    return Improvement(
        weights,
        value,
        other,
        gain,
        np.divide(wins, votes, out=np.full(len(wins), np.nan), where=votes > 0),
        is_supported,
        (_NO_CHOICE,) if failed else (_NO_REDRAW.format(chooser.failures, len(luck)),) * bool(chooser.failures),
    )


def _worth(chain: LogChain, noise: Floats) -> Worth:
    evidence, model = chain.evidence, chain.evidence.model
    found = chain.worth(model.reward)
    doubt, is_lacking = (
        evidence.doubt(found.values),
        (evidence.visits == 0) & (model.pair_state < model.states.size - 1),
    )
    errors = np.array([_listed(chain.worth(doubt * one, _ROUGHLY)) for one in noise])
    exposure = np.abs(_listed(chain.worth(1.0 * is_lacking))) if (chain.weights * is_lacking).any() else 0 * errors[0]
    reached = np.append(found.values[:-1], [0.0] * (model.terminal is not None))
    guess, discount = model.reward[-1] + evidence.objective.discount * found.values[-1], evidence.objective.discount
    worst, best = evidence.least + discount * reached.min(), evidence.most + discount * reached.max()
    steps = chain.worth(np.append(np.ones(len(doubt) - 1), 0.0)).start_value
    return Worth(
        _listed(found),
        errors,
        exposure * max(0, guess - worst),
        exposure * max(0, best - guess),
        0 * exposure,
        exposure[0] / steps,
    )


def _listed(found: planner.Plan) -> Floats:
    return np.append(found.start_value, found.values[:-1])


class _Chooser:
    """Plans on a model whose actions are the supported ones and, as one more, the fallback."""

    def __init__(self, evidence: Evidence, safe: LogChain, is_supported: Flags, caution: float) -> None:
        model, mixed = evidence.model, safe.model
        self._evidence, self._safe, self._caution = evidence, safe, caution
        self.failures = 0
        """How many times there was no best choice, so that the fallback was kept."""
        self._pairs: Ints = np.flatnonzero(is_supported & (safe.weights < 1))
        owner = np.append(np.arange(model.states.size), model.pair_state[self._pairs])
        self._order = np.argsort(owner, kind="stable")
        source = np.append(np.arange(model.states.size), model.states.size + self._pairs)[self._order]
        first = np.append(mixed.first_outcome[:-1], mixed.first_outcome[-1] + model.first_outcome).astype(np.int64)
        counts = np.diff(first)[source]
        outcomes = np.repeat(first[source] - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())
        ends = [np.zeros(len(one.next_state), bool) if one.terminal is None else one.terminal for one in (mixed, model)]
        self._menu: Model = dataclasses.replace(
            model,
            first_pair=np.append(0, np.cumsum(np.bincount(owner))),
            action=np.arange(len(owner)),
            first_outcome=np.append(0, np.cumsum(counts)),
            next_state=np.append(mixed.next_state, model.next_state)[outcomes],
            probability=np.append(mixed.probability, model.probability)[outcomes],
            terminal=None if model.terminal is None else np.concatenate(ends)[outcomes],
            outcome_reward=None,
        )

    def choose(self, rewards: Floats, doubt: Floats) -> Floats:
        model, fallback, pairs = self._evidence.model, self._safe.weights, self._pairs
        owner = model.pair_state
        theirs = sums(owner, (fallback * doubt) ** 2)[owner] - (fallback * doubt) ** 2
        penalty = self._caution * np.sqrt(((1 - fallback) * doubt) ** 2 + np.maximum(0, theirs))
        # While choosing, a step outside the log pays the least that any has.
        hedged = np.where(self._evidence.visits > 0, rewards, self._evidence.least)
        menu = np.append(sums(owner, fallback * hedged), (hedged - penalty)[pairs])[self._order]
        try:
            picked = self._order[
                planner.plan(
                    dataclasses.replace(self._menu, reward=menu),
                    self._evidence.objective,
                    tolerance=_ROUGHLY * float(np.abs(menu).max() + 1e-290),
                ).actions
            ]
        except UnboundedError:  # With discount 1, noise can make a loop seem to pay for ever.
            self.failures += 1
            return fallback
        weights = fallback * (picked < model.states.size)[owner]
        weights[pairs[picked[picked >= model.states.size] - model.states.size]] = 1.0
        return weights
