"""`evaluate`: what a policy is worth, and whether it beats another."""

import contextlib
import dataclasses
import functools
import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from bellmesh.agents.contract import Policy
from bellmesh.agents.evaluation import long_run, rollouts
from bellmesh.agents.planning import planner
from bellmesh.agents.policies.loading import load_policy
from bellmesh.core.arrays import Floats, Ints
from bellmesh.core.intervals import Interval
from bellmesh.core.objective import Objective, choose_objective
from bellmesh.core.options import in_range
from bellmesh.core.timing import stopwatch
from bellmesh.core.user_code.data_files import digests_of
from bellmesh.envs.environment import Environment
from bellmesh.envs.tables.model import Model
from bellmesh.results.base import HIDDEN, OPTIONAL, shown
from bellmesh.results.tables import Tables, plan_entries
from bellmesh.server.resolve import resolve
from bellmesh.server.runs.folder import RunFolder

_DEFAULT_EPISODES = 1000
_DEFAULT_AVERAGED_RUNS = 100
_NEGLIGIBLE_WEIGHT = 1e-10
# About as many calls of a rule as simulating it would take.
_MOST_TIMED_CALLS = 1_000_000
_NO_TABLE = "A policy remembers, answers at random or depends on the step, so it was simulated."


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
    trust: bool = False,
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
    With `trust`, a folder may run code that this user's Bellmesh has no record of.
    """
    in_range("seed", seed, 0, whole=True)
    if episodes is not None:
        in_range("episodes", episodes, 2, 10**8, whole=True)
    environment = resolve(env, env_options, timeout)
    description, model = environment.description, environment.model
    objective = choose_objective(description.objective, discount, horizon, average)
    sources = [policy] if against is None else [policy, against]
    policies = [load_policy(source, environment, objective, trust) for source in sources]
    with contextlib.ExitStack() as stack:
        if out is not None:
            folder = stack.enter_context(_folder(out, environment, objective, sources, policies, seed, episodes))
        for rule in filter(None, (one.users_rule for one in policies)):
            rule.keep_as_it_is()
        with stopwatch() as elapsed:
            found = None if model is None or simulate else _exactly(model, objective, policies)
            if found is None:
                episodes = episodes or (_DEFAULT_AVERAGED_RUNS if objective.average else _DEFAULT_EPISODES)
                found = _by_simulation(environment, objective, policies, episodes, seed, on_progress)
                found["notes"] += (_NO_TABLE,) * (model is not None and not simulate)
        found["notes"] += tuple(dict.fromkeys(note for one in policies for note in one.notes()))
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


def _folder(
    out: Path | str, env: Environment, objective: Objective, sources: list[Any], policies: list[Policy], *more: Any
) -> RunFolder:
    names = hashlib.sha256(repr([s if isinstance(s, str | Path) else type(s) for s in sources]).encode()).hexdigest()
    settings = {"environment_identity": env.identity, "objective": str(objective), "policy_identity": names}
    settings |= dict(zip(("seed", "episodes"), more, strict=True))
    definitions = {"environment": env.definition, "policy": [one.definition for one in policies]}
    return RunFolder(
        out, {"command": "evaluate", **settings, "data_files": digests_of(env.data_files)}, definitions=definitions
    )


def _exactly(model: Model, objective: Objective, policies: list[Policy]) -> dict[str, Any] | None:
    """None unless each policy can be written as a table."""
    plans = []
    for policy in policies:
        if (plan := _values_of(model, objective, policy)) is None:
            return None
        plans.append(plan)
    for plan, who in zip(plans, ("the policy", "the policy that it is compared against"), strict=False):
        planner.require_value(plan, who)
    value, *other = (Interval.around(plan.start_value, plan.answer.error_bound) for plan in plans)
    found = {"exact": True, "value": value, "values": plans[0].values, "plan": plans[0]}
    found["notes"] = tuple(note for plan in plans for note in plan.notes)
    if other:
        bound = sum(plan.answer.error_bound for plan in plans)
        found |= {"against": other[0], "difference": Interval.around(value.mean - other[0].mean, bound)}
    return found


def _values_of(model: Model, objective: Objective, policy: Policy) -> planner.Plan | None:
    """Under a discount, a rule that reads the step is followed until the rest is tiny, and that joins the bound."""
    rest = 0.0
    if policy.users_rule and policy.reads_step and objective.kind == "discounted":
        steps = rollouts.steps_until(objective.discount, _NEGLIGIBLE_WEIGHT)
        if steps * len(model.live_states) > _MOST_TIMED_CALLS:
            return None
        rest = objective.discount**steps / (1 - objective.discount) * float(np.abs(model.reward).max())
        objective = Objective(objective.discount, steps)
    if (table := policy.as_table(model, objective.horizon)) is None:
        return None
    plan = planner.evaluate(model, objective, table)
    return dataclasses.replace(
        plan, answer=dataclasses.replace(plan.answer, error_bound=plan.answer.error_bound + rest)
    )


def _by_simulation(
    env: Environment,
    objective: Objective,
    policies: list[Policy],
    episodes: int,
    seed: int,
    on_progress: Callable[[float], None] | None,
) -> dict[str, Any]:
    def advance(which: int, done: int) -> None:
        if on_progress:
            on_progress((which + done / episodes) / len(policies))

    notes: list[str] = []
    if objective.average:
        runs, notes = long_run.averages(env, policies, episodes, seed, advance)
    else:
        runs = [
            rollouts.simulate(env, policy, objective, episodes, seed, functools.partial(advance, which))
            for which, policy in enumerate(policies)
        ]
    value, *other = (Interval.of_mean(run.values, run.remainder) for run in runs)
    if cut_off := sum(run.cut_off for run in runs):
        notes.append(
            f"The environment cut off {cut_off:,} of {episodes * len(runs):,} episodes. They count up to there."
        )
    if any(np.ptp(run.values) == 0 for run in runs):
        notes.append(
            f"Every episode had the same return. An outcome rarer than 3 in {episodes:,} could have been missed."
        )
    found = {"exact": False, "value": value, "episodes": episodes, "notes": tuple(notes)}
    if other:
        paired = Interval.of_mean(runs[0].values - runs[1].values, runs[0].remainder + runs[1].remainder)
        found |= {"against": other[0], "difference": paired}
    return found
