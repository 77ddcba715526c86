"""The options of the commands that compute. Each class's docstring is its command's line in `bellmesh --help`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Optional

from bellmesh.core.errors import InputError
from bellmesh.options import groups
from bellmesh.options.declaration import Option, Options
from bellmesh.options.groups import (
    EnvArgument,
    WithEnvOptions,
    WithFolder,
    WithObjective,
    WithProgress,
    WithSeed,
    WithTimeout,
    WithTrust,
    WithWorkers,
)
from bellmesh.server.cluster.backends import MAX_WORKERS

if TYPE_CHECKING:
    from bellmesh.envs.description import Mode
    from bellmesh.options.sources import AgentLike, AgentsLike, PolicyLike
    from bellmesh.server.resolve import EnvironmentLike

_MOST_STEPS = 2**62
_CASE_SENSITIVE = Option("Names such as a and A are meant to differ.")


class ListOptions(Options):
    """List the built-in environments and agents, with their options."""

    command = "list"


@dataclass(frozen=True, kw_only=True, eq=False)
class SolveOptions(WithEnvOptions, WithObjective, WithFolder, WithProgress, EnvArgument):
    """Find the optimal policy of a known model, with a proven error bound."""

    command = "solve"

    method: Annotated[str, Option("A planner, such as policy-iteration; for a POMDP, qmdp or fib.")] = "auto"
    tolerance: Annotated[
        float | None,
        Option("The largest error to accept. [default: 1e-6, POMDP 1e-4; less for small values]", positive=True),
    ] = None
    time_limit: Annotated[
        float | None, Option("Stop then, with a true bound. [POMDP default: 60]", "SECONDS", low=0)
    ] = None


@dataclass(frozen=True, eq=False)
class _TrainArguments(EnvArgument):
    agent: Annotated["AgentLike", groups.AGENT]


@dataclass(frozen=True, kw_only=True, eq=False)
class TrainOptions(
    WithEnvOptions,
    WithTrust,
    WithObjective,
    WithSeed,
    WithWorkers,
    WithTimeout,
    WithFolder,
    WithProgress,
    _TrainArguments,
):
    """Learn a policy from experience."""

    command = "train"

    agent_options: Annotated[Mapping[str, object] | None, groups.AGENT_OPTIONS] = None
    steps: Annotated[
        int | None, Option("In all, over workers and lanes. [default: 1e6]", "N", low=1, high=_MOST_STEPS)
    ] = None
    until_gap: Annotated[
        float | None, Option("Offline: stop once the policy is within this of optimal.", positive=True)
    ] = None
    mode: Annotated[Optional["Mode"], groups.MODE._replace(identity="mode")] = None
    deadline: Annotated[
        float | None, Option("Online: the time allowed for each action.", "SECONDS", positive=True, identity=True)
    ] = None
    policy: Annotated[Optional["PolicyLike"], groups.PASSIVE_POLICY] = None
    tune: Annotated[
        str | Mapping[str, Sequence[float]] | None,
        Option("For evolution: parameters of the --policy rule.", "s=0:50,r=0.0:1.0", identity="tuning_identity"),
    ] = None
    workers: Annotated[int, groups.WORKERS._replace(identity=True)] = 1
    lanes: Annotated[
        int | None, Option("Open episodes for each worker. The default suits the environment.", low=1, identity="lanes")
    ] = None
    round_steps: Annotated[
        int | None,
        Option("Each worker's steps between merges. By default they grow.", low=1, high=_MOST_STEPS, identity=True),
    ] = None
    env_servers: Annotated[
        int,
        Option(
            "Start this many environment services and learn over gRPC.",
            low=0,
            high=MAX_WORKERS,
            identity="environment_servers",
        ),
    ] = 0

    def check_together(self) -> None:
        super().check_together()
        if self.until_gap is not None and self.policy is not None:
            raise InputError("A given policy does not improve, so --until-gap cannot go with --policy.")


@dataclass(frozen=True, eq=False)
class _EvaluateArguments(EnvArgument):
    policy: Annotated["PolicyLike", Option(groups.POLICY_HELP, "POLICY", identity="policy_identity")]


@dataclass(frozen=True, kw_only=True, eq=False)
class EvaluateOptions(
    WithEnvOptions, WithTrust, WithObjective, WithSeed, WithTimeout, WithFolder, WithProgress, _EvaluateArguments
):
    """Find what a policy is worth: exactly on a known model, otherwise with an interval."""

    command = "evaluate"

    against: Annotated[
        Optional["PolicyLike"], Option("Another policy to compare it with.", "POLICY", identity="policy_identity")
    ] = None
    episodes: Annotated[int | None, Option("If simulated. [default: 1000]", "N", low=2, high=10**8, identity=True)] = (
        None
    )
    simulate: Annotated[bool, Option("Simulate even if the model is known.")] = False


@dataclass(frozen=True, eq=False)
class _CompareArguments(EnvArgument):
    agent: Annotated[
        "AgentsLike",
        Option("A built-in learner or FILE.py:Name. Give it for each.", "NAME", repeated=True, identity="agents"),
    ]


@dataclass(frozen=True, kw_only=True, eq=False)
class CompareOptions(
    WithEnvOptions,
    WithTrust,
    WithObjective,
    WithSeed,
    WithWorkers,
    WithTimeout,
    WithFolder,
    WithProgress,
    _CompareArguments,
):
    """Compare agents over many independent seeds."""

    command = "compare"

    seeds: Annotated[int, Option("How many independent runs of each.", "N", low=1, high=_MOST_STEPS)]
    steps: Annotated[int, Option("For each seed.", "N", low=1, high=10**12)]
    agent_options: Annotated[
        Mapping[str, object] | None,
        groups.AGENT_OPTIONS._replace(
            help="An option, or a list of values to sweep.", metavar="[AGENT.]KEY=V1,V2", identity="agents_identity"
        ),
    ] = None
    mode: Annotated[
        Optional["Mode"],
        groups.MODE._replace(help="Offline, a learner may start anywhere.", identity="agents_identity"),
    ] = "online"
    policy: Annotated[Optional["PolicyLike"], groups.PASSIVE_POLICY._replace(identity="agents_identity")] = None
    shard: Annotated[
        str | tuple[int, int] | None,
        Option("Run only every N-th seed, from I. `report` joins them.", "I/N", identity="shards"),
    ] = None


@dataclass(frozen=True, eq=False)
class _FitArguments(Options):
    log: Annotated[
        Path | str, Option("A row for each past decision.", "LOG.csv", argument=True, identity="log_identity")
    ]


@dataclass(frozen=True, kw_only=True, eq=False)
class FitOptions(WithSeed, WithFolder, _FitArguments):
    """Find a policy that a log supports, and how sure its value is."""

    command = "fit"

    against: Annotated[
        Optional["PolicyLike"],
        Option(
            "Today's rule: what to fall back on, and measure the gain over.",
            "POLICY|logged",
            identity="fallback_identity",
        ),
    ] = None
    state: Annotated[str | Sequence[str] | None, groups.STATE_COLUMNS] = None
    action: Annotated[str | None, groups.COLUMN] = None
    reward: Annotated[str | None, groups.COLUMN] = None
    cost: Annotated[str | None, groups.COLUMN] = None
    episode: Annotated[str | None, groups.COLUMN] = None
    order_by: Annotated[
        str | None, Option("Numbers or dates. By default `step`, or the rows' order.", "COL", identity="columns")
    ] = None
    bin: Annotated[
        str | Sequence[str] | Mapping[str, Sequence[float]] | None,
        Option("Cut a numeric column of the state at these.", "COL=0,5,10", repeated=True, identity="columns"),
    ] = None
    case_sensitive: Annotated[bool, _CASE_SENSITIVE] = False
    least_visits: Annotated[
        int, Option("The fewest logged steps on which to choose an action.", low=1, identity=True)
    ] = 5
    caution: Annotated[
        float, Option("The standard deviations by which it must beat the fallback.", low=0, identity=True)
    ] = 1.0
    discount: Annotated[float | None, groups.DISCOUNT] = None
    average: Annotated[bool, groups.AVERAGE] = False


@dataclass(frozen=True, eq=False)
class _InferRewardArguments(EnvArgument):
    demonstrations: Annotated[
        Path | str, Option("The states, and the actions taken in them.", "LOG.csv", identity="log_identity")
    ]


@dataclass(frozen=True, kw_only=True, eq=False)
class InferRewardOptions(WithEnvOptions, WithSeed, WithWorkers, WithFolder, _InferRewardArguments):
    """Infer the rewards that demonstrations pursue, and a policy that imitates them."""

    command = "infer-reward"

    state: Annotated[str | Sequence[str] | None, groups.STATE_COLUMNS] = None
    action: Annotated[str | None, groups.COLUMN] = None
    case_sensitive: Annotated[bool, _CASE_SENSITIVE] = False
    rationality: Annotated[
        float, Option("Actions are taken with odds of exp(this times their value).", low=1e-9, identity=True)
    ] = 3.0
    prior_sd: Annotated[float, Option("Of each state's reward.", low=1e-9, identity=True)] = 1.0
    chains: Annotated[int, Option("How many independent Markov chains.", low=1, identity=True)] = 4
    draws: Annotated[int, Option("Kept from each chain.", "N", low=20)] = 1000
    discount: Annotated[
        float | None, groups.DISCOUNT._replace(help="By default the model's own if below 1, else 0.95.")
    ] = None


@dataclass(frozen=True, eq=False)
class _BeliefArguments(EnvArgument):
    actions: Annotated[str | Iterable[object], Option("Those taken, in order.", "A,A")] = ()
    observations: Annotated[str | Iterable[object] | None, Option("What followed each. By default unknown.", "O,O")] = (
        None
    )


@dataclass(frozen=True, kw_only=True, eq=False)
class BeliefOptions(WithEnvOptions, WithSeed, _BeliefArguments):
    """Find the probability of each hidden state after some actions and observations."""

    command = "belief"

    particles: Annotated[int, Option("For a simulator with no table.", low=1)] = 10_000


@dataclass(frozen=True, eq=False)
class ReportOptions(Options):
    """Write one HTML page, and its pictures, into a run folder. Join a comparison's shards."""

    command = "report"

    folder: Annotated[Path | str, Option("Any run folder.", "DIR", argument=True)]


@dataclass(frozen=True, kw_only=True, eq=False)
class CheckOptions(WithEnvOptions, WithSeed, EnvArgument):
    """Test an environment against the contract, with random actions."""

    command = "check"

    steps: Annotated[int, Option("Random actions in each check.", low=1)] = 500
    deadline: Annotated[float | None, Option("Fail if a step takes longer.", "SECONDS", low=0)] = None
    timeout: Annotated[float | None, Option("The longest wait for a reset or a step.", "SECONDS", low=0.001)] = 10.0


@dataclass(frozen=True, eq=False)
class _LoadPolicyArguments(Options):
    policy: Annotated["PolicyLike", Option(groups.POLICY_HELP)]
    env: Annotated["EnvironmentLike", groups.ENV]


@dataclass(frozen=True, kw_only=True, eq=False)
class LoadPolicyOptions(WithTrust, _LoadPolicyArguments):
    """The arguments of `load_policy`, which has no command line."""

    env_options: Annotated[Mapping[str, object] | None, groups.ENV_OPTIONS] = None
