"""Building a transition table from arrays, with every check that compiled code will rely on."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike

from bellmesh.core.arrays import Array, Flags, Floats, Ints
from bellmesh.core.errors import InputError, some
from bellmesh.core.objective import Objective
from bellmesh.core.options import count_of
from bellmesh.core.spaces import Discrete
from bellmesh.envs.rewards import first_unsound, why_unsound
from bellmesh.envs.tables.model import Model

if TYPE_CHECKING:
    from scipy import sparse

MAX_STATES = 200_000_000
MAX_TRANSITIONS = 1_000_000_000
SUM_TOLERANCE = 1e-5
_MOST_ROUNDING = 0.0201
_OF_OUTCOMES = ("next_state", "probability", "outcome_reward", "terminal")
_EPSILON = np.finfo(float).eps
_WORTH_A_NOTE = 1e-12

type Names = Discrete | Sequence[str] | int | None
"""The states or the actions: a space, their names, their count, or None to count them from the arrays."""
type Matrix = ArrayLike | sparse.sparray | sparse.spmatrix


class Details(TypedDict, total=False):
    """The keywords that every builder takes. `MDP.from_transitions` explains them."""

    start: ArrayLike | None
    discount: float | None
    step_limit: float | None
    grid: Ints | None


def check_size(name: str, states: float, transitions: float) -> None:
    """Refuse a model that is past the limits, before any memory is spent on it."""
    for what, size, limit in (("states", states, MAX_STATES), ("transitions", transitions, MAX_TRANSITIONS)):
        if size > limit:
            raise InputError(f"{name} would have {int(size):,} {what}; the limit is {limit:,}.")


def rounding_allowed(slack: Array | float) -> Floats:
    """How far probabilities may miss a sum of 1, given how far they can have been rounded in all."""
    return np.asarray(np.clip(slack, SUM_TOLERANCE, _MOST_ROUNDING))


def from_transitions(
    state: ArrayLike,
    action: ArrayLike,
    next_state: ArrayLike,
    probability: ArrayLike,
    reward: ArrayLike,
    *,
    terminal: ArrayLike | None = None,
    noise: ArrayLike | None = None,
    states: Names = None,
    actions: Names = None,
    name: str = "model",
    costs: bool = False,
    slack: Callable[[], Floats] | None = None,
    locate: Callable[[int], str] | None = None,
    **details: Unpack[Details],
) -> Model:
    """The table behind `MDP.from_transitions`, which explains the arguments.

    Two more serve readers of files: `slack` gives how far each probability may have been rounded, and `locate` names
    the line of an entry.
    """
    given: dict[str, object] = {"state": state, "action": action, "next_state": next_state, "probability": probability}
    given |= {"reward": reward, "terminal": terminal, "noise": noise}
    present = {key: _numbers(value, key) for key, value in given.items() if value is not None}
    try:
        columns = dict(zip(present, (a.ravel() for a in np.broadcast_arrays(*present.values())), strict=True))
    except ValueError:
        shapes = ", ".join(f"{key} {array.shape}" for key, array in present.items())
        raise InputError(f"{name}: the arrays do not have matching shapes: {shapes}.") from None
    if not len(columns["state"]):
        raise InputError(f"{name} has no transitions.")
    state_space = _space(states, "state", name, columns["state"], columns["next_state"])
    action_space = _space(actions, "action", name, columns["action"])
    check_size(name, state_space.size, len(columns["state"]))

    row = columns.pop("state").astype(np.int64) * action_space.size + columns.pop("action").astype(np.int64)
    order = None if (row[1:] >= row[:-1]).all() else np.argsort(row, kind="stable")
    if order is not None:
        row, columns = row[order], {key: column[order] for key, column in columns.items()}
    first_outcome = np.concatenate([[0], np.flatnonzero(row[1:] != row[:-1]) + 1, [len(row)]])
    pair_state, pair_action = np.divmod(row[first_outcome[:-1]], action_space.size)
    draft = Model(
        name,
        state_space,
        action_space,
        first_pair=np.concatenate([[0], np.cumsum(np.bincount(pair_state, minlength=state_space.size))]),
        action=pair_action,
        reward=np.zeros(len(pair_action)),
        first_outcome=first_outcome,
        next_state=columns["next_state"],
        probability=columns["probability"],
        start=np.zeros(0),
        outcome_reward=0.0 - columns["reward"] if costs else columns["reward"],
        terminal=columns.get("terminal"),
        noise=columns.get("noise"),
        costs=costs,
    )
    where = None if locate is None else lambda i: locate(i if order is None else int(order[i]))
    return _finish(draft, slack and (lambda: slack() if order is None else slack()[order]), where, **details)


def from_arrays(
    P: Matrix,
    R: Matrix,
    *,
    states: Names = None,
    actions: Names = None,
    name: str = "model",
    costs: bool = False,
    **details: Unpack[Details],
) -> Model:
    """The table behind `MDP.from_arrays`, which explains the arguments."""
    from scipy import sparse

    moves, pays = _numbers_or_sparse(P, "P"), _numbers_or_sparse(R, "R")
    size = moves.shape[-1] if moves.ndim else 0
    width = int(np.prod(moves.shape[:-1])) // max(1, size)
    layouts = (size, width, size), (size * width, size)
    if (
        not width
        or moves.shape not in layouts[: 1 + sparse.issparse(moves)]
        or pays.shape not in ((size, width), *layouts)
    ):
        raise InputError(
            "P must be (S, A, S) or sparse (S * A, S), and R (S, A) or of either of those shapes, "
            f"not {moves.shape} and {pays.shape}."
        )
    matrix = _matrix(moves, "P", layouts[1])
    check_size(name, size, matrix.nnz)
    if not matrix.data.all():
        matrix = matrix.copy()
        matrix.eliminate_zeros()
    if pays.shape != (size, width):
        row = np.repeat(np.arange(size * width), np.diff(matrix.indptr))
        paid = _matrix(pays, "R", layouts[1]) if sparse.issparse(pays) else pays.reshape(layouts[1])
        return from_transitions(
            *(row // width, row % width, matrix.indices, matrix.data, paid[row, matrix.indices] if len(row) else 0),
            states=_sized(states, size, "state"),
            actions=_sized(actions, width, "action"),
            name=name,
            costs=costs,
            **details,
        )
    rewards = (_matrix(pays, "R", pays.shape).toarray() if sparse.issparse(pays) else pays).astype(
        np.float64, copy=False
    )
    reward = -rewards.ravel() if costs else rewards.ravel()
    legal = (matrix.indptr[1:] > matrix.indptr[:-1]) & (reward != -np.inf)
    action = np.tile(np.arange(width, dtype=np.int32), size)
    first_pair = np.arange(0, size * width + 1, width, dtype=np.int32)
    if not legal.all():
        matrix, reward, action = matrix[np.flatnonzero(legal)], reward[legal], action[legal]
        first_pair[1:] = np.cumsum(legal.reshape(size, width).sum(axis=1))
    if not matrix.nnz:
        raise InputError(f"{name} has no transitions.")
    draft = Model(
        name,
        _sized(states, size, "state"),
        _sized(actions, width, "action"),
        first_pair=first_pair,
        action=action,
        reward=reward,
        first_outcome=matrix.indptr,
        next_state=matrix.indices,
        probability=matrix.data,
        start=np.zeros(0),
        costs=costs,
    )
    return _finish(draft, None, None, **details)


def with_actions[M: Model](model: M, action: Ints) -> M:
    """The model with each pair relabelled by its entry in `action`. A state's actions must stay distinct."""
    order = np.lexsort((action, model.pair_state))
    widths = np.diff(model.first_outcome)[order]
    first = np.concatenate([[0], np.cumsum(widths)])
    outcomes = np.repeat(model.first_outcome[order] - first[:-1], widths) + np.arange(first[-1])
    fields = model.__getstate__()
    fields["action"] = action
    for keys, index in ((("action", "reward", "noise"), order), (_OF_OUTCOMES, outcomes)):
        fields |= {key: fields[key][index] for key in keys if fields[key] is not None}
    fields["first_outcome"] = first
    return type(model)(**fields)


def _finish(
    draft: Model,
    slack: Callable[[], Floats] | None,
    locate: Callable[[int], str] | None,
    *,
    start: ArrayLike | None = None,
    discount: float | None = None,
    step_limit: float | None = None,
    grid: Ints | None = None,
) -> Model:
    """Check a draft whose indices are in range, and make each pair's probabilities sum to 1.

    A draft has its noise for each outcome, where a model has it for each pair.
    """
    first, probability = draft.first_outcome, draft.probability

    def refuse(outcome: int | np.integer, problem: str) -> InputError:
        pair = int(np.searchsorted(first, outcome, side="right")) - 1
        state = draft.states.label(int(np.searchsorted(draft.first_pair, pair, side="right")) - 1)
        place = locate(int(outcome)) if locate else draft.name
        return InputError(f"{place}: state {state!r}, action {draft.actions.label(draft.action[pair])!r}: {problem}.")

    if not (probability.min() >= 0 and probability.max() <= 1 + SUM_TOLERANCE):
        bad = np.argmin((probability >= 0) & (probability <= 1 + SUM_TOLERANCE))
        raise refuse(bad, f"the probability {probability[bad]:g} is not between 0 and 1")
    what = "cost" if draft.costs else "reward"
    for array, outcomes in ((draft.outcome_reward, None), (draft.reward, first)):
        if array is not None and (at := first_unsound(array)) is not None:
            amount = -array[at] if draft.costs else array[at]
            raise refuse(at if outcomes is None else outcomes[at], f"the {what} {amount:g} {why_unsound(amount)}")

    changes: dict[str, Any] = {}
    if (noise := draft.noise) is not None:
        if (at := first_unsound(noise, least=0)) is not None:
            raise refuse(at, f"the noise {noise[at]:g} {why_unsound(noise[at])}")
        if (differs := noise != np.repeat(noise[first[:-1]], np.diff(first))).any():
            raise refuse(differs.argmax(), "its outcomes have different noise, but a state and action have only one")
        changes["noise"] = noise[first[:-1]] if noise.any() else None
    sums = np.add.reduceat(probability, first[:-1])
    if (worst := max(sums.max() - 1, 1 - sums.min())) > _EPSILON * np.diff(first).max():
        error = np.abs(sums - 1)
        allowed = rounding_allowed(np.add.reduceat(slack(), first[:-1]) if slack and worst > SUM_TOLERANCE else 0.0)
        if (wrong := error > allowed).any():
            bad = np.argmax(wrong)
            problem, repeat = f"the probabilities sum to {sums[bad]:.10g}, not 1", None
            if locate and sums[bad] > 1 and (repeat := _repeated_outcome(draft, int(bad))):
                problem += f". It seems to be given again in {locate(repeat[1])}"
            raise refuse(repeat[0] if repeat else first[bad], problem)
        probability = changes["probability"] = probability / np.repeat(sums, np.diff(first))
        if count := int(np.count_nonzero(error > _WORTH_A_NOTE)):
            changes["notes"] = (
                f"The probabilities of {count:,} state-action pair{'s' * (count > 1)} missed a sum of 1 by up to "
                f"{worst:.2g} and were rescaled.",
            )
    del sums

    has_action = draft.has_actions
    if not has_action.all():
        stranded = ~has_action[draft.next_state] & (probability > 0)
        if draft.terminal is not None:
            stranded &= ~draft.terminal
        if stranded.any():
            names = some(repr(draft.states.label(s)) for s in np.unique(draft.next_state[stranded]))
            raise refuse(
                np.argmax(stranded),
                f"it leads to a state with no actions ({names}). Give that state actions, correct its name, "
                "or mark the transition as terminal",
            )

    if (paid := draft.outcome_reward) is not None:
        differs = paid[1:] != paid[:-1]
        differs[first[1:-1] - 1] = False
        if not differs.any():
            changes |= {"reward": paid[first[:-1]], "outcome_reward": None}
        else:
            changes["reward"] = np.add.reduceat(probability * paid, first[:-1])
    if draft.terminal is not None and not draft.terminal.any():
        changes["terminal"] = None
    if step_limit is not None:
        step_limit = count_of("The step limit", step_limit)
    if grid is not None and not (
        grid.ndim == 2 and grid.size and grid.dtype.kind == "i" and grid.max() < len(has_action)
    ):
        raise InputError(f"{draft.name}: the grid must be a matrix of states.")
    changes |= {"start": start_distribution(start, has_action, draft), "step_limit": step_limit, "grid": grid}
    changes["objective"] = None if discount is None else Objective(discount)
    return _without_impossible(dataclasses.replace(draft, **changes))


def _repeated_outcome(draft: Model, pair: int) -> tuple[int, int] | None:
    """For a pair whose probabilities sum to more than 1, an outcome and a later one that seems to give it again.

    That is where a whole distribution is followed by more, or else where a next state comes twice.
    """
    begin, end = draft.first_outcome[pair : pair + 2].tolist()
    seen: dict[int, int] = {}
    twice = [
        (seen[target], at)
        for at, target in enumerate(draft.next_state[begin:end].tolist(), begin)
        if seen.setdefault(target, at) != at
    ]
    miss = np.abs(np.cumsum(draft.probability[begin : end - 1]) - 1)
    if len(miss) and miss.min() <= _MOST_ROUNDING:
        again = begin + int(miss.argmin()) + 1
        earlier = next((one for one, other in twice if other == again), None)
        if earlier is not None or not twice or twice[0][1] > again:
            return begin if earlier is None else earlier, again
    return twice[0] if twice else None


def _without_impossible(model: Model) -> Model:
    """The model without its outcomes of probability 0."""
    possible = model.probability > 0
    if possible.all():
        return model
    fields = model.__getstate__()
    for key in _OF_OUTCOMES:
        if fields[key] is not None:
            fields[key] = fields[key][possible]
    fields["first_outcome"] = np.concatenate([[0], np.cumsum(possible)])[model.first_outcome]
    return Model(**fields)


def start_distribution(start: ArrayLike | None, has_action: Flags, model: Model) -> Floats:
    """A probability for each state, from a state's index or from probabilities, which are checked.

    With no `start`, it is uniform over the states that have an action.
    """
    size = len(has_action)
    weights = has_action / np.count_nonzero(has_action) if start is None else _numbers(start, "start")
    if weights.ndim == 0:
        weights = np.arange(size) == weights
    if weights.shape != (size,) or not (weights >= 0).all() or not abs(weights.sum() - 1) <= SUM_TOLERANCE:
        raise InputError(f"{model.name}: the start must be a state, or {size} probabilities that sum to 1.")
    if (stuck := (weights > 0) & ~has_action).any():
        raise InputError(f"{model.name}: the start state {model.states.label(int(stuck.argmax()))!r} has no actions.")
    return np.asarray(weights / weights.sum())


def _numbers(value: object, what: str) -> Array:
    try:
        array = np.asarray(value)
    except ValueError:
        array = np.array(None)
    if array.dtype.kind not in "biuf":
        raise InputError(f"{what} must be an array of numbers.")
    return array


def _numbers_or_sparse(value: Matrix, what: str) -> Any:
    from scipy import sparse

    return value if sparse.issparse(value) else _numbers(value, what)


def _matrix(value: Array | sparse.sparray, what: str, shape: tuple[int, ...]) -> sparse.csr_array:
    """The value as a CSR matrix of this shape, checked to have its indices in range."""
    from scipy import sparse

    try:
        matrix = sparse.csr_array(value if value.shape == shape else value.reshape(shape))
        matrix.check_format(full_check=True)
    except ValueError as error:
        raise InputError(f"{what} is not a valid sparse matrix: {error}.") from None
    _numbers(matrix.data, what)
    return matrix


def _space(given: Names, what: str, name: str, *columns: Array) -> Discrete:
    """The space of the states or actions, checked to hold every index in `columns`."""
    if any(column.dtype.kind == "f" and not (column == np.floor(column)).all() for column in columns):
        raise InputError(f"{name}: every {what} must be a whole number.")
    low, high = min(column.min() for column in columns), max(column.max() for column in columns)
    check_size(name, high, 0)
    space = _as_space(max(1, int(high) + 1) if given is None else given, what)
    if low < 0 or high >= space.size:
        raise InputError(f"{name}: there is no {what} {low if low < 0 else high}; there are {space.size}.")
    return space


def _sized(given: Names, size: int, what: str) -> Discrete:
    """The space of the states or actions, checked to have `size` members."""
    space = _as_space(size if given is None else given, what)
    if space.size != size:
        raise InputError(f"The arrays have {size} {what}s, but {space.size} were named.")
    return space


def _as_space(given: Discrete | Sequence[str] | int, what: str) -> Discrete:
    if isinstance(given, Discrete):
        return given
    if isinstance(given, int | np.integer):
        return Discrete(int(given))
    names = tuple(map(str, given))
    if len(set(names)) < len(names):
        raise InputError(f"Two {what}s have the same name.")
    return Discrete(len(names), names=names)
