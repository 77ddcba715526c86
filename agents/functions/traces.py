"""Eligibility traces, as a part that applies an update to a table."""

import math
from typing import Annotated, Any, NamedTuple

import numpy as np

from bellmesh.agents.contract import EligibilityTraces, Task, ValueFunction
from bellmesh.agents.functions.lambda_returns import LambdaReturns
from bellmesh.agents.functions.table import Table
from bellmesh.agents.state import Added, Kept, part
from bellmesh.core.options import in_range

_FAINTEST = 1e-3
_MOST_ACTIVE = 1000
_WITH_FEATURES = 0.9


def traces_for(task: Task, trace: float | None, values: ValueFunction) -> EligibilityTraces:
    """`trace` is the textbook's lambda. By default a table has no traces, and a function of features has."""
    trace = (0.0 if isinstance(values, Table) else _WITH_FEATURES) if trace is None else trace
    in_range("trace", trace, 0, 1)
    fading = trace * task.objective.discount
    if fading == 0:
        return NoTraces()
    if not isinstance(values, Table):
        return LambdaReturns.of(task, float(trace))
    lasting = math.inf if fading == 1 else math.log(_FAINTEST) / math.log(fading)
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
    """One-step updates."""

    trace: float = 0.0

    def clear(self, lane: int) -> None:
        pass

    def update(self, values: Any, lane: int, state: Any, column: int, target: float, discount: float) -> None:
        values.update(values.locate(lane, state), column, target)

    def finish(self, values: Any, lane: int) -> None:
        """The episode is over."""


@part
class Traces(NamedTuple):
    """Replacing traces. Each lane lists its active entries, oldest first, so a step costs only those."""

    entry: Kept
    weight: Kept
    """Each entry's eligibility, and its step size when it was last visited."""
    active: Kept
    last_discount: Annotated[Kept, Added(2)]
    """Of each lane's last step, by which its traces have yet to fade."""
    trace: float

    def clear(self, lane: int) -> None:
        self.active[lane] = 0

    def finish(self, table: Table, lane: int) -> None:
        pass

    def update(self, table: Table, lane: int, row: int, column: int, target: float, discount: float) -> None:
        error, step_size = target - table.values[row, column], table.visit(row, column)
        entry, weight, kept = self.entry[lane], self.weight[lane], 0
        fading, self.last_discount[lane] = self.trace * self.last_discount[lane], discount
        for i in range(int(self.active[lane] == len(entry)), self.active[lane]):
            eligibility = weight[i, 0] * fading
            if eligibility >= _FAINTEST and (entry[i, 0] != row or entry[i, 1] != column):
                table.values[entry[i, 0], entry[i, 1]] += weight[i, 1] * eligibility * error
                entry[kept, 0], entry[kept, 1] = entry[i, 0], entry[i, 1]
                weight[kept, 0], weight[kept, 1] = eligibility, weight[i, 1]
                kept += 1
        table.values[row, column] += step_size * error
        entry[kept, 0], entry[kept, 1], weight[kept, 0], weight[kept, 1] = row, column, 1.0, step_size
        self.active[lane] = kept + 1
