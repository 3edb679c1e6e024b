"""The interface of `scipy.stats.gaussian_kde`, as an adapter over `jaxdens.KDE`."""

from collections.abc import Callable
from functools import cached_property, partial
from types import GenericAlias
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxdens.boundary.arrays import as_floats
from jaxdens.boundary.checks import check_covariance
from jaxdens.boundary.samples import read_sample
from jaxdens.densities.bandwidth import rules
from jaxdens.densities.kde.estimate import KDE
from jaxdens.densities.multivariate import MultivariateNormal
from jaxdens.engine.arrays import matmul, widen

Floats = NDArray[np.float64]
Rule = str | float | Callable[["gaussian_kde"], float] | None


class gaussian_kde:  # noqa: N801
    """A drop-in for SciPy's Gaussian KDE. Points are columns, and results are NumPy float64.

    Parameters
    ----------
    dataset : (n,) or (d, n) array
    bw_method : {"scott", "silverman"}, float or callable, optional
        What sets ``factor``; a callable receives this object. The kernel's covariance is
        ``factor^2`` times the data's.
    weights : (n,) array, optional

    Examples
    --------
    >>> kde = gaussian_kde([-1.0, 0.0, 1.0], bw_method=1.0)
    >>> kde([0.0, 2.0]).round(6)
    array([0.294295, 0.100131])
    """

    def __init__(
        self, dataset: ArrayLike, bw_method: Rule = None, weights: ArrayLike | None = None
    ) -> None:
        rows = np.atleast_2d(dataset if np.ma.isMaskedArray(dataset) else np.asarray(dataset)).T
        if rows.size < 2:
            raise ValueError("dataset must have multiple elements")
        if weights is not None and np.ndim(weights) > 1:
            raise ValueError("weights must be one-dimensional")
        if len(rows) < rows.shape[1]:
            raise ValueError(
                f"dataset has more dimensions ({rows.shape[1]}) than samples ({len(rows)}); each "
                "column is one point here, so it may need transposing"
            )
        sample = read_sample(rows, weights)
        self.dataset = sample.points.astype(rows.dtype).T
        self.d, self.n = self.dataset.shape
        self.weights = sample.shares
        self.set_bandwidth(bw_method)

    def __class_getitem__(cls, item: Any) -> GenericAlias:
        return GenericAlias(cls, item)

    # These are lazy for subclasses that set `dataset`, `d` and `n` in a constructor of their own.
    @cached_property
    def weights(self) -> Floats:
        """The points' weights, which sum to one."""
        return np.full(self.n, 1 / self.n)

    @cached_property
    def neff(self) -> float:
        """The effective number of points."""
        return 1 / np.vecdot(self.weights, self.weights)

    @cached_property
    def _data_cho_cov(self) -> Floats:
        try:
            return rules.covariance_root(read_sample(self.dataset.T, self._uneven(), light=True))
        except rules.SingularDataError as error:
            raise np.linalg.LinAlgError(
                "dataset lies in a lower-dimensional subspace, so its covariance is singular; "
                "drop the redundant dimensions, or give jaxdens.KDE a bandwidth in data units"
            ) from error

    @property
    def inv_cov(self) -> Floats:
        """The inverse of the kernel's covariance."""
        whitening = np.linalg.inv(self.cho_cov)
        return whitening.T @ whitening

    def scotts_factor(self) -> float:
        """``neff^(-1 / (d + 4))``."""
        return rules.scott_factor(self.neff, self.d)

    def silverman_factor(self) -> float:
        """``(neff (d + 2) / 4)^(-1 / (d + 4))``."""
        return rules.silverman_factor(self.neff, self.d)

    covariance_factor: Any = scotts_factor

    def set_bandwidth(self, bw_method: Rule = None) -> None:
        """Choose the bandwidth again, by a new ``bw_method`` or by the current one."""
        named = {"scott": self.scotts_factor, "silverman": self.silverman_factor}
        if isinstance(bw_method, str) and bw_method in named:
            self.covariance_factor = named[bw_method]
        elif callable(bw_method):
            self.covariance_factor = partial(bw_method, self)
        elif np.isscalar(bw_method) and not isinstance(bw_method, str):
            self.covariance_factor = partial(np.float64, bw_method)
        elif bw_method is not None:
            raise ValueError(
                f"bw_method must be 'scott', 'silverman', a scalar or a callable, not {bw_method!r}"
            )
        self._compute_covariance()

    def _compute_covariance(self) -> None:
        # Private in SciPy too, but widely called after replacing `covariance_factor`.
        self.factor = self.covariance_factor()
        self.cho_cov = self._data_cho_cov * self.factor
        self.covariance = self.cho_cov @ self.cho_cov.T
        self.log_det = 2 * np.log(np.diag(self.cho_cov)).sum() + self.d * np.log(2 * np.pi)

    def evaluate(self, points: ArrayLike) -> Floats:
        """The density at ``(d, m)`` points, or at one ``(d,)`` point, with shape ``(m,)``."""
        return np.exp(self.logpdf(points))

    __call__ = evaluate

    def pdf(self, x: ArrayLike) -> Floats:
        """The same as `evaluate`."""
        return self.evaluate(x)

    def logpdf(self, x: ArrayLike) -> Floats:
        """The log of `evaluate`, exact where that underflows."""
        points = np.atleast_2d(as_floats(x, "points"))
        points = points.T if points.shape == (1, self.d) else points
        if points.ndim != 2 or len(points) != self.d:
            raise ValueError(
                f"points have shape {points.shape}, but the dataset has dimension {self.d}; "
                "pass one point a column"
            )
        return self._fitted().logpdf(points.T)

    def integrate_gaussian(self, mean: ArrayLike, cov: ArrayLike) -> float:
        """The integral of the density times a normal density."""
        centre, spread = np.atleast_1d(np.squeeze(mean)), np.atleast_2d(cov)
        for name, value, rank in (("mean", centre, 1), ("cov", spread, 2)):
            if value.shape != (self.d,) * rank:
                raise ValueError(f"{name} has shape {value.shape}, but needs dimension {self.d}")
        check_covariance(self.covariance + spread, "cov")
        normal = MultivariateNormal(centre.astype(np.float64), self.covariance + spread)
        return matmul(normal.pdf(self.dataset.T), self.weights)

    def integrate_kde(self, other: "gaussian_kde") -> float:
        """The integral of the product of two estimates."""
        if other.d != self.d:
            raise ValueError(f"the estimates differ in dimensionality: {self.d} and {other.d}")
        root = check_covariance(self.covariance + other.covariance, "cov")
        return self._estimate(root).pdf(other.dataset.T) @ other.weights

    def integrate_box_1d(self, low: float, high: float) -> float:
        """The mass between two bounds, accurate in both tails."""
        if self.d != 1:
            raise ValueError(f"integrate_box_1d needs a 1D estimate, not {self.d}D")
        return self.integrate_box(low, high)

    def integrate_box(
        self,
        low_bounds: ArrayLike,
        high_bounds: ArrayLike,
        maxpts: int | None = None,
        *,
        rng: Any = None,
    ) -> float:
        """The mass in a box. The rule is fixed, so ``maxpts`` and ``rng`` have no effect."""
        ends = np.array([np.broadcast_to(end, self.d) for end in (low_bounds, high_bounds)], float)
        sign = (-1) ** np.count_nonzero(ends[0] > ends[1])
        return sign * self._fitted().integrate(ends.min(axis=0), ends.max(axis=0))

    def resample(self, size: int | None = None, seed: Any = None) -> Floats:
        """``(d, size)`` draws, the same as SciPy's for the same seed."""
        size = int(self.neff) if size is None else size
        random: Any = np.random if seed is None else seed
        if isinstance(seed, int | np.integer):
            random = np.random.RandomState(seed)
        elif not hasattr(random, "multivariate_normal"):
            raise ValueError(f"seed must be an int, a RandomState or a Generator, not {seed!r}")
        noise = random.multivariate_normal(np.zeros(self.d), self.covariance, size)
        return noise.T + self.dataset[:, random.choice(self.n, size, p=self.weights)]

    def marginal(self, dimensions: ArrayLike) -> "gaussian_kde":
        """The estimate of the given dimensions alone."""
        axes = np.atleast_1d(dimensions)
        if axes.dtype.kind not in "iu":
            raise ValueError(f"dimensions must be integers, not {axes.dtype}")
        outside = axes[(axes < -self.d) | (axes >= self.d)]
        if outside.size:
            raise ValueError(f"dimensions {outside} are invalid in {self.d} dimensions")
        if len(set(axes % self.d)) < len(axes):
            raise ValueError(f"dimensions must be unique, not {axes}")
        return gaussian_kde(self.dataset[axes], self.covariance_factor(), self.weights)

    def _estimate(self, root: Floats) -> KDE:
        if not root.diagonal().all():
            raise np.linalg.LinAlgError(
                "the kernel's covariance is singular; bw_method must not be 0"
            )
        points = widen(self.dataset.T)
        return KDE(points, rules.Root(root), weights=self._uneven(), rtol=5e-11)

    def _uneven(self) -> Floats | None:
        """The weights, unless they are equal, which is quicker to work with."""
        return self.weights if np.ptp(self.weights) or len(self.weights) != self.n else None

    def _fitted(self) -> KDE:
        """The estimate for the attributes as they stand, which callers are free to change."""
        state = self.dataset, self.weights, self.cho_cov
        known, kde = vars(self).get("_kept", ((), None))
        if kde is None or not all(map(np.array_equal, state, known)):
            kde = self._estimate(self.cho_cov.astype(np.float64))
            self._kept = [np.copy(array) for array in state], kde
        return kde
