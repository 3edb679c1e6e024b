"""Where a series' functions are centred, and how wide they are."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxdens.boundary.arrays import as_floats
from jaxdens.boundary.checks import bound_pairs, read_bounds, require
from jaxdens.boundary.samples import Sample, extent
from jaxdens.densities import moments
from jaxdens.engine.arrays import Array, is_traced, matmul, namespace
from jaxdens.engine.bases import BASES


def choose_frame(
    sample: Sample, basis: str, bounds: Any, shape: tuple[int, ...]
) -> tuple[Array, Array]:
    """The origin and the unit of each axis, for so many terms."""
    points, shares, dim = sample.points, sample.shares, sample.layout.dim
    xp, pairs = namespace(points, shares), bound_pairs(bounds, dim)
    open_sides = np.isinf(BASES[basis][1:3])
    if any(
        end is not None and np.isfinite(end)
        for pair in pairs
        for end in np.array(pair, object)[open_sides]
    ):
        raise ValueError(
            f"the {basis} basis cannot have these bounds; use legendre, cosine or fourier"
        )
    if not open_sides.any():
        box = extent(sample)
        margin = (box[:, 1:] - box[:, :1]) / xp.maximum(sample.size - 1, 1) * np.array([-1, 1])
        _check_spread(box[:, 1] - box[:, 0] + np.array([None not in pair for pair in pairs]))
        low, high = read_bounds(bounds, dim, lambda: box + margin).T
        return low, _check_inside(sample, low, high, high - low)
    weighting = () if sample.uniform else (shares, sample.size)
    levels = 0.005, 0.25, 0.5, 0.75, 0.995
    least, first, median, third, most = moments.quantiles(points.T, levels, *weighting)
    mean, units, matrix = moments.summary(points.T, shares)
    if basis == "laguerre":  # The first function is then the exponential density that fits.
        low = as_floats([0.0 if pair[0] is None else pair[0] for pair in pairs], "bounds")
        unit = _check_inside(sample, low, np.inf, mean - low)
        unit = xp.where(median > low, xp.minimum(unit, 3 * (median - low)), unit)
        return low, _check_spread(unit) / 2
    deviation = _check_spread(units * xp.diagonal(matrix) ** 0.5)
    # Outliers would leave the bulk too narrow for the functions to resolve.
    robust = (third - first < 0.5 * deviation) & (third - first > 1e-9 * abs(median))
    bulk, reach = (third - first) / 1.349, (2.0 * np.array(shape)) ** 0.5
    # If they can resolve the bulk even so, the functions are stretched over nearly all the rows.
    stretched = xp.maximum((most - least) / (1.7 * reach), bulk)
    covers = stretched < bulk * reach / 3
    origin, unit = xp.where(covers, (least + most) / 2, median), xp.where(covers, stretched, bulk)
    return xp.where(robust, origin, mean), xp.where(robust, unit, deviation)


def check_reach(
    sample: Sample, basis: str, shape: tuple[int, ...], origin: Array, unit: Array
) -> Array:
    """``unit``, unless the functions are all negligible at many of the rows."""
    reaches = np.array([BASES[basis].reach(terms) for terms in shape]) * 1.001
    lost = matmul(sample.shares, 1.0 * (abs(sample.points - origin) > reaches * unit))
    if is_traced(lost):
        return unit * jnp.where(lost > 0.03, np.nan, 1)
    if lost.max() > 0.03:
        raise ValueError(
            f"{lost.max():.0%} of the data lie too far out in column {lost.argmax()} for a {basis} "
            "series that resolves the rest; transform that column, or use KDE"
        )
    return unit


def _check_spread(widths: Array) -> Array:
    if not is_traced(widths) and not (widths > 0).all():
        raise ValueError(f"column {widths.argmin()} of data is constant, so a series has no scale")
    return namespace(widths).where(widths > 0, widths, np.nan)


def _check_inside(sample: Sample, low: Array, high: Array, unit: Array) -> Array:
    """``unit``, or NaN if a traced row is outside."""
    inside = (sample.points >= low) & (sample.points <= high) | (sample.shares == 0)[:, None]
    require(sample.points, inside, "data", "within bounds", "widen them, or drop such rows")
    return unit * jnp.where(inside.all(), 1, np.nan) if is_traced(inside) else unit
