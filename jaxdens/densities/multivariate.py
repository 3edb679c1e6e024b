"""The multivariate normal density."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxdens.boundary.arrays import as_floats, describe, is_jax, keep, subtract, to_caller
from jaxdens.boundary.checks import check_covariance, require
from jaxdens.boundary.chunks import map_chunks
from jaxdens.boundary.layout import Layout
from jaxdens.boundary.random import Random
from jaxdens.densities.base import ProperDensity
from jaxdens.densities.bounded import Gamma
from jaxdens.densities.family import Kind
from jaxdens.densities.location_scale import Normal
from jaxdens.engine import plans
from jaxdens.engine.arrays import Array, is_traced, matmul, namespace, widen
from jaxdens.engine.entry import entry
from jaxdens.engine.normal_boxes import box_probability
from jaxdens.engine.special import LOG_ROOT_TWO_PI


class Ellipsoid(NamedTuple):
    """The points ``centre + axes @ (radii * u)`` for ``|u| <= 1``, the longest axis first."""

    centre: Array
    axes: Array  # One unit vector a column.
    radii: Array


class MultivariateNormal(ProperDensity):
    """``exp(-D^2 / 2) / sqrt(|2 pi covariance|)``, where ``D`` is the Mahalanobis distance.

    Parameters
    ----------
    loc : (d,) array
        The mean. If it is a pandas series, tables of points are matched to it by name.
    covariance : (d, d) array
        Symmetric and positive definite, in any units.

    Examples
    --------
    >>> normal = MultivariateNormal([0, 0], [[1, 0.6], [0.6, 1]])
    >>> normal.conditional({0: 1.0})
    MultivariateNormal(loc=[0.6], covariance=[[0.64]])
    """

    _kinds = {"loc": Kind.LOCATION, "covariance": Kind.COVARIANCE}
    _leaves, _static = tuple(_kinds), ("_layout",)
    loc: Array
    covariance: Array

    @entry
    def __init__(self, loc: ArrayLike, covariance: ArrayLike) -> None:
        mean = as_floats(loc, "loc")
        names = tuple(loc.index) if hasattr(loc, "loc") else None  # type: ignore[union-attr, arg-type]
        layout = Layout(mean.size, columns=names)
        table = layout.align(covariance, "covariance")
        matrix = as_floats(layout.align(getattr(table, "T", table), "covariance"), "covariance")
        if mean.ndim != 1 or not mean.size or matrix.shape != mean.shape * 2:
            raise ValueError(
                f"loc and covariance must have shapes (d,) and (d, d), not {mean.shape} and "
                f"{matrix.shape}; for independent axes pass np.diag(variances)"
            )
        root = check_covariance(matrix, "covariance")
        matrix = matrix / 2 + matrix.T / 2 + (0 * root.sum() if is_traced(root) else 0)
        mean = keep(Kind.LOCATION.check(mean, "loc"), like=loc)
        self._set(loc=mean, covariance=keep(matrix, like=covariance), _layout=layout)

    def mahalanobis(self, x: ArrayLike) -> Array:
        """The distance ``D`` (not its square) of points ``(..., d)`` from the mean."""
        return self._evaluate(lambda host, points: host._squared_distance(points) ** 0.5, x)

    @entry
    def whiten(self, x: ArrayLike) -> Array:
        """``L^-1 (x - loc)``, for the Cholesky factor ``L``. It makes draws standard normal."""
        points, shape = self._layout.read(x, "x")
        white = self._host._whiten(points).T.reshape(*shape, self.dim)
        return to_caller(white, self._dtype, isinstance(x, jax.Array))

    def marginal(self, axes: Any) -> Self:
        """The law of these axes, in this order: numbers or column names, or just one."""
        kept = self._layout.axes(axes)
        return self._derive(lambda loc, matrix: (loc[kept], matrix[kept][:, kept]), kept)

    def conditional(self, values: Mapping[Any, ArrayLike]) -> Self:
        """The law of the other axes, given ``{axis: value}``."""
        given, seen, kept = self._layout.split(values)

        def condition(loc: Array, matrix: Array) -> tuple[Array, Array]:
            # In the Cholesky factor with the given axes first, nothing has to be subtracted.
            order, k = np.r_[given, kept], len(given)
            root = namespace(matrix).linalg.cholesky(matrix[order][:, order])
            shift = matmul(root[k:, :k], matmul(invert_root(root[:k, :k]), seen - loc[given]))
            return loc[kept] + shift, matmul(root[k:, k:], root[k:, k:].T)

        return self._derive(condition, kept)

    def transform(self, A: ArrayLike, b: ArrayLike | None = None) -> Self:  # noqa: N803
        """The law of ``A x + b``, for a ``(k, d)`` matrix of rank k or one ``(d,)`` row."""
        rows, shift = as_floats(A, "A"), as_floats(0.0 if b is None else b, "b")
        rows = rows[None] if rows.ndim == 1 else rows
        if rows.ndim != 2 or rows.shape[1] != self.dim or shift.shape not in ((), rows.shape[:1]):
            raise ValueError(
                f"A and b must have shapes (k, {self.dim}) and (k,), not {rows.shape} and "
                f"{shift.shape}"
            )
        if not is_traced(rows):
            scaled = rows * abs(rows).max(axis=0).clip(1e-300) ** -1.0
            scaled /= abs(scaled).max(axis=1, keepdims=True).clip(1e-300)
            if np.linalg.matrix_rank(scaled) < len(rows):
                raise ValueError("A has dependent rows, so A x has no density; drop some of them")
        return self._derive(
            lambda loc, c: (matmul(rows, loc) + shift, matmul(matmul(rows, c), rows.T))
        )

    @entry
    def ellipsoid(self, mass: ArrayLike = 0.95) -> Ellipsoid:
        """The surface of equal density that holds this share of the mass."""
        share = as_floats(mass, "mass")
        share = require(share, (share >= 0) & (share < 1), "mass", "in [0, 1)", "pass a share")
        root = self._host._root()
        axes, lengths, _ = namespace(root).linalg.svd(root)
        parts = self._host.loc, axes, lengths * Gamma(self.dim / 2, 0.5).ppf(share) ** 0.5
        return Ellipsoid(*(to_caller(part, self._dtype, is_jax(self)) for part in parts))

    @entry
    def integrate(self, lower: ArrayLike | None = None, upper: ArrayLike | None = None) -> Array:
        """The mass in a box. An end is a ``(d,)`` array or one number; ``None`` is infinite.

        The result is the same each time. Its error is about 1e-10 up to three dimensions, 1e-7
        in four, and 1e-5 beyond.
        """
        loc, matrix = self._host._parameters()
        widths = namespace(matrix).diagonal(matrix) ** 0.5

        def standardise(end: Any, name: str, far: float) -> Array:
            end = as_floats(far if end is None else self._layout.align(end, name), name)
            if end.shape not in ((), (self.dim,)):
                raise ValueError(f"{name} must have shape ({self.dim},), not {end.shape}")
            xp, finite = namespace(end, loc, widths), abs(end) != np.inf
            return xp.where(finite, (xp.where(finite, end, 0) - loc) / widths, end)

        ends = standardise(lower, "lower", -np.inf), standardise(upper, "upper", np.inf)
        mass = box_probability(*ends, matrix / widths / widths[:, None])
        return to_caller(mass, self._dtype, is_jax(self, lower, upper))

    def cdf(self, x: ArrayLike) -> Array:
        """``P(X <= x)`` in one dimension. In more, use `integrate`."""
        return self._on_the_line(Normal.cdf, x)

    def sf(self, x: ArrayLike) -> Array:
        """``P(X > x)`` in one dimension."""
        return self._on_the_line(Normal.sf, x)

    def ppf(self, q: ArrayLike) -> Array:
        """The inverse of `cdf`."""
        return self._on_the_line(Normal.ppf, q)

    def __repr__(self) -> str:
        return (
            f"MultivariateNormal(loc={describe(self.loc)}, covariance={describe(self.covariance)})"
        )

    @property
    def _dtype(self) -> np.dtype[Any]:
        return np.result_type(self.loc.dtype, self.covariance.dtype)

    @property
    def _batched(self) -> bool:
        return bool(self.loc.ndim > 1)

    def _on_the_line(self, method: Callable[[Normal, Array], Array], x: ArrayLike) -> Array:
        return self._evaluate(lambda host, x: method(Normal(host.loc[0], host.var() ** 0.5), x), x)

    @entry
    def _derive(self, function: Callable[[Array, Array], Any], axes: Array = None) -> Self:
        """The normal law with ``function(loc, covariance)``, and the names of ``axes``."""
        parts = function(*self._host._parameters())
        derived = type(self)(*(to_caller(part, self._dtype, is_jax(self)) for part in parts))
        if self._layout.columns and axes is not None:
            derived._set(_layout=self._layout.only(axes))
        return derived

    def _parameters(self) -> tuple[Array, Array]:
        return widen(self.loc), widen(self.covariance)

    def _root(self) -> Array:
        return namespace(self.covariance).linalg.cholesky(self._parameters()[1])

    def _whiten(self, points: Array) -> Array:
        """``(d, m)`` columns."""
        return matmul(invert_root(self._root()), subtract(points, self._parameters()[0]).T)

    def _squared_distance(self, points: Array) -> Array:
        with np.errstate(all="ignore"):
            if is_traced(points, *jax.tree.leaves(self)):
                squared = (self._whiten(points) ** 2).sum(axis=0)
            else:  # In chunks that stay in the cache, where BLAS beats `matmul`'s einsum.
                inverse, loc = invert_root(self._root()), self._parameters()[0]
                squared = map_chunks(
                    lambda rows: ((inverse @ subtract(rows, loc).T) ** 2).sum(axis=0),
                    points,
                    max(256, plans.HOST_CHUNK // self.dim),
                    traced=False,
                )
        xp = namespace(squared)
        if xp is np and np.isfinite(squared).all():
            return squared
        return xp.where(xp.isinf(points).any(axis=1), abs(points).sum(axis=1), squared)

    def _log_density(self, x: Array) -> Array:
        """At one finite point under a trace, in the fewest operations, for a fit."""
        white = self._whiten(x[None])
        return self._log_peak() - (white * white).sum() / 2

    def _log_peak(self) -> Array:
        xp = namespace(self.covariance)
        return -xp.log(xp.diagonal(self._root())).sum() - self.dim * LOG_ROOT_TWO_PI

    def _logpdf(self, points: Array) -> Array:
        return self._log_peak() - self._squared_distance(points) / 2

    def _sample(self, n: int, random: Random) -> Array:
        return matmul(random.standard_normal((n, self.dim)), self._root().T) + self.loc

    def _mean(self) -> Array:
        return self.loc

    def _cov(self) -> Array:
        return self.covariance


def invert_root(root: Array) -> Array:
    """The inverse of each lower triangular matrix, whatever the units of its rows."""
    if namespace(root) is np:
        # An upper triangle is never pivoted. SciPy's solver would wake a second pool of threads.
        return np.linalg.inv(root.mT).mT
    identity = namespace(root).broadcast_to(np.eye(root.shape[-1], dtype=root.dtype), root.shape)
    return jax.scipy.linalg.solve_triangular(root, identity, lower=True)
