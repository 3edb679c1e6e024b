"""Weighted summaries of a sample, for NumPy arrays and tracers alike."""

import numpy as np

from jaxdens.engine.arrays import Array, constant, matmul, namespace, power_of_two


def deviations(points: Array, shares: Array) -> tuple[Array, Array]:
    """The weighted mean of ``(n, d)`` points, and their offsets from it."""
    # Starting from a row of the data keeps the offsets of a constant column at exactly zero.
    xp = namespace(points, shares)
    start = constant(xp.asarray(points)[xp.argmax(shares)])
    offsets = points - start
    shift = matmul(shares, offsets)
    return start + shift, offsets - shift


def spread(points: Array, shares: Array) -> tuple[Array, Array]:
    """``(units, matrix)``, where the weighted covariance is ``matrix * outer(units, units)``.

    The divisor is the total weight. The units keep every square in range.
    """
    xp = namespace(points, shares)
    offsets = deviations(points, shares)[1].T
    if xp is np:
        offsets = np.ascontiguousarray(offsets)  # NumPy is slow along an axis of a few elements.
    units = power_of_two((abs(offsets) * xp.sqrt(constant(shares))).max(axis=1))
    offsets = offsets / units[:, None]
    return units, matmul(offsets * shares, offsets.T)


def quantiles(values: Array, levels: Array, shares: Array = None, size: Array = None) -> Array:
    """Quantiles of ``(n,)`` values with optional shares and their effective size.

    Each is the mean of the inverse cdf over a window of mass ``1 / size``. For equal weights, and
    for counts, that is NumPy's default quantile of the repeated values.
    """
    xp = namespace(values, shares, size)
    if shares is None:
        ordered, places = xp.sort(values), levels * (len(values) - 1)
        below, above = ordered[np.floor(places).astype(int)], ordered[np.ceil(places).astype(int)]
        return below + (above - below) * (places % 1).astype(values.dtype)
    order = xp.argsort(values)
    ordered, mass = xp.asarray(values)[order], xp.cumsum(xp.asarray(shares)[order])
    # The floor keeps the window wider than the rounding of the running total.
    width = xp.maximum(1 / size, 64 * np.finfo(mass.dtype).eps)
    low = (levels * (1 - width))[:, None]
    parts = xp.diff(xp.minimum(xp.maximum(mass - low, 0), width), prepend=0)
    start = constant(ordered[xp.argmax(parts, axis=1)])
    return start + (parts * (ordered - start[:, None])).sum(axis=1) / parts.sum(axis=1)


def choose(shares: Array, uniforms: Array) -> Array:
    """Indices drawn in proportion to ``shares``, one for each uniform number in [0, 1)."""
    xp = namespace(shares, uniforms)
    mass = xp.cumsum(constant(shares))
    return xp.searchsorted(mass / mass[-1], uniforms, side="right")


def sum_of_others(values: Array) -> Array:
    """For each entry, the sum of the rest, without the cancellation of ``total - entry``."""
    xp = namespace(values)
    zero = xp.zeros(1, values.dtype)
    before = xp.cumsum(xp.concatenate([zero, values[:-1]]))
    return before + xp.cumsum(xp.concatenate([zero, values[:0:-1]]))[::-1]
