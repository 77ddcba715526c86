"""Adaptive dynamic programming (Barto, Bradtke and Singh, 1995), with prioritised sweeping."""

from typing import NamedTuple

import numpy as np

from bellmesh.agents.contract import Estimate, Explorer, Legal, Needs, Task, Transition, learner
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

# At discount 1 an optimistic value never decays round a cycle, so actions are chosen with a discount just below it.
_HIGHEST_DISCOUNT = 0.999
# Changes smaller than this share of the largest reward are not propagated.
_NEGLIGIBLE = 1e-4
_OPTIMISTIC, _LARGEST = 0, 1


@learner(needs=Needs(longest_round=2**21))
class ADP(NamedTuple):
    """Counts what it sees and plans on the model that the counts estimate.

    With R and P the mean rewards and the transition frequencies, and n(s, a) the visits:

        Q(s, a) = R(s, a) + gamma sum_s' P(s' | s, a) U(s')
        f(s, a) = R+ if n(s, a) < tries, else Q(s, a)
        U(s)    = max_a f(s, a)

    f is the exploration function of Russell and Norvig, and the learner acts on it. The optimistic value R+ is not
    given, as it is there, but kept above |r| / (1 - gamma) for every reward seen.

    The equations are not solved at each step. A change in U(s) is propagated to the pairs that lead to s, largest
    change first, one transition at a time: the small backups of van Seijen and Sutton (2013). For this gamma is at most
    0.999. The result is the exact solution of the estimated model, with the true discount and no optimism.
    """

    counts: Counts
    q: Derived
    """Q, of shape (S, A)."""
    hoped: Derived
    """f, of shape (S, A). It is -inf for an illegal action."""
    passed: Averaged
    """U as it was last propagated, of shape (S + 1,). The last entry is the end of an episode, and is 0."""
    queue: Queue
    """The states whose change in value has yet to be propagated, by the size of that change."""
    levels: Derived
    """R+, and the largest absolute reward seen."""
    credit: Kept
    """The number of backups that it may still make, of shape (1,). Each step adds `planning`."""
    budget: Budget
    explore: Explorer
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
    ) -> ADP:
        """`tries` is how often an action is taken before its estimate replaces R+.

        `planning` is the number of backups for each step. With `seek`, it heads for its least-visited state.
        `exploring` adds random actions, and its `optimism` is the first R+. `memory` is about how many recent visits
        each estimate rests on, for a world that changes.
        """
        in_range("tries", tries, 0)
        in_range("planning", planning, 0)
        states, _ = task.shape
        # Any positive value makes untried actions attractive until a reward shows the scale.
        optimistic = max(1e-12, exploring.optimism)
        return cls(
            Counts.of(task, memory),
            q=np.zeros(task.shape),
            hoped=np.full(task.shape, optimistic),
            passed=np.append(np.full(states, optimistic), 0.0),
            queue=Queue.of(states),
            levels=np.array([optimistic, 1e-15]),
            credit=np.zeros(1),
            budget=Budget.of(task),
            explore=exploring.rule(task, usual=0.3 if task.mode == "offline" else 0.05),
            directed=DirectedExploration.of(states * seek),
            tries=float(max(1, tries)),
            planning=float(planning),
        )

    def act(self, lane: int, state: int, legal: Legal, rng: Stream) -> tuple[int, float]:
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
            self.credit[0] -= self.propagate(self.queue.pop())

    def scale_to(self, reward: float) -> bool:
        """Keep R+ above what a reward of this size would be worth for ever. Returns whether R+ had to rise."""
        self.levels[_LARGEST] = max(self.levels[_LARGEST], abs(reward))
        if abs(reward) <= self.levels[_OPTIMISTIC] * (1 - min(self.counts.discount, _HIGHEST_DISCOUNT)):
            return False
        self.levels[_OPTIMISTIC] = 2 * abs(reward) / (1 - min(self.counts.discount, _HIGHEST_DISCOUNT))
        return True

    def revalue(self, state: int) -> float:
        """Bring f up to date in a state, queue the state if its value has moved, and return that value."""
        best = -np.inf
        for action in range(self.q.shape[1]):
            value = self.q[state, action]
            if self.counts.visits[state, action] < self.tries:
                value = self.levels[_OPTIMISTIC] if self.counts.is_open(state, action) else -np.inf
            self.hoped[state, action] = value
            best = value if value > best else best
        best = best if best > -np.inf else self.levels[_OPTIMISTIC]
        if abs(best - self.passed[state]) > _NEGLIGIBLE * self.levels[_LARGEST]:
            self.queue.push(state, abs(best - self.passed[state]))
        return best

    def propagate(self, state: int) -> int:
        """Set U for a state, and update Q for the pairs that lead to it. Returns the number of backups made."""
        counts, before = self.counts, self.passed[state]
        best = -np.inf
        for action in range(self.q.shape[1]):
            best = max(best, self.hoped[state, action])
        self.passed[state] = best if best > -np.inf else self.levels[_OPTIMISTIC]
        rise = min(self.counts.discount, _HIGHEST_DISCOUNT) * (self.passed[state] - before)
        edge, work = counts.of_target[state], 1
        while edge != NONE:
            source, action = small(counts.edges[edge, STATE]), small(counts.edges[edge, ACTION])
            self.q[source, action] += rise * counts.times[edge] / counts.visits[source, action]
            self.revalue(signed(source))
            edge, work = counts.edges[edge, SAME_TARGET], work + 1
        return work

    def rebuild(self) -> None:
        """Work out Q and f afresh from the workers' merged counts."""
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
