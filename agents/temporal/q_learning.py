"""Q-learning (Watkins, 1989)."""

from typing import Any, NamedTuple

from ...core.streams import Stream
from ..learner import Estimate, Task, Transition, learner
from ..parts.exploration import EpsilonGreedy, Exploring, best_value
from ..parts.table import Stepping, Table


@learner
class QLearning(NamedTuple):
    """Learns the optimal action values, whatever policy it follows."""

    q: Table
    explore: EpsilonGreedy
    discount: float

    @classmethod
    def build(cls, task: Task, exploring: Exploring, stepping: Stepping) -> "QLearning":
        return cls(Table.of(task, stepping, task.shape), exploring.rule(task), task.objective.discount)

    def act(self, lane: int, state: int, legal: Any, rng: Stream) -> tuple[int, float]:
        return self.explore.choose(self.q.values[state], legal, rng)

    def learn(self, lane: int, step: Transition, rng: Stream) -> None:
        future = self.discount * best_value(self.q.values[step.next_state], step.next_legal)
        self.q.update(step.state, step.action, step.reward + (0.0 if step.terminated else future))

    def estimate(self, task: Task) -> Estimate:
        return Estimate.greedy(self.q.values, self.q.visits > 0)
