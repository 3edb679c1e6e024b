"""Local polynomials on uneven nodes: interpolation, for log densities too, and quadrature."""

import math
from functools import reduce

import numpy as np

from jaxdens.engine.arrays import Array, namespace

_FLOOR = -1e4  # A log density this far below its peak counts as zero.


def _stencil(nodes: Array, cell: Array, x: Array, order: int) -> tuple[list[Array], list[Array]]:
    """So many nodes around each cell, and their Lagrange weights at ``x``."""
    order = min(order, len(nodes))
    first = (cell - (order - 1) // 2).clip(0, len(nodes) - order)
    places = [first + k for k in range(order)]
    # Counting in cells keeps the products in range.
    start, width = nodes[cell], nodes[cell + 1] - nodes[cell]
    x, knots = (x - start) / width, [(nodes[place] - start) / width for place in places]
    weights = [
        math.prod((x - knot) / (own - knot) for knot in knots if knot is not own) for own in knots
    ]
    return places, weights


def find_cell(nodes: Array, x: Array) -> Array:
    """The index of the node that starts the cell of each ``x``, or of the nearest cell."""
    return (namespace(nodes, x).searchsorted(nodes, x, side="right") - 1).clip(0, len(nodes) - 2)


def interpolate_logs(nodes: Array, logs: Array, x: Array, order: int = 6) -> Array:
    """A log density with a peak near zero, between increasing nodes; minus infinity outside them.

    ``logs`` has the nodes on its first axis. ``x`` is ``(m,)``, for the same places on each line,
    or has the further axes of ``logs``. Beside a zero, the density itself is taken to be linear.
    """
    xp = namespace(nodes, logs, x)
    nodes, logs = xp.asarray(nodes), xp.maximum(logs, _FLOOR)
    inside, x = (x >= nodes[0]) & (x <= nodes[-1]), xp.clip(x, nodes[0], nodes[-1])
    cell, spread = find_cell(nodes, x), (..., *[None] * (logs.ndim - x.ndim))

    def read(place: Array) -> Array:
        return logs[place] if x.ndim == 1 else xp.take_along_axis(logs, place, axis=0)

    places, weights = _stencil(nodes, cell, x, order)
    values, left, right = list(map(read, places)), read(cell), read(cell + 1)
    low, high = xp.minimum(left, right), xp.maximum(left, right)
    # The limit holds back a polynomial that a steep tail has set swinging.
    result = sum(weight[spread] * value for weight, value in zip(weights, values, strict=True))
    result = xp.clip(result, low - 0.5, high + 0.5)
    broken = reduce(xp.minimum, values) == _FLOOR
    if xp is not np or broken.any():
        share = ((x - nodes[cell]) / (nodes[cell + 1] - nodes[cell]))[spread]
        line = (1 - share) * xp.exp(left - high) + share * xp.exp(right - high)
        live = (line > 0) & (high > _FLOOR)
        line = xp.where(live, high + xp.log(xp.where(live, line, 1)), -np.inf)
        result = xp.where(broken, line, result)
    return xp.where(inside[spread], result, -np.inf)


def subdivide(nodes: Array, shares: Array) -> Array:
    """``(cells, shares)``: the points at these shares of the way through each cell."""
    return nodes[:-1, None] + (nodes[1:] - nodes[:-1])[:, None] * shares


def quadrature_weights(nodes: Array) -> Array:
    """Positive weights for increasing nodes.

    They integrate the local polynomials, which is the trapezoid rule away from the ends of even
    nodes. Where the spacing is too ragged for that, they are the trapezoid rule throughout.
    """
    xp, (roots, shares) = namespace(nodes), np.polynomial.legendre.leggauss(3)
    widths = nodes[1:] - nodes[:-1]
    cells, zero = xp.arange(len(widths))[:, None], xp.zeros(1, nodes.dtype)
    places, weights = _stencil(nodes, cells, subdivide(nodes, (roots + 1) / 2), 6)
    parts = xp.concatenate([(weight * shares / 2).sum(axis=1) * widths for weight in weights])
    options = {} if xp is np else {"length": len(nodes)}
    smooth = xp.bincount(xp.concatenate(places).ravel(), parts, **options)
    plain = (xp.concatenate([zero, widths]) + xp.concatenate([widths, zero])) / 2
    return xp.where((smooth > 0).all(), smooth, plain)
