"""A table of running estimates, and the rule that lets many workers improve one faster than a single worker."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bellmesh.agents.contract import Task, Transition
from bellmesh.agents.state import Derived, part
from bellmesh.core.arrays import Arrays, Floats, Ints, read_only, unsigned
from bellmesh.core.jit.kernels import kernel
from bellmesh.core.options import in_range
from bellmesh.core.threads import spread


@dataclass(frozen=True)
class Stepping:
    """The options that set the step size."""

    step_size: float | None = None
    """A constant step size. By default it is h / (h + n - 1) at an entry's n-th visit."""
    step_halving: float | None = None
    """That h. By default min(100, 1 / (1 - discount))."""

    memory: float | None = None
    """Rest on about this many recent visits, for a world that changes: the step size stays above 1 / memory."""

    def halving(self, task: Task) -> float:
        halving = 1 / max(0.01, 1 - task.objective.discount) if self.step_halving is None else float(self.step_halving)
        in_range("step_halving", halving, 1)
        return halving

    def schedule(self, task: Task) -> "StepSize":
        if self.step_size is not None:
            in_range("step_size", self.step_size, 1e-12, 1)
            return StepSize(0.0, 1.0, float(self.step_size))
        halving = self.halving(task)
        if self.memory is not None:
            in_range("memory", self.memory, 1)
        return StepSize(halving * task.workers, (halving - 1) * task.workers, 1 / (self.memory or np.inf))


@kernel
class StepSize(NamedTuple):
    scale: float
    offset: float
    floor: float

    def at(self, visits: float) -> float:
        return max(self.floor, self.scale / (self.offset + visits))

    def over(self, before: float, visits: float, stride: float) -> tuple[float, float]:
        """For a run of visits: the sum of their step sizes, and the share of the old value that they replace.

        Neighbouring visits are lumped together while their step sizes differ by under a tenth.
        """
        total, remaining, done = 0.0, 1.0, 0.0
        while done < visits:
            lump = min(visits - done, max(1.0, np.floor(0.1 * (self.offset + before) / stride + 0.1 * done)))
            size = self.at(before + stride * (done + (lump + 1) / 2))
            total += lump * size
            remaining *= (1 - size) ** int(lump)
            done += lump
        return total, 1 - remaining


@part
class Table(NamedTuple):
    """Estimates that move toward targets, with a step size that falls as an entry is visited.

    With W workers, a worker counts each of its visits W times during a round, since the others are visiting
    too. Its n-th visit to an entry with N pooled visits therefore has the step size a(N / W + n).
    """

    values: Derived
    visits: Derived
    step_size: StepSize
    workers: float

    @classmethod
    def of(cls, task: Task, stepping: Stepping, shape: tuple[int, int], initial: float = 0.0) -> "Table":
        return cls(np.full(shape, float(initial)), np.zeros(shape), stepping.schedule(task), float(task.workers))

    def locate(self, lane: int, state: int) -> int:
        """The row of `values` that holds a state's. A function of features works them out here."""
        return state

    def note(self, step: Transition) -> None:
        """A function of features takes its scales from the steps."""

    def visit(self, row: int, column: int) -> float:
        """Count a visit and return its step size."""
        visits = self.visits[row, column] + self.workers
        self.visits[row, column] = visits
        return self.step_size.at(visits)

    def update(self, row: int, column: int, target: float) -> None:
        value = self.values[row, column]
        self.values[row, column] = value + self.visit(row, column) * (target - value)

    def unfamiliarity(self, row: int, column: int) -> float:
        """Count a visit, and return 1 / sqrt(visits)."""
        self.visit(row, column)
        return float(np.sqrt(min(1.0, self.workers / self.visits[row, column])))

    def change(self, base: Arrays) -> Arrays:
        old = read_only(base["values"]).reshape(-1), read_only(base["visits"]).reshape(-1)
        index = np.empty(self.values.size, np.int32)
        index = index[: _touched(self.values.reshape(-1), self.visits.reshape(-1), *old, index)]
        report = np.empty((len(index), 4))
        _report(self, index, self.values.reshape(-1), self.visits.reshape(-1), *old, report)
        return {"entries.index": index, "entries.by": report}

    def merge(self, changes: Sequence[Arrays]) -> "Table":
        """Add the workers' changes to each entry, scaled to be no more than one learner would have moved it.

        Two limits apply: the step sizes that one learner would have had for all the visits, and a full
        step to the workers' mean target.
        """
        reports = [(read_only(one["entries.index"]), read_only(one["entries.by"])) for one in changes]
        values, visits = self.values.reshape(-1), self.visits.reshape(-1)

        def merge_entries(begin: int, end: int) -> None:
            pooled = np.zeros((min(_STRETCH, end - begin), 4))
            edges = np.append(np.arange(begin, end, _STRETCH), end).astype(np.int32)
            cuts = [np.searchsorted(index, edges) for index, _ in reports]
            for i, first in enumerate(edges[:-1].tolist()):
                for (index, report), cut in zip(reports, cuts, strict=True):
                    _pool(index[cut[i] : cut[i + 1]], report[cut[i] : cut[i + 1]], first, pooled)
                _apply(self, pooled, values[first : edges[i + 1]], visits[first : edges[i + 1]])

        spread(merge_entries, values.size, 4 * sum(len(index) for index, _ in reports))
        return self


_MOVED, _VISITS, _STEP_SIZES, _REPLACED = range(4)
# Entries are merged this many at a time, so that their sums stay in the processor's cache.
_STRETCH = 2**14


@kernel
def _report(
    table: Table, index: Ints, values: Floats, visits: Floats, old_values: Floats, old_visits: Floats, report: Floats
) -> None:
    for i, entry in enumerate(index):
        report[i, _MOVED] = values[entry] - old_values[entry]
        report[i, _VISITS] = (visits[entry] - old_visits[entry]) / table.workers
        # A trace can move an entry that was last visited in an earlier round.
        steps = table.step_size.over(old_visits[entry], max(1.0, report[i, _VISITS]), table.workers)
        report[i, _STEP_SIZES], report[i, _REPLACED] = steps


@kernel
def _touched(values: Floats, visits: Floats, old_values: Floats, old_visits: Floats, index: Ints) -> int:
    count = 0
    for entry in range(len(values)):
        index[unsigned(count)] = entry
        count += (values[entry] != old_values[entry]) | (visits[entry] != old_visits[entry])
    return count


@kernel
def _pool(index: Ints, report: Floats, first: int, pooled: Floats) -> None:
    for i, entry in enumerate(index):
        for column in range(4):
            pooled[unsigned(entry - first), column] += report[i, column]


@kernel
def _apply(table: Table, pooled: Floats, values: Floats, visits: Floats) -> None:
    """Apply what was pooled, and clear it."""
    for entry in range(len(values)):
        count = max(1.0, pooled[entry, _VISITS])
        alone = count * table.step_size.at((visits[entry] + (count + 1) / 2) * table.workers)
        scale = min(alone / (pooled[entry, _STEP_SIZES] + 1e-100), 1 / (pooled[entry, _REPLACED] + 1e-100))
        values[entry] += pooled[entry, _MOVED] * scale
        visits[entry] += pooled[entry, _VISITS]
        for column in range(4):
            pooled[entry, column] = 0
