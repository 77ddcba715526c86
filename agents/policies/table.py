"""Policies that are tables of states."""

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bellmesh.agents import state
from bellmesh.agents.contract import ANY_ACTION, ActionTable, Advice, Chooser, Policy, StoredPolicy
from bellmesh.agents.policies.actors import AtRandom
from bellmesh.agents.policies.base import ANY_LEGAL, REFUSE, BasePolicy, with_legal_actions
from bellmesh.agents.policies.follower import Follower, ListedFollower
from bellmesh.core.arrays import Array, Ints
from bellmesh.core.errors import InputError
from bellmesh.core.objective import Objective
from bellmesh.core.spaces import Encoded, Finite, Space, indexed, require_indexed
from bellmesh.core.spaces.naming import in_same_order, places, require_same_parts
from bellmesh.envs.environment import Environment
from bellmesh.envs.tables.model import Model

REFUSING = ActionTable(np.zeros(2, np.int64), np.zeros(0, np.int64), np.zeros(0))
NO_ADVICE = ActionTable.uniform(1)
"""Two things to do in the states that a table lacks."""
# A space of up to this many states is cheap to write out in full, however few of them are listed.
_CHEAP_STATES = 2**22


@dataclass(eq=False, repr=False)
class TablePolicy(BasePolicy):
    """The probability of each action in each state, and perhaps at each step."""

    observations: Finite
    actions: Finite
    table: ActionTable
    others: ActionTable = REFUSING
    """A table of one state, for all those that it lacks: the `*` row of `policy.csv`."""
    listed: Array | None = None
    """The encoded observation of each state of `table`. None if those are all the observations, in order."""

    @classmethod
    def restore(cls, stored: StoredPolicy, observations: Space, actions: Space) -> TablePolicy:
        if not isinstance(observations, Finite) or not isinstance(actions, Finite):
            raise InputError("The policy is a table, and the environment has a continuous space.")
        chosen, listed = checked_actions(stored.arrays["actions"], actions), stored.arrays.get("listed")
        size = observations.size if listed is None else len(listed)
        is_shaped = listed is None or listed.shape[1:] == observations.array(0).shape[1:]
        if chosen.ndim not in (1, 2) or chosen.shape[-1] != size or not is_shaped:
            raise InputError("The policy's table does not fit the environment.")
        return cls(observations, actions, ActionTable.deterministic(chosen), NO_ADVICE, listed)

    @property
    def otherwise(self) -> str:
        chances = self.others.chances(0, 0)
        if chances.keys() <= {ANY_ACTION}:
            return ANY_LEGAL if chances else REFUSE
        return "take " + " or ".join(ANY_LEGAL if one == ANY_ACTION else self.actions.label(one) for one in chances)

    @property
    def reads_step(self) -> bool:
        return self.table.steps > 1

    @property
    def definition(self) -> object:
        table = self._whole or self._with_others
        return table.first, table.action, table.probability, *(() if self._whole else (self.listed,))

    def advice(self, observation: Encoded, step: int, legal: Sequence[int]) -> Advice:
        if self._whole:
            return self._whole.chances(int(observation), step)
        return self._with_others.chances(self._rows.get(tuple(np.ravel(observation).tolist()), 0), step)

    def chooser(self) -> Chooser:
        if self._whole or self.listed is None:
            return Follower.of(self._whole or self.table)
        return ListedFollower.of(self.listed, self.observations, self._with_others)

    def as_table(self, model: Model | None, steps: int | None = None) -> ActionTable | None:
        return self._whole

    def for_environment(self, env: Environment) -> Policy:
        observations, actions = finite_spaces(env)
        renamed = np.append(places(self.actions, actions, "action"), ANY_ACTION)
        table, others = (dataclasses.replace(one, action=renamed[one.action]) for one in (self.table, self.others))
        require_same_parts(self.observations, observations, "state")
        listed = self.listed
        if not in_same_order(self.observations, observations):
            labels = self.observations.labels() if listed is None else map(self.observations.label, listed)
            listed = np.array([observations.encode(label, "state in the policy:") for label in labels], np.int64)
        return TablePolicy(observations, actions, table, others, listed, model=env.model)

    def require_objective(self, objective: Objective) -> None:
        self.table.check_steps(objective)

    def refusal(self, compiled: object) -> str:
        parts = [one for _, one in state.parts_in(compiled)]
        stuck = next(int(one.stuck[0]) for one in parts if isinstance(one, Follower))
        seen = next((one.key.given[0] for one in parts if isinstance(one, ListedFollower)), stuck)
        return (self._whole or self._with_others).refusal(stuck, self.observations.label(seen), self.actions)

    def notes(self) -> tuple[str, ...]:
        lacks = self._whole.lacks_advice(self.model) if self._whole else self._with_others.lacks_advice(None)
        return ("Where a policy has no advice, it takes any legal action with equal probability.",) * lacks

    def stored(self) -> StoredPolicy:
        """As a learner made it, with one action in each state. Only a policy that remembers is saved so."""
        actions = self.table.action.reshape(self.table.steps, -1) if self.reads_step else self.table.action
        return StoredPolicy(
            {"kind": "table"}, {"actions": actions} | ({} if self.listed is None else {"listed": self.listed})
        )

    @functools.cached_property
    def _whole(self) -> ActionTable | None:
        """The table with a row for every observation, unless those are far more than it lists."""
        if self.listed is None:
            return self.table
        if self.model is None and self.observations.size > max(_CHEAP_STATES, 8 * len(self.listed)):
            return None
        states = np.full(self.observations.size, -1)
        states[self.listed] = np.arange(len(self.listed))
        return self.table.take(states, self.others)

    @functools.cached_property
    def _with_others(self) -> ActionTable:
        """The table with `others` as a state 0 before its own."""
        return self.table.take(np.arange(-1, self.table.states), self.others)

    @functools.cached_property
    def _rows(self) -> dict[tuple[int, ...], int]:
        """The state of `_with_others` for each listed observation."""
        listed = [] if self.listed is None else self.listed.tolist()
        return {tuple(one) if isinstance(one, list) else (one,): row for row, one in enumerate(listed, 1)}


@dataclass(eq=False, repr=False)
class UniformPolicy(BasePolicy):
    """Every legal action is equally likely, whatever is observed."""

    actions: Finite

    @property
    def otherwise(self) -> str:
        return ANY_LEGAL

    @property
    def definition(self) -> object:
        return "uniform"

    def advice(self, observation: Encoded, step: int, legal: Sequence[int]) -> Advice:
        return with_legal_actions({ANY_ACTION: 1.0}, legal or range(self.actions.size))

    def chooser(self) -> Chooser:
        """As a table where that is cheap, so that it shares compiled code with the table that it is set against."""
        return Follower.of(table) if (table := self.as_table(None)) else AtRandom()

    def as_table(self, model: Model | None, steps: int | None = None) -> ActionTable | None:
        states = indexed(self.observations)
        return ActionTable.uniform(states.size) if states and (model or states.size <= _CHEAP_STATES) else None

    def for_environment(self, env: Environment) -> Policy:
        return uniform_policy(env)


def uniform_policy(env: Environment) -> UniformPolicy:
    about = env.description
    return UniformPolicy(about.observations, require_indexed(about.actions, "The uniform policy"), model=env.model)


def finite_spaces(env: Environment) -> tuple[Finite, Finite]:
    """An environment's observations and actions, for a policy that is a table."""
    about = env.description
    if not isinstance(about.observations, Finite) or not isinstance(about.actions, Finite):
        raise InputError(f"{about.name} has a continuous space, so its policy cannot be a table of states.")
    return about.observations, about.actions


def checked_actions(stored: Array, actions: Space) -> Ints:
    """Stored indices of actions, which are checked here since compiled code checks no bounds."""
    if not stored.size or stored.min() < ANY_ACTION or stored.max() >= actions.flags:
        raise InputError("The policy has an action that the environment lacks.")
    return stored.astype(np.int64)
