"""Numbers, intervals and tables of results as people read them, in a terminal or on a page."""

import math
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # The command line imports this before it needs NumPy.
    from bellmesh.core.intervals import Interval
    from bellmesh.results.comparison import Comparison


def comparison_rows(comparison: Comparison, part: str) -> list[list[str]]:
    """A heading and a row for each entry of `part`, which is "agents" or "differences"."""
    entries = getattr(comparison, part)
    heading = [measure_name(measure, comparison.costs) for measure in next(iter(entries.values()))]
    rows = [[label, *map(interval_text, measures.values())] for label, measures in entries.items()]
    return [["agent" if part == "agents" else "paired difference", *heading], *rows]


def measure_name(measure: str, costs: bool) -> str:
    """What a comparison's measure is called in a heading."""
    return {"total_reward": "total cost" if costs else "total reward", "rms_error": "RMS error"}.get(measure, measure)


def interval_text(interval: Interval, exact: bool = False) -> str:
    """A mean with its interval, or if it is `exact` with its error bound."""
    if exact:
        return f"{number(interval.mean)} (error at most {rounded_up(interval.high - interval.mean)})"
    return f"{number(interval.mean)} ({number(interval.low)} to {number(interval.high)})"


def number(value: float, form: str = ".6g") -> str:
    """A number to a few figures: a dash if it is not finite, and with commas if it is large."""
    if not math.isfinite(value):
        return "-"
    return f"{value:,.0f}" if 1e5 <= abs(value) < 1e15 else format(value, form)


def rounded_up(bound: float) -> str:
    """A bound to two figures, rounded up so that it is still true."""
    if not 0 < bound < math.inf:
        return f"{bound:g}"
    unit = 10.0 ** (math.floor(math.log10(bound)) - 1)
    return f"{math.ceil(bound / unit) * unit:.2g}"


def plural(count: int, noun: str) -> str:
    """A count with its noun, such as 1 seed or 1,000 seeds."""
    return f"{count:,} {noun}{'s' * (count != 1)}"
