"""Bandwidths that are given, or that follow from the data's scale alone."""

from typing import Any, NamedTuple

import numpy as np

from jaxdens.boundary import streams
from jaxdens.boundary.arrays import as_floats
from jaxdens.boundary.checks import check_covariance, require
from jaxdens.boundary.layout import TRANSPOSE_HINT, Layout
from jaxdens.boundary.samples import Sample
from jaxdens.densities.moments import quantiles, summary
from jaxdens.engine.arrays import Array, constant, is_traced, matmul, middle, namespace
from jaxdens.engine.batching import if_any

_NORMAL_IQR = 1.3489795003921634


class SingularDataError(np.linalg.LinAlgError):
    """The data have no spread in some direction. NumPy's base class is a `ValueError`."""


def scott_factor(size: Array, dim: int) -> Array:
    return size ** (-1 / (dim + 4))


def silverman_factor(size: Array, dim: int) -> Array:
    return scott_factor(size * (dim + 2) / 4, dim)


class Root(NamedTuple):
    """A bandwidth as a regular matrix ``R`` with ``H = R R^T``, since ``H`` holds fewer digits."""

    matrix: Array


def read_bandwidth(bandwidth: Any, layout: Layout) -> Array:
    """The root of a bandwidth given as ``h``, one ``h`` per axis, or ``H``."""
    dim = layout.dim
    if isinstance(bandwidth, Root):
        return abs(bandwidth.matrix).reshape(()) if dim == 1 else bandwidth.matrix
    bandwidth = layout.align(bandwidth, "bandwidth")
    if hasattr(bandwidth, "columns"):
        bandwidth = layout.align(bandwidth.T, "bandwidth")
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


def covariance_root(sample: Sample) -> Array:
    """The Cholesky factor of the unbiased weighted covariance."""
    points, shares = sample.points, sample.shares
    columns = _columns(sample) if is_traced(shares) else points.T
    found = _summary_of_file(points) if sample.streamed else summary(columns, shares)
    widths, factor = _factorise(*found, sample)
    return factor * widths[:, None] * _unbiased(sample)


def robust_root(sample: Sample) -> Array:
    """A root of a covariance that outliers and heavy tails do not inflate.

    Each axis takes the smaller of its standard deviation and the scale that its quartiles imply.
    The correlations are those of the bulk of the data.
    """
    columns = _columns(sample)
    xp = namespace(columns, sample.shares)
    centre, scales = _robust_scales(columns, sample)
    if sample.layout.dim == 1:
        return scales[:, None]
    # Weighting far rows down, unlike clipping them, leaves a flat subspace flat and so detected.
    distance = (abs(columns - centre[:, None]) / scales[:, None]).max(axis=0)
    near = 2 * xp.exp(matmul(sample.shares, xp.log1p(distance)))
    shares = sample.shares * (near / xp.maximum(distance, near)) ** 4
    widths, factor = _factorise(*summary(columns, shares / shares.sum()), sample)
    # Scaling the axes unequally would tilt a narrow kernel off the ridge that it should follow, so
    # the stronger the correlations, the more the axes share one correction.
    corrections, freedom = xp.log(scales / widths), xp.diagonal(factor).prod()
    corrections = freedom * corrections + (1 - freedom) * corrections.sum() / len(scales)
    return factor * (widths * xp.exp(corrections))[:, None]


def robust_scales(sample: Sample) -> tuple[Array, Array]:
    """The medians, and the scales of `robust_root` before any correlation."""
    centre, scales = _robust_scales(_columns(sample), sample)
    shifted = not is_traced(sample.points) and is_traced(sample.shares)
    return middle(sample.points) if shifted else centre, scales


RULES = {
    "auto": (robust_root, scott_factor),
    "scott": (covariance_root, scott_factor),
    "silverman": (covariance_root, silverman_factor),
}


def _summary_of_file(points: Array) -> tuple[Array, Array, Array]:
    """The `summary`, from that of each chunk."""
    size = streams.chunk_rows(points)
    chunks = [points[start : start + size] for start in range(0, len(points), size)]
    parts = (summary(c.T, np.full(len(c), 1 / len(c))) for c in chunks)
    means, units, matrices = map(np.array, zip(*parts, strict=True))
    shares = np.array(list(map(len, chunks))) / len(points)
    mean, own, between = summary(means.T, shares)
    unit = np.vstack([units * (matrices.diagonal(0, 1, 2) > 0), own]).max(axis=0)
    scales, matrices = np.vstack([units, own]) / unit, np.r_[matrices, between[None]]
    return mean, unit, np.einsum("k,ki,kij,kj->ij", np.r_[shares, 1], scales, matrices, scales)


def _columns(sample: Sample) -> Array:
    points = sample.points
    if is_traced(points):
        return points.T
    columns = np.array(points.T, np.float64, order="C")
    # Traced weights may round these to float32, and a rule does not depend on the location.
    return columns - middle(points)[:, None] if is_traced(sample.shares) else columns


def _unbiased(sample: Sample) -> Array:
    """What turns a standard deviation with divisor n into one with divisor n - 1."""
    if not is_traced(sample.size) and sample.size <= 1:
        raise _singular(sample, "a single row carries all the weight")
    return (1 - 1 / sample.size) ** -0.5


def _robust_scales(columns: Array, sample: Sample) -> tuple[Array, Array]:
    """Each column's median, and the smaller of two estimates of its standard deviation."""
    xp = namespace(columns, sample.shares)
    usual = _deviations(*summary(columns, sample.shares)[1:], sample) * _unbiased(sample)
    weighting = () if sample.uniform else (sample.shares, sample.size)
    low, median, high = quantiles(columns, (0.25, 0.5, 0.75), *weighting)
    rounding = 16 * np.finfo(sample.points.dtype).eps * abs(median)
    # Near zero, ties are blurred by the rounding of the larger numbers whose difference they were.
    rounding += 16 * np.finfo(np.float64).eps * xp.minimum(usual, 1)
    widths, tied = high - low, high - low <= rounding

    def from_the_rest() -> Array:
        # Half the rows share one value, so the distances of the others from it set the scale.
        distances = abs(columns - median[:, None])
        rest = xp.where(distances > rounding[:, None], sample.shares, 0)
        rest = xp.where(rest.any(axis=1, keepdims=True), rest, sample.shares)
        mass = rest.sum(axis=1, keepdims=True)
        (typical,) = quantiles(distances, (0.5,), rest / mass, xp.maximum(sample.size * mass, 1))
        return xp.where(tied, 2 * typical.astype(widths.dtype), widths)

    widths = if_any(tied, from_the_rest, widths)
    # Quartiles say nothing about fewer than four observations, as when one holds half the weight.
    return median, xp.where(
        (widths > 0) & (sample.size > 3.9), xp.minimum(usual, widths / _NORMAL_IQR), usual
    )


def _deviations(units: Array, matrix: Array, sample: Sample) -> Array:
    """The standard deviations in a `summary`, none of which may be zero."""
    xp = namespace(matrix)
    widths = units * xp.sqrt(matrix.diagonal())
    if xp is np and not widths.all():
        raise _singular(sample, f"column {widths.argmin()} is constant")
    return xp.where(widths > 0, widths, xp.nan)


def _factorise(means: Array, units: Array, matrix: Array, sample: Sample) -> tuple[Array, Array]:
    """Standard deviations and the correlation's Cholesky factor, if regular beyond rounding."""
    xp, dim, widths = namespace(matrix), len(matrix), _deviations(units, matrix, sample)
    if dim == 1:
        return widths, np.ones((1, 1), widths.dtype)
    correlation = matrix * (units / widths) * (units / widths)[:, None]
    # Rounding the data thickens a flat subspace, the more so the further it lies from zero.
    noise = np.finfo(sample.points.dtype).eps * (abs(means) / widths + 1)
    floor = xp.minimum((noise * noise).sum(), 1e-4) + 16 * dim * np.finfo(matrix.dtype).eps
    regular = xp.linalg.eigvalsh(constant(correlation))[0] > floor
    if xp is np and not regular:
        raise _singular(sample, "the rows lie on a line or plane, to within rounding")
    return xp.where(regular, widths, xp.nan), xp.linalg.cholesky(correlation)


def _singular(sample: Sample, cause: str) -> SingularDataError:
    rows, dim = sample.points.shape
    hint = f"; data has {rows} rows and {dim} columns, and {TRANSPOSE_HINT}" if rows < dim else ""
    return SingularDataError(
        f"a bandwidth rule needs data that vary in every direction, but their covariance is "
        f"singular: {cause}. Pass a number as bandwidth, or drop the redundant columns{hint}"
    )
