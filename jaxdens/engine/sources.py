"""Data, weights and bandwidth, arranged once for any number of kernel sums."""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from jaxdens.engine import plans
from jaxdens.engine.arrays import Array, constant, matmul, middle, namespace
from jaxdens.engine.profiles import Profile
from jaxdens.engine.roots import axis_units


class Rows(NamedTuple):
    """What is kept for each source. A row of zeros adds nothing to any sum."""

    points: Array
    weights: Array  # At most one. The smallest may have underflowed.
    # weights = presence * exp(log_weights), with no underflow. `presence` is one or zero and
    # carries the derivative, which the log of a zero weight could not.
    presence: Array
    log_weights: Array
    whitened: Array = None  # The centred points in bandwidths, where that speeds up the sum.
    half_norms: Array = None  # |whitened|^2 / 2, where matrix products are used.
    numbers: Array = None  # Each source's row in the data, if they are in another order.
    narrowing: Array = None  # What multiplies r^2, if the sources have widths of their own.


class Sources(NamedTuple):
    """The sources of a kernel sum, in units near one bandwidth."""

    rows: Rows
    metric: Array  # 1 / h^2, shared or per axis; or a matrix W with u = (x - x_i) W.
    centre: Array = None
    least: Array = None  # A log sum below this may be given as any value below it.


class Frame(NamedTuple):
    """The way from the caller's units to those of the sources, and back."""

    units: Array
    log_weight: Array  # The log of the largest weight; NaN if the sources are not valid.

    def place(self, points: Array, dtype: DTypeLike) -> Array:
        """The points in the sources' units and dtype, short of overflow."""
        xp = namespace(points, self.units)
        limit = float(np.finfo(dtype).max) / 4
        if xp is np:  # Large temporaries would cost more than the arithmetic.
            placed = np.divide(points, self.units, out=np.empty_like(points, dtype))
            return placed.clip(-limit, limit, out=placed)
        return xp.asarray((points / self.units).clip(-limit, limit), dtype)


def whiten(offsets: Array, metric: Array) -> Array:
    """Offsets in bandwidths."""
    return matmul(offsets, metric) if metric.ndim == 2 else offsets * metric**0.5


def prepare(
    points: Array,
    weights: Array,
    root: Array,
    profile: Profile,
    dtype: DTypeLike,
    factors: Array = None,
) -> tuple[Sources, Frame]:
    """Arrange ``(n, d)`` points, ``(n,)`` weights and a bandwidth's root for sums in ``dtype``.

    Points are only divided by powers of two, so their differences stay exact however far they lie
    from the origin, and a point on the edge of a window stays on it. ``factors`` of one or more
    widen each source's kernel, and lower it to keep its mass.
    """
    xp = namespace(points, weights, root, factors)
    units = axis_units(root)
    if root.ndim == 2:
        metric = xp.linalg.inv(root / units[:, None]).T
    else:
        metric = xp.where(root > 0, 1 / (root / units) ** 2, xp.nan)
    metric = xp.asarray(metric, dtype)

    fixed = constant(weights)
    largest, present = fixed.max(), fixed > 0
    scales = xp.where(present, fixed, largest)
    valid = xp.isfinite(points).all() & xp.isfinite(metric).all() & (fixed.min() >= 0)
    valid &= (largest > 0) & xp.isfinite(largest)
    frame = Frame(units, xp.where(valid, xp.log(largest), xp.nan))

    points = frame.place(points, dtype)
    columns = weights / largest, weights / scales, xp.log(scales) - xp.log(largest)
    rows = Rows(points, *(xp.asarray(column, dtype) for column in columns))
    products = profile.gaussian and points.shape[1] >= plans.PRODUCT_DIM
    if factors is not None:
        drop = -points.shape[1] * xp.log(xp.asarray(factors, dtype))
        rows = rows._replace(
            weights=rows.weights * xp.exp(drop),
            log_weights=rows.log_weights + drop,
            narrowing=xp.asarray(factors**-2, dtype),
        )
    sources = Sources(rows, metric)
    return with_whitened(sources, products) if products or root.ndim == 2 else sources, frame


def with_whitened(sources: Sources, products: bool, centre: Array = None) -> Sources:
    """The sources with their whitened points, and the norms that matrix products need."""
    rows, metric = sources.rows, sources.metric
    xp, centre = namespace(rows.points, metric), middle(rows.points) if centre is None else centre
    limit = float(np.finfo(metric.dtype).max) / 4
    whitened = whiten(rows.points - centre, metric)
    if xp is not np or not -limit < whitened.min() <= whitened.max() < limit:
        whitened = xp.where(abs(whitened) < limit, whitened, limit)
    half_norms = (whitened * whitened).sum(axis=1) / 2 if products else None
    return Sources(rows._replace(whitened=whitened, half_norms=half_norms), metric, centre)
