"""The moments, extent and highest-density levels of a sum of kernels."""

from functools import partial
from typing import Any

import numpy as np

from jaxdens.boundary import calls
from jaxdens.boundary.arrays import fresh
from jaxdens.boundary.chunks import map_chunks
from jaxdens.boundary.random import EvenDraws
from jaxdens.densities import moments
from jaxdens.densities.domain import CLOSED, Domain
from jaxdens.densities.kde import folding, integrals, kernels
from jaxdens.densities.kde.bumps import Bumps
from jaxdens.densities.kde.terms import Bump, standardise
from jaxdens.engine import plans, roots
from jaxdens.engine.arrays import Array, constant, log_positive, matmul, namespace
from jaxdens.engine.special import LOG_ROOT_TWO_PI, normal_mass

_DRAWS = 15  # As a power of two.


def mean(bumps: Bumps) -> Array:
    shifts = 0 if bumps.domain is None else _folded(bumps)[0] * bumps.widths
    return moments.deviations((bumps.points + shifts).T, bumps.shares)[0] + bumps.origin


def cov(bumps: Bumps) -> Array:
    """That of the kernels' means, plus the mean of their own."""
    centres, weights = bumps.points, bumps.shares * _variances(bumps)
    within = weights.sum() * roots.matrix(bumps.root, bumps.dim)
    if bumps.domain is not None:
        shifts, spreads, slopes = _folded(bumps)
        centres = centres + shifts * bumps.widths
        # This is exact unless one kernel is folded along two axes, where it is the leading term.
        within = within * matmul(slopes.T * weights / weights.sum(), slopes)
        diagonal = matmul(bumps.shares, spreads) * bumps.widths**2
        within = namespace(within).where(np.eye(bumps.dim, dtype=bool), diagonal, within)
    _, units, matrix = moments.summary(centres.T, bumps.shares)
    return matrix * units * units[:, None] + within


def extent(bumps: Bumps) -> Array:
    """``(d, 2)``: the walls, or else three of each kernel's standard deviations past its centre."""
    margins = 3 * _variances(bumps)[:, None] ** 0.5 * bumps.widths
    centres, live = bumps.box.fold(bumps.points), bumps.shares[:, None] > 0
    xp = namespace(centres, live, margins)
    low = xp.where(live, centres - margins, np.inf).min(axis=0)
    high = xp.where(live, centres + margins, -np.inf).max(axis=0)
    walls = bumps.box.ends
    xp = namespace(low, *walls)
    # A lone wall far from the data would only waste nodes.
    closed = abs(walls[1] - walls[0]) < np.inf
    ends = (
        xp.where(closed, walls[0], xp.maximum(low, walls[0])),
        xp.where(closed, walls[1], xp.minimum(high, walls[1])),
    )
    return xp.stack(ends, axis=1) + bumps.origin[:, None]


def levels(bumps: Bumps, masses: Array) -> Array:
    """For each mass, the density whose contour holds it, from evenly spread draws.

    Half of them come from wider kernels, so that the outer contours have draws beyond them.
    """
    if not len(masses):
        return masses
    wider = bumps._with({"root": bumps.root * (1 + 1.5 / bumps.dim**0.5)})
    parts = [part.draw(2**_DRAWS, EvenDraws(_DRAWS)) for part in (bumps, wider)]  # type: ignore[arg-type]
    draws = constant(namespace(*parts).concatenate(parts))
    logs, others = bumps.at(draws), constant(wider.at(draws))
    xp = namespace(logs)
    # The draws stay fixed, so these weights carry the derivative of where the mass lies.
    live = logs > -np.inf
    logs = xp.where(live, logs, constant(logs).max())
    weights = live * xp.exp(logs - xp.logaddexp(constant(logs), others))
    top, shares = constant(logs).max(), weights / weights.sum()

    def level(mass: Array) -> Array:
        width = constant(namespace(mass).minimum(mass, 1 - mass)) / 8
        middle = (1 - mass - width / 2) / (1 - width)
        return moments.quantiles((logs - top)[None], [middle], shares, 1 / width)[0][0]

    xp = namespace(logs, masses)
    return xp.exp(xp.stack(list(map(level, masses))) + top)


def _variances(bumps: Bumps) -> Array:
    """Of each kernel along an axis, in squared bandwidths."""
    order = bumps.dim + bumps.hidden
    if bumps.lifts is None:
        return bumps.scales**2 * kernels.variance(bumps.profile, order)
    ratios = bumps.of_lifts(order + 2) - bumps.of_lifts(order)
    return bumps.scales**2 * namespace(ratios).exp(ratios) / (2 * np.pi)


def _others(bumps: Bumps) -> int:
    """How many axes to integrate out of the shape, to leave one."""
    return 0 if bumps.factorises else bumps.dim + bumps.hidden - 1


def _folded(bumps: Bumps) -> Array:
    """``(3, n, d)``: how each folded coordinate differs from the kernel's centre, in bandwidths.

    The entries are its mean, its variance, and its regression on the unfolded coordinate.
    """
    domain, reach, each = fresh(bumps.box), bumps.reach(), bumps.each()
    line, factor = folding.numbers_by_axis(domain, reach._replace(aligned=True))
    numbers = np.array(line)[:, None]
    # Differences of a Gaussian's moments lose their digits in a box much narrower than it.
    closed = bumps.profile.gaussian and not bumps.traced
    closed = closed and (reach.widths < 10 * domain.span)[domain.has(CLOSED)].all()
    integrate = partial(_over_copies, bumps, domain, numbers, _normal if closed else _by_quadrature)
    nodes = 4 if closed else integrals.NODES * integrals.section_cost(bumps.profile, _others(bumps))
    size = max(1, plans.HOST_CHUNK // (len(numbers) * bumps.dim * nodes))
    if bumps.traced:
        return map_chunks(integrate, each, size, True).swapaxes(0, 1) * factor
    results = np.zeros((3, *bumps.points.shape))
    results[1], results[2] = _variances(bumps)[:, None], 1
    low, high = domain.ends
    room = np.minimum(bumps.points - low, high - bumps.points) / bumps.widths
    near = np.flatnonzero(room.min(axis=1) < reach.radius(reach.depth + 8) * each.factor)
    if len(near):
        with np.errstate(all="ignore"):
            some = bumps.each(near)
            results[:, near] = map_chunks(integrate, some, size, False).swapaxes(0, 1)
    return results


def _over_copies(bumps: Bumps, domain: Domain, numbers: Array, rule: Any, each: Bump) -> Array:
    """Axes are kernels, nodes, copies of the domain, and coordinates."""
    xp, widths = namespace(*each, bumps.root, domain.low), bumps.widths
    own = calls.take(each, (slice(None), None))
    low, high = (
        standardise(domain.copy(end, numbers), own, widths)[:, None] for end in domain.ends
    )
    ends = xp.minimum(low, high), xp.maximum(low, high)
    u, shares = rule(bumps, each.lift[:, None, None, None], *ends)
    shares = shares * domain.exists(numbers)
    shares = shares / shares.sum(axis=(1, 2), keepdims=True)

    # Within one copy, folding is a shift or a reflection.
    u = u * each.factor[:, None, None, None]
    mirrors = domain.mirrored & (numbers % 2 == 1)
    shifts = (domain.copy(own.point, np.where(mirrors, numbers, -numbers)) - own.point) / widths
    moved = shifts[:, None] + np.where(mirrors, -1, 1) * u

    def average(values: Array) -> Array:
        return (shares * values).sum(axis=(1, 2))

    mean = average(moved)
    spread = average((moved - mean[:, None, None]) ** 2)
    return xp.stack([mean, spread, average(moved * u) / average(u * u)], axis=1)


def _by_quadrature(bumps: Bumps, lift: Array, low: Array, high: Array) -> tuple[Array, Array]:
    """Nodes between the ends, and their masses up to a factor."""
    profile, others = bumps.profile.radial, _others(bumps)
    nodes, weights = (part.reshape(-1, 1, 1) for part in integrals.box_rule(1))
    u, slopes = integrals.interval(profile, low, high, lift, others + 1, nodes)
    logs = integrals.log_section(profile, lift + u * u, others) + log_positive(slopes * weights)
    return u, namespace(logs).exp(logs - constant(logs).max(axis=(1, 2), keepdims=True))


def _normal(bumps: Bumps, lift: Array, low: Array, high: Array) -> tuple[Array, Array]:
    """Likewise: two nodes with the mass, mean and variance of a Gaussian between the ends."""
    low, high = low.clip(-30, 30), high.clip(-30, 30)
    mass = normal_mass(low, high)
    first, last = (
        np.exp(-(end**2) / 2 - LOG_ROOT_TWO_PI) / mass.clip(1e-300) for end in (low, high)
    )
    mean = first - last
    deviation = (1 + low * first - high * last - mean**2).clip(0) ** 0.5
    return mean + deviation * np.array([-1, 1])[:, None, None], mass.repeat(2, axis=1)
