"""From agents and lists of their options' values to the contestants of a comparison."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from bellmesh.agents.agent import Agent
from bellmesh.agents.contract import Task
from bellmesh.commands.unused import not_at_default
from bellmesh.core.errors import InputError, unknown
from bellmesh.core.objective import Objective, choose_objective
from bellmesh.core.option_text import Typed
from bellmesh.core.options import checked, parameters

MAX_CONTESTANTS = 1000


@dataclass(frozen=True)
class Contestant:
    """One agent with one value for each of its options."""

    label: str
    agent: Agent
    objective: Objective | None
    """What it pursues, if that is not what the comparison measures."""
    given_as: Mapping[str, str]
    """For each of its options, the key that the user wrote: KEY or AGENT.KEY."""


def _aim(discount: float | None = None, average: bool = False) -> None:
    """The options that give one agent an objective of its own."""


def contestants(agents: Sequence[object], options: Mapping[str, object]) -> list[Contestant]:
    """The contestants of a comparison.

    The option `KEY` goes to every agent that has it and `AGENT.KEY` to one. A list of values makes a contestant
    of each.
    """
    bases = [Agent.located(agent) for agent in agents]
    chosen: list[dict[str, list[object]]] = [{} for _ in bases]
    given_as: list[dict[str, str]] = [{} for _ in bases]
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
            chosen[i][key], given_as[i][key] = _values(options[given], given), given
    each = itertools.chain.from_iterable(map(_sweep, bases, chosen, given_as, strict=True))
    found = list(itertools.islice(each, MAX_CONTESTANTS + 1))
    if not 0 < len(found) <= MAX_CONTESTANTS:
        raise InputError(f"A comparison needs from 1 to {MAX_CONTESTANTS:,} agents, counting each set of options.")
    labels = [one.label for one in found]
    if twice := next((label for label in labels if labels.count(label) > 1), None):
        raise InputError(f"{twice} is in the comparison twice. To try it with several options, use -a KEY=V1,V2.")
    return found


def idle_options(entrants: Sequence[Contestant], tasks: Sequence[Task]) -> list[str]:
    """The keys, as the user wrote them, that have no effect on any contestant that they go to.

    One that is only ever given its default is left out.
    """
    used: set[str] = set()
    idle: dict[str, None] = {}
    for one, task in zip(entrants, tasks, strict=True):
        if not used.issuperset(one.given_as.values()):  # Finding out takes a few builds of the learner.
            unused = one.agent.unused_options(task)
            used |= {given for key, given in one.given_as.items() if key not in unused}
            idle |= dict.fromkeys(one.given_as[key] for key in not_at_default(one.agent, unused))
    return [given for given in idle if given not in used]


def _values(value: object, key: str) -> list[object]:
    """The values to sweep: the items of a list, or of typed text with commas, or else just this one."""
    if isinstance(value, Typed):  # A comma within brackets belongs to its value.
        return [Typed(one.strip()) for one in re.split(r",(?![^(\[{]*[)\]}])", value)]
    values = list(value) if isinstance(value, list | tuple | range | np.ndarray) else [value]
    if not values:
        raise InputError(f"The option {key} has no values.")
    return values


def _sweep(base: Agent, options: dict[str, list[object]], given_as: dict[str, str]) -> Iterator[Contestant]:
    """A contestant for each combination of the options' values."""
    aims = parameters(_aim).keys() - parameters(base.cls.build, 1).keys()
    for values in itertools.product(*options.values()):
        setting = dict(zip(options, values, strict=True))
        swept = ", ".join(f"{key}={value}" for key, value in setting.items() if len(options[key]) > 1)
        aim = checked(_aim, {key: setting.pop(key) for key in aims & setting.keys()}, base.name)
        label = f"{base.name} ({swept})" if swept else base.name
        yield Contestant(label, base.with_options(setting), choose_objective(None, **aim) if aim else None, given_as)
