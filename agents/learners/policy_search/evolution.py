"""Evolution strategies over a policy's parameters."""

import dataclasses
import functools
import math
from typing import Literal, NamedTuple

import numpy as np

from bellmesh.agents.contract import (
    Choice,
    Estimate,
    Legal,
    Needs,
    Policy,
    Task,
    Traits,
    Transition,
    TunableRule,
    learner,
)
from bellmesh.agents.functions.building import function_of
from bellmesh.agents.functions.features import FeatureOptions
from bellmesh.agents.functions.function import Function
from bellmesh.agents.functions.step_size import FunctionStepSize
from bellmesh.agents.learners import estimates
from bellmesh.agents.learners.policy_search.strategies import Strategy
from bellmesh.agents.policies.actors import Actuator, Argmax, PythonChooser, picker_for
from bellmesh.agents.state import Kept, Scratch, Summed, part
from bellmesh.agents.state.roles import replaced
from bellmesh.core.arrays import Floats
from bellmesh.core.errors import InputError
from bellmesh.core.options import in_range
from bellmesh.core.spaces import Encoded
from bellmesh.core.streams import Stream

_CANDIDATE, _GENERATION, _AGE = range(3)
_BEGUN, _ENDED, _TOTAL = range(3)
_MOST_NUMBERS = 2**26
_NEEDS = Needs(
    ("discounted", "total", "horizon", "average"),
    longest_round=2**12,
    continuous_observations=True,
    actions="any",
    whole_episodes=True,
    lanes=1,
)


@part
class _FunctionWeights(NamedTuple):
    """Policies whose parameters are the weights of a function, which gives the action or a preference for each."""

    function: Function
    picker: Argmax | Actuator

    def is_ready(self) -> bool:
        """Whether the features' input scale is fixed. Until then candidates' returns cannot be compared."""
        return bool(self.function.features.scaler.is_ready())

    def note(self, step: Transition) -> None:
        self.function.features.scaler.note(step.state)

    def choose(self, candidate: Floats, lane: int, state: Encoded, age: int, legal: Legal, rng: Stream) -> Choice:
        row = self.function.features.row(lane, state)
        self.function.evaluate(row, candidate)
        return self.picker.pick(self.function.values[row], legal)

    def estimate(self, mean: Floats, task: Task) -> Estimate:
        at_mean = replaced(self.function, {"weights": mean[: len(self.function.weights)].copy()})
        return estimates.estimate_from_actor(at_mean, None, task)


@part
class _RuleParameters(NamedTuple):
    """Policies whose parameters are those of a user's rule, each scaled to run from -1 to 1."""

    chooser: PythonChooser
    point: Scratch
    """The candidate that is acting, from which `chooser` makes the rule."""

    @classmethod
    def of(cls, tuning: TunableRule, task: Task) -> _RuleParameters:
        point = np.zeros(len(tuning.ranges))

        @functools.lru_cache(1)
        def rule(key: bytes) -> Policy:
            return tuning.rule(point, task.observations, task.actions)

        return cls(
            PythonChooser.of(
                lambda state, step: rule(point.tobytes()).advice(state, step, ()), task.observations, task.actions
            ),
            point[:],
        )

    def is_ready(self) -> bool:
        return True

    def note(self, step: Transition) -> None:
        pass

    def choose(self, candidate: Floats, lane: int, state: Encoded, age: int, legal: Legal, rng: Stream) -> Choice:
        for i in range(len(self.point)):
            self.point[i] = candidate[i]
        return self.chooser.choose(state, age, legal, rng)

    def estimate(self, mean: Floats, task: Task) -> Estimate:
        assert task.tuning is not None
        found = {"parameters": task.tuning.parameters(mean)}
        return Estimate(None, policy=task.tuning.rule(mean, task.observations, task.actions), details=found)


@learner(needs=_NEEDS)
class Evolution(NamedTuple):
    """Searches a policy's parameters by the returns of whole episodes, with no gradient and no values.

    Each of a generation's P candidates is scored by the mean, over its episodes, of the return sum_t gamma^t r_t.
    `Strategy` has the equations that make the next generation from those scores.

    The papers evaluate a generation in lockstep. Here each episode tries the candidate that has been tried least, and
    generation g ends with the first round by which all have finished `episodes` + g // 20, whichever workers ran them.
    An episode does not count if it outlives its generation, or if an action was imposed on it. The result is the policy
    at the mean of the search distribution, and not the best candidate seen.
    """

    policy: _FunctionWeights | _RuleParameters
    """What turns a candidate into actions."""
    strategy: Strategy
    tries: Summed
    """For each candidate: the episodes begun, those finished, and the sum of their returns. Its shape is (P, 3)."""
    lanes: Kept
    """For each lane: its candidate, that one's generation, and the steps so far. Its shape is (L, 3)."""
    earned: Kept
    """For each lane: the return so far, and the discount of its next reward. Its shape is (L, 2)."""
    episodes: int

    @classmethod
    def build(
        cls,
        task: Task,
        feature_options: FeatureOptions,
        method: Literal["cma", "es"] | None = None,
        population: int | None = None,
        episodes: int = 1,
        sigma: float = 0.5,
    ) -> Evolution:
        """`method` is CMA-ES ("cma") or the isotropic strategy ("es"); by default CMA-ES for up to 300 parameters.

        `population` is P, which by default grows with the log of the number of parameters. `episodes` is how many score
        each candidate at first, and `sigma` the standard deviation of the first candidates. `feature_options` chooses
        the policy's function, unless a rule is being tuned.
        """
        in_range("sigma", sigma, 1e-9)
        in_range("episodes", episodes, 1)
        policy: _FunctionWeights | _RuleParameters
        if task.tuning:
            policy, mean = _RuleParameters.of(task.tuning, task), np.zeros(len(task.tuning.ranges))
        else:
            features = feature_options.build(task.observations, task.lanes, "linear", 100)
            function = function_of(features, task.choices, FunctionStepSize.fixed(task), task.seed)
            policy = _FunctionWeights(function, picker_for(task.actions))
            mean = function.weights
        population = 8 + 6 * round(math.log(len(mean) + 1)) if population is None else population
        in_range("population", population, 4)
        if len(mean) * max(population, len(mean) * (method == "cma")) > _MOST_NUMBERS:
            raise InputError(
                f"{len(mean):,} parameters are too many to search. Use fewer features, or a learner such as sarsa."
            )
        strategy = Strategy.of(mean, sigma, population, method, task.seed)
        lanes = np.zeros((task.lanes, 3), np.int64), np.zeros((task.lanes, 2))
        return cls(policy, strategy, np.zeros((len(strategy.samples), 3)), *lanes, episodes)

    def begin(self, lane: int) -> None:
        self.lanes[lane, _CANDIDATE] = -1

    def act(self, lane: int, state: Encoded, legal: Legal, rng: Stream) -> Choice:
        own = self.lanes[lane]
        if own[_CANDIDATE] < 0:
            own[_CANDIDATE], own[_AGE] = self.least_tried(rng), 0
            own[_GENERATION] = self.strategy.generation() if self.policy.is_ready() else -1
            self.tries[own[_CANDIDATE], _BEGUN] += 1
            self.earned[lane, 0], self.earned[lane, 1] = 0.0, 1.0
        own[_AGE] += 1
        return self.policy.choose(self.strategy.samples[own[_CANDIDATE]], lane, state, own[_AGE] - 1, legal, rng)

    def least_tried(self, rng: Stream) -> int:
        """The candidate with the fewest episodes.

        Workers cannot see each other's choices within a round, so each breaks ties from a random starting point.
        """
        first = chosen = rng.below(len(self.tries))
        for i in range(first, first + len(self.tries)):
            one = i % len(self.tries)
            if (
                self.tries[one, _BEGUN] + self.tries[one, _ENDED]
                < self.tries[chosen, _BEGUN] + self.tries[chosen, _ENDED]
            ):
                chosen = one
        return chosen

    def learn(self, lane: int, step: Transition, rng: Stream) -> None:
        self.policy.note(step)
        self.earned[lane, 0] += self.earned[lane, 1] * step.reward
        self.earned[lane, 1] *= step.discount
        if step.imposed:  # The episode's return is no longer the candidate's own.
            self.lanes[lane, _GENERATION] = -1
        candidate = self.lanes[lane, _CANDIDATE]
        if (
            (step.terminated or step.truncated)
            and candidate >= 0
            and self.lanes[lane, _GENERATION] == self.strategy.generation()
        ):
            self.tries[candidate, _ENDED] += 1
            self.tries[candidate, _TOTAL] += self.earned[lane, 0]

    def traits(self, task: Task) -> Traits:
        return Traits(tabular=False)

    def settle(self) -> None:
        """End the generation if it is complete. Later ones get more episodes, since their candidates differ less."""
        if self.tries[:, _ENDED].min() >= self.episodes + self.strategy.generation() // 20:
            self.strategy.tell(self.tries[:, _TOTAL] / self.tries[:, _ENDED])
            self.tries[:] = 0

    def estimate(self, task: Task) -> Estimate:
        found = self.policy.estimate(self.strategy.mean, task)
        return dataclasses.replace(found, details={**found.details, "generations": self.strategy.generation()})
