"""A fit over its data, with a Q-Q plot."""

from typing import Any

import jax
import numpy as np

from jaxdens.boundary.arrays import on_host
from jaxdens.densities import Gamma, MultivariateNormal
from jaxdens.engine.arrays import Array, widen
from jaxdens.inference.fit import Fit
from jaxdens.inference.model import Model
from jaxdens.plotting.densities import contours, curve, draw_corner
from jaxdens.plotting.empirical import empirical
from jaxdens.plotting.panels import Request, draw_intervals, names_of
from jaxdens.plotting.views import DRAWS, View, window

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
    view, (rows, weights) = View(density, x[:, None]), groups["exact"]
    (ends,) = request.box(layout, request.shown(layout), window(view.points, masses))
    (name,) = names_of(layout)
    if model.family:  # Truncation leaves the part of the mass between these levels.
        cuts = jax.tree.map(model.case.frame.restore, model.case.truncation)
        first, last = (
            end if cut is None else density.cdf(cut) for end, cut in zip((0, 1), cuts, strict=True)
        )
        expected = density.ppf(first + (last - first) * levels[_some(levels)])
        ends = ends.clip(*model.case.window) if model.case.window.bounded else ends
    else:
        first, last, expected = 0, 1, _quantiles_within(view, levels[_some(levels)])

    main, side, result = _two_panels(request)
    style = request.coloured(main)
    _bars(main, x, masses, _edges(rows, weights, ends, view.discrete), style)
    curve(main, view, ends, style, 1 / (last - first))
    main.set(xlabel=name, ylabel="probability" if view.discrete else "density")
    _quantile_plot(side, expected, x[_some(levels)], name, style)
    return result


def _in_space(density: Any, x: Array, masses: Array, request: Request) -> Any:
    layout, view = density._layout, View.of(density)
    shown, names = request.shown(layout), names_of(layout)
    both = np.r_[x, view.points], np.r_[masses / masses.sum(), np.full(DRAWS, 1 / DRAWS)]
    box, names = request.box(layout, shown, window(*both)), [names[k] for k in shown]
    if len(shown) == 1:
        ax, column = request.panels(1, 1).item(), x[:, shown[0]]
        style = request.coloured(ax)
        _bars(ax, column, masses / masses.sum(), _edges(column, masses, box[0], False), style)
        curve(ax, view.marginal(shown), box[0], style)
        ax.set(xlabel=names[0], ylabel="density")
        return ax
    few, normal = _dots(x, masses)[:, shown], isinstance(density, MultivariateNormal)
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
    if normal:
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


def _edges(x: Array, masses: Array, ends: Array, discrete: bool) -> Array:
    """Freedman and Diaconis's bars. For rounded data each holds as many values as the next."""
    inside = (x >= ends[0]) & (x <= ends[1])
    if not inside.any():
        return ends
    x, masses = x[inside], masses[inside]
    whole = np.allclose(masses, masses.round())
    size = masses.sum() if whole else masses.sum() ** 2 / (masses @ masses)
    quartiles = np.quantile(x, [0.25, 0.75], weights=masses, method="inverted_cdf")
    width = max(2 * np.ptp(quartiles) / size ** (1 / 3) * (not discrete), np.ptp(x) / 100)
    gaps = np.diff(np.unique(x))
    step = 1.0 if discrete or not gaps.size else gaps.min()
    if np.allclose(gaps / step, (gaps / step).round(), rtol=0, atol=0.01):
        width = step * max(np.ceil(width / step - 0.5), 1)
        return x.min() - step / 2 + width * np.arange((np.ptp(x) + step / 2) // width + 2)
    return np.linspace(x.min(), x.max(), int(np.ptp(x) / width) + 2)


def _bars(ax: Any, x: Array, masses: Array, edges: Array, style: dict[str, Any]) -> None:
    """The first data are grey, and others an outline in their fit's colour."""
    heights = np.histogram(x, edges, weights=masses)[0] / np.diff(edges)
    drawn = [patch.get_data() for patch in ax.patches if patch.get_gid() == "data"]
    alike = [old.values for old in drawn if np.array_equal(old.edges, edges)]
    if not any(np.allclose(old, heights, atol=0) for old in alike):
        colour = style["color"] if drawn else _GREY
        ax.stairs(heights, edges, fill=not drawn, color=colour, gid="data")


def _dots(x: Array, masses: Array) -> Array:
    """At most 2,000 rows, drawn in proportion to their masses if those differ."""
    random = np.random.default_rng(0)
    if np.ptp(masses):
        return x[random.choice(len(x), min(len(x), 2000), p=masses / masses.sum())]
    return x[random.permutation(len(x))[:2000]]


def _quantile_plot(ax: Any, expected: Array, seen: Array, name: str, style: dict[str, Any]) -> None:
    ends = [min(expected[0], seen[0]), max(expected[-1], seen[-1])]
    ax.plot(ends, ends, color=_GREY, zorder=1)
    ax.plot(expected, seen, ".", color=style["color"])
    ax.set(xlabel=f"fitted {name}", ylabel=f"observed {name}")


def _quantiles_within(view: View, levels: Array) -> Array:
    """By quadrature over the data's range, since a function may mean nothing outside it."""
    x, discrete = view.points[:, 0], view.discrete
    nodes = np.union1d(np.linspace(x[0], x[-1], 4096), x[_some(x)])
    nodes = np.unique(nodes.round()) if discrete else nodes
    values = np.nan_to_num(view.density.pdf(nodes))
    if discrete:
        totals = (values * np.diff(nodes, prepend=nodes[0] - 1)).cumsum()
        return nodes[totals.searchsorted(levels * totals[-1])]
    totals = np.append(0, ((values[1:] + values[:-1]) * np.diff(nodes)).cumsum())
    return np.interp(levels * totals[-1], totals, nodes)


def _some(values: Array) -> Array:
    """A few hundred places in a long array, with all of those near its ends."""
    places = np.arange(len(values))
    return np.unique(np.r_[places[:100], places[:: len(places) // 400 + 1], places[-100:]])
