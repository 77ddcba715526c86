"""Evolution strategies over a policy's parameters."""

import dataclasses
import functools
import math
from typing import Any, Literal, NamedTuple

import numpy as np

from bellmesh.agents.contract import Estimate, Needs, Task, Traits, Transition, learner
from bellmesh.agents.functions.features import FeatureOptions
from bellmesh.agents.functions.linear import function_of
from bellmesh.agents.functions.step_size import FunctionStepSize
from bellmesh.agents.learners import estimates
from bellmesh.agents.policies.actors import PythonChooser, picker_for
from bellmesh.agents.state import Kept, Scratch, Summed, part
from bellmesh.core.arrays import Floats
from bellmesh.core.errors import InputError
from bellmesh.core.options import in_range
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
class _Weights(NamedTuple):
    """A candidate is the weights of a function, whose outputs are the action or a preference for each."""

    function: Any
    picker: Any

    def is_ready(self) -> bool:
        return bool(self.function.features.scaler.is_ready())

    def note(self, step: Transition) -> None:
        self.function.features.scaler.note(step.state)

    def choose(self, candidate: Floats, lane: int, state: Any, age: int, legal: Any, rng: Stream) -> Any:
        row = self.function.features.row(lane, state)
        self.function.evaluate(row, candidate)
        return self.picker.pick(self.function.values[row], legal)

    def estimate(self, mean: Floats, task: Task) -> Estimate:
        return estimates.estimate_from_actor(
            self.function._replace(weights=mean[: len(self.function.weights)].copy()), None, task
        )


@part
class _Parameters(NamedTuple):
    """A candidate is the parameters of a user's rule."""

    asker: PythonChooser
    point: Scratch

    @classmethod
    def of(cls, task: Task) -> "_Parameters":
        point = np.zeros(len(task.tuning.ranges))

        @functools.lru_cache(1)
        def rule(key: bytes) -> Any:
            return task.tuning.rule(point, task.observations, task.actions)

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

    def choose(self, candidate: Floats, lane: int, state: Any, age: int, legal: Any, rng: Stream) -> Any:
        for i in range(len(self.point)):
            self.point[i] = candidate[i]
        return self.asker.choose(state, age, legal, rng)

    def estimate(self, mean: Floats, task: Task) -> Estimate:
        found = {"parameters": task.tuning.parameters(mean)}
        return Estimate(None, policy=task.tuning.rule(mean, task.observations, task.actions), details=found)


@learner(needs=_NEEDS)
class Evolution(NamedTuple):
    """Searches a policy's parameters by the returns of whole episodes, with no gradient and no values.

    Each episode tries the candidate that has been tried least. A generation ends with the first round by which all
    have finished `episodes`, whichever workers ran them.
    """

    policy: Any
    strategy: Any
    tries: Summed
    lanes: Kept
    earned: Kept
    """Each lane's return so far, and the weight of its next reward."""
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
    ) -> "Evolution":
        """`sigma` is the spread of the first candidates."""
        from bellmesh.agents.learners.policy_search.strategies import Strategy

        in_range("sigma", sigma, 1e-9)
        in_range("episodes", episodes, 1)
        policy: Any
        if task.tuning:
            policy, mean = _Parameters.of(task), np.zeros(len(task.tuning.ranges))
        else:
            features = feature_options.build(task.observations, task.lanes, "linear", 100)
            function = function_of(features, task.choices, FunctionStepSize.fixed(task), task.seed)
            policy = _Weights(function, picker_for(task.actions))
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

    def act(self, lane: int, state: Any, legal: Any, rng: Stream) -> Any:
        own = self.lanes[lane]
        if own[_CANDIDATE] < 0:
            own[_CANDIDATE], own[_AGE] = self.least_tried(rng), 0
            own[_GENERATION] = self.strategy.generation() if self.policy.is_ready() else -1
            self.tries[own[_CANDIDATE], _BEGUN] += 1
            self.earned[lane, 0], self.earned[lane, 1] = 0.0, 1.0
        own[_AGE] += 1
        return self.policy.choose(self.strategy.samples[own[_CANDIDATE]], lane, state, own[_AGE] - 1, legal, rng)

    def least_tried(self, rng: Stream) -> int:
        """Workers cannot see each other's choices within a round, so each starts looking somewhere at random."""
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
        """Later generations get more episodes, since their candidates differ less."""
        if self.tries[:, _ENDED].min() >= self.episodes + self.strategy.generation() // 20:
            self.strategy.tell(self.tries[:, _TOTAL] / self.tries[:, _ENDED])
            self.tries[:] = 0

    def estimate(self, task: Task) -> Estimate:
        found = self.policy.estimate(self.strategy.mean, task)
        return dataclasses.replace(found, details={**found.details, "generations": self.strategy.generation()})  # type: ignore[no-any-return]
