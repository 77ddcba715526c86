"""Eligibility traces for a table, and the choice of traces for any value function."""

import math
from typing import Annotated, NamedTuple

import numpy as np

from bellmesh.agents.contract import EligibilityTraces, Task, ValueFunction
from bellmesh.agents.functions.lambda_returns import LambdaReturns
from bellmesh.agents.functions.table import Table
from bellmesh.agents.state import Added, Kept, part
from bellmesh.core.options import in_range
from bellmesh.core.spaces import Encoded

_SMALLEST_TRACE = 1e-3
_MOST_ACTIVE = 1000
_LAMBDA_WITH_FEATURES = 0.9


def traces_for(task: Task, trace: float | None, values: ValueFunction) -> EligibilityTraces:
    """Build the traces that suit `values`. `trace` is lambda: by default 0 for a table and 0.9 for a function."""
    trace = (0.0 if isinstance(values, Table) else _LAMBDA_WITH_FEATURES) if trace is None else trace
    in_range("trace", trace, 0, 1)
    decay = trace * task.objective.discount
    if decay == 0:
        return NoTraces()
    if not isinstance(values, Table):
        return LambdaReturns.of(task, float(trace))
    lasting = math.inf if decay == 1 else math.log(_SMALLEST_TRACE) / math.log(decay)
    shape = task.lanes, int(min(lasting + 2, values.values.size + 1, _MOST_ACTIVE))
    return Traces(
        np.zeros((*shape, 2), np.int32),
        np.zeros((*shape, 2)),
        np.zeros(task.lanes, np.int64),
        np.full(task.lanes, task.objective.discount),
        float(trace),
    )


@part
class NoTraces(NamedTuple):
    """`EligibilityTraces` for lambda = 0: each update is made at once, to its own output only."""

    trace: float = 0.0

    def clear(self, lane: int) -> None:
        pass

    def update(
        self, values: ValueFunction, lane: int, state: Encoded, column: int, target: float, discount: float
    ) -> None:
        values.update(values.locate(lane, state), column, target)

    def finish(self, values: ValueFunction, lane: int) -> None:
        """Do nothing, since no update waits."""


@part
class Traces(NamedTuple):
    """Replacing traces for a `Table`. With delta = target - values[row, column], a step does:

        e *= lambda * gamma,  e[row, column] = 1,  values += alpha * e * delta

    Here gamma is the previous step's discount, and an entry's alpha is that of its last visit. The traces of the row's
    other columns are not cleared.

    Each lane lists its active entries, oldest first, so a step costs only those. An entry is dropped when its trace
    falls below 0.001, or when it is the oldest of a full list, which has at most 1,000.
    """

    entry: Kept
    """Shape (lanes, capacity, 2): each active entry's row and column."""
    weight: Kept
    """Shape (lanes, capacity, 2): its e and its alpha."""
    active: Kept
    """Shape (lanes,): the number of active entries."""
    last_discount: Annotated[Kept, Added(2)]
    """Shape (lanes,): the discount of the last step, by which the traces have yet to decay."""
    trace: float
    """Lambda."""

    def clear(self, lane: int) -> None:
        """Set all of a lane's traces to 0."""
        self.active[lane] = 0

    def finish(self, table: Table, lane: int) -> None:
        """Do nothing, since no update waits."""

    def update(self, table: Table, lane: int, row: int, column: int, target: float, discount: float) -> None:
        """Count a visit to an entry, and apply its TD error to it and to the lane's other active entries."""
        error, step_size = target - table.values[row, column], table.visit(row, column)
        entry, weight, kept = self.entry[lane], self.weight[lane], 0
        decay, self.last_discount[lane] = self.trace * self.last_discount[lane], discount
        for i in range(int(self.active[lane] == len(entry)), self.active[lane]):
            eligibility = weight[i, 0] * decay
            if eligibility >= _SMALLEST_TRACE and (entry[i, 0] != row or entry[i, 1] != column):
                table.values[entry[i, 0], entry[i, 1]] += weight[i, 1] * eligibility * error
                entry[kept, 0], entry[kept, 1] = entry[i, 0], entry[i, 1]
                weight[kept, 0], weight[kept, 1] = eligibility, weight[i, 1]
                kept += 1
        table.values[row, column] += step_size * error
        entry[kept, 0], entry[kept, 1], weight[kept, 0], weight[kept, 1] = row, column, 1.0, step_size
        self.active[lane] = kept + 1
