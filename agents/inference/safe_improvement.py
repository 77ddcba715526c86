"""Safe policy improvement: leaving a fallback policy only where a log supports it, and estimating the result's value.

Keeping to the fallback pi_b where data is thin follows SPIBB (Laroche, Trichelair and Tachet des Combes, 2019). The
policy is planned on the log's model. In each state it either keeps pi_b's whole mixture, or takes one action a that was
logged often enough, at a penalty on its reward:

    caution * sqrt[(1 - pi_b(a))^2 sigma(a)^2 + sum_{a' != a} pi_b(a')^2 sigma(a')^2]

sigma is each pair's standard error, so the root is the standard error of a's advantage over pi_b. SPIBB has no penalty,
and keeps pi_b's probability on each rare action while it moves the rest. Its guarantee is not claimed here: the
intervals are approximate, and no bound is proven.

Shapes are as in `log_model`.
"""

import dataclasses
import math
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from bellmesh.agents.inference.log_model import Evidence, RewardProcess
from bellmesh.agents.planning import planner
from bellmesh.core.arrays import Flags, Floats, Ints, sums
from bellmesh.core.errors import UnboundedError
from bellmesh.core.intervals import Interval
from bellmesh.envs.tables.model import Model

# The number of posterior draws is `_WORK` over the model's outcomes, within these limits.
_MOST_DRAWS, _FEWEST_DRAWS, _WORK = 120, 12, 3_000_000
# A policy with more than this share of its steps outside the log is given no number.
_MOST_UNKNOWN = 0.5
_ROUGH_TOLERANCE = 1e-3
_NO_CHOICE = (
    "The log's model has no finite best policy for this objective, so the fallback may be kept. Use a discount."
)
_NO_REDRAW = "{} of {} draws had no finite best policy, so the gain from choosing on noise may be understated."
UNKNOWN = Interval(math.nan, math.nan, math.nan)


@dataclass(frozen=True)
class ValueEstimate:
    """A policy's estimated value, or the difference of two, with the parts of its uncertainty.

    Each array has shape (1 + S,): the value from the start, and then each state's.
    """

    mean: Floats
    """The value on the estimated model."""
    errors: Floats
    """Shape (draws, 1 + S). How far the value is from `mean` in each draw from the posterior."""
    below: Floats
    above: Floats
    """With `below`: how far the pairs that the log lacks could move it, if like the best or worst outcomes seen."""
    selection_bias: Floats
    """The optimiser's curse: how much `mean` is raised by choosing and valuing the policy on the same log."""
    unknown: float
    """The share of the policy's steps, weighted as the objective weighs them, on pairs that the log lacks."""

    def ends(self) -> tuple[Floats, Floats, Floats]:
        """The estimate, and the low and high ends of its 95% interval.

        The margin is Student's t times the root mean square of `errors`. The selection bias is hard to judge, so it is
        taken off the estimate once, off the low end twice, and not off the high end.
        """
        margin = stdtrit(len(self.errors), 0.975) * np.sqrt((self.errors**2).mean(axis=0))
        return (
            self.mean - self.selection_bias,
            self.mean - 2 * self.selection_bias - margin - self.below,
            self.mean + margin + self.above,
        )

    def interval(self) -> Interval:
        """The estimate from the start, or NaNs if over half of the policy's steps are outside the log."""
        return UNKNOWN if self.unknown > _MOST_UNKNOWN else Interval(*(float(end[0]) for end in self.ends()))


@dataclass(frozen=True)
class Improvement:
    """The improved policy and what the log says of it."""

    weights: Floats
    """Shape (K,). The policy's probability of each pair."""
    value: ValueEstimate
    fallback: ValueEstimate
    gain: ValueEstimate
    """`value` minus `fallback`, on the same draws."""
    probability_best: Floats
    """Shape (K,). The share of draws in which each pair has its state's greatest Q-value, among logged pairs.

    The Q-values are the improved policy's. It is NaN in a state with no logged pair.
    """
    is_supported: Flags
    """Shape (K,). Whether each pair was logged often enough to replace the fallback."""
    notes: tuple[str, ...]


def improve(
    evidence: Evidence, fallback: Floats, least_visits: int, caution: float, seed: int, compares: bool
) -> Improvement:
    """Improve on `fallback`, which has shape (K,) and gives the probability of each pair.

    An action replaces it if it has `least_visits` and is ahead by `caution` standard errors. Those depend on the
    values, so it plans twice: with the fallback's errors, and then with those of the first plan. Unless it `compares`,
    the fallback is not evaluated, and the result's `fallback` and `gain` mean nothing.
    """
    model, rng = evidence.model, np.random.default_rng(seed)
    is_supported, baseline = evidence.visits >= least_visits, evidence.following(fallback)
    cautious = _CautiousPlanner(evidence, baseline, is_supported, caution)
    weights = cautious.choose(model.reward, evidence.standard_errors(baseline.evaluate(model.reward).values))
    sigma = evidence.standard_errors(evidence.following(weights).evaluate(model.reward).values)
    own = evidence.following(weights := cautious.choose(model.reward, sigma))
    failed = cautious.failures
    noise = rng.standard_normal((int(np.clip(_WORK // len(model.next_state), _FEWEST_DRAWS, _MOST_DRAWS)), len(sigma)))
    value = _estimate_value(own, noise)
    other = _estimate_value(baseline, noise) if compares else value
    # Add known errors to the rewards, choose again, and see what the new policy collects of the errors alone. Each draw
    # is used with both signs, which cancels what a fixed policy would collect.
    biases, wins = [], np.zeros(len(sigma))
    for error in (sign * sigma * one for one in noise[: max(2, len(noise) // 8)] for sign in (1, -1)):
        rechosen = evidence.following(cautious.choose(model.reward + error, sigma))
        biases.append(_start_then_states(rechosen.evaluate(error, _ROUGH_TOLERANCE)))
    q = own.q_values()
    for one in noise:
        drawn = np.where(evidence.visits > 0, q + sigma * one, -np.inf)
        wins += (drawn == np.maximum.reduceat(drawn, model.first_pair[:-1])[model.pair_state]) & (drawn > -np.inf)
    value = dataclasses.replace(value, selection_bias=np.maximum(0, np.mean(biases, axis=0)))
    differs = not np.array_equal(weights, fallback)
    below, above = differs * (value.below + other.above), differs * (value.above + other.below)
    unknown = max(value.unknown, other.unknown)
    gain = ValueEstimate(
        value.mean - other.mean, value.errors - other.errors, below, above, differs * value.selection_bias, unknown
    )
    votes = sums(model.pair_state, wins)[model.pair_state]
    return Improvement(
        weights,
        value,
        other,
        gain,
        np.divide(wins, votes, out=np.full(len(wins), np.nan), where=votes > 0),
        is_supported,
        (_NO_CHOICE,) if failed else (_NO_REDRAW.format(cautious.failures, len(biases)),) * bool(cautious.failures),
    )


def _estimate_value(process: RewardProcess, noise: Floats) -> ValueEstimate:
    """The value of a fixed policy, with no selection bias. `noise` is standard normal, of shape (draws, K)."""
    evidence, model = process.evidence, process.evidence.model
    found = process.evaluate(model.reward)
    sigma = evidence.standard_errors(found.values)
    is_lacking = (evidence.visits == 0) & (model.pair_state < model.states.size - 1)
    errors = np.array([_start_then_states(process.evaluate(sigma * one, _ROUGH_TOLERANCE)) for one in noise])
    # The expected number of steps on pairs that the log lacks, weighted as the objective weighs them.
    exposure = (
        np.abs(_start_then_states(process.evaluate(1.0 * is_lacking)))
        if (process.weights * is_lacking).any()
        else 0 * errors[0]
    )
    reached = np.append(found.values[:-1], [0.0] * (model.terminal is not None))
    guess, discount = model.reward[-1] + evidence.objective.discount * found.values[-1], evidence.objective.discount
    worst, best = evidence.least_reward + discount * reached.min(), evidence.greatest_reward + discount * reached.max()
    steps = process.evaluate(np.append(np.ones(len(sigma) - 1), 0.0)).start_value
    return ValueEstimate(
        mean=_start_then_states(found),
        errors=errors,
        below=exposure * max(0, guess - worst),
        above=exposure * max(0, best - guess),
        selection_bias=0 * exposure,
        unknown=exposure[0] / steps,
    )


def _start_then_states(found: planner.Plan) -> Floats:
    """Shape (1 + S,). The value from the start and then from each state, without the model's extra one."""
    return np.append(found.start_value, found.values[:-1])


class _CautiousPlanner:
    """Plans on a model whose actions are the supported ones and, as one more in each state, the fallback's mixture."""

    def __init__(self, evidence: Evidence, baseline: RewardProcess, is_supported: Flags, caution: float) -> None:
        model, mixed = evidence.model, baseline.model
        self._evidence, self._baseline, self._caution = evidence, baseline, caution
        self.failures = 0
        """How many times there was no best choice, so that the fallback was kept."""
        self._pairs: Ints = np.flatnonzero(is_supported & (baseline.weights < 1))
        owner = np.append(np.arange(model.states.size), model.pair_state[self._pairs])
        self._order = np.argsort(owner, kind="stable")
        source = np.append(np.arange(model.states.size), model.states.size + self._pairs)[self._order]
        first = np.append(mixed.first_outcome[:-1], mixed.first_outcome[-1] + model.first_outcome).astype(np.int64)
        counts = np.diff(first)[source]
        outcomes = np.repeat(first[source] - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())
        ends = [np.zeros(len(one.next_state), bool) if one.terminal is None else one.terminal for one in (mixed, model)]
        self._restricted: Model = dataclasses.replace(
            model,
            first_pair=np.append(0, np.cumsum(np.bincount(owner))),
            action=np.arange(len(owner)),
            first_outcome=np.append(0, np.cumsum(counts)),
            next_state=np.append(mixed.next_state, model.next_state)[outcomes],
            probability=np.append(mixed.probability, model.probability)[outcomes],
            terminal=None if model.terminal is None else np.concatenate(ends)[outcomes],
            outcome_reward=None,
        )

    def choose(self, rewards: Floats, sigma: Floats) -> Floats:
        """The probability of each pair under the best policy for `rewards` less the penalties that `sigma` gives.

        If no best policy has a finite value, it counts a failure, which `improve` reports in a note, and returns the
        fallback.
        """
        model, fallback, pairs = self._evidence.model, self._baseline.weights, self._pairs
        owner = model.pair_state
        others_variance = sums(owner, (fallback * sigma) ** 2)[owner] - (fallback * sigma) ** 2
        penalty = self._caution * np.sqrt(((1 - fallback) * sigma) ** 2 + np.maximum(0, others_variance))
        # While choosing, a step outside the log pays the least reward in the log.
        hedged = np.where(self._evidence.visits > 0, rewards, self._evidence.least_reward)
        penalised = np.append(sums(owner, fallback * hedged), (hedged - penalty)[pairs])[self._order]
        try:
            picked = self._order[
                planner.plan(
                    dataclasses.replace(self._restricted, reward=penalised),
                    self._evidence.objective,
                    tolerance=_ROUGH_TOLERANCE * float(np.abs(penalised).max() + 1e-290),
                ).actions
            ]
        except UnboundedError:  # With discount 1, noise can make a loop seem to pay for ever.
            self.failures += 1
            return fallback
        weights = fallback * (picked < model.states.size)[owner]
        weights[pairs[picked[picked >= model.states.size] - model.states.size]] = 1.0
        return weights
