"""The iteration behind every infinite-horizon planner: back up all states, then evaluate the greedy policy.

Each round sets v <- T v, takes the greedy policy pi, and goes on according to the budget's `evaluation`:

| evaluation | method | after the backup |
| --- | --- | --- |
| "none" | value iteration | nothing |
| "sweeps" | modified policy iteration | v <- T_pi v, until the change is small enough or for about 200 sweeps |
| "exact" | policy iteration | solve v = T_pi v |
| "auto" | | sweeps while they converge fast; from then on, Gauss-Seidel backups and inexact linear solves |

Unlike the textbook's methods, none stops on a stable policy or a small norm. Each round yields bounds on the Bellman
residual T v - v, which the caller turns into a bound on the error. That bound holds for any v, so a rough or failed
evaluation can cost time but cannot make it false.

Discount 1 with no ends means the long-run average. The round is then that of relative value iteration: the backup is
damped to v <- (v + T v) / 2, so that periodic chains converge, and v(0) is subtracted from every value.
"""

import functools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from bellmesh.agents.planning.budget import IterationBudget
from bellmesh.agents.planning.chain import PolicyChain, sweep, sweep_repeatedly
from bellmesh.agents.planning.linear import SINGULAR, Solver
from bellmesh.agents.planning.problem import AHEAD, EPSILON, Problem, rounding
from bellmesh.core.arrays import Array, Floats, Ints, signed, small, unsigned
from bellmesh.core.errors import InputError
from bellmesh.core.jit.kernels import kernel
from bellmesh.core.threads import spread

# Iteration stops after this many rounds of linear solves that make no progress.
_PATIENCE = 20
_MOST_SWEEPS = 200
# A chain with fewer entries than this is swept several times in each call.
_SMALL = 50_000
# A backup works on about this many pairs at a time.
_BLOCK = 1024
_NO_PAIR = 2**31
# For the average, a policy is evaluated at a discount of 1 minus these, which keeps its equations solvable when it has
# several recurrent classes. The discount nears 1 only as the policy settles, so that the classes' values drift apart
# no further than it takes to change a choice.
_FIRST_DISCOUNT_GAP, _LEAST_DISCOUNT_GAP = 1e-5, 1e-13


class Residual(NamedTuple):
    """Bounds on the Bellman residual: low <= (T v - v)(s) <= high for every state s, in exact arithmetic."""

    low: float
    high: float
    rounding: float
    """How far each bound was moved outward to allow for rounding."""

    @property
    def at_floor(self) -> bool:
        """Whether rounding makes up half the width or more, so that iterating can gain little."""
        return self.high - self.low <= 4 * self.rounding


class BellmanIteration:
    """The state of the iteration on one problem.

    After each backup, `values` is v, `backed_up` is T v and `choice` is each state's greedy pair, or -1 at an end. All
    have shape (S,). The arguments `values` and `choice` are where to start. `solvable(choice)` says whether a policy's
    linear system has a solution; one that has none is not solved for.
    """

    def __init__(
        self,
        problem: Problem,
        discount: float,
        budget: IterationBudget,
        values: Floats | None = None,
        choice: Ints | None = None,
        solvable: Callable[[Ints], bool] = lambda choice: True,
    ) -> None:
        self.problem, self.discount, self._budget, self._solvable = problem, discount, budget, solvable
        self.ends = problem.ends
        self.values = np.zeros(problem.size) if values is None else values.copy()
        self.backed_up = np.empty(problem.size)
        self.choice = problem.first_pair[:-1].astype(np.int32) if choice is None else choice.copy()
        self.choice[self.ends] = -1
        self._averaging = discount == 1 and not len(self.ends)
        self._solves_linear = budget.evaluation == "exact"
        self._skip_until = np.zeros(len(problem.reward), np.float32)
        self._drift, self._changed = 0.0, 0
        self._previous = self.values.copy()
        widest, most_pairs = _widest(problem)
        self._rounding = rounding(widest)
        self._block = _BLOCK + most_pairs

    @functools.cached_property
    def _chain(self) -> PolicyChain:
        return PolicyChain.allocate(self.problem)

    @functools.cached_property
    def _solver(self) -> Solver:
        return Solver(
            self._chain,
            1 - _FIRST_DISCOUNT_GAP if self._averaging else self.discount,
            not len(self.ends),
            not self._averaging,
            self._budget,
        )

    def run(self, wanted: float) -> Iterator[Residual]:
        """Yield the residual of each backup, until the budget is spent or rounding prevents progress.

        `wanted` is the width of residual that the caller aims for, so that no evaluation is more exact than it need be.
        """
        best, stalled = math.inf, 0.0
        while True:
            residual, changed = self.backup()
            self._changed = changed
            yield residual
            width = residual.high - residual.low
            # A change of policy is progress too, and one state at a time may be all that changes.
            stalled = (
                stalled + (1 / (50 + self.problem.size) if changed else 1)
                if self._solves_linear and width > 0.9 * best
                else 0
            )
            best = min(best, width)
            if residual.at_floor or stalled > _PATIENCE or self._budget.is_spent:
                return
            # Accuracy is wasted on a policy that is about to change.
            share = changed / self.problem.size
            reduction = 0.0 if changed < 8 else 0.1 * share
            goal = max(0.5 * wanted, residual.rounding, reduction * width)
            self._evaluate_greedy(residual, goal, share * (self._budget.iterations % 32 > 0))

    def backup(self) -> tuple[Residual, int]:
        """Set `backed_up` and `choice`. Returns the residual and the number of states whose choice changed."""
        self._budget.iterations += 1
        moved, largest = _span_of_change(self.values, self._previous)
        if not largest < 1e300:
            raise InputError("The values are too large for floating point. Scale the rewards down.")
        error = self._rounding * largest
        self._drift += self.discount * moved + 8 * error
        arguments = (
            self.discount if largest else 0.0,
            self.values,
            self.backed_up,
            self.choice,
            self._skip_until,
            self._drift,
        )

        def back_up(begin: int, end: int) -> tuple[float, float, int]:
            return _backup(
                begin, end, self.problem, *arguments, error, np.empty(self._block, np.uint32), np.empty(self._block)
            )

        lows, highs, changes = zip(*spread(back_up, self.problem.size, len(self.problem.next_state)), strict=True)
        low, high = min(lows), max(highs)
        error += 2 * EPSILON * (largest + max(-low, high))
        return Residual(low - error, high + error, error), sum(changes)

    def evaluate_exactly(self) -> None:
        """Set the values to those of the policy in `choice`."""
        self._chain.follow(self.problem, self.choice)
        self._correct(1e-12, 0.0)

    def _evaluate_greedy(self, residual: Residual, goal: float, changed_share: float) -> None:
        """Move on to T v, then evaluate the greedy policy until its residual is about `goal` wide."""
        evaluation = self._budget.evaluation
        if self._averaging:  # Half steps make a periodic chain converge too.
            self.backed_up = (self.values + self.backed_up) / 2
        self.values, self.backed_up = self.backed_up, self.values
        width = residual.high - residual.low
        if evaluation == "exact":
            if self._solvable(self.choice):
                self.evaluate_exactly()
        elif self._solves_linear:
            # With many actions, a Gauss-Seidel backup would cost more than the iterations that it saves.
            if not self._averaging and len(self.problem.next_state) <= 12 * len(self._chain.next_state):
                _gauss_seidel_backup(self.problem, self.discount, self.values, self.choice)
            if self._solvable(self.choice):
                self._chain.follow(self.problem, self.choice)
                self._correct(goal / width, 0.0 if self._averaging else changed_share)
        elif evaluation != "none":
            self._sweep(width, goal)
        if self._averaging:
            self.values -= self.values[0]

    def _sweep(self, width: float, goal: float) -> None:
        """Apply T_pi until the residual's width falls to `goal`.

        If it shrinks by less than about a tenth a sweep, the method "auto" changes to linear solves for good.
        """
        chain, damping = self._chain, 0.75 if self._averaging else 1.0
        chain.follow(self.problem, self.choice)
        size, work = len(self.values), len(chain.probability)
        allowed, done, repeats = 3 * width, 0, 1
        while done < _MOST_SWEEPS and not self._budget.is_late:
            arguments = chain, self.discount, damping, self.values, self.backed_up
            if repeats > 1:
                low, high = sweep_repeatedly(repeats, *arguments)
            else:
                lows, highs = zip(*spread(sweep, size, work, *arguments), strict=True)
                low, high = min(lows), max(highs)
            self.values, self.backed_up = self.backed_up, self.values
            rate, width, done = ((high - low) / width) ** (1 / repeats), high - low, done + repeats
            if not width > goal:
                return
            if width > allowed * 0.9**done and self._budget.evaluation == "auto":
                self._solves_linear = True
                if self.discount < 1:
                    # Start from a lower bound: a raised value then wins every maximum, and so crosses the model in
                    # one Gauss-Seidel sweep.
                    self.values += low * self.discount / (1 - self.discount)
                    self.values[self.ends] = 0
                return
            if work < _SMALL:  # A call from Python costs as much as a sweep, so make as many as look needed.
                repeats = min(15, int(math.log(goal / width) / math.log(min(0.6, rate)))) | 1

    def _correct(self, reduction: float, changed_share: float) -> None:
        """Solve (I - discount P_pi) x = T_pi v - v, until its residual shrinks by `reduction`, and add x to v."""
        rhs = self.backed_up
        sweep(0, len(rhs), self._chain, self.discount, 1.0, self.values, rhs)
        rhs -= self.values
        if self._averaging:
            rhs -= rhs.mean()
            if not self._changed:
                self._solver.discount = 1 - max(_LEAST_DISCOUNT_GAP, (1 - self._solver.discount) / 100)
        correction = self._solver.solve(rhs, reduction, changed_share)
        if np.isfinite(correction).all():
            self.values += correction - correction[0] if self._averaging else correction
        else:
            self._budget.note(SINGULAR)


@kernel
def _widest(problem: Problem) -> tuple[int, int]:
    """The most outcomes of a pair, and the most pairs of a state."""
    outcomes = pairs = small(0)
    for pair in range(len(problem.reward)):
        outcomes = max(outcomes, small(problem.first_outcome[pair + 1] - problem.first_outcome[pair]))
    for state in range(len(problem.first_pair) - 1):
        pairs = max(pairs, small(problem.first_pair[state + 1] - problem.first_pair[state]))
    return outcomes, pairs


@kernel
def _span_of_change(values: Floats, previous: Floats) -> tuple[float, float]:
    """Returns max - min of `values - previous`, and the largest |value|. Copies `values` into `previous`."""
    low, high, largest = np.inf, -np.inf, 0.0
    for state in range(len(values)):
        change, size = values[state] - previous[state], abs(values[state])
        low = change if change < low else low
        high = change if change > high else high
        largest = size if size > largest else largest
        previous[state] = values[state]
    return high - low, largest


@kernel
def _backup(
    begin: int,
    end: int,
    problem: Problem,
    discount: float,
    values: Floats,
    backed_up: Floats,
    choice: Ints,
    skip_until: Array,
    drift: float,
    error: float,
    active: Ints,
    q: Floats,
) -> tuple[float, float, int]:
    """Back up the states from `begin` to `end`, with temporary action elimination (Hastings, 1976).

    When v changes by d, no pair's Q-value gains more than discount * (max d - min d) on another's. `drift` is the
    running sum of those amounts, with an allowance for rounding. A pair that trails its state's best by some gap is
    skipped until the drift has grown by that gap, to `skip_until[pair]`.

    States go in blocks, whose `active` pairs are listed first, so that the loop which reads the model has no branch to
    mispredict. Returns the least and the greatest of T v - v, and how many choices changed by more than a rounding tie.
    """
    low, high, changed = np.inf, -np.inf, 0
    first, one = problem.first_pair, unsigned(1)
    while begin < end:
        stop = begin + 1
        while stop < end and first[stop] - first[begin] < _BLOCK:
            stop += 1
        count = unsigned(0)
        for pair in range(unsigned(first[begin]), unsigned(first[stop])):
            active[count] = pair
            count += unsigned(skip_until[pair] <= drift)
        is_scattered = discount > 0 and 1.1 * count < first[stop] - first[begin]
        for i in range(count):
            if is_scattered and i + unsigned(AHEAD) < count:
                problem.prefetch(active[i + unsigned(AHEAD)])
            q[i] = problem.reward[active[i]] + (discount and discount * problem.expected(active[i], values))
        at = unsigned(0)
        for state in range(unsigned(begin), unsigned(stop)):
            since, best = at, -np.inf
            while at < count and active[at] < first[state + one]:
                best = q[at] if q[at] > best else best
                at += one
            chosen, tied, near = _NO_PAIR, False, False
            for i in range(since, at):
                skip_until[active[i]] = min((drift + (best - q[i])) * (1 - 2e-7), 1e38)
                chosen = min(chosen, signed(active[i]) + _NO_PAIR * (q[i] < best))
                tied |= (active[i] == choice[state]) & (q[i] == best)
                near |= (active[i] == choice[state]) & (q[i] >= best - 2 * error)
            acts = at > since
            # A tie keeps the choice as it is, and otherwise goes to the first pair.
            choice[state] += (chosen - signed(choice[state])) * (acts & (not tied))
            changed += acts & (not near)
            backed_up[state] = best if acts else 0.0
            change = backed_up[state] - values[state]
            low = change if change < low else low
            high = change if change > high else high
        begin = stop
    return low, high, changed


@kernel
def _gauss_seidel_backup(problem: Problem, discount: float, values: Floats, choice: Ints) -> None:
    """Back up the states in place, in rising and then in falling order, with self-loops solved for:

    v(s) <- max_a [r(s, a) + discount * sum_{s' != s} P(s' | s, a) v(s')] / [1 - discount * P(s | s, a)]
    """
    size = len(values)
    for backward in range(2):
        for i in range(size):
            state = size - 1 - i if backward else i
            best, chosen = -np.inf, unsigned(0)
            for pair in problem.pairs(state):
                total = leaving = 0.0
                for outcome in problem.outcomes(pair):
                    target = problem.next_state[outcome]
                    weight = problem.probability[outcome] if target != state else 0.0
                    total += weight * values[target]
                    leaving += weight
                q = (problem.reward[pair] + discount * total) * (1 / ((1 - discount) + discount * leaving))
                chosen = pair if q > best else chosen
                best = q if q > best else best
            if abs(best) < np.inf:
                values[state], choice[state] = best, chosen
