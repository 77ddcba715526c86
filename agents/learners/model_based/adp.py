"""Adaptive dynamic programming (Barto, Bradtke and Singh, 1995), with prioritised sweeping."""

from typing import Any, NamedTuple

import numpy as np

from bellmesh.agents.contract import Estimate, Needs, Task, Transition, learner
from bellmesh.agents.parts.budget import Budget
from bellmesh.agents.parts.counts import ACTION, NONE, SAME_TARGET, STATE, Counts
from bellmesh.agents.parts.directed_exploration import DirectedExploration
from bellmesh.agents.parts.exploring import Exploring
from bellmesh.agents.parts.queue import Queue
from bellmesh.agents.state import Averaged, Derived, Kept
from bellmesh.core.arrays import signed, small
from bellmesh.core.jit.kernels import kernel
from bellmesh.core.options import in_range
from bellmesh.core.streams import Stream

# Hope spreads undiminished round a cycle at discount 1, so actions are chosen with a discount just below it.
_HIGHEST_DISCOUNT = 0.999
# Changes smaller than this share of the largest reward are not passed on.
_NEGLIGIBLE = 1e-4
_HOPE, _LARGEST = 0, 1


@learner(needs=Needs(longest_round=2**21))
class ADP(NamedTuple):
    """Counts what it sees and plans on the model that the counts estimate.

    Until an action has had a few tries it is valued at a hopeful level, so the plan seeks it out: the
    exploration function of Russell and Norvig. A change in a state's value is passed to the pairs that lead
    there, largest change first, one edge at a time (van Seijen and Sutton, 2013).
    """

    counts: Counts
    q: Derived
    """Each pair's mean reward plus the discounted mean of `passed` over its targets."""
    hoped: Derived
    """The values that it acts on: `q`, or the hopeful level, or -inf for an illegal action."""
    passed: Averaged
    """Each state's value when it was last passed on."""
    queue: Queue
    levels: Derived
    """The hopeful value, and the largest size of a reward."""
    credit: Kept
    budget: Budget
    explore: Any
    directed: DirectedExploration
    tries: float
    planning: float

    @classmethod
    def build(
        cls,
        task: Task,
        exploring: Exploring,
        tries: int = 5,
        planning: float = 4.0,
        seek: bool = False,
        memory: float | None = None,
    ) -> "ADP":
        """`planning` is the edges updated for each step. With `seek`, it heads for its least-visited state."""
        in_range("tries", tries, 0)
        in_range("planning", planning, 0)
        states, _ = task.shape
        # Any positive hope draws it on until a reward shows the scale.
        hope = max(1e-12, exploring.optimism)
        return cls(
            Counts.of(task, memory),
            q=np.zeros(task.shape),
            hoped=np.full(task.shape, hope),
            passed=np.append(np.full(states, hope), 0.0),
            queue=Queue.of(states),
            levels=np.array([hope, 1e-15]),
            credit=np.zeros(1),
            budget=Budget.of(task),
            explore=exploring.rule(task, usual=0.3 if task.mode == "offline" else 0.05),
            directed=DirectedExploration.of(states * seek),
            tries=float(max(1, tries)),
            planning=float(planning),
        )

    def act(self, lane: int, state: int, legal: Any, rng: Stream) -> tuple[int, float]:
        if self.counts.note_legal(state, legal):
            self.revalue(state)
        advice = self.directed.advise(self.counts, state, legal)
        return self.explore.choose(state, self.hoped[state], legal, rng) if advice == NONE else (advice, 1.0)

    def learn(self, lane: int, step: Transition, rng: Stream) -> None:
        state, action = step.state, step.action
        self.budget.start()
        self.explore.observe(step)
        visits = self.counts.visits[state, action] + 1
        outcome = step.reward + min(step.discount, _HIGHEST_DISCOUNT) * self.passed[self.counts.record(step)]
        self.q[state, action] += (outcome - self.q[state, action]) / visits
        if self.scale_to(step.reward):
            for other in range(len(self.q)):
                self.revalue(other)
        self.revalue(state)
        self.credit[0] = min(self.credit[0] + self.planning, 1000 * self.planning)
        while self.credit[0] > 0 and not self.queue.is_empty() and self.budget.lasts():
            self.credit[0] -= self.pass_on(self.queue.pop())

    def scale_to(self, reward: float) -> bool:
        """Keep the hope above what a reward of this size would be worth for ever. Returns whether it had to rise."""
        self.levels[_LARGEST] = max(self.levels[_LARGEST], abs(reward))
        if abs(reward) <= self.levels[_HOPE] * (1 - min(self.counts.discount, _HIGHEST_DISCOUNT)):
            return False
        self.levels[_HOPE] = 2 * abs(reward) / (1 - min(self.counts.discount, _HIGHEST_DISCOUNT))
        return True

    def revalue(self, state: int) -> float:
        """Bring a state's hoped values up to date, queue it if its value has moved, and return that value."""
        best = -np.inf
        for action in range(self.q.shape[1]):
            value = self.q[state, action]
            if self.counts.visits[state, action] < self.tries:
                value = self.levels[_HOPE] if self.counts.is_open(state, action) else -np.inf
            self.hoped[state, action] = value
            best = value if value > best else best
        best = best if best > -np.inf else self.levels[_HOPE]
        if abs(best - self.passed[state]) > _NEGLIGIBLE * self.levels[_LARGEST]:
            self.queue.push(state, abs(best - self.passed[state]))
        return best

    def pass_on(self, state: int) -> int:
        """Update the pairs that lead to a state. Returns the work done."""
        counts, before = self.counts, self.passed[state]
        best = -np.inf
        for action in range(self.q.shape[1]):
            best = max(best, self.hoped[state, action])
        self.passed[state] = best if best > -np.inf else self.levels[_HOPE]
        rise = min(self.counts.discount, _HIGHEST_DISCOUNT) * (self.passed[state] - before)
        edge, work = counts.of_target[state], 1
        while edge != NONE:
            source, action = small(counts.edges[edge, STATE]), small(counts.edges[edge, ACTION])
            self.q[source, action] += rise * counts.times[edge] / counts.visits[source, action]
            self.revalue(signed(source))
            edge, work = counts.edges[edge, SAME_TARGET], work + 1
        return work

    def rebuild(self) -> None:
        _rebuild(self)

    def estimate(self, task: Task) -> Estimate:
        return self.counts.solved(task)


@kernel
def _rebuild(adp: ADP) -> None:
    states, actions = adp.q.shape
    counts = adp.counts
    for state in range(states):
        for action in range(actions):
            if counts.visits[state, action] > 0:
                reward = counts.reward[state, action] / counts.visits[state, action]
                adp.q[state, action] = reward + min(counts.discount, _HIGHEST_DISCOUNT) * counts.expected(
                    state, action, adp.passed
                )
                adp.scale_to(reward)
    for state in range(states):
        adp.revalue(state)
