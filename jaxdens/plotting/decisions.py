"""A classifier's decision regions."""

from typing import Any

import numpy as np

from jaxdens.decision.classifier import BayesClassifier
from jaxdens.engine.arrays import Array
from jaxdens.plotting.densities import contours, curve, mesh
from jaxdens.plotting.panels import Request, names_of, next_colour, tint
from jaxdens.plotting.views import DRAWS, View, window


def draw_classifier(classifier: BayesClassifier, request: Request) -> Any:
    from matplotlib.colors import ListedColormap

    layout, views = classifier._layout, [View.of(density) for density in classifier.densities]
    priors = np.asarray(classifier.priors, float)
    shown = np.arange(2) if request.columns is None and layout.dim > 2 else request.shown(layout)
    if len(shown) > 2:
        raise ValueError(f"decision regions have one or two columns, not {len(shown)}")
    windows = np.array([window(view.points) for view in views])
    box = request.box(layout, shown, np.c_[windows[..., 0].min(0), windows[..., 1].max(0)])
    pooled, shares = np.concatenate([view.points for view in views]), priors.repeat(DRAWS)
    held = np.quantile(pooled, 0.5, axis=0, weights=shares, method="inverted_cdf")
    if request.at:
        given, values, _ = layout.split(request.at)
        if np.isin(given, shown).any():
            raise ValueError("at holds a column that is shown; pick the others with columns=")
        held[given] = values

    discrete = all(view.discrete for view in views)
    axes = np.linspace(box[:, 0], box[:, 1], 400 if len(shown) == 2 else 2000)
    nodes = mesh(*axes.T) if len(shown) == 2 else axes[None]
    points = np.broadcast_to(held, (*nodes.shape[:2], layout.dim)).copy()
    points[..., shown] = nodes.round() if discrete else nodes
    choices = classifier.decide(points.reshape(-1, layout.dim)).reshape(nodes.shape[:2])

    ax, names, style = request.panels(1, 1).item(), names_of(layout), dict(request.style)
    colours = [*_colours(ax, len(views), style.pop("cmap", None)), "0.4"]
    strength = style.pop("alpha", 0.22)
    labels = classifier.decisions.tolist()
    edges = [np.r_[x[0], (x[1:] + x[:-1]) / 2, x[-1]] for x in (nodes[0, :, 0], nodes[:, 0, -1])]
    placing = {}
    if len(shown) == 1:  # The regions are as tall as the axes.
        edges[1], placing = np.arange(2), {"transform": ax.get_xaxis_transform()}
    shades = ListedColormap([tint(colour, strength) for colour in colours])
    limits = {"vmin": -0.5, "vmax": len(colours) - 0.5}
    ax.pcolormesh(*edges, choices, cmap=shades, rasterized=True, **limits, **placing)
    for label, colour in zip(labels, colours, strict=False):
        ax.fill([], [], color=tint(colour, 0.5), label=str(label))

    for view, prior, colour in zip(views, priors, colours, strict=False):
        if layout.dim == 1:
            curve(ax, view, box[0], {"color": colour} | style, prior)
        elif layout.dim == len(shown):
            own = {"color": colour} | style
            contours(ax, view.marginal(shown), box, request.masses, own, filled=False)
    ax.set(xlabel=names[shown[0]], xlim=box[0], title=_slice_title(names, held, shown))
    if len(shown) == 2:
        ax.set(ylabel=names[shown[1]], ylim=box[1])
    elif layout.dim == 1:
        ax.set(ylabel="prior times density")
        ax.relim()
        ax.autoscale_view(scalex=False)
    else:
        ax.set_yticks([])
    if len(labels) <= 20:
        ax.legend(fontsize="small", loc="upper right")
    return ax


def _colours(ax: Any, count: int, cmap: Any) -> list[Any]:
    from matplotlib import pyplot

    if cmap is None and count <= 10:
        return [next_colour(ax) for _ in range(count)]
    return list(map(tuple, pyplot.get_cmap(cmap or "turbo")(np.linspace(0, 1, count))))


def _slice_title(names: list[str], held: Array, shown: Array) -> str:
    parts = [f"{names[k]} = {held[k]:.4g}" for k in range(len(names)) if k not in shown]
    return "at " + ", ".join(parts[:3] + ["..."] * (len(parts) > 3)) if parts else ""
