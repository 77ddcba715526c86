"""Models in Cassandra's `.mdp` and `.pomdp` format."""

import logging
import re
from pathlib import Path
from typing import BinaryIO

import numpy as np
from scipy import sparse

from bellmesh.core.arrays import Floats, Ints
from bellmesh.core.errors import InputError
from bellmesh.core.files import read_bytes
from bellmesh.core.objective import Objective
from bellmesh.core.spaces import Discrete
from bellmesh.envs.files.cassandra_grammar import Parsed
from bellmesh.envs.rewards import first_unsound, why_unsound
from bellmesh.envs.tables.building import SUM_TOLERANCE, check_size, from_transitions
from bellmesh.envs.tables.model import Model, ModelWithSensor

_RESERVED = {"uniform", "identity", "reset", "include", "exclude", "reward", "cost", "start", "discount", "values"}
_RESERVED |= {"states", "actions", "observations", "T", "O", "R", "OO", "the_end"}
# The grammar needs a discount. Other programs read this as the one that we would use, and we read it as none.
_NO_DISCOUNT = f"discount: {Objective().discount} # The default: this model has none of its own."
_WHOLE_START = "# The likeliest start state; Bellmesh reads these probabilities instead: "


def read(path: Path) -> Model | ModelWithSensor:
    """The model in a file, with its sensor if it has observations.

    A reward that depends on the observation is replaced by its expectation.
    """
    # Only comments hold anything but ASCII, in whatever encoding their authors used.
    text = read_bytes(path).decode("utf-8-sig", errors="backslashreplace")
    parsed = Parsed(path.name, re.sub(rf"(?m)^start: \S+ {_WHOLE_START}", "start: ", text.removeprefix(_NO_DISCOUNT)))
    states, actions = parsed.spaces["states"], parsed.spaces["actions"]
    (action, state, next_state), probability = _distributions(parsed, "T")
    rewards, sensor = parsed.tables["R"], None
    if (at := first_unsound(rewards.values)) is not None:
        what, amount = "cost" if parsed.costs else "reward", rewards.values[at]
        raise InputError(f"{parsed.where(int(rewards.tokens[at]))}: the {what} {amount:g} {why_unsound(amount)}.")
    if "O" in parsed.tables:
        (by, into, observation), chance = _distributions(parsed, "O")
        shape = actions.size * states.size, parsed.spaces["observations"].size
        sensor = sparse.csr_array((chance, (by * states.size + into, observation)), shape)
        sensor.data /= np.repeat(sensor.sum(axis=1), np.diff(sensor.indptr))
    if sensor is not None and rewards.varies_along(3):
        rows = action * states.size + next_state
        check_size(path.name, 0, np.diff(sensor.indptr)[rows].sum())
        seen = sensor[rows].tocoo()
        paid = rewards.values[rewards.records(action[seen.row], state[seen.row], next_state[seen.row], seen.col)]
        reward = np.bincount(seen.row, seen.data * paid, len(state))
    else:
        reward = rewards.values[rewards.records(action, state, next_state)]
    model = from_transitions(
        *(state, action, next_state, probability, reward),
        states=states,
        actions=actions,
        name=path.name,
        costs=parsed.costs,
        start=parsed.start(),
        discount=parsed.discount,
    )
    return model if sensor is None else ModelWithSensor(model, parsed.spaces["observations"], sensor)


def _distributions(parsed: Parsed, letter: str) -> tuple[list[Ints], Floats]:
    """The non-zero cells of T or O and their probabilities, once every row is known to sum to 1."""
    table = parsed.tables[letter]
    cells, record = table.nonzero()
    probability, row = table.values[record], cells[0] * table.shape[1] + cells[1]
    sums = np.bincount(row, probability, table.shape[0] * table.shape[1])
    negative = np.bincount(row, probability < 0, len(sums)) > 0
    if (wrong := negative | ~(np.abs(sums - 1) <= SUM_TOLERANCE)).any():
        bad = int(wrong.argmax())
        action, state = divmod(bad, table.shape[1])
        problem = "include a negative one" if negative[bad] else f"sum to {sums[bad]:.10g}, not 1"
        raise InputError(
            f"{parsed.where(int(table.tokens[record[row == bad]].max(initial=-1)))}: "
            f"state {parsed.spaces['states'].label(state)!r}, action {parsed.spaces['actions'].label(action)!r}: "
            f"the probabilities in {letter} {problem}."
        )
    return cells, probability


def write(model: Model, file: BinaryIO, suffix: str) -> None:
    """Write an `.mdp` file. The format has no endings, so they lead to one more state, `the_end`, which pays 0."""
    if suffix != ".mdp" or model.description.masked or model.noise is not None:
        raise InputError("Only .mdp can be written, and it has no illegal actions or noisy rewards. Use .npz or .csv.")
    size, ends = model.states.size, model.terminal is not None
    states, actions = _names(model.states, "s"), _names(model.actions, "a")
    states += ["the_end"] * ends
    lines = [f"discount: {_decimal(model.objective.discount)}" if model.objective else _NO_DISCOUNT]
    lines += [
        f"values: {'cost' if model.costs else 'reward'}",
        f"states: {' '.join(states)}",
        f"actions: {' '.join(actions)}",
    ]
    lines += _start(model, states)
    if model.step_limit:
        lines.append(f"# Simulated episodes were cut off after {model.step_limit} steps, which this format cannot say.")
    lines += [
        f"T: * : {states[idle]} : {states[idle]} 1.0"
        for idle in sorted({*range(len(states))} - {*model.live_states.tolist()})
    ]
    target: Ints = model.next_state if model.terminal is None else np.where(model.terminal, size, model.next_state)
    pair = np.repeat(np.arange(len(model.action)), np.diff(model.first_outcome))
    keys, inverse = np.unique(pair * (size + 1) + target, return_inverse=True)
    chance = np.bincount(inverse, model.probability)
    paid = np.bincount(inverse, model.probability * model.outcome_rewards()) / chance * (-1 if model.costs else 1)
    owner = model.pair_state
    for key, p, r in zip(keys.tolist(), chance, paid, strict=True):
        at, into = divmod(key, size + 1)
        cell = f"{actions[model.action[at]]} : {states[owner[at]]} : {states[into]}"
        lines += [f"T: {cell} {_decimal(min(p, 1.0))}", f"R: {cell} {_decimal(r)}"]
    file.write("\n".join([*lines, ""]).encode())


def _start(model: Model, states: list[str]) -> list[str]:
    """The `start:` line, if one is needed. The grammar allows an MDP one start state, or else a uniform start."""
    possible = np.flatnonzero(model.start)
    if len(possible) == 1:
        return [f"start: {states[possible[0]]}"]
    if len(possible) == len(states) and np.allclose(model.start, 1 / len(states), rtol=1e-12, atol=0):
        return []
    likeliest = states[int(model.start.argmax())]
    logging.getLogger("bellmesh").warning(
        "An .mdp file starts in one state, so other programs will start %s in %s. Bellmesh reads its whole start back.",
        model.name,
        likeliest,
    )
    chances = [*model.start, *[0.0] * (len(states) - len(model.start))]
    return [f"start: {likeliest} {_WHOLE_START}{' '.join(map(_decimal, chances))}"]


def _names(space: Discrete, prefix: str) -> list[str]:
    """The space's own names if the grammar allows them all, and otherwise numbered ones."""
    names = list(space.labels())
    if all(re.fullmatch(r"[A-Za-z][\w-]*", name, re.ASCII) and name not in _RESERVED for name in names):
        return names
    return [f"{prefix}{index}" for index in range(space.size)]


def _decimal(number: float) -> str:
    return np.format_float_positional(number + 0.0, trim="0")
