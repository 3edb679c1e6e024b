"""Fitting normal classes, whose covariances may be constrained, shrunk or singular."""

from typing import Any, NamedTuple

import numpy as np

from jaxdens.boundary.arrays import as_floats
from jaxdens.boundary.checks import check_choice, check_size, require
from jaxdens.decision.labels import Labelled
from jaxdens.densities import MultivariateNormal, Normal, moments
from jaxdens.densities.bandwidth.rules import SingularDataError
from jaxdens.engine.arrays import Array, constant, is_traced, matmul, namespace, power_of_two, widen

_FLOOR = 1e-9  # The share of its total variance that is given to a perfectly separating feature.


class Gaussians(NamedTuple):
    """In the ``units`` of each column, a covariance is ``gain * scatter / divisor + addition``.

    There is a scatter and a divisor for each class, or one for all. A diagonal one is a vector.
    """

    covariance: str
    units: Array
    means: Array
    masses: Array  # Each row's. They sum to the effective size.
    scatters: Array
    divisors: Array
    gain: Array
    additions: Array

    @property
    def pooled(self) -> bool:
        return self.covariance in ("shared", "spherical")

    @property
    def matrices(self) -> Array:
        divisors = self.divisors.reshape(-1, *[1] * (self.scatters.ndim - 1))
        return self.gain * self.scatters / divisors + self.additions

    def densities(self, data: Labelled) -> list[Any]:
        matrices, layout = self.matrices, data.sample.layout
        matrices = matrices if matrices.ndim == 3 else matrices[:, None] * np.eye(layout.dim)
        matrices = (matrices + matrices.mT) / 2
        densities: list[Any] = []
        for k, mean in enumerate(self.means):
            matrix = matrices[k % len(matrices)]
            if layout.flat:
                densities.append(Normal(mean[0], self.units[0] * matrix[0, 0] ** 0.5))
            else:
                matrix = matrix * self.units * self.units[:, None]
                densities.append(MultivariateNormal._unflatten((layout,), (mean, matrix)))
        return densities


def fit_gaussians(
    data: Labelled, covariance: str = "full", ddof: int = 0, shrinkage: Any = 0.0
) -> Gaussians:
    """See `fit_classifier`."""
    check_choice(covariance, "covariance", ("full", "shared", "spherical", "diagonal"))
    pull = as_floats(0.0 if shrinkage is None else shrinkage, "shrinkage").reshape(())
    pull = require(pull, (pull >= 0) & (pull <= 1), "shrinkage", "from 0 to 1", "pass a share")
    sample, dense, ddof = data.sample, covariance in ("full", "shared"), check_size(ddof, "ddof")
    xp, masses = namespace(sample.points, sample.shares, pull), sample.shares * sample.size
    points = widen(sample.points)
    members = data.members
    parts = [(points.take(rows, axis=0).T.copy(), masses[rows]) for rows in members]
    sizes = xp.stack([mass.sum() for _, mass in parts])
    centred = [moments.deviations(columns, mass / mass.sum()) for columns, mass in parts]
    means = xp.stack([mean for mean, _ in centred])
    spans = xp.stack([abs(offsets).max(axis=1) for _, offsets in centred]).max(axis=0)
    # Rounding alone can make a constant column vary, within or between the classes.
    noise, gaps = 4 * np.finfo(np.float64).eps * abs(means).max(axis=0), xp.ptp(means, axis=0)
    varies, idle = spans > noise, (spans <= noise) & (gaps <= noise)
    units = power_of_two(xp.where(varies, spans, xp.where(idle, 1 + abs(means[0]), gaps)))
    means = xp.where(idle, means[0], means)

    def scatter(offsets: Array, mass: Array) -> Array:
        scaled = offsets * (varies / units)[:, None]
        return matmul(scaled * mass, scaled.T) if dense else matmul(scaled * scaled, mass)

    scatters = xp.stack([scatter(c[1], part[1]) for c, part in zip(centred, parts, strict=True)])
    effective = xp.stack([sample.take(rows).size for rows in members]) if ddof else sizes
    within, divisors = scatters.sum(axis=0), sizes * (1 - ddof / effective)
    freedom = divisors.sum()
    if covariance in ("shared", "spherical"):
        scatters, divisors = within[None], freedom[None]
    if not is_traced(divisors) and divisors.min() <= 0:
        subject = (
            "the classes have"
            if len(divisors) == 1
            else f"class {data.labels.values[divisors.argmin()]!r} has"
        )
        raise ValueError(f"{subject} too few rows for ddof={ddof}; pass ddof=0, or more rows")
    within = within / xp.maximum(freedom, 1e-30)
    spread = (means - matmul(sizes, means) / sizes.sum()) / units * ~idle
    between = constant(matmul(spread.T * sizes, spread) / sizes.sum())
    variances = xp.diagonal(within) if dense else within
    floors = xp.where(idle, 1, _FLOOR * (constant(variances) + xp.diagonal(between)))

    if covariance == "spherical":
        common = xp.where(idle, 0, units).max()
        common = xp.where(common > 0, common, 1)
        relative = xp.where(idle, 0, units / common) ** 2
        scatters = (
            (scatters * relative).sum() / xp.maximum((~idle).sum(), 1) * xp.ones_like(scatters)
        )
        additions = xp.where(scatters > 0, 0, xp.maximum((floors * relative).max(), _FLOOR))
        units, gain = common + 0 * units, 1 + 0 * pull
        return Gaussians(covariance, units, means, masses, scatters, divisors, gain, additions)
    fit = Gaussians(
        covariance, units, means, masses, scatters, divisors, 1 - pull, pull * variances
    )
    if not dense:  # A class in which a column is constant is narrow there, but not a spike.
        floors = floors + 0.01 * constant(variances)
        return fit._replace(additions=fit.additions + xp.where(fit.matrices > 1e-28, 0, floors))
    additions = xp.diag(fit.additions + xp.where(varies, 0, floors))
    widths = xp.where(varies, constant(variances), 1) ** 0.5
    blur = (
        np.finfo(sample.points.dtype).eps * (abs(means).max(axis=0) / units / widths + 1) * varies
    )
    rounding = (len(units) + 2) * max(2 * np.finfo(within.dtype).eps, 1e-14)
    least = xp.minimum((blur * blur).sum(), 1e-4) + rounding  # A lesser eigenvalue counts as zero.
    filling = _fill(constant((1 - pull) * within + additions), between, varies, constant(least))
    fit = fit._replace(additions=additions + filling)
    return fit if fit.pooled else _check_regular(fit, data, constant(least))


def _correlations(matrices: Array) -> tuple[Array, Array]:
    xp = namespace(matrices)
    widths = xp.diagonal(matrices, axis1=-2, axis2=-1) ** 0.5
    scales = xp.where(widths > 0, widths, 1)
    scales = scales[..., None] * scales[..., None, :]
    return matrices / scales, scales


def _fill(within: Array, between: Array, varies: Array, least: Array) -> Array:
    """What to add for the directions in which no class varies.

    One in which the means agree gets a wide variance, and then drops out of every comparison. One
    in which they differ separates the classes perfectly, and gets a narrow variance.
    """
    xp, (matrix, scales) = namespace(within, between), _correlations(within)
    values, vectors = xp.linalg.eigh(matrix)
    flat = vectors * (values < least) * varies[:, None]
    if xp is np and not flat.any():
        return 0 * within
    gaps, turns = xp.linalg.eigh(matmul(matmul(flat.T, between / scales), flat))
    # A narrow variance that float32 can still hold beside the others is preferred.
    narrow = xp.maximum(xp.maximum(_FLOOR * gaps, xp.minimum(1e-4 * gaps, 1e-5)), 1e3 * least)
    sizes = xp.where(gaps > least * xp.maximum(gaps.max(), 1), narrow, 1)
    directions = matmul(flat, turns)
    return matmul(directions * sizes, directions.T) * scales


def _check_regular(fit: Gaussians, data: Labelled, least: Array) -> Gaussians:
    matrices = constant(fit.matrices)
    xp, tiny = namespace(matrices), namespace(matrices).diagonal(matrices, axis1=1, axis2=2) < 1e-28
    regular = (xp.linalg.eigvalsh(_correlations(matrices)[0])[:, 0] > least) & ~tiny.any(axis=1)
    if xp is not np:
        return fit._replace(gain=fit.gain * xp.where(regular.all(), 1, np.nan))
    if not regular.all():
        k = regular.argmin()
        rows, dim = (data.codes == k).sum(), len(fit.units)
        cause = (
            f"column {tiny[k].argmax()} is constant in it"
            if tiny[k].any()
            else "its rows lie on a line or plane"
        )
        cause = f"it has {rows} rows for {dim} columns" if rows <= dim else cause
        raise SingularDataError(
            f"class {data.labels.values[k]!r} has a singular covariance: {cause}; pass "
            'shrinkage=0.1, or covariance="shared" or "diagonal"'
        )
    return fit
