"""What the caller asked for, and the axes to draw it on."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxdens.boundary.checks import read_bounds
from jaxdens.boundary.layout import Layout
from jaxdens.engine.arrays import Array

MOST_SHOWN = 8  # Axes in a corner plot, unless the caller picks them.


class Request(NamedTuple):
    """See `jaxdens.plot`."""

    ax: Any
    columns: Any
    bounds: Any
    masses: Array  # Increasing.
    at: Mapping[Any, float]
    style: dict[str, Any]

    def shown(self, layout: Layout, most: int = MOST_SHOWN) -> Array:
        """The numbers of the axes to show. Over an earlier picture of them, they take its order."""
        if self.columns is not None:
            return layout.axes(self.columns)
        if layout.dim > most:
            raise ValueError(f"there are {layout.dim} axes; pick up to {most} with columns=")
        names = names_of(layout)
        drawn = [name for name in self.labels() if name in names]
        same = sorted(drawn) == sorted(names)
        return np.array([names.index(name) for name in drawn]) if same else np.arange(layout.dim)

    def labels(self) -> list[str]:
        """Those of the given axes: first along the bottom, then up the side."""
        given = np.ravel([] if self.ax is None else self.ax)
        parts = [part for ax in given for part in (ax, *ax.child_axes)]
        labels = [ax.get_xlabel() for ax in parts] + [ax.get_ylabel() for ax in parts]
        return list(dict.fromkeys(labels))

    def box(self, layout: Layout, shown: Array, default: Array) -> Array:
        """``(shown, 2)`` ends. The default has a row for every axis."""
        bounds = self.bounds
        if isinstance(bounds, dict):
            bounds = [layout.by_axis(bounds)[k] for k in shown]
        return read_bounds(bounds, len(shown), lambda: default[shown])

    def panels(self, rows: int, columns: int, size: tuple[float, float] = (6.4, 4.4)) -> Array:
        """An array of axes. One that was given alone is divided, if several are needed."""
        if self.ax is None:
            from matplotlib import pyplot

            return pyplot.figure(figsize=size, layout="constrained").subplots(
                rows, columns, squeeze=False
            )
        given = np.array(self.ax, object)
        if given.size == rows * columns:
            return given.reshape(rows, columns)
        if given.shape == (2,) and rows * columns == 1:  # A fit beside its Q-Q plot.
            return given[:1, None]
        if given.size != 1:
            raise ValueError(f"ax must be one Axes or {rows} x {columns}, not {given.size} of them")
        whole = given.item()
        whole.set_axis_off()
        if len(whole.child_axes) == rows * columns:
            return np.array(whole.child_axes, object).reshape(rows, columns)
        parts = [
            whole.inset_axes((j / columns, 1 - (i + 1) / rows, 0.92 / columns, 0.88 / rows))
            for i, j in np.ndindex(rows, columns)
        ]
        return np.array(parts, object).reshape(rows, columns)

    def coloured(self, ax: Any) -> dict[str, Any]:
        """The style, with the axes' next colour unless it has one."""
        return self.style if "color" in self.style else self.style | {"color": next_colour(ax)}


def read_style(style: dict[str, Any]) -> dict[str, Any]:
    """Under matplotlib's full names. It refuses any that a line does not have."""
    from matplotlib.cbook import normalize_kwargs
    from matplotlib.lines import Line2D

    style = normalize_kwargs(style, Line2D)
    Line2D([], [], **for_lines(style))
    return style


def for_lines(style: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in style.items() if name != "cmap"}


def next_colour(ax: Any) -> Any:
    (probe,) = ax.plot([], [])
    probe.remove()
    return probe.get_color()


def names_of(layout: Layout) -> list[str]:
    if layout.dim == 1 and not layout.columns:
        return ["x" if layout.name is None else str(layout.name)]
    return [str(name) for name in layout.columns or (f"x{k}" for k in range(layout.dim))]


def tint(colour: Any, strength: float) -> tuple[float, ...]:
    from matplotlib.colors import to_rgba

    return to_rgba(colour, strength)


def corner(
    request: Request,
    names: Sequence[str],
    box: Array,
    single: Callable[[Any, int, dict[str, Any]], None],
    pair: Callable[[Any, int, int, dict[str, Any]], None],
) -> Array:
    """Each axis on the diagonal, and each pair of them below it."""
    count = len(names)
    grid = request.panels(count, count, (1.9 * count + 1.2, 1.9 * count + 0.9))
    style, overlaid = request.coloured(grid[0, 0]), grid[0, 0].has_data()
    if overlaid and request.bounds is None:
        ends = np.c_[box, [ax.get_xlim() for ax in grid.diagonal()]]
        box = np.c_[ends.min(axis=1), ends.max(axis=1)]
    for (row, column), ax in np.ndenumerate(grid):
        if column > row:
            ax.set_visible(ax.has_data())
            continue
        if row == column:
            single(ax, row, style)
            ax.set_yticks([])
        else:
            pair(ax, column, row, style)
            ax.set(ylim=box[row], ylabel=names[row] * (column == 0))
        ax.set(xlim=box[column], xlabel=names[column] * (row == count - 1))
        ax.locator_params("x" if row == column else "both", nbins=4)
        ax.tick_params(labelbottom=row == count - 1, labelleft=column == 0)
    return grid


def draw_intervals(request: Request, centres: dict[str, Array], ends: dict[str, Any]) -> Any:
    """A panel for each parameter, with a line for each of its elements."""
    layout = Layout(len(ends), columns=tuple(ends))
    shown = request.shown(layout, len(ends))
    names = [list(ends)[k] for k in shown]
    tall = any(np.ndim(centres[name]) for name in names)
    grid = request.panels(len(names), 1, (6.4, 0.4 + (2.2 if tall else 0.9) * len(names)))[:, 0]
    style = for_lines(request.coloured(grid[0]))
    for ax, name in zip(grid, names, strict=True):
        centre, low, high = (np.ravel(part) for part in (centres[name], *ends[name]))
        places = np.arange(len(centre))
        ax.hlines(places, low, high, color=tint(style["color"], 0.6))
        sure = ~np.isnan(low)  # A fit that failed has no interval.
        dots = {"marker": "o", "markersize": 4, "linestyle": ""} | style
        ax.plot(centre[sure], places[sure], **dots)
        ax.plot(centre[~sure], places[~sure], "x", color=style["color"])
        ax.set(xlabel=name, ylim=(len(centre) - 0.5, -0.5))
        ax.set_yticks(places[:: len(places) // 10 + 1] if np.ndim(centres[name]) else [])
    if request.bounds is not None:
        limits = np.zeros((layout.dim, 2))
        limits[shown] = [ax.get_xlim() for ax in grid]
        for ax, pair in zip(grid, request.box(layout, shown, limits), strict=True):
            ax.set_xlim(pair)
    grid[0].set_title(f"estimates with {100 * request.masses[-1]:g}% intervals")
    return grid if len(grid) > 1 else grid[0]
