"""From agents and lists of their options' values to the contestants of a comparison."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bellmesh.agents.registry import Agent
from bellmesh.core.errors import InputError, unknown
from bellmesh.core.objective import Objective, choose_objective
from bellmesh.core.option_text import Typed
from bellmesh.core.options import checked, parameters

MAX_CONTESTANTS = 1000


@dataclass(frozen=True)
class Contestant:
    label: str
    agent: Agent
    objective: Objective | None
    """What it pursues, if that is not what the comparison measures."""


def _aim(discount: float | None = None, average: bool = False) -> None:
    """The options that give one agent an objective of its own."""


def contestants(agents: Sequence[Any], options: Mapping[str, Any]) -> list[Contestant]:
    """`KEY` goes to every agent that has it and `AGENT.KEY` to one. A list of values makes a contestant of each."""
    bases = [Agent.located(agent) for agent in agents]
    chosen: list[dict[str, Any]] = [{} for _ in bases]
    for given in sorted(options, key=lambda key: "." in key):
        prefix, _, key = given.rpartition(".")
        key = key.replace("-", "_")
        named = [i for i, base in enumerate(bases) if prefix in ("", agents[i], base.name, base.name.partition(":")[2])]
        if not named:
            raise unknown("agent before the dot:", prefix, (base.name for base in bases))
        known = {i: {*parameters(bases[i].cls.build, 1), *bases[i].shared_options, *parameters(_aim)} for i in named}
        if not (takers := [i for i in named if key in known[i]]):
            raise unknown(f"option of {prefix or 'these agents'}:", key, set().union(*known.values()))
        for i in takers:
            chosen[i][key] = _values(options[given], given)
    each = itertools.chain.from_iterable(map(_sweep, bases, chosen))
    found = list(itertools.islice(each, MAX_CONTESTANTS + 1))
    if not 0 < len(found) <= MAX_CONTESTANTS:
        raise InputError(f"A comparison needs from 1 to {MAX_CONTESTANTS:,} agents, counting each set of options.")
    labels = [one.label for one in found]
    if twice := next((label for label in labels if labels.count(label) > 1), None):
        raise InputError(f"{twice} is in the comparison twice. To try it with several options, use -a KEY=V1,V2.")
    return found


def _values(value: Any, key: str) -> list[Any]:
    if isinstance(value, Typed):  # A comma within brackets belongs to its value.
        return [Typed(one.strip()) for one in re.split(r",(?![^(\[{]*[)\]}])", value)]
    values = list(value) if isinstance(value, list | tuple | range | np.ndarray) else [value]
    if not values:
        raise InputError(f"The option {key} has no values.")
    return values


def _sweep(base: Agent, options: dict[str, list[Any]]) -> Iterator[Contestant]:
    aims = parameters(_aim).keys() - parameters(base.cls.build, 1).keys()
    for values in itertools.product(*options.values()):
        setting = dict(zip(options, values, strict=True))
        swept = ", ".join(f"{key}={value}" for key, value in setting.items() if len(options[key]) > 1)
        aim = checked(_aim, {key: setting.pop(key) for key in aims & setting.keys()}, base.name)
        label = f"{base.name} ({swept})" if swept else base.name
        yield Contestant(label, base.with_options(setting), choose_objective(None, **aim) if aim else None)
