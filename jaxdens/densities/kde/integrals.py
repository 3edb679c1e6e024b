"""Integrals of one kernel's shape, at a bandwidth of one. Leading axes broadcast.

A *section* of a radial kernel holds some axes at a squared distance ``lift`` from its centre, and
integrates some ``hidden`` ones out. Marginals and conditionals are mixtures of sections.
"""

import math
from functools import cache

import numpy as np
from numpy.polynomial import Polynomial

from jaxdens.densities.kde import kernels
from jaxdens.engine.arrays import (
    Array,
    constant,
    log_positive,
    log_total,
    matmul,
    namespace,
    sqrt_positive,
)
from jaxdens.engine.elementary import polynomial
from jaxdens.engine.normal_boxes import sobol
from jaxdens.engine.profiles import Profile
from jaxdens.engine.special import piecewise, special

NODES = 24  # In one panel.
_RAYS = 12  # As a power of two.
_DEPTH = 36.0  # A shape is negligible this far below its greatest value, in logs.
_MILLS = [(-1) ** k * math.prod(range(1, 2 * k, 2)) / math.sqrt(2 * math.pi) for k in range(7)]


def tail(profile: Profile, z: Array, shift: Array = 0) -> Array:
    """The one-dimensional kernel's mass beyond ``z >= 0``, times ``exp(shift)`` if unbounded."""
    xp = namespace(z)
    if profile.compact:
        return polynomial(_tail_series(profile), xp.maximum(1 - z / profile.reach**0.5, 0))
    if not profile.gaussian:
        return xp.exp(shift - z) / 2
    if xp is np:
        return special().erfcx(z * 0.5**0.5) * np.exp(shift - z * z / 2) / 2
    # On jax 0.10, `erfcx` is zero over a range in which `erfc` underflows.
    far = z > (12 if z.dtype == np.float32 else 30)
    scaled = piecewise(
        far,
        z,
        lambda z: polynomial(_MILLS, 1 / (z * z)) / z,
        lambda z: special(z).erfc(z * 0.5**0.5) / 2,
        1,
    )
    return scaled * xp.exp(shift - xp.where(far, z * z / 2, 0))


def log_interval(profile: Profile, low: Array, high: Array, width: Array) -> Array:
    """Its log mass between two points, whose distance is given apart so that it can be tiny."""
    xp, eps = namespace(low, high), float(np.finfo(low.dtype).eps)
    low, high = low.clip(-1e15, 1e15), high.clip(-1e15, 1e15)
    flip = low + high < 0  # Mirror the interval to the side on which small tails keep their digits.
    low, high = xp.where(flip, -high, low), xp.where(flip, -low, high)
    beside, limit = low > 0, eps**-0.5 if profile.gaussian else np.inf
    # Further out, rounding would swamp the Gaussian's exponent, whose leading term is enough.
    past = (low - limit).clip(0) if profile.gaussian else 0
    near = xp.where(beside, xp.minimum(low, limit), -low)
    shift = 0 if profile.compact else constant(beside * near**profile.power / profile.power)
    inner, outer = (
        tail(profile, near, shift),
        tail(profile, xp.where(past > 0, limit + (high - low), high), shift),
    )
    logs = log_positive(xp.where(beside, inner, 1 - inner) - outer) - shift
    logs = logs - past * (limit + past / 2) if profile.gaussian else logs
    narrow = width < eps ** (1 / 3)
    if xp is np and not narrow.any():
        return logs
    height = profile.log_shape(((low + high) / 2) ** 2) - kernels.log_mass(profile, 1)
    return xp.where(narrow, height + log_positive(xp.where(narrow, width, 1)), logs)


def panel(
    profile: Profile, start: Array, end: Array, lift: Array, dim: int, shares: Array
) -> tuple[Array, Array]:
    """Places at these shares of the way outwards along a line, and the way's slope there.

    The line passes the centre at a squared distance ``lift``. It is cut where a kernel of ``dim``
    dimensions ends, and the places crowd where the shape changes fastest.
    """
    xp = namespace(start, end, lift)
    if profile.compact:
        far = sqrt_positive(profile.reach - lift)
    else:
        depth = _DEPTH + 2 * dim - profile.log_shape(constant(lift + start**2))
        far = sqrt_positive(profile.radius(depth) ** 2 - constant(lift))
    start, end = xp.clip(start, -far, far), xp.clip(end, -far, far)
    length, sign = abs(end - start), xp.where(end > start, 1, -1)
    if profile.compact:  # The shape may have a root at either end.
        steps, slopes = (
            length * (shares**2 * (3 - 2 * shares)),
            length * (6 * shares * (1 - shares)),
        )
    else:
        unit = 8.0 if profile.gaussian else 0.1
        rate = xp.log1p(length / unit)
        steps = unit * xp.expm1(rate * shares)
        slopes = rate * (steps + unit)
    return start + sign * steps, slopes


def interval(
    profile: Profile, low: Array, high: Array, lift: Array, dim: int, nodes: Array
) -> tuple[Array, Array]:
    """Two `panel`s that meet nearest the centre. Nodes in (-1, 1) pick one by their sign."""
    xp = namespace(low, high, lift)
    return panel(
        profile, xp.clip(0, low, high), xp.where(nodes < 0, low, high), lift, dim, abs(nodes)
    )


def log_section(profile: Profile, lift: Array, dim: int, within: Array = None) -> Array:
    """The log of the shape's integral over ``dim`` further axes, or over a ball in them."""
    if not dim:
        return profile.log_shape(lift)
    if within is None and section_cost(profile, dim) == 1:
        depth = 1 - lift / profile.reach
        series = kernels.beta_weights(profile, dim) / 2 * profile.reach ** (dim / 2)
        logs = log_positive(polynomial(series.tolist(), depth.clip(0)) + 0 * depth)
        return logs + dim / 2 * log_positive(depth) + kernels.log_sphere(dim)
    within = namespace(lift, within).asarray(np.inf if within is None else within, lift.dtype)
    return _log_shell(profile, lift, dim, 0 * lift, within)


def _log_shell(profile: Profile, lift: Array, dim: int, inner: Array, outer: Array) -> Array:
    shares, weights = (a.astype(lift.dtype) for a in panel_rule(NODES + 2 * dim))
    lift = lift[..., None]
    radii, slopes = panel(profile, inner[..., None], outer[..., None], lift, dim, shares)
    logs = profile.log_shape(lift + radii**2) + log_positive(slopes * weights)
    logs = logs + (dim - 1) * log_positive(radii) if dim > 1 else logs
    return log_total(logs, axis=-1) + kernels.log_sphere(dim)


def section_cost(profile: Profile, dim: int) -> int:
    """At how many nodes `log_section` takes the shape. A polynomial in r^2 needs no quadrature."""
    return 1 if not dim or (profile.compact and profile.power == 2) else NODES + 2 * dim


def log_radial_box(
    profile: Profile, hidden: int, lift: Array, lower: Array, upper: Array, root: Array
) -> Array:
    """The log of a section's integral over a box, one axis of the triangular ``root`` at a time."""
    if len(root) > 3:
        return _along_rays(profile, len(root) + hidden, lift, lower, upper, root)
    nodes, weights = (a.astype(lower.dtype) for a in box_rule(len(root)))
    lift, logs = lift[..., None], np.log(weights)
    places: list[Array] = []
    for k, own in enumerate(nodes):
        shift = sum(root[k, j] * place for j, place in enumerate(places))
        low, high = (
            (end[..., k, None].clip(-1e15, 1e15) - shift) / root[k, k] for end in (lower, upper)
        )
        place, slopes = interval(profile, low, high, lift, len(root) + hidden, own)
        lift, logs, places = lift + place**2, logs + log_positive(slopes), [*places, place]
    return log_total(logs + log_section(profile, lift, hidden), axis=-1)


def box_cost(profile: Profile, dim: int, hidden: int) -> int:
    """At how many nodes `log_radial_box` takes the shape."""
    if dim > 3:
        return 2**_RAYS * (NODES + 2 * (dim + hidden))
    return len(box_rule(dim)[1]) * section_cost(profile, hidden)


def _along_rays(
    profile: Profile, dim: int, lift: Array, lower: Array, upper: Array, root: Array
) -> Array:
    """In many axes: the mean over evenly spread directions of the integral within the box."""
    xp, halves = namespace(lift, lower, upper, root), special().ndtri(sobol(dim, _RAYS - 1))
    halves = (halves / np.linalg.norm(halves, axis=1, keepdims=True))[:, : len(root)]
    along = matmul(np.r_[halves, -halves].astype(lower.dtype), root.T)
    start, end = _crossing(lower, upper, along)
    start = start.clip(0)
    logs = _log_shell(profile, lift[..., None], dim, start, xp.maximum(start, end))
    return log_total(logs, axis=-1) - math.log(2**_RAYS)


def _crossing(lower: Array, upper: Array, along: Array, shift: Array = 0) -> tuple[Array, Array]:
    """The values of t at which each line ``shift + t along`` enters a box and leaves it."""
    xp = namespace(lower, upper, along, shift)
    along = xp.where(abs(along) > 1e-6, along, 1e-6)
    ends = [(end[..., None, :].clip(-1e9, 1e9) - shift) / along for end in (lower, upper)]
    return xp.minimum(*ends).max(axis=-1), xp.maximum(*ends).min(axis=-1)


def log_turned_box(profile: Profile, lower: Array, upper: Array, root: Array) -> Array:
    """The log mass in a box of a product kernel whose axes are turned.

    Its last axis is integrated exactly, along lines that are spread evenly by mass.
    """
    shift = matmul(_even_draws(profile, len(root) - 1).astype(lower.dtype), root[:, :-1].T)
    low, high = _crossing(lower, upper, root[:, -1], shift)
    return log_total(log_interval(profile, low, high, high - low), axis=-1) - math.log(len(shift))


@cache
def box_rule(dim: int) -> tuple[Array, Array]:
    """``(dim, n)`` nodes for `interval` and their weights, by Gauss's rule."""
    shares, weights = panel_rule(NODES // 2 if dim == 3 else NODES)
    picks = np.indices((2 * len(shares),) * dim).reshape(dim, -1)
    return np.r_[-shares, shares][picks], np.r_[weights, weights][picks].prod(axis=0)


@cache
def panel_rule(size: int) -> tuple[Array, Array]:
    nodes, weights = np.polynomial.legendre.leggauss(size)
    return (nodes + 1) / 2, weights / 2


@cache
def _tail_series(profile: Profile) -> list[float]:
    """The tail of a compact kernel, in powers of the share of the radius that it covers."""
    depth = 1 - Polynomial([1, -1]) ** profile.power
    series = Polynomial(profile.coefficients)(depth).integ()
    return (series.coef / (2 * series(1))).tolist()


@cache
def _even_draws(profile: Profile, dim: int) -> Array:
    z = np.linspace(0, profile.radius(20.0), 4097)[::-1]
    levels, tails = sobol(dim, 13), tail(profile, z)
    return np.sign(levels - 0.5) * np.interp(np.minimum(levels, 1 - levels), tails, z)
