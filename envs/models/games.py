"""Markov games: a world whose moves and rewards depend on what everyone does at once."""

import dataclasses
import functools
import hashlib
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bellmesh.core.arrays import Floats, Seeds, read_only, signed
from bellmesh.core.errors import InputError
from bellmesh.core.spaces import Discrete
from bellmesh.core.streams import Stream
from bellmesh.envs.description import Description, Mode
from bellmesh.envs.environment import Environment, Session
from bellmesh.envs.models.mdp import MDP
from bellmesh.envs.models.sampling import TableSimulator
from bellmesh.envs.rewards import first_unsound, why_unsound
from bellmesh.envs.simulator import Layout, SimulatorEnvironment, simulator

_STEP_SIZE, _EPSILON = 0.1, 0.1


@dataclass(frozen=True, eq=False, repr=False)
class Game(Environment):
    """A Markov game between the learner and an opponent, who move at the same time.

    As an environment it contains the opponent, and shows the state and the opponent's last action. Several other
    players count as one opponent, whose action is their joint action.
    """

    rules: MDP
    """Its action `own * others + other` is the joint one, and all must be legal. Its rewards are the learner's."""
    actions: Discrete
    other_actions: Discrete
    opponent: Floats | None = None
    """The opponent's policy, by state and action. With None it learns, by Q-learning in each lane."""
    other_reward: Floats | None = None
    """What a learning opponent gets for each state and joint action. By default, what the learner loses."""

    offers = ("a game",)

    def __post_init__(self) -> None:
        states, joint = self.rules.states.size, self.actions.size * self.other_actions.size
        if self.rules.actions.size != joint or len(self.rules.action) != states * joint:
            raise InputError(f"The rules of a game need all {joint} joint actions in every state.")
        if self.other_reward is not None and np.size(self.other_reward) != states * joint:
            raise InputError("other_reward needs a number for each state and joint action.")
        paid = np.asarray(() if self.other_reward is None else self.other_reward, float).ravel()
        if (at := first_unsound(paid)) is not None:
            raise InputError(f"The opponent's reward {paid[at]:g} {why_unsound(paid[at])}.")
        if self.opponent is not None:
            chances = np.asarray(self.opponent, float)
            if chances.shape not in ((states, self.other_actions.size), (self.other_actions.size,)) or not (
                (chances >= 0).all() and np.allclose(chances.sum(axis=-1), 1, atol=0.011)
            ):
                raise InputError(f"The opponent needs {self.other_actions.size} probabilities that sum to 1.")
            chances = np.broadcast_to(chances, (states, self.other_actions.size))
            object.__setattr__(self, "opponent", chances / chances.sum(axis=1, keepdims=True))

    @functools.cached_property
    def observations(self) -> Discrete:
        """Each state of the rules, after each of the opponent's actions or after none."""
        lasts = [*self.other_actions.labels(), "nothing"]
        names = tuple(f"{state} after {last}" for state in self.rules.states.labels() for last in lasts)
        return Discrete(len(names), names=names)

    @functools.cached_property
    def description(self) -> Description:
        return dataclasses.replace(
            self.rules.description, observations=self.observations, actions=self.actions, settable_states=0
        )

    @functools.cached_property
    def identity(self) -> str:
        more = (b"" if one is None else np.asarray(one, float).tobytes() for one in (self.opponent, self.other_reward))
        return hashlib.sha256(self.rules.identity.encode() + b"|".join(more)).hexdigest()[:32]

    @functools.cached_property
    def model(self) -> MDP | None:
        """The MDP that the game is against a fixed opponent, or None if the opponent learns."""
        if self.opponent is None:
            return None
        rules, others = self.rules, self.other_actions.size
        pair = np.repeat(np.arange(len(rules.action)), np.diff(rules.first_outcome))
        state, (action, other) = rules.pair_state[pair], np.divmod(rules.action[pair], others)
        start = np.pad(rules.start[:, None], ((0, 0), (others, 0))).ravel()
        model = MDP.from_transitions(
            state * (others + 1) + np.arange(others + 1)[:, None],
            *(action, rules.next_state * (others + 1) + other, rules.probability * self.opponent[state, other]),
            rules.outcome_rewards(),
            terminal=rules.terminal,
            states=self.observations,
            actions=self.actions,
            name=rules.name,
            start=start,
        )
        return dataclasses.replace(model, objective=rules.objective, step_limit=rules.step_limit, costs=rules.costs)

    def default_lanes(self, mode: Mode) -> int:
        """Each lane has its own opponent, so against one that learns the default is a single lane."""
        return 1 if self.opponent is None else super().default_lanes(mode)

    def open(self, seeds: Seeds) -> Session:
        if self.model is not None:
            return self.model.open(seeds)
        paid = -self.rules.reward if self.other_reward is None else np.asarray(self.other_reward, float).ravel()
        discount = min(0.99, self.rules.objective.discount if self.rules.objective else 0.9)
        made = _AgainstLearner(
            self.rules.simulator, read_only(paid), self.actions.size, self.other_actions.size, discount
        )
        return SimulatorEnvironment(self.rules.name, made, {}).open(seeds)

    def __getstate__(self) -> dict[str, object]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}


@simulator(boundscheck=True)
class _AgainstLearner(NamedTuple):
    """The simulator of a game whose opponent learns by epsilon-greedy Q-learning.

    A lane holds the game's state and then the opponent's table of action values, which outlasts episodes.
    """

    rules: TableSimulator
    paid: Floats
    actions: int
    others: int
    discount: float

    def describe(self) -> Layout:
        states = len(self.paid) // (self.actions * self.others)
        spaces = Discrete(states * (self.others + 1)), Discrete(self.actions)
        return Layout(*spaces, 1 + states * self.others, np.float64, self.rules.step_limit)

    def reset(self, state: Floats, rng: Stream) -> int:
        state[0] = self.rules.starts.draw(0, rng)[0]
        return signed(state[0]) * (self.others + 1) + self.others

    def step(self, state: Floats, action: int, rng: Stream) -> tuple[int, float, bool]:
        now = signed(state[0])
        other = rng.below(self.others) if rng.uniform() < _EPSILON else self.greedy(state, now, rng)
        row = (now * self.actions + action) * self.others + other
        target, reward = self.rules.transitions.draw(row, rng)
        after, ended = target >> 1, (target & 1) == 1
        future = 0.0 if ended else state[1 + after * self.others + self.greedy(state, after, rng)]
        entry = 1 + now * self.others + other
        state[entry] += _STEP_SIZE * (self.paid[row] + self.discount * future - state[entry])
        state[0] = after
        return after * (self.others + 1) + other, reward, ended

    def greedy(self, state: Floats, at: int, rng: Stream) -> int:
        first, chosen = 1 + at * self.others, rng.below(self.others)
        for other in range(self.others):
            chosen = other if state[first + other] > state[first + chosen] else chosen
        return chosen
