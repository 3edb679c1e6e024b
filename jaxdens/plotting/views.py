"""Where a density's mass lies, and so what a picture of it should cover."""

from typing import Any, NamedTuple, Self

import numpy as np

from jaxdens.densities import MultivariateNormal, moments
from jaxdens.densities.base import Density, ProperDensity
from jaxdens.densities.histogram import Histogram
from jaxdens.densities.kde.estimate import KDE
from jaxdens.densities.knn import KNNDensity
from jaxdens.engine import roots
from jaxdens.engine.arrays import Array

DRAWS = 2**14


class View(NamedTuple):
    density: Any
    points: Array  # (n, d), spread as its mass is.

    @classmethod
    def of(cls, density: Density) -> Self:
        host: Any = density._host
        random = np.random.default_rng(0)
        if isinstance(host, ProperDensity):
            points = host.sample(DRAWS, random)
        elif isinstance(host, KNNDensity):  # Its mass is infinite, so its data stand in.
            rows, counts, shares = host._points
            masses = next(a for a in (shares, counts, np.ones(len(rows))) if a is not None)
            rows = rows[moments.choose(masses, (np.arange(DRAWS) + 0.5) / DRAWS)]
            points = roots.stretch(rows, host._root) + host._origin
        elif hasattr(getattr(host, "source", None), "rvs"):
            points = host.source.rvs(size=DRAWS, random_state=random)
        else:
            points = _search(host, random)
        return cls(host, np.asarray(points, np.float64).reshape(-1, density.dim))

    @property
    def discrete(self) -> bool:
        source = getattr(self.density, "source", None)
        return getattr(self.density, "_discrete", hasattr(source, "logpmf"))

    @property
    def support(self) -> Array:
        """``(d, 2)``."""
        low, high = self.density._support
        low = -np.inf if low is None else np.min(low) if self.density.dim == 1 else low
        high = np.inf if high is None else np.max(high) if self.density.dim == 1 else high
        return np.zeros((self.density.dim, 2)) + np.column_stack(np.broadcast_arrays(low, high))

    def marginal(self, axes: Array) -> "View":
        """Exact where that is quick, and otherwise estimated from the points."""
        density, points = self.density, self.points[:, axes]
        if list(axes) == list(range(density.dim)):
            return self
        if isinstance(density, MultivariateNormal) or getattr(density, "kernel", 0) == "gaussian":
            return View(density.marginal(axes), points)
        if isinstance(density, Histogram):
            return View(Histogram(points, [density.edges[k] for k in axes]), points)
        return smoothed(points, self.support[axes])

    def levels(self, masses: Array) -> Array:
        """The densities whose contours hold these masses."""
        if isinstance(self.density, KDE):
            return self.density.hdr_level(masses)
        return np.quantile(self.density.pdf(self.points), 1 - masses, method="lower")


def smoothed(points: Array, support: Array) -> View:
    """A kernel estimate, which a little noise keeps regular if the points lie on a line."""
    noise = np.random.default_rng(0).normal(size=points.shape) * np.ptp(window(points), axis=1)
    return View(KDE((points + noise / 1000).clip(*support.T), bounds=support, rtol=1e-3), points)


def window(points: Array) -> Array:
    """``(d, 2)``: a little beyond the points, but short of the far end of a heavy tail."""
    low, high = np.quantile(points, [0.05, 0.95], axis=0)
    reach = np.where(high > low, 1.5 * (high - low), np.inf)
    low, high = np.maximum(points.min(0), low - reach), np.minimum(points.max(0), high + reach)
    margin = np.where(high > low, 0.04 * (high - low), 1)
    return np.c_[low - margin, high + margin]


def _search(density: Density, random: np.random.Generator) -> Array:
    """Points for a density that has no sampler, by importance sampling that closes in on it."""
    shape = DRAWS, density.dim
    points = random.standard_normal(shape) * 10 ** random.uniform(-9, 12, (DRAWS, 1))
    proposal = -density.dim * np.log(np.linalg.norm(points, axis=1))
    for _ in range(40):
        logs = np.fmax(density.logpdf(points).ravel() - proposal, -np.inf)
        shares = np.exp(logs - logs.max())
        if shares.sum() ** 2 > DRAWS / 100 * (shares**2).sum():
            return points[moments.choose(shares, random.random(DRAWS))]
        best = points[logs.argsort()[-DRAWS // 100 :]]
        steps = random.standard_t(3, shape)
        points = best[-1] + best.std(axis=0) * 2 * steps
        proposal = -2 * np.log1p(steps**2 / 3).sum(axis=1)
    raise ValueError(f"the mass of {density!r} was not found; draw its pdf() yourself")
