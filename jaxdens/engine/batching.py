"""Control flow and ``vmap`` rules for functions that treat each query on its own."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap

from jaxdens.engine.arrays import Array


@custom_vmap
def any_at_all(flags: Array) -> Array:
    """Whether any flag is set, in any member of a ``vmap`` batch.

    A ``cond`` on this runs one branch; on a batched predicate it would run both.
    """
    return flags.any()


@any_at_all.def_vmap
def _any_in_batch(size: int, batched: list[bool], flags: Array) -> tuple[Array, bool]:
    return any_at_all(flags), False


def if_any(flags: Array, compute: Callable[[], Array], otherwise: Array) -> Array:
    """``compute()`` if any flag is set. It must be right, if slower, when none is."""
    if isinstance(flags, jax.Array):
        return lax.cond(any_at_all(flags), compute, lambda: otherwise)
    return compute() if flags.any() else otherwise


def merge_batches(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """Make ``vmap`` of ``function(queries, shared)`` over queries one call with more queries.

    Otherwise each query would be given a whole tile. The result has no reverse derivative.
    """
    merged = custom_vmap(function)

    @merged.def_vmap
    def rule(size: int, batched: list[Any], queries: Any, shared: Any) -> tuple[Any, Any]:
        if all(jax.tree.leaves(batched[0])) and not any(jax.tree.leaves(batched[1])):
            shape = jax.tree.leaves(queries)[0].shape[:2]
            flat = merged(jax.tree.map(lambda leaf: lax.collapse(leaf, 0, 2), queries), shared)
            results = jax.tree.map(lambda leaf: leaf.reshape(shape + leaf.shape[1:]), flat)
        else:
            axes = jax.tree.map(lambda flag: 0 if flag else None, tuple(batched))
            results = jax.vmap(function, axes)(queries, shared)
        return results, jax.tree.map(lambda _: True, results)

    return merged


def fill_gaps(values: Array, method: Callable[[Any, Array], Array], queries: Any) -> Array:
    """Replace the NaNs in ``values`` by ``method(those queries first, how many they are)``."""
    gaps = jnp.isnan(values)

    def fill() -> Array:
        (rows,) = jnp.nonzero(gaps, size=len(gaps), fill_value=len(gaps))
        chosen = jax.tree.map(lambda leaf: leaf.at[rows].get(mode="clip"), queries)
        return values.at[rows].set(method(chosen, gaps.sum()), mode="drop")

    return if_any(gaps, fill, values)
