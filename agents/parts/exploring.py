"""The options that say how a learner explores, and the `Explorer` that they make."""

import dataclasses
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from bellmesh.agents.contract import Explorer, Task, table_shape
from bellmesh.agents.functions.features import FeatureOptions
from bellmesh.agents.parts.curiosity import Curiosity
from bellmesh.agents.parts.exploration import ConstantSchedule, EpsilonGreedy, Softmax, StateSchedule, StepSchedule
from bellmesh.core.objective import MAX_REWARD
from bellmesh.core.options import in_range

_DECAY_VISITS = 100.0

_DECAY_STEPS = 1000.0

_RELATIVE_TEMPERATURE = 0.5


@dataclass(frozen=True)
class Exploring:
    """The options that set how a learner explores."""

    explore: Literal["epsilon-greedy", "softmax"] | None = None
    epsilon: float | None = None
    """The probability of a random action. If given, it is constant unless `decay` is given too."""
    temperature: float | None = None
    """Of the softmax, likewise. By default half the spread of the state's values, so that units do not matter."""
    decay: float | None = None
    """After n visits to a state, epsilon and temperature are divided by sqrt(1 + n / decay). 0 turns this off.
    With features, n counts all steps.
    """
    optimism: float = 0.0
    """The value that every action starts with."""
    curiosity: Literal["count", "error"] | None = None
    curiosity_weight: float = 1.0
    memory: float | None = None
    """Rest on about this many recent visits, for a world that changes. Exploration then stops decaying."""

    def greedy_unless_stated(self) -> "Exploring":
        """For a learner that explores through its own optimism."""
        return dataclasses.replace(self, epsilon=self.epsilon or 0.0)

    def rule(
        self,
        task: Task,
        on_policy: bool = False,
        default: str = "epsilon-greedy",
        usual: float = 0.3,
        feature_options: FeatureOptions = FeatureOptions(),
    ) -> Explorer:
        """Exploration decays by default where it would otherwise bias the values or, online, cost reward."""
        actions = task.choices
        is_table = feature_options.kind(task.observations) == "table" and bool(
            table_shape(task.observations, task.actions)
        )
        is_softmax = (self.explore or ("softmax" if self.temperature is not None else default)) == "softmax"
        is_stated = self.epsilon is not None or self.temperature is not None or self.memory is not None
        decays = (on_policy or task.mode == "online" or not is_table) and not is_stated
        decay = (_DECAY_VISITS if is_table else _DECAY_STEPS) * decays if self.decay is None else self.decay
        epsilon = (0.0 if self.temperature is not None else usual) if self.epsilon is None else self.epsilon
        in_range("epsilon", epsilon, 0, 1)
        in_range("decay", decay, 0)
        in_range("optimism", self.optimism, -MAX_REWARD, MAX_REWARD)
        schedule: Any = ConstantSchedule(1.0)
        if decay and is_table:
            schedule = StateSchedule(np.zeros(task.shape[0]), np.ones(task.shape[0]), 1 / decay)
        elif decay:
            schedule = StepSchedule(np.zeros(1), 1 / decay)
        rule: Explorer = EpsilonGreedy(schedule, float(epsilon))
        if is_softmax:
            in_range("temperature", self.temperature or 0, 0, MAX_REWARD)
            scale = (0.0, _RELATIVE_TEMPERATURE) if self.temperature is None else (float(self.temperature), 0.0)
            rule = Softmax(schedule, np.zeros(actions), float(epsilon), *scale)
        if self.curiosity is None:
            return rule
        in_range("curiosity_weight", self.curiosity_weight, 0, MAX_REWARD)

        return Curiosity.of(task, feature_options, rule, self.curiosity_weight, self.curiosity == "error")
