"""Solving a POMDP to within proven bounds at its start belief.

The lower bound starts from the blind policies, and the upper from QMDP and then the fast informed bound. The methods
"qmdp" and "fib" stop there, and act on their upper bound. The others close the gap by point-based search. A horizon is
solved in the same way, on states that carry the step.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bellmesh.agents.planning.pomdp import initial_bounds
from bellmesh.agents.planning.pomdp.alpha_vectors import AlphaVectors
from bellmesh.agents.planning.pomdp.belief_graph import NEGLIGIBLE
from bellmesh.agents.planning.pomdp.point_based import (
    BACKUPS,
    FULL,
    WORK,
    PointBasedSearch,
    pruned,
    run_trials,
    tighten_corners,
)
from bellmesh.agents.planning.tolerance import unit_of, unit_of_rewards
from bellmesh.core.arrays import Floats, Ints
from bellmesh.core.errors import InputError, unknown
from bellmesh.core.jit.intrinsics import now
from bellmesh.core.jit.kernels import kernel
from bellmesh.core.objective import Objective
from bellmesh.core.options import in_range
from bellmesh.core.threads import spread
from bellmesh.core.timing import stopwatch
from bellmesh.envs.models.pomdp import POMDP

METHODS = "auto", "point-based", "qmdp", "fib"
DEFAULT_TOLERANCE, DEFAULT_SECONDS = 1e-4, 60.0
_EXACT, _RELATIVE = 1e-7, 1e-10
# Each first bound gets this long whatever the limit, which for a small model is enough to finish.
_LEAST_SECONDS = 0.05
_GRAPH_BYTES, _VECTOR_BYTES = 4e8, 2e8
_LEAST_WORK, _MOST_WORK = 500_000, 100_000_000


@dataclass(frozen=True)
class Bounds:
    """A policy, and `lower` <= v*(start belief) <= `upper`. They are rewards: costs have their sign changed."""

    lower: float
    upper: float
    vectors: Floats
    """Shape (n, S), or with a horizon (n, horizon * S). The policy acts on the one that is best at its belief."""
    actions: Ints
    """Shape (n,). The action of each vector."""
    converged: bool
    backups: int = 0
    notes: tuple[str, ...] = ()


def solve(
    pomdp: POMDP,
    objective: Objective,
    method: str = "auto",
    tolerance: float | None = None,
    time_limit: float | None = None,
    on_bounds: Callable[[float, float], None] = lambda lower, upper: None,
) -> Bounds:
    """Narrow the bounds until they are within `tolerance` of each other, or until time or memory runs out.

    `on_bounds(lower, upper)` is called as the search goes on.
    """
    if method not in METHODS:
        raise unknown("method for a POMDP", method, METHODS)
    if objective.average:
        raise InputError("A POMDP cannot be solved for the long-run average. Use a discount near 1, or a horizon.")
    seconds, steps = DEFAULT_SECONDS if time_limit is None else time_limit, objective.horizon
    in_range("The tolerance", 1 if tolerance is None else tolerance, 1e-300)
    in_range("The time limit", seconds, 0)
    with stopwatch() as elapsed:

        def share(part: float) -> float:
            return max(_LEAST_SECONDS, part * (seconds - elapsed()))

        if steps:
            pomdp, objective = pomdp.unrolled(steps), Objective(objective.discount)
        start, (below, actions) = pomdp.mdp.start, initial_bounds.blind(pomdp, objective, share(0.4), steps)
        above = initial_bounds.qmdp(pomdp, objective, share(0.7), steps)
        if tolerance is None:
            tolerance = _default_tolerance(pomdp, _EXACT if steps else DEFAULT_TOLERANCE, below @ start, above @ start)
        if method != "qmdp":
            limit = share(1.0 if method == "fib" else 0.2)
            above = initial_bounds.informed(pomdp, objective.discount, above, tolerance / 100, limit)
        lower, upper = float((below @ start).max()), float((above @ start).max())
        if method in ("qmdp", "fib"):
            note = f"The policy acts on the optimistic values of {method}. The lower bound is that of acting blindly."
            return Bounds(lower, upper, above, np.arange(len(above)), upper - lower <= tolerance, notes=(note,))
        return _search(
            pomdp,
            objective.discount,
            AlphaVectors.of(below.T, actions, len(actions) + 64),
            above,
            tolerance,
            lambda: seconds - elapsed(),
            on_bounds,
        )


def _default_tolerance(pomdp: POMDP, share: float, below: Floats, above: Floats) -> float:
    """`share` of the problem's scale: less for small rewards or values, and more where rounding would hide it."""
    size = max(abs(below.max()), abs(above.max()))
    return max(share * min(unit_of_rewards(pomdp.mdp.reward), unit_of(size)), _RELATIVE * size)


def _search(
    pomdp: POMDP,
    discount: float,
    alphas: AlphaVectors,
    above: Floats,
    tolerance: float,
    left: Callable[[], float],
    on_bounds: Callable[[float, float], None],
) -> Bounds:
    """Run two searches side by side: one on both bounds, and another, on a second core, on the lower alone.

    After each turn they exchange their new vectors. A turn is a count of operations, so the result depends on the clock
    only through the time limit. The bounds are widened by `slack`, since nearly equal beliefs were taken as equal.
    """
    scale = max(np.abs(alphas.table).max(), np.abs(above).max())
    slack = min(tolerance / 4, 1e-6 * scale, 10 * NEGLIGIBLE * scale / max(1e-3, 1 - discount))
    slack, patience = max(slack, 10 * NEGLIGIBLE * scale), max(1e-3, 1 - discount) if discount == 1 else 1 - discount
    aim, most = max(tolerance - 2 * slack, slack), max(100, int(_VECTOR_BYTES / 8 / len(alphas.table)))
    searches = [
        PointBasedSearch.of(
            pomdp, AlphaVectors._make(map(np.copy, alphas)), above, discount, aim * patience / 20, _GRAPH_BYTES * share
        )
        for share in (1.5, 0.5)
    ]
    for search in searches:
        run_trials(search, True, 0, aim, 0.0)
        tighten_corners(search)
    notes: tuple[str, ...] = ()
    while (start := searches[0].node_bounds[0])["upper"] - start["lower"] > aim and left() > 0 and not notes:
        on_bounds(start["lower"], start["upper"])
        counts, backups = [int(search.alphas.used[0]) for search in searches], searches[0].tally[BACKUPS]
        work = int(np.clip(searches[0].tally[WORK] // 8, _LEAST_WORK, _MOST_WORK))
        spread(functools.partial(_take_turn, searches, work, aim, now() + left()), 2, 10**9, most=2)
        before = start["lower"], start["upper"]
        new_vectors = [_vectors_since(search.alphas, count) for search, count in zip(searches, counts, strict=True)]
        if left() > 0:
            spread(functools.partial(_exchange_vectors, searches, new_vectors, most), 2, 10**9, most=2)
        run_trials(searches[0], True, 0, aim, 0.0)
        is_stuck = searches[0].tally[BACKUPS] == backups or (
            searches[0].tally[FULL] and before == (start["lower"], start["upper"])
        )
        if is_stuck and start["upper"] - start["lower"] > aim and left() > 0:
            notes = ("The search stopped at its limit of about 1.5 GB of memory.",)
    start, (vectors, actions) = searches[0].node_bounds[0], _undominated(*_vectors_since(searches[0].alphas, 0))
    lower, upper = float(start["lower"] - slack), float(max(start["upper"], start["lower"]) + slack)
    backups = int(sum(search.tally[BACKUPS] for search in searches))
    return Bounds(lower, upper, vectors.T, actions, upper - lower <= tolerance, backups, notes)


def _take_turn(
    searches: list[PointBasedSearch], work: int, tolerance: float, deadline: float, begin: int, end: int
) -> None:
    """Give the searches from `begin` up to `end` a turn of about `work` operations."""
    for i in range(begin, end):
        if i == 0 or not searches[i].tally[FULL]:
            run_trials(searches[i], i == 0, work, tolerance, deadline)
            tighten_corners(searches[i])


def _vectors_since(alphas: AlphaVectors, first: int) -> tuple[Floats, Ints]:
    """The vectors from `first` on, as columns, and their actions."""
    return alphas.table[:, first : alphas.used[0]], alphas.action[first : alphas.used[0]]


def _exchange_vectors(
    searches: list[PointBasedSearch], new_vectors: list[tuple[Floats, Ints]], most: int, begin: int, end: int
) -> None:
    """Give each search from `begin` up to `end` the other's newest vectors, pruning it first if it lacks room."""
    for i in range(begin, end):
        (vectors, actions), search = new_vectors[1 - i], searches[i]
        if search.alphas.used[0] + 2 * len(actions) >= len(search.alphas.action) or not search.can_store():
            search = searches[i] = pruned(search, most, 3 * len(actions))
        alphas, count = search.alphas, int(search.alphas.used[0])
        taken = min(len(actions), (len(alphas.action) - count) // 2)
        newest = slice(len(actions) - taken, None)
        alphas.table[:, count : count + taken], alphas.action[count : count + taken] = (
            vectors[:, newest],
            actions[newest],
        )
        alphas.used[0] += taken


def _undominated(vectors: Floats, actions: Ints) -> tuple[Floats, Ints]:
    """Drop each column that another is at least as good as in every state, unless there are too many to compare."""
    if vectors.size * len(actions) > 2e9:
        return vectors, actions
    order = np.argsort(-vectors.sum(axis=0), kind="stable")
    kept = order[: _move_undominated_first(np.ascontiguousarray(vectors.T), order)]
    return vectors[:, kept], actions[kept]


@kernel
def _move_undominated_first(vectors: Floats, order: Ints) -> int:
    """Move to the front of `order` the rows that no earlier one dominates, and return how many they are."""
    count = 0
    for candidate in order:
        for other in order[:count]:
            state = 0
            while state < vectors.shape[1] and vectors[other, state] >= vectors[candidate, state]:
                state += 1
            if state == vectors.shape[1]:
                break
        else:
            order[count], count = candidate, count + 1
    return count
