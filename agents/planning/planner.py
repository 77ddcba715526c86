"""Solving a model, and evaluating a policy on it, for any objective."""

import dataclasses
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bellmesh.agents.planning.action_table import ActionTable
from bellmesh.agents.planning.answer import Answer
from bellmesh.agents.planning.average import solve_average
from bellmesh.agents.planning.discounted import solve_discounted
from bellmesh.agents.planning.graph import Graph, component, members
from bellmesh.agents.planning.horizon import evaluate_horizon, solve_horizon
from bellmesh.agents.planning.problem import Problem
from bellmesh.agents.planning.search import Effort, Evaluation, limited_effort
from bellmesh.agents.planning.tolerance import to_tolerance
from bellmesh.agents.planning.total import solve_total
from bellmesh.core.arrays import Flags, Floats, Ints, sums
from bellmesh.core.errors import InputError, UnboundedError, some, unknown
from bellmesh.core.objective import Kind, Objective
from bellmesh.envs.models.model import Model

_ENDLESS: tuple[Kind, ...] = ("discounted", "total", "average")
METHODS: dict[str, tuple[Evaluation, tuple[Kind, ...]]] = {
    "auto": ("auto", (*_ENDLESS, "horizon")),
    "value-iteration": ("none", (*_ENDLESS, "horizon")),
    "policy-iteration": ("exact", _ENDLESS),
    "modified-policy-iteration": ("sweeps", _ENDLESS),
    "backward-induction": ("none", ("horizon",)),
    "relative-value-iteration": ("none", ("average",)),
}
_INITIALS = {"".join(word[0] for word in name.split("-")): name for name in METHODS if "-" in name}


@dataclass(frozen=True)
class Plan:
    """Exact values on a model, in rewards: costs still have their sign changed."""

    model: Model
    objective: Objective
    answer: Answer
    iterations: int
    converged: bool

    @property
    def values(self) -> Floats:
        """For the average these are relative values, 0 on average at the start."""
        values = self.answer.values[: self.model.states.size]
        return values - self._at_start(values) if self.objective.average else values

    @property
    def start_value(self) -> float:
        """The value of the objective from the start. NaN if it has none."""
        return self._at_start(self.answer.values if self.answer.gains is None else self.answer.gains)

    @functools.cached_property
    def actions(self) -> Ints:
        """The best action in each state, or -1; with a horizon, a row for each step."""
        choice = self.answer.choice[..., : self.model.states.size]
        return np.where(choice >= 0, self.model.action[choice], -1)

    @property
    def policy(self) -> ActionTable:
        return ActionTable.deterministic(self.actions)

    def q_values(self) -> Floats:
        """The value of each pair of the model, at the first step."""
        problem, answer = Problem.of(self.model), self.answer
        if answer.gains is not None:
            return problem.q_values(self.values, 1.0) - answer.gains[problem.owner]
        return problem.q_values(answer.values if answer.later is None else answer.later, self.objective.discount)

    def _at_start(self, values: Floats) -> float:
        start, values = self.model.start, values[: self.model.states.size]
        mean = float(np.einsum("i,i", start, values))
        return float(start[start > 0] @ values[start > 0]) if math.isnan(mean) else mean


def plan(
    model: Model,
    objective: Objective,
    method: str = "auto",
    tolerance: float | None = None,
    time_limit: float | None = None,
    needs_start: bool = True,
) -> Plan:
    """The optimal values and a policy whose own values are within twice the error bound of them.

    If it `needs_start`, having no finite total from the start is an error.
    """
    name = _INITIALS.get(method, method.replace("_", "-"))
    if name not in METHODS:
        raise unknown("method", method, METHODS)
    evaluation, kinds = METHODS[name]
    if objective.kind not in kinds:
        fitting = (other for other, (_, its) in METHODS.items() if objective.kind in its)
        raise InputError(f"{name} cannot solve for this objective ({objective}). These can: {some(fitting)}.")
    problem = _problem(model, objective)

    def solve(aim: float) -> Answer:
        if objective.horizon:
            return solve_horizon(problem, objective.horizon, objective.discount, effort)
        if objective.average:
            return solve_average(problem, aim, effort, model.states.label)
        if objective.discount < 1:
            return solve_discounted(problem, objective.discount, aim, effort)
        return solve_total(problem, aim, effort, model.states.label)

    with limited_effort(evaluation, time_limit) as effort:
        answer, converged = to_tolerance(solve, problem.reward, tolerance, effort)
    found = Plan(model, objective, answer, effort.iterations, converged)
    if needs_start and math.isnan(found.start_value):
        raise UnboundedError(
            f"The total is unbounded: from state {_first_lost(found)!r} every policy may go on losing for ever. "
            "Use a discount below 1, a horizon or the long-run average."
        )
    return found


def evaluate(
    model: Model,
    objective: Objective,
    policy: ActionTable,
    tolerance: float | None = None,
    time_limit: float | None = None,
) -> Plan:
    """The values of `policy`. They are NaN where it may never end, or may meet a state that it does not cover."""
    problem = _problem(model, objective)
    policy.check_steps(objective)
    weights = functools.lru_cache(1)(lambda step: policy.weights(model, step))
    stranded = (
        _stranded(model, problem, policy, weights(0), objective.horizon)
        if policy.steps == 1
        else _stranded_in_time(model, problem, policy, weights)
    )
    chain = problem if objective.horizon else problem.following(weights(0) * ~stranded[problem.owner])

    def solve(aim: float) -> Answer:
        if objective.horizon:
            return evaluate_horizon(problem, lambda t: weights(t % policy.steps), objective.horizon, objective.discount)
        if objective.average:
            return _chain_average(chain, aim, effort)
        if objective.discount < 1:
            return solve_discounted(chain, objective.discount, aim, effort)
        return solve_total(chain, aim, effort)

    with limited_effort("auto", time_limit) as effort:
        answer, converged = to_tolerance(solve, problem.reward, tolerance, effort)
    answer = dataclasses.replace(answer, values=np.where(stranded, np.nan, answer.values))
    return Plan(model, objective, answer, effort.iterations, converged)


def require_value(found: Plan, who: str) -> None:
    """Raise if an evaluated policy has no value from the start."""
    if math.isnan(found.start_value):
        raise UnboundedError(
            f"From state {_first_lost(found)!r}, {who} never ends (or may not), so its total has no finite value. "
            "Use a discount below 1, a horizon or the long-run average."
        )


def _stranded_in_time(model: Model, problem: Problem, policy: ActionTable, weights: Callable[[int], Floats]) -> Flags:
    """As `_stranded`, for a policy that depends on the step: a gap matters only if it can be met at its own step."""
    owner, moves = problem.owner, problem.paying(np.zeros(len(problem.reward)))
    stranded = np.zeros(problem.size, bool)
    for step in reversed(range(policy.steps)):
        leads_there = (
            sums(owner, weights(step) * moves.q_values(1.0 * stranded, 1.0), problem.size) > 0
            if stranded.any()
            else False
        )
        stranded = _gaps(problem, weights(step)) | leads_there
    reached = np.pad(model.start > 0, (0, problem.size - len(model.start)))
    for step in range(policy.steps if (stranded & reached).any() else 0):
        if (met := reached & _gaps(problem, weights(step))).any():
            raise InputError(policy.complaint(int(met.argmax()), model.description))
        taken = np.repeat(reached[owner] & (weights(step) > 0), np.diff(problem.first_outcome))
        reached = np.bincount(problem.next_state[taken], minlength=problem.size) > 0
    return stranded


def _gaps(problem: Problem, weights: Floats) -> Flags:
    return (np.diff(problem.first_pair) > 0) & (sums(problem.owner, weights, problem.size) < 1 - 1e-9)


def _stranded(model: Model, problem: Problem, policy: ActionTable, weights: Floats, horizon: int | None) -> Flags:
    """The states that can lead to one for which the policy has no legal action. Raises if the start can."""
    gaps, used = _gaps(problem, weights), weights > 0
    if not gaps.any():
        return gaps
    graph = Graph.of(problem)
    distance = graph.distances(np.flatnonzero(gaps), used)
    stranded = (distance >= 0) & (distance < (horizon or problem.size))
    if len(exposed := np.flatnonzero(stranded[: len(model.start)] & (model.start > 0))):
        heading, state = graph.toward(np.flatnonzero(gaps), used), exposed[distance[exposed].argmin()]
        while distance[state]:
            successors = problem.next_state[problem.outcomes(heading[state])]
            state = next(other for other in successors if 0 <= distance[other] < distance[state])
        raise InputError(policy.complaint(int(state), model.description))
    return stranded


def _chain_average(chain: Problem, tolerance: float, effort: Effort) -> Answer:
    """Each closed class has its own gain, and any other state gains the mean over the classes it falls into."""
    graph = Graph.of(chain)
    label = graph.closed_classes(np.ones(len(graph.owner), bool))
    gains, bound = np.zeros(chain.size), 0.0
    values, numbering = np.zeros(chain.size), np.empty(chain.size, np.int32)
    for pairs in members(label[graph.owner]):
        states, part = component(graph, pairs, numbering)
        found = solve_average(part, tolerance / 2, effort)
        gains[states], values[states], bound = found.gains, found.values, max(bound, found.error_bound)
    passing = np.flatnonzero(label[graph.owner] < 0)
    if len(passing):
        rest = chain.subset(passing, graph.owner[passing])
        entry = solve_total(
            rest.paying(rest.paying(np.zeros(len(passing))).q_values(gains, 1.0)), tolerance / 2, effort
        )
        gains, bound = gains + entry.values, bound + entry.error_bound
        excess = rest.q_values(values, 1.0) - gains[rest.owner]
        values = values + solve_total(rest.paying(excess), tolerance, effort).values
    return Answer(values, np.zeros(0, np.int32), bound, gains=gains)


def _problem(model: Model, objective: Objective) -> Problem:
    problem = Problem.of(model)
    if objective.average and model.terminal is not None:
        raise UnboundedError(
            f"Episodes of {model.name} can end, so it has no long-run average. Use discount 1 for the total, or "
            "replace its terminal transitions by ones that lead back to the start."
        )
    return problem


def _first_lost(found: Plan) -> str:
    return found.model.states.label(int(np.argmax(np.isnan(found.values) & (found.model.start > 0))))
