"""How far a learned policy is from optimal, as seen from the start."""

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
    Traits,
    Transition,
    Uncertainty,
    checked_estimate,
)
from bellmesh.agents.learners.estimates import policy_of
from bellmesh.agents.parts.budget import RewardRange
from bellmesh.agents.parts.counts import TARGET, Counts
from bellmesh.agents.planning import planner
from bellmesh.agents.state import Summed, part
from bellmesh.core.arrays import Floats
from bellmesh.core.errors import InputError
from bellmesh.core.streams import Stream, Use, spawn
from bellmesh.envs.environment import Environment

_RISK = 0.05
_START_SAMPLES = 4096


@part
class Audited(NamedTuple):
    """Any learner, with a record of its experience from which to bound the optimal value."""

    inner: Learner
    counts: Counts
    rewards: RewardRange
    squares: Summed

    @classmethod
    def of(cls, inner: Learner, task: Task) -> "Audited":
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


def gap_finder(env: Environment, task: Task, seed: int, traits: Traits) -> Callable[[Learner], float]:
    """A function from a learner to a bound on its policy's loss: proven if the model is known, else at 95%."""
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
    if task.objective.kind != "discounted" or not traits.tabular or env.description.hidden or env.phases():
        raise InputError(
            "With no known model, a gap can be bounded only for a table, with a discount below 1, "
            "in a fixed, fully observed world."
        )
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


def _bound(audit: Audited, task: Task, side: int) -> Floats:
    """Above the optimal values if `side` is +1, and below those of the learner's policy if it is -1.

    Each pair's backup gets an empirical Bernstein margin (Maurer and Pontil, 2009). This assumes that rewards
    stay within those seen, and that no state yet to be seen is better or worse than all that have been.
    """
    from scipy import sparse

    counts, discount, (states, actions) = audit.counts, task.objective.discount, task.shape
    state, action, target = counts.edges[: counts.used[0], : TARGET + 1].T
    visits = np.maximum(counts.visits, 1)
    chance = counts.times[: counts.used[0]] / visits[state, action]
    moves = sparse.csr_array((chance, (state * actions + action, target)), (states * actions, states + 1))
    mean = counts.reward / visits
    noise = np.sqrt(np.maximum(0, audit.squares / visits - mean**2))
    low, high = min(0, audit.rewards.seen[0]), max(0, audit.rewards.seen[1])
    extreme = (high if side > 0 else low) / (1 - discount)
    # The risk is shared among the pairs, both sides, and all the times that the bound is looked at.
    log_odds = math.log(4 * np.count_nonzero(counts.visits) * math.log2(2 + counts.visits.sum()) ** 2 / _RISK)
    seen = np.append((counts.of_target[:-1] >= 0) | counts.visits.any(axis=1), counts.of_target[-1] >= 0)
    allowed = (counts.barred == 0) | (counts.visits > 0)
    if side < 0:
        allowed = np.arange(actions) == np.maximum(0, np.asarray(audit.estimate(task).actions))[:, None]
    values = np.append(np.full(states, extreme), 0.0)
    for _ in range(math.ceil(12 / (1 - discount))):
        ahead = (moves @ values).reshape(states, actions)
        spread = noise + discount * np.sqrt(np.maximum(0, (moves @ values**2).reshape(states, actions) - ahead**2))
        reach = high - low + discount * np.ptp(values[seen])
        margin = spread * np.sqrt(2 * log_odds / visits) + 7 / 3 * reach * log_odds / visits
        q = np.where(counts.visits > 0, mean + discount * ahead + side * margin, extreme)
        best = np.where(allowed, q, -np.inf).max(axis=1)
        values[:-1] = np.clip(best, low / (1 - discount), high / (1 - discount))
    return values[:-1]
