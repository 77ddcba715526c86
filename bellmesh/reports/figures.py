"""The kinds of picture in a report, each as the bytes of a PNG. Users' names are drawn as plain text."""

import contextlib
import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.typing import ColorType

from bellmesh.core.arrays import Array, Flags, Floats, Ints
from bellmesh.envs.builtin.grids import MOVES

_STYLE: Any = {
    "text.parse_math": False,  # Users' names stay text.
    "text.usetex": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "font.size": 10,
}
_MOST_LABELLED = 14
_MOST_ARROWS = 40
_MOST_POINTS = 2000
_MOST_IN_LEGEND = 20
_LONGEST_TITLE = 45


@dataclass(frozen=True)
class Line:
    """The points of a curve and, optionally, the ends of a band around it. All have the same length."""

    x: Array
    y: Floats
    low: Floats | None = None
    high: Floats | None = None


def lines(named: Mapping[str, Line], x_label: str, y_label: str) -> bytes:
    """Plot curves on one pair of axes, with a legend unless the only name is blank."""
    with _canvas() as (axes, png):
        drawn = []
        for i, line in enumerate(named.values()):
            kept = _extremes(line.y)
            style = ("o-", "o--", "o:", "o-.")[i // 10 % 4]
            alone = np.isfinite(line.y[kept]) & ~_has_neighbour(np.isfinite(line.y[kept]))
            drawn += axes.plot(line.x[kept], line.y[kept], style, markersize=3, markevery=alone | (len(kept) < 3))
            if line.low is not None and line.high is not None:
                _band(axes, line.x, line.low, line.high, drawn[-1].get_color())
        if any(named):
            labels = [_short(name, 50) for name in named]
            title = f"the first {_MOST_IN_LEGEND} of {len(drawn)}" if len(drawn) > _MOST_IN_LEGEND else None
            axes.legend(drawn[:_MOST_IN_LEGEND], labels[:_MOST_IN_LEGEND], fontsize="small", title=title)
        _name_axes(axes, x_label, y_label)
        axes.grid(alpha=0.25)
    return png.getvalue()


def _extremes(y: Floats) -> Ints:
    """The points to draw: all of a short line, and of a long one the lowest and the highest in each short stretch."""
    if len(y) <= _MOST_POINTS:
        return np.arange(len(y))
    width = -(-2 * len(y) // _MOST_POINTS)
    stretches = np.pad(y.astype(float), (0, -len(y) % width), constant_values=np.nan).reshape(-1, width)
    ends = [np.where(np.isfinite(stretches), sign * stretches, -np.inf).argmax(axis=1) for sign in (-1, 1)]
    return np.unique([0, len(y) - 1, *(np.arange(0, len(y), width) + ends).ravel()])


def _has_neighbour(is_drawn: Flags) -> Flags:
    """Whether the point before or after each one is drawn. A point with neither is on no line, and needs a marker."""
    padded = np.pad(is_drawn, 1)
    return padded[:-2] | padded[2:]


def _band(axes: Axes, x: Array, low: Floats, high: Floats, colour: ColorType) -> None:
    """Shade between `low` and `high`. A lone interval, which has no width to shade, is drawn as a bar."""
    kept = np.union1d(_extremes(low), _extremes(high))
    x, low, high = x[kept], low[kept], high[kept]
    axes.fill_between(x, low, high, color=colour, alpha=0.2, linewidth=0)
    if (alone := np.isfinite(low) & np.isfinite(high) & ~_has_neighbour(np.isfinite(low) & np.isfinite(high))).any():
        axes.vlines(x[alone], low[alone], high[alone], [colour], alpha=0.2)


def by_state(
    values: Floats,
    names: list[str],
    label: str,
    low: Floats | None = None,
    high: Floats | None = None,
    state_title: str = "",
) -> bytes:
    """Plot a number for each state, with any intervals: as labelled dots if the states are few, or else as a line.

    `label` says what the numbers are, and `state_title` what the states are, if their parts have names.
    """
    if len(values) > 3 * _MOST_LABELLED or not names:
        order = f"{_short(state_title or 'state', _LONGEST_TITLE - 10)}, in order"
        return lines({"": Line(np.arange(len(values)), values, low, high)}, order, label)
    with _canvas() as (axes, png):
        axes.plot(values, "o")
        if low is not None and high is not None:
            axes.vlines(np.arange(len(values)), low, high)
        axes.set_xticks(range(len(values)), [_short(name, 20) for name in names], rotation=45, ha="right")
        _name_axes(axes, state_title, label)
        axes.grid(alpha=0.25)
    return png.getvalue()


def grid_map(grid: Ints, values: Floats, label: str, moves: Ints | None = None) -> bytes:
    """Colour a grid world by each state's value, with arrows for any `moves`.

    `grid` has each cell's state, or -1 for a wall. Walls are grey, and cells with no value white.
    """
    cells = np.where(grid >= 0, values[grid], np.nan)
    with _canvas() as (axes, png):
        axes.imshow(grid < 0, cmap="Greys", vmin=0, vmax=2)
        image = axes.imshow(cells, cmap="viridis")
        axes.figure.colorbar(image, label=label, shrink=0.8)
        axes.set_axis_off()
        is_labelled = max(grid.shape) <= _MOST_LABELLED
        row, column = np.nonzero(np.isfinite(cells))
        inks = np.where(np.asarray(image.norm(cells[row, column])) > 0.55, "black", "white")
        for y, x, ink in zip(row.tolist(), column.tolist(), inks, strict=True) if is_labelled else ():
            size, drop = min(11, 70 / max(grid.shape)), 0.3 * (moves is not None)
            axes.text(
                x,
                y + drop,
                format(cells[y, x], ",.0f" if 1e3 <= abs(cells[y, x]) < 1e7 else ".3g"),
                ha="center",
                va="center",
                color=ink,
                fontsize=size,
            )
        if moves is not None:
            stride = -(-max(grid.shape) // _MOST_ARROWS)
            shown = (moves[grid[row, column]] >= 0) & (row % stride == 0) & (column % stride == 0)
            down, across = np.array(list(MOVES.values()))[moves[grid[row, column]][shown]].T * stride
            place = column[shown], row[shown] - 0.1 * is_labelled
            scale = 2.5 if is_labelled else 1.4
            if shown.any():
                axes.quiver(
                    *place,
                    across,
                    down,
                    color=list(inks[shown]),
                    angles="xy",
                    scale_units="xy",
                    scale=scale,
                    pivot="middle",
                )
    return png.getvalue()


def plane(numbers: Array, span: Floats, label: str, dimensions: Sequence[str] = ()) -> bytes:
    """Plot `numbers` over the first one or two dimensions of the observation: as a line, or as a heat map.

    `span`, of shape (2, dimensions), has the low and the high end of each. `dimensions` has their names, if any.
    Integers are taken for actions, and each gets its own colour.
    """
    if numbers.ndim == 1:
        line = Line(np.linspace(span[0, 0], span[1, 0], len(numbers)), numbers)
        return lines({"": line}, dimensions[0] if dimensions else "observation", label)
    with _canvas() as (axes, png):
        kinds = np.unique(numbers) if numbers.dtype.kind == "i" else None
        colours = "viridis" if kinds is None else mpl.colormaps["viridis"].resampled(int(np.ptp(kinds)) + 1)
        least, most = (None, None) if kinds is None else (kinds[0] - 0.5, kinds[-1] + 0.5)
        extent = span[0, 0], span[1, 0], span[0, 1], span[1, 1]
        image = axes.imshow(numbers.T, colours, origin="lower", extent=extent, aspect="auto", vmin=least, vmax=most)
        axes.figure.colorbar(image, label=_short(label, _LONGEST_TITLE), ticks=kinds)
        _name_axes(axes, *(dimensions[:2] or ("observation[0]", "observation[1]")))
    return png.getvalue()


def _name_axes(axes: Axes, x: str, y: str) -> None:
    axes.set(xlabel=_short(x, _LONGEST_TITLE), ylabel=_short(y, _LONGEST_TITLE))


@contextlib.contextmanager
def _canvas() -> Iterator[tuple[Axes, io.BytesIO]]:
    """Yield axes to draw on, and a buffer that holds their PNG once the block has ended."""
    # The warning is for a name with letters that the font lacks. The page's tables still show it.
    with mpl.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        figure, png = Figure((7.2, 4.2), layout="constrained"), io.BytesIO()
        yield figure.subplots(), png
        figure.savefig(png, format="png", dpi=110, metadata={"Software": None})


def _short(name: str, most: int) -> str:
    """A name on one line of at most `most` characters, with spaces for those that cannot be printed."""
    name = "".join(c if c.isprintable() else " " for c in name)
    return name if len(name) <= most else name[: most - 1] + "…"
