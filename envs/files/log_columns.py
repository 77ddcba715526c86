"""Which columns of a log hold the state, the action and the reward, and how its states are named."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bellmesh.core.errors import InputError, unknown
from bellmesh.envs.files.header import same_heading


@dataclass(frozen=True)
class Columns:
    """The headings of a log's columns. `bins` has the rising edges for any numeric column of the state."""

    state: tuple[str, ...] = ("state",)
    action: str = "action"
    reward: str | None = None
    cost: str | None = None
    episode: str | None = None
    order_by: str | None = None
    bins: Mapping[str, Sequence[float]] = field(default_factory=dict)

    @classmethod
    def given(
        cls,
        state: str | Sequence[str] | None = None,
        bins: str | Sequence[str] | Mapping[str, Sequence[float | str]] | None = None,
        **names: str | None,
    ) -> Columns:
        """The columns from a command's options.

        `state` may be text with commas, and `bins` text such as "stock=0,5,10" or a list of such.
        """
        parts = tuple(part.strip() for part in (state.split(",") if isinstance(state, str) else state or ("state",)))
        if names.get("reward") and names.get("cost"):
            raise InputError("Give --reward or --cost, not both.")
        if not isinstance(bins, Mapping):
            bins = {
                key: edges.split(",")
                for key, _, edges in (one.rpartition("=") for one in ([bins] if isinstance(bins, str) else bins or ()))
            }
        found = {}
        for key, edges in bins.items():
            try:
                numbers = [float(edge) for edge in edges]
            except ValueError, TypeError:
                numbers = []
            if not numbers or not np.isfinite(numbers).all() or numbers != sorted(set(numbers)):
                raise InputError(
                    f"Write --bin as COLUMN=0,5,10, with rising numbers, not {key}={','.join(map(str, edges))}."
                )
            if not (column := next((part for part in parts if same_heading(part, key)), None)):
                raise unknown("column of the state in --bin:", key, parts)
            found[column] = numbers
        return cls(parts, bins=found, **{key: name for key, name in names.items() if name})

    def bin_names(self, column: str) -> list[str]:
        """The names of a column's bins. Each bin includes its lower edge."""
        edges = [f"{edge:.12g}" for edge in self.bins[column]]
        return [f"under {edges[0]}", *(f"{a} to under {b}" for a, b in zip(edges, edges[1:])), f"{edges[-1]} and over"]  # noqa: B905, RUF007

    def label(self, item: object) -> str:
        """The name of the state that holds an environment's observation."""
        values: list[Any] = list(item) if isinstance(item, tuple | np.ndarray) else [item]
        if len(values) != len(self.state) and not self.bins:
            return str(item)
        try:
            return joined(
                [
                    self.bin_names(column)[np.searchsorted(self.bins[column], float(value), "right")]
                    if column in self.bins
                    else plain_name(str(value))
                    for column, value in zip(self.state, values, strict=True)
                ]
            )
        except ValueError:
            raise InputError(
                f"The state {item!r} does not fit the policy's columns, {', '.join(self.state)}."
            ) from None


def joined(parts: Sequence[str]) -> str:
    """The name of a state, from the names of its parts."""
    return parts[0] if len(parts) == 1 else f"({', '.join(parts)})"


def plain_name(name: str) -> str:
    """A name with 3.0 written as 3."""
    return re.sub(r"^(-?\d+)\.0+$", r"\1", name)
