"""Ties, which would draw a selector towards a bandwidth of zero.

Rounding makes a value about as common as its neighbours one step away, and does no harm to a kernel
wider than that step. Ties beyond that are repeats, which say nothing about smoothness.
"""

from typing import NamedTuple

import numpy as np

from jaxdens.boundary.samples import Sample
from jaxdens.engine.arrays import Array, constant, namespace
from jaxdens.engine.binning import tally

_MOST_REPEATS = 8  # Rounded data with more excess ties than this are heaped, rather than repeated.


class Ties(NamedTuple):
    sample: Sample  # Distinct rows. Their counts are of independent copies, and may be fractions.
    steps: Array  # What each column was rounded to, or zero.
    heaps: Array  # For a column that has an atom of its own, the scale of the rest; else zero.


class _Runs(NamedTuple):
    """Runs of equal keys, in order. Under a trace, runs of no mass fill out the arrays."""

    order: Array
    labels: Array  # The run of each row, in that order.
    keys: Array
    masses: Array
    copies: Array
    cut: Array  # The mass that atoms have lost.

    @property
    def own(self) -> Array:
        """The weight of the pairs of an observation with itself, which is the unit for others."""
        return (self.masses**2 / self.copies).sum()

    @property
    def ties(self) -> Array:
        return (self.masses**2).sum() / self.own - 1


class _Lattice(NamedTuple):
    step: Array
    expected: Array  # The `ties` that rounding explains.
    slack: Array  # By how many more it might, from the density's curvature.


def merge(sample: Sample) -> Ties:
    """The sample is standardised. If known, it has no row without weight."""
    xp, dim = namespace(sample.points, sample.shares), sample.layout.dim
    values = constant(sample.points).T
    # Least-squares cross-validation has no minimum at four times this excess of ties.
    harmless = 0.25 / (2 ** (min(dim, 64) / 2 + 1) - 1)
    known = xp is np and sample.counts is None
    if known and all(nearly_distinct(np.sort(x), 1, harmless) for x in values):
        return none(sample)
    resolution = _resolution(len(sample.shares))
    keys = (xp.asarray(values) * resolution).round()
    columns = [_runs(column[None], sample) for column in keys]
    lattices = _Lattice(*map(xp.stack, zip(*map(_lattice, columns), strict=True)))
    ties = constant(xp.stack([column.ties for column in columns]))
    finest = ties.argmin()
    runs, lattice = columns[0], _Lattice(*(part[finest] for part in lattices))
    most = xp.where(lattice.expected < ties[finest] / 3, np.inf, _MOST_REPEATS)
    if dim > 1:  # Neighbouring rows are sought along the finest axis.
        others = xp.where(xp.arange(dim)[:, None] == finest, 0, keys)
        runs = _runs(xp.concatenate([keys[finest, None], others]), sample)
        lattice = _along_first(runs, lattice.step)

    excess, noise = runs.ties - lattice.expected, (3 * runs.own * constant(lattice.expected)) ** 0.5
    repeats = xp.where(lattice.expected < runs.ties / 3, most, (1 + excess).clip(1, _MOST_REPEATS))
    repeats = xp.where(excess > harmless + 3 * noise + lattice.slack, repeats, 1)
    copies = xp.where(repeats < np.inf, runs.copies / repeats.clip(max=_MOST_REPEATS), 1).clip(1)
    size = 1 / (runs.masses**2 / copies).sum()
    merged = Sample(_places(runs, sample), runs.masses, copies, size, None, sample.layout)
    heaps = xp.stack([_scale(column) * (column.cut > runs.cut + 0.05) for column in columns])
    return Ties(merged, xp.where(ties > 0.25, lattices.step, 0) / resolution, heaps / resolution)


def none(sample: Sample) -> Ties:
    return Ties(sample, *np.zeros((2, sample.layout.dim)))


def nearly_distinct(ordered: Array, scale: float, harmless: float = 0.1) -> bool:
    """Whether a known, sorted column has so few ties, in such short runs, that none can matter."""
    least = scale / _resolution(len(ordered))
    stride = len(ordered) // 2**16 | 1
    gaps = ordered[1::stride] - ordered[:-1:stride]
    few = 8 * np.count_nonzero(gaps <= least) < harmless * len(gaps)
    return bool(few and (np.diff(ordered[::4]) > least).all())


def _resolution(rows: int) -> float:
    """Values within its inverse, in scales, are tied. Few rows are so near by chance."""
    return 2.0 ** max(22, rows.bit_length() + 10)


def _runs(keys: Array, sample: Sample) -> _Runs:
    """``keys`` is ``(k, n)``, with the least significant first. A row of no weight is a run."""
    xp, dead = namespace(keys, sample.shares), sample.shares == 0
    single = xp is np and len(keys) == 1
    order = keys[0].argsort() if single else xp.lexsort([*keys, dead] if xp is not np else keys)
    keys, shares, dead = keys[:, order], xp.asarray(sample.shares)[order], xp.asarray(dead)[order]
    opens = xp.concatenate([xp.ones(1, bool), (keys[:, 1:] != keys[:, :-1]).any(axis=0) | dead[1:]])
    labels = opens.cumsum() - 1
    size = labels[-1] + 1 if xp is np else len(labels)
    masses = tally(labels, shares, size)
    parts = shares / xp.where(dead, 1, masses[labels])
    repeats = 1 if sample.counts is None else xp.maximum(sample.counts, 1)[order]
    squares = tally(labels, parts**2 / repeats, size)
    copies = 1 / xp.where(squares > 0, squares, 1)
    # A value far commoner than the fourth commonest is an atom, and is cut down.
    most = xp.where((masses > 0).sum() < 8, np.inf, 4 * xp.sort(constant(copies))[-min(4, size)])
    masses, copies = (
        masses * xp.where(copies > most, constant(most / copies), 1),
        xp.minimum(copies, most),
    )
    kept = masses.sum()
    return _Runs(order, labels, keys[:, _firsts(labels, size)], masses / kept, copies, 1 - kept)


def _firsts(labels: Array, size: int) -> Array:
    xp = namespace(labels)
    return xp.searchsorted(labels, xp.arange(size)).clip(0, len(labels) - 1)


def _places(runs: _Runs, sample: Sample) -> Array:
    """A run lies at its first row, and has the derivative of its mean."""
    xp = namespace(runs.order)
    rows, shares = (xp.asarray(a)[runs.order] for a in (sample.points, constant(sample.shares)))
    points = rows[_firsts(runs.labels, len(runs.masses))]
    if xp is np:
        return points
    parts = shares / xp.where(shares > 0, tally(runs.labels, shares, len(shares))[runs.labels], 1)
    return constant(points).at[runs.labels].add(parts[:, None] * (rows - constant(rows)))


def _lattice(runs: _Runs) -> _Lattice:
    """Of one column. Only the values that make its ties count, so that strays do not mislead."""
    xp, masses, copies = namespace(runs.masses), runs.masses, constant(runs.copies)
    usual = (constant(masses) ** 2 * copies).sum() / (constant(masses) ** 2).sum()
    common = (masses > 0) & (copies >= usual / 4)
    order = xp.argsort(~common, stable=True)
    keys, weights, live = runs.keys[0, order], masses[order], common[order][1:]
    gaps = xp.where(live, xp.diff(keys), 0)
    step = xp.sort(xp.append(xp.where(live, gaps, np.inf), np.inf))[live.sum() // 4]
    step = xp.where(live.any(), step, 0)

    keys = xp.where(masses > 0, runs.keys[0], np.inf)
    totals = xp.append(0 * masses[0], masses.cumsum())

    def at_lag(lag: Array) -> Array:
        low, high = (xp.searchsorted(keys, keys + lag * side, "right") for side in (0.9, 1.1))
        return (masses * (totals[high] - totals[low])).sum() / runs.own

    # Bins that widen smoothly are a lattice too.
    even = abs(xp.diff(gaps)) < 0.1 * gaps[1:]
    one, smooth = at_lag(step), (even * weights[1:-1] * weights[2:]).sum() / runs.own
    return _Lattice(step, xp.maximum(one, smooth), abs(one - at_lag(2 * step)) / 3)


def _along_first(runs: _Runs, step: Array) -> _Lattice:
    """Of rows that differ in their first key alone, which lie close together in order."""
    xp, totals = namespace(runs.keys), [0 * runs.own] * 2
    for offset in range(1, min(4, len(runs.masses))):
        gaps = runs.keys[:, offset:] - runs.keys[:, :-offset]
        weights = ~gaps[1:].any(axis=0) * runs.masses[offset:] * runs.masses[:-offset] / runs.own
        for k in (1, 2):
            totals[k - 1] += xp.where(abs(gaps[0] - k * step) < 0.1 * k * step, weights, 0).sum()
    return _Lattice(step, totals[0], abs(totals[0] - totals[1]) / 3)


def _scale(runs: _Runs) -> Array:
    """About a column's standard deviation, from its quartiles."""
    places = namespace(runs.masses).searchsorted(runs.masses.cumsum(), np.float32([0.25, 0.75]))
    return (runs.keys[0, places[1]] - runs.keys[0, places[0]]) / 1.35
