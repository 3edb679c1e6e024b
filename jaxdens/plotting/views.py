"""Where a density's mass lies, and so what a picture of it should cover."""

from typing import Any, NamedTuple, Self

import numpy as np

from jaxdens.boundary.layout import Layout
from jaxdens.densities import MultivariateNormal, moments
from jaxdens.densities.base import Density, ProperDensity
from jaxdens.densities.custom import CustomDensity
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
            points = host._sample(DRAWS, random)  # Not yet rounded to its dtype.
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
        if isinstance(self.density, CustomDensity):
            some = self.points[:: len(self.points) // 256 + 1]
            return bool(
                (some == some.round()).all() and not (self.density.pdf(some + 0.5) > 0).any()
            )
        source = getattr(self.density, "source", None)
        return getattr(self.density, "_discrete", hasattr(source, "logpmf"))

    @property
    def support(self) -> Array:
        """``(d, 2)``."""
        if isinstance(self.density, KDE):
            bumps = self.density._bumps
            return np.column_stack([end + bumps.origin for end in bumps.box.ends])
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
            return View(density._with({"_layout": Layout(density.dim)}).marginal(axes), points)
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


def window(points: Array, masses: Array = 1.0) -> Array:
    """``(d, 2)``: a little beyond the points, but short of the far end of a heavy tail."""
    masses = np.broadcast_to(masses, len(points))
    low, high = np.array([_visible(x, masses) for x in points.T]).T
    margin = np.where(high > low, 0.04 * (high - low), 1)
    return np.c_[low - margin, high + margin]


def _visible(x: Array, masses: Array) -> tuple[float, float]:
    """The reach of the bulk, and of any distant peak that is a hundredth as tall."""
    x, places = np.unique(x, return_inverse=True)
    totals = np.bincount(places, masses).cumsum() / masses.sum()
    low, high = x[totals.searchsorted([0.05, 0.95])]
    if low == high:
        return x[0], x[-1]
    k, spread = len(x) // 1000 + 3, high - low
    tall = (totals[k:] - totals[:-k]) * spread > 0.01 * (x[k:] - x[:-k])
    low, high = x[:-k][tall].min(initial=low), x[k:][tall].max(initial=high)
    x = x[(x >= low - 1.5 * spread) & (x <= high + 1.5 * spread)]
    return x[0], x[-1]


def nodes_along(x: Array, ends: Array, count: int) -> Array:
    """Even nodes, and as many again among the points, so that narrow clusters are resolved."""
    x, step = np.sort(x[(x >= ends[0]) & (x <= ends[1])]), (ends[1] - ends[0]) / count
    even, gaps = np.linspace(ends[0], ends[1], count), np.diff(x)
    if not gaps.size:
        return even
    # The root of a gap gives a cluster's edges more nodes than their share of the mass would.
    lengths, wide = np.sqrt(gaps.clip(max=step)).cumsum(), gaps > step
    among = x[lengths.searchsorted(np.linspace(0, lengths[-1], count))]
    return np.unique(np.r_[even, among, x[-1], x[:-1][wide], x[1:][wide]])


def _search(density: Density, random: np.random.Generator) -> Array:
    """Points for a density that has no sampler, by importance sampling that closes in on it."""
    shape = DRAWS, density.dim
    points = random.standard_normal(shape) * 10 ** random.uniform(-9, 12, (DRAWS, 1))
    proposal = -density.dim * np.log(np.linalg.norm(points, axis=1))
    # A law of counts may have no mass off the whole numbers.
    between = points[(points != points.round()).all(axis=1)]
    snap: Any = np.asarray if (density.logpdf(between) > -np.inf).any() else np.round
    for _ in range(40):
        logs = np.fmax(density.logpdf(snap(points)).ravel() - proposal, -np.inf)
        shares = np.exp(logs - logs.max())
        if shares.sum() ** 2 > DRAWS / 100 * (shares**2).sum():
            return snap(points[moments.choose(shares, random.random(DRAWS))])
        best = points[logs.argsort()[-DRAWS // 100 :]]
        steps = random.standard_t(3, shape)
        points = best[-1] + best.std(axis=0) * 2 * steps
        proposal = -2 * np.log1p(steps**2 / 3).sum(axis=1)
    raise ValueError(f"the mass of {density!r} was not found; draw its pdf() yourself")
