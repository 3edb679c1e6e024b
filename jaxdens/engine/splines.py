"""The mathematics of a Gaussian sum on a grid, along one axis.

A point is spread over ``order`` nodes by a B-spline, the nodes are convolved with ``taps``, and a
query gathers with the same spline. The taps are the Gaussian with both splines divided out of its
Fourier transform, so the three steps compose to the Gaussian itself, apart from aliasing. Nothing
is negative, so errors stay relative far into the tails.

``width`` is the bandwidth in nodes. At ``r`` bandwidths from its centre, a filter ``f(d/dx)``
multiplies a Gaussian by the mean of ``f((r + i t) / width)`` over standard normal ``t``; that gives
both the taps and the size of the aliasing.
"""

import math
from functools import cache

import numpy as np

from jaxdens.engine.arrays import Array, namespace
from jaxdens.engine.elementary import polynomial

ORDERS = (4, 8, 12)  # Rows of other lengths do not fill whole vectors.
LEAST_WIDTH = 2.0  # Below this the spline's transform has zeros where the Gaussian's matters.
UNDERFLOW = 38.0  # Bandwidths at which a Gaussian leaves the range of float64.

_SINHC = [1 / (4**k * math.factorial(2 * k + 1)) for k in range(12)]  # sinh(z/2) / (z/2), in z^2.


@cache
def _pieces(order: int) -> tuple[tuple[float, ...], ...]:
    """Entry ``[j][a]`` multiplies ``fraction^j`` in the weight of node ``a``."""
    degree = order - 1

    def coefficient(j: int, whole: int) -> float:
        terms = (
            (-1) ** k * math.comb(order, k) * (whole - k) ** (degree - j) for k in range(whole + 1)
        )
        return sum(terms) * math.comb(degree, j) / math.factorial(degree)

    return tuple(tuple(coefficient(j, degree - a) for a in range(order)) for j in range(order))


def spline_weights(fraction: Array, order: int) -> Array:
    """``(..., order)`` weights for points this far past the node of index ``order / 2 - 1``."""
    *lower, total = np.array(_pieces(order), fraction.dtype)
    for row in lower[::-1]:
        total = total * fraction[..., None] + row
    return total


@cache
def _normal_rule() -> tuple[list[float], list[float]]:
    """Nodes and weights for the mean of an even function of a standard normal."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(20)
    return nodes[10:].tolist(), (weights[10:] / weights[10:].sum()).tolist()


def taps(reach: int, width: Array, order: int) -> Array:
    """The convolution's weights at offsets of ``0 .. reach`` nodes."""
    xp, (t, weights) = namespace(width), np.array(_normal_rule())
    r = xp.minimum(np.arange(reach + 1) / width, UNDERFLOW + 2)
    z = (r[:, None] + 1j * t) / width
    sharpening = (((1 / polynomial(_SINHC, z * z)) ** (2 * order)).real * weights).sum(axis=1)
    return xp.exp(-r * r / 2) * xp.maximum(sharpening, 0)


def aliasing(reach: int, width: float, order: int) -> Array:
    """For each of the `taps`, a bound on the relative error of what passes through it."""
    t, weights = np.array(_normal_rule())
    # The splines carry part of the distance between two points, and the tap only the rest.
    r = np.arange(reach + 1) / width / (1 - order / (6 * width**2))
    z = (r[:, None] + 1j * t) / width
    ratios = abs(z / (z + 2j * np.pi)) ** order + abs(z / (z - 2j * np.pi)) ** order
    return _IMAGES / 2 * (ratios * weights).sum(axis=1)


# Each of the two splines has an image on either side; the further ones add under a tenth.
_IMAGES = 4.5


def width_for(tolerance: float, distance: float, order: int) -> float:
    """About the width at which pairs ``distance`` bandwidths apart just meet the tolerance."""
    scale, width = (_IMAGES / tolerance) ** (1 / order) / (2 * math.pi), math.inf
    for _ in range(3):
        tap_distance = distance / (1 - order / (6 * width**2))
        width = max(LEAST_WIDTH, scale * math.sqrt(tap_distance**2 + order / 2))
    return width
