"""UCRL2 (Jaksch, Ortner and Auer, 2010)."""

import math
from typing import NamedTuple

import numpy as np

from bellmesh.agents.contract import PLANNED_STATES, Choice, Estimate, Explorer, Legal, Needs, Task, Transition, learner
from bellmesh.agents.parts.budget import Budget
from bellmesh.agents.parts.counts import NONE, SAME_PAIR, TARGET, Counts
from bellmesh.agents.parts.exploring import Exploring
from bellmesh.agents.parts.reward_range import RewardRange
from bellmesh.agents.state import Averaged, Derived, Kept, Summed
from bellmesh.core.errors import InputError
from bellmesh.core.jit.kernels import kernel
from bellmesh.core.options import in_range
from bellmesh.core.streams import Stream

_CURSOR, _SWEEPS_LEFT = range(2)
_MOST_SWEEPS = 1000
_DAMPING = 0.9


@learner(needs=Needs(objectives=("average",), longest_round=2**21, usual_states=PLANNED_STATES))
class UCRL2(NamedTuple):
    """For the long-run average: acts on the best model that its counts allow, and replans when one doubles.

    After t steps, with R and P the mean rewards and the transition frequencies, n the pair's visits, and c = `width`
    sqrt(log(2 + t)), extended value iteration finds Q and the relative values h:

        Q(s, a) = min(r+, R(s, a) + range c / sqrt(n)) + max_p sum_s' p(s') h(s')
        where p is any distribution with |p - P(. | s, a)|_1 <= c sqrt(S / n)
        h(s)   <- h(s) + 0.9 (max_a Q(s, a) - h(s)), and then h is shifted so that its greatest is 0

    It stops when the span of max_a Q - h is at most range / sqrt(t), or after 1000 sweeps. The factor 0.9 makes it
    converge on periodic models too.

    The paper's rewards lie from 0 to 1. Here `range` is that of the rewards seen, and r+ is the best of them plus that
    range. The confidence sets have the paper's form with smaller constants, so its regret bound does not carry over. A
    pair's doubling is counted from the last plan that it caused, or the last merge of workers, and not from every plan.
    The result is the exact solution of the estimated model, with no optimism.
    """

    counts: Counts
    rewards: RewardRange
    steps: Summed
    """t, of shape (1,)."""
    due: Derived
    """The number of visits at which each pair calls for a new plan, of shape (S, A)."""
    q: Derived
    """Q, of shape (S, A)."""
    relative: Averaged
    """h, of shape (S + 1,). The last entry is unused, since episodes do not end."""
    progress: Kept
    """The next state of the sweep, and the most sweeps still to make."""
    budget: Budget
    explore: Explorer
    width: float

    @classmethod
    def build(cls, task: Task, exploring: Exploring, width: float = 0.5, memory: float | None = None) -> UCRL2:
        """`width` scales the confidence sets. `exploring` adds random actions, of which there are none by default.

        `memory` is about how many recent visits each estimate rests on, for a world that changes.
        """
        in_range("width", width, 0)
        return cls(
            Counts.of(task, memory),
            RewardRange.empty(),
            steps=np.zeros(1),
            due=np.zeros(task.shape),
            q=np.zeros(task.shape),
            relative=np.zeros(task.shape[0] + 1),
            progress=np.zeros(2, np.int64),
            budget=Budget.of(task),
            explore=exploring.greedy_unless_stated().rule(task),
            width=float(width),
        )

    def act(self, lane: int, state: int, legal: Legal, rng: Stream) -> Choice:
        self.counts.note_legal(state, legal)
        return self.explore.choose(state, self.q[state], legal, rng)

    def learn(self, lane: int, step: Transition, rng: Stream) -> None:
        if step.terminated:
            raise InputError("An episode ended, so there is no long-run average. Use a discount or a horizon.")
        before = self.counts.visits[step.state, step.action]
        self.counts.record(step)
        self.rewards.note(step.reward)
        self.explore.observe(step)
        self.steps[0] += 1
        visits = self.counts.visits[step.state, step.action]
        if visits >= self.due[step.state, step.action] or visits < before:  # Visits fall when they are forgotten.
            self.due[step.state, step.action] = 2 * visits
            self.progress[_SWEEPS_LEFT] = _MOST_SWEEPS
        if self.progress[_SWEEPS_LEFT]:
            self.plan()

    def plan(self) -> None:
        """Extended value iteration, taken up from where a deadline last stopped it."""
        progress, (states, actions) = self.progress, self.q.shape
        radius = self.width * math.sqrt(math.log(2 + self.steps[0]))
        self.budget.start()
        while progress[_SWEEPS_LEFT] and self.budget.lasts():
            state = progress[_CURSOR]
            for action in range(actions):
                self.q[state, action] = self.optimistic(state, action, radius)
            progress[_CURSOR] = (state + 1) % states
            if state == states - 1:
                self.finish_sweep()

    def finish_sweep(self) -> None:
        """Update h from Q, and end the plan if it has converged."""
        states, actions = self.q.shape
        low, high, top = np.inf, -np.inf, -np.inf
        for state in range(states):
            best = -np.inf
            for action in range(actions):
                best = max(best, self.q[state, action] if self.counts.is_open(state, action) else -np.inf)
            change = best - self.relative[state] if best > -np.inf else 0.0
            self.relative[state] += _DAMPING * change
            low, high, top = min(low, change), max(high, change), max(top, self.relative[state])
        for state in range(states):
            self.relative[state] -= top
        is_settled = high - low <= self.rewards.spread() / math.sqrt(self.steps[0])
        self.progress[_SWEEPS_LEFT] = 0 if is_settled else self.progress[_SWEEPS_LEFT] - 1

    def optimistic(self, state: int, action: int, radius: float) -> float:
        """Q(s, a), where `radius` is c.

        The best p moves as much probability as it may from the worst next states to the best state, whose h is 0.
        """
        counts, visits = self.counts, self.counts.visits[state, action]
        if visits == 0:
            return self.rewards.hoped()
        reward = counts.reward[state, action] / visits + self.rewards.spread() * radius / math.sqrt(visits)
        value = min(reward, self.rewards.hoped()) + counts.expected(state, action, self.relative)
        movable, floor = radius * math.sqrt(len(self.q) / visits) / 2, -np.inf
        while movable > 0:
            worst, mass, edge = 0.0, 0.0, counts.of_pair[state, action]
            while edge != NONE:
                bias = self.relative[counts.edges[edge, TARGET]]
                if floor < bias <= worst:
                    worst, mass = bias, counts.times[edge] / visits + (mass if bias == worst else 0.0)
                edge = counts.edges[edge, SAME_PAIR]
            if worst == 0:
                break
            value -= worst * min(mass, movable)
            movable, floor = movable - mass, worst
        return float(value)

    def rebuild(self) -> None:
        """Plan afresh on the workers' merged counts, with no deadline."""
        if self.steps[0]:
            self.due[:] = 2 * self.counts.visits
            self.progress[:] = 0, _MOST_SWEEPS
            _plan(self._replace(budget=self.budget._replace(seconds=0.0)))

    def estimate(self, task: Task) -> Estimate:
        return self.counts.solved(task)


@kernel
def _plan(ucrl2: UCRL2) -> None:
    ucrl2.plan()
