"""Upper-confidence value iteration (Azar, Osband and Munos, 2017)."""

import math
from typing import NamedTuple

import numpy as np

from bellmesh.agents.contract import PLANNED_STATES, Choice, Estimate, Explorer, Legal, Needs, Task, Transition, learner
from bellmesh.agents.parts.budget import Budget
from bellmesh.agents.parts.counts import Counts
from bellmesh.agents.parts.exploring import Exploring
from bellmesh.agents.parts.reward_range import RewardRange
from bellmesh.agents.state import Derived, Kept
from bellmesh.core.errors import InputError
from bellmesh.core.jit.kernels import kernel
from bellmesh.core.options import in_range
from bellmesh.core.streams import Stream
from bellmesh.envs.models.sampling import MAX_TABLE

_CURSOR, _EPISODES, _PLANS = range(3)


@learner(needs=Needs(objectives=("horizon",), longest_round=2**20, usual_states=PLANNED_STATES))
class UCBVI(NamedTuple):
    """For a finite horizon: plans before each episode on the estimated model, with a bonus for little-tried pairs.

    With R and P the mean rewards and the transition frequencies, n the pair's visits, and k = H - h steps to go:

        Q_h(s, a) = min(ceiling, R(s, a) + b + gamma sum_s' P(s' | s, a) max_a' Q_(h+1)(s', a'))
        b         = width range (sqrt(l / n) + k l / n),    l = log(2 + plans so far)

    The paper knows its rewards, which lie from 0 to 1. Here `range` is that of the rewards seen, and the ceiling is
    max(r+, k r+), where r+ is the best reward seen plus that range. An untried pair is worth the ceiling. The bonus has
    the two terms of the paper's Bernstein bonus, with smaller constants and no estimate of the variance, so the paper's
    regret bound does not carry over. The result is the exact solution of the estimated model, with no bonus.
    """

    counts: Counts
    rewards: RewardRange
    q: Derived
    """Q, of shape (H, S, A)."""
    v: Derived
    """The greatest Q in each state, of shape (H + 1, S + 1). The last step and the last state are the end, worth 0."""
    age: Kept
    """The number of steps in each lane's episode so far."""
    progress: Kept
    """The pairs of a step and a state still to plan, the episodes since the last plan began, and the plans so far."""
    budget: Budget
    explore: Explorer
    width: float
    replan: int

    @classmethod
    def build(
        cls, task: Task, exploring: Exploring, width: float = 0.5, replan: int = 1, memory: float | None = None
    ) -> UCBVI:
        """`width` scales the bonus. `replan` is the number of episodes between plans; offline, that many in each lane.

        `exploring` adds random actions, of which there are none by default. `memory` is about how many recent visits
        each estimate rests on, for a world that changes.
        """
        in_range("width", width, 0)
        in_range("replan", replan, 1)
        (states, actions), horizon = task.shape, task.objective.horizon or 1
        if horizon * states * actions > MAX_TABLE:
            raise InputError(f"ucbvi needs a value for each step, state and action, and the limit is {MAX_TABLE:,}.")
        return cls(
            Counts.of(task, memory),
            RewardRange.empty(),
            q=np.zeros((horizon, states, actions)),
            v=np.zeros((horizon + 1, states + 1)),
            age=np.zeros(task.lanes, np.int64),
            progress=np.zeros(3, np.int64),
            budget=Budget.of(task),
            explore=exploring.greedy_unless_stated().rule(task),
            width=float(width),
            replan=replan * (task.lanes if task.mode == "offline" else 1),
        )

    def begin(self, lane: int) -> None:
        self.age[lane] = 0
        self.progress[_EPISODES] += 1
        if self.progress[_EPISODES] >= self.replan and self.progress[_CURSOR] == 0:
            self.progress[_CURSOR], self.progress[_EPISODES] = self.q.shape[0] * self.q.shape[1], 0
            self.progress[_PLANS] += 1
            self.plan()

    def catch_up(self, lane: int, steps: int, taken: int) -> None:
        self.age[lane] = steps

    def act(self, lane: int, state: int, legal: Legal, rng: Stream) -> Choice:
        self.counts.note_legal(state, legal)
        return self.explore.choose(state, self.q[min(self.age[lane], len(self.q) - 1), state], legal, rng)

    def learn(self, lane: int, step: Transition, rng: Stream) -> None:
        self.counts.record(step)
        self.rewards.note(step.reward)
        self.explore.observe(step)
        self.age[lane] += 1
        if self.progress[_CURSOR]:
            self.plan()

    def plan(self) -> None:
        """Backward induction, taken up from where a deadline last stopped it."""
        counts, (horizon, states, actions) = self.counts, self.q.shape
        scale, best_reward = self.width * self.rewards.spread(), self.rewards.hoped()
        root_log = math.sqrt(math.log(2.0 + self.progress[_PLANS]))
        step, state = divmod(self.progress[_CURSOR] - 1, states)
        self.budget.start()
        while step >= 0 and self.budget.lasts():
            best, ceiling = -np.inf, max(best_reward, best_reward * (horizon - step))
            for action in range(actions):
                value, visits = ceiling, counts.visits[state, action]
                if visits > 0:
                    bonus = scale * (root_log * math.sqrt(visits) + root_log**2 * (horizon - step))
                    future = counts.discount * counts.expected(state, action, self.v[step + 1])
                    value = min(ceiling, (counts.reward[state, action] + bonus) / visits + future)
                self.q[step, state, action] = value
                best = max(best, value if counts.is_open(state, action) else -np.inf)
            self.v[step, state] = best if best > -np.inf else ceiling
            step, state = (step, state - 1) if state else (step - 1, states - 1)
        self.progress[_CURSOR] = step * states + state + 1

    def rebuild(self) -> None:
        """Each worker has planned on its own counts. They all go on from a plan on the merged ones."""
        (horizon, states, _), progress = self.q.shape, np.zeros(3, np.int64)
        progress[_CURSOR], progress[_PLANS] = horizon * states, self.counts.visits.sum() // (horizon * self.replan)
        _plan(self._replace(progress=progress, budget=self.budget._replace(seconds=0.0)))

    def estimate(self, task: Task) -> Estimate:
        return self.counts.solved(task)


@kernel
def _plan(ucbvi: UCBVI) -> None:
    ucbvi.plan()
