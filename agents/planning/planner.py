"""Solving a model, and evaluating a policy on it, for any objective."""

import dataclasses
import functools
import math
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ...core.arrays import Flags, Floats, Ints
from ...core.errors import InputError, UnboundedError, some, unknown
from ...core.objective import Kind, Objective
from ...core.options import in_range
from ...envs.model import MDP
from ..policy import Policy
from .answer import Answer
from .average import solve_average
from .discounted import solve_discounted
from .graph import Graph, component, members
from .horizon import evaluate_horizon, solve_horizon
from .problem import Problem
from .search import Effort, Evaluation
from .total import solve_total

DEFAULT_TOLERANCE = 1e-6
# With no tolerance stated, values so large that 1e-6 is lost in rounding are solved to this relative error.
_DEFAULT_RELATIVE = 1e-11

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

    model: MDP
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
    def policy(self) -> Policy:
        return Policy.deterministic(self.actions)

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
    model: MDP,
    objective: Objective,
    method: str = "auto",
    tolerance: float | None = None,
    time_limit: float | None = None,
) -> Plan:
    """The optimal values and a policy whose own values are within twice the error bound of them."""
    name = _INITIALS.get(method, method.replace("_", "-"))
    if name not in METHODS:
        raise unknown("method", method, METHODS)
    evaluation, kinds = METHODS[name]
    if objective.kind not in kinds:
        fitting = (other for other, (_, its) in METHODS.items() if objective.kind in its)
        raise InputError(f"{name} cannot solve for this objective ({objective}). These can: {some(fitting)}.")
    if time_limit is not None:
        in_range("The time limit", time_limit, 0)
    aim = _aim(tolerance)
    effort = Effort(evaluation, math.inf if time_limit is None else time.perf_counter() + time_limit)
    problem = _problem(model, objective)
    if objective.horizon:
        answer = solve_horizon(problem, objective.horizon, objective.discount, effort)
    elif objective.average:
        answer = solve_average(problem, aim, effort, model.states.label)
    elif objective.discount < 1:
        answer = solve_discounted(problem, objective.discount, aim, effort)
    else:
        answer = solve_total(problem, aim, effort, model.states.label)
    found = Plan(model, objective, answer, effort.iterations, _converged(answer, tolerance))
    if math.isnan(found.start_value):
        raise UnboundedError(
            f"The total is unbounded: from state {_first_lost(found)!r} every policy may go on losing for ever. "
            "Use a discount below 1, a horizon or the long-run average."
        )
    return found


def evaluate(model: MDP, objective: Objective, policy: Policy, tolerance: float | None = None) -> Plan:
    """The values of `policy`. They are NaN where it may never end, or may meet a state that it does not cover."""
    aim, effort = _aim(tolerance), Effort()
    problem = _problem(model, objective)
    policy.check_steps(objective)
    weights = functools.lru_cache(1)(lambda step: policy.weights(model, step))
    stranded = _stranded(model, problem, policy, weights, objective.horizon)
    if objective.horizon:
        answer = evaluate_horizon(problem, lambda t: weights(t % policy.steps), objective.horizon, objective.discount)
    else:
        chain = problem.following(weights(0) * ~stranded[problem.owner])
        if objective.average:
            answer = _chain_average(chain, aim, effort)
        elif objective.discount < 1:
            answer = solve_discounted(chain, objective.discount, aim, effort)
        else:
            answer = solve_total(chain, aim, effort)
    answer = dataclasses.replace(answer, values=np.where(stranded, np.nan, answer.values))
    return Plan(model, objective, answer, effort.iterations, _converged(answer, tolerance))


def require_value(found: Plan, who: str) -> None:
    """Raise if an evaluated policy has no value from the start."""
    if math.isnan(found.start_value):
        raise UnboundedError(
            f"From state {_first_lost(found)!r}, {who} never ends (or may not), so its total has no finite value. "
            "Use a discount below 1, a horizon or the long-run average."
        )


def _stranded(
    model: MDP, problem: Problem, policy: Policy, weights: Callable[[int], Floats], horizon: int | None
) -> Flags:
    """The states that can lead to one for which the policy has no legal action. Raises if the start can."""
    owner, needs_action = problem.owner, np.diff(problem.first_pair) > 0
    gaps, used = np.zeros(problem.size, bool), np.zeros(len(owner), bool)
    for step in range(policy.steps):
        gaps |= needs_action & (np.bincount(owner, weights(step), problem.size) < 1 - 1e-9)
        used |= weights(step) > 0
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


def _problem(model: MDP, objective: Objective) -> Problem:
    problem = Problem.of(model)
    if objective.average and len(problem.ends):
        raise InputError(
            f"Episodes of {model.name} can end, so it has no long-run average. Use discount 1 for the total, or "
            "replace its terminal transitions by ones that lead back to the start."
        )
    return problem


def _aim(tolerance: float | None) -> float:
    if tolerance is None:
        return DEFAULT_TOLERANCE
    in_range("The tolerance", tolerance, 1e-300)
    return tolerance


def _converged(answer: Answer, tolerance: float | None) -> bool:
    if answer.error_bound <= _aim(tolerance):
        return True
    scale = np.nanmax(np.abs(answer.values if answer.gains is None else answer.gains))
    return tolerance is None and bool(answer.error_bound <= _DEFAULT_RELATIVE * scale)


def _first_lost(found: Plan) -> str:
    return found.model.states.label(int(np.argmax(np.isnan(found.values) & (found.model.start > 0))))
