"""Selectors that leave each observation out. Large samples in few dimensions are binned first."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxdens.boundary import calls
from jaxdens.boundary.arrays import fresh, on_host
from jaxdens.boundary.samples import Sample
from jaxdens.densities import moments
from jaxdens.densities.bandwidth import criteria
from jaxdens.densities.bandwidth.criteria import Pairs, Rows, Table
from jaxdens.densities.bandwidth.problem import Problem
from jaxdens.engine import plans
from jaxdens.engine.arrays import Array, constant, is_traced, namespace, pad_rows

# By dimension: the cells to a bandwidth, and the most along an axis.
_CELLS = {1: (8.0, 0), 2: (3.0, 1024), 3: (1.6, 128)}
_SPECTRA = {2: (4.0, 512), 3: (2.5, 128)}
_MOST_PAIRED = 2**15  # Cells that may be compared in pairs, when no grid holds them.

_in_trace = jax.jit(criteria.minimum, static_argnums=(0, 1, 2))
_on_host = jax.jit(
    criteria.minimum, static_argnums=(0, 1, 2), compiler_options=plans.COMPILER_OPTIONS
)
_others_on = jax.jit(criteria.others_on)

# For a guess at the bandwidths: what the criterion reads and its cells' sides, unless too large.
Binning = Callable[[Array], tuple[Any, Array] | None]


def by_likelihood(problem: Problem) -> tuple[Array, Array]:
    if not _can_bin(problem):
        return _search(criteria.likelihood, _all_pairs(problem), problem), np.False_
    # With heavy tails the bandwidth is far above the reference, whose cells would be too many.
    guess = 1.3 * problem.reference
    while not (first := _cells(problem, guess, 2 * plans.EXACT_ROWS)):
        guess = 2 * guess
    return _zoom(
        criteria.likelihood, lambda h: _cells(problem, h, _MOST_PAIRED), first, guess, problem
    )


def by_least_squares(problem: Problem) -> tuple[Array, Array]:
    def binning(guess: Array) -> tuple[Any, Array]:
        fineness, nodes = _SPECTRA[problem.dim]
        return problem.spectrum(nodes, guess * nodes / fineness, 6 * guess)

    if problem.dim == 1 and len(problem.sample.shares) > plans.EXACT_ROWS // 8:
        spectrum, spacing = problem.line_spectrum()
        widths = _search(criteria.least_squares, spectrum, problem, 1.2 * spacing)
        return widths, widths <= 1.2 * spacing
    if not _can_bin(problem):
        return _search(criteria.least_squares, _all_pairs(problem), problem), np.False_
    return _zoom(
        criteria.least_squares, binning, binning(problem.reference), problem.reference, problem
    )


def _is_hidden(problem: Problem) -> bool:
    return is_traced(problem.sample.points, problem.sample.shares, *jax.tree.leaves(problem.domain))


def _can_bin(problem: Problem) -> bool:
    return (
        problem.dim <= 3
        and len(problem.sample.shares) > plans.EXACT_ROWS
        and not _is_hidden(problem)
    )


def _search(
    criterion: Any, data: Any, problem: Problem, least: Array = 0, start: Array = None
) -> Array:
    """The best bandwidths. One that passes an edge, or ``least``, is bound by it."""
    start, floors = problem.reference if start is None else start, problem.floors
    xp = namespace(start, floors, least, problem.ceilings)
    # One far row makes the likelihood's best bandwidth about the standard deviation.
    sample = problem.sample
    _, units, matrix = moments.summary(constant(sample.points).T, constant(sample.shares))
    starts = namespace(units, start).stack(
        [start, namespace(units, start).maximum(units * matrix.diagonal() ** 0.5, 2.5 * start)]
    )
    edges = xp.stack([xp.maximum(floors, least), problem.ceilings]).clip(1e-12, 1e30)
    arguments = data, *(namespace(a).log(constant(a)) for a in (starts, edges)), floors
    if _is_hidden(problem):
        return jnp.exp(_in_trace(criterion, calls.platform(), True, *fresh(arguments)))
    with calls.host_scope():
        widths = np.exp(
            on_host(_on_host(criterion, calls.platform(), False, *arguments)), dtype=float
        )
    if np.isnan(widths).any():
        raise ValueError("cross-validation found no best bandwidth; pass 'plugin' or a number")
    return widths


def _zoom(
    criterion: Any, binning: Binning, binned: Any, guess: Array, problem: Problem
) -> tuple[Array, Array]:
    """Search, and bin more finely until the cells are small beside the result."""
    for _ in range(12):
        data, sides = binned
        widths = _search(criterion, data, problem, 1.1 * sides, guess)
        found = widths.clip(problem.floors)
        coarse, limited = found < 1.5 * sides, (found <= 1.1 * sides)
        if not coarse.any():
            break
        guess = np.where(limited, found / 2, found)
        if not (binned := binning(guess) or binning(found)) or (binned[1] > 0.9 * sides).all():
            break
    return widths, limited


def _rows(sample: Sample) -> Rows:
    points, masses = sample.points, sample.shares
    kept = 0 * masses if sample.counts is None else 1 - 1 / sample.counts
    return Rows(points, masses, kept, np.arange(len(masses), dtype=np.int32))


def _padded(rows: Rows, least: int = 128) -> Rows:
    return calls.pad(rows, calls.snug(max(1, len(rows.masses)), least))


def _all_pairs(problem: Problem) -> Pairs:
    rows = _rows(problem.sample)
    rows = rows if _is_hidden(problem) else _padded(rows)
    return Pairs(rows, rows, problem.domain)


def _cells(problem: Problem, guess: Array, most_paired: int) -> tuple[Pairs, Array] | None:
    """The rows, merged in cells. That is rounding, which leaves the best bandwidth where it was.

    Only slabs that hold rows become nodes. Each lies at the mean of its rows, so data that were
    already rounded do not beat against the cells.
    """
    sample, (fineness, most) = problem.sample, _CELLS[problem.dim]
    sides, shares = guess / fineness, sample.shares
    slabs = [_ranks(np.floor(x / side)) for x, side in zip(sample.points.T, sides, strict=True)]
    nodes = [
        np.bincount(s, shares * x) / np.bincount(s, shares)
        for s, x in zip(slabs, sample.points.T, strict=True)
    ]
    shape = tuple(map(len, nodes))
    flat = np.ravel_multi_index(slabs, shape)
    labels = _ranks(flat)
    masses = np.bincount(labels, shares)
    fits, few = max(shape) <= most, len(masses) <= plans.EXACT_ROWS
    if not fits and len(masses) > most_paired:
        return None
    parts, cells = shares / masses[labels], np.empty(len(masses), int)
    cells[labels] = flat
    own = np.bincount(labels, parts**2 / (1 if sample.counts is None else sample.counts))
    index = np.unravel_index(cells, shape)
    points = np.column_stack([axis[k] for axis, k in zip(nodes, index, strict=True)])
    rows = _rows(sample._replace(points=points, shares=masses, counts=np.maximum(1 / own, 1)))
    if few or not fits:
        return Pairs(_padded(rows, 512), _padded(rows, 512), problem.domain), sides

    side = calls.snug(max(shape), 128 if problem.dim == 2 else 32)
    grids: Array = np.zeros((3, *[side] * problem.dim))
    grids[(slice(None), *index)] = masses, rows.kept, masses
    table = Table(np.stack([pad_rows(axis, side) for axis in nodes]), *grids)
    with calls.host_scope():
        totals = on_host(_others_on(table, problem.domain, np.log(sides / 1.5)))[index]
    apart = totals < np.finfo(totals.dtype).tiny ** (1 / 3)  # Derivatives there might overflow.
    table.scored[tuple(k[apart] for k in index)] = 0
    sources = rows if apart.any() else calls.take(rows, slice(2))
    sources = _padded(sources, calls.bucket(len(sources.masses), 1))
    return Pairs(_padded(calls.take(rows, apart), 16), sources, problem.domain, table), sides


def _ranks(values: Array) -> Array:
    """For whole numbers, how many distinct ones lie below each."""
    low, high = values.min(), values.max()
    if high - low > 4 * len(values):
        return np.unique(values, return_inverse=True)[1]
    offsets = (values - low).astype(np.intp)
    return ((np.bincount(offsets) > 0).cumsum() - 1)[offsets]
