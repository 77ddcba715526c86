"""The commands that compute. Each hands its options to the Python function of the same name, and prints the result."""

import contextlib
import gc
import json
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

import bellmesh
from bellmesh.cli import display
from bellmesh.cli.options import Command, Invocation
from bellmesh.core.errors import BellmeshError
from bellmesh.core.terminal import escaped
from bellmesh.options import commands
from bellmesh.options.declaration import Options, declared
from bellmesh.results.text import plural, rounded_up

if TYPE_CHECKING:
    from bellmesh.results.checkup import Checkup
    from bellmesh.results.comparison import Comparison
    from bellmesh.results.run import Run
    from bellmesh.results.solution import POMDPSolution, Solution


class _Printable(Protocol):
    def to_json(self) -> object: ...


def _printing[Found: _Printable](
    options: type[Options],
    text: Callable[[Found], str],
    failure: Callable[[Found], str | None] = lambda result: None,
    has_job_file: bool = True,
) -> Command:
    """A command that prints its result as `text` or as JSON, and then ends with status 1 if there is a `failure`."""

    def run(given: Invocation) -> None:
        has_bar = "on_progress" in declared(options)
        # What a user's code prints is not part of the result.
        with contextlib.redirect_stdout(sys.stderr), display.progress_bar(has_bar) as advance:
            work = getattr(bellmesh, options.command.replace("-", "_"))
            # The libraries are now loaded, and need never be searched for garbage. A user's code is not, so its open
            # files are still closed at exit.
            gc.freeze()
            result: Found = work(**given.keywords, **{"on_progress": advance} if advance else {})
        print(json.dumps(result.to_json(), allow_nan=False) if given.json else escaped(text(result), keep="\n"))
        if message := failure(result):
            raise BellmeshError(message)

    return Command(options, run, has_job_file=has_job_file)


def _list(given: Invocation) -> None:
    found = bellmesh.catalogue()
    print(json.dumps(found) if given.json else display.catalogue_text(found))


def _missed_tolerance(solution: Solution | POMDPSolution) -> str | None:
    from bellmesh.results.solution import POMDPSolution

    if solution.converged or isinstance(solution, POMDPSolution):  # A POMDP's bounds are its answer.
        return None
    return f"The tolerance was missed: the error is at most {rounded_up(solution.error_bound)}."


def _missed_gap(run: Run) -> str | None:
    if run.converged is not False:
        return None
    return "The steps ran out before the gap was reached. The same command with more --steps continues."


def _failed_runs(comparison: Comparison) -> str | None:
    return f"{plural(len(comparison.failed), 'run')} failed." if comparison.failed else None


def _failed_check(checkup: Checkup) -> str | None:
    return None if checkup.passed else "The environment failed a check."


COMMANDS = (
    Command(commands.ListOptions, _list, has_job_file=False),
    _printing(commands.SolveOptions, display.solution_text, _missed_tolerance),
    _printing(commands.TrainOptions, display.run_text, _missed_gap),
    _printing(commands.EvaluateOptions, display.evaluation_text),
    _printing(commands.CompareOptions, display.comparison_text, _failed_runs),
    _printing(commands.FitOptions, display.fit_text),
    _printing(commands.InferRewardOptions, display.inference_text),
    _printing(commands.BeliefOptions, display.belief_text),
    _printing(commands.ReportOptions, display.report_text, has_job_file=False),
    _printing(commands.CheckOptions, display.checkup_text, _failed_check),
)
