"""The command line. Each command hands its options to the Python function of the same name."""

import contextlib
import json as json_text
import logging
import os
import signal
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer
from typer import Context, Option

import bellmesh

from . import cli_options as o
from . import display
from .core.errors import BellmeshError, unknown
from .server.interrupts import Terminated

_DRAIN_SECONDS = 10.0

app = typer.Typer(
    help="Solve and learn Markov decision processes, in one process or across a cluster.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _version(asked: bool) -> None:
    if asked:
        print(bellmesh.__version__)
        raise typer.Exit


@app.callback()
def _root(version: Annotated[bool, Option("--version", callback=_version, help="Print the version.")] = False) -> None:
    pass


@app.command("list")
def list_(json: o.Json = False) -> None:
    """List the built-in environments and agents, with their options."""
    found = bellmesh.catalogue()
    print(json_text.dumps(found) if json else display.catalogue_text(found))


@app.command()
def solve(
    context: Context,
    env: o.Env,
    env_options: o.EnvOptions = None,
    method: Annotated[str, Option(help="A planner, such as policy-iteration; for a POMDP, qmdp or fib.")] = "auto",
    tolerance: Annotated[float | None, Option(help="The largest error to accept. [default: 1e-6; POMDP 1e-4]")] = None,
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
        raise BellmeshError(
            f"The tolerance was missed: the error is at most {display.rounded_up(solution.error_bound)}."
        )


@app.command()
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


@app.command()
def evaluate(
    context: Context,
    env: o.Env,
    policy: Annotated[str, Option("--policy", metavar="POLICY", help=o.POLICY_HELP)],
    against: Annotated[str | None, Option(metavar="POLICY", help="Another policy to compare it with.")] = None,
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


@app.command()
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
        raise BellmeshError(f"{display.plural(len(failed), 'run')} failed.")


@app.command()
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


@app.command()
def infer_reward(
    context: Context,
    env: o.Env,
    demonstrations: Annotated[Path, Option(metavar="LOG.csv", help="The states, and the actions taken in them.")],
    env_options: o.EnvOptions = None,
    state: o.StateColumns = None,
    action: o.Column = None,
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


@app.command()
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


@app.command()
def report(
    context: Context,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Any run folder.")],
    json: o.Json = False,
) -> None:
    """Write one HTML page, and its pictures, into a run folder. Join a comparison's shards."""
    _show(context, bellmesh.report, display.report_text)


@app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def launch(
    context: Context,
    job: Annotated[Path, typer.Argument(metavar="JOB.toml", help="Its `command` is train by default.")],
    node: Annotated[
        list[str] | None, Option(metavar="COMMAND", help="A command that runs `bellmesh node` on another machine.")
    ] = None,
    host: Annotated[str | None, Option(metavar="IP", help="This machine, as those nodes reach it.")] = None,
) -> None:
    """Run a job file on Ray: on this machine, or on nodes that last as long as the job. Other options go to the job."""
    command = str(o.read_job(job).get("command", "train"))
    if command not in o.CLUSTER_COMMANDS:
        raise unknown(f"command in {job.name}:", command, o.CLUSTER_COMMANDS)
    from .server.nodes import cluster

    with cluster(node, host) if node else contextlib.nullcontext():
        app([command, "--config", str(job), "--backend", "ray", *context.args], prog_name="bellmesh")


@app.command()
def node(cpus: Annotated[int | None, Option(help="By default, all that this process may use.")] = None) -> None:
    """Be a node of a cluster that `launch` starts, until standard input closes."""
    from .server.nodes import serve_as_node

    serve_as_node(cpus)


@app.command()
def serve_env(
    context: Context,
    env: o.Env,
    env_options: o.EnvOptions = None,
    listen: o.Listen = "127.0.0.1:0",
    mode: o.Mode = None,
    protocol: Annotated[str, Option(metavar="bellmesh|dm-env-rpc", help="What the clients speak.")] = "bellmesh",
    tls_cert: o.TlsCert = None,
    tls_key: o.TlsKey = None,
    token_file: o.TokenFile = None,
    insecure: o.Insecure = False,
    config: o.Config = None,
) -> None:
    """Serve an environment over gRPC."""
    _serve(lambda: bellmesh.serve_env(**o.keywords(context)))


@app.command()
def serve_agent(
    context: Context,
    out: Annotated[Path, Option(metavar="DIR", help="The folder for the journal. The same command takes it up again.")],
    agent: Annotated[str | None, Option(metavar="NAME", help="A built-in learner or FILE.py:Name.")] = None,
    like: Annotated[str | None, Option(metavar="ENV", help="Take the spaces from this environment.")] = None,
    state: Annotated[str | None, Option(metavar="stock=0:59,day=0:6", help="Or give the observations,")] = None,
    actions: Annotated[str | None, Option(metavar="A,B", help="and the actions.")] = None,
    env_options: o.EnvOptions = None,
    agent_options: o.AgentOptions = None,
    from_: Annotated[Path | None, Option("--from", metavar="DIR", help="Start from this run.")] = None,
    frozen: Annotated[bool, Option("--frozen", help="Serve the policy of --from without learning.")] = False,
    baseline: Annotated[
        str | None, Option(metavar="POLICY", help="Today's rule, which callers get by default.")
    ] = None,
    explore_share: Annotated[float, Option(help="The share of episodes that get the agent's actions instead.")] = 0.0,
    discount: o.Discount = None,
    horizon: o.Horizon = None,
    average: o.Average = False,
    seed: o.Seed = 0,
    max_episodes: Annotated[int, Option(help="Open, or waiting for rewards, at one time.")] = 10_000,
    episode_timeout: Annotated[float, Option(metavar="SECONDS", help="A silent episode expires after this.")] = 86_400,
    reward_wait: Annotated[float, Option(metavar="SECONDS", help="A step is skipped if its reward is later.")] = 86_400,
    listen: o.Listen = "127.0.0.1:0",
    tls_cert: o.TlsCert = None,
    tls_key: o.TlsKey = None,
    token_file: o.TokenFile = None,
    insecure: o.Insecure = False,
    config: o.Config = None,
) -> None:
    """Answer a live system's requests for actions, and learn from it."""
    _serve(lambda: bellmesh.serve_agent(**o.keywords(context)))


@app.command()
def export_log(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The folder of a served agent.")],
    out: Annotated[Path | None, Option(metavar="LOG.csv", help="By default, standard output.")] = None,
) -> None:
    """Write a served agent's steps as CSV."""
    bellmesh.export_log(folder, out=out)


@app.command()
def check(
    context: Context,
    env: o.Env,
    env_options: o.EnvOptions = None,
    steps: Annotated[int, Option(help="Random actions in each check.")] = 500,
    deadline: Annotated[float | None, Option(metavar="SECONDS", help="Fail if a step takes longer.")] = None,
    seed: o.Seed = 0,
    timeout: Annotated[float, Option(metavar="SECONDS", help="The longest wait for a server's reply.")] = 10.0,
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
    print(json_text.dumps(result.to_json(), allow_nan=False) if context.params["json"] else text(result))
    return result


def _serve(start: Callable[[], Any]) -> None:
    """Serve until Ctrl-C or SIGTERM, then let open calls finish."""
    results = sys.stdout
    with contextlib.redirect_stdout(sys.stderr):
        server = start()
        with contextlib.suppress(KeyboardInterrupt):
            print(f"listening on {server.address}", file=results, flush=True)
            threading.Event().wait()
        server.stop(_DRAIN_SECONDS)


def _terminate(number: int, frame: Any) -> NoReturn:
    raise Terminated


def main() -> None:
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # Failures reach the user through our own messages.
    handler = logging.StreamHandler()
    logging.getLogger("bellmesh").addHandler(handler)
    logging.getLogger("bellmesh").setLevel(logging.INFO)
    signal.signal(signal.SIGTERM, _terminate)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="bellmesh")
    except (BellmeshError, MemoryError) as error:
        if os.environ.get("BELLMESH_TRACEBACK"):
            raise
        print(f"Error: {error if isinstance(error, BellmeshError) else f'Out of memory. {error}'}", file=sys.stderr)
        sys.exit(getattr(error, "exit_status", 1))
