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


def merge_batches(function: Callable[[Any, Any], Array]) -> Callable[[Any, Any], Array]:
    """Make ``vmap`` of ``function(queries, shared)`` over queries one call with more queries."""
    merged = custom_vmap(function)

    @merged.def_vmap
    def rule(size: int, batched: list[Any], queries: Any, shared: Any) -> tuple[Array, bool]:
        if all(jax.tree.leaves(batched[0])) and not any(jax.tree.leaves(batched[1])):
            flat = jax.tree.map(lambda leaf: lax.collapse(leaf, 0, 2), queries)
            return merged(flat, shared).reshape(jax.tree.leaves(queries)[0].shape[:2]), True
        axes = jax.tree.map(lambda flag: 0 if flag else None, tuple(batched))
        return jax.vmap(function, axes)(queries, shared), True

    return merged


def fill_gaps(values: Array, method: Callable[[Any, Array], Array], queries: Any) -> Array:
    """Replace the NaNs in ``values`` by ``method(those queries first, how many they are)``."""
    gaps = jnp.isnan(values)

    def fill() -> Array:
        (rows,) = jnp.nonzero(gaps, size=len(gaps), fill_value=len(gaps))
        chosen = jax.tree.map(lambda leaf: leaf.at[rows].get(mode="clip"), queries)
        return values.at[rows].set(method(chosen, gaps.sum()), mode="drop")

    return lax.cond(any_at_all(gaps), fill, lambda: values)
