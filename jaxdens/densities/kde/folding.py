"""Folding a density into a domain: its value at a point is the sum over that point's copies.

No mass is lost or counted twice, whatever the kernel. The same sum serves the corners of a box.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdens.boundary.arrays import fresh
from jaxdens.densities.domain import CLOSED, PERIODIC, Domain
from jaxdens.engine.arrays import Array, constant, is_traced, log_add, log_total_runs, namespace
from jaxdens.engine.batching import if_any
from jaxdens.engine.profiles import Profile

MOST_COPIES = 2**16
_MOST_RINGS = {1: 16, 2: 6, 3: 4}  # Under a trace, by the number of closed axes.
_BATCH = 2**21  # Copies that are summed in one call.

# Log values at `(k, e, d)` places, which are copies of those in these rows.
Evaluate = Callable[[Array, Array], Array]


class Reach(NamedTuple):
    """How far the kernels extend."""

    profile: Profile
    box: Array  # (2, d): around their centres.
    widths: Array  # Of the widest, on each axis.
    aligned: bool  # The bandwidth matrix is diagonal.
    depth: float  # A term is negligible this far below the sum, in logs.

    def radius(self, depth: Array) -> Array:
        """In `widths`, for distances along the axes."""
        corner = len(self.widths) ** 0.5 if self.profile.product and not self.aligned else 1
        return self.profile.radius(depth) * (1.001 * corner if self.profile.compact else 1)

    def gaps(self, places: Array, axis: Array = slice(None)) -> Array:
        """Squared distances from the centres to places that have their corners on axis 1."""
        xp, (low, high) = namespace(places, self.box, self.widths), self.box[:, axis]
        gaps = xp.maximum(places.min(axis=1) - high, low - places.max(axis=1))
        return (gaps.clip(0) / self.widths[axis]) ** 2

    @property
    def adds_up(self) -> bool:
        """Whether the axes' `gaps` add, or only the greatest of them is sure."""
        return self.aligned and not (self.profile.product and self.profile.compact)


def rings(domain: Domain, reach: Reach, most: int) -> tuple[Array, Array]:
    """How many copies on either side of the box can matter on each axis, and a factor of one.

    If a trace hides the answer, it is ``most``, and the factor is NaN where that is too few.
    """
    closed, power = domain.has(CLOSED), reach.profile.power
    known = not is_traced(reach.widths, domain.span)
    # A tilted kernel's nearest copy may be several turns away.
    lengths = reach.radius(reach.depth if reach.aligned or not known else 700.0) * reach.widths
    lengths = constant(lengths / domain.span) * closed
    # A copy that is left out lies `needed` spans away or more, and the nearest at most one.
    needed = lengths if reach.profile.compact else (lengths**power + 1) ** (1 / power)
    # An arc may pass the box's end by half a span, and so may the centre of a tilted slice.
    needed = needed + (domain.has(PERIODIC) | closed & (not reach.aligned)) / 2
    if not known:
        return np.where(closed, most, 1), jnp.where((needed <= most).all(), 1, np.nan)
    return np.ceil(np.nan_to_num(needed, nan=1).clip(1, MOST_COPIES)).astype(int), 1


def copies_by_axis(domain: Domain, reach: Reach) -> list[int]:
    """How many copies of a point matter along each axis, as far as that is known."""
    return list(map(len, _by_axis(domain, rings(domain, reach._replace(aligned=True), 1)[0])))


def numbers(domain: Domain, reach: Reach) -> tuple[Array, Array]:
    """``(copies, d)``, nearest first, and the factor of `rings`."""
    most = _MOST_RINGS.get(domain.has(CLOSED).sum(), 2)
    counts, factor = rings(domain, reach, most)
    lists = _by_axis(domain, counts)
    table = np.array(list(itertools.product(*lists)), np.int32)
    return table[abs(table).sum(axis=1).argsort(kind="stable")], factor


def numbers_by_axis(domain: Domain, reach: Reach) -> tuple[tuple[int, ...], Array]:
    """The numbers of the copies that any one axis needs, and the factor of `rings`."""
    counts, factor = rings(domain, reach, _MOST_RINGS.get(domain.has(CLOSED).sum(), 4))
    return tuple(range(-counts.max(), counts.max() + 1)), factor


def add_copies(
    evaluate: Evaluate,
    places: Array,
    domain: Domain,
    reach: Reach,
    top: Array,
    least: float,
    traced: bool,
) -> Array:
    """The log of the sum over the copies of ``(m, e, d)`` places.

    No log value exceeds ``top``, and one below ``least`` may be given as any value below it.
    """
    if traced:
        return _add_traced(evaluate, jnp.asarray(places), fresh(domain), fresh(reach), top, least)
    total = evaluate(places, slice(None))
    with np.errstate(all="ignore"):
        limits = reach.radius(top + reach.depth - total.clip(least)) ** 2 + np.zeros(len(total))
        for copies, rows in _batches(_near_copies(places, limits, domain, reach)):
            order = rows.argsort(kind="stable")
            rows, starts = rows[order], np.flatnonzero(np.diff(rows[order], prepend=-1))
            sums = log_total_runs(evaluate(copies[order], rows).astype(np.float64), starts)
            total[rows[starts]] = np.logaddexp(total[rows[starts]], sums)
    return total


def _by_axis(domain: Domain, counts: Array) -> list[list[int]]:
    both = np.arange(-counts.max(), counts.max() + 1)[:, None]
    chosen = domain.exists(both) & (abs(both) <= counts)
    return [sorted(both[own, 0].tolist(), key=abs) for own in chosen.T]


def _near_copies(
    places: Array, limits: Array, domain: Domain, reach: Reach
) -> Iterator[tuple[Array, Array]]:
    """Copies within each row's squared distance of the centres, and their rows."""
    lists, join = (
        _by_axis(domain, rings(domain, reach, 0)[0]),
        np.add if reach.adds_up else np.maximum,
    )
    axes = np.flatnonzero(domain.kinds)
    lines = [domain.take([axis]) for axis in axes]

    def expand(
        level: int, places: Array, rows: Array, gaps: Array, moved: bool
    ) -> Iterator[tuple[Array, Array]]:
        axis, last = axes[level], level == len(axes) - 1
        for number in lists[axis][last and not moved :]:
            column = lines[level].copy(places[..., axis], np.array(number))
            further = join(gaps, reach.gaps(column, axis))
            near = np.flatnonzero(further <= limits[rows])
            if len(near):
                copies = places[near]
                copies[..., axis] = column[near]
                if last:
                    yield copies, rows[near]
                else:
                    yield from expand(
                        level + 1, copies, rows[near], further[near], moved or bool(number)
                    )

    return expand(
        0,
        places.astype(np.float64, copy=False),
        np.arange(len(places)),
        np.zeros(len(places)),
        False,
    )


def _batches(parts: Iterator[tuple[Array, Array]]) -> Iterator[tuple[Array, ...]]:
    held, size = [], 0
    for part in itertools.chain(parts, [None]):
        if part is not None:
            held.append(part)
            size += len(part[1])
        if size and (part is None or size > _BATCH):
            yield tuple(map(np.concatenate, zip(*held, strict=True)))
            held, size = [], 0


def _add_traced(
    evaluate: Evaluate, places: Array, domain: Domain, reach: Reach, top: Array, least: float
) -> Array:
    """One loop, whose steps do nothing for a copy that no place needs."""
    table, factor = numbers(domain, reach)
    dtype = jax.dtypes.canonicalize_dtype(float)

    @jax.checkpoint
    def add(total: Array, number: Array) -> tuple[Array, None]:
        copies = domain.copy(places, number)
        gaps = reach.gaps(copies)
        gaps = gaps.sum(axis=1) if reach.adds_up else gaps.max(axis=1)
        needed = ~(gaps > reach.radius(top + reach.depth - total.clip(least)) ** 2) & ~jnp.isnan(
            total
        )
        return if_any(
            needed, lambda: log_add(total, evaluate(copies, slice(None)).astype(dtype)), total
        ), None

    return lax.scan(add, jnp.full(len(places), -np.inf, dtype), table)[0] * factor
