"""Parzen windows whose radius is a Manhattan, Chebyshev or great-circle distance."""

import math
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.linalg import norm

from jaxdens.boundary.checks import require
from jaxdens.boundary.random import Random
from jaxdens.boundary.samples import Sample
from jaxdens.boundary.sums import KernelSum
from jaxdens.densities import moments
from jaxdens.densities.base import Density
from jaxdens.densities.kde import integrals, kernels
from jaxdens.engine.arrays import Array
from jaxdens.engine.neighbours import POWERS, log_ball
from jaxdens.engine.profiles import Profile


class MetricKDE(Density):
    """``sum_i w_i K(distance(x, x_i) / h)``, scaled to mass one, for known float64 arrays."""

    _leaves, _static = ("_points", "_shares", "_width"), ("_layout", "_profile", "_rtol")
    _points: Array
    _shares: Array
    _width: Array
    _profile: Profile
    _rtol: float

    def __init__(self, sample: Sample, width: float, profile: Profile, rtol: float) -> None:
        self._set(_layout=sample.layout, _profile=profile, _rtol=rtol)
        self._set_leaves(self._place(sample.points), sample.shares, np.array(width), like=None)

    @property
    def _dtype(self) -> np.dtype[Any]:
        return np.dtype(np.float64)

    @property
    def _shape(self) -> Profile:
        return replace(self._profile, distance="euclidean")

    @cached_property
    def _sums(self) -> KernelSum:
        arrays = self._points, self._shares, self._width
        return KernelSum(*arrays, self._profile, self._dtype, self._rtol)

    def _logpdf(self, points: Array) -> Array:
        return self._sums(self._place(points)) - self._keep("mass", self._log_mass)

    def _place(self, points: Array) -> Array:
        return points.copy()

    def _log_mass(self) -> float:
        """Every norm's balls grow alike, so only the unit ball's volume differs."""
        balls = log_ball(self.dim, POWERS[self._profile.distance]) - log_ball(self.dim, 2)
        return kernels.log_mass(self._shape, self.dim) + balls + self.dim * math.log(self._width)

    def _sample(self, n: int, random: Random) -> Array:
        return self._scatter(
            self._points[moments.choose(self._shares, random.random((n,)))], random
        )

    def _scatter(self, centres: Array, random: Random) -> Array:
        """A Euclidean draw's radius, along a direction from a law that is even on the spheres."""
        power, steps = POWERS[self._profile.distance], 2 * random.random(centres.shape) - 1
        steps = np.sign(steps) * random.standard_exponential(steps.shape) if power == 1 else steps
        radii = norm(kernels.draw(self._shape, len(centres), self.dim, random), axis=1)
        return centres + steps * (self._width * radii / norm(steps, power, 1))[:, None]


class SphereKDE(MetricKDE):
    """The same for rows of latitude and longitude in radians. The density is per steradian."""

    def _place(self, points: Array) -> Array:
        if self.dim != 2:
            raise ValueError(
                f"the haversine metric needs two columns, latitude and longitude, not {self.dim}"
            )
        latitude, longitude = points.T
        remedy = "pass latitude and then longitude, both in radians"
        require(latitude, abs(latitude) <= math.pi / 2 + 1e-6, "latitude", "within pi/2", remedy)
        ring = np.cos(latitude)
        return np.c_[ring * np.cos(longitude), ring * np.sin(longitude), np.sin(latitude)]

    def _rings(self, shares: Array) -> tuple[Array, Array]:
        """Angles at these shares of the way out from a kernel's centre, and the mass per share."""
        zero, end = np.zeros(()), np.pi / self._width
        radii, slopes = integrals.panel(self._shape, zero, end, zero, 2, shares)
        angles, heights = radii * self._width, np.exp(self._shape.log_shape(radii**2))
        return angles, 2 * np.pi * np.sin(angles) * heights * slopes * self._width

    def _log_mass(self) -> float:
        shares, weights = integrals.panel_rule(4 * integrals.NODES)
        return math.log(self._rings(shares)[1] @ weights)

    def _scatter(self, centres: Array, random: Random) -> Array:
        angles, masses = self._rings(np.linspace(0, 1, 2**14))
        totals = np.append(0, (masses[1:] + masses[:-1]).cumsum())
        angles = np.interp(random.random((len(centres), 1)), totals / totals[-1], angles)
        bearings = np.cross(centres, random.standard_normal(centres.shape))
        bearings /= norm(bearings, axis=1, keepdims=True)
        x, y, z = (np.cos(angles) * centres + np.sin(angles) * bearings).T
        return np.c_[np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)]
