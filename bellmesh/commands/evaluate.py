"""`evaluate`: what a policy is worth, and whether it beats another."""

import contextlib
import dataclasses
import functools
import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bellmesh.agents.contract import Policy
from bellmesh.agents.evaluation import long_run, rollouts
from bellmesh.agents.planning import planner
from bellmesh.agents.policies.loading import load_policy
from bellmesh.commands.folders import folder_for
from bellmesh.commands.unused import not_used, trust_notes
from bellmesh.core.intervals import Interval
from bellmesh.core.objective import Objective, choose_objective
from bellmesh.core.timing import stopwatch
from bellmesh.core.user_code.data_files import digests_of
from bellmesh.envs.environment import Environment
from bellmesh.envs.tables.model import Model
from bellmesh.options.commands import EvaluateOptions
from bellmesh.options.declaration import takes
from bellmesh.results.base import shown
from bellmesh.results.evaluation import Evaluation
from bellmesh.server.resolve import resolve
from bellmesh.server.runs.folder import RunFolder

_DEFAULT_EPISODES = 1000
_DEFAULT_AVERAGED_RUNS = 100
_NEGLIGIBLE_WEIGHT = 1e-10
# About as many calls of a rule as simulating it would take.
_MOST_TIMED_CALLS = 1_000_000
_NO_TABLE = "A policy remembers, answers at random or depends on the step, so it was simulated."


class _Values(NamedTuple):
    """What one or two policies are worth, in rewards."""

    value: Interval
    against: Interval | None
    difference: Interval | None
    notes: tuple[str, ...]
    plan: planner.Plan | None = None
    """The first policy's values in every state, if they are exact."""
    episodes: int | None = None


@takes(EvaluateOptions)
def evaluate(options: EvaluateOptions) -> Evaluation:
    """Find what a policy is worth from the start, and how it differs from the one that it is set `against`.

    It is exact where the model is known, unless `simulate`. Otherwise both policies play the same `episodes`.
    A policy is a run folder, a CSV file, `rule.py:function`, "optimal", "uniform", a function, a dict, an
    array or the result of `solve` or `train`.
    With `trust`, a folder may run code that this user's Bellmesh has no record of.
    """
    environment = resolve(options.env, options.env_options, options.timeout)
    description, model = environment.description, environment.model
    objective = choose_objective(description.objective, options.discount, options.horizon, options.average)
    sources = [options.policy] if options.against is None else [options.policy, options.against]
    policies = [load_policy(source, environment, objective, options.trust) for source in sources]
    with contextlib.ExitStack() as stack:
        folder = None
        if options.out is not None:
            folder = stack.enter_context(_folder(options, options.out, environment, objective, sources, policies))
        for rule in filter(None, (one.users_rule for one in policies)):
            rule.keep_as_it_is()
        with stopwatch() as elapsed:
            found = None if model is None or options.simulate else _exactly(model, objective, policies)
            if found is None:
                episodes = options.episodes or (_DEFAULT_AVERAGED_RUNS if objective.average else _DEFAULT_EPISODES)
                found = _by_simulation(environment, objective, policies, episodes, options.seed, options.on_progress)
        notes = found.notes + (_NO_TABLE,) * (model is not None and not options.simulate and found.plan is None)
        notes += tuple(dict.fromkeys(note for one in policies for note in one.notes()))
        notes += model.notes if model else ()
        evaluation = Evaluation(
            environment=description.name,
            objective=str(objective),
            costs=description.costs,
            seconds=elapsed(),
            notes=notes + _unused(options, exact=found.plan is not None),
            env=environment,
            values=shown(environment, found.plan.values) if found.plan else None,
            value=shown(environment, found.value),
            against=found.against and shown(environment, found.against),
            difference=found.difference and shown(environment, found.difference),
            exact=found.plan is not None,
            episodes=found.episodes,
            plan=found.plan,
        )
        if folder:
            evaluation.save(folder)
    return evaluation


def _unused(options: EvaluateOptions, exact: bool) -> tuple[str, ...]:
    """Notes on the options that this environment and these policies gave no use for."""
    notes = trust_notes(options, options.policy, options.against)
    if exact:
        notes += not_used(options.stated("episodes", "seed"), "The evaluation is exact", "Add --simulate to use {}.")
    if not (isinstance(options.env, str) and "://" in options.env):
        notes += not_used(options.stated("timeout"), "The environment is not given by a server's address")
    return notes


def _folder(
    options: EvaluateOptions,
    out: Path | str,
    env: Environment,
    objective: Objective,
    sources: Sequence[object],
    policies: list[Policy],
) -> RunFolder:
    names = hashlib.sha256(repr([s if isinstance(s, str | Path) else type(s) for s in sources]).encode()).hexdigest()
    derived = {
        "environment_identity": env.identity,
        "objective": str(objective),
        "policy_identity": names,
        "data_files": digests_of(env.data_files),
    }
    definitions = {"environment": env.definition, "policy": [one.definition for one in policies]}
    return folder_for(options, out, derived, definitions)


def _exactly(model: Model, objective: Objective, policies: list[Policy]) -> _Values | None:
    """The values from the model, with proven bounds. None unless each policy can be written as a table."""
    plans = []
    for policy in policies:
        if (plan := _values_of(model, objective, policy)) is None:
            return None
        plans.append(plan)
    for plan, who in zip(plans, ("the policy", "the policy that it is compared against"), strict=False):
        planner.require_value(plan, who)
    value, *other = (Interval.around(plan.start_value, plan.answer.error_bound) for plan in plans)
    notes = tuple(note for plan in plans for note in plan.notes)
    if not other:
        return _Values(value, None, None, notes, plans[0])
    bound = sum(plan.answer.error_bound for plan in plans)
    return _Values(value, other[0], Interval.around(value.mean - other[0].mean, bound), notes, plans[0])


def _values_of(model: Model, objective: Objective, policy: Policy) -> planner.Plan | None:
    """One policy's exact values, if it can be written as a table.

    Under a discount, a rule that reads the step is followed until the rest is tiny, and that joins the bound.
    """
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
    on_progress: Callable[[float], object] | None,
) -> _Values:
    """The means of simulated episodes. The difference is paired: both policies meet the same random numbers."""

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
    if not other:
        return _Values(value, None, None, tuple(notes), episodes=episodes)
    paired = Interval.of_mean(runs[0].values - runs[1].values, runs[0].remainder + runs[1].remainder)
    return _Values(value, other[0], paired, tuple(notes), episodes=episodes)
