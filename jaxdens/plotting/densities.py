"""Curves, contours and corner plots."""

from typing import Any

import numpy as np

from jaxdens.densities.base import Density
from jaxdens.densities.histogram import Histogram
from jaxdens.engine.arrays import Array
from jaxdens.plotting.panels import Request, corner, for_lines, names_of, tint
from jaxdens.plotting.views import View, nodes_along, window


def draw_density(density: Density, request: Request) -> Any:
    layout = density._layout
    shown, whole = request.shown(layout), View.of(density)
    box, names = request.box(layout, shown, window(whole.points)), names_of(layout)
    names = [names[k] for k in shown]
    if len(shown) > 2:
        return draw_corner(whole, shown, box, names, request)
    view, ax = whole.marginal(shown), request.panels(1, 1).item()
    if len(shown) == 1:
        curve(ax, view, box[0], request.style)
        ax.set(xlabel=names[0], ylabel="probability" if view.discrete else "density")
    else:
        contours(ax, view, box, request.masses, request.coloured(ax), labelled=True)
        ax.set(xlabel=names[0], ylabel=names[1])
    return ax


def draw_corner(whole: View, shown: Array, box: Array, names: list[str], request: Request) -> Array:
    def single(ax: Any, k: int, style: dict[str, Any]) -> None:
        curve(ax, whole.marginal(shown[[k]]), box[k], style)

    def pair(ax: Any, i: int, j: int, style: dict[str, Any]) -> None:
        contours(ax, whole.marginal(shown[[i, j]]), box[[i, j]], request.masses, style)

    return corner(request, names, box, single, pair)


def nodes_for(view: View, ends: Array) -> Array:
    """Even nodes, more where the mass is, and two at each step."""
    x = np.linspace(ends[0], ends[1], 600)
    if view.discrete:
        x = np.unique(x.round())
    else:
        steps = view.density.edges[0] if isinstance(view.density, Histogram) else view.support[0]
        steps = np.asarray(steps, np.float64)[np.isfinite(steps)]
        if np.isfinite(heights(view, steps)).all():  # Beside a pole, more nodes only add height.
            sides = (np.nextafter(steps, far) for far in (-np.inf, np.inf))
            x = np.concatenate([nodes_along(view.points[:, 0], ends, 500), *sides])
    return np.unique(x[(x >= ends[0]) & (x <= ends[1])])


def heights(view: View, x: Array) -> Array:
    """``(m, curves)``: a family with arrays for parameters has several."""
    shape = np.shape(getattr(view.density, "_zeros", 0))
    return view.density.pdf(x.reshape(-1, *[1] * len(shape))).reshape(len(x), int(np.prod(shape)))


def curve(ax: Any, view: View, ends: Array, style: dict[str, Any], factor: float = 1) -> None:
    x = nodes_for(view, ends)
    dots = {"marker": "o", "markersize": 4, "linestyle": ":"} if view.discrete else {}
    for line in ax.plot(x, factor * heights(view, x), **dots | for_lines(style)):
        line.sticky_edges.y.append(0)
    ax.update_datalim([(ends[0], 0)])
    if view.discrete:
        ax.locator_params("x", integer=True)


def mesh(*axes: Array) -> Array:
    """Every pair of the nodes, as matplotlib lays them out."""
    return np.stack(np.meshgrid(*axes), axis=-1)


def contours(
    ax: Any,
    view: View,
    box: Array,
    masses: Array,
    style: dict[str, Any],
    labelled: bool = False,
    filled: bool = True,
) -> None:
    """The regions of highest density that hold these masses."""
    from matplotlib import pyplot

    x, y = (nodes_along(points, ends, 90) for points, ends in zip(view.points.T, box, strict=True))
    values, colour = view.density.pdf(mesh(x, y)), style["color"]
    # On a level stretch, such as a histogram's cell, the contour goes round the outside.
    levels, kept = np.unique(view.levels(masses[::-1]) * (1 - 1e-6), return_index=True)
    if filled:
        strengths = np.arange(1, len(levels) + 1) / len(levels)
        if "cmap" in style:
            colours = list(pyplot.get_cmap(style["cmap"])(0.9 * strengths, style.get("alpha")))
        else:
            colours = [tint(colour, style.get("alpha", 0.65) * strength) for strength in strengths]
        top = 2 * max(values.max(), levels[-1])
        ax.contourf(x, y, values, [*levels, top], colors=colours, zorder=style.get("zorder", 1))
    width, dashes = style.get("linewidth", 0.8), style.get("linestyle", "solid")
    lines = ax.contour(x, y, values, levels, colors=[colour], linewidths=width, linestyles=dashes)
    if labelled:
        texts = {
            level: f"{100 * m:g}%" for level, m in zip(levels, masses[::-1][kept], strict=True)
        }
        # One label a level, each further round its longest line, so that they do not collide.
        longest = [max(parts, key=len) for parts in lines.allsegs if any(map(len, parts))]
        places = [line[len(line) * (2 * k + 1) // 7 % len(line)] for k, line in enumerate(longest)]
        if places:
            ax.clabel(lines, fmt=texts, manual=places, inline=False, colors="black", fontsize=8)
    if "label" in style:  # A legend has no entry for contours.
        ax.plot([], [], color=colour, label=style["label"])
