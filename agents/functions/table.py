"""The tabular value function, and the merge that lets many workers improve it faster than one."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bellmesh.agents.contract import Task, Transition
from bellmesh.agents.functions.step_size import Stepping, TableStepSize
from bellmesh.agents.state import Derived, part
from bellmesh.core.arrays import Arrays, Floats, Ints, read_only, unsigned
from bellmesh.core.jit.kernels import kernel
from bellmesh.core.threads import spread


@part
class Table(NamedTuple):
    """A `ValueFunction` with a separate estimate in each entry, such as Q(s, a). An update is

        values[row, column] += alpha(n) * (target - values[row, column])

    where n counts that entry's visits, and `Stepping` sets alpha.

    With W workers, a worker counts each of its visits W times during a round, since the others are visiting too. Its
    n-th visit to an entry with N pooled visits therefore has the step size alpha(N / W + n).
    """

    values: Derived
    """Shape (rows, columns): the estimates. Usually a row is a state and a column is an action."""
    visits: Derived
    """Shape (rows, columns): how often each entry has been updated, by all the workers."""
    step_size: TableStepSize
    """The step size as a function of `visits`."""
    workers: float
    """The number of workers, W."""

    @classmethod
    def of(cls, task: Task, stepping: Stepping, shape: tuple[int, int], initial: float = 0.0) -> Table:
        """Build a table with every entry at `initial`. For action values, `shape` is `task.shape`."""
        return cls(np.full(shape, float(initial)), np.zeros(shape), stepping.schedule(task), float(task.workers))

    def locate(self, lane: int, state: int) -> int:
        """Return the row of `values` for a state, which is the state itself.

        Calling this lets a learner take a function of features too.
        """
        return state

    def note(self, step: Transition) -> None:
        """Do nothing. A function of features needs to see every step, and a table does not."""

    def visit(self, row: int, column: int) -> float:
        """Count a visit to an entry and return its step size, for a learner that changes `values` itself."""
        visits = self.visits[row, column] + self.workers
        self.visits[row, column] = visits
        return self.step_size.at(visits)

    def update(self, row: int, column: int, target: float) -> None:
        """Count a visit to an entry, and move it toward `target` by its step size."""
        value = self.values[row, column]
        self.values[row, column] = value + self.visit(row, column) * (target - value)

    def unfamiliarity(self, row: int, column: int) -> float:
        """Count a visit to an entry, and return 1 / sqrt(n), with n as in the step size."""
        self.visit(row, column)
        return float(np.sqrt(min(1.0, self.workers / self.visits[row, column])))

    def change(self, base: Arrays) -> Arrays:
        """Report what this worker has learned since the round began with the arrays `base`.

        "entries.index" has the flat index of each entry that changed. "entries.by" has a row for each: the change in
        its value, its new visits, and sum(alpha) and 1 - prod(1 - alpha) over those visits.
        """
        old = read_only(base["values"]).reshape(-1), read_only(base["visits"]).reshape(-1)
        index = np.empty(self.values.size, np.int32)
        index = index[: _touched(self.values.reshape(-1), self.visits.reshape(-1), *old, index)]
        report = np.empty((len(index), 4))
        _report(self, index, self.values.reshape(-1), self.visits.reshape(-1), *old, report)
        return {"entries.index": index, "entries.by": report}

    def merge(self, changes: Sequence[Arrays]) -> Table:
        """Add the workers' changes to each entry, scaled to be no more than one learner would have moved it.

            values += sum(change) * min(A / sum(S), 1 / sum(R))

        The sums are over the workers, for each of which S = sum(alpha) and R = 1 - prod(1 - alpha). A is the sum of the
        step sizes that one learner would have had for all the visits, taken at their midpoint. The second limit is a
        full step to the workers' mean target.
        """
        reports = [(read_only(one["entries.index"]), read_only(one["entries.by"])) for one in changes]
        values, visits = self.values.reshape(-1), self.visits.reshape(-1)

        def merge_entries(begin: int, end: int) -> None:
            pooled = np.zeros((min(_BLOCK, end - begin), 4))
            edges = np.append(np.arange(begin, end, _BLOCK), end).astype(np.int32)
            cuts = [np.searchsorted(index, edges) for index, _ in reports]
            for i, first in enumerate(edges[:-1].tolist()):
                for (index, report), cut in zip(reports, cuts, strict=True):
                    _pool(index[cut[i] : cut[i + 1]], report[cut[i] : cut[i + 1]], first, pooled)
                _apply(self, pooled, values[first : edges[i + 1]], visits[first : edges[i + 1]])

        spread(merge_entries, values.size, 4 * sum(len(index) for index, _ in reports))
        return self


_MOVED, _VISITS, _STEP_SIZES, _REPLACED = range(4)
# Entries are merged this many at a time, so that their sums stay in the processor's cache.
_BLOCK = 2**14


@kernel
def _report(
    table: Table, index: Ints, values: Floats, visits: Floats, old_values: Floats, old_visits: Floats, report: Floats
) -> None:
    """Fill in a row of `report` for each entry in `index`, as `Table.change` describes."""
    for i, entry in enumerate(index):
        report[i, _MOVED] = values[entry] - old_values[entry]
        report[i, _VISITS] = (visits[entry] - old_visits[entry]) / table.workers
        # A trace can move an entry that was last visited in an earlier round.
        steps = table.step_size.over(old_visits[entry], max(1.0, report[i, _VISITS]), table.workers)
        report[i, _STEP_SIZES], report[i, _REPLACED] = steps


@kernel
def _touched(values: Floats, visits: Floats, old_values: Floats, old_visits: Floats, index: Ints) -> int:
    """List in `index` the entries whose value or visits have changed, and return how many there are."""
    count = 0
    for entry in range(len(values)):
        index[unsigned(count)] = entry
        count += (values[entry] != old_values[entry]) | (visits[entry] != old_visits[entry])
    return count


@kernel
def _pool(index: Ints, report: Floats, first: int, pooled: Floats) -> None:
    """Add a report's rows to `pooled`, which is for the block of entries that begins at `first`."""
    for i, entry in enumerate(index):
        for column in range(4):
            pooled[unsigned(entry - first), column] += report[i, column]


@kernel
def _apply(table: Table, pooled: Floats, values: Floats, visits: Floats) -> None:
    """Apply a block's pooled reports by the rule of `Table.merge`, and clear them."""
    for entry in range(len(values)):
        count = max(1.0, pooled[entry, _VISITS])
        alone = count * table.step_size.at((visits[entry] + (count + 1) / 2) * table.workers)
        scale = min(alone / (pooled[entry, _STEP_SIZES] + 1e-100), 1 / (pooled[entry, _REPLACED] + 1e-100))
        values[entry] += pooled[entry, _MOVED] * scale
        visits[entry] += pooled[entry, _VISITS]
        for column in range(4):
            pooled[entry, column] = 0
