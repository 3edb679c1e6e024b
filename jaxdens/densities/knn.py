"""The kN-nearest-neighbour density."""

import math
from functools import cached_property, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from jaxdens.boundary import calls
from jaxdens.boundary.arrays import fresh, result_type, subtract
from jaxdens.boundary.checks import check_choice, check_size
from jaxdens.boundary.samples import Sample, choose_origin, read_sample
from jaxdens.densities import moments
from jaxdens.densities.balls import BallFinder, Balls, Points, traced_balls
from jaxdens.densities.bandwidth.rules import SingularDataError, covariance_root
from jaxdens.densities.base import Density
from jaxdens.engine import roots
from jaxdens.engine.arrays import Array, constant, is_traced, matmul, namespace, widen
from jaxdens.engine.entry import entry
from jaxdens.engine.neighbours import POWERS, log_ball, typical_size
from jaxdens.engine.special import special

_POWERS = POWERS | {"mahalanobis": 2}
_trace = jax.jit(traced_balls, static_argnums=(2, 4))


class KNNDensity(Density):
    """``p(x) = k / (N V)``, where ``V`` is the volume of the least ball at x with k observations.

    Where ties give that ball no size, it grows to the nearest other point, and k becomes the number
    of observations in it. The estimate has infinite mass, so it has no sampler, moments or cdf.

    Parameters
    ----------
    data : (n,) or (n, d) array
    k : int, optional
        The default is ``round(sqrt(N))``.
    metric : {"euclidean", "mahalanobis", "manhattan", "chebyshev"}
        Mahalanobis distances use the data's covariance, and so do not depend on units.
    weights : (n,) array, optional
        ``k / N`` becomes the share of the weight that the k neighbours have.
    counts : (n,) array, optional
        How often each row occurred.
    dtype : {"float32", "float64"}, optional
        Of results. Outside a trace, distances are always exact in float64.

    Examples
    --------
    >>> knn = KNNDensity([0.0, 1.0, 3.0, 7.0, 12.0], k=2)
    >>> print(knn.kth_distance(6.0), f"{knn.pdf(6.0):.4f}")
    3.0 0.0667
    """

    _leaves = ("_points", "_origin", "_root", "_count", "_zero", "_source")
    _static = ("_layout", "k", "metric")
    _points: Points  # Less the origin, and divided by the root.
    _origin: Array
    _root: Array  # A power of two, or the covariance's factor.
    _count: Array
    _zero: Array
    _source: Array  # A zero of the type that the rows came in.
    k: int
    metric: str

    @entry
    def __init__(
        self,
        data: ArrayLike,
        k: int | None = None,
        *,
        metric: str = "euclidean",
        weights: ArrayLike | None = None,
        counts: ArrayLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        sample = read_sample(data, weights, counts, light=True)
        points, repeats = sample.points, sample.counts
        if sample.weights is not None:
            repeats = (sample.weights > 0) * (1.0 if repeats is None else repeats)
        count = np.float64(len(points)) if repeats is None else repeats.sum()
        self._set(
            _layout=sample.layout,
            k=_read_k(k, count),
            metric=check_choice(metric, "metric", _POWERS),
        )
        points = widen(points)
        root = _covariance_root(sample) if metric == "mahalanobis" else typical_size(points)
        if is_traced(points, sample.shares):
            valid = jnp.isfinite(points).all() & (sample.size > 0) & (count >= self.k)
            root = root * jnp.where(valid, 1, np.nan)
        narrow = not is_traced(points) and self.dim > 1 and calls.lacks(sample.points.dtype)
        working = np.dtype(np.float32) if narrow else points.dtype
        origin = choose_origin(sample._replace(points=points), roots.axis_units(root), working)
        self._set(_origin=origin, _root=root)
        shares = None if sample.weights is None else sample.shares
        types = result_type(dtype, sample.points), result_type(None, sample.points)
        placed = Points(self._place(points), repeats, shares)
        self._set_leaves(placed, origin, root, count, *types, like=data)

    def kth_distance(self, x: ArrayLike) -> Array:
        """The distance from each point to its k-th neighbour, which ties may make zero."""
        return self._evaluate(KNNDensity._kth_distance, x)

    def loo_logpdf(self) -> Array:
        """The log density at each row, from the other observations, with shape ``(n,)``."""
        return self._compute(lambda host: host._leave_out()[0])

    def entropy(self) -> Array:
        """Kozachenko and Leonenko's estimate of the entropy in nats. A small k has least bias.

        Examples
        --------
        >>> x = np.random.default_rng(0).normal(size=20_000)
        >>> print(f"{KNNDensity(x, k=4).entropy():.1f}")  # log(2 pi e) / 2
        1.4
        """
        return self._compute(KNNDensity._entropy)

    def __repr__(self) -> str:
        rows = getattr(self._points.rows, "shape", ("?", "?"))[-2]
        return f"KNNDensity(n={rows}, dim={self.dim}, k={self.k}, metric={self.metric!r})"

    @property
    def _dtype(self) -> np.dtype[Any]:
        return self._zero.dtype

    @property
    def _batched(self) -> bool:
        return bool(self._points.rows.ndim > 2)

    @cached_property
    def _finder(self) -> BallFinder:
        return BallFinder(jax.tree.map(widen, self._points), _POWERS[self.metric])

    def _place(self, points: Array) -> Array:
        offsets = (
            subtract(points, self._origin)
            if is_traced(points, self._origin)
            else points - self._origin
        )
        if self._root.ndim:
            return matmul(offsets, roots.whitening(self._root, self.dim))
        offsets /= self._root
        return offsets

    def _blur(self, placed: Array, given: np.dtype[Any]) -> Array:
        """How far rounding may have moved points of this type from rows that they stand for."""
        xp, fine, coarse = namespace(placed), np.finfo(float).eps, np.finfo(np.float32).eps
        undo = abs(roots.whitening(self._root, self.dim)) if self._root.ndim else None
        sizes, origin = _longest(placed), abs(self._origin)
        origin = origin.max() / self._root if undo is None else matmul(origin, undo).max()
        # The limits keep one column that is far from zero from blurring the others.
        blur = xp.minimum(fine * (sizes + origin) + 1e-13, 1e-6)
        if given != self._source.dtype or placed.dtype == np.float32:
            moved = (sizes + origin) if given != self._source.dtype else origin + 0 * sizes
            blur = blur + xp.minimum(coarse * moved, 1e-4)
        if undo is None:
            return blur
        terms = matmul(matmul(abs(placed), abs(self._root.T)), undo).max(axis=1)
        return blur + 4 * self.dim * np.finfo(placed.dtype).eps * terms

    def _balls(self, placed: Array, k: int, given: np.dtype[Any]) -> Balls:
        blur = self._blur(placed, given)
        if not is_traced(placed, *jax.tree.leaves(self)):
            return self._finder(widen(placed), k, blur)
        dtype = jnp.result_type(placed, self._points.rows)
        arrays = jax.tree.map(lambda a: jnp.asarray(a, dtype), fresh((self._points, placed, blur)))
        # The barrier keeps XLA from sorting known rows as it compiles, which is very slow.
        points, placed, blur = jax.lax.optimization_barrier(arrays)
        return _trace(points, placed, k, constant(blur), _POWERS[self.metric])

    def _at(self, points: Array) -> tuple[Balls, Array]:
        """The balls, and what to add to a distance: infinity or NaN for a point that is so."""
        xp, finite = namespace(points), namespace(points).isfinite(points)
        if xp is np and finite.all():
            return self._balls(self._place(widen(points)), self.k, points.dtype), 0
        excess = xp.where(finite, 0, abs(constant(points))).sum(axis=1)
        placed = self._place(xp.where(finite, widen(points), 0))
        return self._balls(placed, self.k, points.dtype), excess

    def _kth_distance(self, points: Array) -> Array:
        if not len(points):
            return np.zeros(0)
        balls, excess = self._at(points)
        return (
            balls.distance * (1 + 0 * self._root.sum() if self._root.ndim else self._root) + excess
        )

    def _logpdf(self, points: Array) -> Array:
        if not len(points):
            return np.zeros(0)
        balls, excess = self._at(points)
        share = balls.count / self._count if balls.share is None else balls.share
        return self._log_density(share, balls.radius) - excess

    def _log_density(self, share: Array, radius: Array) -> Array:
        xp, dim, power = namespace(share, radius), self.dim, _POWERS[self.metric]
        log_volume = log_ball(dim, power) + roots.log_volume(self._root, dim)
        with np.errstate(divide="ignore"):
            return xp.log(share) - dim * xp.log(radius) - log_volume

    def _leave_out(self) -> tuple[Array, Array]:
        """Each row's log density, and the number of neighbours that it rests on."""
        (rows, counts, shares), total = self._points, self._count
        if not is_traced(total) and total <= self.k:
            raise ValueError(f"leaving one out needs over k = {self.k} observations; lower k")
        # A row is its own nearest neighbour, unless it has no weight.
        balls = self._balls(rows, self.k + 1, self._source.dtype)
        own = 1 if counts is None else 1.0 * (counts > 0)
        xp = namespace(balls.radius)
        if counts is not None and (is_traced(counts) or not counts.all()):
            balls = jax.tree.map(
                lambda a, b: xp.where(own, a, b),
                balls,
                self._balls(rows, self.k, self._source.dtype),
            )
        count = balls.count - own
        if shares is None:
            share = count / (total - own)
        else:
            left = shares / xp.maximum(counts, 1)
            share = (balls.share - left) / (moments.sum_of_others(shares) + shares - left)
        return self._log_density(share, balls.radius) + xp.where(total > self.k, 0, np.nan), count

    def _entropy(self) -> Array:
        (_, counts, shares), total, (values, count) = self._points, self._count, self._leave_out()
        xp, digamma = namespace(values), special(values).digamma
        terms = xp.log(count / (total - 1)) - digamma(count) + digamma(total) - values
        if counts is None:
            return terms.mean()
        shares = counts / total if shares is None else shares
        return (shares * xp.where(shares > 0, terms, 0)).sum()


def _longest(points: Array) -> Array:
    """Each row's largest size. NumPy is slow along rows of a few elements."""
    sizes = abs(points)
    return reduce(namespace(sizes).maximum, sizes.T) if sizes.shape[1] < 8 else sizes.max(axis=1)


def _read_k(k: int | None, count: Array) -> int:
    if k is None:
        if is_traced(count):
            raise TypeError("the default k depends on traced weights or counts; pass k")
        return round(math.sqrt(count))
    k = check_size(k, "k")
    if k < 1 or (not is_traced(count) and k > count):
        most = "" if is_traced(count) else f", {count:,.0f}"
        raise ValueError(f"k must be from 1 to the number of observations{most}, not {k}")
    return k


def _covariance_root(sample: Sample) -> Array:
    try:
        return covariance_root(sample._replace(shares=sample.shares + 0))
    except SingularDataError as error:
        raise SingularDataError(
            "the Mahalanobis metric needs data that vary in every direction, but their covariance "
            "is singular; drop constant or redundant columns, or pass another metric"
        ) from error
