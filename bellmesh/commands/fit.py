"""`fit`: a policy from a log of past decisions, with no simulator."""

import dataclasses
import hashlib
from collections.abc import Callable
from pathlib import Path

import numpy as np

from bellmesh.agents.contract import Uncertainty
from bellmesh.agents.inference.baseline import fallback_for, pairs_of
from bellmesh.agents.inference.log_model import Evidence
from bellmesh.agents.inference.safe_improvement import Improvement, improve
from bellmesh.agents.policies.csv import OTHERS
from bellmesh.agents.policies.named import Chances, NamedTable
from bellmesh.commands.folders import folder_for
from bellmesh.core.arrays import Floats, sums
from bellmesh.core.errors import InputError, some
from bellmesh.core.objective import choose_objective
from bellmesh.core.spaces import Discrete
from bellmesh.core.timing import stopwatch
from bellmesh.envs.description import Description
from bellmesh.envs.environment import Described
from bellmesh.envs.files.log_columns import Columns
from bellmesh.envs.files.log_csv import Log, read_log
from bellmesh.options.commands import FitOptions
from bellmesh.options.declaration import takes
from bellmesh.results.base import shown
from bellmesh.results.fit import Fit
from bellmesh.results.tables import table_fields, uncertainty_fields

_SURE_ENOUGH = 0.8


@takes(FitOptions)
def fit(options: FitOptions) -> Fit:
    """Find a policy that a log of past decisions supports, and how sure its value is.

    It keeps to `against`, or else to the logged behaviour, except where the log shows a better action. That takes
    `least_visits` of it, and a lead of `caution` standard deviations. The log must have every part of the state that
    the logged actions were chosen on.
    """
    columns = Columns.given(
        options.state,
        options.bin,
        action=options.action,
        reward=options.reward,
        cost=options.cost,
        episode=options.episode,
        order_by=options.order_by,
    )
    objective, against = choose_objective(None, options.discount, None, options.average), options.against
    with stopwatch() as elapsed:
        steps = read_log(Path(options.log).expanduser(), columns, options.case_sensitive)
        if objective.kind != "discounted" and steps.terminal.any() == objective.average:
            how_many = "Some" if objective.average else "No"
            raise InputError(f"{how_many} steps of {steps.name} end an episode, so it has no {objective}.")
        ask, listed = fallback_for(against, steps, columns)
        actions, keys, chances = pairs_of(ask, steps)
        evidence = Evidence.of(steps, objective, keys, actions.size)
        model = evidence.model
        fallback = sums(
            np.searchsorted(model.pair_state * np.int64(actions.size) + model.action, keys), chances, len(model.action)
        )
        fallback[-1] = 1.0
        found = improve(evidence, fallback, options.least_visits, options.caution, options.seed, against is not None)
        result = _result(steps, actions, columns, evidence, fallback, found, listed, against is not None, elapsed)
    if options.out is not None:
        logged = b"".join(array.tobytes() for array in (evidence.pair, evidence.target, evidence.paid))
        derived = {
            "log_identity": hashlib.sha256(logged).hexdigest(),
            "objective": str(objective),
            "fallback_identity": hashlib.sha256(fallback.tobytes()).hexdigest(),
            "columns": dataclasses.asdict(columns),
        }
        with folder_for(options, options.out, derived) as folder:
            result.save(folder)
    return result


def _result(
    log: Log,
    actions: Discrete,
    columns: Columns,
    evidence: Evidence,
    fallback: Floats,
    found: Improvement,
    listed: NamedTable | None,
    compares: bool,
    elapsed: Callable[[], float],
) -> Fit:
    """Put the improvement, which is by state-action pair, into tables by state."""
    env, states = Described(Description(log.name, log.states, actions, costs=log.costs)), log.states.size
    owner, action = evidence.model.pair_state[:-1], evidence.model.action[:-1]
    weights, visits = found.weights[:-1], evidence.visits[:-1]
    fallback, seen, labels = fallback[:-1], np.bincount(owner, visits, states), log.states.labels()
    thin = ~found.is_supported[:-1]
    is_unsupported = np.bincount(owner, np.maximum(weights, fallback * compares) * thin, states) >= 0.5
    has_advice = (seen > 0) | compares
    order = np.lexsort((weights, owner))
    likeliest = order[np.append(owner[order][1:] != owner[order][:-1], True)]
    best = np.where(seen > 0, 0.0, np.nan)[:, None] * np.ones(actions.size)
    best[owner, action] = found.probability_best[:-1]
    is_doubtful = is_unsupported | ~(best.max(axis=1) >= _SURE_ENOUGH)
    mean, low, high = (
        np.where((seen > 0) & ~np.isnan(found.value.interval().mean), end[1:], np.nan) for end in found.value.ends()
    )
    notes = [*log.notes, *found.notes]
    for who, worth in (
        ("The policy", found.value),
        *[("The policy that it is set against", found.fallback)] * compares,
    ):
        if worth.unknown >= 0.005:
            notes.append(
                f"{who} would take {worth.unknown:.0%} of its steps with actions that the log lacks in that state. "
                + (
                    "So it has no value."
                    if np.isnan(worth.interval().mean)
                    else "Its interval allows those the worst and the best outcomes seen."
                )
            )
    if is_unsupported.any():
        notes.append(
            f"Too little data for the action in: {some(labels[i] for i in np.flatnonzero(is_unsupported).tolist())}."
        )
    parts = {label: list(row) for label, row in zip(labels, zip(*log.parts, strict=True), strict=True)}
    width = len(columns.state)
    others = {
        label: entry
        for label, entry in (listed.chances.items() if listed and not columns.bins else ())
        if log.states.find(label) is None and len(_cells(label, width)) == width
    }
    others.setdefault(OTHERS, {None: 1.0})

    def named() -> NamedTable:
        chances: dict[str, Chances] = {label: {} if has_advice[i] else {None: 1.0} for i, label in enumerate(labels)}
        for pair in np.flatnonzero((weights > 0) & has_advice[owner]).tolist():
            chances[labels[owner[pair]]][actions.label(int(action[pair]))] = float(weights[pair])
        return NamedTable(chances | others, columns)

    return Fit(
        environment=log.name,
        objective=str(evidence.objective),
        costs=log.costs,
        notes=tuple(notes),
        env=env,
        steps=len(log.state),
        **table_fields(env, mean, np.where(has_advice, action[likeliest], -1)),
        **uncertainty_fields(env, Uncertainty(low, high, best)),
        value=shown(env, found.value.interval()),
        against=shown(env, found.fallback.interval()) if compares else None,
        difference=shown(env, found.gain.interval()) if compares else None,
        changed=[labels[i] for i in np.unique(owner[weights != fallback]).tolist()],
        unsupported=[labels[i] for i in np.flatnonzero(is_unsupported).tolist()],
        needs_data=[labels[i] for i in np.argsort(-seen, kind="stable").tolist() if is_doubtful[i]],
        named=named,
        state_parts=list(columns.state) if width > 1 else None,
        parts=parts | {label: _cells(label, width) for label in others},
        seconds=elapsed(),
    )


def _cells(label: str, width: int) -> list[str]:
    """The cell for each of a state's `width` columns, from its name."""
    return [label] * width if width == 1 or label == OTHERS else [part.strip() for part in label[1:-1].split(",")]
