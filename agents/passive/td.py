"""Temporal-difference prediction (Sutton, 1988)."""

from typing import Any, NamedTuple

from ...core.streams import Stream
from ..learner import Estimate, Needs, Task, Transition, learner, target
from ..parts.follower import Follower
from ..parts.table import Stepping, Table
from ..parts.traces import traces_for


@learner(needs=Needs(passive=True))
class TD(NamedTuple):
    """Moves each state's value toward the reward plus the next state's value; with traces, earlier ones too."""

    policy: Follower
    v: Table
    traces: Any
    discount: float

    @classmethod
    def build(cls, task: Task, stepping: Stepping, trace: float = 0.0) -> "TD":
        states = task.shape[0]
        v = Table.of(task, stepping, (states, 1))
        return cls(Follower.of(task.policy), v, traces_for(task, trace, states), task.objective.discount)

    def begin(self, lane: int) -> None:
        self.traces.clear(lane)

    def act(self, lane: int, state: int, legal: Any, rng: Stream) -> tuple[int, float]:
        return self.policy.choose(state, 0, legal, rng)

    def learn(self, lane: int, step: Transition, rng: Stream) -> None:
        self.traces.update(self.v, lane, step.state, 0, target(step, self.discount, self.v.values[step.next_state, 0]))

    def estimate(self, task: Task) -> Estimate:
        return Estimate.passive(self.v.values, self.v.visits)
