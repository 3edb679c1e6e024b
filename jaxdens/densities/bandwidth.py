"""Bandwidths, given or chosen by a rule, as roots (see `jaxdens.engine.roots`)."""

from typing import Any

import jax
import numpy as np

from jaxdens.boundary.arrays import as_floats
from jaxdens.boundary.checks import check_choice, check_covariance, require
from jaxdens.boundary.samples import TRANSPOSE_HINT, Sample
from jaxdens.densities.moments import quantiles, spread
from jaxdens.engine.arrays import Array, constant, is_traced, matmul, namespace
from jaxdens.engine.roots import symmetric_root

_NORMAL_IQR = 1.3489795003921634
_QUARTILES = np.array([0.25, 0.5, 0.75])


class SingularDataError(np.linalg.LinAlgError):
    """The data have no spread in some direction. NumPy's base class is a `ValueError`."""


def scott_factor(size: Array, dim: int) -> Array:
    return size ** (-1 / (dim + 4))


def silverman_factor(size: Array, dim: int) -> Array:
    return scott_factor(size * (dim + 2) / 4, dim)


def read_bandwidth(bandwidth: Any, dim: int) -> Array:
    """The root of a bandwidth given as ``h``, one ``h`` per axis, or ``H``."""
    value = as_floats(bandwidth, "bandwidth")
    value = value if is_traced(value) else value.astype(np.float64)
    if value.shape not in ((), (dim,), (dim, dim)):
        raise ValueError(
            f"bandwidth has shape {value.shape}, but data has {dim} columns; pass a number, "
            f"{dim} numbers or a ({dim}, {dim}) matrix"
        )
    if value.ndim < 2:
        good = (value > 0) & (value < np.inf)
        root = require(value, good, "bandwidth", "positive and finite", "give it in data units")
    else:
        root = check_covariance(value, "bandwidth")
        if not is_traced(root) and not np.tril(root, -1).any():
            root = np.diagonal(root)
    return root.reshape(()) if dim == 1 else root


def apply_rule(rule: str, sample: Sample) -> Array:
    """The root of the covariance that a rule gives the kernel."""
    scale, factor = RULES[check_choice(rule, "bandwidth", RULES)]
    root = scale(sample) * factor(sample.size, sample.layout.dim)
    return root.reshape(()) if sample.layout.dim == 1 else root


def covariance_root(sample: Sample) -> Array:
    """The Cholesky factor of the unbiased weighted covariance."""
    return _root(sample, sample.shares) * _unbiased(sample)


def robust_root(sample: Sample) -> Array:
    """A root of a covariance that outliers and heavy tails do not inflate.

    In one dimension this is the smaller of the standard deviation and the scale that the quartiles
    imply. In more, the same is done along axes that the bulk of the data make uncorrelated; scaling
    the original axes would tilt a narrow kernel off the ridge that it should follow.
    """
    points, dim = _widened(sample.points), sample.layout.dim
    xp = namespace(points, sample.shares)
    centre, scales = _robust_scales(points, sample)
    if dim == 1:
        return scales[:, None]
    # Weighting far rows down, unlike clipping them, leaves a flat subspace flat and so detected.
    distance = (abs(points - centre) / scales).max(axis=1)
    shares = sample.shares / xp.maximum(distance / 4, 1) ** 2
    root = _root(sample, shares / shares.sum())
    root = scales[:, None] * symmetric_root(root / scales[:, None])
    whitened = matmul((points - centre) / scales, xp.linalg.inv(root / scales[:, None]).T)
    return root * _robust_scales(whitened, sample)[1]


RULES = {
    "auto": (robust_root, scott_factor),
    "scott": (covariance_root, scott_factor),
    "silverman": (covariance_root, silverman_factor),
}


def _widened(points: Array) -> Array:
    return points if is_traced(points) else points.astype(np.float64, copy=False)


def _unbiased(sample: Sample) -> Array:
    """What turns a standard deviation with divisor n into one with divisor n - 1."""
    if not is_traced(sample.size) and sample.size <= 1:
        raise _singular(sample, "a single row carries all the weight")
    return (1 - 1 / sample.size) ** -0.5


def _robust_scales(points: Array, sample: Sample) -> tuple[Array, Array]:
    """Each column's median, and the smaller of its two estimates of the standard deviation."""
    xp = namespace(points, sample.shares)
    weighting = () if sample.uniform else (sample.shares, sample.size)
    rounding = 16 * np.finfo(sample.points.dtype).eps

    def scale(column: Array) -> tuple[Array, Array]:
        deviation = _root(sample, sample.shares, column[:, None])[0, 0] * _unbiased(sample)
        low, median, high = quantiles(column, _QUARTILES, *weighting)
        width = high - low
        tied = width <= rounding * abs(median)
        if is_traced(tied) or tied:
            # Half the rows share one value, so the distances of the rest from it set the scale.
            distances = abs(column - median)
            rest = xp.where(distances > rounding * abs(median), sample.shares, 0)
            mass = constant(rest.sum())
            rest = xp.where(mass > 0, rest / xp.where(mass > 0, mass, 1), sample.shares)
            typical = quantiles(distances, _QUARTILES[1:2], rest, xp.maximum(sample.size * mass, 1))
            width = xp.where(tied, 2 * typical[0], width)
        return median, xp.where(width > 0, xp.minimum(deviation, width / _NORMAL_IQR), deviation)

    if xp is np:
        return tuple(np.array([scale(column) for column in np.ascontiguousarray(points.T)]).T)
    return jax.vmap(scale, 1)(points)


def _root(sample: Sample, shares: Array, points: Array = None) -> Array:
    """The Cholesky factor of a weighted covariance, if that is regular beyond rounding."""
    points = _widened(sample.points) if points is None else points
    units, matrix = spread(points, shares)
    xp, dim = namespace(matrix), len(matrix)
    widths = xp.sqrt(xp.diagonal(matrix))
    if xp is np and not widths.all():
        raise _singular(sample, "a column is constant")
    if dim == 1:
        return xp.where(widths > 0, units * widths, xp.nan)[:, None]
    correlation = matrix / xp.outer(widths, widths)
    # Rounding the data thickens a flat subspace, the more so the further it lies from zero.
    level = abs(matmul(shares, points)) / (units * widths) + 1
    noise = xp.minimum(((np.finfo(sample.points.dtype).eps * level) ** 2).sum(), 1e-4)
    floor = noise + 16 * dim * np.finfo(matrix.dtype).eps
    regular = xp.linalg.eigvalsh(constant(correlation))[0] > floor
    if xp is np and not regular:
        raise _singular(sample, "the rows lie on a line or plane, to within rounding")
    return xp.linalg.cholesky(correlation) * xp.where(regular, units * widths, xp.nan)[:, None]


def _singular(sample: Sample, cause: str) -> SingularDataError:
    rows, dim = sample.points.shape
    hint = f"; data has {rows} rows and {dim} columns, and {TRANSPOSE_HINT}" if rows < dim else ""
    return SingularDataError(
        f"a bandwidth rule needs data that vary in every direction, but their covariance is "
        f"singular: {cause}. Pass a number as bandwidth, or drop the redundant columns{hint}"
    )
