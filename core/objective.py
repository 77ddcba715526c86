"""The optimality criterion: discounted, total, finite-horizon or long-run average reward."""

import numbers
from dataclasses import dataclass
from typing import Literal

from bellmesh.core.errors import InputError

Kind = Literal["discounted", "total", "horizon", "average"]

MAX_REWARD = 1e100
"""The largest size of a reward or cost. Sums of them, and of their squares, then stay far from overflow."""


@dataclass(frozen=True)
class Objective:
    """The discounted sum of rewards, perhaps over `horizon` steps only, or their long-run average."""

    discount: float = 0.99
    horizon: int | None = None
    average: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.discount, numbers.Real) or not 0 <= self.discount <= 1:
            raise InputError(f"The discount must be between 0 and 1, not {self.discount!r}.")
        if self.horizon is not None and (not isinstance(self.horizon, numbers.Integral) or self.horizon < 1):
            raise InputError(f"The horizon must be a whole number of at least 1, not {self.horizon!r}.")
        object.__setattr__(self, "discount", float(self.discount))
        object.__setattr__(self, "horizon", self.horizon and int(self.horizon))

    @property
    def kind(self) -> Kind:
        if self.average:
            return "average"
        if self.horizon:
            return "horizon"
        return "total" if self.discount == 1 else "discounted"

    def __str__(self) -> str:
        return {
            "average": "long-run average",
            "horizon": f"horizon {self.horizon}, discount {self.discount:.12g}",
            "total": "total until the end (discount 1)",
            "discounted": f"discount {self.discount:.12g}",
        }[self.kind]


def choose_objective(
    own: Objective | None, discount: float | None = None, horizon: int | None = None, average: bool = False
) -> Objective:
    """The objective asked for, else the environment's `own`, else discount 0.99.

    A horizon alone keeps the environment's own discount if it has one, and is otherwise undiscounted.
    """
    if average:
        if discount is not None or horizon is not None:
            raise InputError("The long-run average cannot be combined with a discount or a horizon.")
        return Objective(1.0, average=True)
    if discount is not None:
        return Objective(discount, horizon)
    if horizon is not None:
        return Objective(own.discount if own else 1.0, horizon)
    return own or Objective()
