"""The options that any model takes: its start, shuffled actions, and switching to another model."""

import dataclasses
import numbers
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from bellmesh.core import options as option_tools
from bellmesh.core.errors import InputError
from bellmesh.core.options import in_range
from bellmesh.envs.environment import Environment
from bellmesh.envs.models.mdp import MDP
from bellmesh.envs.models.pomdp import POMDP
from bellmesh.envs.models.switching import Switching
from bellmesh.envs.tables.building import start_distribution, with_actions

_THEN = "then."


@dataclasses.dataclass(frozen=True)
class _Variant:
    """The options as typed fields, from which they are parsed and checked."""

    start: str | None = None
    fully_observed: bool = False
    shuffle_actions: bool = False
    shuffle_seed: int = 0
    switch_at: Any = None
    switch_to: Any = None


VARIANT_OPTIONS = tuple(option_tools.parameters(_Variant))


def vary(
    make: Callable[[dict[str, object]], Environment],
    options: dict[str, object],
    own: Collection[str],
    resolve: Callable[[Any], Environment],
) -> Environment:
    """Make an environment, and apply those of `options` that ask for a variant of it.

    `make` builds the environment from the remaining options, and `resolve` builds any other from its name. `own` lists
    the environment's own options, which win over a variant's of the same name. An option `then.x` gives `x` its value
    in the model that is switched to.
    """
    ours = {key: value for key, value in options.items() if key.replace("-", "_") in VARIANT_OPTIONS and key not in own}
    later = {key.removeprefix(_THEN): value for key, value in options.items() if key.startswith(_THEN)}
    rest = {key: value for key, value in options.items() if key not in ours and not key.startswith(_THEN)}
    env = make(rest)
    if not ours and not later:
        return env
    if isinstance(ours.get("start"), tuple):
        ours["start"] = str(ours["start"])
    variant = _Variant(**option_tools.checked(_Variant, ours, env.description.name))
    in_range("shuffle_seed", variant.shuffle_seed, 0)
    rng = np.random.default_rng(variant.shuffle_seed)
    if isinstance(env, POMDP) and not variant.fully_observed:
        if variant != _Variant(start=variant.start) or later:
            raise InputError(f"The state of {env.mdp.name} is hidden, so it cannot be shuffled or switched.")
        return dataclasses.replace(env, mdp=_starting(env.mdp, variant.start))
    first = _starting(_model(env), variant.start)
    if variant.switch_at is None:
        if later or variant.switch_to is not None:
            raise InputError("Say at which steps the model switches, with switch_at.")
        return _shuffled(first, rng) if variant.shuffle_actions else first

    steps = variant.switch_at if isinstance(variant.switch_at, tuple | list) else [variant.switch_at]
    if (
        not steps
        or not all(isinstance(step, numbers.Real) and 0 < float(step) < 2**62 and step % 1 == 0 for step in steps)
        or list(steps) != sorted(set(steps))
    ):
        raise InputError(f"switch_at is a step or rising steps, such as 1000,5000, not {variant.switch_at!r}.")
    if later and variant.switch_to is not None:
        raise InputError("Give either switch_to or options that start with `then.`, not both.")
    if later or variant.switch_to is not None:
        second = _starting(_model(make(rest | later) if later else resolve(variant.switch_to)), variant.start)
    else:
        second = _shuffled(first, rng)
    if variant.shuffle_actions:  # The same shuffle for both.
        seed = int(rng.integers(2**32))
        first, second = (_shuffled(model, np.random.default_rng(seed)) for model in (first, second))
    return Switching(first, second, tuple(map(int, steps)))


def _model(env: Environment) -> MDP:
    """The MDP that an environment is, or that a POMDP hides."""
    model = env.mdp if isinstance(env, POMDP) else env
    if not isinstance(model, MDP):
        raise InputError(f"{env.description.name} is not a model, so it takes none of {', '.join(VARIANT_OPTIONS)}.")
    return model


def _starting(model: MDP, name: str | None) -> MDP:
    """The model with every episode starting in the state of that name, if one is given."""
    if name is None:
        return model
    state = model.states.index(name, "start state")
    return dataclasses.replace(model, start=start_distribution(state, model.has_actions, model))


def _shuffled(model: MDP, rng: np.random.Generator) -> MDP:
    """The model with the effects of each state's legal actions permuted at random."""
    order = np.lexsort((rng.random(len(model.action)), model.pair_state))
    return dataclasses.replace(with_actions(model, model.action[order]), grid=None)
