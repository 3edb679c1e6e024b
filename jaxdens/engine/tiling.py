"""The one pairwise reduction: a formula for one pair, folded over all pairs a tile at a time."""

import math
from collections.abc import Callable
from functools import partial, reduce
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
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

    def counts(self, queries: int, sources: int) -> Array:
        """Both numbers in one array, for arrays of these lengths."""
        both = zip(self, (queries, sources), strict=True)
        return jnp.array([length if used is None else used for used, length in both], np.int32)


def reduce_pairs(
    pair: Callable[[Any, Any, Any], Array],
    queries: Any,
    sources: Any,
    shared: Any,
    tile: Tile | None,
    used: Used,
    *,
    largest: bool = False,
) -> Array:
    """For each query, the sum (or the largest) of ``pair(query, source, shared)`` over the sources.

    ``queries`` and ``sources`` are pytrees of arrays with m and n rows, whose first leaves have
    the result's dtype. A source of all zeros must leave the result unchanged, since such rows fill
    the last tile. Memory is linear in n + m, and stays so under differentiation because tiles are
    recomputed rather than kept. With no ``tile``, the reduction is one kernel for a Hopper GPU.
    """
    first = jax.tree.leaves(queries)[0]
    if tile is None:
        # `jax.extend` is slow to import, and adds options to JAX's configuration.
        from jaxdens.engine.fused import reduce_fused

        counts = used.counts(len(first), len(jax.tree.leaves(sources)[0]))
        return reduce_fused(pair, queries, sources, shared, counts, largest)
    combine, identity = (jnp.maximum, -jnp.inf) if largest else (jnp.add, 0)
    over_queries = jax.vmap(lambda query, source: pair(query, source, shared), (-1, None))
    pairs = jax.jit(jax.vmap(over_queries, (None, 0)))  # Traced once, used often.
    groups = split_rows(sources, tile.unroll, tile.lanes)

    @partial(jax.checkpoint, prevent_cse=False)
    def fold(block: Any, group: Any) -> Array:
        parts = (jax.tree.map(itemgetter(k), group) for k in range(tile.unroll))
        return reduce(combine, (pairs(block, part) for part in parts))

    @partial(jax.checkpoint, prevent_cse=False)
    def sweep(block: Any) -> Array:
        def step(totals: Array, group: Any) -> Array:
            return combine(totals, fold(block, group))

        totals = jnp.full((tile.lanes, tile.queries), identity, first.dtype)
        totals = fold_blocks(step, totals, groups, used.sources, tile.unroll * tile.lanes)
        return totals.max(axis=0) if largest else totals.sum(axis=0)

    blocks = jax.tree.map(lambda leaf: jnp.moveaxis(leaf, 1, -1), split_rows(queries, tile.queries))
    return map_blocks(sweep, blocks, used.queries, tile.queries, first.dtype)[: len(first)]


def map_blocks(
    function: Callable[[Any], Array], blocks: Any, rows: Array, size: int, dtype: Any
) -> Array:
    """``function`` of each block of ``size`` rows, joined. Blocks past ``rows`` give zeros."""
    if rows is None:
        return lax.map(function, blocks).ravel()
    results = jnp.zeros((len(jax.tree.leaves(blocks)[0]), size), dtype)
    return lax.fori_loop(
        0, -(-rows // size), lambda k, done: done.at[k].set(function(_take(blocks, k))), results
    ).ravel()


def fold_blocks(step: Callable[..., Any], state: Any, blocks: Any, rows: Array, size: int) -> Any:
    """Fold ``step`` over the blocks of ``size`` rows that hold the first ``rows``, or over all."""
    if rows is None:
        return lax.scan(lambda state, block: (step(state, block), None), state, blocks)[0]
    return lax.fori_loop(0, -(-rows // size), lambda k, state: step(state, _take(blocks, k)), state)


def _take(tree: Any, index: Array) -> Any:
    return jax.tree.map(lambda leaf: lax.dynamic_index_in_dim(leaf, index, keepdims=False), tree)


def split_rows(tree: Any, *shape: int) -> Any:
    """Reshape the rows of each leaf to ``(parts, *shape)``, filling the last part with zeros."""
    size = math.prod(shape)

    def split(leaf: Array) -> Array:
        parts = -(-len(leaf) // size)
        return pad_rows(jnp.asarray(leaf), parts * size).reshape(parts, *shape, *leaf.shape[1:])

    return jax.tree.map(split, tree)
