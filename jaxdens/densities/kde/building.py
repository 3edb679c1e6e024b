"""From a sample and the caller's options to a sum of kernels."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxdens.boundary import calls, streams
from jaxdens.boundary.arrays import check_dtype, subtract
from jaxdens.boundary.checks import check_tolerance, require
from jaxdens.boundary.samples import Sample, choose_origin, read_column
from jaxdens.densities import moments
from jaxdens.densities.bandwidth.choice import choose
from jaxdens.densities.bandwidth.rules import read_bandwidth
from jaxdens.densities.domain import check_inside, read_domain
from jaxdens.densities.kde import folding, kernels
from jaxdens.densities.kde.bumps import Bumps
from jaxdens.engine import roots
from jaxdens.engine.arrays import Array, is_traced, log_add, log_positive, matmul, middle, namespace
from jaxdens.engine.profiles import Profile


def build(
    data: Any,
    sample: Sample,
    profile: Profile,
    bandwidth: Any,
    bounds: Any,
    period: Any,
    adaptive: Any,
    rtol: Any,
    dtype: Any,
) -> Bumps:
    """``sample`` is the checked ``data``. The other arguments are those of `KDE`."""
    rtol, precision = check_tolerance(rtol, "rtol"), None if dtype is None else check_dtype(dtype)
    domain, given, validity = read_domain(bounds, period, sample), sample.points.dtype, 1
    if domain is not None:
        validity = check_inside(sample, domain)
        wrapped = domain.wrap(sample.points)
        sample = sample._replace(
            points=wrapped.astype(given, copy=False) if namespace(wrapped) is np else wrapped
        )
    if isinstance(bandwidth, str):
        root = (
            choose(bandwidth, sample, domain) / kernels.variance(profile, sample.layout.dim) ** 0.5
        )
    else:
        root = read_bandwidth(bandwidth, sample.layout)
    root = roots.symmetric_root(root) if profile.product else root
    switch = isinstance(adaptive, bool | np.bool_)
    factors = None if switch else _read_factors(adaptive, data, sample)
    if is_traced(sample.points, sample.shares, validity, factors):
        # Everything depends on the root, so a NaN here reaches all values and derivatives.
        valid = jnp.isfinite(sample.points).all() & (sample.size > 0)
        valid &= factors is None or (factors > 0).all()
        root = root * jnp.where(valid, validity, np.nan)
    rounded = sample.points.dtype if precision is None else precision
    rounded = jax.dtypes.canonicalize_dtype(rounded) if isinstance(data, jax.Array) else rounded
    if not is_traced(sample.points) and calls.lacks(rounded):
        precision = rounded = np.dtype(np.float32)
    # Any other array is copied, so that the caller's later writes do no harm.
    in_place = streams.is_streamed(sample.points) and rounded == given
    if in_place:
        origin, widths = np.zeros(sample.layout.dim, given), roots.axis_units(root)
        far = given == np.float64 and (
            is_traced(widths) or (abs(middle(sample.points)) > 1024 * widths).any()
        )
    else:
        origin, far = choose_origin(sample, roots.axis_units(root), rounded), False
    bumps = Bumps(
        points=sample.points if in_place else subtract(sample.points, origin),
        origin=origin,
        shares=sample.shares,
        root=root,
        factors=factors,
        domain=domain and domain.less(origin),
        profile=profile,
        precision=precision,
        rtol=rtol,
        uncentred=bool(far),
    )
    _check_folds(bumps)
    return (
        _check_folds(bumps._with({"factors": _abramson(bumps, sample.size)}))
        if switch and adaptive
        else bumps
    )


def left_out(bumps: Bumps, counts: Array) -> Array:
    """The log density at each row, without one copy of that row."""
    shares, points = bumps.shares, bumps.points
    values = bumps.at(points, np.arange(len(shares), dtype=np.int32))
    remaining = moments.sum_of_others(shares)
    if counts is not None:
        copies = shares * (1 - 1 / namespace(counts).maximum(counts, 1))
        values = log_add(values, log_positive(copies) + bumps.at_own_centres())
        remaining = remaining + copies
    if not is_traced(remaining) and not remaining.all():
        raise ValueError("loo_logpdf needs two or more observations of positive weight")
    xp = namespace(values, remaining)
    inside = bumps.domain is None or bumps.domain.holds(points).all(axis=1)
    return xp.where(inside, values - xp.log(remaining), -np.inf)


def _abramson(bumps: Bumps, size: Array) -> Array:
    """``(pilot / its geometric mean)^(-1/2)``."""
    # A row's own kernel keeps its pilot far above this, unless the row has next to no weight.
    least = bumps.sums()[1] - namespace(size).log(100 * size)
    logs = bumps.at(bumps.points)
    xp = namespace(logs, least)
    logs = xp.maximum(logs, least)
    return xp.exp((matmul(bumps.shares, logs) - logs) / 2)


def _read_factors(value: Any, data: Any, sample: Sample) -> Array:
    if value is None or isinstance(value, str) or not np.ndim(value):
        raise TypeError(f"adaptive must be True, False or one factor for each row, not {value!r}")
    kept = sample.kept
    factors = read_column(
        value, "adaptive", data, sample.shares.shape if kept is None else kept.shape
    )
    good = (factors > 0) & (factors < np.inf) | (False if kept is None else ~kept)
    factors = require(
        factors, good, "adaptive", "positive and finite", "pass factors of the bandwidth"
    )
    return factors if kept is None else factors[kept]


def _check_folds(bumps: Bumps) -> Bumps:
    if bumps.domain is not None:
        copies = folding.copies_by_axis(bumps.domain, bumps.reach())
        if (max if bumps.folds_apart() else math.prod)(copies) > folding.MOST_COPIES:
            raise ValueError(
                f"folding these kernels into the bounds or periods takes over "
                f"{folding.MOST_COPIES:,} copies of each point; pass a narrower bandwidth, or for "
                "many such axes a Gaussian or product kernel with one bandwidth an axis"
            )
    return bumps
