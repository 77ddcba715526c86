"""What every policy offers, whatever its kind. The kinds are in `agents/policies`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from bellmesh.agents.contract.action_table import ActionTable
from bellmesh.agents.contract.step import Choice, Legal
from bellmesh.core.arrays import Arrays, Floats
from bellmesh.core.objective import Objective
from bellmesh.core.spaces import Encoded, Space
from bellmesh.core.streams import Stream
from bellmesh.core.user_code.loading import UserCode
from bellmesh.envs.environment import Environment
from bellmesh.envs.tables.model import Model

Code = UserCode | Callable[..., object]
"""A user's function, given directly or as FILE.py:name."""
type Advice = dict[int, float] | Floats
"""The probability of each action by its index, among which may be `ANY_ACTION`; or a continuous action."""


class Chooser(Protocol):
    """The compiled form of a policy with no memory: a part that picks an action from what it sees."""

    def choose(self, view: Any, step: int, legal: Legal, rng: Stream, /) -> Choice:
        """`step` counts the episode's actions so far."""


class Actor(Protocol):
    """The compiled form of any policy: a part that acts in several episodes at once, one in each lane."""

    def play(self, lane: int, observation: Encoded, step: int, last: Encoded, legal: Legal, rng: Stream) -> Choice:
        """`step` counts the episode's actions so far, and `last` is the latest one that was really taken."""


class StoredPolicy(NamedTuple):
    """A policy as the contents of `policy.npz`."""

    recipe: dict[str, Any]
    """Its `kind`, and whatever else that kind needs, as JSON."""
    arrays: Arrays
    code: Code | None = None


class Policy(Protocol):
    """A way of choosing actions. `agents.policies.base.BasePolicy` has the defaults that most kinds keep."""

    @property
    def observations(self) -> Space:
        """What it is for, with the names by which it is matched to an environment."""

    @property
    def actions(self) -> Space:
        """What it chooses among, likewise."""

    @property
    def name(self) -> str:
        """What messages call it."""

    @property
    def otherwise(self) -> str:
        """What it does in a state that it lacks: "refuse", "any legal action", "generalise", or "take" some action."""

    @property
    def remembers(self) -> bool:
        """Whether it acts on a history or a belief, and so has no `chooser` and no table."""

    @property
    def reads_step(self) -> bool:
        """Whether it depends on how many steps the episode has had."""

    @property
    def always_answers(self) -> bool:
        """Whether its `actor` has a legal action for every observation, so that asking it cannot fail."""

    @property
    def users_rule(self) -> UsersRule | None:
        """The Python function that it calls at each step, if there is one."""

    @property
    def definition(self) -> object:
        """All that it consists of, so that a run folder can notice a change."""

    def __call__(self, observation: object, step: int = 0, legal: Iterable[object] | None = None) -> Any:
        """An action for an observation, both as the environment knows them. None means that it has no advice.

        A stochastic policy draws one. `legal` lists the actions that are allowed now, if no known model does. A policy
        that remembers counts its own steps, and assumes that its last action was taken.
        """

    def probabilities(
        self, observation: object, step: int = 0, legal: Iterable[object] | None = None
    ) -> dict[Any, float]:
        """As a call, but the probability of each discrete action. With no advice, all legal ones are equally likely."""

    def reset(self) -> None:
        """Begin a new episode of calls."""

    def advice(self, observation: Encoded, step: int, legal: Sequence[int]) -> Advice:
        """As a call, for an encoded observation. An empty `legal` allows all, and an empty answer is a refusal."""

    def chooser(self) -> Chooser:
        """Its compiled form, unless it remembers."""

    def actor(self, lanes: int) -> Actor:
        """Its compiled form for that many episodes at once."""

    def as_table(self, model: Model | None, steps: int | None = None) -> ActionTable | None:
        """Its actions in every state, or None if no table would be true to it.

        Only a `model` says which actions are legal. One that reads the step has a table only for a number of `steps`.
        """

    def for_environment(self, env: Environment) -> Policy:
        """The same policy on another environment, matched by name. Raises if it cannot be."""

    def require_objective(self, objective: Objective) -> None:
        """Raise if it was made for a horizon that the objective does not have."""

    def refusal(self, compiled: object) -> str:
        """Why it had no legal action, after the learner or actor `compiled` has raised `PolicyGap`."""

    def notes(self) -> tuple[str, ...]:
        """What a result that rests on it must say, such as any fallback."""

    def stored(self) -> StoredPolicy | None:
        """Its form in `policy.npz`, or None if it has none."""


class UsersRule(Protocol):
    """A user's function may keep a memory or draw random numbers without saying so. This watches for both."""

    has_memory: bool
    """Whether it has been seen to change since `keep_as_it_is`."""

    def keep_as_it_is(self) -> None:
        """Call this before the rule is first asked, so that `begin_episode` can return it to now."""

    def begin_episode(self) -> None:
        """If it has changed itself, go on with a copy of what it was."""

    def has_changed(self) -> bool:
        """Look it over now, and bring `has_memory` up to date."""

    def random_state(self) -> list[object]:
        """The state of every generator within its reach. If this changes over a call, the rule has drawn."""


class TunableRule(Protocol):
    """A user's rule with a range for some of its parameters."""

    @property
    def code(self) -> Code: ...

    @property
    def ranges(self) -> Mapping[str, tuple[float, float]]: ...

    def parameters(self, point: Floats) -> dict[str, float]:
        """The parameters at a point whose coordinates each run over their range from -1 to 1."""

    def rule(self, point: Floats, observations: Space, actions: Space) -> Policy:
        """The rule with those parameters."""
