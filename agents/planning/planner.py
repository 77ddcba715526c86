"""Solving a model, and evaluating a policy on it, for any objective."""

import dataclasses
import functools
import math
from dataclasses import dataclass

import numpy as np

from bellmesh.agents.contract import ActionTable
from bellmesh.agents.planning.answer import Answer
from bellmesh.agents.planning.average import solve_average
from bellmesh.agents.planning.budget import Evaluation, IterationBudget, time_budget
from bellmesh.agents.planning.coverage import uncovered_states, uncovered_states_by_step
from bellmesh.agents.planning.discounted import solve_discounted
from bellmesh.agents.planning.graph import Graph, group_by_label, subproblem
from bellmesh.agents.planning.horizon import evaluate_horizon, solve_horizon
from bellmesh.agents.planning.problem import Problem
from bellmesh.agents.planning.tolerance import to_tolerance
from bellmesh.agents.planning.total import solve_total
from bellmesh.core.arrays import Floats, Ints
from bellmesh.core.errors import InputError, UnboundedError, some, unknown
from bellmesh.core.objective import Kind, Objective
from bellmesh.envs.tables.model import Model

_INFINITE_HORIZON: tuple[Kind, ...] = ("discounted", "total", "average")
METHODS: dict[str, tuple[Evaluation, tuple[Kind, ...]]] = {
    "auto": ("auto", (*_INFINITE_HORIZON, "horizon")),
    "value-iteration": ("none", (*_INFINITE_HORIZON, "horizon")),
    "policy-iteration": ("exact", _INFINITE_HORIZON),
    "modified-policy-iteration": ("sweeps", _INFINITE_HORIZON),
    "backward-induction": ("none", ("horizon",)),
    "relative-value-iteration": ("none", ("average",)),
}
"""For each method, how far it evaluates the greedy policy and which objectives it can solve."""
_INITIALS = {"".join(word[0] for word in name.split("-")): name for name in METHODS if "-" in name}


@dataclass(frozen=True)
class Plan:
    """The values of the optimal policy, or of a given one. They are rewards: costs have their sign changed."""

    model: Model
    objective: Objective
    answer: Answer
    iterations: int
    """The number of Bellman backups of the whole model."""
    converged: bool
    """Whether the error bound meets the tolerance."""
    notes: tuple[str, ...] = ()
    """If it has not converged, any numerical failures that may be why."""

    @property
    def values(self) -> Floats:
        """The value of each state of the model. For the average they are relative, with mean 0 at the start."""
        values = self.answer.values[: self.model.states.size]
        return values - self._at_start(values) if self.objective.average else values

    @property
    def start_value(self) -> float:
        """The objective's expected value under the start distribution. NaN if it has none."""
        return self._at_start(self.answer.values if self.answer.gains is None else self.answer.gains)

    @functools.cached_property
    def actions(self) -> Ints:
        """The best action in each state, or -1; with a horizon, a row for each step."""
        choice = self.answer.choice[..., : self.model.states.size]
        return np.where(choice >= 0, self.model.action[choice], -1)

    def q_values(self) -> Floats:
        """Shape (K,). Q = r + discount * P v at the first step, or for the average Q = r - g + P h."""
        problem, answer = Problem.of(self.model), self.answer
        if answer.gains is not None:
            return problem.q_values(self.values, 1.0) - answer.gains[problem.owner]
        ahead = answer.values if answer.next_values is None else answer.next_values
        return problem.q_values(ahead, self.objective.discount)

    def _at_start(self, values: Floats) -> float:
        """The mean under the start distribution, ignoring a NaN in a state that is never a start."""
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
    """Find the optimal values, and a policy whose own values are within twice the error bound of them.

    `method` is a key of `METHODS`, or its initials. If it `needs_start`, having no finite total from the start raises
    `UnboundedError`. Past `time_limit` seconds it returns what it has, with a true but wider bound; with a horizon it
    raises.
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
            return solve_horizon(problem, objective.horizon, objective.discount, budget)
        if objective.average:
            return solve_average(problem, aim, budget, model.states.label)
        if objective.discount < 1:
            return solve_discounted(problem, objective.discount, aim, budget)
        return solve_total(problem, aim, budget, model.states.label)

    with time_budget(evaluation, time_limit) as budget:
        answer, converged = to_tolerance(solve, problem.reward, tolerance, budget)
    found = Plan(model, objective, answer, budget.iterations, converged, () if converged else tuple(budget.notes))
    if needs_start and math.isnan(found.start_value):
        raise UnboundedError(
            f"The total is unbounded: from state {_nan_start(found)!r} every policy may go on losing for ever. "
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
    """Find the values of `policy`, by solving the problem in which its action is the only one.

    A value is NaN where the total is not finite, or where the policy may meet a state that it does not cover. If it may
    meet one from the start, this raises `InputError`.
    """
    problem = _problem(model, objective)
    policy.check_steps(objective)
    weights = functools.lru_cache(1)(lambda step: policy.weights(model, step))
    uncovered = (
        uncovered_states(model, problem, policy, weights(0), objective.horizon)
        if policy.steps == 1
        else uncovered_states_by_step(model, problem, policy, weights)
    )
    chain = problem if objective.horizon else problem.following(weights(0) * ~uncovered[problem.owner])

    def solve(aim: float) -> Answer:
        if objective.horizon:
            return evaluate_horizon(problem, lambda t: weights(t % policy.steps), objective.horizon, objective.discount)
        if objective.average:
            return _chain_average(chain, aim, budget)
        if objective.discount < 1:
            return solve_discounted(chain, objective.discount, aim, budget)
        return solve_total(chain, aim, budget)

    with time_budget("auto", time_limit) as budget:
        answer, converged = to_tolerance(solve, problem.reward, tolerance, budget)
    answer = dataclasses.replace(answer, values=np.where(uncovered, np.nan, answer.values))
    return Plan(model, objective, answer, budget.iterations, converged, () if converged else tuple(budget.notes))


def require_value(found: Plan, who: str) -> None:
    """Raise `UnboundedError` if an evaluated policy, called `who` in the message, has no value from the start."""
    if math.isnan(found.start_value):
        raise UnboundedError(
            f"From state {_nan_start(found)!r}, {who} never ends (or may not), so its total has no finite value. "
            "Use a discount below 1, a horizon or the long-run average."
        )


def _chain_average(chain: Problem, tolerance: float, budget: IterationBudget) -> Answer:
    """The gains g and relative values h of a Markov reward process, which may have several recurrent classes.

    Each closed class is solved alone. On the transient states, g = P g and h = r - g + P h are then two problems of
    total reward. The error bound is on g.
    """
    graph = Graph.of(chain)
    label = graph.closed_classes(np.ones(len(graph.owner), bool))
    gains, bound = np.zeros(chain.size), 0.0
    values, numbering = np.zeros(chain.size), np.empty(chain.size, np.int32)
    for pairs in group_by_label(label[graph.owner]):
        states, part = subproblem(graph, pairs, numbering)
        found = solve_average(part, tolerance / 2, budget)
        gains[states], values[states], bound = found.gains, found.values, max(bound, found.error_bound)
    passing = np.flatnonzero(label[graph.owner] < 0)
    if len(passing):
        rest = chain.subset(passing, graph.owner[passing])
        entry = solve_total(
            rest.with_rewards(rest.with_rewards(np.zeros(len(passing))).q_values(gains, 1.0)), tolerance / 2, budget
        )
        gains, bound = gains + entry.values, bound + entry.error_bound
        excess = rest.q_values(values, 1.0) - gains[rest.owner]
        values = values + solve_total(rest.with_rewards(excess), tolerance, budget).values
    return Answer(values, np.zeros(0, np.int32), bound, gains=gains)


def _problem(model: Model, objective: Objective) -> Problem:
    """The problem of a model. The long-run average is refused if episodes can end."""
    problem = Problem.of(model)
    if objective.average and model.terminal is not None:
        raise UnboundedError(
            f"Episodes of {model.name} can end, so it has no long-run average. Use discount 1 for the total, or "
            "replace its terminal transitions by ones that lead back to the start."
        )
    return problem


def _nan_start(found: Plan) -> str:
    """The label of the first start state that has no value."""
    return found.model.states.label(int(np.argmax(np.isnan(found.values) & (found.model.start > 0))))
