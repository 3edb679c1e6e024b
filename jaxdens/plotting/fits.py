"""A fit over its data, with a Q-Q plot."""

from typing import Any

import jax
import numpy as np

from jaxdens.boundary.arrays import on_host
from jaxdens.densities import Gamma, MultivariateNormal
from jaxdens.densities.histogram import Histogram
from jaxdens.engine.arrays import Array, widen
from jaxdens.inference.fit import Fit
from jaxdens.inference.model import Model
from jaxdens.plotting.densities import contours, curve, draw_corner
from jaxdens.plotting.empirical import empirical
from jaxdens.plotting.panels import Request, draw_intervals, names_of
from jaxdens.plotting.views import View, window

_GREY = "0.78"
Groups = dict[str, tuple[Array, Array]]


def draw_fit(fit: Fit, request: Request) -> Any:
    model = jax.tree.map(on_host, fit._model)
    if model.form.layout is None or fit._solution.status.ndim:  # There is no one density.
        return draw_intervals(request, fit.params, fit.interval(request.masses[-1]))
    density, groups = fit.density._host, {}
    for name, rows in model.case.groups.items():
        live = rows.mass > 0
        groups[name] = model.case.frame.restore(widen(rows.data[live])), widen(rows.mass[live])
    if not len(groups["exact"][0]):
        raise ValueError("every row is censored, so there are no data to draw; plot fit.density")
    if density.dim > 1:
        return _in_space(density, *groups["exact"], request)
    return _on_the_line(
        model, density, {k: (x.ravel(), m) for k, (x, m) in groups.items()}, request
    )


def _on_the_line(model: Model, density: Any, groups: Groups, request: Request) -> Any:
    layout, (x, masses, levels) = model.form.layout, empirical(groups)
    assert layout
    view = View(density, groups["exact"][0][:, None])
    (ends,), (name,) = request.box(layout, np.arange(1), window(view.points)), names_of(layout)
    if model.family:  # Truncation leaves the part of the mass between these levels.
        cuts = jax.tree.map(model.case.frame.restore, model.case.truncation)
        first, last = (
            end if cut is None else density.cdf(cut) for end, cut in zip((0, 1), cuts, strict=True)
        )
        expected = density.ppf(first + (last - first) * levels[_some(levels)])
        ends = ends.clip(*model.case.window) if model.case.window.bounded else ends
    else:
        first, last, expected = 0, 1, _quantiles_within(density, x, levels[_some(levels)])

    main, side, result = _two_panels(request)
    style = request.coloured(main)
    if not main.patches:
        _bars(main, view, x, masses, ends)
    curve(main, view, ends, style, 1 / (last - first))
    main.set(xlabel=name, ylabel="probability" if view.discrete else "density")
    _quantile_plot(side, expected, x[_some(levels)], name, style)
    return result


def _in_space(density: Any, x: Array, masses: Array, request: Request) -> Any:
    layout, view = density._layout, View.of(density)
    shown, names = request.shown(layout), names_of(layout)
    box, names = (
        request.box(layout, shown, window(np.r_[x, view.points])),
        [names[k] for k in shown],
    )
    few, normal = x[:: len(x) // 2000 + 1, shown], isinstance(density, MultivariateNormal)
    if len(shown) == 2:
        main, side, result = _two_panels(request) if normal else [request.panels(1, 1).item()] * 3
        style, dots = request.coloured(main), {(1, 0): main}
        contours(main, view.marginal(shown), box, request.masses, style, labelled=True)
        main.set(xlabel=names[0], ylabel=names[1])
    else:
        result = draw_corner(view, shown, box, names, request)
        side, style = result[0, -1], {"color": result[0, 0].lines[-1].get_color()}
        dots = {place: ax for place, ax in np.ndenumerate(result) if place[0] > place[1]}
    for (row, column), ax in dots.items():
        ax.scatter(few[:, column], few[:, row], 4, "0.25", linewidths=0, alpha=0.6)
    if normal and len(shown) > 1:
        distances, _, levels = empirical({"exact": (density.mahalanobis(x), masses)})
        expected = Gamma(density.dim / 2, 0.5).ppf(levels[_some(levels)]) ** 0.5
        side.set_visible(True)
        _quantile_plot(side, expected, distances[_some(levels)], "distance", style)
    return result


def _two_panels(request: Request) -> tuple[Any, Any, Any]:
    """The main one, one for the Q-Q plot, and what to return. A lone axes gets an inset."""
    if request.ax is None or np.size(request.ax) > 1:
        (both,) = request.panels(1, 2, (9.0, 4.0))
        return *both, both
    main = request.panels(1, 1).item()
    side = next(iter(main.child_axes), None) or main.inset_axes((0.7, 0.62, 0.28, 0.35))
    return main, side, main


def _bars(ax: Any, view: View, x: Array, masses: Array, ends: Array) -> None:
    inside = view.points[(view.points >= ends[0]) & (view.points <= ends[1])]
    if not len(inside):
        return
    (edges,) = Histogram(inside).edges
    edges = edges if len(edges) <= 101 else np.linspace(edges[0], edges[-1], 101)
    if view.discrete:
        step = np.ptp(inside) // 100 + 1
        edges = np.arange(inside.min() - 0.5, inside.max() + step, step)
    totals = np.histogram(x, edges, weights=masses)[0]
    ax.stairs(totals / np.diff(edges), edges, fill=True, color=_GREY)


def _quantile_plot(ax: Any, expected: Array, seen: Array, name: str, style: dict[str, Any]) -> None:
    ends = [min(expected[0], seen[0]), max(expected[-1], seen[-1])]
    ax.plot(ends, ends, color=_GREY, zorder=1)
    ax.plot(expected, seen, ".", color=style["color"])
    ax.set(xlabel=f"fitted {name}", ylabel=f"observed {name}")


def _quantiles_within(density: Any, x: Array, levels: Array) -> Array:
    """By quadrature over the data's range, since a function may mean nothing outside it."""
    nodes = np.union1d(np.linspace(x[0], x[-1], 4096), x[_some(x)])
    values = np.nan_to_num(density.pdf(nodes))
    totals = np.append(0, ((values[1:] + values[:-1]) * np.diff(nodes)).cumsum())
    return np.interp(levels * totals[-1], totals, nodes)


def _some(values: Array) -> Array:
    """A few hundred places in a long array, with all of those near its ends."""
    places = np.arange(len(values))
    return np.unique(np.r_[places[:100], places[:: len(places) // 400 + 1], places[-100:]])
