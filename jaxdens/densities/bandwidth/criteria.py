"""Cross-validation's criteria as functions of the log bandwidths, and their minimum."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdens.densities.domain import Domain
from jaxdens.engine import optimiser, plans
from jaxdens.engine.arrays import Array, matmul, standard_promotion
from jaxdens.engine.curvature import Objective
from jaxdens.engine.newton import Status
from jaxdens.engine.spectra import Spectrum
from jaxdens.engine.tiling import Used, reduce_pairs

_COPIES = np.arange(-2, 3)  # Enough for any bandwidth below a search's ceiling.
_SCAN = math.log(1.6) * np.arange(1, -9, -1)


class Rows(NamedTuple):
    points: Array
    masses: Array
    kept: Array  # The share of its mass that stays when one observation is left out.
    numbers: Array


class Table(NamedTuple):
    """Rows on a grid, whose nodes need not be evenly spaced."""

    nodes: Array  # (d, g)
    masses: Array
    kept: Array
    scored: Array  # The masses, less those of the rows that are scored apart.


class Pairs(NamedTuple):
    """Each of the ``scored`` rows is compared with all the ``sources``."""

    scored: Rows
    sources: Rows
    domain: Domain
    table: Table | None = None


# From the data, their rounding, the plan and the log bandwidths, up to a constant.
Criterion = Callable[[Any, Array, plans.Platform, Array], Array]


def likelihood(pairs: Pairs, blur: Array, platform: plans.Platform, t: Array) -> Array:
    """Minus the mean log density of each observation under the others."""
    fixed = lax.stop_gradient(pairs)

    def candidate(row: Rows, source: Rows, rates: Array) -> Array:
        logs = _log_height(fixed.domain, row, source, rates)
        return jnp.where(_weight(row, source) > 0, logs, -np.inf)

    def term(query: tuple[Rows, Array], source: Rows, rates: Array) -> Array:
        logs = _log_height(pairs.domain, query[0], source, rates) - query[1]
        # A source of no weight may be far nearer than all others.
        return _weight(query[0], source) * jnp.exp(jnp.where(logs < 40, logs, 40))

    top = _reduce(candidate, fixed.scored, fixed, platform, lax.stop_gradient(t), largest=True)
    totals = _reduce(term, (pairs.scored, top), pairs, platform, t)
    value = t.sum() - (pairs.scored.masses * (top + jnp.log(totals))).sum()
    if (table := pairs.table) is None:
        return value
    totals = jnp.where(table.scored > 0, others_on(table, pairs.domain, t), 1)
    return value - (table.scored * jnp.log(totals)).sum()


def least_squares(
    pairs: Pairs | Spectrum, blur: Array, platform: plans.Platform, t: Array
) -> Array:
    """The integrated squared error, up to a factor. An estimate's square has a wider kernel.

    The truth is taken to be blurred by the rounding. Else an axis held at its edge would have a
    bias, which the others would try to make up for.
    """
    wide, narrow = 2**0.5 * jnp.exp(t), jnp.hypot(jnp.exp(t), blur)
    if isinstance(pairs, Spectrum):
        return (pairs.moments(wide, 0) - 2 * pairs.moments(narrow, 0, others=True)).sum()
    ratio, others = 2 * (wide / narrow).prod(), _rates(jnp.log(narrow))

    def term(row: Rows, source: Rows, rates: Array) -> Array:
        square, cross = (
            jnp.exp(_log_height(pairs.domain, row, source, r)) for r in (rates / 2, others)
        )
        return source.masses * square - ratio * _weight(row, source) * cross

    totals = _reduce(term, pairs.scored, pairs, platform, t)
    return (pairs.scored.masses * totals).sum() * jnp.exp(-t.sum())


@standard_promotion()
def minimum(
    criterion: Criterion,
    platform: plans.Platform,
    differentiable: bool,
    data: Any,
    starts: Array,
    edges: Array,
    blur: Array,
) -> Array:
    """The log bandwidths of least criterion, which pass their ``(2, d)`` edges if those bind.

    A scan along a common factor finds the best valley: down from the first of the ``starts``, and
    at the second. A search that fails gives NaN. Ties make a false one at the lower edge of
    an axis that has ``blur``, which is taken only if there is no other.
    """
    fixed, starts, edges, blur = lax.stop_gradient((data, starts, edges, blur))
    trials = jnp.vstack([starts[1], starts[0] + _SCAN.astype(starts.dtype)[:, None]]).clip(*edges)
    values = lax.map(partial(criterion, fixed, blur, platform), trials)
    values, tied = jnp.where(jnp.isfinite(values), values, np.inf), jnp.log(blur) >= edges[0] - 1e-6
    around = jnp.pad(values, 1, constant_values=np.inf)
    valleys = (values <= around[:-2]) & (values < around[2:])
    inner = (values < around[:-2]) & (np.arange(len(trials)) < len(trials) - 1)
    valleys &= inner | ~((trials == edges[0]) & tied).any(axis=1)
    best = jnp.where(valleys | ~valleys.any(), values, np.inf).argmin()
    unit = abs(values[best]) if criterion is least_squares else 1

    def value(data: Any, t: Array) -> Array:
        wall = jnp.maximum(jnp.maximum(edges[0] - t, t - edges[1]), 0)
        return criterion(data, blur, platform, t) / unit + 30 * (wall**3).sum()

    wide = len(blur) > plans.FORWARD_DIM
    objective = (Objective.of if wide else Objective.forwards)(partial(value, fixed))
    found = optimiser.search(objective, trials[best], smooth=True, max_steps=200)
    found = found._replace(x=jnp.where(found.status < Status.EXHAUSTED, found.x, np.nan))
    if not differentiable:
        return found.x
    valid = found.status == Status.CONVERGED
    return optimiser.follow(Objective.of(partial(value, data)), found, found.kinked, found.x, valid)


def others_on(table: Table, domain: Domain, t: Array) -> Array:
    """At each node, the sum of the kernels of all other observations. Nothing is subtracted."""
    own, others = table.masses, None
    for k, nodes in enumerate(table.nodes):
        matrix = jnp.exp(_along(domain.take([k]), nodes[:, None], nodes, _rates(t[k])))
        # Each pass works on the last axis, after turning the first one there.
        own = jnp.moveaxis(own, 0, -1)
        moved = matmul(own, jnp.where(jnp.eye(len(nodes), dtype=bool), 0, matrix))
        others = moved if others is None else moved + matmul(jnp.moveaxis(others, 0, -1), matrix)
        own = own * jnp.diagonal(matrix)
    return others + own * table.kept


def _reduce(
    pair: Any, queries: Any, pairs: Pairs, platform: plans.Platform, t: Array, largest: bool = False
) -> Array:
    sizes = len(pairs.scored.masses), len(pairs.sources.masses)
    tile = plans.validation_tile(platform, *sizes, len(t), pairs.domain.folds)
    return reduce_pairs(pair, queries, pairs.sources, _rates(t), tile, Used(), largest=largest)


def _rates(t: Array) -> Array:
    """What multiplies a squared distance in the Gaussian's exponent."""
    return -jnp.exp(-2 * t) / 2


def _weight(row: Rows, source: Rows) -> Array:
    return source.masses * jnp.where(row.numbers == source.numbers, source.kept, 1)


def _log_height(domain: Domain, row: Rows, source: Rows, rates: Array) -> Array:
    if len(rates) > plans.FORWARD_DIM and not domain.folds:
        return matmul((row.points - source.points) ** 2, rates)
    axes = enumerate(zip(row.points, source.points, rates, strict=True))
    return reduce(jnp.add, (_along(domain.take([k]), *axis) for k, axis in axes))


def _along(line: Domain, near: Array, far: Array, rate: Array) -> Array:
    """The log height of the folded kernel on one axis."""
    if not line.folds:
        return (near - far) ** 2 * rate
    copies = (
        line.copy(near, number).reshape(near.shape) for number in _COPIES[line.exists(_COPIES)]
    )
    squares = [(copy - far) ** 2 for copy in copies]
    least = reduce(jnp.minimum, squares)
    heights = (jnp.exp((square - least) * rate) for square in squares)
    return least * rate + jnp.log(reduce(jnp.add, heights))
