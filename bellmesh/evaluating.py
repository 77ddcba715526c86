"""`evaluate`: what a policy is worth, and whether it beats another."""

import contextlib
import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from .agents import rollouts
from .agents.planning import planner
from .agents.policy import Policy
from .agents.policy_forms import AnyPolicy, tabulated
from .agents.policy_sources import load_policy
from .core.arrays import Floats, Ints
from .core.intervals import Interval
from .core.objective import Objective, choose_objective
from .core.options import in_range
from .core.timing import stopwatch
from .envs.environment import Environment
from .envs.model import MDP
from .results import HIDDEN, OPTIONAL, Tables, plan_entries, shown
from .server.resolve import resolve
from .server.run_folder import RunFolder

_DEFAULT_EPISODES = 1000
_DEFAULT_AVERAGED_RUNS = 100


@dataclass(frozen=True, kw_only=True)
class Evaluation(Tables):
    """`values` and `q_values` are there when the evaluation is exact."""

    value: Interval
    """From the start."""
    against: Interval | None = field(default=None, metadata=OPTIONAL)
    difference: Interval | None = field(default=None, metadata=OPTIONAL)
    """The policy's value minus the other's. With costs, a negative difference is a saving."""
    exact: bool
    episodes: int | None = field(default=None, metadata=OPTIONAL)
    plan: planner.Plan | None = field(default=None, repr=False, metadata=HIDDEN)

    def _q_entries(self) -> tuple[Ints, Ints, Floats] | None:
        return plan_entries(self.plan) if self.plan else None


def evaluate(
    env: Any,
    policy: Any,
    *,
    against: Any = None,
    episodes: int | None = None,
    simulate: bool = False,
    env_options: Mapping[str, Any] | None = None,
    discount: float | None = None,
    horizon: int | None = None,
    average: bool = False,
    seed: int = 0,
    timeout: float | None = None,
    out: Path | str | None = None,
    on_progress: Callable[[float], None] | None = None,
) -> Evaluation:
    """Exact where the model is known, unless `simulate`; otherwise over `episodes`, the same for both policies.

    A policy is a run folder, a CSV file, `rule.py:function`, "optimal", "uniform", a function, a dict, an
    array or the result of `solve` or `train`.
    """
    in_range("seed", seed, 0, whole=True)
    if episodes is not None:
        in_range("episodes", episodes, 2, 10**8, whole=True)
    environment = resolve(env, env_options, timeout)
    description, model = environment.description, environment.model
    objective = choose_objective(description.objective, discount, horizon, average)
    sources = [policy] if against is None else [policy, against]
    policies = [load_policy(source, environment, objective) for source in sources]
    with contextlib.ExitStack() as stack:
        if out is not None:
            names = hashlib.sha256(
                repr([s if isinstance(s, str | Path) else type(s) for s in sources]).encode()
            ).hexdigest()
            settings = {
                "environment_identity": environment.identity,
                "objective": str(objective),
                "policy_identity": names,
            }
            folder = stack.enter_context(
                RunFolder(out, {"command": "evaluate", **settings, "seed": seed, "episodes": episodes})
            )
        with stopwatch() as elapsed:
            tables = (
                []
                if model is None or simulate
                else [tabulated(one, model, model.states.size, objective.horizon or 1) for one in policies]
            )
            if model is not None and tables and all(tables):
                found = _exactly(model, objective, [table for table in tables if table])
            else:
                episodes = episodes or (_DEFAULT_AVERAGED_RUNS if objective.average else _DEFAULT_EPISODES)
                found = _by_simulation(environment, objective, policies, episodes, seed, on_progress)
                found["notes"] += ("A policy remembers or answers at random, so it was simulated.",) * bool(tables)
        if any(isinstance(one, Policy) and one.lacks_advice(model) for one in policies):
            found["notes"] += ("Where a policy has no advice, it takes any legal action with equal probability.",)
        found["notes"] += model.notes if model else ()
        for key in found.keys() & {"value", "against", "difference", "values"}:
            found[key] = shown(environment, found[key])
        evaluation = Evaluation(
            environment=description.name,
            objective=str(objective),
            costs=description.costs,
            seconds=elapsed(),
            env=environment,
            **found,
        )
        if out is not None:
            evaluation.save(folder)
    return evaluation


def _exactly(model: MDP, objective: Objective, policies: list[Policy]) -> dict[str, Any]:
    plans = [planner.evaluate(model, objective, policy) for policy in policies]
    for plan, who in zip(plans, ("the policy", "the policy that it is compared against"), strict=False):
        planner.require_value(plan, who)
    value, *other = (Interval.around(plan.start_value, plan.answer.error_bound) for plan in plans)
    found = {"exact": True, "value": value, "values": plans[0].values, "plan": plans[0], "notes": ()}
    if other:
        bound = sum(plan.answer.error_bound for plan in plans)
        found |= {"against": other[0], "difference": Interval.around(value.mean - other[0].mean, bound)}
    return found


def _by_simulation(
    env: Environment,
    objective: Objective,
    policies: list[AnyPolicy],
    episodes: int,
    seed: int,
    on_progress: Callable[[float], None] | None,
) -> dict[str, Any]:
    runs: list[rollouts.Returns] = []

    def advance(done: int) -> None:
        if on_progress:
            on_progress((len(runs) + done / episodes) / len(policies))

    for policy in policies:
        runs.append(rollouts.simulate(env, policy, objective, episodes, seed, advance))
    value, *other = (Interval.of_mean(run.values, run.remainder) for run in runs)
    notes = []
    if cut_off := sum(run.cut_off for run in runs):
        notes.append(
            f"The environment cut off {cut_off:,} of {episodes * len(runs):,} episodes. They count up to there."
        )
    if any(np.ptp(run.values) == 0 for run in runs):
        notes.append(
            f"Every episode had the same return. An outcome rarer than 3 in {episodes:,} could have been missed."
        )
    if objective.average:
        notes.append(f"Each episode averages {rollouts.AVERAGED_STEPS:,} steps, after {rollouts.WARM_UP:,} to warm up.")
    found = {"exact": False, "value": value, "episodes": episodes, "notes": tuple(notes)}
    if other:
        paired = Interval.of_mean(runs[0].values - runs[1].values, runs[0].remainder + runs[1].remainder)
        found |= {"against": other[0], "difference": paired}
    return found
