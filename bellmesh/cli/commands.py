"""The commands that compute. Each hands its options to the Python function of the same name."""

import contextlib
import json as json_text
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Context, Option

import bellmesh
from bellmesh.cli import display
from bellmesh.cli import options as o
from bellmesh.core.errors import BellmeshError
from bellmesh.core.terminal import escaped
from bellmesh.results.text import plural, rounded_up

commands = typer.Typer()


@commands.command("list")
def list_(json: o.Json = False) -> None:
    """List the built-in environments and agents, with their options."""
    found = bellmesh.catalogue()
    print(json_text.dumps(found) if json else display.catalogue_text(found))


@commands.command()
def solve(
    context: Context,
    env: o.Env,
    env_options: o.EnvOptions = None,
    method: Annotated[str, Option(help="A planner, such as policy-iteration; for a POMDP, qmdp or fib.")] = "auto",
    tolerance: Annotated[
        float | None, Option(help="The largest error to accept. [default: 1e-6, POMDP 1e-4; less for small values]")
    ] = None,
    time_limit: Annotated[
        float | None, Option(metavar="SECONDS", help="Stop then, with a true bound. [POMDP default: 60]")
    ] = None,
    discount: o.Discount = None,
    horizon: o.Horizon = None,
    average: o.Average = False,
    out: o.Out = None,
    config: o.Config = None,
    json: o.Json = False,
) -> None:
    """Find the optimal policy of a known model, with a proven error bound."""
    solution = _show(context, bellmesh.solve, display.solution_text, progress=True)
    if not solution.converged and not hasattr(solution, "lower"):  # A POMDP's bounds are its answer.
        raise BellmeshError(f"The tolerance was missed: the error is at most {rounded_up(solution.error_bound)}.")


@commands.command()
def train(
    context: Context,
    env: o.Env,
    agent: Annotated[str, Option(metavar="NAME", help="A built-in learner or FILE.py:Name.")],
    env_options: o.EnvOptions = None,
    agent_options: o.AgentOptions = None,
    steps: Annotated[
        int | None, Option(parser=o.count, metavar="N", help="In all, over workers and lanes. [default: 1e6]")
    ] = None,
    until_gap: Annotated[float | None, Option(help="Offline: stop once the policy is within this of optimal.")] = None,
    mode: o.Mode = None,
    deadline: Annotated[
        float | None, Option(metavar="SECONDS", help="Online: the time allowed for each action.")
    ] = None,
    policy: o.PassivePolicy = None,
    trust: o.Trust = False,
    tune: Annotated[
        str | None, Option(metavar="s=0:50,r=0.0:1.0", help="For evolution: parameters of the --policy rule.")
    ] = None,
    discount: o.Discount = None,
    horizon: o.Horizon = None,
    average: o.Average = False,
    seed: o.Seed = 0,
    workers: o.Workers = 1,
    lanes: Annotated[
        int | None, Option(help="Open episodes for each worker. The default suits the environment.")
    ] = None,
    round_steps: Annotated[int | None, Option(help="Each worker's steps between merges. By default they grow.")] = None,
    backend: o.Backend = None,
    address: o.Address = None,
    env_servers: Annotated[int, Option(help="Start this many environment services and learn over gRPC.")] = 0,
    timeout: o.Timeout = None,
    out: o.Out = None,
    config: o.Config = None,
    json: o.Json = False,
) -> None:
    """Learn a policy from experience."""
    if _show(context, bellmesh.train, display.run_text, progress=True).converged is False:
        raise BellmeshError(
            "The steps ran out before the gap was reached. The same command with more --steps continues."
        )


@commands.command()
def evaluate(
    context: Context,
    env: o.Env,
    policy: Annotated[str, Option("--policy", metavar="POLICY", help=o.POLICY_HELP)],
    against: Annotated[str | None, Option(metavar="POLICY", help="Another policy to compare it with.")] = None,
    trust: o.Trust = False,
    episodes: Annotated[int | None, Option(parser=o.count, metavar="N", help="If simulated. [default: 1000]")] = None,
    simulate: Annotated[bool, Option("--simulate", help="Simulate even if the model is known.")] = False,
    env_options: o.EnvOptions = None,
    discount: o.Discount = None,
    horizon: o.Horizon = None,
    average: o.Average = False,
    seed: o.Seed = 0,
    timeout: o.Timeout = None,
    out: o.Out = None,
    config: o.Config = None,
    json: o.Json = False,
) -> None:
    """Find what a policy is worth: exactly on a known model, otherwise with an interval."""
    _show(context, bellmesh.evaluate, display.evaluation_text, progress=True)


@commands.command()
def compare(
    context: Context,
    env: o.Env,
    agent: Annotated[list[str], Option(metavar="NAME", help="A built-in learner or FILE.py:Name. Give it for each.")],
    seeds: Annotated[int, Option(parser=o.count, metavar="N", help="How many independent runs of each.")],
    steps: Annotated[int, Option(parser=o.count, metavar="N", help="For each seed.")],
    env_options: o.EnvOptions = None,
    agent_options: Annotated[
        list[str] | None,
        Option("-a", "--agent-option", metavar="[AGENT.]KEY=V1,V2", help="An option, or a list of values to sweep."),
    ] = None,
    mode: Annotated[str, Option(metavar="offline|online")] = "online",
    policy: o.PassivePolicy = None,
    trust: o.Trust = False,
    discount: o.Discount = None,
    horizon: o.Horizon = None,
    average: o.Average = False,
    seed: o.Seed = 0,
    workers: o.Workers = 1,
    backend: o.Backend = None,
    address: o.Address = None,
    shard: Annotated[
        str | None, Option(metavar="I/N", help="Run only every N-th seed, from I. `report` joins them.")
    ] = None,
    timeout: o.Timeout = None,
    out: o.Out = None,
    config: o.Config = None,
    json: o.Json = False,
) -> None:
    """Compare agents over many independent seeds."""
    if failed := _show(context, bellmesh.compare, display.comparison_text, progress=True).failed:
        raise BellmeshError(f"{plural(len(failed), 'run')} failed.")


@commands.command()
def fit(
    context: Context,
    log: Annotated[Path, typer.Argument(metavar="LOG.csv", help="A row for each past decision.")],
    against: Annotated[
        str | None,
        Option(metavar="POLICY|logged", help="Today's rule: what to fall back on, and measure the gain over."),
    ] = None,
    state: o.StateColumns = None,
    action: o.Column = None,
    reward: o.Column = None,
    cost: o.Column = None,
    episode: o.Column = None,
    order_by: Annotated[
        str | None, Option(metavar="COL", help="Numbers or dates. By default `step`, or the rows' order.")
    ] = None,
    bin: Annotated[
        list[str] | None, Option(metavar="COL=0,5,10", help="Cut a numeric column of the state at these.")
    ] = None,
    case_sensitive: o.CaseSensitive = False,
    least_visits: Annotated[int, Option(help="The fewest logged steps on which to choose an action.")] = 5,
    caution: Annotated[float, Option(help="The standard deviations by which it must beat the fallback.")] = 1.0,
    discount: o.Discount = None,
    average: o.Average = False,
    seed: o.Seed = 0,
    out: o.Out = None,
    config: o.Config = None,
    json: o.Json = False,
) -> None:
    """Find a policy that a log supports, and how sure its value is."""
    _show(context, bellmesh.fit, display.fit_text)


@commands.command()
def infer_reward(
    context: Context,
    env: o.Env,
    demonstrations: Annotated[Path, Option(metavar="LOG.csv", help="The states, and the actions taken in them.")],
    env_options: o.EnvOptions = None,
    state: o.StateColumns = None,
    action: o.Column = None,
    case_sensitive: o.CaseSensitive = False,
    rationality: Annotated[float, Option(help="Actions are taken with odds of exp(this times their value).")] = 3.0,
    prior_sd: Annotated[float, Option(help="Of each state's reward.")] = 1.0,
    chains: int = 4,
    draws: Annotated[int, Option(parser=o.count, metavar="N", help="Kept from each chain.")] = 1000,
    discount: Annotated[float | None, Option(help="By default the model's own if below 1, else 0.95.")] = None,
    seed: o.Seed = 0,
    workers: o.Workers = 1,
    backend: o.Backend = None,
    address: o.Address = None,
    out: o.Out = None,
    config: o.Config = None,
    json: o.Json = False,
) -> None:
    """Infer the rewards that demonstrations pursue, and a policy that imitates them."""
    _show(context, bellmesh.infer_reward, display.inference_text)


@commands.command()
def belief(
    context: Context,
    env: o.Env,
    actions: Annotated[str, Option(metavar="A,A", help="Those taken, in order.")] = "",
    observations: Annotated[str | None, Option(metavar="O,O", help="What followed each. By default unknown.")] = None,
    env_options: o.EnvOptions = None,
    particles: Annotated[int, Option(help="For a simulator with no table.")] = 10_000,
    seed: o.Seed = 0,
    config: o.Config = None,
    json: o.Json = False,
) -> None:
    """Find the probability of each hidden state after some actions and observations."""
    _show(context, bellmesh.belief, display.belief_text)


@commands.command()
def report(
    context: Context,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Any run folder.")],
    json: o.Json = False,
) -> None:
    """Write one HTML page, and its pictures, into a run folder. Join a comparison's shards."""
    _show(context, bellmesh.report, display.report_text)


@commands.command()
def check(
    context: Context,
    env: o.Env,
    env_options: o.EnvOptions = None,
    steps: Annotated[int, Option(help="Random actions in each check.")] = 500,
    deadline: Annotated[float | None, Option(metavar="SECONDS", help="Fail if a step takes longer.")] = None,
    seed: o.Seed = 0,
    timeout: Annotated[float, Option(metavar="SECONDS", help="The longest wait for a reset or a step.")] = 10.0,
    config: o.Config = None,
    json: o.Json = False,
) -> None:
    """Test an environment against the contract, with random actions."""
    if not _show(context, bellmesh.check, display.checkup_text).passed:
        raise BellmeshError("The environment failed a check.")


def _show(context: Context, work: Callable[..., Any], text: Callable[[Any], str], progress: bool = False) -> Any:
    # What a user's code prints is not part of the result.
    with contextlib.redirect_stdout(sys.stderr), display.progress_bar(progress) as advance:
        result = work(**o.keywords(context), **{"on_progress": advance} if advance else {})
    print(
        json_text.dumps(result.to_json(), allow_nan=False)
        if context.params["json"]
        else escaped(text(result), keep="\n")
    )
    return result
