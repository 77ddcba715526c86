"""Actor-critics for continuous actions: a Gaussian policy around the output of a function."""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bellmesh.agents.contract import (
    Choice,
    EligibilityTraces,
    Estimate,
    Legal,
    Needs,
    Task,
    Transition,
    ValueFunction,
    learner,
)
from bellmesh.agents.functions.building import function_of, value_function
from bellmesh.agents.functions.features import FeatureOptions
from bellmesh.agents.functions.step_size import FunctionStepSize, Stepping
from bellmesh.agents.functions.traces import traces_for
from bellmesh.agents.learners import estimates
from bellmesh.agents.policies.actors import Actuator
from bellmesh.agents.state import Averaged, Summed, part
from bellmesh.core.jit.intrinsics import read
from bellmesh.core.options import in_range
from bellmesh.core.spaces import Encoded
from bellmesh.core.streams import Stream

_STEP_SIZE = 0.15
_ERROR_MEMORY = 1000
_LARGEST_GAIN = 5.0


@dataclasses.dataclass(frozen=True)
class ActorOptions:
    """The options of an actor."""

    noise: float = 0.5
    """The first standard deviation of a continuous action, as a share of half its range. It falls slowly."""
    actor_step_size: float | None = None
    """The actor's step size. For continuous actions it is 0.15 by default, and falls slowly."""


@part
class GaussianActor(NamedTuple):
    """The policy N(mu(s), sigma^2 I), in units in which each bounded dimension of the action runs from -1 to 1.

    sigma is not learned: after t steps it is `noise` / (1 + t / 100000)^(1/4). Both mu and the action are clipped to
    the bounds.
    """

    mean: ValueFunction
    """mu, with an output for each dimension of the action."""
    actuator: Actuator
    variance: Averaged
    """The running mean of the squared TD error over about the last 1000 steps, of shape (1,)."""
    steps: Summed
    """t, of shape (1,)."""
    noise: float

    @classmethod
    def of(cls, task: Task, feature_options: FeatureOptions, actor_options: ActorOptions) -> GaussianActor:
        step_size = _STEP_SIZE if actor_options.actor_step_size is None else actor_options.actor_step_size
        in_range("actor_step_size", step_size, 1e-12, 1)
        in_range("noise", actor_options.noise, 1e-9)
        features, rate = feature_options.build(task.observations, task.lanes), FunctionStepSize.fixed(task, step_size)
        mean = function_of(features, task.choices, rate, task.seed + 1)
        return cls(mean, Actuator.of(task.actions), np.zeros(1), np.zeros(1), float(actor_options.noise))

    def choose(self, lane: int, state: Encoded, rng: Stream) -> Choice:
        """Draw an action. Its probability is given as NaN, since a continuous action has only a density."""
        row, noise = self.mean.locate(lane, state), self.noise / (1 + self.steps[0] / 1e5) ** 0.25
        for i in range(len(self.actuator.centre)):
            self.actuator.put(i, self.actuator.clipped(i, self.mean.values[row, i]) + noise * rng.normal())
        return read(self.actuator.action, 0), math.nan

    def standardised(self, step: Transition, error: float) -> float:
        """Count a step, and return its TD error over the root mean square of the recent ones."""
        self.mean.note(step)
        self.steps[0] += 1
        self.variance[0] += (error * error - self.variance[0]) / min(self.steps[0], _ERROR_MEMORY)
        return float(error / math.sqrt(self.variance[0] + 1e-300))

    def move(self, lane: int, step: Transition, gain: float) -> None:
        """mu(s) <- mu(s) + beta gain (a - mu(s)), where beta is the actor's step size."""
        for i in range(len(self.actuator.centre)):
            row = self.mean.locate(lane, step.state)
            mean = self.actuator.clipped(i, self.mean.values[row, i])
            self.mean.update(row, i, mean + gain * (self.actuator.number(i, step.action) - mean))


class _GaussianLearner:
    """The methods that the two learners share. They differ only in their `gain`."""

    actor: GaussianActor
    critic: ValueFunction
    traces: EligibilityTraces
    gain: Callable[[float], float]
    """From a standardised TD error to the multiple of its step by which the actor moves."""

    def begin(self, lane: int) -> None:
        self.traces.clear(lane)

    def act(self, lane: int, state: Encoded, legal: Legal, rng: Stream) -> Choice:
        return self.actor.choose(lane, state, rng)

    def learn(self, lane: int, step: Transition, rng: Stream) -> None:
        self.critic.note(step)
        value = self.critic.values[self.critic.locate(lane, step.state), 0]
        target = step.target(self.critic.values[self.critic.locate(lane, step.next_state), 0])
        gain = self.gain(self.actor.standardised(step, target - value))
        if gain:
            self.actor.move(lane, step, gain)
        self.traces.update(self.critic, lane, step.state, 0, target, step.discount)
        if step.terminated | step.truncated:
            self.traces.finish(self.critic, lane)

    def estimate(self, task: Task) -> Estimate:
        return estimates.estimate_from_actor(self.actor.mean, self.critic, task)


def _parts_for(
    task: Task, stepping: Stepping, feature_options: FeatureOptions, actor_options: ActorOptions, trace: float | None
) -> tuple[GaussianActor, ValueFunction, EligibilityTraces]:
    """The actor, the critic and the critic's traces."""
    critic = value_function(task, feature_options, stepping, 1)
    return (GaussianActor.of(task, feature_options, actor_options), critic, traces_for(task, trace, critic))


_CONTINUOUS = Needs(continuous_observations=True, actions="continuous")


@learner(needs=_CONTINUOUS, defaults=_GaussianLearner)
class GaussianActorCritic(NamedTuple):
    """`actor-critic` for continuous actions: the mean of a Gaussian policy follows the natural gradient.

    With z the TD error delta over its recent root mean square, and beta the actor's step size:

        delta =  r + gamma V(s') - V(s)
        V(s)  <- V(s) + alpha delta
        mu(s) <- mu(s) + beta clip(z, -5, 5) (a - mu(s))

    The textbook's update is delta (a - mu(s)) / sigma^2. Dropping sigma^2 makes it the natural gradient, and using z
    makes it independent of the units of reward. V has one output, and mu one for each dimension of the action.
    """

    actor: GaussianActor
    critic: ValueFunction
    traces: EligibilityTraces

    @classmethod
    def build(
        cls,
        task: Task,
        stepping: Stepping,
        feature_options: FeatureOptions,
        actor_options: ActorOptions,
        trace: float | None,
    ) -> GaussianActorCritic:
        """The options are those of `CACLA.build`."""
        return cls(*_parts_for(task, stepping, feature_options, actor_options, trace))

    def gain(self, error: float) -> float:
        return min(_LARGEST_GAIN, max(-_LARGEST_GAIN, error))


@learner(needs=_CONTINUOUS, defaults=_GaussianLearner)
class CACLA(NamedTuple):
    """Moves its actor toward a continuous action only when that did better than expected.

    This is the continuous actor-critic learning automaton (van Hasselt and Wiering, 2007). With beta the actor's step
    size:

        delta =  r + gamma V(s') - V(s)
        V(s)  <- V(s) + alpha delta
        mu(s) <- mu(s) + beta k (a - mu(s))    if delta > 0

    k is 1 or, with `scaled`, delta over its recent root mean square, rounded up and at most 5. The paper's CACLA+Var
    repeats the update k times, where this makes one that is k times as large. V has one output, and mu one for each
    dimension of the action.
    """

    actor: GaussianActor
    critic: ValueFunction
    traces: EligibilityTraces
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
    ) -> CACLA:
        """`stepping` sets alpha, `actor_options` beta and the noise, and `feature_options` the features of both parts.

        `trace` is the critic's lambda: by default 0 for a table, and 0.9 with features. `scaled` makes the actor move
        further for a larger TD error.
        """
        return cls(*_parts_for(task, stepping, feature_options, actor_options, trace), scaled)

    def gain(self, error: float) -> float:
        if error <= 0:
            return 0.0
        return min(_LARGEST_GAIN, float(np.ceil(error))) if self.scaled else 1.0
