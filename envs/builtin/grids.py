"""Grid worlds. States are named "(column,row)", counted from 1 at the bottom left."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from bellmesh.core.arrays import Array, Flags, Floats, Ints
from bellmesh.core.errors import InputError
from bellmesh.core.options import in_range
from bellmesh.core.spaces import Discrete
from bellmesh.envs.models.mdp import MDP
from bellmesh.envs.models.pomdp import POMDP
from bellmesh.envs.tables.building import check_size

MOVES = {"up": (-1, 0), "right": (0, 1), "down": (1, 0), "left": (0, -1)}
_EXITS = {"+": 1.0, "G": 1.0, "-": -1.0}


def grid4x3(
    step_reward: float = -0.04,
    slip: float = 0.2,
    sensor: Literal["exact", "none", "walls"] | None = "exact",
    error: float = 0.1,
) -> MDP | POMDP:
    """Russell and Norvig's 4x3 world, undiscounted. Every action in an exit pays +1 or -1 and ends.

    Without the exact sensor it starts in any cell but the exits. `walls` counts one or two walls beside the cell, and
    is wrong with probability `error`.
    """
    symbols = _read_map("...+/.#.-/S..." if sensor == "exact" else "SSS+/S#S-/SSSS")
    model = _world("grid4x3", symbols, step_reward, slip, discount=1.0)
    if sensor == "exact":
        return model
    if sensor != "walls":
        return POMDP.of(model, np.ones((len(MOVES), model.states.size, 1)), ["nothing"])
    in_range("error", error, 0, 1)
    has_two = (Cells(symbols != "#").moves() == np.arange(model.states.size)[:, None]).sum(axis=1) == 2
    says_two = np.where(has_two, 1 - error, error)
    return POMDP.of(model, np.tile(np.stack([1 - says_two, says_two], 1), (len(MOVES), 1, 1)), ["1", "2"])


def grid(
    size: int = 10,
    width: int | None = None,
    height: int | None = None,
    map: str | None = None,
    step_reward: float = -0.04,
    slip: float = 0.2,
) -> MDP:
    """A slippery grid from corner to corner, or a map (rows split by /, or a file) of . # S + -"""
    if map is not None:
        return _world("grid", _read_map(map), step_reward, slip)
    shape = (size if height is None else height, size if width is None else width)
    for side in shape:
        in_range("A grid's side", side, 1)
    check_size("grid", shape[0] * shape[1], 12 * shape[0] * shape[1])
    cells = np.full(shape, ".")
    cells[-1, 0] = "S"
    cells[0, -1] = "+"
    return _world("grid", cells, step_reward, slip)


def _read_map(text: str) -> Array:
    """A map as a matrix of its symbols, from its rows or from the name of a file."""
    if not re.fullmatch(r"[-+.#SG/\s]*", text) or (len(text) < 256 and Path(text).is_file()):
        try:
            text = Path(text).read_text(encoding="utf-8-sig")
        except (OSError, UnicodeError) as error:
            raise InputError(f"The map {text!r} is neither rows of . # S + - nor a readable file: {error}") from None
    rows = [cells for row in re.split(r"[/\r\n]", text) if (cells := "".join(row.split()))]
    for number, row in enumerate(rows, 1):
        if stray := re.search(r"[^-+.#SG]", row):
            raise InputError(f"Row {number} of the map has {stray[0]!r}; a cell is one of . # S + -")
        if len(row) != len(rows[0]):
            raise InputError(f"Row {number} of the map has {len(row)} cells, and row 1 has {len(rows[0])}.")
    if not "".join(rows).strip("#"):
        raise InputError("The map has no open cell.")
    return np.array([list(row) for row in rows])


class Cells(Sequence[str]):
    """The open cells of a grid, numbered row by row from the bottom left. It is the sequence of their names."""

    def __init__(self, is_open: Flags) -> None:
        rows_up, self.column = np.nonzero(is_open[::-1])
        self.row = len(is_open) - 1 - rows_up
        self.grid = np.full(is_open.shape, -1, np.int32)
        self.grid[self.row, self.column] = np.arange(len(self.row))

    def __len__(self) -> int:
        return len(self.row)

    def __getitem__(self, state: Any) -> Any:
        return f"({self.column[state] + 1},{len(self.grid) - self.row[state]})"

    def moves(self) -> Ints:
        """Where each of `MOVES` leads from each state. Walls and edges leave it in place."""
        walled = np.pad(self.grid, 1, constant_values=-1)
        beside = np.stack([walled[self.row + 1 + down, self.column + 1 + across] for down, across in MOVES.values()], 1)
        return np.where(beside < 0, np.arange(len(self), dtype=np.int32)[:, None], beside)

    def model(
        self,
        name: str,
        next_state: Ints,
        probability: Floats,
        reward: Floats,
        *,
        terminal: Flags,
        start: Floats | int,
        discount: float | None,
    ) -> MDP:
        """The model whose arrays broadcast to (state, move, outcome)."""
        state, move = np.arange(len(self))[:, None, None], np.arange(len(MOVES))[:, None]
        return MDP.from_transitions(
            *(state, move, next_state, probability, reward),
            terminal=terminal,
            states=Discrete(len(self), names=self),
            actions=list(MOVES),
            name=name,
            start=start,
            discount=discount,
            grid=self.grid,
        )


def _world(name: str, symbols: Array, step_reward: float, slip: float, discount: float | None = None) -> MDP:
    """The grid world with this map. A move slips to each side with probability `slip / 2`."""
    in_range("slip", slip, 0, 1)
    cells = Cells(symbols != "#")
    symbol = symbols[cells.row, cells.column]
    is_exit = np.isin(symbol, list(_EXITS))
    reward = np.select([symbol == key for key in _EXITS], list(_EXITS.values()), step_reward)
    ahead_or_aside = [[(move + turn) % 4 for turn in (0, 1, 3)] for move in range(4)]
    exits = is_exit[:, None, None]
    start = next(where for where in (symbol == "S", ~is_exit, is_exit) if where.any())
    return cells.model(
        name,
        np.where(exits, np.arange(len(cells), dtype=np.int32)[:, None, None], cells.moves()[:, ahead_or_aside]),
        np.where(exits, [1.0, 0.0, 0.0], [1 - slip, slip / 2, slip / 2]),
        reward[:, None, None],
        terminal=exits,
        start=start / start.sum(),
        discount=discount,
    )
