"""Gamma and beta functions in logs, with every derivative and without cancellation.

JAX's incomplete gamma and beta functions lack derivatives in their shapes, which censored fits
need. So under a trace a tail is a fixed quadrature.
"""

import math
from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np

from jaxdens.engine.arrays import Array, constant, namespace
from jaxdens.engine.elementary import polynomial

LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2
_STIRLING = (
    1 / 12,
    -1 / 360,
    1 / 1260,
    -1 / 1680,
    1 / 1188,
    -691 / 360360,
    1 / 156,
    -3617 / 122400,
)
_NODES = 64


def special(*arrays: Array) -> Any:
    """SciPy's special functions, or JAX's if any of the arrays belongs to it."""
    return import_module("scipy.special" if namespace(*arrays) is np else "jax.scipy.special")


def piecewise(
    first: Array,
    x: Array,
    inner: Callable[[Array], Array],
    outer: Callable[[Array], Array],
    at: float,
) -> Array:
    """``inner(x)`` where ``first``, else ``outer(x)``.

    Each sees ``at`` in place of the other's arguments, so neither spoils the other's derivative.
    """
    xp = namespace(first, x)
    return xp.where(first, inner(xp.where(first, x, at)), outer(xp.where(first, at, x)))


def normal_mass(low: Array, high: Array) -> Array:
    """Between known ends. Of an interval and its mirror image, the lower keeps its digits."""
    return special().ndtr(np.minimum(high, -low)) - special().ndtr(np.minimum(low, -high))


def log1mexp(x: Array) -> Array:
    """``log(1 - exp(x))``."""
    xp = namespace(x)
    return piecewise(x < -1, x, lambda x: xp.log1p(-xp.exp(x)), lambda x: xp.log(-xp.expm1(x)), -1)


def log1p_ratio(x: Array) -> Array:
    """``log(1 + x) / x``, smooth through zero."""
    series, edge = [(-1) ** k / (k + 1) for k in range(6)], float(np.finfo(x.dtype).eps) ** 0.2
    return _near_zero(x, series, lambda x: namespace(x).log1p(x) / x, edge)


def expm1_ratio(x: Array) -> Array:
    """``(exp(x) - 1) / x``, smooth through zero."""
    series = [1 / math.factorial(k + 1) for k in range(10)]
    return _near_zero(x, series, lambda x: namespace(x).expm1(x) / x)


def log_gamma_difference(x: Array, order: int) -> Array:
    """The difference of this order of ``log Gamma(1 - k x)`` over k = 0, 1, ..., by ``x^order``."""
    signs = {k: (-1) ** (order - k) * math.comb(order, k) for k in range(1, order + 1)}
    taylor = [0, np.euler_gamma, *(special().zeta(n) / n for n in range(2, 28))]
    series = [float(c) * sum(s * k**n for k, s in signs.items()) for n, c in enumerate(taylor)]

    def direct(x: Array) -> Array:
        return sum(sign * special(x).gammaln(1 - k * x) for k, sign in signs.items()) / x**order

    return _near_zero(x, series[order:], direct)


def _near_zero(
    x: Array, series: list[float], direct: Callable[[Array], Array], edge: float = 0.1
) -> Array:
    return piecewise(abs(x) < edge, x, lambda x: polynomial(series, x), direct, edge)


def stirling_error(a: Array) -> Array:
    """``log Gamma(a) - (a - 1/2) log a + a - log sqrt(2 pi)``."""
    # The series is exact to rounding from 8 up, and the recurrence takes a smaller `a` there. This
    # compiles several times sooner than `gammaln` with its two derivatives.
    xp, low = namespace(a), a < 8
    lifted, small = xp.where(low, a + 8, a), xp.where(low, a, 1)
    pairs = small * (small + 7)
    product = pairs * (pairs + 6) * (pairs + 10) * (pairs + 12)
    step = (small + 7.5) * xp.log(small + 8) - (small - 0.5) * xp.log(small) - 8 - xp.log(product)
    return polynomial(_STIRLING, 1 / lifted**2) / lifted + xp.where(low, step, 0)


def _log_bump(a: Array, ratio: Array) -> Array:
    """The log gamma density of shape ``a`` at ``ratio`` times its mean, less ``log sqrt(2 pi)``."""
    peak = namespace(a).log(a) / 2 + stirling_error(a)
    return special(a, ratio).xlogy(a - 1, ratio) - a * (ratio - 1) - peak


def log_gamma_density(a: Array, x: Array) -> Array:
    """At unit rate. The textbook formula would lose all its digits by ``a = 1e14``."""
    return _log_bump(a, x * (1 / a)) - LOG_ROOT_TWO_PI


def log_beta_density(a: Array, b: Array, x: Array, y: Array) -> Array:
    """At ``x``, with ``y = 1 - x`` given apart so that it can be small."""
    total = a + b
    scale = 1.5 * namespace(total).log(total) + stirling_error(total) - LOG_ROOT_TWO_PI
    return _log_bump(a, x * (total / a)) + _log_bump(b, y * (total / b)) + scale


def log_exponential_tail(log_x: Array, upper: bool) -> Array:
    """The log of the unit exponential law's mass above or below ``exp(log_x)``."""
    xp = namespace(log_x)
    if upper:
        return -xp.exp(log_x)
    return piecewise(log_x < -40, log_x, lambda y: y, lambda y: log1mexp(-xp.exp(y.clip(max=7))), 0)


def log_gamma_tail(a: Array, x: Array, upper: bool) -> Array:
    """The log of the unit-rate gamma law's mass above or below ``x > 0``."""
    xp = namespace(a, x)
    if xp is np:
        return np.log((special().gammaincc if upper else special().gammainc)(a, x))
    above = x > a + 1
    width = 1 / (abs(a - x) + x**0.5)

    def fall(t: Array) -> Array:
        t = xp.where(above, t, -t)
        return a * t - x * xp.expm1(t)

    reach = 40 * (width + xp.where(above, 0, 1 / a))
    tail = log_gamma_density(a, x) + xp.log(x) + _log_integral(fall, width, reach)
    return _complement_unless(above == upper, tail)


def log_beta_tail(a: Array, b: Array, x: Array, y: Array) -> Array:
    """The log of the beta law's mass below ``0 < x < 1``, with ``y = 1 - x``."""
    xp = namespace(a, b, x, y)
    if xp is np:  # The smaller of x and y holds the digits.
        a, b, x, y = np.broadcast_arrays(a, b, x, y)
        mass = special().betainc(a, b, x, out=np.empty(x.shape), where=x <= y)
        return np.log(special().betaincc(b, a, y, out=mass, where=~(x <= y)))
    below = x * (b + 1) < y * (a + 1)
    a, b, x, y = (xp.where(below, *pair) for pair in ((a, b), (b, a), (x, y), (y, x)))
    width, mirrored = 1 / (abs(a * y - b * x) + ((a + b) * x * y) ** 0.5), (x > y) & (a > 10)

    def fall(t: Array) -> Array:
        # Of two equal forms, take the one whose terms do not cancel.
        t = xp.where(mirrored, xp.minimum(t, 60), -t)
        power, share = xp.where(mirrored, b, a), xp.where(mirrored, y, x)
        return power * t - (a + b) * xp.log1p(share * xp.expm1(t))

    tail = log_beta_density(a, b, x, y) + xp.log(x * y)
    return _complement_unless(below, tail + _log_integral(fall, width, 40 * (width + 1 / a)))


def _complement_unless(kept: Array, log_mass: Array) -> Array:
    return piecewise(kept, log_mass, lambda same: same, log1mexp, -1)


def _log_integral(fall: Callable[[Array], Array], width: Array, reach: Array) -> Array:
    """``log`` of the integral of ``exp(fall(t))`` over ``t > 0``, by a double exponential rule.

    ``fall`` is the concave log density in the log or logit of x, counted from the tail's start.
    It changes over about ``width``, and is negligible beyond ``reach``.
    """
    xp, width = namespace(width), constant(width)
    step = (xp.log(constant(reach) / width) + 3.6) / (_NODES - 1)
    nodes = xp.arange(_NODES, dtype=step.dtype).reshape(-1, *[1] * step.ndim) * step - 3.6
    crowding = xp.exp(-nodes)
    t = xp.exp(nodes - crowding)
    return xp.log((xp.exp(fall(width * t)) * t * (1 + crowding)).sum(axis=0) * step * width)
