"""The one pairwise reduction: a formula for one pair, folded over all pairs a tile at a time."""

import math
from collections.abc import Callable
from functools import partial, reduce
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxdens.engine.arrays import Array, pad_rows
from jaxdens.engine.plans import Tile


class Used(NamedTuple):
    """How many leading rows are real; ``None`` for all. Tiles past them are skipped.

    The counts are run-time values, so one compiled program serves every size that fits its arrays.
    A reduction that is given counts has no reverse derivative.
    """

    queries: Array = None
    sources: Array = None


def reduce_pairs(
    pair: Callable[[Any, Any], Array],
    queries: Any,
    sources: Any,
    tile: Tile,
    used: Used,
    *,
    largest: bool = False,
) -> Array:
    """For each query, the sum (or the largest) of ``pair(query, source)`` over the sources.

    ``queries`` and ``sources`` are pytrees of arrays with m and n rows, whose first leaves have
    the result's dtype. A source of all zeros must leave the result unchanged, since such rows fill
    the last tile. Memory is linear in n + m, and stays so under differentiation because tiles are
    recomputed rather than kept.
    """
    first = jax.tree.leaves(queries)[0]
    combine, identity = (jnp.maximum, -jnp.inf) if largest else (jnp.add, 0)
    blank = partial(jnp.full, fill_value=identity, dtype=first.dtype)
    pairs = jax.jit(jax.vmap(jax.vmap(pair, (-1, None)), (None, 0)))  # Traced once, used often.
    groups = _split(sources, tile.unroll, tile.lanes)

    @partial(jax.checkpoint, prevent_cse=False)
    def fold(block: Any, group: Any) -> Array:
        parts = (jax.tree.map(itemgetter(k), group) for k in range(tile.unroll))
        return reduce(combine, (pairs(block, part) for part in parts))

    @partial(jax.checkpoint, prevent_cse=False)
    def sweep(block: Any) -> Array:
        def step(totals: Array, group: Any) -> Array:
            return combine(totals, fold(block, group))

        totals = _loop(step, blank((tile.lanes, tile.queries)), groups, used.sources, tile)
        return totals.max(axis=0) if largest else totals.sum(axis=0)

    blocks = jax.tree.map(lambda leaf: jnp.moveaxis(leaf, 1, -1), _split(queries, tile.queries))
    if used.queries is None:
        results = lax.map(sweep, blocks)
    else:
        results = lax.fori_loop(
            0,
            -(-used.queries // tile.queries),
            lambda k, results: results.at[k].set(sweep(_take(blocks, k))),
            blank((-(-len(first) // tile.queries), tile.queries)),
        )
    return results.ravel()[: len(first)]


def _loop(step: Callable[..., Array], totals: Array, groups: Any, rows: Array, tile: Tile) -> Array:
    """Fold ``step`` over the groups that hold the first ``rows`` sources."""
    if rows is None:
        return lax.scan(lambda totals, group: (step(totals, group), None), totals, groups)[0]
    steps = -(-rows // (tile.unroll * tile.lanes))
    return lax.fori_loop(0, steps, lambda k, totals: step(totals, _take(groups, k)), totals)


def _take(tree: Any, index: Array) -> Any:
    return jax.tree.map(lambda leaf: lax.dynamic_index_in_dim(leaf, index, keepdims=False), tree)


def _split(tree: Any, *shape: int) -> Any:
    """Reshape the rows of each leaf to ``(parts, *shape)``, filling the last part with zeros."""
    size = math.prod(shape)

    def split(leaf: Array) -> Array:
        parts = -(-len(leaf) // size)
        return pad_rows(jnp.asarray(leaf), parts * size).reshape(parts, *shape, *leaf.shape[1:])

    return jax.tree.map(split, tree)
