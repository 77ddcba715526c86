"""The optimality gap: how much less a learned policy is worth than an optimal one, from the start distribution."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bellmesh.agents.contract import (
    Choice,
    Estimate,
    Learner,
    Legal,
    Task,
    Transition,
    Uncertainty,
    checked_estimate,
    traits_of,
)
from bellmesh.agents.parts.counts import TARGET, Counts
from bellmesh.agents.parts.reward_range import RewardRange
from bellmesh.agents.planning import planner
from bellmesh.agents.policies.from_estimate import policy_of
from bellmesh.agents.state import Summed, part
from bellmesh.core.arrays import Floats
from bellmesh.core.errors import InputError
from bellmesh.core.streams import Stream, Use, spawn
from bellmesh.envs.environment import Environment

_RISK = 0.05
_UNBOUNDED = (
    "With no known model, --until-gap can bound a gap only for a table with a row for every state, with a discount "
    "below 1, in a fixed, fully observed world."
)
_START_SAMPLES = 4096


@part
class Audited(NamedTuple):
    """A wrapper around a learner that also records its experience, from which the gap is bounded without a model."""

    inner: Learner
    counts: Counts
    rewards: RewardRange
    squares: Summed
    """Shape (states, actions): the sum of the squares of each pair's rewards."""

    @classmethod
    def of(cls, inner: Learner, task: Task) -> Audited:
        if not traits_of(inner, task).tabular:
            raise InputError(_UNBOUNDED)
        return cls(inner, Counts.of(task), RewardRange.empty(), np.zeros(task.shape))

    def begin(self, lane: int) -> None:
        self.inner.begin(lane)

    def catch_up(self, lane: int, steps: int, taken: int) -> None:
        self.inner.catch_up(lane, steps, taken)

    def pass_over(self, lane: int, step: Transition) -> None:
        self.inner.pass_over(lane, step)

    def act(self, lane: int, state: int, legal: Legal, rng: Stream) -> Choice:
        self.counts.note_legal(state, legal)
        return self.inner.act(lane, state, legal, rng)

    def learn(self, lane: int, step: Transition, rng: Stream) -> None:
        self.inner.learn(lane, step, rng)
        self.counts.record(step)
        self.rewards.note(step.reward)
        self.squares[step.state, step.action] += step.reward**2

    def uncertainty(self, task: Task) -> Uncertainty | None:
        return self.inner.uncertainty(task)

    def estimate(self, task: Task) -> Estimate:
        return checked_estimate(self.inner, task)


def gap_finder(env: Environment, task: Task, seed: int) -> Callable[[Learner], float]:
    """Return a function from a learner to an upper bound on its policy's gap.

    With a known model the policy is evaluated exactly, and the bound is proven. Otherwise the learner must be
    `Audited`, and the bound holds at 95%: it is the mean distance between the two sides of `_bound` over sampled start
    states, plus two standard errors.
    """
    if (model := env.model) is not None:
        best = planner.plan(model, task.objective)

        def exact(learner: Learner) -> float:
            policy = policy_of(checked_estimate(learner, task), task)
            if policy is None or (table := policy.as_table(model)) is None:
                raise InputError("This policy is not a table of states, so it has no exact value. Use `evaluate`.")
            found = planner.evaluate(model, task.objective, table)
            gap = best.start_value - found.start_value + best.answer.error_bound + found.answer.error_bound
            return math.inf if math.isnan(gap) else gap

        return exact
    if task.objective.kind != "discounted" or env.description.hidden or env.phases():
        raise InputError(_UNBOUNDED)
    starts, session = [], None
    for seeds in spawn(seed, Use.EVALUATION, _START_SAMPLES).reshape(
        -1, 1 if not env.description.compiled else _START_SAMPLES
    ):
        session = env.reopen(session, seeds)
        with session.faults(np.zeros(1, np.int64)):
            session.reset()
        starts += session.batch.observation.tolist()
    assert session
    session.close()

    def bounded(learner: Learner) -> float:
        assert isinstance(learner, Audited)
        gaps = (_bound(learner, task, +1) - _bound(learner, task, -1))[starts]
        return float(gaps.mean() + 2 * gaps.std() / math.sqrt(len(gaps)))

    return bounded


def _bound(audited: Audited, task: Task, side: int) -> Floats:
    """Bound each state's optimal value from above if `side` is +1, or that of the learner's policy from below if -1.

    It runs value iteration on the estimated model with an empirical Bernstein margin (Maurer and Pontil, 2009):

        Q(s, a) = R + discount * P V + side * (sigma * sqrt(2 L / n) + 7 B L / (3 n))

    Here n counts the pair's visits, sigma is the reward's standard deviation plus the discounted next value's, B is the
    range of their sum, and L is the logarithm of one over the pair's share of the risk. The paper has n - 1 for the
    last n. An untried pair gets the most extreme value possible.

    This assumes that rewards stay within those seen, and that no state yet to be seen is better or worse than all that
    have been.
    """
    from scipy import sparse

    counts, discount, (states, actions) = audited.counts, task.objective.discount, task.shape
    state, action, target = counts.edges[: counts.used[0], : TARGET + 1].T
    visits = np.maximum(counts.visits, 1)
    probability = counts.times[: counts.used[0]] / visits[state, action]
    transitions = sparse.csr_array((probability, (state * actions + action, target)), (states * actions, states + 1))
    mean = counts.reward / visits
    reward_deviation = np.sqrt(np.maximum(0, audited.squares / visits - mean**2))
    low, high = min(0, audited.rewards.seen[0]), max(0, audited.rewards.seen[1])
    extreme = (high if side > 0 else low) / (1 - discount)
    # The risk is shared among the pairs, both sides, and all the times that the bound is looked at.
    log_term = math.log(4 * np.count_nonzero(counts.visits) * math.log2(2 + counts.visits.sum()) ** 2 / _RISK)
    seen = np.append((counts.of_target[:-1] >= 0) | counts.visits.any(axis=1), counts.of_target[-1] >= 0)
    allowed = (counts.barred == 0) | (counts.visits > 0)
    if side < 0:
        allowed = np.arange(actions) == np.maximum(0, np.asarray(audited.estimate(task).actions))[:, None]
    values = np.append(np.full(states, extreme), 0.0)
    for _ in range(math.ceil(12 / (1 - discount))):
        ahead = (transitions @ values).reshape(states, actions)
        variance = np.maximum(0, (transitions @ values**2).reshape(states, actions) - ahead**2)
        deviation = reward_deviation + discount * np.sqrt(variance)
        width = high - low + discount * np.ptp(values[seen])
        margin = deviation * np.sqrt(2 * log_term / visits) + 7 / 3 * width * log_term / visits
        q = np.where(counts.visits > 0, mean + discount * ahead + side * margin, extreme)
        best = np.where(allowed, q, -np.inf).max(axis=1)
        values[:-1] = np.clip(best, low / (1 - discount), high / (1 - discount))
    return values[:-1]
