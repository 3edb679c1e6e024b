"""Sums of any log density over pairs of parameter values and observations."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdens.engine import plans, sharding
from jaxdens.engine.arrays import Array, log_total, pad_rows, repeat_last
from jaxdens.engine.entry import entry
from jaxdens.engine.logarithm import with_quick_logs
from jaxdens.engine.tiling import Used, reduce_pairs

LogDensity = Callable[[Any, Any], Array]  # Of one node's parameters and one observation.


@partial(jax.jit, static_argnames="logpdf")
@entry
def grid_log_likelihood(
    logpdf: LogDensity, nodes: Any, data: Any, weights: Array = None
) -> jax.Array:
    """``sum_i w_i logpdf(node, x_i)`` for each node.

    Memory is linear in m + n, for derivatives too.

    Parameters
    ----------
    logpdf : callable
        Gives one number for one node and one observation.
    nodes : pytree of arrays with m rows
    data : pytree of arrays with n rows
    weights : (n,) array, optional
        Not negative. A row of zero weight is left out. The default is ones.

    Returns
    -------
    (m,) array
        Minus infinity at a node where some term is that, or NaN.

    Examples
    --------
    >>> grid_log_likelihood(lambda mu, x: -((x - mu) ** 2) / 2, jnp.arange(3.0), jnp.ones(10))
    Array([-5.,  0., -5.], dtype=float32)
    """
    dtype = jnp.promote_types(jnp.result_type(*jax.tree.leaves((nodes, data)), float), np.float32)
    rows = len(jax.tree.leaves(data)[0])
    weights = jnp.ones(rows, dtype) if weights is None else weights.astype(dtype)
    if not rows:
        return jnp.zeros(len(jax.tree.leaves(nodes)[0]), dtype)
    return sum_over_rows(logpdf, nodes, data, weights, plans.default_platform(), Used())


def sum_over_rows(
    logpdf: LogDensity, nodes: Any, data: Any, weights: Array, platform: plans.Platform, used: Used
) -> Array:
    """See `grid_log_likelihood`."""
    part = partial(_sum_over_rows, logpdf, platform)
    merge = partial(jnp.sum, axis=0)
    return sharding.over_pairs(
        part, nodes, (data, weights), None, used, merge=merge, lengthen=_lengthen, closed=False
    )


def _lengthen(rows: tuple[Any, Array], length: int) -> tuple[Any, Array]:
    """Rows and their weights, with further copies of the last row that have no weight."""
    return repeat_last(rows[0], length), pad_rows(rows[1], length)


def _sum_over_rows(
    logpdf: LogDensity,
    platform: plans.Platform,
    nodes: Any,
    rows: Any,
    _: None,
    used: Used,
    start: Array,
) -> Array:
    data, weights = rows
    # A row of no weight becomes a copy of one with some, so it cannot rule out any further node.
    heaviest, swap = weights.argmax(), jax.vmap(jnp.where, (0, None, 0))
    data = jax.tree.map(lambda leaf: swap(weights == 0, leaf[heaviest], leaf), data)
    totals = _reduce(
        lambda node, row, weight: weight * logpdf(node, row), nodes, data, weights, platform, used
    )
    return jnp.where(weights.any(), jnp.where(jnp.isnan(totals), -np.inf, totals), 0)


def log_mixture(
    logpdf: LogDensity,
    nodes: Any,
    points: Any,
    weights: Array,
    platform: plans.Platform,
    used: Used,
) -> Array:
    """``log sum_k w_k exp(logpdf(node_k, x))`` for each point. Every node must be valid."""
    part = partial(_log_mixture, logpdf, platform)
    return sharding.over_pairs(
        part,
        points,
        (nodes, weights),
        None,
        used,
        merge=log_total,
        lengthen=_lengthen,
        closed=False,
    )


def _log_mixture(
    logpdf: LogDensity,
    platform: plans.Platform,
    points: Any,
    rows: Any,
    _: None,
    used: Used,
    start: Array,
) -> Array:
    nodes, weights = rows
    logs = jnp.log(jnp.where(weights > 0, weights, 1))

    def term(x: Any, node: Any, weight: Array) -> Array:
        value = logpdf(node[0], x) + node[1]
        return jnp.where(weight > 0, value, -np.inf)

    fixed = lax.stop_gradient((points, (nodes, logs), weights))
    top = lax.stop_gradient(_reduce(term, *fixed, platform, used, largest=True))
    shift = jnp.where(jnp.isfinite(top), top, 0)
    totals = _reduce(
        lambda query, *source: jnp.exp(term(query[0], *source) - query[1]),
        (points, shift),
        (nodes, logs),
        weights,
        platform,
        used,
    )
    return jnp.where(top == -np.inf, top, shift + jnp.log(jnp.where(top == -np.inf, 1, totals)))


def _reduce(
    pair: Callable[[Any, Any, Array], Array],
    queries: Any,
    sources: Any,
    weights: Array,
    platform: plans.Platform,
    used: Used,
    largest: bool = False,
) -> Array:
    """`reduce_pairs` of ``pair(query, source, weight)``, with copies in place of zero padding."""
    count, leaves = len(jax.tree.leaves(queries)[0]), jax.tree.leaves((queries, sources))
    width = max(leaf.size // len(leaf) for leaf in leaves)
    tile = plans.likelihood_tile(platform, count, len(weights), width, used.sources is not None)
    queries = repeat_last(queries, count + -count % tile.queries)
    sources = repeat_last(sources, len(weights) + -len(weights) % (tile.lanes * tile.unroll))
    # The first leaf sets the result's dtype.
    queries = jnp.zeros(count + -count % tile.queries, weights.dtype), queries

    pair = with_quick_logs(pair, platform)

    def term(query: Any, source: Any, _: None) -> Array:
        return pair(query[1], *source).astype(weights.dtype).reshape(())

    totals = reduce_pairs(term, queries, (sources, weights), None, tile, used, largest=largest)
    return totals[:count]
