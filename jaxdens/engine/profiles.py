"""The kernels' shapes, as functions of the squared radius, with a peak of one."""

import math
from dataclasses import dataclass, replace

import numpy as np

from jaxdens.engine.arrays import Array, log_positive, namespace, sqrt_positive
from jaxdens.engine.elementary import polynomial


@dataclass(frozen=True)
class Profile:
    """A kernel's shape.

    With ``p = power``, it is ``exp(-r^p / p)`` if the support is unbounded, and otherwise
    ``sum_k coefficients[k] (1 - (r / R)^p)^k`` for ``r <= R``, where ``R^2 = reach``. The
    coefficients are not negative, so no digits cancel near the edge and the kernel is a mixture of
    beta laws. ``product`` multiplies one such shape per axis.

    Any ``distance`` but the Euclidean needs one ``h`` for all axes. The haversine is the arc
    between points on a sphere about the origin.
    """

    power: int
    reach: float = math.inf
    coefficients: tuple[float, ...] = ()
    product: bool = False
    distance: str = "euclidean"  # Or "manhattan", "chebyshev" or "haversine".

    @property
    def compact(self) -> bool:
        return self.reach < math.inf

    @property
    def gaussian(self) -> bool:
        return self.power == 2 and not self.compact and self.distance == "euclidean"

    @property
    def radial(self) -> "Profile":
        return replace(self, product=False)

    def shape(self, squared: Array) -> Array:
        """The height of a compact kernel at radius ``sqrt(squared)``."""
        if self.coefficients == (1.0,):
            return (squared <= self.reach).astype(squared.dtype)
        depth = 1 - self._raised(squared * (1 / self.reach))
        # A point exactly on the edge can round to a depth just above zero.
        inside = depth > 2 * np.finfo(squared.dtype).eps
        return polynomial(self.coefficients, namespace(depth).where(inside, depth, 0))

    def log_shape(self, squared: Array) -> Array:
        """The log height, with a zero derivative where it is minus infinity."""
        if not self.compact:
            return self._raised(squared) * (-1 / self.power)
        return log_positive(self.shape(squared))

    def radius(self, depth: Array) -> Array:
        """Beyond this, the log height is below ``-depth``."""
        return self.reach**0.5 if self.compact else (self.power * depth) ** (1 / self.power)

    def _raised(self, squared: Array) -> Array:
        """``r^power``, with a zero derivative at the cusp."""
        return squared if self.power == 2 else sqrt_positive(squared)


def _cosine_coefficient(k: int) -> float:
    """The coefficient of ``t^k`` in ``cos(pi/2 sqrt(1 - t))``. The tenth is 5e-15."""
    return math.fsum(
        (-1) ** (n + k) * math.comb(n, k) * (math.pi / 2) ** (2 * n) / math.factorial(2 * n)
        for n in range(k, k + 12)
    )


PROFILES = {
    "gaussian": Profile(2),
    "box": Profile(2, 0.25, (1.0,), product=True),
    "triangular": Profile(1, 1.0, (0.0, 1.0)),
    "epanechnikov": Profile(2, 5.0, (0.0, 1.0)),
    "exponential": Profile(1),
    "cosine": Profile(2, 1.0, (0.0, *map(_cosine_coefficient, range(1, 11)))),
    "tophat": Profile(2, 1.0, (1.0,)),
}


def get_profile(kernel: str, product: bool) -> Profile:
    """The named shape. The box is always a product; the Gaussian is the same either way."""
    profile = PROFILES[kernel]
    return replace(profile, product=True) if product and not profile.gaussian else profile
