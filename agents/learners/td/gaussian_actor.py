"""Actor-critics for continuous actions: a Gaussian policy around the output of a function."""

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np

from bellmesh.agents.contract import Estimate, Needs, Task, Transition, learner
from bellmesh.agents.functions.features import FeatureOptions
from bellmesh.agents.functions.linear import function_of, value_function
from bellmesh.agents.functions.step_size import FunctionStepSize
from bellmesh.agents.functions.table import Stepping
from bellmesh.agents.functions.traces import traces_for
from bellmesh.agents.learners import estimates
from bellmesh.agents.policies.actors import Actuator
from bellmesh.agents.state import Averaged, Summed, part
from bellmesh.core.jit.intrinsics import read
from bellmesh.core.options import in_range
from bellmesh.core.streams import Stream

_STEP_SIZE = 0.15
_ERROR_MEMORY = 1000
_MOST_REPEATS = 5.0


@dataclasses.dataclass(frozen=True)
class ActorOptions:
    """The options of a Gaussian actor."""

    noise: float = 0.5
    """The standard deviation of an action at first, as a share of half its range. It falls slowly."""
    actor_step_size: float | None = None


@part
class GaussianActor(NamedTuple):
    mean: Any
    actuator: Actuator
    variance: Averaged
    """Of the critic's recent errors."""
    steps: Summed
    noise: float

    @classmethod
    def of(cls, task: Task, feature_options: FeatureOptions, actor_options: ActorOptions) -> "GaussianActor":
        step_size = _STEP_SIZE if actor_options.actor_step_size is None else actor_options.actor_step_size
        in_range("actor_step_size", step_size, 1e-12, 1)
        in_range("noise", actor_options.noise, 1e-9)
        features, rate = feature_options.build(task.observations, task.lanes), FunctionStepSize.fixed(task, step_size)
        mean = function_of(features, task.choices, rate, task.seed + 1)
        return cls(mean, Actuator.of(task.actions), np.zeros(1), np.zeros(1), float(actor_options.noise))

    def choose(self, lane: int, state: Any, rng: Stream) -> tuple[Any, float]:
        """A continuous action has no probability."""
        row, noise = self.mean.locate(lane, state), self.noise / (1 + self.steps[0] / 1e5) ** 0.25
        for i in range(len(self.actuator.centre)):
            self.actuator.put(i, self.actuator.clipped(i, self.mean.values[row, i]) + noise * rng.normal())
        return read(self.actuator.action, 0), math.nan

    def surprise(self, step: Transition, error: float) -> float:
        """The critic's error, in standard deviations of its recent errors."""
        self.mean.note(step)
        self.steps[0] += 1
        self.variance[0] += (error * error - self.variance[0]) / min(self.steps[0], _ERROR_MEMORY)
        return float(error / math.sqrt(self.variance[0] + 1e-300))

    def move(self, lane: int, step: Transition, times: float) -> None:
        """Move the mean toward the action taken, or away if `times` is negative."""
        for i in range(len(self.actuator.centre)):
            row = self.mean.locate(lane, step.state)
            mean = self.actuator.clipped(i, self.mean.values[row, i])
            self.mean.update(row, i, mean + times * (self.actuator.number(i, step.action) - mean))


class _Critic:
    """What the two learners share: all but how far the actor moves for a given surprise."""

    def begin(self: Any, lane: int) -> None:
        self.traces.clear(lane)

    def act(self: Any, lane: int, state: Any, legal: Any, rng: Stream) -> Any:
        return self.actor.choose(lane, state, rng)

    def learn(self: Any, lane: int, step: Transition, rng: Stream) -> None:
        self.critic.note(step)
        value = self.critic.values[self.critic.locate(lane, step.state), 0]
        goal = step.target(self.critic.values[self.critic.locate(lane, step.next_state), 0])
        times = self.times(self.actor.surprise(step, goal - value))
        if times:
            self.actor.move(lane, step, times)
        self.traces.update(self.critic, lane, step.state, 0, goal, step.discount)
        if step.terminated | step.truncated:
            self.traces.finish(self.critic, lane)

    def estimate(self: Any, task: Task) -> Estimate:
        return estimates.estimate_from_actor(self.actor.mean, self.critic, task)


def parts_for(
    task: Task, stepping: Stepping, feature_options: FeatureOptions, actor_options: ActorOptions, trace: float | None
) -> Any:
    critic = value_function(task, feature_options, stepping, 1)
    return (GaussianActor.of(task, feature_options, actor_options), critic, traces_for(task, trace, critic))


_CONTINUOUS = Needs(continuous_observations=True, actions="continuous")


@learner(needs=_CONTINUOUS, defaults=_Critic)
class GaussianActorCritic(NamedTuple):
    """`actor-critic` with continuous actions: the mean follows the natural gradient, the error times the deviation."""

    actor: GaussianActor
    critic: Any
    traces: Any

    @classmethod
    def build(
        cls,
        task: Task,
        stepping: Stepping,
        feature_options: FeatureOptions,
        actor_options: ActorOptions,
        trace: float | None,
    ) -> Any:
        return cls(*parts_for(task, stepping, feature_options, actor_options, trace))

    def times(self, surprise: float) -> float:
        return min(_MOST_REPEATS, max(-_MOST_REPEATS, surprise))


@learner(needs=_CONTINUOUS, defaults=_Critic)
class CACLA(NamedTuple):
    """Moves its actor toward a continuous action only when that did better than expected.

    With `scaled`, it moves once for each standard deviation by which it did (van Hasselt and Wiering, 2007).
    """

    actor: GaussianActor
    critic: Any
    traces: Any
    scaled: bool

    @classmethod
    def build(
        cls,
        task: Task,
        stepping: Stepping,
        feature_options: FeatureOptions,
        actor_options: ActorOptions,
        trace: float | None = None,
        scaled: bool = False,
    ) -> "CACLA":
        return cls._make((*parts_for(task, stepping, feature_options, actor_options, trace), scaled))

    def times(self, surprise: float) -> float:
        if surprise <= 0:
            return 0.0
        return min(_MOST_REPEATS, float(np.ceil(surprise))) if self.scaled else 1.0
