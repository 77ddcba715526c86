"""Building a model from a function that lists a state's outcomes."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bellmesh.core.arrays import Ints
from bellmesh.core.errors import BellmeshError, InputError, summarise
from bellmesh.core.spaces import Discrete
from bellmesh.envs.tables.building import from_transitions
from bellmesh.envs.tables.model import Model

Outcomes = Callable[[Any], Iterable[tuple[Any, ...]]]


def from_function(
    outcomes: Outcomes,
    start: object,
    max_states: int,
    *,
    noise: ArrayLike | None,
    name: str,
    costs: bool,
    discount: float | None,
    step_limit: float | None,
    grid: Ints | None,
) -> Model:
    """The table behind `MDP.from_function`, which explains the arguments. The search is breadth-first."""
    starts = dict(start) if isinstance(start, Mapping) else {start: 1.0}
    index: dict[Hashable, int] = {state: number for number, state in enumerate(starts)}
    actions: dict[Hashable, int] = {}
    waiting, entered, rows = list(starts), set(starts), []
    for state in waiting:
        try:
            for action, next_state, probability, reward, *ends in outcomes(state):
                terminal = bool(ends and ends[0])
                if probability == 0:
                    continue
                target = index[state] if terminal and next_state is None else index.setdefault(next_state, len(index))
                rows.append(
                    (
                        index[state],
                        actions.setdefault(action, len(actions)),
                        target,
                        float(probability),
                        float(reward),
                        terminal,
                    )
                )
                if not terminal and next_state not in entered:
                    entered.add(next_state)
                    waiting.append(next_state)
                if len(index) > max_states:
                    raise InputError(f"{name} has more than {max_states:,} states. Bound them, or raise max_states.")
        except BellmeshError:
            raise
        except Exception as error:
            raise InputError(f"Listing the outcomes of state {state!r} raised {summarise(error)}") from error
    if not rows:
        raise InputError(f"{name} has no transitions.")
    state, action, next_state, probability, reward, terminal = np.array(rows).T
    (state_rank, states), (action_rank, action_space) = _space(list(index)), _space(list(actions))
    distribution = np.zeros(len(index))
    distribution[state_rank[: len(starts)]] = list(starts.values())
    return from_transitions(
        *(
            state_rank[state.astype(int)],
            action_rank[action.astype(int)],
            state_rank[next_state.astype(int)],
            probability,
            reward,
        ),
        terminal=terminal,
        states=states,
        actions=action_space,
        name=name,
        start=distribution,
        noise=noise,
        costs=costs,
        discount=discount,
        step_limit=step_limit,
        grid=grid,
    )


def _space(items: list[Any]) -> tuple[Ints, Discrete]:
    """Each item's index and their space. Numbers and tuples of them are sorted; others stay as they were found."""
    order = list(range(len(items)))
    if all(isinstance(item, int | float) for item in items) or all(
        isinstance(item, tuple) and all(isinstance(part, int | float) for part in item) for item in items
    ):
        order.sort(key=items.__getitem__)
    ordered = tuple(items[i] for i in order)
    if all(type(item) is int for item in ordered) and ordered[-1] - ordered[0] + 1 == len(ordered):
        return np.argsort(order), Discrete(len(ordered), ordered[0])
    for describe in (str, repr):
        if len(set(names := tuple(map(describe, ordered)))) == len(names):
            return np.argsort(order), Discrete(len(names), names=names, items=ordered)
    raise InputError("Two different states or actions print alike, so they cannot be told apart in results.")
