"""The kinds of picture in a report, each as the bytes of a PNG."""

import contextlib
import io
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure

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


@dataclass(frozen=True)
class Line:
    x: Array
    y: Floats
    low: Floats | None = None
    high: Floats | None = None


def lines(named: Mapping[str, Line], x_label: str, y_label: str) -> bytes:
    with _canvas() as (axes, png):
        drawn = []
        for i, line in enumerate(named.values()):
            kept = _extremes(line.y)
            style = {"marker": "o", "markersize": 3, "linestyle": ("-", "--", ":", "-.")[i // 10 % 4]}
            alone = np.isfinite(line.y[kept]) & ~_has_neighbour(np.isfinite(line.y[kept]))
            drawn += axes.plot(line.x[kept], line.y[kept], markevery=alone | (len(kept) < 3), **style)
            if line.low is not None and line.high is not None:
                _band(axes, line.x, line.low, line.high, drawn[-1].get_color())
        if any(named):
            labels = [_short(name, 50) for name in named]
            title = f"the first {_MOST_IN_LEGEND} of {len(drawn)}" if len(drawn) > _MOST_IN_LEGEND else None
            axes.legend(drawn[:_MOST_IN_LEGEND], labels[:_MOST_IN_LEGEND], fontsize="small", title=title)
        axes.set(xlabel=x_label, ylabel=y_label)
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
    """A point with none is on no line, and needs a mark of its own."""
    padded = np.pad(is_drawn, 1)
    return padded[:-2] | padded[2:]


def _band(axes: Any, x: Array, low: Floats, high: Floats, colour: Any) -> None:
    kept = np.union1d(_extremes(low), _extremes(high))
    x, low, high = x[kept], low[kept], high[kept]
    axes.fill_between(x, low, high, color=colour, alpha=0.2, linewidth=0)
    if (alone := np.isfinite(low) & np.isfinite(high) & ~_has_neighbour(np.isfinite(low) & np.isfinite(high))).any():
        axes.vlines(x[alone], low[alone], high[alone], colour, alpha=0.2)


def by_state(
    values: Floats, names: list[str], label: str, low: Floats | None = None, high: Floats | None = None
) -> bytes:
    """A number for each state, in order."""
    if len(values) > 3 * _MOST_LABELLED or not names:
        return lines({"": Line(np.arange(len(values)), values, low, high)}, "state, in order", label)
    with _canvas() as (axes, png):
        axes.plot(values, "o")
        if low is not None and high is not None:
            axes.vlines(np.arange(len(values)), low, high)
        axes.set_xticks(range(len(values)), [_short(name, 20) for name in names], rotation=45, ha="right")
        axes.set(ylabel=label)
        axes.grid(alpha=0.25)
    return png.getvalue()


def grid_map(grid: Ints, values: Floats, label: str, moves: Ints | None = None) -> bytes:
    """Walls are grey, and cells with no value white."""
    cells = np.where(grid >= 0, values[grid], np.nan)
    with _canvas() as (axes, png):
        axes.imshow(grid < 0, cmap="Greys", vmin=0, vmax=2)
        image = axes.imshow(cells, cmap="viridis")
        axes.figure.colorbar(image, label=label, shrink=0.8)
        axes.set_axis_off()
        is_labelled = max(grid.shape) <= _MOST_LABELLED
        row, column = np.nonzero(np.isfinite(cells))
        inks = np.where(image.norm(cells[row, column]) > 0.55, "black", "white")
        for y, x, ink in zip(row, column, inks, strict=True) if is_labelled else ():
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
            length = {"angles": "xy", "scale_units": "xy", "scale": 2.5 if is_labelled else 1.4, "pivot": "middle"}
            if shown.any():
                axes.quiver(*place, across, down, color=list(inks[shown]), **length)
    return png.getvalue()


def plane(numbers: Array, span: Floats, label: str) -> bytes:
    """A number over the first one or two dimensions of the observation, each from `span[0]` to `span[1]`."""
    if numbers.ndim == 1:
        return lines({"": Line(np.linspace(span[0, 0], span[1, 0], len(numbers)), numbers)}, "observation", label)
    with _canvas() as (axes, png):
        kinds = np.unique(numbers) if numbers.dtype.kind == "i" else None
        colours = "viridis" if kinds is None else mpl.colormaps["viridis"].resampled(int(np.ptp(kinds)) + 1)
        limits = {} if kinds is None else {"vmin": kinds[0] - 0.5, "vmax": kinds[-1] + 0.5}
        image = axes.imshow(numbers.T, colours, origin="lower", extent=span[:, :2].T.ravel(), aspect="auto", **limits)
        axes.figure.colorbar(image, label=label, ticks=kinds)
        axes.set(xlabel="observation[0]", ylabel="observation[1]")
    return png.getvalue()


@contextlib.contextmanager
def _canvas() -> Iterator[tuple[Any, io.BytesIO]]:
    # The warning is for a name with letters that the font lacks. The page's tables still show it.
    with mpl.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        figure, png = Figure((7.2, 4.2), layout="constrained"), io.BytesIO()
        yield figure.subplots(), png
        figure.savefig(png, format="png", dpi=110, metadata={"Software": None})


def _short(name: str, most: int) -> str:
    name = "".join(c if c.isprintable() else " " for c in name)
    return name if len(name) <= most else name[: most - 1] + "…"
