"""Temporal-difference prediction (Sutton, 1988)."""

from typing import NamedTuple

from bellmesh.agents.contract import (
    Choice,
    Chooser,
    EligibilityTraces,
    Estimate,
    Legal,
    Needs,
    Task,
    Transition,
    ValueFunction,
    learner,
)
from bellmesh.agents.functions.building import value_function
from bellmesh.agents.functions.features import FeatureOptions
from bellmesh.agents.functions.step_size import Stepping
from bellmesh.agents.functions.traces import traces_for
from bellmesh.agents.learners import estimates
from bellmesh.core.spaces import Encoded
from bellmesh.core.streams import Stream


@learner(needs=Needs(passive=True, continuous_observations=True, actions="any"))
class TD(NamedTuple):
    """Moves each state's value toward the reward plus the next state's value; with traces, earlier ones too.

        V(s) <- V(s) + alpha (r + gamma V(s') - V(s))

    With `trace` above 0 this is TD(lambda). The paper's traces accumulate. Here a table's are replacing, and a function
    learns from truncated lambda-returns instead.
    """

    policy: Chooser
    """The policy that it follows and evaluates."""
    v: ValueFunction
    """V: a table of shape (S, 1), or a function with one output."""
    traces: EligibilityTraces

    @classmethod
    def build(cls, task: Task, stepping: Stepping, feature_options: FeatureOptions, trace: float | None = None) -> TD:
        """`stepping` sets the step size, and `feature_options` the table or function.

        `trace` is lambda: by default 0 for a table, and 0.9 with features.
        """
        v = value_function(task, feature_options, stepping, 1)
        return cls(task.followed(), v, traces_for(task, trace, v))

    def begin(self, lane: int) -> None:
        self.traces.clear(lane)

    def act(self, lane: int, state: Encoded, legal: Legal, rng: Stream) -> Choice:
        return self.policy.choose(state, 0, legal, rng)

    def learn(self, lane: int, step: Transition, rng: Stream) -> None:
        self.v.note(step)
        future = self.v.values[self.v.locate(lane, step.next_state), 0]
        self.traces.update(self.v, lane, step.state, 0, step.target(future), step.discount)
        if step.terminated | step.truncated:
            self.traces.finish(self.v, lane)

    def estimate(self, task: Task) -> Estimate:
        return estimates.estimate_from_v(self.v, task)
