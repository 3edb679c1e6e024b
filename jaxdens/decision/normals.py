"""Normal classes side by side: quick discriminants, and the laws of their log ratios."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxdens.boundary.arrays import subtract
from jaxdens.densities import MultivariateNormal, Normal
from jaxdens.densities.multivariate import invert_root
from jaxdens.engine.arrays import Array, constant, is_traced, matmul, namespace, slope_only
from jaxdens.engine.quadratic_forms import QuadraticForm


def structure_of(densities: Sequence[Any]) -> str | None:
    """Whether the covariances are "shared", "diagonal" or "full"; None unless all are normal."""
    if not all(isinstance(density, Normal | MultivariateNormal) for density in densities):
        return None
    first, *rest = matrices = [_moments(density)[1] for density in densities]
    if is_traced(*matrices):
        return "full"
    if all((matrix == first).all() for matrix in rest):
        return "shared"
    return "diagonal" if all(np.count_nonzero(m) == len(m) for m in matrices) else "full"


def _moments(density: Any) -> tuple[Array, Array]:
    host = density._host
    if isinstance(host, MultivariateNormal):
        return host._parameters()
    loc, scale = (a if is_traced(a) else np.float64(a) for a in (host.loc, host.scale))
    return loc[None], scale[None, None] ** 2


class Normals(NamedTuple):
    means: Array
    roots: Array  # Of the covariances: one, or one for each class.
    inverses: Array

    @classmethod
    def of(cls, densities: Sequence[Any], structure: str) -> "Normals":
        means, matrices = zip(*map(_moments, densities), strict=True)
        xp = namespace(*means, *matrices)
        roots = xp.linalg.cholesky(xp.stack(matrices[: 1 if structure == "shared" else None]))
        return cls(xp.stack(means), roots, invert_root(roots))

    def root(self, k: int) -> tuple[Array, Array]:
        return self.roots[k % len(self.roots)], self.inverses[k % len(self.roots)]

    def log_ratio(self, own: int, other: int) -> QuadraticForm:
        """The law of ``log p_own(x) - log p_other(x)``, for ``x`` from its own class."""
        (root, _), (_, inverse) = self.root(own), self.root(other)
        xp, gap = namespace(*self), matmul(inverse, self.means[own] - self.means[other])
        if len(self.roots) == 1:
            return QuadraticForm(0 * gap, gap, (gap * gap).sum() / 2)
        ratio = matmul(inverse, root)
        _, stretches, axes = xp.linalg.svd(constant(ratio))
        turned = matmul(ratio, axes.T)
        a, b, cross = (stretches**2 - 1) / 2, matmul(gap, turned), None
        if is_traced(ratio):  # The axes are held, since they have no derivative where they tie.
            cross = slope_only(matmul(turned.T, turned) / 2)
            a, cross = a + xp.diagonal(cross), cross * (1 - np.eye(len(a)))
        c = (gap * gap).sum() / 2 - xp.log(xp.diagonal(ratio)).sum()
        if xp is np and (abs(a) + abs(b) < 1e-12).all():  # The classes differ by rounding alone.
            a, b, c = 0 * a, 0 * b, 0 * c
        return QuadraticForm(a, b, c, cross)


class Scorer(NamedTuple):
    """Log densities, less anything that all the classes share at a point."""

    centre: Array  # None if the points are near enough to zero.
    factors: Array
    shifts: Array  # None if the scores are linear.
    constants: Array
    common: Array = None  # Terms that are the same in every class, and could only swamp the others.

    @classmethod
    def of(cls, normals: Normals, structure: str) -> "Scorer":
        (means, roots, inverses), xp = normals, namespace(*normals)
        centre = constant(xp.sort(means, axis=0)[len(means) // 2])
        if xp is np and abs(inverses @ centre).max() < 30 and structure != "diagonal":
            centre = None
        white = (inverses * (means if centre is None else means - centre)[:, None]).sum(axis=2)
        if structure == "shared":
            first = white[len(means) // 2]
            factors = matmul(white - first, inverses[0])
            return cls(centre, factors, None, -((white - first) * (white + first)).sum(axis=1) / 2)
        constants = -xp.log(xp.diagonal(roots, axis1=1, axis2=2)).sum(axis=1)
        differs = (inverses != inverses[0]).any(axis=(0, 2)) | (white != white[0]).any(axis=0)
        kept = 0.5**0.5 * (differs if xp is np else np.ones(len(differs), white.dtype))
        inverses, white = inverses * kept[:, None], white * kept
        factors = xp.diagonal(inverses, axis1=1, axis2=2) if structure == "diagonal" else inverses
        return cls(centre, factors, white, constants, None if xp is np else ~differs)

    def margins(self, points: Array, log_priors: Array) -> Array:
        """For two linear scores and known points, the second's lead over the first."""
        offsets = points if self.centre is None else points - self.centre
        margins = offsets @ (self.factors[1] - self.factors[0])
        margins += np.diff(self.constants + log_priors)
        return margins

    def __call__(self, points: Array) -> Array:
        """``(classes, m)``."""
        traced = is_traced(points, *self)
        columns = (points if self.centre is None else subtract(points, self.centre)).T
        product = matmul if traced else np.matmul
        if self.shifts is None:
            scores = product(self.factors, columns)
            scores += self.constants[:, None]
            return scores
        if self.factors.ndim == 2:
            white = self.factors[..., None] * columns
        else:
            white = product(self.factors.reshape(-1, len(columns)), columns)
            white = white.reshape(*self.shifts.shape, -1)
        white -= self.shifts[..., None]
        if not traced:
            return self.constants[:, None] - np.einsum("kdm,kdm->km", white, white)
        squares = white * white
        if self.common is not None:
            squares = jnp.where(self.common[:, None], slope_only(squares), squares)
        return self.constants[:, None] - squares.sum(axis=1)
