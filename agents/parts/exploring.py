"""The options that say how a learner explores, and the `Explorer` that they make."""

import dataclasses
from dataclasses import dataclass
from typing import Literal

import numpy as np

from bellmesh.agents.contract import Explorer, Task, table_shape
from bellmesh.agents.functions.features import FeatureOptions
from bellmesh.agents.parts.curiosity import Curiosity
from bellmesh.agents.parts.exploration import EpsilonGreedy, Softmax
from bellmesh.agents.parts.schedules import ConstantSchedule, Schedule, StateSchedule, StepSchedule
from bellmesh.core.objective import MAX_REWARD
from bellmesh.core.options import in_range

_DECAY_VISITS = 100.0
_DECAY_STEPS = 1000.0
_RELATIVE_TEMPERATURE = 0.5


@dataclass(frozen=True)
class Exploring:
    """The options that set how a learner explores.

    A learner takes them by having a parameter of this type in `build`, and calls `rule` for its `Explorer`.

    Among the k legal actions, with f = 1 / sqrt(1 + n / decay):

        epsilon-greedy:  p(a) = epsilon f / k + (1 - epsilon f) * [a is a best action] / (best actions)
        softmax:         p(a) = epsilon f / k + (1 - epsilon f) * softmax(Q / (temperature f))[a]
    """

    explore: Literal["epsilon-greedy", "softmax"] | None = None
    """Which of the two to use. By default softmax if a `temperature` is given, and otherwise the learner's choice."""
    epsilon: float | None = None
    """The probability of a uniformly random action. By default 0 if a `temperature` is given, and otherwise the
    learner's choice, usually 0.3. If given, it is constant unless `decay` is given too.
    """
    temperature: float | None = None
    """The softmax's temperature, in the units of the values. By default half the range of the state's values, so that
    units do not matter. If given, it is constant unless `decay` is given too.
    """
    decay: float | None = None
    """The scale of the decay above, where n counts the visits to a state or, with features, all steps. 0 turns decay
    off. `rule` has the default.
    """
    optimism: float = 0.0
    """The value that every action starts with. A learner passes it as `initial` when it builds its values."""
    curiosity: Literal["count", "error"] | None = None
    """Also seek novelty, as measured by a "count" of visits or by the "error" of prediction. See `Curiosity`."""
    curiosity_weight: float = 1.0
    """The most that novelty can add to an action's value when an action is chosen."""
    memory: float | None = None
    """For a world that changes: rest on about this many recent visits. Exploration then does not decay by default."""

    def greedy_unless_stated(self) -> Exploring:
        """Return these options with epsilon 0 unless it was given, for a learner that explores by its own optimism."""
        return dataclasses.replace(self, epsilon=self.epsilon or 0.0)

    def rule(
        self,
        task: Task,
        on_policy: bool = False,
        default: str = "epsilon-greedy",
        usual: float = 0.3,
        feature_options: FeatureOptions = FeatureOptions(),
    ) -> Explorer:
        """Check the options and build the `Explorer`.

        `default` and `usual` are the learner's defaults for `explore` and `epsilon`. `on_policy` says that it learns
        the values of the policy that it follows. `feature_options` should be those of its value function.

        By default exploration decays where it would otherwise bias the values or cost reward: on policy, online, or
        with features. `decay` is then 100 visits for a table and 1,000 steps with features. Giving `epsilon`,
        `temperature` or `memory` turns that default off.
        """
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
        schedule: Schedule = ConstantSchedule(1.0)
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
