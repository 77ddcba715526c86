"""The sections of a report, for each kind of run."""

import io
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import stdtrit

from bellmesh.core.archives import RESULT
from bellmesh.core.arrays import Array, Arrays, Floats
from bellmesh.core.errors import DamagedError
from bellmesh.core.intervals import Interval
from bellmesh.reports import figures
from bellmesh.reports.figures import Line
from bellmesh.results.comparison import Comparison
from bellmesh.results.text import comparison_rows, interval_text, measure_name, number, plural

_MOST_ROWS = 200


@dataclass(frozen=True)
class Section:
    """A heading with any of a paragraph, a table and a picture. All its text is plain, and the page escapes it."""

    title: str
    text: str = ""
    rows: Sequence[Sequence[str]] = ()
    """A table, headings first."""
    picture: bytes | None = None

    @property
    def file(self) -> str:
        """The name of the picture's own file."""
        return f"report-{self.title.lower().replace(' ', '-')}.png"


def listing(title: str, entries: Mapping[str, object]) -> Section:
    """A table of the entries of a result, or of settings, that fit on one line."""
    rows = [[key.replace("_", " "), text] for key, value in entries.items() if (text := _text(key, value))]
    return Section(title, rows=[["", ""], *rows])


def _text(key: str, value: object) -> str | None:
    """A value from JSON as the text of a cell, or None if it is to be left out."""
    if isinstance(value, dict) and value.keys() == {"mean", "low", "high"}:
        return interval_text(Interval(*(np.nan if one is None else one for one in value.values())))
    if key in ("versions", "agent_options", "parameters") and isinstance(value, dict) and value:
        return ", ".join(f"{name} {item}" for name, item in value.items())
    if key in ("agents", "spaces", "state_parts", "action_parts") and isinstance(value, list):
        return "; ".join(map(str, value))
    if value is None or isinstance(value, dict | list) or key.endswith("identity"):
        return None
    if isinstance(value, bool):
        return "yes" if value else "no"
    return number(value) if isinstance(value, float) else f"{value:,}" if isinstance(value, int) else str(value)


def of_comparison(comparison: Comparison) -> Iterator[Section]:
    """The agents' scores, failures, learning curves, paired differences and speed."""
    scores = comparison.scores
    about = f"{plural(comparison.seeds, 'seed')} of {comparison.steps:,} steps. Means, with 95% intervals."
    yield Section("Agents", about, comparison_rows(comparison, "agents"))
    if comparison.failed:
        rows = [[one["agent"], str(one["seed"]), one["error"]] for one in comparison.failed]
        yield Section("Failed seeds", "The means leave these out.", [["agent", "seed", "error"], *rows])
    for measure in reversed(scores.about["measures"]):
        name = measure_name(measure, comparison.costs)
        curves = {label: scores.curves(i, measure) for i, label in enumerate(scores.about["labels"])}
        if drawn := {label: _band(scores.marks, seeds) for label, seeds in curves.items() if len(seeds)}:
            text = "The mean over seeds, with its 95% interval."
            yield Section(name[0].upper() + name[1:], text, picture=figures.lines(drawn, "steps", name))
    if comparison.differences:
        yield Section("Differences", "On the same seeds.", comparison_rows(comparison, "differences"))
    steps = int(scores.done.sum()) * comparison.steps
    yield Section(
        "Throughput", f"{steps:,} steps in {scores.seconds:.3g} s: {steps / max(scores.seconds, 1e-9):,.0f} a second."
    )


def _band(x: Array, samples: Floats) -> Line:
    """The mean of `samples`, of shape (seeds, points), with its 95% interval by Student's t."""
    with np.errstate(invalid="ignore"):
        mean, count = samples.mean(axis=0), len(samples)
        margin = stdtrit(count - 1, 0.975) * samples.std(axis=0, ddof=1) / np.sqrt(count) if count > 1 else 0.0
        return Line(x, mean, mean - margin, mean + margin)


def of_curve(curve: Arrays, costs: bool) -> Iterator[Section]:
    """A training run's reward for each step, any regret, and its speed, from the running totals after each round."""
    steps, paid = curve["steps"], "cost" if costs else "reward"
    taken = np.diff(steps, prepend=0)
    rate = np.diff(curve["total_reward"], prepend=0) / taken
    # Each round's noise is judged from how the rounds around it differ from their neighbours.
    jumps = np.diff(rate) ** 2 / (1 / taken[1:] + 1 / taken[:-1])
    near = [jumps[max(0, i - 4) : i + 4].mean() if len(jumps) else np.nan for i in range(len(rate))]
    # 2.36 is about Student's t for a 95% range from eight differences.
    margin = 2.36 * np.sqrt(np.array(near) / taken)
    yield Section(
        "Learning curve",
        f"The {paid} for each step in each round, exploration included. The band is a rough 95% range for a round's "
        "noise. It is one run: use compare to see how runs differ.",
        picture=figures.lines({"": Line(steps, rate, rate - margin, rate + margin)}, "steps", f"{paid} a step"),
    )
    if "regret" in curve:
        picture = figures.lines({"": Line(steps, curve["regret"])}, "steps", "regret")
        yield Section("Regret", "The sum of V*(s) - Q*(s, a) over the steps taken.", picture=picture)
    speed = taken / np.maximum(1e-9, np.diff(curve["seconds"], prepend=0))
    yield Section("Throughput", picture=figures.lines({"": Line(steps, speed)}, "steps", "steps a second"))


def of_tables(result: Mapping[str, Any], view: Arrays) -> Iterator[Section]:
    """Pictures and a table of what a run found for each state, from its result.json and the arrays of view.npz."""
    quantity, labels = "cost" if result.get("costs") else "value", list(result.get("values") or ())
    state_parts, action_parts = _part_names(result, "state_parts"), _part_names(result, "action_parts")

    def draw(numbers: Floats, label: str, low: Floats | None = None, high: Floats | None = None) -> bytes:
        return figures.by_state(numbers, labels, label, low, high, _joined(state_parts))

    if "values" in view:
        if "grid" in view:
            picture = figures.grid_map(view["grid"], view["values"], quantity, view.get("moves"))
        else:
            picture = draw(view["values"], quantity, view.get("low"), view.get("high"))
        text = "Bars and bands are 95% credible intervals." * ("low" in view and "grid" not in view)
        yield Section(f"{quantity.capitalize()}s", text, picture=picture)
    if "rewards" in view:
        if "grid" in view:
            picture = figures.grid_map(view["grid"], view["rewards"], "reward")
        else:
            picture = draw(view["rewards"], "reward", *view["reward_intervals"].T)
        yield Section("Inferred rewards", picture=picture)
    if "plane_values" in view:
        yield _plane(f"{quantity.capitalize()}s", view["plane_values"], view["span"], quantity, state_parts)
    if (actions := view.get("plane_actions")) is not None:
        # A continuous action is drawn by its first dimension, and a discrete one by its number.
        if actions.dtype.kind == "i" and len(action_parts) > 1:
            label = f"{_joined(action_parts)}, in order"
        else:
            label = action_parts[0] if action_parts else "action"
        yield _plane("Policy", actions, view["span"], label, state_parts)
    if "visits" in view:
        visits = view["visits"]
        if "grid" in view:
            picture = figures.grid_map(view["grid"], np.where(visits > 0, visits, np.nan), "visits")
        else:
            picture = draw(visits, "visits")
        text = f"It acted in {np.count_nonzero(visits):,} of {plural(len(visits), 'state')}."
        yield Section("Coverage", text, picture=picture)
    if shown := labels[:_MOST_ROWS]:
        # A list and not a dict by heading, since a part may be called "value" or "action".
        columns = _state_columns(shown, state_parts)
        columns.append([quantity, *(_text("", result["values"][state]) or "" for state in shown)])
        if "value_intervals" in result:
            columns.append(["95% credible interval", *(_range(result["value_intervals"][state]) for state in shown)])
        if result.get("policy"):
            columns.append([_joined(action_parts) or "action", *(result["policy"].get(state) or "" for state in shown)])
        if "probability_best" in result:
            columns.append(
                ["probability of being best", *(_chances(result["probability_best"][state]) for state in shown)]
            )
        text = f"The first {_MOST_ROWS} of {len(labels):,}. result.json has them all." * (len(labels) > _MOST_ROWS)
        yield Section("States", text, list(zip(*columns, strict=True)))


def _part_names(result: Mapping[str, object], key: str) -> list[str]:
    """The names of the parts of a state or an action. There are none if its space has no names."""
    names = result.get(key) or []
    if not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
        raise DamagedError(f"{RESULT} is damaged: {key} must be a list of names.")
    return names


def _joined(parts: Sequence[str]) -> str:
    """The names of parts in the form of a label, as in "(stock, day)". It is blank if there are none."""
    return f"({', '.join(parts)})" if len(parts) > 1 else "".join(parts)


def _state_columns(labels: Sequence[str], parts: Sequence[str]) -> list[list[str]]:
    """A column for each named part of the states, heading first, or one column if the labels cannot be split."""
    cells = [label[1:-1].split(", ") if label[:1] + label[-1:] == "()" else [] for label in labels]
    if parts and all(len(row) == len(parts) for row in cells):
        return [list(column) for column in zip(parts, *cells, strict=True)]
    return [[_joined(parts) or "state", *labels]]


def _plane(title: str, numbers: Array, span: Floats, label: str, parts: Sequence[str]) -> Section:
    """A picture over the first two dimensions of a continuous state."""
    # A learner with a memory sees more dimensions than the state has, and the names are not for those.
    names = parts if len(parts) == span.shape[1] else ()
    if span.shape[1] <= 2:
        text = ""
    elif names:
        text = f"Over {names[0]} and {names[1]}. At the middle of their range: {', '.join(names[2:])}."
    else:
        text = "Over the first two dimensions, with any others at the middle of their range."
    return Section(title, text, picture=figures.plane(numbers, span, label, names))


def _range(interval: Mapping[str, float] | None) -> str:
    return " to ".join(number(interval[end]) for end in ("low", "high")) if interval else ""


def _chances(chances: Mapping[str, float] | None) -> str:
    """The likeliest few actions with their probabilities, as in "up 80%, left 20%"."""
    likeliest = sorted(
        ((action, chance or 0.0) for action, chance in (chances or {}).items()), key=lambda item: -item[1]
    )[:4]
    return ", ".join(f"{action} {chance:.0%}" for action, chance in likeliest if chance >= 0.005)


def of_served(folder: Path, costs: bool) -> Iterator[Section]:
    """The agent's episodes beside the baseline's. Episodes are assigned at random, so the comparison is fair."""
    import polars as pl

    from bellmesh.server.agent.export import export

    paid = "cost" if costs else "reward"
    if not export(folder, log := io.BytesIO()):
        yield Section("Decisions", "There are none yet.")
        return
    steps = pl.read_csv(log.getvalue(), infer_schema=False).select(
        "episode",
        pl.col(paid).cast(pl.Float64),
        baseline=pl.col("from_baseline") == "true",
        agrees=pl.concat_str(pl.col("^action.*$")).eq_missing(pl.concat_str(pl.col("^suggestion.*$"))),
        decision=pl.col("decision").cast(pl.Int64),
    )
    episodes = (
        steps.drop_nulls(paid)
        .group_by("episode", "baseline")
        .agg(pl.col(paid).sum(), pl.col("decision").max(), steps=pl.len())
    )
    drawn, rows, means = {}, [["served by", "episodes", "steps", f"{paid} an episode"]], []
    for who, is_baseline in (("agent", False), ("baseline", True)):
        own = episodes.filter(baseline=is_baseline).sort("decision")
        if len(own):
            totals, count = own[paid].to_numpy(), np.arange(1, len(own) + 1)
            means.append(Interval.of_mean(totals))
            rows.append([who, f"{len(own):,}", f"{own['steps'].sum():,}", interval_text(means[-1])])
            running = np.cumsum(totals) / count
            variance = np.maximum(0, np.cumsum(totals**2) / count - running**2) / np.maximum(1, count - 1)
            margin = np.where(count >= 5, stdtrit(np.maximum(1, count - 1), 0.975) * np.sqrt(variance), np.nan)
            drawn[who] = Line(own["decision"].to_numpy(), running, running - margin, running + margin)
    if len(means) == 2:
        difference = Interval.around(means[0].mean - means[1].mean, math.hypot(*(m.high - m.mean for m in means)))
        rows.append(["agent - baseline", "", "", interval_text(difference)])
    text = f"{len(steps):,} decisions. Open episodes count up to their last reward. Intervals are 95%."
    if len(shadowed := steps.filter("baseline")):
        text += (
            f" The agent suggested the baseline's action in {shadowed['agrees'].to_numpy().mean():.0%} of its steps."
        )
    picture = figures.lines(drawn, "decisions", f"mean {paid} an episode so far") if drawn else None
    yield Section("Agent and baseline", text, rows, picture)
