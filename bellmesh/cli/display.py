"""Results as text for a terminal."""

import contextlib
import math
import sys
import textwrap
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from bellmesh.core.errors import some
from bellmesh.core.terminal import escaped
from bellmesh.results.text import comparison_rows, interval_text, number, plural, rounded_up

if TYPE_CHECKING:
    from bellmesh.commands.catalogue import Entry
    from bellmesh.core.intervals import Interval
    from bellmesh.core.spaces import Space
    from bellmesh.reports.page import Report
    from bellmesh.results.base import Result
    from bellmesh.results.belief import Belief
    from bellmesh.results.checkup import Checkup
    from bellmesh.results.comparison import Comparison
    from bellmesh.results.evaluation import Evaluation
    from bellmesh.results.fit import Fit
    from bellmesh.results.inference import Inference
    from bellmesh.results.run import Run
    from bellmesh.results.solution import POMDPSolution, Solution
    from bellmesh.results.tables import Tables

_ARROWS = {"up": "↑", "right": "→", "down": "↓", "left": "←"}
_MOST_ROWS = 25
_LARGEST_GRID = 14


def solution_text(solution: Solution | POMDPSolution) -> str:
    from bellmesh.results.solution import POMDPSolution

    if isinstance(solution, POMDPSolution):
        return bounds_text(solution)
    what = "Average per step" if solution.gain is not None else f"Optimal {worth(solution)} from the start"
    bound = rounded_up(solution.error_bound)
    verdict = "" if solution.converged else " Not converged: the tolerance was missed."
    return paragraphs(
        solution,
        f"{what}: {number(solution.start_value)}, with an error of at most {bound}.{verdict}\n"
        f"{solution.iterations:,} iterations in {solution.seconds:.3g} s.",
        tables_text(solution),
    )


def bounds_text(solution: POMDPSolution) -> str:
    verdict = "" if solution.converged else " The tolerance was not reached."
    return paragraphs(
        solution,
        f"Optimal {worth(solution)} from the start belief: between {number(solution.lower, '.7g')} and "
        f"{number(solution.upper, '.7g')}, a gap of {rounded_up(solution.upper - solution.lower)}.{verdict}\n"
        f"{plural(solution.vectors, 'vector')} from {plural(solution.iterations, 'backup')} "
        f"in {solution.seconds:.3g} s. First action: {solution.first_action}.",
    )


def belief_text(found: Belief) -> str:
    states, model = found.states, found.model
    if model is not None and model.grid is not None and max(model.grid.shape) <= _LARGEST_GRID:
        table = aligned([[f"{found.belief[s]:.4f}" if s >= 0 else "#  " for s in row] for row in model.grid.tolist()])
    else:
        likeliest = [s for s in (-found.belief).argsort(kind="stable")[:_MOST_ROWS].tolist() if found.belief[s] > 0]
        table = aligned([["state", "probability"], *([states[s], f"{found.belief[s]:.4f}"] for s in likeliest)], (0,))
        if more := int((found.belief > 0).sum()) - len(likeliest):
            table += f"\n... and {more:,} more states: use --json."
    return "\n\n".join([found.environment, table, *found.notes])


def run_text(run: Run) -> str:
    lines = [
        f"{run.agent}, {run.mode}: {run.steps:,} steps in {run.seconds:.3g} s "
        f"({run.steps / run.seconds:,.0f} a second), {plural(run.workers, 'worker')} x {plural(run.lanes, 'lane')}.",
        f"Total {'cost' if run.costs else 'reward'} while learning: {number(run.total_reward)}.",
    ]
    if run.policy_value is not None and run.optimal_value is not None:
        share = run.policy_value / run.optimal_value if run.optimal_value > 0 and not run.costs else math.nan
        percent = f" ({math.floor(share * 1000 + 1e-3) / 10:.1f}%)" if share >= 0 else ""
        lines.append(
            f"Exact {worth(run)} of the policy from the start: {number(run.policy_value)}; "
            f"the optimum is {number(run.optimal_value)}{percent}."
        )
    elif run.rms_error is not None:
        lines.append(f"Root-mean-square error against the exact {worth(run)}s: {number(run.rms_error)}.")
    elif run.values is not None:
        lines.append(f"The {worth(run)}s below are the learner's own estimates.")
    elif run.controller and not run.value:
        lines.append("To see what the policy is worth, save it with --out and run `evaluate`.")
    if parameters := run.details.get("parameters"):
        lines.append(f"Tuned: {', '.join(f'{name}={value:.6g}' for name, value in parameters.items())}.")
    if run.value and run.policy_value is None:
        lines.append(f"Its {worth(run)} on fresh episodes, with a 95% interval: {interval_text(run.value)}.")
    if run.regret is not None:
        lines.append(f"Regret: {number(run.regret)}.")
    if run.deadline_misses is not None:
        lines.append(f"Missed the deadline: {plural(run.deadline_misses, 'action')}.")
    if run.gap is not None:
        sure = "" if run.env.model else ", with 95% confidence"
        lines.append(f"The policy is within {rounded_up(run.gap)} of optimal from the start{sure}.")
    if run.unvisited:
        lines.append(f"Never reached, and so left blank: {plural(run.unvisited, 'state')}.")
    return paragraphs(run, "\n".join(lines), *[tables_text(run)] if run.values is not None else [])


def evaluation_text(evaluation: Evaluation) -> str:
    how = "exact" if evaluation.exact else f"from {evaluation.episodes:,} episodes, with 95% intervals"
    rows = {"policy": evaluation.value, "against": evaluation.against, "difference": evaluation.difference}
    table = [[name, interval_text(it, evaluation.exact)] for name, it in rows.items() if it]
    verdict = [verdict_text(evaluation.difference, evaluation.costs)] if evaluation.difference else []
    return paragraphs(
        evaluation, f"{worth(evaluation).capitalize()} from the start, {how}:\n{aligned(table, left=(0, 1))}", *verdict
    )


def fit_text(fit: Fit) -> str:
    rows = {"policy": fit.value, "against": fit.against, "difference": fit.difference}
    table = [
        [name, "not supported by the log" if math.isnan(it.mean) else interval_text(it)]
        for name, it in rows.items()
        if it
    ]
    lines = [
        f"{worth(fit).capitalize()} from the first states, from {plural(fit.steps, 'step')}, with 95% intervals:",
        aligned(table, left=(0, 1)),
    ]
    if fit.difference and not math.isnan(fit.difference.mean):
        lines.append(verdict_text(fit.difference, fit.costs))
    lines.append(f"It leaves the fallback in {plural(len(fit.changed), 'state')}.")
    if fit.needs_data:
        lines.append(f"More data would help most in: {some(fit.needs_data)}.")
    return paragraphs(fit, "\n".join(lines), tables_text(fit))


def inference_text(found: Inference) -> str:
    states, actions = found.spaces
    rows = [
        [
            states.label(s),
            number(found.rewards[s], ".3f"),
            " to ".join(number(end, ".3f") for end in found.reward_intervals[s]),
            "" if a < 0 else actions.label(a),
        ]
        for s, a in enumerate(found.actions[:_MOST_ROWS].tolist() if found.actions is not None else ())
    ]
    return paragraphs(
        found,
        f"R-hat at most {found.r_hat:.3f}; effective sample size at least {found.effective_sample_size:,.0f}.\n"
        f"The apprentice takes {found.agreement:.0%} of the demonstrated actions.",
        aligned([["state", "reward", "95% credible", "action"], *rows], left=(0, 2, 3)) + _more(states.size),
    )


def _more(states: int) -> str:
    """The line that says how many states were left out, if any were."""
    return f"\n... and {states - _MOST_ROWS:,} more states: use --out or --json." * (states > _MOST_ROWS)


def comparison_text(comparison: Comparison) -> str:
    tables = [comparison_rows(comparison, part) for part in ("agents", "differences") if getattr(comparison, part)]
    failed = [f"{one['agent']}, seed {one['seed']}: {one['error']}" for one in comparison.failed[:_MOST_ROWS]]
    more = [f"... and {len(comparison.failed) - len(failed):,} more: see --json."] * (
        len(comparison.failed) > len(failed)
    )
    return paragraphs(
        comparison,
        f"{plural(comparison.seeds, 'seed')} of {comparison.steps:,} steps in {comparison.seconds:.3g} s. "
        "Means, with 95% intervals:",
        *(aligned(rows, left=(0, 1, 2)) for rows in tables),
        *["\n".join(["Failed, and left out of the means:", *failed, *more])] * bool(failed),
    )


def verdict_text(difference: Interval, costs: bool) -> str:
    """Whether the interval of a difference shows either policy to be better."""
    if difference.low <= 0 <= difference.high:
        return "Neither policy is shown to be better."
    return f"The policy is {'better' if (difference.mean < 0) == costs else 'worse'} than the other."


def report_text(report: Report) -> str:
    joined = [comparison_text(report.comparison)] if report.comparison else []
    return "\n\n".join([*joined, f"Wrote {report.page} and {plural(len(report.pictures), 'picture')}."])


def checkup_text(checkup: Checkup) -> str:
    rows = [["ok" if one.passed else "FAILED", one.check, one.detail] for one in checkup.findings]
    return f"{checkup.environment}\n\n{aligned(rows, left=(0, 1, 2))}"


def catalogue_text(catalogue: dict[str, dict[str, Entry]]) -> str:
    lines = []
    for heading, entries in catalogue.items():
        lines.append(f"{heading.capitalize()} (set options with -{heading[0]} KEY=VALUE)")
        for name, entry in entries.items():
            options = " ".join(f"{key}={'' if value is None else value}" for key, value in entry["options"].items())
            lines += [f"  {name}", *(line for text in (entry["summary"], options) for line in _indented(text))]
        lines.append("")
    return "\n".join([*lines, "An environment can also be gym:ID, a model file, FILE.py:Name or grpc://HOST:PORT."])


def tables_text(result: Tables) -> str:
    """The values and actions: drawn on the model's grid if it has a small one, and otherwise the first rows."""
    states = result.rows
    first = result.actions if result.actions is None or result.actions.ndim == 1 else result.actions[0]

    def action(state: int) -> str:
        return "" if first is None or first[state] < 0 else result.spaces[1].label(int(first[state]))

    model = result.env.model
    if (
        model is not None
        and model.grid is not None
        and not result.states
        and result.value_intervals is None
        and max(model.grid.shape) <= _LARGEST_GRID
    ):
        ending, form = model.exits, ".3f" if (abs(result.values) >= 0.01).any() else ".3g"

        def cell(state: int) -> str:
            return f"{number(result.values[state], form)} {' ' if ending[state] else _ARROWS.get(action(state), ' ')}"

        return aligned([[cell(state) if state >= 0 else "#   " for state in row] for row in model.grid.tolist()])
    columns: dict[str, Callable[[int], str]] = {
        state_heading(states): states.label,
        worth(result): lambda s: number(result.values[s]),
    }
    if (ends := result.value_intervals) is not None:
        columns["95% credible"] = lambda s: f"{number(ends[s, 0], '.4g')} to {number(ends[s, 1], '.4g')}"
    if first is not None:
        columns[state_heading(result.env.description.actions, "action")] = action
        if (best := result.probability_best) is not None:
            columns["best with probability"] = lambda s: number(best[s, first[s]], ".2f")
    rows = [[cell(s) for cell in columns.values()] for s in range(min(states.size, _MOST_ROWS))]
    return aligned([list(columns), *rows], left=(0, 2, 3, 4)) + _more(states.size)


def state_heading(space: Space, usual: str = "state") -> str:
    """What to write above a column of members: the names of their parts, if they have any."""
    names = space.part_names
    return usual if not names else names[0] if len(names) == 1 else f"({', '.join(names)})"


def paragraphs(result: Result, *parts: str) -> str:
    """A result's heading, then `parts`, then its notes."""
    return "\n\n".join([f"{escaped(result.environment)}: {result.objective}", *parts, *map(escaped, result.notes)])


def aligned(rows: Sequence[Sequence[str]], left: tuple[int, ...] = ()) -> str:
    """The rows as a table. Columns are set to the right, except those in `left`."""
    rows = [list(map(escaped, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    padded = ([(cell.ljust if i in left else cell.rjust)(widths[i]) for i, cell in enumerate(row)] for row in rows)
    return "\n".join("  ".join(row).rstrip() for row in padded)


def worth(result: Result) -> str:
    """What the result's numbers are called."""
    return "cost" if result.costs else "value"


@contextlib.contextmanager
def progress_bar(wanted: bool) -> Iterator[Callable[..., None] | None]:
    """Yields a function that takes the share done and any text, or None if standard error is not a terminal."""
    if not wanted or not sys.stderr.isatty():
        yield None
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        "{task.description}",
    )
    with progress.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("", total=1)
        yield lambda done, text="": bar.update(task, completed=done, description=text)


def _indented(text: str) -> list[str]:
    return textwrap.wrap(text, 110, initial_indent=" " * 6, subsequent_indent=" " * 6)
