"""The tails and quantiles of a sum of kernels on the line."""

from functools import cache

import jax
import numpy as np

from jaxdens.boundary.checks import check_probabilities
from jaxdens.densities import moments
from jaxdens.densities.domain import CLOSED, HIGH, LOW, PERIODIC
from jaxdens.densities.kde.bumps import Bumps
from jaxdens.densities.kde.masses import log_mass
from jaxdens.engine import plans
from jaxdens.engine.arrays import Array, constant, is_traced, matmul, namespace, sqrt_positive
from jaxdens.engine.search import solve_increasing
from jaxdens.engine.special import log1mexp, special

_NODES = 10  # In a cell.
_BRIDGE = 16  # Crossing so many cells costs as much as one exact tail.


def at(bumps: Bumps, x: Array, upper: bool) -> Array:
    """`log_tail` at the caller's points."""
    return log_tail(bumps, bumps.local(x[:, None])[:, 0], np.bool_(upper))


def log_tail(bumps: Bumps, x: Array, upper: Array) -> Array:
    """The log mass above each ``x`` where ``upper``, and else below it."""
    (low, high), middle = bumps.box.ends, _middle(bumps)
    xp = namespace(x, upper, low, high, middle)
    x = xp.clip(x, low, high)
    above = x > middle  # The smaller tail keeps its digits, and gives the larger.

    def exact(rows: Array) -> Array:
        ends = xp.where(above, x, low), xp.where(above, high, x)
        return log_mass(bumps, *(end[rows, None] for end in ends))

    with np.errstate(all="ignore"):
        if xp is not np or not _suits_cells(bumps, len(x)):
            logs = exact(slice(None))
        else:
            logs = np.full(len(x), np.nan)
            for side in (False, True):
                rows = np.flatnonzero((above == side) & np.isfinite(x))
                logs[rows] = np.log(_by_cells(bumps, x[rows], side)) if len(rows) else 0
            gaps = np.isnan(logs)
            logs[gaps] = exact(gaps)
        return namespace(logs).where(upper == above, logs, log1mexp(logs))


def quantile(bumps: Bumps, q: Array) -> Array:
    """The inverse of the cdf in the caller's coordinates."""
    if not is_traced(q):
        check_probabilities(q)
    domain, xp = bumps.box, namespace(q, *jax.tree.leaves(bumps))
    q, centre, unit = xp.asarray(q, float), _middle(bumps), constant(bumps.widths[0])
    inside, (low, high) = (q > 0) & (q < 1), (end[0] for end in domain.ends)
    levels = xp.where(inside, q, 0.5)
    # Where the cdf is flat, this much less leads to the start of the stretch.
    slack = 16 * float(np.finfo(q.dtype).eps) * bumps.profile.compact

    def place(t: Array) -> Array:
        if domain.has(CLOSED)[0]:  # Measuring from the nearer wall reaches each of them exactly.
            depth = domain.span[0] * special(t).expit(xp.where(t > 0, -t, t))
            return xp.where(t > 0, high - depth, low + depth)
        if domain.has(LOW)[0]:
            return low + (constant(centre - low) + unit) * xp.exp(t)
        if domain.has(HIGH)[0]:
            return high - (constant(high - centre) + unit) * xp.exp(-t)
        return centre + unit * xp.sinh(t)

    def search(levels: Array) -> Array:
        def excess(t: Array) -> Array:
            return _excess(bumps, levels, place(t))[0] + slack

        return place(solve_increasing(excess, levels, limit=1e3))

    with np.errstate(all="ignore"):
        if xp is not np:
            x = search(levels)
        else:
            x = _by_newton(bumps, levels) if len(q) else levels
            if (gaps := np.isnan(x)).any():
                x[gaps] = search(levels[gaps])
    first, last = _support(bumps)
    return (
        xp.where(inside, x, xp.where(q == 0, first, xp.where(q == 1, last, np.nan)))
        + bumps.origin[0]
    )


def _support(bumps: Bumps) -> tuple[Array, Array]:
    low, high = (end[0] for end in bumps.box.ends)
    if not bumps.profile.compact or bumps.box.has(PERIODIC)[0]:
        return low, high
    each, xp = bumps.each(), namespace(*jax.tree.leaves(bumps))
    radii = sqrt_positive(bumps.profile.reach - each.lift) * each.factor * bumps.widths[0]
    ends = (
        xp.where(bumps.shares > 0, side * each.point[:, 0] + radii, -np.inf).max()
        for side in (-1, 1)
    )
    return xp.maximum(low, -next(ends)), xp.minimum(high, next(ends))


def _excess(bumps: Bumps, levels: Array, x: Array) -> tuple[Array, Array]:
    """By how much ``x`` is past each quantile, in the log of the smaller tail; and that log."""
    xp, upper = namespace(levels), levels > 0.5
    logs = log_tail(bumps, x, upper)
    return xp.where(upper, xp.log1p(-levels) - logs, logs - xp.log(levels)), logs


def _by_newton(bumps: Bumps, levels: Array) -> Array:
    """Known quantiles, from a table of the cdf. Those that do not settle are NaN."""
    functions, (low, high) = special(), (end[0] for end in bumps.box.ends)
    centres = np.sort(bumps.points[bumps.shares > 0, 0]).astype(np.float64)
    reach = bumps.reach()
    margin = reach.radius(8.0) * reach.widths[0]
    knots = centres[(functions.ndtr(np.linspace(-5, 5, 21)) * len(centres)).astype(int)]
    knots = np.r_[knots[0] - margin, knots, knots[-1] + margin].clip(low, high)
    nodes = np.interp(np.linspace(0, 22, np.clip(len(levels) // 2, 8, 8192)), np.arange(23), knots)
    table = functions.ndtri_exp(log_tail(bumps, nodes, np.False_)).clip(-40, 9)
    x, rows = np.interp(functions.ndtri(levels), table, nodes), np.arange(len(levels))
    for _ in range(10):
        errors, logs = _excess(bumps, levels[rows], x[rows])
        moved = x[rows] - errors * np.exp(logs - bumps.log_density(x[rows, None]))
        settled = abs(errors) <= max(1e-9, bumps.rtol / 4 * _suits_cells(bumps, len(rows)))
        # Where the density is zero the cdf is flat, and a search has to find the place.
        sound = (moved > low) & (moved < high)
        x[rows] = np.where(sound, moved, np.nan)
        rows = rows[sound & ~settled]
        if not len(rows):
            break
    x[rows] = np.nan
    return x


def _middle(bumps: Bumps) -> Array:
    """A place with much of the mass on either side: near the centres' median, and off the walls."""
    rows = moments.choose(bumps.shares, (np.arange(33, dtype=np.float32) + 0.5) / 33)
    xp, domain = namespace(*jax.tree.leaves(bumps)), bumps.box
    median, (low, high) = xp.sort(xp.asarray(bumps.points)[rows, 0])[16], domain.ends
    margin = xp.minimum(bumps.widths * bumps.scales.min() / 4, (high - low) / 2)
    return constant(xp.clip(median, low + margin, high - margin)[0])


def _suits_cells(bumps: Bumps, count: int) -> bool:
    smooth = not bumps.traced and bumps.profile.gaussian and bumps.rtol >= 1e-9
    return smooth and count >= 16 and count * len(bumps.shares) > plans.COMPILED_TERMS // 4


def _by_cells(bumps: Bumps, x: Array, upper: bool) -> Array:
    """Tails as running integrals of the density, which is linear in time; NaN where in doubt.

    Each run of cells starts from one exact tail. Nothing is subtracted, so errors stay relative.
    """
    sign, domain, finer = -1 if upper else 1, bumps.box, bumps.finer
    step = min(
        float(bumps.widths[0] * bumps.scales.min()) / 4,
        domain.span[0] / 8 if domain.has(CLOSED)[0] else np.inf,
    )
    wall = domain.ends[upper][0]
    start = wall if abs(wall - x).min() < 64 * step else x[0]
    places = (sign * (x - start) / step).clip(-1e15, 1e15)
    wanted = np.floor(places)
    cells = np.unique(wanted)
    gaps = np.diff(cells, append=np.inf)
    lengths = np.where(gaps <= _BRIDGE, gaps, 1).astype(int)
    cells = np.repeat(cells - (lengths.cumsum() - lengths), lengths) + np.arange(lengths.sum())
    opens = np.diff(cells, prepend=-np.inf) > 1

    shares, weights, integral, check = _cell_rule()
    nodes = start + sign * step * (cells[:, None] + shares)
    heights = step * np.exp(finer.at(nodes.reshape(-1, 1), least=-800 - np.log(step))).reshape(
        nodes.shape
    )
    before = np.r_[0, matmul(heights, weights)[:-1]].cumsum()
    anchors = start + sign * step * cells[opens, None], np.full((opens.sum(), 1), wall)
    anchors = np.exp(log_mass(bumps, *anchors[::-sign]))
    before += (anchors - before[opens])[opens.cumsum() - 1]
    sure = abs(heights @ check).sum(axis=1) <= bumps.rtol / 8 * heights.min(axis=1)
    before[~(sure & (heights.min(axis=1) > 1e-280) & (abs(cells) < 1e9))] = np.nan

    index, part, total = cells.searchsorted(wanted), places - wanted, 0
    for coefficients in (heights @ integral).T[::-1]:
        total = (total + coefficients.take(index)) * part
    return before[index] + total


@cache
def _cell_rule() -> tuple[Array, Array, Array, Array]:
    """Gauss's nodes and weights, and maps from the heights there to two sets of coefficients.

    They are those of the running integral, in powers from the first, and the last of Legendre's.
    """
    nodes, weights = np.polynomial.legendre.leggauss(_NODES)
    shares = (nodes + 1) / 2
    integral = np.linalg.inv(np.vander(shares, increasing=True)).T / np.arange(1, _NODES + 1)
    return (
        shares,
        weights / 2,
        integral,
        np.linalg.inv(np.polynomial.legendre.legvander(nodes, _NODES - 1)).T[:, -1:],
    )
