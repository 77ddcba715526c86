"""`fit`: a policy from a log of past decisions, with no simulator."""

import contextlib
import dataclasses
import functools
import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from bellmesh.agents.contract import Policy, Uncertainty
from bellmesh.agents.inference.baseline import fallback_for, pairs_of
from bellmesh.agents.inference.log_model import Evidence
from bellmesh.agents.inference.safe_improvement import Improvement, improve
from bellmesh.agents.policies.csv import OTHERS
from bellmesh.agents.policies.named import Chances, NamedPolicy, NamedTable
from bellmesh.core.arrays import Floats, sums
from bellmesh.core.errors import InputError, some
from bellmesh.core.intervals import Interval
from bellmesh.core.objective import choose_objective
from bellmesh.core.options import in_range
from bellmesh.core.spaces import Discrete
from bellmesh.core.timing import stopwatch
from bellmesh.envs.description import Description
from bellmesh.envs.environment import Described
from bellmesh.envs.files.log_columns import Columns
from bellmesh.envs.files.log_csv import Log, read_log
from bellmesh.results.base import HIDDEN, OPTIONAL, shown
from bellmesh.results.tables import Tables, table_fields, uncertainty_fields
from bellmesh.server.runs.folder import RunFolder

_SURE_ENOUGH = 0.8


@dataclass(frozen=True, kw_only=True)
class Fit(Tables):
    """Where it falls back on a mixture of actions, `policy` has the likeliest, and `policy.csv` has them all."""

    steps: int
    value: Interval
    """From the log's first states. NaN if most of the policy's steps would be outside the log."""
    against: Interval | None = field(default=None, metadata=OPTIONAL)
    difference: Interval | None = field(default=None, metadata=OPTIONAL)
    changed: list[str]
    """The states in which it leaves the fallback."""
    unsupported: list[str]
    """The states in which the policy, or the one that it is set against, takes an action that has too little data."""
    needs_data: list[str]
    """Those, and the states whose best action is still in doubt, most visited first."""
    named: Callable[[], NamedTable] = field(repr=False, metadata=HIDDEN)
    parts: Mapping[str, list[str]] = field(repr=False, metadata=HIDDEN)

    state_parts: list[str] | None = field(default=None, metadata=OPTIONAL)
    """The log's columns for the state, if there are several."""

    @functools.cached_property
    def controller(self) -> Policy:
        return NamedPolicy(*self.spaces, self.named())

    def _write_policy(self, file: BinaryIO) -> None:
        import polars as pl

        from bellmesh.envs.files.csv_output import guarded, write_csv

        named = self.named()
        rows = [
            (*self.parts[state], action, p) for state, entry in named.chances.items() for action, p in entry.items()
        ]
        *texts, probability = zip(*rows, strict=True)
        names = (*named.columns.state, named.columns.action)
        found = {
            guarded(pl.Series([name]))[0]: guarded(pl.Series(cells, dtype=pl.String))
            for name, cells in zip(names, texts, strict=True)
        }
        write_csv(file, found | ({"probability": list(probability)} if min(probability) < 1 else {}))


def fit(
    log: Path | str,
    *,
    against: Any = None,
    state: Any = None,
    action: str | None = None,
    reward: str | None = None,
    cost: str | None = None,
    episode: str | None = None,
    order_by: str | None = None,
    bin: Any = None,
    case_sensitive: bool = False,
    least_visits: int = 5,
    caution: float = 1.0,
    discount: float | None = None,
    average: bool = False,
    seed: int = 0,
    out: Path | str | None = None,
) -> Fit:
    """Keep to `against`, or else to the logged behaviour, except where the log shows a better action.

    That takes `least_visits` of it, and a lead of `caution` standard deviations. The log must have every part of
    the state that the logged actions were chosen on.
    """
    in_range("least_visits", least_visits, 1, whole=True)
    in_range("caution", caution, 0)
    in_range("seed", seed, 0, whole=True)
    columns = Columns.given(state, bin, action=action, reward=reward, cost=cost, episode=episode, order_by=order_by)
    objective, path = choose_objective(None, discount, None, average), Path(log).expanduser()
    with stopwatch() as elapsed:
        steps = read_log(path, columns, case_sensitive)
        if objective.kind != "discounted" and steps.terminal.any() == objective.average:
            raise InputError(
                f"{'Some' if average else 'No'} steps of {steps.name} end an episode, so it has no {objective}."
            )
        ask, listed = fallback_for(against, steps, columns)
        actions, keys, chances = pairs_of(ask, steps)
        evidence = Evidence.of(steps, objective, keys, actions.size)
        model = evidence.model
        fallback = sums(
            np.searchsorted(model.pair_state * np.int64(actions.size) + model.action, keys), chances, len(model.action)
        )
        fallback[-1] = 1.0
        found = improve(evidence, fallback, least_visits, caution, seed, against is not None)
        result = _result(steps, actions, columns, evidence, fallback, found, listed, against is not None, elapsed)
    with contextlib.ExitStack() as stack:
        if out is not None:
            digest = hashlib.sha256(
                b"".join(array.tobytes() for array in (evidence.pair, evidence.target, evidence.paid))
            )
            settings: dict[str, Any] = {
                "command": "fit",
                "log_identity": digest.hexdigest(),
                "objective": str(objective),
            }
            settings |= {
                "fallback_identity": hashlib.sha256(fallback.tobytes()).hexdigest(),
                "columns": dataclasses.asdict(columns),
            }
            result.save(
                stack.enter_context(
                    RunFolder(out, settings | {"least_visits": least_visits, "caution": caution, "seed": seed})
                )
            )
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
    intervals = {"value": found.value, **({"against": found.fallback, "difference": found.gain} if compares else {})}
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
        **{name: shown(env, worth.interval()) for name, worth in intervals.items()},
        changed=[labels[i] for i in np.unique(owner[weights != fallback]).tolist()],
        unsupported=[labels[i] for i in np.flatnonzero(is_unsupported).tolist()],
        needs_data=[labels[i] for i in np.argsort(-seen, kind="stable").tolist() if is_doubtful[i]],
        named=named,
        state_parts=list(columns.state) if width > 1 else None,
        parts=parts | {label: _cells(label, width) for label in others},
        seconds=elapsed(),
    )


def _cells(label: str, width: int) -> list[str]:
    return [label] * width if width == 1 or label == OTHERS else [part.strip() for part in label[1:-1].split(",")]
