"""The result of `train`."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bellmesh.agents.contract.learner import Estimate, Task, Uncertainty, rms_error
from bellmesh.agents.planning import planner
from bellmesh.agents.planning.action_table import ActionTable
from bellmesh.agents.policies.forms import tabulated
from bellmesh.agents.registry import Agent
from bellmesh.core.arrays import Arrays, Floats, Ints
from bellmesh.core.errors import InputError
from bellmesh.core.intervals import Interval
from bellmesh.envs.description import Mode
from bellmesh.envs.environment import Environment
from bellmesh.envs.models.model import Model
from bellmesh.results.tables import HIDDEN, OPTIONAL, Tables, shown, table_fields, uncertainty_fields
from bellmesh.results.value_surface import plane
from bellmesh.server.runs.coordinator import Progress
from bellmesh.server.runs.folder import RunFolder
from bellmesh.server.runs.job import Job


@dataclass(frozen=True, kw_only=True)
class Run(Tables):
    agent: str
    mode: Mode
    workers: int
    lanes: int
    seed: int
    steps: int
    episodes: int
    total_reward: float
    """Earned while learning; a cost if `costs`."""
    unvisited: int | None = field(default=None, metadata=OPTIONAL)
    """How many states the learner never acted in. They have no value and no action."""
    regret: float | None = field(default=None, metadata=OPTIONAL)
    """Online, with a known model: the sum of V*(s) - Q*(s, a) over the steps taken."""
    deadline_misses: int | None = field(default=None, metadata=OPTIONAL)
    policy_value: float | None = field(default=None, metadata=OPTIONAL)
    """With a known model: the exact value from the start, acting at random in unvisited states."""
    optimal_value: float | None = field(default=None, metadata=OPTIONAL)
    rms_error: float | None = field(default=None, metadata=OPTIONAL)
    """For a passive learner with a known model: the error of `values`, over the states that have one."""
    gap: float | None = field(default=None, metadata=OPTIONAL)
    """With `until_gap`: a bound on the policy's loss from the start."""
    converged: bool | None = field(default=None, metadata=OPTIONAL)
    value: Interval | None = field(default=None, metadata=OPTIONAL)
    """For a tuned rule: its value on episodes that the search never saw."""
    details: Mapping[str, Any] = field(repr=False, metadata=HIDDEN)
    """What only this agent reports. Its keys are attributes too, and are in the JSON."""
    curve: Arrays = field(repr=False, metadata=HIDDEN)
    """The running totals after each round."""
    estimate: Estimate = field(repr=False, metadata=HIDDEN)
    learner: Any = field(repr=False, metadata=HIDDEN)

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("details", ()):
            raise AttributeError(name)
        return self.details[name]

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {name: self._json(name, value) for name, value in self.details.items()}

    def save(self, folder: RunFolder) -> None:
        from bellmesh.envs.files.csv_output import write_csv

        with folder.writing("curve.csv") as file:
            write_csv(file, self.curve)
        super().save(folder)

    def _view(self) -> Arrays:
        if self.values is None:
            return plane(self.env, self.estimate, self.controller)
        return super()._view() | ({} if self.estimate.visits is None else {"visits": self.estimate.visits})

    def _q_entries(self) -> tuple[Ints, Ints, Floats] | None:
        if self.estimate.q is None:
            return None
        state, action = np.nonzero(~np.isnan(self.estimate.q))
        return state, action, shown(self.env, self.estimate.q[state, action])


def run_of(job: Job, env: Environment, progress: Progress, notes: tuple[str, ...], **more: Any) -> Run:
    estimate, curve, task = estimate_of(job.agent, progress.learner, job.task, env), progress.columns(), job.task
    curve["total_reward"] = shown(env, curve["total_reward"])
    for column, is_counted in (("regret", job.gaps is not None), ("deadline_misses", task.deadline is not None)):
        if not is_counted:
            del curve[column]
    if env.model is not None:
        notes += env.model.notes
    if estimate.values is not None:
        listed = env.model.live_states if env.model and not estimate.states else slice(None)
        more["unvisited"] = int(np.isnan(estimate.values[listed]).sum())
    if job.description.hidden and task.known is None:
        seen = f"last {job.agent.options.get('history', 1)} observations".replace("1 observations", "observation")
        notes += (f"The state is hidden, and this policy sees only the {seen}. It may be far from optimal.",)
    run = Run(
        environment=job.description.name,
        objective=str(task.objective),
        costs=job.description.costs,
        **learned_fields(env, estimate, progress.learner.uncertainty(task), notes),
        **{column: values[-1].item() for column, values in curve.items()},
        agent=job.agent.name,
        mode=task.mode,
        workers=task.workers,
        lanes=task.lanes,
        seed=job.seed,
        details=estimate.details,
        curve=curve,
        estimate=estimate,
        learner=progress.learner,
        **more,
    )
    return _scored(_judged(run, job) if task.tuning else run, job)


def estimate_of(agent: Agent, learner: Any, task: Task, env: Environment) -> Estimate:
    """With the user's features put back into its policy, and that as a table too where the legal actions are known."""
    found: Estimate = learner.estimate(task)
    if found.controller is None:
        return found
    own = agent.options.get("features")
    controller = found.controller if isinstance(own, str | None) else dataclasses.replace(found.controller, code=own)
    table = tabulated(controller, env.model, env.model.states.size) if found.actions is None and env.model else None
    if table and (np.diff(table.first) == 1).all():
        found = dataclasses.replace(found, actions=table.action)
    if env.description.masked and found.q is not None and found.states is None:
        found = _among_legal(found, env.model)
    return dataclasses.replace(found, controller=dataclasses.replace(controller, model=env.model))


def _among_legal(found: Estimate, model: Model | None) -> Estimate:
    """A function of features has an output for every action, even one that is never legal and so never learned."""
    if model is None:
        note = "Which actions are legal in each state is not known, so the values are left out. Use `evaluate`."
        return dataclasses.replace(found, values=None, q=None, notes=(*found.notes, note))
    is_legal = np.zeros((model.states.size, model.actions.size))
    is_legal[model.pair_state, model.action] = 1
    best = Estimate.greedy(np.asarray(found.q), is_legal)
    return dataclasses.replace(found, values=best.values, q=best.q, actions=best.actions)


def learned_fields(
    env: Environment, estimate: Estimate, uncertainty: Uncertainty | None, notes: tuple[str, ...] = ()
) -> dict[str, Any]:
    """The fields of `Tables`."""
    if uncertainty and env.description.masked and estimate.controller and estimate.states is None:
        uncertainty, notes = None, (*notes, "With features there are no intervals where some actions are illegal.")
    own = {
        "notes": (*notes, *estimate.notes, *(uncertainty.notes if uncertainty else ())),
        "env": env,
        "controller": estimate.controller,
        "states": None if estimate.values is None else estimate.states,
    }
    return own | table_fields(env, estimate.values, estimate.actions) | uncertainty_fields(env, uncertainty)


def _judged(run: Run, job: Job) -> Run:
    """A real system is not made to run more episodes for this."""
    if job.task.mode == "online":
        return run
    from bellmesh.commands.evaluate import evaluate

    objective = job.task.objective
    aim: Any = (
        {"average": True} if objective.average else {"discount": objective.discount, "horizon": objective.horizon}
    )
    try:
        value = evaluate(
            run.env, run.controller, episodes=None if job.description.compiled else 100, seed=job.seed, **aim
        ).value
    except InputError as error:
        return dataclasses.replace(run, notes=(*run.notes, str(error)))
    return dataclasses.replace(run, value=value)


def _scored(run: Run, job: Job) -> Run:
    """With the exact values, on the model that applied last. What was learned is never lost for want of them."""
    ticks = run.steps / (run.workers * run.lanes)
    models = [model for first, model in run.env.phases() if first < ticks]
    if not models:
        return run
    objective, policy = job.task.objective, job.task.policy
    if not isinstance(policy, ActionTable) and (policy is not None or run.actions is None or run.states):
        return run
    found: dict[str, Any] = {"policy_value": math.nan, "notes": run.notes}
    try:
        if policy is None:
            found["optimal_value"] = math.nan
            found["optimal_value"] = shown(run.env, planner.plan(models[-1], objective).start_value)
        exact = planner.evaluate(models[-1], objective, policy or ActionTable.deterministic(np.asarray(run.actions)))
        planner.require_value(exact, "the policy")
        found["policy_value"] = shown(run.env, exact.start_value)
        if policy:
            found["rms_error"] = rms_error(run.estimate, exact.values)
    except InputError as error:
        found["notes"] += (str(error),)
    return dataclasses.replace(run, **found)
