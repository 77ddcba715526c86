"""The iteration behind every infinite-horizon planner: back up all states, then evaluate the greedy policy.

Value iteration, modified policy iteration and policy iteration differ only in how far they evaluate.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from bellmesh.agents.planning.chain import Chain, sweep, sweep_repeatedly
from bellmesh.agents.planning.linear import Solver
from bellmesh.agents.planning.problem import AHEAD, EPSILON, Problem, rounding
from bellmesh.core.arrays import Array, Floats, Ints, signed, small, unsigned
from bellmesh.core.errors import InputError
from bellmesh.core.jit.kernels import kernel
from bellmesh.core.options import in_range
from bellmesh.core.threads import spread
from bellmesh.core.timing import stopwatch

Evaluation: TypeAlias = Literal["none", "sweeps", "exact", "auto"]

MAX_ITERATIONS = 1_000_000
_PATIENCE = 20
_MOST_SWEEPS = 200
_SMALL = 50_000
_BLOCK = 1024
_NO_PAIR = 2**31
# The average is evaluated at a discount, which keeps the equations solvable when a policy has several classes.
# It nears 1 only as the policy settles, so that values drift apart no further than it takes to change a choice.
_FIRST_LEAK, _LEAST_LEAK = 1e-5, 1e-13


@dataclass
class Effort:
    """How to iterate and for how long. It counts the iterations of all the searches that share it."""

    evaluation: Evaluation = "auto"
    left: Callable[[], float] = lambda: math.inf
    """The seconds that remain."""
    iterations: int = 0

    @property
    def late(self) -> bool:
        return self.left() <= 0

    @property
    def spent(self) -> bool:
        return self.iterations >= MAX_ITERATIONS or self.late


@contextlib.contextmanager
def limited_effort(evaluation: Evaluation, seconds: float | None) -> Iterator[Effort]:
    """Its time runs from now, and stands still while kernels are compiled."""
    if seconds is None:
        yield Effort(evaluation)
        return
    in_range("The time limit", seconds, 0)
    with stopwatch() as elapsed:
        yield Effort(evaluation, lambda: seconds - elapsed())


class Residual(NamedTuple):
    """Bounds on the change that an exact backup makes to any state's value."""

    low: float
    high: float
    rounding: float
    """How much of that width, on each side, allows for rounding."""

    @property
    def at_floor(self) -> bool:
        return self.high - self.low <= 4 * self.rounding


class Search:
    """Holds `values` and, after each backup, their `backed` up values and the greedy `choice` of pair."""

    def __init__(
        self,
        problem: Problem,
        discount: float,
        effort: Effort,
        values: Floats | None = None,
        choice: Ints | None = None,
        solvable: Callable[[Ints], bool] = lambda choice: True,
    ) -> None:
        self.problem, self.discount, self._effort, self._solvable = problem, discount, effort, solvable
        self.ends = problem.ends
        self.values = np.zeros(problem.size) if values is None else values.copy()
        self.backed = np.empty(problem.size)
        self.choice = problem.first_pair[:-1].astype(np.int32) if choice is None else choice.copy()
        self.choice[self.ends] = -1
        self._averaging = discount == 1 and not len(self.ends)
        self._slow = effort.evaluation == "exact"
        self._wake = np.zeros(len(problem.reward), np.float32)
        self._drift, self._changed = 0.0, 0
        self._seen = self.values.copy()
        widest, most_pairs = _widest(problem)
        self._rounding = rounding(widest)
        self._block = _BLOCK + most_pairs

    @functools.cached_property
    def _chain(self) -> Chain:
        return Chain.room_for(self.problem)

    @functools.cached_property
    def _solver(self) -> Solver:
        return Solver(
            self._chain,
            1 - _FIRST_LEAK if self._averaging else self.discount,
            not len(self.ends),
            not self._averaging,
            self._effort.left,
        )

    def run(self, wanted: float) -> Iterator[Residual]:
        """Yield after each backup, until the effort is spent or rounding prevents progress.

        `wanted` is the width of residual that the caller hopes for, so that evaluation does not overshoot.
        """
        best, stalled = math.inf, 0.0
        while True:
            residual, changed = self.backup()
            self._changed = changed
            yield residual
            width = residual.high - residual.low
            # A change of policy is progress too, and one state at a time may be all that changes.
            stalled = (
                stalled + (1 / (50 + self.problem.size) if changed else 1) if self._slow and width > 0.9 * best else 0
            )
            best = min(best, width)
            if residual.at_floor or stalled > _PATIENCE or self._effort.spent:
                return
            # Accuracy is wasted on a policy that is about to change.
            share = changed / self.problem.size
            reduction = 0.0 if changed < 8 else 0.1 * share
            goal = max(0.5 * wanted, residual.rounding, reduction * width)
            self._advance(residual, goal, share * (self._effort.iterations % 32 > 0))

    def backup(self) -> tuple[Residual, int]:
        """Returns the residual and the number of states whose choice changed."""
        self._effort.iterations += 1
        moved, largest = _note_move(self.values, self._seen)
        if not largest < 1e300:
            raise InputError("The values are too large for floating point. Scale the rewards down.")
        error = self._rounding * largest
        self._drift += self.discount * moved + 8 * error
        arguments = self.discount if largest else 0.0, self.values, self.backed, self.choice, self._wake, self._drift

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

    def _advance(self, residual: Residual, goal: float, flux: float) -> None:
        evaluation = self._effort.evaluation
        if self._averaging:  # Half steps make a periodic chain converge too.
            self.backed = (self.values + self.backed) / 2
        self.values, self.backed = self.backed, self.values
        width = residual.high - residual.low
        if evaluation == "exact":
            if self._solvable(self.choice):
                self.evaluate_exactly()
        elif self._slow:
            # With many actions, it would cost more than the iterations that it saves.
            if not self._averaging and len(self.problem.next_state) <= 12 * len(self._chain.next_state):
                _improve_in_place(self.problem, self.discount, self.values, self.choice)
            if self._solvable(self.choice):
                self._chain.follow(self.problem, self.choice)
                self._correct(goal / width, 0.0 if self._averaging else flux)
        elif evaluation != "none":
            self._sweep(width, goal)
        if self._averaging:
            self.values -= self.values[0]

    def _sweep(self, width: float, goal: float) -> None:
        """Apply the policy's operator while the residual shrinks fast enough."""
        chain, damping = self._chain, 0.75 if self._averaging else 1.0
        chain.follow(self.problem, self.choice)
        size, work = len(self.values), len(chain.probability)
        allowed, done, repeats = 3 * width, 0, 1
        while done < _MOST_SWEEPS and not self._effort.late:
            arguments = chain, self.discount, damping, self.values, self.backed
            if repeats > 1:
                low, high = sweep_repeatedly(repeats, *arguments)
            else:
                lows, highs = zip(*spread(sweep, size, work, *arguments), strict=True)
                low, high = min(lows), max(highs)
            self.values, self.backed = self.backed, self.values
            rate, width, done = ((high - low) / width) ** (1 / repeats), high - low, done + repeats
            if not width > goal:
                return
            if width > allowed * 0.9**done and self._effort.evaluation == "auto":
                self._slow = True
                if self.discount < 1:
                    # From below, good news wins every maximum and so crosses the model in one ordered sweep.
                    self.values += low * self.discount / (1 - self.discount)
                    self.values[self.ends] = 0
                return
            if work < _SMALL:  # A call from Python costs as much as a sweep, so make as many as look needed.
                repeats = min(15, int(math.log(goal / width) / math.log(min(0.6, rate)))) | 1

    def _correct(self, reduction: float, flux: float) -> None:
        right = self.backed
        sweep(0, len(right), self._chain, self.discount, 1.0, self.values, right)
        right -= self.values
        if self._averaging:
            right -= right.mean()
            if not self._changed:
                self._solver.discount = 1 - max(_LEAST_LEAK, (1 - self._solver.discount) / 100)
        correction = self._solver.solve(right, reduction, flux)
        if np.isfinite(correction).all():
            self.values += correction - correction[0] if self._averaging else correction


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
def _note_move(values: Floats, seen: Floats) -> tuple[float, float]:
    """The span of the change since `seen`, which is then updated, and the largest magnitude."""
    low, high, largest = np.inf, -np.inf, 0.0
    for state in range(len(values)):
        change, size = values[state] - seen[state], abs(values[state])
        low = change if change < low else low
        high = change if change > high else high
        largest = size if size > largest else largest
        seen[state] = values[state]
    return high - low, largest


@kernel
def _backup(
    begin: int,
    end: int,
    problem: Problem,
    discount: float,
    values: Floats,
    backed: Floats,
    choice: Ints,
    wake: Array,
    drift: float,
    error: float,
    awake: Ints,
    q: Floats,
) -> tuple[float, float, int]:
    """A Bellman backup that skips pairs which cannot be best (Hastings, 1976).

    `drift` adds up how far any pair's value can have gained on another's. A pair found to trail by some
    gap sleeps until the drift has grown by that much. States go in blocks, whose waking pairs are listed
    first, so that the loop which reads the model has no branch to mispredict.
    """
    low, high, changed = np.inf, -np.inf, 0
    first, one = problem.first_pair, unsigned(1)
    while begin < end:
        stop = begin + 1
        while stop < end and first[stop] - first[begin] < _BLOCK:
            stop += 1
        count = unsigned(0)
        for pair in range(unsigned(first[begin]), unsigned(first[stop])):
            awake[count] = pair
            count += unsigned(wake[pair] <= drift)
        is_scattered = discount > 0 and 1.1 * count < first[stop] - first[begin]
        for i in range(count):
            if is_scattered and i + unsigned(AHEAD) < count:
                problem.prefetch(awake[i + unsigned(AHEAD)])
            q[i] = problem.reward[awake[i]] + (discount and discount * problem.expected(awake[i], values))
        at = unsigned(0)
        for state in range(unsigned(begin), unsigned(stop)):
            since, best = at, -np.inf
            while at < count and awake[at] < first[state + one]:
                best = q[at] if q[at] > best else best
                at += one
            chosen, tied, near = _NO_PAIR, False, False
            for i in range(since, at):
                wake[awake[i]] = min((drift + (best - q[i])) * (1 - 2e-7), 1e38)
                chosen = min(chosen, signed(awake[i]) + _NO_PAIR * (q[i] < best))
                tied |= (awake[i] == choice[state]) & (q[i] == best)
                near |= (awake[i] == choice[state]) & (q[i] >= best - 2 * error)
            acts = at > since
            # A tie keeps the choice as it is, and otherwise goes to the first pair.
            choice[state] += (chosen - signed(choice[state])) * (acts & (not tied))
            changed += acts & (not near)
            backed[state] = best if acts else 0.0
            change = backed[state] - values[state]
            low = change if change < low else low
            high = change if change > high else high
        begin = stop
    return low, high, changed


@kernel
def _improve_in_place(problem: Problem, discount: float, values: Floats, choice: Ints) -> None:
    """A Gauss-Seidel backup in each direction. Each pair is valued as if repeated until it leaves its state."""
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
