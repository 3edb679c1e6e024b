"""The mass that a sum of kernels has in boxes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxdens.boundary.arrays import fresh
from jaxdens.boundary.chunks import add_chunks
from jaxdens.densities.domain import PERIODIC, Domain
from jaxdens.densities.kde import integrals
from jaxdens.densities.kde.bumps import Bumps
from jaxdens.densities.kde.terms import Bump, Shared, over_copies, standardise
from jaxdens.engine import normal_boxes, plans, roots
from jaxdens.engine.arrays import Array, is_traced, log_positive, matmul, namespace, widen
from jaxdens.engine.methods import Queries
from jaxdens.engine.profiles import Profile
from jaxdens.engine.special import normal_mass

_NEGLIGIBLE = 1e-12
_EXTRA_DEPTH = 12.0  # Masses are taken further than densities, in logs.


def log_mass(bumps: Bumps, lower: Array, upper: Array) -> Array:
    """For ``(m, d)`` corners. On a circle, the arc runs up from ``lower`` for at most one turn."""
    xp = namespace(lower, upper, bumps.box.low, bumps.box.span)
    known = ~xp.isnan(lower).any(axis=1) & ~xp.isnan(upper).any(axis=1)
    lower, upper = (xp.where(known[:, None], end, 0) for end in (lower, upper))
    with np.errstate(all="ignore"):
        lower, upper, lengths = _cut(fresh(bumps.box), lower, upper)

    def evaluate(places: Array, rows: Array, numbers: Any = None) -> Array:
        boxes = namespace(places, lengths).concatenate([places, lengths[rows, None]], axis=1)
        formula = _Mass(bumps.profile, bumps.hidden, bumps.separable, numbers)
        cost = formula.cost(bumps.dim)
        worth = len(bumps.shares) * cost > 2**13 and (cost > bumps.dim or len(boxes) <= 64)
        if numbers or bumps.traced or is_traced(boxes):
            return bumps.log_mean(formula, Queries(boxes), cost)
        with np.errstate(all="ignore"):
            logs = _plainly(bumps, boxes)
            gaps = np.isnan(logs)
            if worth:
                logs[gaps] = [_sparingly(bumps, formula, box) for box in boxes[gaps]]
            else:
                logs[gaps] = bumps.log_mean(formula, Queries(boxes[gaps]), cost)
        return logs

    logs = bumps.folded(evaluate, namespace(lower).stack([lower, upper], axis=1), top=0.0)
    return namespace(logs).where(known, logs.clip(max=0), np.nan)


def _cut(domain: Domain, lower: Array, upper: Array) -> tuple[Array, Array, Array]:
    """The part of each box within the domain, and its lengths."""
    xp, (low, high), periodic = (
        namespace(lower, upper, domain.low, domain.span),
        domain.ends,
        domain.has(PERIODIC),
    )
    lower, upper = (
        xp.where(periodic & (abs(end) < np.inf), end, xp.clip(end, low, high))
        for end in (lower, upper)
    )
    finite = (abs(lower) < np.inf) & (abs(upper) < np.inf)
    start, end = xp.where(finite, lower, 0), xp.where(finite, upper, 0)
    lengths = xp.where(finite, end - start, xp.where(upper > lower, np.inf, 0))
    if periodic.any():
        arcs = xp.where(
            end < start, (end - start) % domain.span, xp.minimum(end - start, domain.span)
        )
        start = domain.wrap(start + arcs / 2) - arcs / 2
        lower, upper = xp.where(periodic, start, lower), xp.where(periodic, start + arcs, upper)
        lengths = xp.where(periodic, arcs, lengths)
    return lower, upper, lengths.clip(0)


@dataclass(frozen=True)
class _Mass:
    """One kernel's log mass in a box, whose rows are two opposite corners and its lengths."""

    profile: Profile
    hidden: int
    separable: bool
    numbers: tuple[int, ...] | None  # Of the copies to add along each axis.

    def cost(self, dim: int) -> int:
        if self.separable:
            return dim
        if self.profile.gaussian:
            return dim * len(normal_boxes.rule(dim - 1, True)[1])
        if self.profile.product:
            return dim * 2**13
        return integrals.box_cost(self.profile, dim, self.hidden)

    def __call__(self, shared: Shared, bump: Bump, query: Queries) -> Array:
        rows = [query.points[..., k, :] for k in range(3)]
        return over_copies(self._in_box, shared, bump, rows, self.numbers)

    def _in_box(
        self, root: Array, bump: Bump, first: Array, second: Array, lengths: Array
    ) -> Array:
        xp, widths = namespace(first, bump.point), roots.axis_widths(root, len(root))
        first, second = (standardise(corner, bump, widths) for corner in (first, second))
        box = xp.where(first < second, first, second), xp.where(first < second, second, first)
        if self.separable:
            spans = standardise(lengths, bump._replace(point=np.float32(0)), widths)
            return integrals.log_interval(self.profile.radial, *box, spans).sum(axis=-1)
        logs = self._coupled(bump, *box, root / widths[:, None])
        return xp.where((lengths > 0).all(axis=-1), logs, -np.inf)

    def _coupled(self, bump: Bump, lower: Array, upper: Array, root: Array) -> Array:
        if self.profile.gaussian:
            correlation = matmul(root, root.T)
            return log_positive(normal_boxes.box_probability(lower, upper, correlation, True))
        if self.profile.product:
            return integrals.log_turned_box(self.profile.radial, lower, upper, root)
        logs = integrals.log_radial_box(self.profile, self.hidden, bump.lift, lower, upper, root)
        return logs - bump.log_mass


def _plainly(bumps: Bumps, boxes: Array) -> Array:
    """For upright Gaussians, by differences of their cdfs; NaN where that would lose digits."""
    pairs = len(boxes) * len(bumps.shares)
    if not (bumps.profile.gaussian and bumps.separable and 0 < pairs <= plans.COMPILED_TERMS):
        return np.full(len(boxes), np.nan)
    corners = np.sort(boxes[:, :2], axis=1).T[..., None]

    def of_chunk(chunk: tuple[Array, ...]) -> Array:
        (points, shares, factors), masses = chunk, 1
        for x, width, (low, high) in zip(points.T, bumps.widths, corners, strict=True):
            scales = 1 / width / widen(factors)
            masses = masses * normal_mass((low - x) * scales, (high - x) * scales)
        return matmul(masses, shares)

    sources = bumps.points, bumps.shares, bumps.scales
    totals = add_chunks(of_chunk, sources, max(1, plans.HOST_CHUNK // 4 // len(boxes)), False)
    wide = (boxes[:, 2] > 1e-4 * bumps.widths * bumps.scales.max()).all(axis=1)
    return np.where(wide & (totals > 1e-280), np.log(totals), np.nan)


def _sparingly(bumps: Bumps, formula: _Mass, box: Array) -> Array:
    """The log mass in one known box, by the formula only for the kernels that its faces cut."""
    reach, shares = bumps.reach(), bumps.shares
    lower, upper = np.sort(box[:2], axis=0)[..., None]
    outside = (
        np.maximum(lower - bumps.points.T, bumps.points.T - upper) / bumps.widths[:, None]
    ).max(axis=0)
    if bumps.factors is not None or bumps.lifts is not None:
        outside /= (
            bumps.scales * (reach.widths / bumps.widths).max() / bumps.scales[shares > 0].max()
        )
    inner = outside < -reach.radius(reach.depth + _EXTRA_DEPTH)
    total, pending = np.log(matmul(shares, inner.astype(float))), ~inner & (shares > 0)
    # Once the nearer kernels have given a total, it shows which of the others can matter.
    for guess in (True, False):
        chosen = pending & (
            outside <= reach.radius(reach.depth + _EXTRA_DEPTH - (0 if guess else total))
        )
        rows, pending = np.flatnonzero(chosen), pending & ~chosen
        if len(rows) and bumps.profile.gaussian and not bumps.separable:
            rows, settled = _by_one_axis(bumps, box, rows)
            total = np.logaddexp(total, settled)
        if len(rows):
            rest = bumps.log_mean(formula, Queries(box[None]), formula.cost(bumps.dim), rows)
            total = np.logaddexp(total, rest[0])
    return total


def _by_one_axis(bumps: Bumps, box: Array, rows: Array) -> tuple[Array, Array]:
    """Those Gaussians that need more than one axis, and the log mass of the rest.

    The least of the axes' masses is too great by at most what the other axes lose.
    """
    some, shares = bumps.each(rows), bumps.shares[rows]
    lower, upper = (standardise(end, some, bumps.widths) for end in np.sort(box[:2], axis=0))
    inside = np.exp(integrals.log_interval(bumps.profile, lower, upper, upper - lower))
    most = inside.min(axis=1)
    slack = np.minimum((1 - inside).sum(axis=1) - (1 - most), most)
    doubtful = shares * slack > _NEGLIGIBLE * matmul(shares, most - slack) / len(shares)
    doubtful &= slack > _NEGLIGIBLE * most
    return rows[doubtful], np.log(shares[~doubtful] @ most[~doubtful])
