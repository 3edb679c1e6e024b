"""Marginals and conditionals of a sum of kernels, which are again such sums."""

import numpy as np

from jaxdens.boundary.arrays import fresh
from jaxdens.densities.domain import CLOSED
from jaxdens.densities.kde import folding
from jaxdens.densities.kde.bumps import Bumps
from jaxdens.engine import roots
from jaxdens.engine.arrays import (
    Array,
    constant,
    is_traced,
    log_positive,
    log_total,
    matmul,
    namespace,
)


def marginal(bumps: Bumps, kept: Array) -> Bumps:
    _check(bumps)
    root = roots.triangular_root(bumps.root[kept]) if not bumps.aligned else bumps.widths[kept]
    hidden = 0 if bumps.factorises else bumps.hidden + bumps.dim - len(kept)
    return _on_axes(bumps, kept, root, {"points": bumps.points[:, kept], "hidden": hidden})


def conditional(bumps: Bumps, given: Array, values: Array, kept: Array) -> Bumps:
    """Each kernel is sliced at each copy of the values, and weighted by the slice's mass."""
    _check(bumps)
    k, domain, whole = len(given), fresh(bumps.box.take(given)), bumps.each()
    axes = {"origin": bumps.origin[given], "domain": domain if domain.folds else None}
    local = bumps._with(axes).local(values, wrapped=True)
    possible = domain.holds(local)
    local = domain.wrap(namespace(local, possible).where(possible, local, domain.low))
    reach = bumps.reach()
    reach = reach._replace(widths=reach.widths[given], aligned=reach.aligned or k == 1)
    if bumps.separable:
        line, factor = folding.numbers_by_axis(domain, reach)
        numbers = np.array(line)[:, None]
    else:
        numbers, factor = folding.numbers(domain, reach)
    offsets = domain.copy(local, numbers)[:, None] - bumps.points[:, given]
    xp, scales = namespace(offsets, bumps.root, bumps.shares, bumps.factors), whole.factor
    points, changes = bumps.points[:, kept], {}

    if bumps.aligned:
        root, white = bumps.widths[kept], offsets / bumps.widths[given]
    else:  # In the triangular root with the given axes first, nothing has to be subtracted.
        lower = roots.triangular_root(bumps.root[np.r_[given, kept]])
        root, white = lower[k:, k:], matmul(offsets, roots.whitening(lower[:k, :k], k))
        points = points + matmul(white, lower[k:, :k].T)
    squares = (white / scales[:, None]) ** 2
    if bumps.separable:
        logs = xp.where(domain.exists(numbers)[:, None], bumps.profile.log_shape(squares), -np.inf)
        logs = log_total(logs).sum(axis=-1)[None]
    elif bumps.profile.gaussian:
        logs = squares.sum(axis=-1) / -2
    else:
        lifts = squares.sum(axis=-1) + whole.lift
        logs = (
            bumps.of_lifts(len(kept) + bumps.hidden, lifts.ravel()).reshape(lifts.shape)
            - whole.log_mass
        )
        changes["lifts"] = lifts

    logs = logs - k * xp.log(scales)
    top = constant(logs + log_positive(bumps.shares)).max()
    if not is_traced(top) and not is_traced(possible) and not (top > -np.inf and possible.all()):
        raise ValueError(
            f"the density is zero wherever axes {given.tolist()} are {values}, so there is no "
            "conditional; pass values within the bounds and within a kernel's reach of the data"
        )
    shares = bumps.shares * xp.exp(xp.minimum(logs - top, np.log(np.finfo(logs.dtype).max) - 10))
    if "lifts" in changes:  # A slice that misses its kernel has no weight, but needs a shape.
        changes["lifts"] = xp.where(shares > 0, changes["lifts"], 0).ravel()
    changes |= {
        "points": xp.broadcast_to(points, (*shares.shape, len(kept))).reshape(-1, len(kept)),
        "shares": (shares / shares.sum()).ravel(),
        "factors": None if bumps.factors is None else xp.tile(bumps.factors, len(shares)),
    }
    if xp is np and len(logs) > 1:  # Most of a kernel's copies add nothing to its nearest.
        rows = (logs > logs.max(axis=0) - 36).ravel()
        changes = {name: a if a is None else a[rows] for name, a in changes.items()}
    valid = namespace(possible, top).where(possible.all() & (top > -np.inf), factor, np.nan)
    return _on_axes(bumps, kept, root * valid, changes)


def _on_axes(bumps: Bumps, kept: Array, root: Array, changes: dict[str, Array]) -> Bumps:
    domain = bumps.box.take(kept)
    if domain.folds and not bumps.aligned:
        # A tilt carries slices out of the box. Their images serve, if that leaves the shape alone.
        points, low, span = changes["points"], domain.low, domain.span
        turns = ((points - low - span / 2) / (2 * span)).round() * domain.has(CLOSED)
        changes["points"] = (
            domain.fold(points) if len(kept) == 1 else domain.wrap(points - 2 * span * turns)
        )
    return bumps._with(
        {
            "origin": bumps.origin[kept],
            "root": root.reshape(()) if len(kept) == 1 else root,
            "domain": domain if domain.folds else None,
            "precision": bumps.dtype if bumps.dtype == np.float32 else bumps.precision,
            **changes,
        }
    )


def _check(bumps: Bumps) -> None:
    if bumps.profile.product and not bumps.aligned:
        raise ValueError(
            "a product kernel whose axes are turned by a bandwidth matrix has no marginal or "
            "conditional here; pass one bandwidth for each axis, or use a radial kernel"
        )
