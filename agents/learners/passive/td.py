"""Temporal-difference prediction (Sutton, 1988)."""

from typing import Any, NamedTuple

from bellmesh.agents.contract import Estimate, Needs, Task, Transition, learner
from bellmesh.agents.functions.features import FeatureOptions
from bellmesh.agents.functions.linear import value_function
from bellmesh.agents.functions.table import Stepping
from bellmesh.agents.functions.traces import traces_for
from bellmesh.agents.learners import estimates
from bellmesh.core.streams import Stream


@learner(needs=Needs(passive=True, continuous_observations=True, actions="any"))
class TD(NamedTuple):
    """Moves each state's value toward the reward plus the next state's value; with traces, earlier ones too."""

    policy: Any
    v: Any
    traces: Any

    @classmethod
    def build(cls, task: Task, stepping: Stepping, feature_options: FeatureOptions, trace: float | None = None) -> "TD":
        v = value_function(task, feature_options, stepping, 1)
        return cls(task.followed(), v, traces_for(task, trace, v))

    def begin(self, lane: int) -> None:
        self.traces.clear(lane)

    def act(self, lane: int, state: Any, legal: Any, rng: Stream) -> Any:
        return self.policy.choose(state, 0, legal, rng)

    def learn(self, lane: int, step: Transition, rng: Stream) -> None:
        self.v.note(step)
        future = self.v.values[self.v.locate(lane, step.next_state), 0]
        self.traces.update(self.v, lane, step.state, 0, step.target(future), step.discount)
        if step.terminated | step.truncated:
            self.traces.finish(self.v, lane)

    def estimate(self, task: Task) -> Estimate:
        return estimates.estimate_from_v(self.v, task)
