"""A posterior's marginals with their intervals, and its pairs' contours."""

from typing import Any

import numpy as np

from jaxdens.boundary.layout import Layout
from jaxdens.inference.bayes.posterior import Posterior
from jaxdens.plotting.densities import contours, curve, heights, nodes_for
from jaxdens.plotting.panels import MOST_SHOWN, Request, corner, draw_intervals, tint
from jaxdens.plotting.views import DRAWS, View, smoothed, window


def draw_posterior(posterior: Posterior, request: Request) -> Any:
    free, level = posterior._host._model.free, request.masses[-1]
    elements = {
        name + (str(list(index)) if index else ""): (name, index)
        for name, shape in free.items()
        for index in np.ndindex(shape)
    }
    layout, ends = Layout(len(elements), columns=tuple(elements)), posterior.interval(level)
    asked = list(free) if request.columns is None else np.ravel(request.columns).tolist()
    # The name of an array stands for all its elements.
    labels = [
        label
        for key in asked
        for label in [label for label, (name, _) in elements.items() if name == key] or [key]
    ]
    shown = request.shown(layout, layout.dim) if request.columns is None else layout.axes(labels)
    if len(shown) > MOST_SHOWN and set(asked) <= free.keys():
        return draw_intervals(request, posterior.median(), ends)

    draws, everything = posterior.sample(DRAWS, seed=0), list(elements.values())
    points = np.column_stack([np.asarray(draws[name], float)[:, *k] for name, k in everything])
    box, names = request.box(layout, shown, window(points)), [list(elements)[k] for k in shown]
    views = [View(posterior.marginal(*everything[k])._host, points[:, [k]]) for k in shown]

    def single(ax: Any, k: int, style: dict[str, Any]) -> None:
        (name, index), view = everything[shown[k]], views[k]
        low, high = (float(end[index]) for end in ends[name])
        x = nodes_for(view, np.clip([low, high], *box[k]))
        curve(ax, view, box[k], style)
        ax.fill_between(x, heights(view, x)[:, 0], color=tint(style["color"], 0.25), linewidth=0)
        digits = int(np.log10(1 + max(-low, high) / (high - low))) + 3
        text = f"{100 * level:g}%: {low:.{digits}g} to {high:.{digits}g}"
        ax.set_title(
            f"{ax.get_title()}\n{text}".strip(), fontsize="small" if len(shown) > 1 else None
        )

    def pair(ax: Any, i: int, j: int, style: dict[str, Any]) -> None:
        view = smoothed(points[:, shown[[i, j]]], np.r_[views[i].support, views[j].support])
        contours(ax, view, box[[i, j]], request.masses, style)

    if len(shown) > 1:
        return corner(request, names, box, single, pair)
    ax = request.panels(1, 1).item()
    single(ax, 0, request.coloured(ax))
    ax.set(xlabel=names[0], ylabel="posterior density")
    return ax
