"""Weighted summaries of a sample, for NumPy arrays and tracers alike.

Data come as ``(d, n)`` columns, since NumPy is slow along an axis of a few elements.
"""

import math
from collections.abc import Sequence

import numpy as np

from jaxdens.engine import plans
from jaxdens.engine.arrays import Array, constant, matmul, middle, namespace, power_of_two, widen


def deviations(columns: Array, shares: Array) -> tuple[Array, Array]:
    """The weighted means, and the offsets from them."""
    # Starting from a row of the data keeps the offsets of a constant column at exactly zero.
    start = constant(namespace(columns, shares).asarray(columns)[:, shares.argmax()])
    offsets = columns - start[:, None]
    shift = matmul(offsets, shares)
    return start + shift, offsets - shift[:, None]


def summary(columns: Array, shares: Array) -> tuple[Array, Array, Array]:
    """``(means, units, matrix)``, where the covariance is ``matrix * outer(units, units)``.

    The divisor is the total weight. The units keep every product in range.
    """
    large = namespace(columns, shares) is np and columns.size > plans.HOST_CHUNK
    if large and (found := _in_one_pass(columns, shares)):
        return found
    columns = np.ascontiguousarray(columns, float) if namespace(columns) is np else columns
    means, offsets = deviations(columns, shares)
    units = power_of_two((abs(offsets) * constant(shares) ** 0.5).max(axis=1))
    offsets = offsets / units[:, None]
    return means, units, matmul(offsets * shares, offsets.T)


def _in_one_pass(columns: Array, shares: Array) -> tuple[Array, Array, Array] | None:
    """About a central point, in chunks that stay in the cache; None if that has lost digits."""
    centre, size = widen(middle(columns.T))[:, None], max(256, plans.HOST_CHUNK // len(columns))
    shift, matrix = np.zeros(len(columns)), np.zeros((len(columns),) * 2)
    with np.errstate(all="ignore"):
        for start in range(0, len(shares), size):
            offsets = np.subtract(columns[:, start : start + size], centre, order="C")
            weighted = offsets * shares[start : start + size]
            shift += weighted.sum(axis=1)
            matrix += weighted @ offsets.T if len(columns) > 1 else matmul(weighted, offsets.T)
        matrix -= shift * shift[:, None]
        variances = matrix.diagonal()
        if not ((variances > np.maximum(shift**2, 1e-200)) & (variances < 1e200)).all():
            return None
    units = power_of_two(variances**0.5)
    return centre[:, 0] + shift, units, matrix / units / units[:, None]


def quantiles(
    columns: Array, levels: Sequence[float], shares: Array = None, size: Array = None
) -> list[Array]:
    """For each level, the columns' quantiles, with optional shares and their effective size.

    A quantile is the mean of the inverse cdf over a window of mass ``1 / size``. For equal weights,
    and for counts, that is NumPy's default quantile of the repeated values.
    """
    xp = namespace(columns, shares, size)
    if shares is None:
        ordered, places = xp.sort(columns), [level * (columns.shape[1] - 1) for level in levels]
        ends = [(ordered[:, math.floor(k)], ordered[:, math.ceil(k)], k % 1) for k in places]
        return [below + (above - below) * part for below, above, part in ends]

    own = namespace(columns, shares)  # XLA would sort known columns as it compiles, very slowly.
    order, axes = namespace(columns).argsort(columns), np.arange(len(columns))[:, None]
    ordered = xp.asarray(columns[axes, order])
    mass = own.broadcast_to(shares, columns.shape)[axes, order].cumsum(axis=1)
    # The floor keeps the window wider than the rounding of the running total.
    width = xp.maximum(1 / size, 64 * np.finfo(mass.dtype).eps)

    def window_mean(level: float) -> Array:
        inside = xp.minimum(xp.maximum(mass - level * (1 - width), 0), width)
        parts = xp.diff(inside, prepend=0)
        start = constant(ordered[axes, parts.argmax(axis=1)[:, None]])
        return start[:, 0] + (parts * (ordered - start)).sum(axis=1) / inside[:, -1]

    return [window_mean(level) for level in levels]


def choose(shares: Array, uniforms: Array) -> Array:
    """Indices drawn in proportion to ``shares``, one for each uniform number in [0, 1)."""
    xp = namespace(shares, uniforms)
    if xp is np and shares.strides == (0,):  # Equal shares, which take no memory.
        return (uniforms.astype(np.float64, copy=False) * len(shares)).astype(np.intp)
    mass = xp.cumsum(constant(shares))
    return xp.searchsorted(mass / mass[-1], uniforms, side="right")


def sum_of_others(values: Array) -> Array:
    """For each entry, the sum of the rest, without the cancellation of ``total - entry``."""
    xp = namespace(values)
    zero = xp.zeros(1, values.dtype)
    before = xp.cumsum(xp.concatenate([zero, values[:-1]]))
    return before + xp.cumsum(xp.concatenate([zero, values[:0:-1]]))[::-1]
